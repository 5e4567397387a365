"""Measuring and resampling N×2 polylines. Inside, points are complex numbers, which takes fewer NumPy calls."""

from __future__ import annotations

import math

import numpy as np

from lanseg.config.fields import Size

POINT_COUNT = 32


def _complex(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points, float).view(complex)[..., 0]


def length(points: np.ndarray) -> float:
    line = _complex(points)
    return float(np.abs(line[1:] - line[:-1]).sum())


def resample(points: np.ndarray, count: int = POINT_COUNT) -> np.ndarray:
    """Points at equal steps along a polyline."""
    line, distance = _complex(points), np.zeros(len(points))
    np.abs(line[1:] - line[:-1]).cumsum(out=distance[1:])
    return np.interp(np.arange(count) * (distance[-1] / (count - 1)), distance, line).view(float).reshape(-1, 2)


def offsets(points: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point: the vector to it from the nearest place on a line, and that place, as a fractional index.

    With L×1×N×2 lines, there is a result for each.
    """
    corners = _complex(line)
    steps, apart = corners[..., 1:] - corners[..., :-1] + 1e-9, _complex(points)[:, None] - corners[..., :-1]
    along = (apart / steps).real.clip(0, 1)
    apart -= along * steps
    nearest = np.abs(apart).argmin(axis=-1)
    at = nearest + np.arange(0, apart.size, apart.shape[-1]).reshape(nearest.shape)
    return apart.take(at)[..., None].view(float), nearest + along.take(at)


def distances(lines: np.ndarray, others: np.ndarray, horizon: float, min_scale: float) -> np.ndarray:
    """L×O×K lateral distances from K points of each line to each of `others`, roughly in camera heights.

    On a flat road, one camera height spans d pixels in the row that is d below the horizon. `min_scale` is the
    lower limit of that scale, for distant points and for lines that run sideways.
    """
    points, corners = _complex(lines)[:, None, 1::4], _complex(others)[:, ::2]
    steps = (corners[:, 1:] - corners[:, :-1] + 1e-9)[:, None]
    apart = points[..., None] - corners[:, None, :-1]
    pixels = np.abs(apart - (apart / steps).real.clip(0, 1) * steps).min(axis=3)
    chords = points[..., :1] - points[..., -1:]
    return pixels / np.maximum((points.imag - horizon) * np.abs(chords.imag) / (np.abs(chords) + 1e-9), min_scale)


def extend_to_edge(points: np.ndarray, size: tuple[float, float], reach: float) -> np.ndarray:
    """The line with its near end, if straight, extended to the image's edge, by at most `reach` times its length."""
    (x, y), (dx, dy) = points[1].tolist(), (points[1] - points[len(points) // 3]).tolist()
    if dy <= 0 or math.hypot(dx, dy) < 0.95 * length(points[1 : len(points) // 3 + 1]):
        return points
    steps = min((size[1] - y) / dy, ((size[0] if dx > 0 else 0) - x) / dx if dx else math.inf)
    if not 0 < steps * math.hypot(dx, dy) < reach * length(points):
        return points
    return np.vstack([(x + steps * dx, y + steps * dy), points[1:]])


def clip_to_frame(points: np.ndarray, size: Size) -> np.ndarray | None:
    """POINT_COUNT points of the part that is in the frame, or None if too little is."""
    if ((points > -1) & (points < (size[0] + 1, size[1] + 1))).all():
        return resample(points).clip(0, size)
    dense = resample(points, 400)
    kept = np.flatnonzero(((dense >= 0) & (dense <= size)).all(axis=1))
    return resample(dense[kept[0] : kept[-1] + 1]).clip(0, size) if len(kept) > 20 else None


def rising_part(points: np.ndarray) -> np.ndarray:
    """The part from the near end to where the line first stops rising in the image."""
    stops = np.flatnonzero(points[1:, 1] >= points[:-1, 1])
    return points[: stops[0] + 1] if len(stops) else points
