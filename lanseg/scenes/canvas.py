"""A camera on a bending road, and a picture and label to paint through it.

A point is (across, ahead, up) in metres: right of the centre of the car's lane, along the road, and above it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lanseg.config.fields import Size

Points = Sequence[Sequence[float]]
Pixels = Sequence[Sequence[float]]

NEAR, FAR = 4.0, 600.0
_FOCAL, _FOCAL_DOWN = 0.68, 1.36
"""As shares of the frame's width and height."""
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

    def project(self, points: Points, size: Size) -> Pixels:
        # Shapes have a few corners each, and for so few plain Python is several times quicker than NumPy.
        pixels = []
        for across, ahead, up in points:
            # The bend straightens with distance, so that the far road stays in the frame.
            bend = self.curvature * ahead * ahead / 2 / (1 + ahead / _BEND_REACH)
            x = 0.5 + _FOCAL * ((across - self.offset + bend) / ahead + self.yaw)
            y = self.horizon + _FOCAL_DOWN * (self.height - up) / ahead
            pixels.append((x * size[0], y * size[1]))
        return pixels

    def ground_matrix(self) -> np.ndarray:
        """Takes (across, ahead) on a straight road to shares of the frame's width and height."""
        return np.array([[_FOCAL, 0.5, 0], [0, self.horizon, _FOCAL_DOWN * self.height], [0, 1, 0]])


class Canvas:
    """A small frame is painted at twice its size, for smooth edges and for lines that are no fatter than they are."""

    def __init__(self, camera: Camera, size: Size) -> None:
        self.camera = camera
        self._factor = 2 if size[0] < _SMOOTH_BELOW_WIDTH else 1
        self.size = size[0] * self._factor, size[1] * self._factor
        self.horizon = round(camera.horizon * self.size[1])
        self.image = np.zeros((*self.size[::-1], 3), np.uint8)
        self.ids = np.zeros(self.size[::-1], np.uint8)

    def fill(self, points: Points, color: ArrayLike, raw_id: int = 0) -> None:
        """Paint a polygon of the world. It hides whatever was painted there before, in the label too."""
        self.fill_pixels(self.camera.project(points, self.size), color, raw_id)

    def fill_pixels(self, pixels: Pixels, color: ArrayLike, raw_id: int = 0) -> None:
        fill_polygon(self.image, pixels, np.asarray(color).tolist())
        if max(y for _, y in pixels) > self.horizon:
            # `finish` keeps each block's first pixel of the label, so the block's centre is moved onto it.
            fill_polygon(self.ids, pixels, raw_id, centre=self._factor / 2)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        ids = self.ids[:: self._factor, :: self._factor].copy()
        return cv2.resize(self.image, ids.shape[::-1], interpolation=cv2.INTER_AREA), ids


def fill_polygon(target: np.ndarray, pixels: Pixels, value: object, centre: float = 0.5) -> None:
    """`centre` is the coordinate of the first pixel's centre."""
    scale = 2**_SUBPIXEL_BITS
    fixed = np.array([(int((x - centre) * scale), int((y - centre) * scale)) for x, y in pixels], np.int32)
    cv2.fillPoly(target, [fixed], value, shift=_SUBPIXEL_BITS)


def on_ground(points: ArrayLike) -> Points:
    return [(across, ahead, 0) for across, ahead in np.asarray(points).tolist()]


def strip(left: float, right: float, near: float, far: float, up: tuple[float, float] = (0, 0)) -> Points:
    """A band that follows the road. `up` lifts its left and right edges."""
    pieces = 1 + int(8 * math.log(far / near))
    ahead = [float(near * (far / near) ** (index / pieces)) for index in range(pieces + 1)]
    return [(float(left), each, up[0]) for each in ahead] + [(float(right), each, up[1]) for each in ahead[::-1]]


def wall(left: float, right: float, ahead: float, bottom: float, top: float) -> Points:
    """An upright rectangle that faces the camera."""
    return [(left, ahead, bottom), (right, ahead, bottom), (right, ahead, top), (left, ahead, top)]


def noise(rng: np.random.Generator, cells: Size, size: Size) -> np.ndarray:
    """Smooth noise of about unit deviation."""
    return cv2.resize(rng.standard_normal(cells[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)
