"""The device pipeline's training half: from a compact batch to the bytes that the host pipeline would have sent.

Nothing here reads a tensor on the host or mixes one sample with another. It is all float32, so call it outside
autocast. Coordinates are sums of products and never a matrix product, which a GPU may round to TF32.
"""

from __future__ import annotations

import math

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.data.loader.augment import BLUR_TAPS, PADDING_GREY
from lanseg.data.loader.compact import CompactBatch


def augment(batch: CompactBatch, class_count: int) -> tuple[Tensor, Tensor]:
    """uint8 images N×H×W×3, and uint8 coverage N×C×H×W, from a batch of tensors."""
    count, height, width, _ = batch.images.shape
    grid = affine_grid(batch.sampling, range(height), width)
    images = batch.images.astype("float32").transpose([0, 3, 1, 2])
    images = _sample(images - PADDING_GREY, grid) + PADDING_GREY
    light = batch.light.astype("float32") / 255
    images = images * F.interpolate(light, size=[height, width], mode="bilinear", align_corners=False)
    if batch.blurred.shape[0]:
        images = paddle.scatter(images, batch.blurred, _blur(paddle.gather(images, batch.blurred), batch.blur_weights))
    images = _change_colour(images, batch.hue, batch.tones)

    planes = decode_runs(batch.starts, batch.steps, [count, class_count, height, width])
    background = (255 - planes.sum(axis=1, keepdim=True)).clip(min=0)
    # Padding is sampled as zeros, so it is in no class and the loss ignores it.
    labels = _sample(paddle.concat([background, planes[:, 1:]], axis=1), grid)
    return images.transpose([0, 2, 3, 1]).astype("uint8"), (labels + 0.5).astype("uint8")


def decode_runs(starts: Tensor, steps: Tensor, shape: list[int]) -> Tensor:
    """float32 planes. The sums are small whole numbers, so they are exact in any order."""
    flat = paddle.scatter_nd_add(
        paddle.zeros([math.prod(shape)], "float32"), starts.unsqueeze(1), steps.astype("float32")
    )
    return flat.reshape(shape).cumsum(axis=len(shape) - 1)


def affine_grid(coefficients: Tensor, rows: range, width: int) -> Tensor:
    """x·[0] + y·[1] + [2] at the pixels' centres: N×3×K to N×rows×width×K."""
    across, down, origin = coefficients.unsqueeze([2, 3]).unbind(axis=1)
    x = (paddle.arange(width, dtype="float32") + 0.5).reshape([1, 1, width, 1])
    y = (paddle.arange(rows.start, rows.stop, dtype="float32") + 0.5).reshape([1, len(rows), 1, 1])
    return x * across + (y * down + origin)


def _sample(planes: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(planes, grid, mode="bilinear", padding_mode="zeros", align_corners=False)


def _blur(images: Tensor, weights: Tensor) -> Tensor:
    """Each image has its own kernel. As sums of shifted copies, it needs no cuDNN search for each count of images."""
    height, width = images.shape[2], images.shape[3]
    taps = weights.unsqueeze([2, 3, 4]).unbind(axis=1)
    padded = F.pad(images, [BLUR_TAPS // 2] * 4, mode="reflect")
    across = paddle.add_n([padded[:, :, :, shift : shift + width] * tap for shift, tap in enumerate(taps)])
    return paddle.add_n([across[:, :, shift : shift + height] * tap for shift, tap in enumerate(taps)])


def _change_colour(images: Tensor, hue: Tensor, tones: Tensor) -> Tensor:
    weights = hue.unsqueeze([3, 4]).unbind(axis=2)
    turned = paddle.add_n([channel * weights[index] for index, channel in enumerate(images.split(3, axis=1))])
    levels = (turned + 0.5).clip(0, 255).astype("int32")
    return paddle.index_sample(tones.astype("float32"), levels.flatten(1)).reshape(images.shape)
