"""The lanes of one frame, and where the car is among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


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

    def as_json(self) -> dict[str, Any]:
        return {
            "class": self.class_name,
            "class_index": self.class_index,
            "confidence": round(self.confidence, 4),
            "ego": self.ego,
            "curve": list(self.curve),
            "points": self.points.round(2).tolist(),
        }


@dataclass(frozen=True)
class Road:
    lanes: list[Lane] = field(default_factory=list)
    """From left to right."""
    offset: float | None = None
    """How far the camera is to the right of its lane's centre, as a share of the lane's width."""

    def as_json(self) -> dict[str, Any]:
        offset = None if self.offset is None else round(self.offset, 4)
        return {"lanes": [lane.as_json() for lane in self.lanes], "offset": offset}
