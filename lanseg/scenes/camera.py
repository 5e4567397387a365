"""A pinhole camera over a road that bends and rises, and polygons on that road.

A point is (across, ahead, up) in metres: right of the centre of the car's lane, along the road, and above it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lanseg.config.fields import Size
from lanseg.scenes.rng import Rng

FAR = 150.0
STATIONS = np.geomspace(1, FAR, 56)
"""Distances ahead, close enough together for a bend to look smooth."""
_NEAREST = 0.6
_SUBPIXEL_BITS = 3
_ASPECTS = {16 / 9: 60, 2.78: 10, 2.35: 8, 4 / 3: 10, 1: 2, 3 / 4: 3, 9 / 16: 6}


@dataclass(frozen=True)
class Camera:
    size: Size
    focal: tuple[float, float]
    """In pixels, across and down. They differ because a network sees frames of every shape at one size."""
    centre: tuple[float, float]
    """The optical axis's column, and the horizon's row."""
    height: float
    offset: float = 0.0
    heading: float = 0.0
    """Radians by which the road points to the right of the optical axis."""
    curvature: float = 0.0
    """1 / radius in metres, positive to the right."""
    bend: tuple[float, float] = (0.0, 0.0)
    """A second bend: the distance at which it starts, and the curvature that it adds."""
    hill: float = 0.0
    """The vertical curvature, negative on a crest."""
    travelled: float = 0.0
    """Metres driven since the start of a drive."""

    @classmethod
    def choose(cls, size: Size, rng: Rng) -> Camera:
        """A dashcam, a phone or a lorry's camera, whose frame is stretched to `size`."""
        aspect = rng.weighted(_ASPECTS) * rng.log_uniform(0.93, 1.07)
        field_of_view = rng.choice(rng.uniform(38, 70), rng.uniform(60, 100), rng.uniform(60, 120))
        focal = size[0] / 2 / math.tan(math.radians(field_of_view if aspect > 1 else field_of_view * 0.75) / 2)
        down = focal * aspect * size[1] / size[0]
        height = rng.log_uniform(1.05, 1.7) if rng.chance(0.85) else rng.uniform(1.7, 2.8)
        horizon = rng.choice(rng.uniform(0.3, 0.6), rng.uniform(0.42, 0.72), rng.uniform(0.12, 0.82))
        # The bottom row must show the road within a few car lengths.
        horizon = min(horizon * size[1], size[1] - down * height / 9)
        curvature_spread = rng.weighted({0.0003: 4, 0.0015: 3, 0.005: 2, 0.018: 1.2})
        return cls(
            size,
            focal=(focal, down),
            centre=(size[0] * rng.normal(0.5, 0.035), horizon),
            height=height,
            offset=rng.normal(0, 0.4) if rng.chance(0.75) else rng.uniform(-1.9, 1.9),
            heading=rng.normal(0, rng.weighted({0.015: 6, 0.05: 3, 0.18: 0.6}) + 2 * curvature_spread),
            curvature=rng.normal(0, curvature_spread),
            bend=(rng.uniform(8, 45), rng.normal(0, 2 * curvature_spread) * rng.chance(0.4)),
            hill=rng.normal(0, rng.choice(0, 0.0001, 0.0005)),
        )

    @property
    def near(self) -> float:
        """Metres to the road in the bottom row."""
        return self.focal[1] * self.height / (self.size[1] - self.centre[1])

    @cached_property
    def far(self) -> float:
        """Metres to where the road goes over a crest, or has turned out of sight."""
        crest = math.sqrt(-2 * self.height / self.hill) * 0.9 if self.hill < 0 else FAR
        is_sideways = np.abs(np.gradient(self._centre_line(STATIONS), STATIONS)) > 1.5
        return float(min(crest, FAR, *STATIONS[is_sideways]))

    @cached_property
    def top(self) -> int:
        """The first row of `ground`."""
        return int(np.clip(self.project((0, self.far))[1], 0, self.size[1] - 1))

    def distance_to(self, ahead: float, period: float = 60) -> float:
        """The distance now to something that was `ahead` at the drive's start. It repeats every `period` metres."""
        return (ahead - self.travelled) % period if self.travelled else ahead

    def project(self, points: ArrayLike) -> np.ndarray:
        """The pixel coordinates of points. The last axis is (across, ahead, up), or (across, ahead) on the ground."""
        points = np.asarray(points, np.float32)
        ahead = np.maximum(points[..., 1], _NEAREST)
        up = (points[..., 2] if points.shape[-1] == 3 else 0) + self.hill / 2 * ahead**2
        pixels = np.empty((*points.shape[:-1], 2), np.float32)
        pixels[..., 0] = self.centre[0] + self.focal[0] * (points[..., 0] + self._centre_line(ahead)) / ahead
        pixels[..., 1] = self.centre[1] + self.focal[1] * (self.height - up) / ahead
        return pixels

    def ahead_at(self, rows: np.ndarray) -> np.ndarray:
        slope = (rows - self.centre[1]) / self.focal[1]
        root = np.sqrt(np.maximum(slope**2 + 2 * self.hill * self.height, 0))
        return (2 * self.height / np.maximum(slope + root, 2 * self.height / self.far)).astype(np.float32)

    @cached_property
    def ground(self) -> tuple[np.ndarray, np.ndarray]:
        """From row `top` down: each pixel's `across` (H×W) and each row's `ahead` (H×1)."""
        columns = np.arange(self.size[0], dtype=np.float32) + 0.5
        ahead = self.ahead_at(np.arange(self.top, self.size[1])[:, None] + 0.5)
        return ((columns - self.centre[0]) / self.focal[0] * ahead - self._centre_line(ahead)).astype(np.float32), ahead

    @property
    def ground_size(self) -> Size:
        return self.size[0], self.size[1] - self.top

    def fill(self, ground: np.ndarray, polygons: ArrayLike, value: object) -> None:
        """Fill a polygon, or several with equally many corners. `ground` may be any multiple of `ground_size`."""
        pixels = (self.project(polygons) - (0, self.top)) * (ground.shape[1] / self.size[0]) - 0.5
        fixed = (pixels.clip(-8000, 8000) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(ground, list(fixed.reshape(-1, *fixed.shape[-2:])), value, shift=_SUBPIXEL_BITS)

    def _centre_line(self, ahead: np.ndarray) -> np.ndarray:
        later = self.bend[1] / 2 * np.maximum(ahead - self.bend[0], 0) ** 2
        return (self.heading + self.curvature / 2 * ahead) * ahead + later - self.offset


def along(across: float | np.ndarray, near: float = 0, far: float = FAR) -> np.ndarray:
    """A path that follows the road. An array gives `across` at each of STATIONS."""
    ahead = STATIONS.clip(near, far)
    return np.column_stack([np.interp(ahead, STATIONS, across + 0 * STATIONS), ahead])


def band(left: float | np.ndarray, right: float | np.ndarray, near: float = 0, far: float = FAR) -> np.ndarray:
    return np.concatenate([along(left, near, far), along(right, near, far)[::-1]])


def bars(starts: ArrayLike, ends: ArrayLike, width: float) -> np.ndarray:
    """N×4×2: a rectangle from each start to its end."""
    starts, ends = np.broadcast_arrays(np.atleast_2d(starts), np.atleast_2d(ends))
    normals = _normals(ends - starts, width)
    return np.stack([starts - normals, ends - normals, ends + normals, starts + normals], axis=1)


def stroke(path: np.ndarray, width: float) -> np.ndarray:
    """The outline of a path."""
    normals = _normals(np.gradient(path, axis=0), width)
    return np.concatenate([path - normals, (path + normals)[::-1]])


def dashes(path: np.ndarray, width: float, dash: float, gap: float) -> np.ndarray:
    run = np.concatenate([[0], np.hypot(*np.diff(path, axis=0).T).cumsum()])
    starts = np.arange(0, run[-1] + 1e-3, dash + gap)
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


def _normals(steps: np.ndarray, width: float) -> np.ndarray:
    return steps[:, ::-1] * (1, -1) * (width / 2) / np.maximum(np.hypot(*steps.T), 1e-6)[:, None]
