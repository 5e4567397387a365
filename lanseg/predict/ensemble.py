"""Takes frames through one or more models, in one or more views each, and back to the source frame."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import Geometry, size_of
from lanseg.lanes import Ruler
from lanseg.predict.backends import Backend, OnnxBackend
from lanseg.predict.crops import Cropper, Mount, Rows
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores

TTA_SCALES = (1.0, 0.75, 1.25)
_MAX_WORKERS = 6
_MAX_BATCH = 16
# A CPU gains from a batch only while it stays in the cache.
_BATCH_PIXELS = {"cpu": 1 << 17, "gpu": 1 << 22}
_SMALL_GRID = 1 << 18

Item = TypeVar("Item")
Result = TypeVar("Result")
_Planes = list[np.ndarray]
"""One array for each view of a frame."""


class _Prepared(NamedTuple):
    image: np.ndarray
    geometries: list[Geometry]
    inputs: _Planes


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
        self.cropper = Cropper([backend.card.geometry for backend in backends], *crop)
        self.bit_depth = backends[0].card.config.data.bit_depth
        self.workers = min(usable_cores(), _MAX_WORKERS)
        self.classes = backends[0].card.classes
        names = names or [f"model {number}" for number in range(1, len(backends) + 1)]
        for name, backend in zip(names, backends, strict=True):
            if (theirs := backend.card.classes.names) != self.classes.names:
                raise LansegError(
                    f"Models that are averaged need the same classes in the same order. {names[0]} has "
                    f"{', '.join(self.classes.names)}; {name} has {', '.join(theirs)}."
                )
        self._views: list[tuple[Backend, Geometry]] = []
        self._votes: list[int] = []
        self._seconds, self._frames = 0.0, 0
        self._last_mounts: dict[Size, Mount] = {}
        most_scales = len(TTA_SCALES) if tta and any(backend.any_size for backend in backends) else 1
        for backend in backends:
            scales = TTA_SCALES if tta and backend.any_size else TTA_SCALES[:1]
            self._views += [(backend, _scaled(backend.card.geometry, scale)) for scale in scales]
            self._votes += [most_scales // len(scales)] * len(scales)  # Every model counts the same.

    @property
    def batch_size(self) -> int:
        fits = (
            _BATCH_PIXELS["gpu" if backend.on_gpu else "cpu"] // (geometry.size[0] * geometry.size[1])
            for backend, geometry in self._views
        )
        return max(1, min(_MAX_BATCH, *fits))

    @property
    def seconds_per_frame(self) -> float:
        """The mean time that the networks have taken so far."""
        return self._seconds / max(self._frames, 1)

    def geometries(self, frame: Size) -> list[Geometry]:
        """Each model's geometry, with the crop that the last frame of this size had."""
        mount = self._last_mounts.get(frame, Mount())
        return [self.cropper.fit(backend.card.geometry, frame, mount) for backend in self.backends]

    def predict(self, image: np.ndarray, mount: Mount | None = None) -> Prediction:
        frame = self._prepare(image, mount or self.cropper.of_one(image))
        return self._merge(frame, self._scores([frame.inputs])[0])

    def run(
        self,
        items: Iterable[Item],
        read: Callable[[Item], np.ndarray | None],
        use: Callable[[Item, Prediction], Result],
        *,
        batch_size: int | None = None,
        group: Callable[[Item], Hashable] | None = None,
        mount: Callable[[Item, np.ndarray], Mount] | None = None,
        failed: Callable[[Item, LansegError], None] | None = None,
    ) -> Iterator[Result]:
        """Yield `use(item, prediction)` in order, leaving out the items that `read` gives None for.

        `read` and `use` run in worker threads and Paddle in the caller's, with a few frames in memory at once.
        Unless `mount` is given, an `auto` crop is found once for each `group` and size in a list of items.
        With `failed`, an item's error goes there, and the rest go on.
        """
        mount_of = mount or self.cropper.for_items(items, read, group)

        def report(item: Item, error: LansegError) -> None:
            if failed is None:
                raise error
            failed(item, error)

        def prepare(item: Item) -> tuple[Item, _Prepared] | None:
            try:
                image = read(item)
                return None if image is None else (item, self._prepare(image, mount_of(item, image)))
            except LansegError as error:
                report(item, error)
                return None

        def score() -> Iterator[tuple[Item, Prediction]]:
            prepared = filter(None, ordered_map(prepare, items, self.workers, self.workers))
            while batch := list(itertools.islice(prepared, batch_size or self.batch_size)):
                for (item, frame), scores in zip(batch, self._scores([each.inputs for _, each in batch]), strict=True):
                    yield item, self._merge(frame, scores)

        def finish(scored: tuple[Item, Prediction]) -> list[Result]:
            try:
                return [use(*scored)]
            except LansegError as error:
                report(scored[0], error)
                return []

        def whole(item: Item) -> list[Result]:
            if (prepared := prepare(item)) is None:
                return []
            return finish((item, self._merge(prepared[1], self._scores([prepared[1].inputs])[0])))

        if self._runs_in_workers:
            results = ordered_map(whole, items, self.workers)
        else:
            results = ordered_map(finish, score(), self.workers, self.workers)
        return (result for each in results for result in each)

    @property
    def _runs_in_workers(self) -> bool:
        """A small network cannot fill the cores with one frame, and ONNX Runtime takes several callers at once."""
        return all(
            isinstance(backend, OnnxBackend) and not backend.on_gpu and math.prod(geometry.size) <= _SMALL_GRID
            for backend, geometry in self._views
        )

    def _prepare(self, image: np.ndarray, mount: Mount) -> _Prepared:
        frame = size_of(image)
        self._last_mounts[frame] = mount
        geometries = [self.cropper.fit(geometry, frame, mount) for _, geometry in self._views]
        return _Prepared(image, geometries, [geometry.to_network(image) for geometry in geometries])

    def _scores(self, frames: Sequence[_Planes]) -> list[_Planes]:
        by_view, start = [], time.perf_counter()
        for (backend, _), inputs in zip(self._views, zip(*frames, strict=True), strict=True):
            batch = np.stack(inputs)
            scores = backend(batch)
            if self.tta:
                # Mirroring the grid, not the frame, is undone exactly even for a lopsided bird's-eye view.
                mirrored = backend(np.ascontiguousarray(batch[:, :, ::-1]))
                scores = (scores + mirrored[:, backend.card.classes.mirror_order, :, ::-1]) / 2
            by_view.append(np.ascontiguousarray(scores))
        self._seconds += time.perf_counter() - start
        self._frames += len(frames)
        return [list(scores) for scores in zip(*by_view, strict=True)]

    def _merge(self, frame: _Prepared, scores: _Planes) -> Prediction:
        views = [
            (geometry, planes)
            for geometry, votes, planes in zip(frame.geometries, self._votes, scores, strict=True)
            for _ in range(votes)
        ]
        return Prediction.from_scores(frame.image, views, self.backends[0].card, self.ruler)


def _scaled(geometry: Geometry, scale: float) -> Geometry:
    if scale == 1:
        return geometry
    width, height = (max(16, round(side * scale / 8) * 8) for side in geometry.size)
    return geometry.resized((width, height))
