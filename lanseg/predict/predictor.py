"""The public way to use a trained model. The commands use it too."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from lanseg.checkpoint import Metadata
from lanseg.classes import Classes
from lanseg.lanes import Ruler, Tracker
from lanseg.lanes.events import CAR_WIDTH, LANE_WIDTH
from lanseg.media.images import MAX_PIXELS, as_rgb, read_image
from lanseg.media.live import LiveSource, is_live
from lanseg.media.urls import hide_password, is_url
from lanseg.media.video import Frame, Video, is_video, open_video, sample_frames
from lanseg.models.starter import resolve_weights
from lanseg.predict.backends import Backend, load_backends
from lanseg.predict.crops import Framing, parse_rows
from lanseg.predict.ensemble import Ensemble, Shot
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError

STARTER_NOTE = "Using the starter model. A model that is trained on your own camera does better: see docs/starter.md."
_CROP_FRAMES, _MAX_DECODED_TWICE = 8, 80
"""Frames from which a video's crop is found, and the most that are decoded to get them."""
_SETTLING_FRAMES, _SETTLING_SECONDS = 6, 0.5

PathLike = str | os.PathLike[str]
Source = PathLike | np.ndarray | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")


class Predictor:
    """Detects the lanes in images and video: `Predictor("runs/first")("road.jpg").lanes`.

    `weights` is a run folder, a checkpoint, an export, "starter" (the default) or "starter-paint". Give a list to
    average several models. The other arguments are the flags of `lanseg infer`.

    It prints nothing. Notes, such as which crop was chosen, are added to the list `notes` and passed to `on_note`.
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
        car_width: float | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
        crop = parse_rows(crop_top, "crop_top"), parse_rows(crop_bottom, "crop_bottom")
        ruler = Ruler.of(camera, lane_width)
        self._car_width = _checked_car_width(car_width, lane_width or LANE_WIDTH)
        given = [weights] if weights is None or isinstance(weights, str | os.PathLike) else weights
        self.paths = [resolve_weights(each) for each in given]
        backends = load_backends(self.paths, device, trust_code)
        self._start(Ensemble(backends, tta, self.paths, crop=crop, ruler=ruler), on_note)
        for text in [*([STARTER_NOTE] if weights is None else []), *(ruler.notes if ruler else [])]:
            self._note(text)
        for path, backend in zip(self.paths, backends, strict=True):
            if tta and not backend.any_size:
                self._note(f"{path} is an export, which has one size: --tta mirrors it, with no other scales.")

    @classmethod
    def from_backends(cls, backends: Sequence[Backend], tta: bool = False, **options: Any) -> Predictor:
        """For networks that are in memory already, as in training."""
        predictor = cls.__new__(cls)
        predictor.paths, predictor._car_width = [], CAR_WIDTH
        predictor._start(Ensemble(backends, tta, **options), None)
        return predictor

    @property
    def backends(self) -> tuple[Backend, ...]:
        return self._ensemble.backends

    @property
    def metadata(self) -> Metadata:
        """The first model's metadata."""
        return self.backends[0].metadata

    @property
    def classes(self) -> Classes:
        return self.metadata.classes

    @property
    def seconds_per_frame(self) -> float:
        """The mean time that the networks have taken so far."""
        return self._ensemble.seconds_per_frame

    def __call__(self, image: Source) -> Prediction:
        """Return the `Prediction` for one image of any size: a file, a Pillow image, or an RGB uint8 array H×W×3."""
        return self._ensemble.predict_one(self._photo(image))

    def stream(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """Yield a `Prediction` for each image, in order. It works in batches, and in constant memory."""
        _require_many(images)
        # Images are read ahead, and a camera loop may fill the same array again.
        return self.map(images if isinstance(images, Sequence) else map(_copied, images), lambda _, found: found)

    def map(
        self,
        items: Iterable[Item],
        use: Callable[[Item, Prediction], Result],
        *,
        read: Callable[[Item], Any] = lambda item: item,
        data: Callable[[Item], str] = lambda _: "",
        keep_crop: bool = False,
        batch_size: int | None = None,
        failed: Callable[[Item, LansegError], None] | None = None,
    ) -> Iterator[Result]:
        """As `stream`, but yields `use(item, prediction)`. `read` gives an item's image. Both run in worker threads.

        `data` names an item's data set, for a model that has a crop for each of several. `keep_crop` says that the
        images are from the model's own camera. With `failed`, an item's error goes there, and the other items go on.
        """

        def shot(item: Item) -> Shot:
            photo = self._photo(read(item))
            return Shot(photo.image, replace(photo.framing, data=data(item)), may_widen=not keep_crop)

        return self._ensemble.predict_many(items, shot, use, batch_size, failed)

    def track(
        self, frames: PathLike | Video | LiveSource | Iterable[Source], *, fps: float = 25.0, smooth: bool = True
    ) -> Generator[Prediction, None, None]:
        """Yield a `Prediction` for each frame of one video, with tracks, departures and events.

        `frames` is a video file, a stream's URL, or images at `fps` frames a second. Images are not read ahead.
        With `smooth=False`, each frame's lanes are as they were traced.
        """
        if not (isinstance(fps, Real) and 0 < fps < math.inf):
            raise LansegError(f"fps is the number of frames a second, above 0; got {fps!r}.")
        if isinstance(frames, str) and is_live(frames):
            frames = LiveSource(frames, self._note)
        if isinstance(frames, LiveSource):
            predictions = self._one_by_one(iter(frames), frames.name)
        elif isinstance(frames, Video) or (isinstance(frames, str | os.PathLike) and is_video(os.fspath(frames))):
            predictions = self.scan(frames)
        else:
            _require_many(frames)
            images: Iterable[Any] = frames
            numbered = (Frame(at, at / fps, self._read(_copied(each))) for at, each in enumerate(images))
            predictions = self._one_by_one(numbered, "the first frame")
        return self._tracked(predictions, Tracker(smooth, self._ensemble.ruler, self._car_width))

    def scan(
        self, video: PathLike | Video, keep: Callable[[int], bool] = lambda _: True
    ) -> Generator[Prediction, None, None]:
        """Predictions for the frames of a video file whose number `keep` is true of, in one crop and with no tracks."""
        with video if isinstance(video, Video) else open_video(Path(video).expanduser()) as opened:
            sample = sample_frames(Path(opened.file), _CROP_FRAMES, _MAX_DECODED_TWICE)
            framing = self._ensemble.framing_of_video(sample, opened.name)
            yield from self._ensemble.predict_many(
                opened.frames(keep), lambda frame: Shot(frame.image, framing, is_video=True), _placed
            )

    def _one_by_one(self, frames: Generator[Frame, None, None], name: str) -> Generator[Prediction, None, None]:
        """With no look ahead, which would be delay. The crop is the first frame's, and then the first seconds'."""
        seen: list[np.ndarray] = []
        framing = Framing()
        with contextlib.closing(frames):
            for frame in frames:
                if len(seen) < _SETTLING_FRAMES and frame.time >= len(seen) * _SETTLING_SECONDS:
                    seen.append(frame.image)
                    if len(seen) in (1, _SETTLING_FRAMES):
                        framing = self._ensemble.framing_of_video(seen, name)
                yield _placed(frame, self._ensemble.predict_one(Shot(frame.image, framing, is_video=True)))

    @staticmethod
    def _tracked(predictions: Generator[Prediction, None, None], tracker: Tracker) -> Generator[Prediction, None, None]:
        # Tracing is mostly Python, so in several threads it would only queue for the interpreter.
        with contextlib.closing(predictions):
            for prediction in predictions:
                yield prediction.with_road(tracker.update(prediction.road, prediction.image, prediction.time))

    def _start(self, ensemble: Ensemble, on_note: Callable[[str], None] | None) -> None:
        self._ensemble, self._on_note = ensemble, on_note
        self.notes: list[str] = []
        ensemble.cropper.note = self._note

    def _note(self, text: str) -> None:
        self.notes.append(text)
        if self._on_note:
            self._on_note(text)

    def _photo(self, source: object) -> Shot:
        image = self._read(source)
        framing = self._ensemble.cropper.find([image])
        self._ensemble.cropper.describe((image.shape[1], image.shape[0]), framing, None)
        return Shot(image, framing, may_widen=True)

    def _read(self, image: object) -> np.ndarray:
        if isinstance(image, str | os.PathLike):
            if is_url(text := os.fspath(image)):
                raise LansegError(f"{hide_password(text)} is not a file. For a stream, use predictor.track(url).")
            return read_image(Path(image), bit_depth=self._ensemble.bit_depth)
        if isinstance(image, Image.Image):
            image = as_rgb(ImageOps.exif_transpose(image), self._ensemble.bit_depth)
        return _checked(image)


def _checked_car_width(width: Any, lane_width: float) -> float:
    if width is None:
        return CAR_WIDTH
    if isinstance(width, bool) or not (isinstance(width, Real) and 0 < float(width) < lane_width):
        raise LansegError(
            f"The car's width is in metres, such as {CAR_WIDTH}: above 0, and less than the lane's {lane_width:g}; "
            f"got {width!r}. For a wider lane, give the lane's width too."
        )
    return float(width)


def _placed(frame: Frame, prediction: Prediction) -> Prediction:
    prediction.number, prediction.time = frame.number, float(frame.time)
    return prediction


def _copied(image: Source) -> Source:
    return image.copy() if isinstance(image, np.ndarray) else image


def _require_many(images: object) -> None:
    if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
        raise LansegError("This takes many images. For one, call the predictor itself: predictor(image).")


def _checked(image: object) -> np.ndarray:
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
