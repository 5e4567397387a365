"""What runs on the device around the network: normalising, augmenting, and counting a validation's pixels.

Nothing here reads a tensor on the host or mixes one sample with another. It is all float32, so call it outside
autocast. Coordinates are sums of products and never a matrix product, which a GPU may round to TF32.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.checkpoint import Normalisation
from lanseg.config.fields import Size
from lanseg.data.loader.augment import BLUR_TAPS, PADDING_GREY
from lanseg.data.loader.compact import CompactBatch, unit_coordinates
from lanseg.geometry import Geometry


def normalise(images: Tensor, normalisation: Normalisation) -> Tensor:
    """uint8 N×H×W×3 to float32 N×3×H×W, on the images' device."""
    planes = images.astype("float32").transpose([0, 3, 1, 2]).split(3, axis=1)
    # Scalars travel as kernel arguments, so unlike a tensor of means they need no copy to the device.
    scaled = [
        paddle.scale(plane, 1 / (255 * std), -mean / std)
        for plane, mean, std in zip(planes, normalisation.mean, normalisation.std, strict=True)
    ]
    return paddle.concat(scaled, axis=1)


def augment(batch: CompactBatch, class_count: int) -> tuple[Tensor, Tensor]:
    """The same augmentation as the host pipeline's: uint8 images N×H×W×3, and uint8 coverage N×C×H×W."""
    count, height, width, _ = batch.images.shape
    grid = affine_grid(batch.sampling, range(height), width)
    images = batch.images.astype("float32").transpose([0, 3, 1, 2])
    images = _sample(images - PADDING_GREY, grid) + PADDING_GREY
    light = batch.light.astype("float32") / 255
    images = images * F.interpolate(light, size=[height, width], mode="bilinear", align_corners=False)
    if batch.blurred.shape[0]:
        images = paddle.scatter(images, batch.blurred, _blur(paddle.gather(images, batch.blurred), batch.blur_weights))
    images = _change_color(images, batch.hue, batch.tones)

    planes = decode_runs(batch.starts, batch.steps, [count, class_count, height, width])
    background = (255 - planes.sum(axis=1, keepdim=True)).clip(min=0)
    # Padding is sampled as zeros, so it is in no class and the loss ignores it.
    labels = _sample(paddle.concat([background, planes[:, 1:]], axis=1), grid)
    return images.transpose([0, 2, 3, 1]).astype("uint8"), (labels + 0.5).astype("uint8")


def decode_runs(starts: Tensor, steps: Tensor, shape: list[int]) -> Tensor:
    """Decode run-length labels to float32 planes. The sums are small integers, so they are exact in any order."""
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


def _change_color(images: Tensor, hue: Tensor, tones: Tensor) -> Tensor:
    weights = hue.unsqueeze([3, 4]).unbind(axis=2)
    rotated = paddle.add_n([channel * weights[index] for index, channel in enumerate(images.split(3, axis=1))])
    levels = (rotated + 0.5).clip(0, 255).astype("int32")
    return paddle.index_sample(tones.astype("float32"), levels.flatten(1)).reshape(images.shape)


# Validation: `geometry.source_mask` and `confusion.confusion_matrix` as Paddle operations.

# A frame goes in bands of this many scores, so that memory does not grow with the number of classes.
_BAND_VALUES = 1 << 25
# Nearly every pixel adds to the same cell, so a GPU's atomic adds would contend. Each cell has this many copies.
_COUNTERS = 256


def frame_sampling(geometry: Geometry, frame: Size) -> np.ndarray:
    """Where on the grid (from -1 to 1) each point of such a frame lies: 1×3×2, or 1×3×3 for a bird's-eye view."""
    matrix = unit_coordinates(geometry.size) @ geometry.matrix(frame)
    return np.ascontiguousarray((matrix if geometry.birds_eye else matrix[:2]).T[None], np.float32)


def source_mask(probabilities: Tensor, sampling: Tensor, geometry: Geometry, frame: Size) -> Tensor:
    """The frame's int32 mask from 1×C×H×W probabilities and `frame_sampling`. Cropped pixels are background."""
    width, rows = frame[0], range(geometry.first_row(frame), geometry.end_row(frame))
    band = max(_BAND_VALUES // (probabilities.shape[1] * width), 1)
    masks = []
    for first in range(0, len(rows), band):
        grid = affine_grid(sampling, rows[first : first + band], width)
        scores = _sample_birds_eye(probabilities, grid) if geometry.birds_eye else _sample_scores(probabilities, grid)
        masks.append(scores.argmax(axis=0, dtype="int32"))
    return paddle.concat([*_background(rows.start, width), *masks, *_background(frame[1] - rows.stop, width)])


def confusion_matrix(starts: Tensor, steps: Tensor, mask: Tensor, class_count: int) -> Tensor:
    """int64 pixel counts, with the true class by row. The truth comes as runs, and `class_count` in it is left out."""
    height, width = mask.shape
    truth = decode_runs(starts, steps, [height, width]).astype("int32")
    counter = paddle.arange(_COUNTERS, dtype="int32").tile([width // _COUNTERS + 1])[:width]
    cells = ((truth * class_count + mask) * _COUNTERS + counter).reshape([-1, 1])
    table = paddle.zeros([(class_count + 1) * class_count * _COUNTERS], "int32")
    table = paddle.scatter_nd_add(table, cells, paddle.ones([height * width], "int32"))
    return table.reshape([class_count + 1, class_count, _COUNTERS]).astype("int64").sum(axis=2)[:class_count]


def _sample_scores(probabilities: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(probabilities, grid, mode="bilinear", padding_mode="border", align_corners=False)[0]


def _sample_birds_eye(probabilities: Tensor, homogeneous: Tensor) -> Tensor:
    x, y, depth = homogeneous.unbind(axis=3)
    seen = paddle.maximum(x.abs(), y.abs()) < depth.abs()
    depth = paddle.where(seen, depth, paddle.ones_like(depth))  # It is 0 on the horizon.
    scores = _sample_scores(probabilities, paddle.stack([x / depth, y / depth], axis=3))
    # Where no class has any probability the background wins, since argmax takes the first of equals.
    return scores * seen.astype("float32")


def _background(rows: int, width: int) -> list[Tensor]:
    return [paddle.zeros([rows, width], "int32")] if rows else []


class Deployed(nn.Layer):
    """The network as an export holds it: pixels in, probabilities out."""

    def __init__(self, network: nn.Layer, normalisation: Normalisation, *, any_size: bool = False) -> None:
        """With `any_size`, the caller pads the images to the network's stride, which a traced graph cannot do."""
        super().__init__()
        self.network, self.any_size = network, any_size
        # As buffers, they are saved with the weights.
        self.register_buffer("mean", paddle.to_tensor(normalisation.mean, "float32").reshape([1, 3, 1, 1]) * 255)
        self.register_buffer("std", paddle.to_tensor(normalisation.std, "float32").reshape([1, 3, 1, 1]) * 255)

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images.astype("float32").transpose([0, 3, 1, 2]) - self.mean) / self.std
        logits = self.network.segment(inputs) if self.any_size else self.network(inputs)
        # Plane by plane, because ONNX Runtime's Softmax and reductions are slow over a short inner axis.
        planes = logits.split(logits.shape[1], axis=1)
        highest = functools.reduce(paddle.maximum, planes)
        odds = [(plane - highest).exp() for plane in planes]
        return paddle.concat(odds, axis=1) / functools.reduce(paddle.add, odds)
