"""Chooses each model's crop for a photo or a video, as a `Geometry` that stays with the prediction.

The crop is the model's own, or is given by the user, or is detected from the horizon and the bonnet.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Literal

import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import Geometry, size_of
from lanseg.lanes.horizon import find_bonnet, find_horizon
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError

_MAX_NOTES = 5
# Sky to keep, as a fraction of the road's height. Training leaves little, but starter-paint was trained with more.
_SKY, _STARTER_SKY = 0.1, 0.18
_HIDDEN_ROAD = 0.2
"""The fraction of the rows under the horizon that a model's own crop may hide. The farthest ones show little paint."""
_TOP_EDGE = 0.1
"""Training leaves some room above the labels. Markings that reach into this fraction of the view may be cut off."""

Rows = int | Literal["auto"] | None
"""None means the model's own crop."""


def parse_rows(value: object, flag: str) -> Rows:
    text = str(value).strip().lower()
    if value is None or text == "auto":
        return None if value is None else "auto"
    if not (isinstance(value, str | Integral) and text.isdecimal()):
        raise LansegError(f"{flag} must be a number of rows, 0 or more, or auto; got {value!r}.")
    return int(text)


class Cropper:
    """Chooses a geometry for each model, from one photo or from a few frames of a video."""

    def __init__(
        self,
        geometries: Sequence[Geometry],
        top: Rows,
        bottom: Rows,
        predict: Callable[[np.ndarray, list[Geometry]], Prediction],
        note: Callable[[str], None],
    ) -> None:
        self._geometries, self._top, self._bottom, self._predict, self._note = geometries, top, bottom, predict, note
        self._described: set[str] = set()
        self._is_auto = any("auto" in self._asked(each) for each in geometries)
        has_crop = [each for each in geometries if (each.crop_top or each.crops) and not each.birds_eye]
        self._may_hide_road = any(self._asked(each)[0] is None for each in has_crop)
        for flag, rows in (("--crop-top", top), ("--crop-bottom", bottom)):
            if rows is not None and all(each.birds_eye for each in geometries):
                note(f"{flag} has no effect: the model has a bird's-eye view, which is not cropped.")

    def choose(self, frames: Sequence[np.ndarray], video: str = "", data: str = "") -> list[Geometry]:
        """The geometries for these frames. `data` is their data set, for which a model may have its own crop."""
        frame = size_of(frames[0])
        horizon = find_horizon(frames) if self._is_auto else None
        bonnet = find_bonnet(frames, horizon) if self._is_auto else 0
        own = [each.of_camera(frame, data) for each in self._geometries]
        chosen = [self._cropped(each, frame, horizon, bonnet) for each in own]
        if self._is_auto:
            self._describe("no horizon" if horizon is None else f"the horizon at row {horizon:.0f}", chosen, video)
        return chosen

    def of_video(self, frames: Iterable[np.ndarray], name: str) -> list[Geometry] | None:
        """The geometries for a whole video. None, without reading the frames, if the crop does not depend on them."""
        if not ((self._is_auto or self._may_hide_road) and (sampled := list(frames))):
            return None
        alike = [frame for frame in sampled if frame.shape == sampled[0].shape]
        chosen = self.choose(alike, name)
        if not self._may_hide_road:
            return chosen
        return self._raised([self._predict(each, chosen) for each in alike], chosen, name)[1]

    def with_road_in_view(self, photo: Prediction, geometries: list[Geometry]) -> Prediction:
        return self._raised([photo], geometries)[0][0] if self._may_hide_road else photo

    def _raised(
        self, cropped: list[Prediction], geometries: list[Geometry], video: str = ""
    ) -> tuple[list[Prediction], list[Geometry]]:
        """Predict again with a taller crop if the model's own hides the road. Returns predictions and geometries.

        The detected horizon is wrong in a few percent of frames, which would change the results on the model's own
        camera. So the model must also find markings in the rows that were hidden.
        """
        frames, frame = [each.image for each in cropped], cropped[0].frame
        top = min(each.first_row(frame) for each in geometries)
        if all(top + _TOP_EDGE * (frame[1] - top) < _highest_marking(each) < math.inf for each in cropped):
            return cropped, geometries  # The usual case, which needs no search for the horizon.
        horizon = find_horizon(frames)
        bonnet = find_bonnet(frames, horizon)
        if horizon is not None and top - horizon > _HIDDEN_ROAD * (frame[1] - bonnet - horizon):
            taller = [self._cropped(each, frame, horizon, bonnet, own_top="auto") for each in geometries]
            again = [self._predict(each, taller) for each in frames]
            if 2 * sum(_highest_marking(each) < top for each in again) >= len(again):
                self._describe(f"the horizon at row {horizon:.0f}, which is above the model's own crop,", taller, video)
                return again, taller
        return cropped, geometries

    def _asked(self, geometry: Geometry) -> tuple[Rows, Rows]:
        if geometry.birds_eye:
            return None, None
        # A starter that was trained on whole frames needs no crop.
        default: Rows = "auto" if geometry.any_camera and geometry.crop_top else None
        return default if self._top is None else self._top, default if self._bottom is None else self._bottom

    def _cropped(
        self, geometry: Geometry, frame: Size, horizon: float | None, bonnet: int, own_top: Rows = None
    ) -> Geometry:
        """The geometry with the requested crop. `own_top` replaces the model's own top row."""
        top, bottom = self._asked(geometry)
        top, height = own_top if top is None else top, frame[1]
        if geometry.birds_eye or (top is None and bottom is None):
            return geometry
        if not isinstance(bottom, int):
            bottom = bonnet if bottom == "auto" else height - geometry.end_row(frame)
        if top == "auto" and horizon is not None:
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

    def _describe(self, found: str, chosen: Sequence[Geometry], video: str) -> None:
        """Note the chosen crop: once for a video, and for the first image of each size."""
        own = zip(chosen, self._geometries, strict=True)
        used = next((new for new, old in own if new is not old), chosen[0])
        where = video or "the first image of {}×{} (each image gets its own crop)".format(*used.frame)
        if where not in self._described and len(self._described) < _MAX_NOTES:
            self._described.add(where)
            self._note(f"Found {found} in {where}. Using --crop-top {used.crop_top} --crop-bottom {used.crop_bottom}.")


def _highest_marking(prediction: Prediction) -> float:
    """The frame row of the highest predicted marking, or infinity if there is none."""
    geometry, scores = prediction.views[0]
    if not len(rows := np.flatnonzero(scores[0].min(axis=1) < 0.5)):
        return math.inf
    first, end = geometry.first_row(prediction.frame), geometry.end_row(prediction.frame)
    return first + rows[0] / scores.shape[1] * (end - first)
