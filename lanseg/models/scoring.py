"""The device pipeline's validation half: class probabilities back to the source frame, and counted there.

These are `geometry.source_mask` and `confusion.confusion_matrix` as Paddle operations, with no wait for the device.
"""

from __future__ import annotations

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.config.fields import Size
from lanseg.data.loader.compact import unit_coordinates
from lanseg.geometry import Geometry
from lanseg.models.augment import affine_grid, decode_runs

# A frame goes in bands of this many scores, so that memory does not grow with the number of classes.
_BAND_VALUES = 1 << 25
# Nearly every pixel adds to one count, and a GPU's threads would queue for it. Each count has this many copies.
_COUNTERS = 256


def frame_sampling(geometry: Geometry, frame: Size) -> np.ndarray:
    """Where on the grid (from -1 to 1) each point of such a frame lies: 1×3×2, or 1×3×3 for a bird's-eye view."""
    matrix = unit_coordinates(geometry.size) @ geometry.matrix(frame)
    return np.ascontiguousarray((matrix if geometry.birds_eye else matrix[:2]).T[None], np.float32)


def source_mask(probabilities: Tensor, sampling: Tensor, geometry: Geometry, frame: Size) -> Tensor:
    """From 1×C×H×W to the frame's int32 mask, given `frame_sampling`. What the network did not see is background."""
    width, rows = frame[0], range(geometry.first_row(frame), geometry.end_row(frame))
    band = max(_BAND_VALUES // (probabilities.shape[1] * width), 1)
    masks = []
    for first in range(0, len(rows), band):
        grid = affine_grid(sampling, rows[first : first + band], width)
        scores = _sample_view(probabilities, grid) if geometry.birds_eye else _sample(probabilities, grid)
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


def _sample(probabilities: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(probabilities, grid, mode="bilinear", padding_mode="border", align_corners=False)[0]


def _sample_view(probabilities: Tensor, homogeneous: Tensor) -> Tensor:
    x, y, depth = homogeneous.unbind(axis=3)
    seen = paddle.maximum(x.abs(), y.abs()) < depth.abs()
    depth = paddle.where(seen, depth, paddle.ones_like(depth))  # It is 0 on the horizon.
    scores = _sample(probabilities, paddle.stack([x / depth, y / depth], axis=3))
    # Where no class has any probability the background wins, since argmax takes the first of equals.
    return scores * seen.astype("float32")


def _background(rows: int, width: int) -> list[Tensor]:
    return [paddle.zeros([rows, width], "int32")] if rows else []
