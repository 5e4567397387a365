"""Fits a model's crop to the camera: rows that the user gives, or rows found from the horizon and the bonnet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.view import find_bonnet, find_horizon
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError

_MAX_NOTES = 5
# Sky to keep, as a fraction of the road's height. Training's crop leaves little, and starter-paint has learnt on more.
_SKY, _STARTER_SKY = 0.1, 0.18
_HIDDEN_ROAD = 0.2
"""The fraction of the rows under the horizon that a model's own crop may hide. The farthest ones show little paint."""

Rows = int | Literal["auto"] | None
"""None is the model's own."""


@dataclass(frozen=True)
class Framing:
    """What is known of the camera that took a frame. Heights are fractions of the frame's."""

    horizon: float | None = None
    bonnet: float = 0
    is_high: bool = False
    """The model's own crop hides the road, so the top is found as for `auto`."""
    data: str = ""
    """The data set that the frame is in, which the model may have been trained on."""


def parse_rows(value: object, name: str) -> Rows:
    text = str(value).strip().lower()
    if value is None or text == "auto":
        return None if value is None else "auto"
    if not (isinstance(value, str | Integral) and text.isdecimal()):
        raise LansegError(f"{name} is a number of rows, 0 or more, or auto; got {value!r}.")
    return int(text)


def find_framing(frames: Sequence[np.ndarray]) -> Framing:
    """From one or more frames of one camera and one size."""
    horizon, height = find_horizon(frames), len(frames[0])
    return Framing(None if horizon is None else horizon / height, find_bonnet(frames, horizon) / height)


class Cropper:
    def __init__(self, geometries: Sequence[Geometry], top: Rows = None, bottom: Rows = None) -> None:
        self._geometries = [geometry for geometry in geometries if not geometry.birds_eye]
        self._top, self._bottom = top, bottom
        self.is_auto = any("auto" in self._asked(geometry) for geometry in self._geometries)
        cropped = [each for each in self._geometries if each.crop_top or each.crops]
        self.may_hide_road = any(self._asked(geometry)[0] is None for geometry in cropped)
        self.note: Callable[[str], None] = lambda _: None
        self._described: set[str] = set()

    def fit(self, geometry: Geometry, frame: Size, framing: Framing) -> Geometry:
        geometry = geometry.of_camera(frame, framing.data)
        top, bottom = self._asked(geometry)
        if top is None and framing.is_high:
            top = "auto"
        if geometry.birds_eye or (top is None and bottom is None):
            return geometry
        height = frame[1]
        if not isinstance(bottom, int):
            bottom = round(framing.bonnet * height) if bottom else height - geometry.end_row(frame)
        if top == "auto" and framing.horizon is not None:
            horizon = framing.horizon * height
            sky = (_STARTER_SKY if geometry.any_camera else _SKY) * max(height - bottom - horizon, 0)
            top = max(round(horizon - sky), 0)
        elif not isinstance(top, int):
            top = geometry.first_row(frame)
        if top + bottom >= height:
            if isinstance(self._top, int) or isinstance(self._bottom, int):
                raise LansegError(
                    f"Cropping {top} rows at the top and {bottom} at the bottom leaves nothing of a frame {height} "
                    "rows high. Give --crop-top and --crop-bottom fewer rows, or auto."
                )
            top = bottom = 0
        return geometry.model_copy(update={"frame": frame, "crop_top": top, "crop_bottom": bottom})

    def find(self, frames: Sequence[np.ndarray]) -> Framing:
        """It is looked for only if a crop is `auto`."""
        return find_framing(frames) if self.is_auto else Framing()

    @staticmethod
    def hides_road(top: float, framing: Framing) -> bool:
        """Whether a view that starts at this fraction of the height does."""
        if framing.horizon is None:
            return False
        return top - framing.horizon > _HIDDEN_ROAD * (1 - framing.bonnet - framing.horizon)

    def describe(self, frame: Size, framing: Framing, video: str | None) -> None:
        """Say what was chosen: once for a video, and for the first image of each size."""
        where = video or f"the first image of {frame[0]}×{frame[1]} (each image gets its own crop)"
        if (self.is_auto or framing.is_high) and where not in self._described and len(self._described) < _MAX_NOTES:
            self._described.add(where)
            used = self.fit(self._geometries[0], frame, framing)
            found = "no horizon" if framing.horizon is None else f"the horizon at row {framing.horizon * frame[1]:.0f}"
            cause = ", which is above the model's own crop," if framing.is_high else ""
            self.note(
                f"Found {found}{cause} in {where}. "
                f"Using --crop-top {used.first_row(frame)} --crop-bottom {frame[1] - used.end_row(frame)}."
            )

    def _asked(self, geometry: Geometry) -> tuple[Any, Any]:
        # A starter that was trained on whole frames needs no crop.
        default = "auto" if geometry.any_camera and geometry.crop_top else None
        return default if self._top is None else self._top, default if self._bottom is None else self._bottom
