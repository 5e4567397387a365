"""The public way to use a trained model. The commands use it too."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps

from lanseg.geometry import Geometry
from lanseg.lanes import Ruler, Tracker, Views
from lanseg.lanes.events import CAR_WIDTH, LANE_WIDTH
from lanseg.media.images import MAX_PIXELS, as_rgb, read_image
from lanseg.media.live import LiveSource, is_live
from lanseg.media.video import Frame, Video, is_video, open_video, sample_frames
from lanseg.models.starter import resolve_weights
from lanseg.predict.backends import Backend, OnnxBackend, load_backends
from lanseg.predict.crops import Cropper, parse_rows
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError
from lanseg.system.names import PathLike, hide_password, is_url
from lanseg.system.pool import ordered_map, usable_cores

STARTER_NOTE = "Using the starter model. A model that is trained on your own camera does better: see docs/starter.md."
TTA_SCALES = (1.0, 0.75, 1.25)
_MAX_BATCH = 16
# A CPU gains from a batch only while it stays in the cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 17, 1 << 22
_SMALL_GRID = 1 << 18
_MAX_WORKERS = 6
_CROP_FRAMES, _MAX_DECODED_TWICE = 8, 80
"""How many frames a video's crop is detected from, and the most that are decoded to get them."""
_LIVE_CROP_FRAMES, _LIVE_CROP_SECONDS = 6, 0.5
"""How many frames a live source's crop is detected from, and the seconds between them."""

Source = PathLike | np.ndarray | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")


Inputs = list[list[tuple[Geometry, np.ndarray]]]
"""One frame on the network's grid, for each model and each of its scales."""


class _Prepared(NamedTuple):
    image: np.ndarray
    geometries: list[Geometry]
    inputs: Inputs
    keep_crop: bool


class Predictor:
    """Detects the lanes in images and video: `Predictor("runs/first")("road.jpg").lanes`.

    `weights` is a run folder, a checkpoint, an export, "starter" (the default) or "starter-paint". Give a list to
    average several models. The other arguments are the flags of `lanseg infer`.

    It prints nothing. Notes, such as which crop was chosen, are added to the list `notes` and passed to `on_note`.
    """

    def __init__(
        self,
        weights: PathLike | Sequence[PathLike] | Sequence[Backend] | None = None,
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
        self.notes: list[str] = []
        self._on_note = on_note
        crop = parse_rows(crop_top, "--crop-top"), parse_rows(crop_bottom, "--crop-bottom")
        self._ruler = Ruler.of(camera, lane_width)
        self._car_width = _checked_car_width(car_width, lane_width or LANE_WIDTH)
        given: list[Any] = [weights] if weights is None or isinstance(weights, str | os.PathLike) else list(weights)
        if not given:
            raise LansegError("Give at least one model: a run folder, a checkpoint or an export.")
        # Validation gives a backend, whose network is in memory already.
        self.paths = [resolve_weights(each) for each in given if not callable(each)]
        self.backends: list[Backend] = load_backends(self.paths, device, trust_code) or given
        self.metadata, self.classes = self.backends[0].metadata, self.backends[0].metadata.classes
        for text in [*([STARTER_NOTE] if weights is None else []), *(self._ruler.notes if self._ruler else [])]:
            self._note(text)
        for path, backend in zip(self.paths, self.backends, strict=False):
            if (theirs := backend.metadata.classes.names) != self.classes.names:
                raise LansegError(
                    f"Models that are averaged need the same classes in the same order. {self.paths[0]} has "
                    f"{', '.join(self.classes.names)}; {path} has {', '.join(theirs)}."
                )
            if tta and not backend.any_size:
                self._note(f"{path} is an export, which has one size: --tta only flips the frames.")
        self._ensemble = _Ensemble(self.backends, tta)
        self._cropper = Cropper([each.metadata.geometry for each in self.backends], *crop, self._predict_in, self._note)

    def __call__(self, image: Source) -> Prediction:
        """Return the `Prediction` for one image of any size: a file, a Pillow image, or an RGB uint8 array H×W×3."""
        return self._predict([self._photo(image)])[0]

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
        data: str = "",
        keep_crop: bool = False,
        batch_size: int | None = None,
        failed: Callable[[Item, LansegError], None] | None = None,
    ) -> Iterator[Result]:
        """Like `stream`, but yield `use(item, prediction)`. `read` gives an item's image. Both run in worker threads.

        `data` names the items' data set, for a model that has a crop for each of several. `keep_crop` says that the
        images are from the model's own camera. If `failed` is given, it gets each item's error, and the rest continue.
        """
        return self._pipeline(items, lambda item: self._photo(read(item), data, keep_crop), use, batch_size, failed)

    def track(
        self, frames: PathLike | Video | LiveSource | Iterable[Source], *, fps: float = 25.0, smooth: bool = True
    ) -> Generator[Prediction, None, None]:
        """Yield a `Prediction` for each frame of one video, with tracks, departures and events.

        `frames` is a video file, a stream's URL, or images at `fps` frames a second. Images are not read ahead.
        With `smooth=False`, each frame's lanes are as they were traced.
        """
        if not (isinstance(fps, Real) and 0 < fps < math.inf):
            raise LansegError(f"fps must be a number above 0; got {fps!r}.")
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
            predictions = self._one_by_one(numbered, "the first frames")
        return self._tracked(predictions, Tracker(smooth, self._ruler, self._car_width))

    def scan(
        self, video: PathLike | Video, keep: Callable[[int], bool] = lambda _: True
    ) -> Generator[Prediction, None, None]:
        """Predictions with no tracks, for the frames of a video file whose number passes `keep`."""
        with video if isinstance(video, Video) else open_video(Path(video).expanduser()) as opened:
            chosen = self._cropper.of_video(
                sample_frames(Path(opened.file), _CROP_FRAMES, _MAX_DECODED_TWICE), opened.name
            )
            yield from self._pipeline(opened.frames(keep), lambda frame: self._video_frame(frame, chosen), _numbered)

    @property
    def seconds_per_frame(self) -> float:
        """The mean time that the networks have taken so far."""
        return self._ensemble.seconds / max(self._ensemble.frames, 1)

    def _one_by_one(self, frames: Generator[Frame, None, None], name: str) -> Generator[Prediction, None, None]:
        """Predict with no read-ahead, for low delay. The crop is detected at the start, and again soon after."""
        seen: list[np.ndarray] = []
        chosen = None
        with contextlib.closing(frames):
            for frame in frames:
                if len(seen) < _LIVE_CROP_FRAMES and frame.time >= len(seen) * _LIVE_CROP_SECONDS:
                    seen.append(frame.image)
                    if len(seen) in (1, _LIVE_CROP_FRAMES):
                        chosen = self._cropper.of_video(seen, name)
                yield _numbered(frame, self._predict([self._video_frame(frame, chosen)])[0])

    @staticmethod
    def _tracked(predictions: Generator[Prediction, None, None], tracker: Tracker) -> Generator[Prediction, None, None]:
        # Tracing is mostly Python, so several threads would only wait for the GIL.
        with contextlib.closing(predictions):
            for each in predictions:
                yield replace(each, known_road=tracker.update(each.road, each.image, each.time))

    def _pipeline(
        self,
        items: Iterable[Item],
        prepare: Callable[[Item], _Prepared],
        use: Callable[[Item, Prediction], Result],
        batch_size: int | None = None,
        failed: Callable[[Item, LansegError], None] | None = None,
    ) -> Iterator[Result]:
        """Prepare, predict and use each item. `prepare` and `use` run in worker threads, and Paddle in the caller's."""
        workers = min(usable_cores(), _MAX_WORKERS)

        def attempt(function: Callable[..., Any], item: Item, *rest: Any) -> list[Any]:
            try:
                return [function(item, *rest)]
            except LansegError as error:
                if failed is None:
                    raise
                failed(item, error)
                return []

        def in_threads(function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
            results = ordered_map(lambda each: attempt(function, *each), arguments, workers, workers + 1)
            return itertools.chain.from_iterable(results)

        def in_batches() -> Iterator[tuple[Item, Prediction]]:
            prepared = in_threads(lambda item: (item, prepare(item)), zip(items))
            while batch := list(itertools.islice(prepared, batch_size or self._ensemble.batch_size)):
                batch_items, frames = zip(*batch, strict=True)
                yield from zip(batch_items, self._predict(frames), strict=True)

        if self._ensemble.runs_in_workers:
            yield from in_threads(lambda item: use(item, self._predict([prepare(item)])[0]), zip(items))
        else:
            yield from in_threads(use, in_batches())

    def _predict(self, frames: Sequence[_Prepared]) -> list[Prediction]:
        predictions = []
        for frame, views in zip(frames, self._ensemble([each.inputs for each in frames]), strict=True):
            found = Prediction(frame.image, views, self.metadata, self._ruler)
            predictions.append(found if frame.keep_crop else self._cropper.with_road_in_view(found, frame.geometries))
        return predictions

    def _predict_in(self, image: np.ndarray, geometries: list[Geometry]) -> Prediction:
        [views] = self._ensemble([self._ensemble.prepare(image, geometries, is_video=False)])
        return Prediction(image, views, self.metadata, self._ruler)

    def _video_frame(self, frame: Frame, chosen: list[Geometry] | None) -> _Prepared:
        chosen = chosen or self._cropper.choose([frame.image])
        return _Prepared(frame.image, chosen, self._ensemble.prepare(frame.image, chosen, is_video=True), True)

    def _photo(self, source: object, data: str = "", keep_crop: bool = False) -> _Prepared:
        chosen = self._cropper.choose([image := self._read(source)], data=data)
        return _Prepared(image, chosen, self._ensemble.prepare(image, chosen, is_video=False), keep_crop)

    def _note(self, text: str) -> None:
        self.notes.append(text)
        if self._on_note:
            self._on_note(text)

    def _read(self, image: object) -> np.ndarray:
        if isinstance(image, str | os.PathLike):
            if is_url(text := os.fspath(image)):
                raise LansegError(f"{hide_password(text)} is not a file. For a stream, use predictor.track(url).")
            return read_image(Path(image), bit_depth=self.metadata.config.data.bit_depth)
        if isinstance(image, Image.Image):
            image = as_rgb(ImageOps.exif_transpose(image), self.metadata.config.data.bit_depth)
        return _checked(image)


def _checked_car_width(width: Any, lane_width: float) -> float:
    if width is None:
        return CAR_WIDTH
    if isinstance(width, bool) or not (isinstance(width, Real) and 0 < float(width) < lane_width):
        raise LansegError(
            f"The car's width must be in metres, such as {CAR_WIDTH}: above 0, and under the lane's {lane_width:g}; "
            f"got {width!r}. For a wider lane, give the lane's width too."
        )
    return float(width)


def _numbered(frame: Frame, prediction: Prediction) -> Prediction:
    return replace(prediction, number=frame.number, time=float(frame.time))


def _copied(image: Source) -> Source:
    return image.copy() if isinstance(image, np.ndarray) else image


def _require_many(images: object) -> None:
    if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
        raise LansegError("This method takes many images. For one, call the predictor itself: predictor(image).")


def _checked(image: object) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        raise LansegError(
            f"An image must be a path, a Pillow image or an array, not a {type(image).__name__}. "
            "For many images, use predictor.stream(images)."
        )
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise LansegError(
            f"An image array must have the shape height×width×3, in RGB order; got {image.shape}. "
            "For a batch, use predictor.stream(images)."
        )
    if image.dtype != np.uint8:
        raise LansegError(f"An image array must hold uint8 from 0 to 255; got {image.dtype}. Scale and convert it.")
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise LansegError(f"An image may have at most {MAX_PIXELS:,} pixels; got {image.shape[1]}×{image.shape[0]}.")
    return np.ascontiguousarray(image)


# Several models, each at one or more scales


class _Ensemble:
    def __init__(self, backends: Sequence[Backend], tta: bool) -> None:
        self._backends, self._tta = backends, tta
        self._scales = [TTA_SCALES if tta and each.any_size else TTA_SCALES[:1] for each in backends]
        self.seconds, self.frames = 0.0, 0
        models = zip(backends, self._scales, strict=True)
        pixels = max(math.prod(_scaled(each.metadata.geometry, max(scales)).size) for each, scales in models)
        room = _GPU_BATCH_PIXELS if all(each.on_gpu for each in backends) else _CPU_BATCH_PIXELS
        self.batch_size = max(1, min(_MAX_BATCH, room // pixels))
        # A small network cannot fill the cores with one frame, and ONNX Runtime takes several callers at once.
        is_onnx_on_cpu = all(isinstance(each, OnnxBackend) and not each.on_gpu for each in backends)
        self.runs_in_workers = is_onnx_on_cpu and pixels <= _SMALL_GRID

    def prepare(self, image: np.ndarray, geometries: Sequence[Geometry], is_video: bool) -> Inputs:
        """Resize the image for each model and scale. `geometries` has one for each model."""
        to_network = Geometry.to_network_quickly if is_video else Geometry.to_network
        scaled = ([_scaled(each, at) for at in scales] for each, scales in zip(geometries, self._scales, strict=True))
        return [[(each, to_network(each, image)) for each in of_model] for of_model in scaled]

    def __call__(self, frames: Sequence[Inputs]) -> list[Views]:
        """For each frame, the probabilities to average, each with its geometry."""
        by_view, start = [], time.perf_counter()
        for model, (backend, scales) in enumerate(zip(self._backends, self._scales, strict=True)):
            for at in range(len(scales)):
                geometries, images = zip(*(frame[model][at] for frame in frames), strict=True)
                view = list(zip(geometries, self._probabilities(backend, np.stack(images)), strict=True))
                # Repeat the views of an export, which has only one scale, so that every model has the same weight.
                by_view += [view] * (max(map(len, self._scales)) // len(scales))
        self.seconds += time.perf_counter() - start
        self.frames += len(frames)
        return list(zip(*by_view, strict=True))

    def _probabilities(self, backend: Backend, batch: np.ndarray) -> np.ndarray:
        scores = backend(batch)
        if self._tta:
            # Flip the network's input and not the frame, which is exact even for an asymmetric bird's-eye view.
            mirrored = backend(np.ascontiguousarray(batch[:, :, ::-1]))
            scores = (scores + mirrored[:, backend.metadata.classes.mirror_order, :, ::-1]) / 2
        return np.ascontiguousarray(scores)


def _scaled(geometry: Geometry, scale: float) -> Geometry:
    if scale == 1:
        return geometry
    width, height = (max(16, round(side * scale / 8) * 8) for side in geometry.size)
    return geometry.resized((width, height))
