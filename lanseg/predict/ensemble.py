"""Takes frames through one or more models, in one or more views each, and back to the source frame."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from lanseg.geometry import Geometry, size_of
from lanseg.lanes import Ruler
from lanseg.predict.backends import Backend, OnnxBackend
from lanseg.predict.crops import Cropper, Framing, Rows, find_framing
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores

TTA_SCALES = (1.0, 0.75, 1.25)
_MAX_WORKERS = 6
_MAX_BATCH = 16
# A CPU gains from a batch only while it stays in the cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 17, 1 << 22
_SMALL_GRID = 1 << 18
_TOP_EDGE = 0.1
"""Training leaves some room above the labels. Markings that reach into this fraction of the view may be cut off."""

Item = TypeVar("Item")
Result = TypeVar("Result")


class Shot(NamedTuple):
    """A frame, and how it is to be taken to the network."""

    image: np.ndarray
    framing: Framing
    may_widen: bool = False
    """Whether to look above the model's own crop if that seems to hide the road."""
    is_video: bool = False


class _Prepared(NamedTuple):
    shot: Shot
    geometries: list[Geometry]
    inputs: list[np.ndarray]


class Ensemble:
    def __init__(
        self,
        backends: Sequence[Backend],
        tta: bool = False,
        names: Sequence[object] = (),
        *,
        crop: tuple[Rows, Rows] = (None, None),
        ruler: Ruler | None = None,
    ) -> None:
        """`names` are what errors call the backends."""
        if not backends:
            raise LansegError("Give at least one model: a run folder, a checkpoint or an export.")
        self.backends, self.tta, self.ruler = tuple(backends), tta, ruler
        self.cropper = Cropper([backend.metadata.geometry for backend in backends], *crop)
        self.bit_depth = backends[0].metadata.config.data.bit_depth
        self.classes = backends[0].metadata.classes
        names = names or [f"model {number}" for number in range(1, len(backends) + 1)]
        for name, backend in zip(names, backends, strict=True):
            if (theirs := backend.metadata.classes.names) != self.classes.names:
                raise LansegError(
                    f"Models that are averaged need the same classes in the same order. {names[0]} has "
                    f"{', '.join(self.classes.names)}; {name} has {', '.join(theirs)}."
                )
        self._views: list[tuple[Backend, Geometry]] = []
        self._votes: list[int] = []
        self._seconds, self._frames = 0.0, 0
        most_scales = len(TTA_SCALES) if tta and any(backend.any_size for backend in backends) else 1
        for backend in backends:
            scales = TTA_SCALES if tta and backend.any_size else TTA_SCALES[:1]
            self._views += [(backend, _scaled(backend.metadata.geometry, scale)) for scale in scales]
            self._votes += [most_scales // len(scales)] * len(scales)  # Every model counts the same.

    @property
    def seconds_per_frame(self) -> float:
        """The mean time that the networks have taken so far."""
        return self._seconds / max(self._frames, 1)

    def predict_one(self, shot: Shot) -> Prediction:
        return self._predict([self._prepare(shot)])[0]

    def predict_many(
        self,
        items: Iterable[Item],
        read: Callable[[Item], Shot],
        use: Callable[[Item, Prediction], Result],
        batch_size: int | None = None,
        failed: Callable[[Item, LansegError], None] | None = None,
    ) -> Iterator[Result]:
        """As `Predictor.map`. `read` and `use` run in worker threads, and Paddle in the caller's."""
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
            prepared = in_threads(lambda item: (item, self._prepare(read(item))), zip(items))
            while batch := list(itertools.islice(prepared, batch_size or self._batch_size)):
                batch_items, frames = zip(*batch, strict=True)
                yield from zip(batch_items, self._predict(frames), strict=True)

        if self._runs_in_workers:
            yield from in_threads(lambda item: use(item, self.predict_one(read(item))), zip(items))
        else:
            yield from in_threads(use, in_batches())

    def framing_of_video(self, frames: Iterable[np.ndarray], name: str) -> Framing:
        """One for the whole video, from a few of its frames. They are read only if the crop can depend on them."""
        needs_frames = self.cropper.is_auto or self.cropper.may_hide_road
        if not (needs_frames and (sampled := list(frames))):
            return Framing()
        alike = [frame for frame in sampled if frame.shape == sampled[0].shape]
        framing = self.cropper.find(alike)
        if self.cropper.may_hide_road:
            framing = self._with_road_in_view([self.predict_one(Shot(each, framing)) for each in alike], framing)[1]
        self.cropper.describe(size_of(alike[0]), framing, name)
        return framing

    @property
    def _batch_size(self) -> int:
        pixels = _GPU_BATCH_PIXELS if all(backend.on_gpu for backend in self.backends) else _CPU_BATCH_PIXELS
        return max(1, min(_MAX_BATCH, *(pixels // math.prod(geometry.size) for _, geometry in self._views)))

    @property
    def _runs_in_workers(self) -> bool:
        """A small network cannot fill the cores with one frame, and ONNX Runtime takes several callers at once."""
        return all(
            isinstance(backend, OnnxBackend) and not backend.on_gpu and math.prod(geometry.size) <= _SMALL_GRID
            for backend, geometry in self._views
        )

    def _prepare(self, shot: Shot) -> _Prepared:
        geometries = [self.cropper.fit(geometry, size_of(shot.image), shot.framing) for _, geometry in self._views]
        to_network = _quickly_to_network if shot.is_video else Geometry.to_network
        return _Prepared(shot, geometries, [to_network(geometry, shot.image) for geometry in geometries])

    def _predict(self, frames: Sequence[_Prepared]) -> list[Prediction]:
        predictions = []
        for frame, scores in zip(frames, self._scores(frames), strict=True):
            views = zip(frame.geometries, scores, self._votes, strict=True)
            votes = [(geometry, planes) for geometry, planes, count in views for _ in range(count)]
            prediction = Prediction.from_scores(frame.shot.image, votes, self.backends[0].metadata, self.ruler)
            if frame.shot.may_widen and self.cropper.may_hide_road:
                [prediction], framing = self._with_road_in_view([prediction], frame.shot.framing)
                self.cropper.describe(prediction.frame, framing, None)
            predictions.append(prediction)
        return predictions

    def _scores(self, frames: Sequence[_Prepared]) -> Iterator[tuple[np.ndarray, ...]]:
        """For each frame, the probabilities in each view."""
        by_view, start = [], time.perf_counter()
        for (backend, _), inputs in zip(self._views, zip(*(each.inputs for each in frames), strict=True), strict=True):
            batch = np.stack(inputs)
            scores = backend(batch)
            if self.tta:
                # Mirroring the grid, not the frame, is undone exactly even for a lopsided bird's-eye view.
                mirrored = backend(np.ascontiguousarray(batch[:, :, ::-1]))
                scores = (scores + mirrored[:, backend.metadata.classes.mirror_order, :, ::-1]) / 2
            by_view.append(np.ascontiguousarray(scores))
        self._seconds += time.perf_counter() - start
        self._frames += len(frames)
        return zip(*by_view, strict=True)

    def _with_road_in_view(self, cropped: list[Prediction], framing: Framing) -> tuple[list[Prediction], Framing]:
        """One camera's predictions in the model's own crop, or new ones in a taller view if that crop hides the road.

        The horizon alone is wrong in a few frames in a hundred, which would change the results on the model's own
        camera. So the model must also find markings in the rows that were hidden.
        """
        top = min(geometry.first_row(cropped[0].frame) for geometry, _ in cropped[0].views) / cropped[0].frame[1]
        edge = top + _TOP_EDGE * (1 - top)
        if all(edge < _highest_marking(each) < math.inf for each in cropped):
            return cropped, framing  # The usual case, which is spared the search for the horizon.
        high = replace(find_framing([each.image for each in cropped]), is_high=True, data=framing.data)
        if self.cropper.hides_road(top, high):
            taller = [self.predict_one(Shot(each.image, high)) for each in cropped]
            if 2 * sum(_highest_marking(each) < top for each in taller) >= len(taller):
                return taller, high
        return cropped, framing


def _highest_marking(prediction: Prediction) -> float:
    """As a fraction of the frame's height. Infinite if there is none."""
    geometry, scores = prediction.views[0]
    if not len(rows := np.flatnonzero(scores[0].min(axis=1) < 0.5)):
        return math.inf
    first, end = geometry.first_row(prediction.frame), geometry.end_row(prediction.frame)
    return (first + rows[0] / scores.shape[1] * (end - first)) / prediction.frame[1]


def _quickly_to_network(geometry: Geometry, image: np.ndarray) -> np.ndarray:
    """Five times as quick as the area filter. Up to a ratio of 2, interpolation also gives every pixel some weight."""
    if geometry.birds_eye:
        return geometry.to_network(image)
    seen = image[geometry.first_row(size_of(image)) : geometry.end_row(size_of(image))]
    while (halves := np.greater(size_of(seen), np.multiply(geometry.size, 2))).any():
        seen = cv2.resize(seen, (np.array(size_of(seen)) // (1 + halves)).tolist(), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(seen, geometry.size, interpolation=cv2.INTER_LINEAR)


def _scaled(geometry: Geometry, scale: float) -> Geometry:
    if scale == 1:
        return geometry
    width, height = (max(16, round(side * scale / 8) * 8) for side in geometry.size)
    return geometry.resized((width, height))
