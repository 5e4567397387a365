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

_LANE_WIDTHS = (0.1, 10.0)
_WIDEST_LANE = 5.5
"""Metres. Between lines that are further apart, one was missed."""
_PITCH_PLAY = math.radians(3)
"""How far braking, a load or a slope may tip the camera against the road."""
_NOISE = 0.002
"""Of a point, in radians."""
_WORST_FIT = 5 * _NOISE
# Distances along the road are in camera heights, since those set what a pixel can resolve.
_FARTHEST, _FITTED = 70, 35
_SHORTEST_LINE, _SHORTEST_BEND = 2, 8
_OUTER_WEIGHT = 0.2
"""Lines further out may be those of an exit."""


@dataclass(frozen=True)
class Ruler:
    """Measures a road by a camera file, or as far as it can by the lane's width alone."""

    camera: Camera | None = None
    lane_width: float | None = None

    @classmethod
    def of(cls, camera: str | os.PathLike[str] | None = None, lane_width: float | None = None) -> Ruler | None:
        low, high = _LANE_WIDTHS
        if lane_width is not None and not (isinstance(lane_width, Real) and low <= lane_width <= high):
            raise LansegError(
                f"The lane's width is in metres, from {low:g} to {high:g}, such as 3.7; got {lane_width!r}."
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
        # The lines' slopes in the picture are in the ratio of their distances from the camera, whatever its lens.
        fit = (lines := road.ego_lines) and LaneFit.of(lines[0].points, lines[1].points)
        return replace(road, offset_m=fit.position * self.lane_width) if fit and self.lane_width else road

    def _by_camera(self, road: Road, camera: Camera) -> Road:
        camera.scale_from(road.frame)
        weights = np.array([1 if lane.ego else _OUTER_WEIGHT for lane in road.lanes])
        rays = [camera.level(lane.points, road.frame) for lane in road.lanes]
        tilt = _tilt([each for each, lane in zip(rays, road.lanes, strict=True) if lane.ego])
        ground = [_on_road(each, tilt) for each in rays]
        lanes = [
            replace(lane, points_m=points * camera.height if len(points) > 1 else None)
            for lane, points in zip(road.lanes, ground, strict=True)
        ]
        road = replace(road, lanes=lanes)
        near = [points[points[:, 1] < _FITTED] for points in ground]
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
    """The nearest on the camera's left, and on its right."""
    return max(positions[positions < 0].tolist(), default=None), min(positions[positions >= 0].tolist(), default=None)


def _tilt(rays: list[np.ndarray]) -> float:
    """How much further up than stated the camera looks, if the lines are to be parallel.

    It matters: from 1.5 m up, half a degree moves a point that is 40 m away by 12 m.
    """
    lines = [each[each[:, 1] > 1 / _FITTED] for each in rays]
    fit = LaneFit.of(*lines) if len(lines) == 2 and min(map(len, lines)) > 8 else None
    return math.atan(fit.horizon) if fit and abs(fit.horizon) < _PITCH_PLAY else 0.0


def _on_road(rays: np.ndarray, tilt: float) -> np.ndarray:
    """Right and ahead, in camera heights."""
    right, down = rays.T
    down, ahead = down * math.cos(tilt) - math.sin(tilt), down * math.sin(tilt) + math.cos(tilt)
    hits = down * _FARTHEST > ahead
    return np.column_stack([right[hits], ahead[hits]]) / down[hits, None]


def _fit_arcs(lines: list[np.ndarray], weights: np.ndarray, has_bend: bool) -> tuple[np.ndarray, float, float]:
    """Circles about one centre: how far right of the camera are those that fit, the heading, and the curvature.

    Such circles are x = a + b z + k (x² + z²) / 2, and differ only in a.
    """
    sizes = [len(line) for line in lines]
    owners = np.repeat(np.arange(len(lines)), sizes)
    x, z = np.concatenate(lines).T
    terms = np.column_stack([np.eye(len(lines))[owners], z, (x**2 + z**2) / 2 if has_bend else np.zeros(len(z))])
    # An error is judged as the camera saw it: as an angle, and across the line.
    seen = 1 / (np.hypot(z, 1) * np.hypot(np.array([line[0, 0] for line in lines]), 1)[owners])
    prior = scale = seen * np.sqrt(weights)[owners]
    for _ in range(3):
        solution = np.linalg.lstsq(terms * scale[:, None], x * scale, rcond=None)[0]
        errors = np.abs(terms @ solution - x) * seen
        scale = prior / np.hypot(1, errors / _NOISE)
    a, (b, k) = solution[:-2][np.bincount(owners, errors) / sizes < _WORST_FIT], solution[-2:].tolist()
    secant = math.hypot(1, b)
    return 2 * a / (secant + np.sqrt(np.maximum(secant**2 - 2 * k * a, 0))), -math.atan(b), k / secant
