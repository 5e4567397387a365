"""What a model found in one frame."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanseg.checkpoint import LaneRules, ModelCard
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.geometry import size_of, source_mask
from lanseg.lanes import Lane, Road, Ruler, find_lanes, trace_scores
from lanseg.lanes.canvas import Views
from lanseg.report import draw


class Prediction:
    """The arrays have the frame's height and width. They and the lanes are each made when first asked for."""

    # Not cached_property: before Python 3.12 it holds one lock for all instances, and frames are traced in parallel.
    _image: np.ndarray | Callable[[], np.ndarray]
    _pixels: tuple[np.ndarray, np.ndarray] | None = None
    _road: Road | None = None
    _views: Views = ()
    _rules: LaneRules | None = None
    _ruler: Ruler | None = None

    def __init__(self, image: np.ndarray, mask: np.ndarray, confidence: np.ndarray, classes: Classes) -> None:
        self._image, self._pixels, self.classes, self.frame = image, (mask, confidence), classes, size_of(mask)

    @classmethod
    def from_scores(
        cls,
        image: np.ndarray | Callable[[], np.ndarray],
        views: Views,
        card: ModelCard,
        ruler: Ruler | None = None,
        frame: Size | None = None,
    ) -> Prediction:
        """`image` may be a function that decodes it, which is spared if the `frame`'s size is given."""
        self = cls.__new__(cls)
        self._image, self._views, self._rules, self._ruler, self.classes = image, views, card.lanes, ruler, card.classes
        self.frame = frame or size_of(self.image)
        return self

    def __repr__(self) -> str:
        return f"Prediction(frame={self.frame}, classes={self.classes.names})"

    @property
    def image(self) -> np.ndarray:
        if callable(self._image):
            self._image = self._image()
        return self._image

    @image.setter
    def image(self, image: np.ndarray) -> None:
        self._image = image

    @property
    def mask(self) -> np.ndarray:
        """Class numbers, as uint8."""
        return self._mask_and_confidence()[0]

    @mask.setter
    def mask(self, mask: np.ndarray) -> None:
        # Lanes that are yet to be traced must follow the new mask, and not the probabilities behind the old one.
        self._pixels, self._views = (mask, self.confidence), ()

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each pixel's class; 0 where the network did not look."""
        return self._mask_and_confidence()[1]

    @confidence.setter
    def confidence(self, confidence: np.ndarray) -> None:
        self._pixels = self.mask, confidence

    @property
    def road(self) -> Road:
        if self._road is None:
            if self._views:
                road = trace_scores(self._views, self.frame, self.classes, self._rules)
            else:
                road = find_lanes(self.mask, self.classes, self.confidence)
            self._road = self._ruler.measure(road) if self._ruler else road
        return self._road

    @road.setter
    def road(self, road: Road) -> None:
        self._road = road

    @property
    def lanes(self) -> list[Lane]:
        return self.road.lanes

    @property
    def offset(self) -> float | None:
        """How far the camera is from the centre of its lane, as a share of the lane's width."""
        return self.road.offset

    @property
    def offset_m(self) -> float | None:
        """How far the camera is to the right of its lane's centre. Needs the lane's width or a camera file."""
        return self.road.offset_m

    @property
    def lane_width_m(self) -> float | None:
        """This and the next two need a camera file."""
        return self.road.lane_width_m

    @property
    def heading_deg(self) -> float | None:
        """How far the car points to the right of its lane."""
        return self.road.heading_deg

    @property
    def curvature_per_m(self) -> float | None:
        """One over the lane's radius, positive in a bend to the right."""
        return self.road.curvature_per_m

    def overlay(self) -> np.ndarray:
        """The frame with the mask and the lanes drawn on it, as RGB."""
        picture = draw.overlay(self.image, self.mask, self.classes)
        draw.draw_lanes(picture, self.road)
        return picture

    def _mask_and_confidence(self) -> tuple[np.ndarray, np.ndarray]:
        if self._pixels is None:
            self._pixels = source_mask(self._views, self.frame)
        return self._pixels
