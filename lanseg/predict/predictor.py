"""The public way to use a trained model."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from lanseg.classes import Classes
from lanseg.lanes import Ruler, Tracker
from lanseg.media.images import MAX_PIXELS, as_rgb, read_image
from lanseg.models.starter import STARTER
from lanseg.predict.backends import STARTER_NOTE, Backend, load_backends
from lanseg.predict.crops import parse_rows
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError

PathLike = str | os.PathLike[str]
Source = PathLike | np.ndarray | Image.Image


class Predictor:
    """Marks the lanes in images: `Predictor("runs/first")("road.jpg").lanes`.

    `weights` is a run folder, a checkpoint or an export, or a list of them to average; with none, it is the starter.
    `tta` also averages a mirror image and two more scales. `device` is auto, cpu, gpu or gpu:N. `crop_top` and
    `crop_bottom` are rows of the frames, or "auto". A `camera` file or the `lane_width` gives results in metres.
    `trust_code` lets a checkpoint import the network that it names. `notes` gathers what was chosen for the user.
    """

    def __init__(
        self,
        weights: PathLike | Sequence[PathLike] | None = None,
        *,
        tta: bool = False,
        device: str = "auto",
        trust_code: bool = False,
        crop_top: int | str | None = None,
        crop_bottom: int | str | None = None,
        camera: PathLike | None = None,
        lane_width: float | None = None,
    ) -> None:
        crop = parse_rows(crop_top, "crop_top"), parse_rows(crop_bottom, "crop_bottom")
        ruler = Ruler.of(camera, lane_width)
        self.notes: list[str] = []
        if weights is None:
            self.paths, self.notes = [STARTER], [STARTER_NOTE]
        else:
            given = [weights] if isinstance(weights, str | os.PathLike) else weights
            self.paths = [Path(each).expanduser() for each in given]
        backends = load_backends(self.paths, device, trust_code)
        self.ensemble = Ensemble(backends, tta, self.paths, crop=crop, ruler=ruler)
        self.ensemble.cropper.note = self.notes.append
        self.notes += ruler.notes if ruler else []
        for path, backend in zip(self.paths, backends, strict=True):
            if tta and not backend.any_size:
                self.notes.append(f"{path} is an export, which has one size: --tta mirrors it, with no other scales.")

    @classmethod
    def from_backends(cls, backends: Sequence[Backend], tta: bool = False, **options: Any) -> Predictor:
        predictor = cls.__new__(cls)
        predictor.ensemble, predictor.paths, predictor.notes = Ensemble(backends, tta, **options), [], []
        predictor.ensemble.cropper.note = predictor.notes.append
        return predictor

    @property
    def classes(self) -> Classes:
        return self.ensemble.classes

    def __call__(self, image: Source) -> Prediction:
        """`image` is a file, a Pillow image, or an RGB uint8 array H×W×3, of any size."""
        return self.ensemble.predict(self._read(image))

    def stream(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """Predictions in order, made in batches as they are asked for. Memory does not grow with their number."""
        _require_many(images)
        if not isinstance(images, Sequence):
            # Frames are read ahead, and a camera loop may fill the same array again.
            images = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return self.ensemble.run(images, self._read, lambda _, prediction: prediction, group=_folder)

    def track(self, frames: Iterable[Source], *, fps: float = 25.0, smooth: bool = False) -> Iterator[Prediction]:
        """Predictions for the frames of one video, whose lanes each have a `track`. No frame is read ahead."""
        _require_many(frames)
        if not (isinstance(fps, Real) and 0 < fps < math.inf):
            raise LansegError(f"fps is the number of frames a second, above 0; got {fps!r}.")
        return self._track(frames, fps, smooth)

    def masks(self, images: Iterable[Source]) -> list[np.ndarray]:
        return [prediction.mask for prediction in self.stream(images)]

    def _track(self, frames: Iterable[Source], fps: float, smooth: bool) -> Iterator[Prediction]:
        tracker, mount_of = Tracker(smooth, self.ensemble.ruler), self.ensemble.cropper.as_they_come()
        for number, frame in enumerate(frames):
            image = self._read(frame.copy() if isinstance(frame, np.ndarray) else frame)
            prediction = self.ensemble.predict(image, mount_of(image, number / fps))
            prediction.road = tracker.update(prediction.road, image, number / fps)
            yield prediction

    def _read(self, image: object) -> np.ndarray:
        return _as_rgb(image, self.ensemble.bit_depth)


def _require_many(images: object) -> None:
    if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
        raise LansegError("This takes many images. For one, call the predictor itself: predictor(image).")


def _folder(image: Source) -> Path | None:
    return Path(image).parent if isinstance(image, str | os.PathLike) else None


def _as_rgb(image: object, bit_depth: int | None) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), bit_depth=bit_depth)
    if isinstance(image, Image.Image):
        image = as_rgb(ImageOps.exif_transpose(image), bit_depth)
    if not isinstance(image, np.ndarray):
        raise LansegError(
            f"An image is a path, a Pillow image or an array, not a {type(image).__name__}. "
            "For many images, use predictor.stream(images)."
        )
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise LansegError(
            f"An image array has the shape height×width×3, in RGB order; got {image.shape}. "
            "For a batch, use predictor.stream(images)."
        )
    if image.dtype != np.uint8:
        raise LansegError(f"An image array holds uint8 from 0 to 255; got {image.dtype}. Scale and convert it.")
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise LansegError(f"An image may have {MAX_PIXELS:,} pixels; got {image.shape[1]}×{image.shape[0]}.")
    return np.ascontiguousarray(image)
