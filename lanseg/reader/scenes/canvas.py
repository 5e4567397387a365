"""A camera on a bending road, and a picture and label to paint through it.

A point is (across, ahead, up) in metres: right of the centre of the car's lane, along the road, and above it.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lanseg.config import Size

NEAR, FAR = 4.0, 600.0
_FOCAL = 0.68
"""As a share of the frame's width."""
_SUBPIXEL_BITS = 4
_SMOOTH_BELOW_WIDTH = 2000
_BEND_REACH = 90.0


@dataclass(frozen=True)
class Camera:
    horizon: float
    """As a share of the frame's height."""
    height: float
    offset: float
    yaw: float
    curvature: float

    def project(self, points: ArrayLike, size: Size) -> np.ndarray:
        across, ahead, up = np.asarray(points, float).T
        # The bend straightens with distance, so that the far road stays in the frame.
        bend = self.curvature * ahead**2 / 2 / (1 + ahead / _BEND_REACH)
        x = 0.5 + _FOCAL * ((across - self.offset + bend) / ahead + self.yaw)
        y = self.horizon + 2 * _FOCAL * (self.height - up) / ahead
        return np.stack([x * size[0], y * size[1]], axis=1)

    def ground_matrix(self, size: Size) -> np.ndarray:
        """Takes (across, ahead) on a straight road to the frame."""
        shares = [[_FOCAL, 0.5, 0], [0, self.horizon, 2 * _FOCAL * self.height], [0, 1, 0]]
        return np.diag([*size, 1]) @ shares


class Canvas:
    """A small frame is painted at twice its size, for smooth edges and for lines that are no fatter than they are."""

    def __init__(self, camera: Camera, size: Size) -> None:
        self.camera = camera
        self._factor = 2 if size[0] < _SMOOTH_BELOW_WIDTH else 1
        self.size = size[0] * self._factor, size[1] * self._factor
        self.horizon = round(camera.horizon * self.size[1])
        self.image = np.zeros((*self.size[::-1], 3), np.uint8)
        self.ids = np.zeros(self.size[::-1], np.uint8)

    def fill(self, points: ArrayLike, color: ArrayLike, raw_id: int = 0) -> None:
        """Paint a polygon of the world. It hides whatever was painted there before, in the label too."""
        self.fill_pixels(self.camera.project(points, self.size), color, raw_id)

    def fill_pixels(self, pixels: np.ndarray, color: ArrayLike, raw_id: int = 0) -> None:
        fill_polygon(self.image, pixels, np.clip(color, 0, 255).tolist())
        # `finish` keeps each block's first pixel of the label, so the block's centre is moved onto it.
        fill_polygon(self.ids, pixels - (self._factor - 1) / 2, raw_id)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        ids = self.ids[:: self._factor, :: self._factor].copy()
        return cv2.resize(self.image, ids.shape[::-1], interpolation=cv2.INTER_AREA), ids


def fill_polygon(target: np.ndarray, pixels: np.ndarray, value: object) -> None:
    fixed = np.rint((pixels - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(target, [fixed], value, shift=_SUBPIXEL_BITS)


def on_ground(points: ArrayLike) -> np.ndarray:
    flat = np.asarray(points, float)
    return np.column_stack([flat, np.zeros(len(flat))])


def strip(left: float, right: float, near: float, far: float, up: tuple[float, float] = (0, 0)) -> np.ndarray:
    """A band that follows the road. `up` lifts its left and right edges."""
    ahead = np.geomspace(near, far, 2 + int(8 * np.log(far / near)))
    return np.array([(left, each, up[0]) for each in ahead] + [(right, each, up[1]) for each in ahead[::-1]])


def wall(left: float, right: float, ahead: float, bottom: float, top: float) -> np.ndarray:
    """An upright rectangle that faces the camera."""
    return np.array([(left, ahead, bottom), (right, ahead, bottom), (right, ahead, top), (left, ahead, top)])


def noise(rng: np.random.Generator, cells: Size, size: Size) -> np.ndarray:
    """Smooth noise of about unit deviation."""
    return cv2.resize(rng.standard_normal(cells[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)
