"""A frame's truth, prediction, errors and lanes as pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from lanseg.classes import IGNORE, Classes, Color
from lanseg.config.fields import Size
from lanseg.geometry import size_of
from lanseg.report import draw

ERROR_COLORS: dict[str, Color] = {
    "correct": (235, 235, 235),
    "missed": (255, 59, 48),
    "false alarm": (10, 160, 255),
    "wrong class": (255, 204, 0),
    "ignored": (58, 48, 78),
}
LANE_COLORS: dict[str, Color] = {
    "found": (48, 219, 91),
    "missed": ERROR_COLORS["missed"],
    "false": ERROR_COLORS["false alarm"],
}
LEGEND = [
    *((f"{kind} lane", color) for kind, color in LANE_COLORS.items()),
    *((f"pixel: {kind}", color) for kind, color in ERROR_COLORS.items()),
]
PANEL_SIDE = 480
_LANE_WIDTH = 6


@dataclass(frozen=True)
class Frame:
    """A frame to draw. Its arrays have one size, which may be smaller than the source's."""

    name: str
    image: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    score: float | None = None
    set: int = 0
    """The index of its data set."""
    lanes: Mapping[str, Sequence[np.ndarray]] | None = None
    """The points of the lanes of each kind in LANE_COLORS, as fractions of the frame's width and height."""

    @property
    def lane_caption(self) -> str:
        counts = (f"{len(self.lanes[kind])} {kind}" for kind in LANE_COLORS if self.lanes and self.lanes[kind])
        return f"lanes: {', '.join(counts) or 'none'}"

    def resized(self, size: Size) -> Frame:
        # The area filter would take longer than all the rest of a preview, and no score depends on these pixels.
        image = cv2.resize(self.image, size, interpolation=cv2.INTER_LINEAR)
        truth, predicted = (
            cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT) for mask in (self.truth, self.predicted)
        )
        return replace(self, image=image, truth=truth, predicted=predicted)

    def fitted(self, side: int = 2 * PANEL_SIDE) -> Frame:
        """A copy with `side` pixels on its longer side. The default is enough for its panels."""
        return self.resized(_fit(self.image, side))


def panels(frame: Frame, classes: Classes) -> dict[str, np.ndarray]:
    """The image, truth, prediction, errors and lanes, each `PANEL_SIDE` on its longer side."""
    size = _fit(frame.image, PANEL_SIDE)
    # Painting at twice the size and halving keeps a line that is thinner than a panel's pixel.
    double = frame.resized((size[0] * 2, size[1] * 2))
    image, truth, predicted = double.image, double.truth, double.predicted
    dimmed = cv2.convertScaleAbs(image, alpha=0.35)
    pictures = {
        "image": image,
        "truth": draw.overlay(image, truth, classes),
        "prediction": draw.overlay(image, predicted, classes),
        "errors": draw.tint(dimmed, _error_kinds(truth, predicted), [(0, 0, 0), *ERROR_COLORS.values()], opacity=1),
    }
    if frame.lanes is not None:
        pictures["lanes"] = _with_lanes(cv2.convertScaleAbs(image, alpha=0.7), frame.lanes)
    return {kind: cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for kind, picture in pictures.items()}


def _with_lanes(picture: np.ndarray, lanes: Mapping[str, Sequence[np.ndarray]]) -> np.ndarray:
    for kind, color in LANE_COLORS.items():
        corners = [np.rint(points * size_of(picture)).astype(np.int32) for points in lanes[kind]]
        cv2.polylines(picture, corners, False, color, _LANE_WIDTH, cv2.LINE_AA)
    return picture


def _error_kinds(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each pixel's place in ERROR_COLORS, from 1, or 0 where both say background."""
    number = {name: index for index, name in enumerate(ERROR_COLORS, 1)}
    kinds = np.zeros_like(truth)
    kinds[truth > 0] = number["missed"]
    kinds[predicted > 0] = number["false alarm"]
    both = (truth > 0) & (predicted > 0)
    kinds[both] = np.where(truth[both] == predicted[both], number["correct"], number["wrong class"])
    kinds[truth == IGNORE] = number["ignored"]
    return kinds


def _fit(image: np.ndarray, side: int) -> Size:
    width, height = size_of(image)
    scale = side / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)
