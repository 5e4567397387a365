"""Smooth curves through the middle of the paint."""

from __future__ import annotations

import math

import cv2
import numpy as np

from lanseg.lanes.strokes import Stroke

POINT_COUNT = 32

_SHARPEST_TURN = math.radians(20)
_FLATTEST = 25
"""Columns a row."""
_KNOTS = np.arange(POINT_COUNT)
_BENDS = np.diff(np.eye(POINT_COUNT), 2, axis=0)
_STIFFNESS = _BENDS.T @ _BENDS


def fit_line(y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The slope and intercept of x on y, by least squares. Many times quicker than numpy.polyfit."""
    mean_y = y.sum() / len(y)
    spread = y - mean_y
    slope = float(spread @ x / (spread @ spread or 1))
    return slope, float(x.sum() / len(x) - slope * mean_y)


def fit_cubic(points: np.ndarray) -> tuple[float, ...]:
    x, y = points.T
    scale = y.max()
    coefficients = np.linalg.lstsq(np.vander(y / scale, 4), x, rcond=None)[0]
    return tuple((coefficients / scale ** np.arange(3, -1, -1)).tolist())


def trace(stroke: Stroke, paint: np.ndarray, unit: float) -> np.ndarray:
    """Points along the stroke from the bottom up, which go on at both ends for as long as the paint does."""
    points = _smooth(stroke, unit)[::-1]
    for end, inner in ((0, 2), (-1, -3)):
        points[end] = _end_of_paint(points[end], points[inner], paint, max(stroke.length / 4, stroke.thickness))
    points[:, 1] = np.minimum.accumulate(points[:, 1])
    return without_hooks(points.clip(0, paint.shape[::-1]))


def without_hooks(points: np.ndarray) -> np.ndarray:
    """The longest stretch that keeps rising and turns no corner, as POINT_COUNT points."""
    across, up = np.diff(points[:, 0]), -np.diff(points[:, 1])
    turns = np.abs(np.diff(np.arctan2(across, up)))
    is_rising = up * _FLATTEST > np.abs(across)
    if is_rising.all() and turns.max() < _SHARPEST_TURN and len(points) == POINT_COUNT:
        return points
    stretches = np.cumsum(np.append(0, (turns >= _SHARPEST_TURN) | ~is_rising[1:] | ~is_rising[:-1]))
    kept = np.flatnonzero(stretches == np.bincount(stretches, up).argmax())
    return evenly(points[kept[0] : kept[-1] + 2])


def evenly(points: np.ndarray, count: int = POINT_COUNT) -> np.ndarray:
    """Points at equal steps along a polyline."""
    distances = np.append(0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    steps = np.linspace(0, distances[-1], count)
    return np.column_stack([np.interp(steps, distances, axis) for axis in points.T])


def _smooth(stroke: Stroke, unit: float) -> np.ndarray:
    """A smoothing spline over the distance along the line, so a bend at the horizon gets its share of the points."""
    centres = np.column_stack([stroke.x, stroke.y])
    corners = cv2.approxPolyDP(centres.astype(np.float32), 6 * unit, closed=False)[:, 0]
    distances = np.append(0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T)))
    along = np.interp(stroke.y, corners[:, 1], distances * (POINT_COUNT - 1) / distances[-1])
    basis = np.maximum(1 - np.abs(along[:, None] - _KNOTS), 0)
    # A wiggle shorter than the paint is thick comes from its ragged edges.
    stiffness = 0.5 + min(stroke.thickness * POINT_COUNT / distances[-1], 10) ** 4

    def solve(weights: np.ndarray) -> np.ndarray:
        weighted = basis.T * (weights * POINT_COUNT / weights.sum())
        return np.linalg.solve(weighted @ basis + stiffness * _STIFFNESS, weighted @ centres)

    # The second pass discounts the rows that a blot has pulled aside.
    errors = np.abs(basis @ solve(np.ones(len(along)))[:, 0] - stroke.x)
    return solve(1 / (1 + (errors / (2 * errors.mean() + unit)) ** 2))


def _end_of_paint(end: np.ndarray, inner: np.ndarray, paint: np.ndarray, limit: float) -> np.ndarray:
    direction = (end - inner) / (math.hypot(*(end - inner)) or 1)
    ray = end + np.arange(0, limit + 1, 0.5)[:, None] * direction
    columns, rows = ray[((ray >= 0) & (ray < paint.shape[::-1])).all(axis=1)].astype(int).T
    steps = int(np.append(paint[rows, columns], False).argmin())
    return ray[min(steps, len(ray) - 1)]


def columns_at(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A lane's x at any rows. Past either end it goes straight on, the way its last quarter points."""
    x, y = points[::-1].T
    columns = np.interp(rows, y, x)
    inner = max(len(y) // 4, 1)
    columns += np.minimum(rows - y[0], 0) * (x[inner] - x[0]) / max(y[inner] - y[0], 1e-3)
    return columns + np.maximum(rows - y[-1], 0) * (x[-1] - x[-1 - inner]) / max(y[-1] - y[-1 - inner], 1e-3)
