"""Polygons and strokes on a mask. A pixel belongs to a shape when its centre is inside it.

OpenCV also paints every pixel that the outline touches, which fattens a thin marking by a tenth or more.
"""

from __future__ import annotations

import numpy as np

from lanseg.config.fields import Size
from lanseg.reader.dataset import Sample
from lanseg.system.errors import LansegError

MAX_POINTS = 100_000
_MAX_COORDINATE = 1e7
_MAX_CROSSINGS = 4_000_000
_CAP = np.linspace(-np.pi / 2, np.pi / 2, 7)


def as_points(values: object, least: int) -> np.ndarray:
    """N×2 floats from pairs or from a flat list. Raises ValueError, in words that follow "a shape has"."""
    if isinstance(values, list) and len(values) > 2 * MAX_POINTS:
        raise ValueError(f"more than {MAX_POINTS:,} points")
    try:
        points = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a coordinate that is not a number") from None
    if points.size % 2 or points.shape[1:] not in ((), (2,)):
        raise ValueError("coordinates that do not come in x y pairs")
    points = points.reshape(-1, 2)
    if not least <= len(points) <= MAX_POINTS:
        raise ValueError(f"{len(points):,} points, and needs {least} to {MAX_POINTS:,}")
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate that is not a finite position in or near the image")
    return points


def check_size(sample: Sample, stated: tuple[object, object], frame: Size) -> None:
    """Shapes drawn on an image of another size would land in the wrong place. A file may state none."""
    if all(stated) and [str(side).strip().removesuffix(".0") for side in stated] != [str(side) for side in frame]:
        raise LansegError(
            f"{sample.label} was drawn on {stated[0]}×{stated[1]} but its image {sample.image} is "
            f"{frame[0]}×{frame[1]}. Use the image as it was when it was labelled."
        )


def fill_polygon(mask: np.ndarray, points: np.ndarray, value: int) -> None:
    """Coordinates are continuous, with pixel centres at +0.5. Where an outline crosses itself, even-odd decides."""
    _fill(mask, points[None], value)


def draw_stroke(mask: np.ndarray, points: np.ndarray, width: float, value: int) -> None:
    """A line through the points, `width` pixels across, with round ends and joins."""
    starts, ends = (points[:-1], points[1:]) if len(points) > 1 else (points, points)
    angles = np.arctan2(*(ends - starts).T[::-1])[:, None] + _CAP
    caps = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * (width / 2)
    # The nudge settles a centre that lies exactly on an edge the same way in every segment.
    _fill(mask, np.concatenate([ends[:, None] + caps, starts[:, None] - caps], axis=1) - 1e-7, value)


def _fill(mask: np.ndarray, polygons: np.ndarray, value: int) -> None:
    """Scan-convert polygons (P×N×2): find where each edge crosses each row of centres, and fill between pairs."""
    height, width = mask.shape
    (x0, y0), (x1, y1) = polygons.reshape(-1, 2).T, np.roll(polygons, -1, axis=1).reshape(-1, 2).T
    first, stop = np.clip(np.floor(np.sort([y0, y1], axis=0) + 0.5), 0, height).astype(np.int64)
    counts = stop - first
    if counts.sum() > _MAX_CROSSINGS:
        raise ValueError(f"an outline that crosses rows of pixels more than {_MAX_CROSSINGS:,} times")
    edge = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(edge)) + (stop - np.cumsum(counts))[edge]
    xs = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    offsets = rows * width + np.clip(np.ceil(xs - 0.5), 0, width).astype(np.int64)
    span = mask.size + 1  # Sorting polygon by polygon keeps each one's crossings in pairs.
    offsets = (np.sort(edge // polygons.shape[1] * span + offsets) % span).tolist()
    flat = mask.reshape(-1)
    for start, end in zip(offsets[::2], offsets[1::2], strict=True):
        flat[start:end] = value
