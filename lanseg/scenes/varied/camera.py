"""A pinhole camera over a flat road that bends as a parabola.

A point is (across, ahead, up) in metres: right of the centre of the car's lane, along the road, and above it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lanseg.config.fields import Size
from lanseg.scenes.varied.chance import Chance

FAR = 150.0
_NEAREST = 0.8
_SUBPIXEL_BITS = 3


@dataclass(frozen=True)
class Camera:
    size: Size
    focal: tuple[float, float]
    """In pixels, across and down. They differ because a network's view is stretched."""
    centre: tuple[float, float]
    """The optical axis's column, and the horizon's row."""
    height: float
    offset: float
    heading: float
    """Radians by which the road points to the right of the optical axis."""
    curvature: float
    """1 / radius in metres, positive to the right."""

    @classmethod
    def choose(cls, size: Size, chance: Chance) -> Camera:
        """A scene is a window on a larger view, so its horizon may lie above its top."""
        horizon = size[1] * chance.pick(
            chance.between(0.05, 0.25), chance.between(-0.1, 0.4), chance.between(-0.5, 0.1)
        )
        height, near = chance.log_between(1.05, 1.9), chance.log_between(2.8, 7)
        down = near * (size[1] - horizon) / height
        stretch = chance.pick(chance.between(0.8, 1.3), chance.log_between(0.28, 1.1))
        return cls(
            size,
            focal=(down * stretch, down),
            centre=(size[0] * chance.between(0.15, 0.85), horizon),
            height=height,
            offset=chance.around(0, 0.7),
            heading=chance.around(0, chance.pick(0.03, 0.03, 0.15)),
            curvature=chance.around(0, chance.pick(0.001, 0.004, 0.02)),
        )

    @property
    def near(self) -> float:
        """Metres to the road in the bottom row."""
        return self.focal[1] * self.height / (self.size[1] - self.centre[1])

    def project(self, points: ArrayLike) -> np.ndarray:
        """Pixels of (across, ahead, up), or of (across, ahead) on the ground, along the last axis."""
        points = np.asarray(points, np.float32)
        ahead = np.maximum(points[..., 1], _NEAREST)
        up = points[..., 2] if points.shape[-1] == 3 else 0
        pixels = np.empty((*points.shape[:-1], 2), np.float32)
        pixels[..., 0] = self.centre[0] + self.focal[0] * (points[..., 0] + self._drift(ahead)) / ahead
        pixels[..., 1] = self.centre[1] + self.focal[1] * (self.height - up) / ahead
        return pixels

    @cached_property
    def ground(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's `across` (H×W) and each row's `ahead` (H×1). Rows above the horizon are at FAR."""
        columns, rows = (np.arange(side, dtype=np.float32) + 0.5 for side in self.size)
        reach = self.focal[1] * self.height
        ahead = reach / np.maximum(rows[:, None] - self.centre[1], reach / FAR)
        return (columns - self.centre[0]) / self.focal[0] * ahead - self._drift(ahead), ahead

    def fill(self, target: np.ndarray, polygons: ArrayLike, value: object) -> None:
        """Fill one polygon, or several with as many corners each. `target` may be any multiple of the frame's size."""
        pixels = self.project(polygons) * (len(target) / self.size[1]) - 0.5
        fixed = (pixels.clip(-8000, 8000) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(target, list(fixed.reshape(-1, *fixed.shape[-2:])), value, shift=_SUBPIXEL_BITS)

    def _drift(self, ahead: np.ndarray) -> np.ndarray:
        return (self.heading + self.curvature / 2 * ahead) * ahead - self.offset
