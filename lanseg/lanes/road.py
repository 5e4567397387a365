"""The lanes of one frame, and where the car is among them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from lanseg.config.fields import Size
from lanseg.lanes.curves import POINT_COUNT, fit_line

_EGO_REACH = 0.8
"""In frame widths from the middle, at the bottom row. A line further out is not the nearest: that one was missed."""


@dataclass(frozen=True, eq=False)
class Lane:
    """One line on the road, in the source frame's pixels with their centres at +0.5."""

    points: np.ndarray
    """N×2 x and y, from the bottom up."""
    class_index: int
    class_name: str
    confidence: float
    curve: tuple[float, ...]
    """x as a polynomial in y, the highest power first, as `numpy.polyval` takes it."""
    ego: Literal["left", "right"] | None = None
    """The side on which it bounds the car's own lane."""
    track: int | None = None
    """In a sequence of frames, a number that lasts while the lane does."""
    seen: bool = True
    """False if it is carried over from earlier frames."""
    points_m: np.ndarray | None = None
    """M×2 metres to the right of the camera and ahead of it, from near to far."""
    centres: np.ndarray | None = field(default=None, repr=False)
    """Of the paint that it was traced from, to measure by: between dashes, `points` cut the corner of a bend."""

    def as_json(self, in_metres: bool = False) -> dict[str, Any]:
        fields = {
            "class": self.class_name,
            "class_index": self.class_index,
            "confidence": round(self.confidence, 4),
            "ego": self.ego,
            "curve": list(self.curve),
            "points": self.points.round(2).tolist(),
        }
        if self.track is not None:
            fields |= {"track": self.track, "seen": self.seen}
        if in_metres:
            fields["points_m"] = None if self.points_m is None else self.points_m.round(3).tolist()
        return fields


@dataclass(frozen=True)
class Road:
    lanes: list[Lane] = field(default_factory=list)
    """From left to right."""
    offset: float | None = None
    """How far the camera is to the right of its lane's centre, as a share of the lane's width."""
    frame: Size = (0, 0)
    in_metres: bool = False
    """Whether the rest was asked for. Each is still None where it cannot be determined."""
    offset_m: float | None = None
    lane_width_m: float | None = None
    heading_deg: float | None = None
    """How far the car points to the right of its lane."""
    curvature_per_m: float | None = None
    """One over the lane's radius, positive in a bend to the right."""

    def as_json(self) -> dict[str, Any]:
        digits = {"offset": 4}
        if self.in_metres:
            digits |= {"offset_m": 3, "lane_width_m": 3, "heading_deg": 2, "curvature_per_m": 6}
        fields: dict[str, Any] = {"lanes": [lane.as_json(self.in_metres) for lane in self.lanes]}
        for name, count in digits.items():
            value = getattr(self, name)
            fields[name] = None if value is None else round(value, count)
        return fields


def place_car(lanes: Iterable[Lane], frame: Size) -> Road:
    """The camera is taken to be at the middle of the bottom row, to which each lane's near part is extended."""
    lateral = {}
    for lane in lanes:
        x, y = lane.points[: POINT_COUNT // 3].T
        slope, intercept = fit_line(y, x)
        lateral[lane] = (slope * frame[1] + intercept) / frame[0] - 0.5
    ordered = sorted(lateral, key=lateral.__getitem__)
    left = next((lane for lane in reversed(ordered) if -_EGO_REACH < lateral[lane] < 0), None)
    right = next((lane for lane in ordered if 0 <= lateral[lane] < _EGO_REACH), None)
    offset = -lateral[left] / (lateral[right] - lateral[left]) - 0.5 if left and right else None
    placed = [replace(lane, ego="left" if lane is left else "right" if lane is right else None) for lane in ordered]
    return Road(placed, offset, frame)
