"""Where the lanes are on a flat road, in metres."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np

from lanseg.lanes.camera import Camera, read_camera
from lanseg.lanes.road import LaneFit, Road
from lanseg.system.errors import LansegError
from lanseg.system.names import PathLike

_LANE_WIDTHS = (0.1, 10.0)
_WIDEST_LANE = 5.5
"""Metres. Between lines that are further apart, one was missed."""
_MAX_PITCH_ERROR = math.radians(3)
"""How far braking, a load or a slope may tip the camera against the road."""
_NOISE = 0.002
"""The expected error of a point, in radians."""
_MAX_FIT_ERROR = 5 * _NOISE
# Distances along the road are in camera heights, since those set what a pixel can resolve.
_MAX_DISTANCE, _FIT_DISTANCE = 70, 35
_SHORTEST_LINE, _SHORTEST_BEND = 2, 8
_OUTER_WEIGHT = 0.2
"""Lines further out may be those of an exit."""


@dataclass(frozen=True)
class Ruler:
    """Converts a road to metres. A camera gives every measurement, and a lane width alone gives only the offset."""

    camera: Camera | None = None
    lane_width: float | None = None

    @classmethod
    def of(cls, camera: PathLike | None = None, lane_width: float | None = None) -> Ruler | None:
        low, high = _LANE_WIDTHS
        if lane_width is not None and not (isinstance(lane_width, Real) and low <= lane_width <= high):
            raise LansegError(
                f"The lane width must be in metres, from {low:g} to {high:g}, such as 3.7; got {lane_width!r}."
            )
        if camera is None:
            return None if lane_width is None else cls(None, float(lane_width))
        if not isinstance(camera, str | os.PathLike):
            raise LansegError(f"`camera` is the path of a camera file, not a {type(camera).__name__}.")
        return cls(read_camera(Path(camera).expanduser()), None if lane_width is None else float(lane_width))

    @property
    def notes(self) -> list[str]:
        if self.camera is None:
            return [
                "The lane's width alone gives offset_m. heading_deg, curvature_per_m and points_m need a camera file "
                "(--camera), and are null."
            ]
        if self.lane_width is None:
            return []
        return ["The camera file sets the scale. The lane's width is used only where one of its two lines is missing."]

    def measure(self, road: Road) -> Road:
        road = Road([replace(lane, points_m=None) for lane in road.lanes], road.offset, road.frame, in_metres=True)
        if self.camera:
            return self._by_camera(road, self.camera)
        # The lines' slopes in the image are in the ratio of their distances from the camera, whatever its lens.
        fit = (lines := road.ego_lines) and LaneFit.of(lines[0].points, lines[1].points)
        return replace(road, offset_m=fit.position * self.lane_width) if fit and self.lane_width else road

    def _by_camera(self, road: Road, camera: Camera) -> Road:
        camera.scale_from(road.frame)
        weights = np.array([1 if lane.ego else _OUTER_WEIGHT for lane in road.lanes])
        rays = [camera.rays(lane.points, road.frame) for lane in road.lanes]
        pitch_error = _pitch_error([each for each, lane in zip(rays, road.lanes, strict=True) if lane.ego])
        ground = [_on_road(each, pitch_error) for each in rays]
        lanes = [
            replace(lane, points_m=points * camera.height if len(points) > 1 else None)
            for lane, points in zip(road.lanes, ground, strict=True)
        ]
        road = replace(road, lanes=lanes)
        near = [points[points[:, 1] < _FIT_DISTANCE] for points in ground]
        usable = [
            index for index, points in enumerate(near) if len(points) > 3 and np.ptp(points[:, 1]) > _SHORTEST_LINE
        ]
        if not usable:
            return road
        has_bend = any(np.ptp(near[index][:, 1]) > _SHORTEST_BEND for index in usable)
        sides, heading, curvature = _fit_arcs([near[index] for index in usable], weights[usable], has_bend)
        if not len(sides):
            return road
        road = replace(road, heading_deg=math.degrees(heading))
        if has_bend:
            road = replace(road, curvature_per_m=curvature / camera.height)
        left, right = _sides(sides * camera.height)
        if left is not None and right is not None and right - left < _WIDEST_LANE:
            return replace(road, offset_m=-(left + right) / 2, lane_width_m=right - left)
        nearest = float(min(sides * camera.height, key=abs))
        if self.lane_width is not None and abs(nearest) < self.lane_width:
            return replace(road, offset_m=math.copysign(self.lane_width / 2, nearest) - nearest)
        return road


def _sides(positions: np.ndarray) -> tuple[float | None, float | None]:
    """The positions of the nearest line on the camera's left, and on its right."""
    return max(positions[positions < 0].tolist(), default=None), min(positions[positions >= 0].tolist(), default=None)


def _pitch_error(rays: list[np.ndarray]) -> float:
    """The angle by which the camera looks higher than its stated pitch, found by making the lines parallel.

    It matters: from 1.5 m up, half a degree moves a point that is 40 m away by 12 m.
    """
    lines = [each[each[:, 1] > 1 / _FIT_DISTANCE] for each in rays]
    fit = LaneFit.of(*lines) if len(lines) == 2 and min(map(len, lines)) > 8 else None
    return math.atan(fit.horizon) if fit and abs(fit.horizon) < _MAX_PITCH_ERROR else 0.0


def _on_road(rays: np.ndarray, pitch_error: float) -> np.ndarray:
    """Where the rays hit the road: (right, ahead) in camera heights."""
    right, down = rays.T
    cos, sin = math.cos(pitch_error), math.sin(pitch_error)
    down, ahead = down * cos - sin, down * sin + cos
    hits = down * _MAX_DISTANCE > ahead
    return np.column_stack([right[hits], ahead[hits]]) / down[hits, None]


def _fit_arcs(lines: list[np.ndarray], weights: np.ndarray, has_bend: bool) -> tuple[np.ndarray, float, float]:
    """Fit concentric circles. Returns the lateral position of each line that fits, the heading and the curvature.

    Such circles are x = a + b z + k (x² + z²) / 2, and differ only in a.
    """
    sizes = [len(line) for line in lines]
    owners = np.repeat(np.arange(len(lines)), sizes)
    x, z = np.concatenate(lines).T
    terms = np.column_stack([np.eye(len(lines))[owners], z, (x**2 + z**2) / 2 if has_bend else np.zeros(len(z))])
    # Errors are measured as the camera sees them: as angles, across the line.
    to_angle = 1 / (np.hypot(z, 1) * np.hypot(np.array([line[0, 0] for line in lines]), 1)[owners])
    prior = scale = to_angle * np.sqrt(weights)[owners]
    for _ in range(3):
        solution = np.linalg.lstsq(terms * scale[:, None], x * scale, rcond=None)[0]
        errors = np.abs(terms @ solution - x) * to_angle
        scale = prior / np.hypot(1, errors / _NOISE)
    a, (b, k) = solution[:-2][np.bincount(owners, errors) / sizes < _MAX_FIT_ERROR], solution[-2:].tolist()
    secant = math.hypot(1, b)
    return 2 * a / (secant + np.sqrt(np.maximum(secant**2 - 2 * k * a, 0))), -math.atan(b), k / secant
