"""Takes frames through one or more models, in one or more views each, and back to the source frame."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from lanseg.geometry import Geometry, size_of, source_mask
from lanseg.predict.backends import Backend
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores

TTA_SCALES = (1.0, 0.75, 1.25)
_MAX_WORKERS = 6
_MAX_BATCH = 16
# A CPU gains from a batch only while it stays in the cache.
_BATCH_PIXELS = {"cpu": 1 << 17, "gpu": 1 << 22}

Item = TypeVar("Item")
Result = TypeVar("Result")
_Planes = list[np.ndarray]
"""One array for each view of a frame."""


class Ensemble:
    def __init__(self, backends: Sequence[Backend], tta: bool = False, names: Sequence[object] = ()) -> None:
        """`names` are what errors call the backends."""
        if not backends:
            raise LansegError("Give at least one model: a run folder, a checkpoint or an export.")
        self.backends, self.tta = tuple(backends), tta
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

    def predict(self, image: np.ndarray) -> Prediction:
        return self._merge(image, self._scores([self._inputs(image)])[0])

    def run(
        self,
        items: Iterable[Item],
        read: Callable[[Item], np.ndarray | None],
        use: Callable[[Item, Prediction], Result],
        *,
        batch_size: int | None = None,
        smoothing: float = 0.0,
    ) -> Iterator[Result]:
        """Yield `use(item, prediction)` in order, leaving out the items that `read` gives None for.

        `read` and `use` run in worker threads and the networks in the caller's, with a few frames in memory at once.
        `smoothing` is the share of each frame's scores that comes from the frames before it.
        """

        def prepare(item: Item) -> tuple[Item, np.ndarray, _Planes] | None:
            image = read(item)
            return None if image is None else (item, image, self._inputs(image))

        def score() -> Iterator[tuple[Item, np.ndarray, _Planes]]:
            prepared = filter(None, ordered_map(prepare, items, workers, workers))
            before = None
            while batch := list(itertools.islice(prepared, batch_size or self.batch_size)):
                for (item, image, _), scores in zip(batch, self._scores([each[2] for each in batch]), strict=True):
                    if smoothing and before:
                        scores = [new + smoothing * (old - new) for old, new in zip(before, scores, strict=True)]
                    before = scores
                    yield item, image, scores

        workers = min(usable_cores(), _MAX_WORKERS)
        return ordered_map(lambda scored: use(scored[0], self._merge(*scored[1:])), score(), workers, workers)

    def _inputs(self, image: np.ndarray) -> _Planes:
        return [geometry.to_network(image) for _, geometry in self._views]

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

    def _merge(self, image: np.ndarray, scores: _Planes) -> Prediction:
        views = [
            (geometry, planes)
            for (_, geometry), votes, planes in zip(self._views, self._votes, scores, strict=True)
            for _ in range(votes)
        ]
        return Prediction(image, *source_mask(views, size_of(image)), self.classes)


def _scaled(geometry: Geometry, scale: float) -> Geometry:
    if scale == 1:
        return geometry
    width, height = (max(16, round(side * scale / 8) * 8) for side in geometry.size)
    return geometry.resized((width, height))
