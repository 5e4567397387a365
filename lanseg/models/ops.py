"""Exact equivalents of Paddle's operations, used only where the native one is slow or cannot be exported."""

from __future__ import annotations

import functools

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

# The matrices are dense, so their cost for each output pixel grows with the source's side.
_MAX_MATRIX_SIDE = 256


def _is_eager_on_cpu(x: Tensor) -> bool:
    return paddle.in_dynamic_mode() and x.place.is_cpu_place()


@functools.lru_cache(maxsize=128)
def _bilinear_matrix(source: int, target: int) -> Tensor:
    """source×target: the fraction of each source pixel in each target pixel, with centres at +0.5."""
    centres = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    weights = np.maximum(1 - np.abs(np.arange(source)[:, None] - centres), 0)
    return paddle.to_tensor(weights.astype(np.float32), place=paddle.CPUPlace())


def resize(x: Tensor, height: int, width: int, data_format: str = "NCHW") -> Tensor:
    """Bilinear resizing, with pixel centres at +0.5."""
    rows, columns = x.shape[data_format.index("H")], x.shape[data_format.index("W")]
    if rows == height and columns == width:
        return x
    if data_format == "NCHW" and _is_eager_on_cpu(x) and max(rows, columns) <= _MAX_MATRIX_SIDE:
        widened = paddle.matmul(x, _bilinear_matrix(columns, width))
        return paddle.matmul(_bilinear_matrix(rows, height), widened, transpose_x=True)
    return F.interpolate(x, size=[height, width], mode="bilinear", align_corners=False, data_format=data_format)


def spread(plane: Tensor, channels: int) -> Tensor:
    """A one-channel tensor that is ready to combine with one that has `channels`.

    On the CPU, copying it is several times quicker than broadcasting it.
    """
    return paddle.concat([plane] * channels, axis=1) if _is_eager_on_cpu(plane) else plane


def log_softmax(logits: Tensor) -> Tensor:
    """Over axis 1."""
    if not _is_eager_on_cpu(logits):
        return F.log_softmax(logits, axis=1)
    classes = logits.shape[1]
    shifted = logits - spread(logits.detach().max(axis=1, keepdim=True), classes)
    return shifted - spread(shifted.exp().sum(axis=1, keepdim=True).log(), classes)


def biased_pointwise(x: Tensor, weight: Tensor, bias: Tensor, data_format: str = "NCHW") -> Tensor:
    """A 1×1 convolution. On the CPU, a plane of ones carries the bias several times quicker than broadcasting does."""
    if data_format != "NCHW" or not _is_eager_on_cpu(x):
        return F.conv2d(x, weight, bias, data_format=data_format)
    ones = paddle.ones([x.shape[0], 1, x.shape[2], x.shape[3]])
    return F.conv2d(paddle.concat([x, ones], axis=1), paddle.concat([weight, bias.reshape([-1, 1, 1, 1])], axis=1))
