"""A calibrated camera above a road."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.system.errors import LansegError

_UNDISTORTION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


@dataclass(frozen=True, eq=False)
class Camera:
    matrix: np.ndarray
    """OpenCV's 3×3 intrinsics, which put pixel centres at whole numbers."""
    distortion: np.ndarray
    height: float
    """In metres above the road."""
    pitch: float
    """In degrees. Positive is down for the pitch, right for the yaw, and clockwise from behind for the roll."""
    yaw: float = 0.0
    roll: float = 0.0
    size: Size | None = None
    """Of the frames that it was calibrated on."""
    is_fisheye: bool = False
    source: str = "the camera file"

    def level(self, points: np.ndarray, frame: Size) -> np.ndarray:
        """Pixels as an ideal camera would see them that looks level and straight ahead: right and down, over ahead.

        NaN for those that are behind it, or where the lens model cannot be inverted.
        """
        pixels = (points * self.scale_from(frame) - 0.5).reshape(-1, 1, 2)
        ideal = self._undistorted(pixels).reshape(-1, 2)
        rays = np.column_stack([ideal, np.ones(len(ideal))])
        if self.distortion.any() or self.is_fisheye:
            project = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
            again = project(rays[:, None], np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]
            rays[np.abs(again - pixels).max(axis=(1, 2)) > 1] = np.nan
        rays = rays @ (_turn(1, self.yaw) @ _turn(0, -self.pitch) @ _turn(2, self.roll)).T
        return rays[:, :2] / np.where(rays[:, 2:] > 0.05, rays[:, 2:], np.nan)

    def scale_from(self, frame: Size) -> np.ndarray:
        """What takes a frame's pixels to the calibration's. A frame may be resized, but not cropped."""
        if self.size is None:
            if abs(self.matrix[0, 2] / frame[0] - 0.5) > 0.1:
                raise LansegError(
                    f"{self.source} has its centre at column {self.matrix[0, 2]:.0f}, far from the middle of a "
                    f"{frame[0]}×{frame[1]} frame. Add the image_width and image_height that it was calibrated at."
                )
            return np.ones(2)
        scale = np.divide(self.size, frame)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise LansegError(
                f"{self.source} is for frames of {self.size[0]}×{self.size[1]}, and this one of {frame[0]}×{frame[1]} "
                "has another shape. Calibrate the camera in the mode that it records in."
            )
        return scale

    def _undistorted(self, pixels: np.ndarray) -> np.ndarray:
        if self.is_fisheye:
            return cv2.fisheye.undistortPoints(pixels, self.matrix, self.distortion)
        # OpenCV's default of five iterations is pixels off in the corners of a wide lens. Version 5 renamed the call.
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        return undistort(pixels, self.matrix, self.distortion, R=None, P=None, criteria=_UNDISTORTION)


def _turn(axis: int, degrees: float) -> np.ndarray:
    """About x (right), y (down) or z (ahead)."""
    return cv2.Rodrigues(np.eye(3)[axis] * math.radians(degrees))[0]
