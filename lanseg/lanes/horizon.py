"""Finds the horizon and the bonnet of a camera from a few of its frames, with no labels and no model."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

_WIDTH = 480
"""Frames are scaled to this width. The lengths in pixels below refer to it."""
_MAX_SEGMENTS, _MIN_SEGMENT = 200, 8
_SLOPE_SINES = np.sin(np.radians([6, 78]))
"""Edges that are flatter lie across the road, and steeper ones are poles and walls."""
_HORIZON_RANGE = 0.0, 0.8
_MIN_SUPPORT = 25

_BONNET_COLUMNS, _EDGE_ROWS = 30, 3
_MIN_EDGE, _MIN_CONTRAST = 1.5, 3.5
"""A bonnet's edge, in grey levels a row, and as a multiple of the edges around it."""
_MIN_MOTION = 1.5
_STILL_BONNET = 0.1
"""Without motion, a shadow or a stop line looks like a bonnet, so only this fraction of the height is searched."""


def find_horizon(frames: Sequence[np.ndarray]) -> int | None:
    """The row at which the straight edges along the road meet, or None if they show none. Frames have one size."""
    votes = []
    for frame in frames:
        if (support := _vanishing_support(_small_grey(frame))).max() >= _MIN_SUPPORT:
            # A bend moves the point sideways, so frames agree only on its row.
            votes.append((support.max(axis=1) / support.max()) ** 2)
    if not votes:
        return None
    fractions = np.linspace(*_HORIZON_RANGE, len(votes[0]))
    total = np.sum(votes, axis=0)
    # Where frames disagree, the highest likely row is taken: extra sky costs less than lost road.
    return round(fractions[np.argmax(total >= 0.75 * total.max())] * frames[0].shape[0])


def find_bonnet(frames: Sequence[np.ndarray], horizon: int | None = None) -> int:
    """The rows at the bottom that show the car itself, or 0: those under an edge that crosses nearly every frame."""
    # In the middle half, a bonnet is nearly level, and lane lines are steep.
    greys = np.stack([_small_grey(frame)[:, _WIDTH // 4 : -_WIDTH // 4] for frame in frames]).astype(np.float32)
    height = greys.shape[1]
    sky = round(height * (0.5 if horizon is None else horizon / frames[0].shape[0]))
    top = sky + round(0.35 * (height - sky))
    changes = np.abs(greys - np.median(greys, axis=0))[:, sky:top].mean(axis=(1, 2))
    is_moving = len(frames) >= 4 and np.median(changes) >= _MIN_MOTION
    edges = np.stack([np.abs(cv2.Sobel(cv2.GaussianBlur(grey, (0, 0), 1), -1, 0, 1))[top:] / 8 for grey in greys])
    persistent = np.quantile(edges, 0.3, axis=0)
    persistent = cv2.resize(persistent, (_BONNET_COLUMNS, height - top), interpolation=cv2.INTER_AREA)
    threshold = max(_MIN_EDGE, _MIN_CONTRAST * float(np.quantile(persistent, 0.3))) * (1 if is_moving else 2)
    if not is_moving:
        persistent = persistent[-round(_STILL_BONNET * height) :]
    edge = end = len(persistent)
    # Wipers and a dashboard have edges of their own, so the search goes on above each that is found.
    while end > 0:
        rows = _best_path(3 * np.minimum(persistent[:end] / threshold, 1.5))
        if np.quantile(persistent[rows, np.arange(_BONNET_COLUMNS)], 0.2) < threshold:
            break
        # A bonnet is curved, and beside its highest point there is still road.
        edge, end = round(np.quantile(rows, 0.75)), rows.min() - _EDGE_ROWS
    return round((len(persistent) - edge) * frames[0].shape[0] / height)


def _small_grey(frame: np.ndarray) -> np.ndarray:
    height = min(max(round(frame.shape[0] * _WIDTH / frame.shape[1]), 16), 2 * _WIDTH)
    return cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (_WIDTH, height), interpolation=cv2.INTER_AREA)


def _vanishing_support(grey: np.ndarray) -> np.ndarray:
    """Votes for a grid of vanishing points: the length of the edges that aim at each, most if from both sides."""
    xs = np.linspace(0.15, 0.85, 64, dtype=np.float32)[:, None] * _WIDTH
    ys = np.linspace(*_HORIZON_RANGE, 81, dtype=np.float32)[:, None, None] * len(grey)
    # Stretching the contrast finds the edges of a night frame.
    gain = min(110 / max(grey[len(grey) // 2 :].mean(), 1), 4)
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE).detect(cv2.convertScaleAbs(grey, alpha=gain))[0]
    x0, y0, x1, y1 = (np.zeros((0, 4), np.float32) if found is None else found.reshape(-1, 4)).T
    length = np.hypot(x1 - x0, y1 - y0)
    sine = np.abs(y1 - y0) / np.maximum(length, 1)
    usable = np.flatnonzero((length >= _MIN_SEGMENT) & (sine > _SLOPE_SINES[0]) & (sine < _SLOPE_SINES[1]))
    kept = usable[np.argsort(-length[usable])[:_MAX_SEGMENTS]]
    x0, y0, x1, y1, length = (each[kept] for each in (x0, y0, x1, y1, length))
    dx, dy = xs - (x0 + x1) / 2, ys - (y0 + y1) / 2
    miss = (dx * (y1 - y0) - dy * (x1 - x0)) / length
    # A short edge says less about where it points.
    tolerance = 3 + np.hypot(dx, dy) * np.clip(0.6 / length, 0.01, 0.04)
    support = np.maximum(1 - (miss / tolerance) ** 2, 0) * (ys < np.minimum(y0, y1) + 2) * length
    left, right = ((support * side).sum(axis=2) for side in (dx > 0, dx <= 0))
    return np.sqrt(left * right) + 0.1 * (left + right)


def _best_path(gain: np.ndarray) -> np.ndarray:
    """The row in each column of the smooth path with the largest total gain, by dynamic programming."""
    rows = np.arange(len(gain))
    cost = 0.25 * (rows[:, None] - rows) ** 2
    total, came_from = gain[:, 0], []
    for column in gain.T[1:]:
        came_from.append((total - cost).argmax(axis=1))
        total = (total - cost).max(axis=1) + column
    path = [total.argmax()]
    for before in reversed(came_from):
        path.append(before[path[-1]])
    return np.array(path[::-1])
