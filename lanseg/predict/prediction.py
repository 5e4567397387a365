"""What a model found in one frame."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lanseg import draw
from lanseg.classes import Classes
from lanseg.lanes import Lane, Road, find_lanes


@dataclass(eq=False)
class Prediction:
    """The arrays have the frame's height and width. Lanes are traced when they are first asked for."""

    image: np.ndarray = field(repr=False)
    mask: np.ndarray = field(repr=False)
    """Class numbers, as uint8."""
    confidence: np.ndarray = field(repr=False)
    """The probability of each pixel's class; 0 where the network did not look."""
    classes: Classes
    # Before Python 3.12, cached_property holds one lock for all instances, and frames are traced in parallel.
    _road: Road | None = field(default=None, init=False, repr=False)

    @property
    def road(self) -> Road:
        if self._road is None:
            self._road = find_lanes(self.mask, self.classes, self.confidence)
        return self._road

    @property
    def lanes(self) -> list[Lane]:
        return self.road.lanes

    @property
    def offset(self) -> float | None:
        """How far the camera is from the centre of its lane, as a share of the lane's width."""
        return self.road.offset

    def overlay(self) -> np.ndarray:
        """The frame with the mask and the lanes drawn on it, as RGB."""
        picture = draw.overlay(self.image, self.mask, self.classes)
        draw.draw_lanes(picture, self.road)
        return picture
