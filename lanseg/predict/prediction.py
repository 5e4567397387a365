"""What a model found in one frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.geometry import size_of, source_mask
from lanseg.lanes import Lane, Road, Ruler, Views, trace_scores
from lanseg.report import draw
from lanseg.report.overlay import draw_lanes


@dataclass(eq=False)
class Prediction:
    """What a model found in one frame. The arrays have the frame's size, and are computed when first used."""

    image: np.ndarray
    """The upright frame, as RGB."""
    views: Views
    metadata: Metadata
    ruler: Ruler | None = None
    number: int | None = None
    """In a video, the frame's number, from 0."""
    time: float | None = None
    """In a video, the seconds from the start."""
    # Not cached_property: before Python 3.12 it holds one lock for all instances, and frames are traced in parallel.
    known_road: Road | None = None
    _pixels: tuple[np.ndarray, np.ndarray] | None = None

    def __repr__(self) -> str:
        return f"Prediction(frame={self.frame}, classes={self.classes.names})"

    @property
    def frame(self) -> Size:
        return size_of(self.image)

    @property
    def classes(self) -> Classes:
        return self.metadata.classes

    @property
    def mask(self) -> np.ndarray:
        """The class number of each pixel, as uint8."""
        return self._mask_and_confidence()[0]

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each pixel's class; 0 outside the crop."""
        return self._mask_and_confidence()[1]

    @property
    def road(self) -> Road:
        """The lanes, the car's place among them, and the event in progress."""
        if self.known_road is None:
            road = trace_scores(self.views, self.frame, self.classes, self.metadata.whole_lanes, self.metadata.near_end)
            self.known_road = self.ruler.measure(road) if self.ruler else road
        return self.known_road

    @property
    def lanes(self) -> list[Lane]:
        """The lanes, from left to right."""
        return self.road.lanes

    @property
    def offset(self) -> float | None:
        """How far the camera is to the right of its lane's centre, in lane widths. None unless both lines are known."""
        return self.road.offset

    @property
    def departure(self) -> str | None:
        """In a video, the side on which the car reaches a line, or will within a second."""
        return self.road.departure

    @property
    def offset_m(self) -> float | None:
        """The offset in metres. Needs the lane's width or a camera file."""
        return self.road.offset_m

    @property
    def lane_width_m(self) -> float | None:
        """The width of the car's lane, from line to line. Needs a camera file."""
        return self.road.lane_width_m

    @property
    def heading_deg(self) -> float | None:
        """The angle by which the car points to the right of its lane. Needs a camera file."""
        return self.road.heading_deg

    @property
    def curvature_per_m(self) -> float | None:
        """One over the lane's radius, positive in a bend to the right. Needs a camera file."""
        return self.road.curvature_per_m

    def overlay(self) -> np.ndarray:
        """The frame as RGB, with the lanes drawn on it. Paint, and classes that are not lanes, are shown as a mask."""
        whole_lanes = ("slot", "line") if self.metadata.whole_lanes else ("slot",)
        tinted = [index for index, kind in enumerate(self.classes.kinds) if index and kind not in whole_lanes]
        if not tinted:
            picture = self.image.copy()
        elif len(tinted) == len(self.classes) - 1:
            picture = draw.overlay(self.image, self.mask, self.classes)
        else:
            picture = draw.overlay(self.image, self.mask * np.isin(self.mask, tinted), self.classes)
        draw_lanes(picture, self.road)
        return picture

    def _mask_and_confidence(self) -> tuple[np.ndarray, np.ndarray]:
        if self._pixels is None:
            self._pixels = source_mask(self.views, self.frame)
        return self._pixels
