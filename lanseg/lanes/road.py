"""The lanes of one frame, and where the car is among them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.lanes.polylines import rising_part

Side = Literal["left", "right"]
_WIDEST_LANE = 4.6
"""In camera heights. Between lines that are further apart, one was missed."""


@dataclass(frozen=True, eq=False)
class Lane:
    """One line on the road."""

    points: np.ndarray
    """32 points `[x, y]` from near to far, in the frame's pixels. Pixel centres are at +0.5."""
    class_index: int
    """The number of the lane's class in masks."""
    class_name: str
    """The class that is likeliest along the lane."""
    confidence: float
    """The mean probability on the most confident two thirds of the lane."""
    style: str | None = None
    """`"solid"` or `"dashed"`, if the class's name says so."""
    color: str | None = None
    """`"white"` or `"yellow"`, if the class's name says so."""
    ego: Side | None = None
    """`"left"` or `"right"` if it is a line of the car's own lane."""
    track: int | None = None
    """In a video, a number that lasts while the lane does."""
    seen: bool = True
    """In a video, False if the lane is hidden, and is carried over from earlier frames."""
    points_m: np.ndarray | None = None
    """Points `[right, ahead]` in metres from the camera, from near to far. Needs a camera file."""

    @classmethod
    def of_class(cls, points: np.ndarray, classes: Classes, index: int, confidence: float) -> Lane:
        return cls(points, index, classes.names[index], confidence, classes.style(index), classes.color(index))

    @property
    def curve(self) -> tuple[float, ...] | None:
        """A cubic fitted to the points: `x = numpy.polyval(curve, y)`. None where x is no function of y."""
        x, y = self.points.T
        if (y[1:] >= y[:-1]).any():
            return None
        coefficients = np.linalg.lstsq(np.vander(y / y[0], 4), x, rcond=None)[0]
        return tuple((coefficients / y[0] ** np.arange(3, -1, -1)).tolist())

    def as_json(self, in_metres: bool = False) -> dict[str, Any]:
        fields = {
            "class": self.class_name,
            "class_index": self.class_index,
            "style": self.style,
            "color": self.color,
            "confidence": round(self.confidence, 4),
            "ego": self.ego,
            "curve": None if (curve := self.curve) is None else list(curve),
            "points": self.points.round(2).tolist(),
        }
        if self.track is not None:
            fields |= {"track": self.track, "seen": self.seen}
        if in_metres:
            fields["points_m"] = None if self.points_m is None else self.points_m.round(3).tolist()
        return fields


class Event(NamedTuple):
    """Something that happened on a drive, from `start` to `end` in seconds. It is `prediction.road.event`.

    `kind` is "lane_change", "departure" or "no_lane". `side`, `style` and `color` describe the crossed line.
    """

    kind: Literal["lane_change", "departure", "no_lane"]
    start: float
    end: float
    side: Side | None = None
    style: str | None = None
    color: str | None = None


@dataclass(frozen=True)
class Road:
    lanes: list[Lane] = field(default_factory=list)
    """From left to right."""
    offset: float | None = None
    """How far the camera is to the right of its lane's centre, as a fraction of the lane's width."""
    frame: Size = (0, 0)
    in_video: bool = False
    departure: Side | None = None
    """The side on which the car reaches a line, or will within a second."""
    event: Event | None = None
    """The event in progress, as far as it is known. Its `start` identifies it, and its `kind` may still change."""
    in_metres: bool = False
    """Whether the measurements below were requested. Each is still None where it cannot be determined."""
    offset_m: float | None = None
    lane_width_m: float | None = None
    heading_deg: float | None = None
    """How far the car points to the right of its lane."""
    curvature_per_m: float | None = None
    """One over the lane's radius, positive in a bend to the right."""

    @property
    def ego_lines(self) -> tuple[Lane, Lane] | None:
        ego = {lane.ego: lane for lane in self.lanes}
        return (ego["left"], ego["right"]) if "left" in ego and "right" in ego else None

    def as_json(self) -> dict[str, Any]:
        digits = {"offset": 4}
        if self.in_metres:
            digits |= {"offset_m": 3, "lane_width_m": 3, "heading_deg": 2, "curvature_per_m": 6}
        fields: dict[str, Any] = {"lanes": [lane.as_json(self.in_metres) for lane in self.lanes]}
        for name, count in digits.items():
            value = getattr(self, name)
            fields[name] = None if value is None else round(value, count)
        return fields | ({"departure": self.departure} if self.in_video else {})


class Foot(NamedTuple):
    """Where a lane meets the bottom row, if its nearest third is extended."""

    x: float
    """In pixels to the right of the middle."""
    slope: float
    """Columns per row. On a flat road, this is how many camera heights the line lies to the right of the camera."""

    @classmethod
    def of(cls, points: np.ndarray, frame: Size) -> Foot:
        third = len(points) // 3
        (x, y), (far_x, far_y) = (points[: third + 1 : third] + points[1 : third + 2 : third]).tolist()
        slope = (x - far_x) / max(y - far_y, 1e-3)
        return cls(x / 2 + slope * (frame[1] - y / 2) - frame[0] / 2, slope)


def place_car(lanes: Iterable[Lane], frame: Size) -> Road:
    """A road with its ego lines and offset. The ego lines are those nearest the middle of the bottom row."""
    feet = {lane: Foot.of(lane.points, frame) for lane in lanes}
    if not feet:
        return Road(frame=frame)
    ordered = sorted(feet, key=lambda lane: feet[lane].x)
    top_rows = {lane: float(lane.points[:, 1].min()) for lane in feet}
    depth = max(frame[1] - min(top_rows.values()), 1)
    # A lane that stays in the distance is no ego line, wherever it points.
    near = [lane for lane in ordered if lane.points[0, 1] > frame[1] - 0.87 * depth]
    near = [lane for lane in near if abs(feet[lane].x) < 0.85 * _WIDEST_LANE * depth]
    left = _innermost([lane for lane in reversed(near) if feet[lane].x < 0], feet, -1, depth)
    right = _innermost([lane for lane in near if feet[lane].x >= 0], feet, 1, depth)
    if left and right and feet[right].x - feet[left].x > 1.05 * _WIDEST_LANE * depth:
        left, right = (left, None) if -feet[left].x < feet[right].x else (None, right)
    placed = [replace(lane, ego="left" if lane is left else "right" if lane is right else None) for lane in ordered]
    return Road(placed, offset_between(feet[left], feet[right]) if left and right else None, frame)


def _innermost(lanes: list[Lane], feet: dict[Lane, Foot], side: int, depth: float) -> Lane | None:
    """The nearest of the lanes on one side. The branches of a fork share a foot, so their far ends decide."""
    branches = [lane for lane in lanes if abs(feet[lane].x - feet[lanes[0]].x) < 0.15 * depth]
    if len(branches) < 2:
        return next(iter(branches), None)
    row = max(rising_part(lane.points)[-1, 1] for lane in branches)
    return min(branches, key=lambda lane: side * _columns_at(lane.points, np.array([row]))[0])


def offset_between(left: Foot, right: Foot) -> float:
    return -left.x / max(right.x - left.x, 1e-6) - 0.5


class LaneFit(NamedTuple):
    """Two parallel lines on a flat road. At d rows below the horizon, each is at x = a + slope * d + bend / d."""

    horizon: float
    width: float
    """The difference of the slopes, which is in camera heights."""
    position: float
    """How far the camera itself is to the right of the centre, in lane widths, however the car is turned."""

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray) -> LaneFit | None:
        """None unless the lines share some rows, and converge there."""
        left, right = rising_part(left), rising_part(right)
        bottom, top = min(left[0, 1], right[0, 1]), max(left[-1, 1], right[-1, 1])
        if top >= bottom:
            return None
        # The far tips are too near the horizon for their errors to be small.
        rows = bottom + (top - bottom) * np.arange(16) / 17
        lefts, rights = _columns_at(left, rows), _columns_at(right, rows)
        gaps, spread = rights - lefts, rows - rows.mean()
        width = float(spread @ gaps / (spread @ spread))
        if not 0.2 < width < 2 * _WIDEST_LANE or (horizon := float(rows.mean() - gaps.mean() / width)) >= rows[-1]:
            return None
        x, y = np.vstack([left, right]).T
        depth, is_right = (y - horizon) / (bottom - horizon), np.arange(len(x)) >= len(left)
        # Points are spaced along their lines, so the far ones, which are the least exact, would count most.
        weights, depth = depth.clip(0, 0.4) ** 2, depth.clip(0.01)
        terms = np.array([np.ones(len(x)), depth * ~is_right, depth * is_right, 1 / depth])
        # A short stretch cannot tell a bend from a slope, and is taken to be straight.
        _, first, second, _ = np.linalg.solve(
            terms * weights @ terms.T + np.diag([0, 0, 0, 0.003]), terms * weights @ x
        )
        return cls(horizon, width, float(-(first + second) / 2 / (bottom - horizon) / width))


def _columns_at(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    x, y = rising_part(points)[::-1].T
    return np.interp(rows, y, x)
