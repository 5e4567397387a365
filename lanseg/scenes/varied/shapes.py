"""Polygons on the ground, as arrays of (across, ahead) in metres."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from lanseg.scenes.varied.camera import FAR

STATIONS = np.geomspace(1.5, FAR, 40)
"""Distances ahead, close enough together for a bend to look smooth."""


def along(across: float | np.ndarray, near: float = 0, far: float = FAR) -> np.ndarray:
    """A path that follows the road. An array gives `across` at each of STATIONS."""
    ahead = STATIONS.clip(near, far)
    return np.column_stack([np.interp(ahead, STATIONS, across + 0 * STATIONS), ahead])


def band(left: float | np.ndarray, right: float | np.ndarray, near: float = 0, far: float = FAR) -> np.ndarray:
    return np.concatenate([along(left, near, far), along(right, near, far)[::-1]])


def bars(starts: ArrayLike, ends: ArrayLike, width: float) -> np.ndarray:
    """N×4×2: a rectangle from each start to its end."""
    starts, ends = np.broadcast_arrays(np.atleast_2d(starts), np.atleast_2d(ends))
    step = ends - starts
    aside = step[:, ::-1] * (1, -1) * (width / 2) / np.maximum(np.hypot(*step.T), 1e-6)[:, None]
    return np.stack([starts - aside, ends - aside, ends + aside, starts + aside], axis=1)


def stroke(path: np.ndarray, width: float) -> np.ndarray:
    """The outline of a path."""
    step = np.gradient(path, axis=0)
    aside = step[:, ::-1] * (1, -1) * (width / 2) / np.maximum(np.hypot(*step.T), 1e-6)[:, None]
    return np.concatenate([path - aside, (path + aside)[::-1]])


def dashes(path: np.ndarray, width: float, dash: float, gap: float, phase: float) -> np.ndarray:
    """`phase`, from 0 to 1, slides them along the path. There is always at least one."""
    run = np.concatenate([[0], np.hypot(*np.diff(path, axis=0).T).cumsum()])
    starts = np.arange(-phase * (dash + gap), run[-1] + 1e-3, dash + gap)
    ends = [np.column_stack([np.interp(at, run, axis) for axis in path.T]) for at in (starts, starts + dash)]
    return bars(ends[0], ends[1], width)


def arc(start: tuple[float, float], heading: float, curvature: float, length: float) -> np.ndarray:
    """A path of constant curvature. A heading of 0 is along the road."""
    angles = heading + curvature * np.linspace(0, length, 24)
    return start + np.column_stack([np.sin(angles), np.cos(angles)]).cumsum(axis=0) * length / 24


def placed(shape: np.ndarray, at: tuple[float, float], angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return shape @ np.array([[cos, -sin], [sin, cos]]) + at


def disc(at: tuple[float, float], radius: float) -> np.ndarray:
    turn = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    return at + radius * np.column_stack([np.cos(turn), np.sin(turn)])
