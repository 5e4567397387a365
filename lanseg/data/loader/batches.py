"""Batches of images and labels, read ahead by a bounded pool of threads."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanseg.config.schema import AugmentConfig
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.augment import Changes, augment, draw_changes, pack_patches, unpack_patches
from lanseg.data.loader.cache import Pack, SampleCache
from lanseg.data.loader.compact import CompactBatch, Runs, collate, pack_runs, unpack_runs
from lanseg.geometry import Geometry
from lanseg.system.pool import ordered_map


class Batch(NamedTuple):
    images: np.ndarray
    """uint8 RGB, N×H×W×3."""
    labels: np.ndarray
    """uint8, N×C×H×W: the fraction (0–255) of each pixel that each class covers. The rest, up to 255, is ignored."""


def _new_bytes(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.uint8)


@dataclass(frozen=True)
class Stream:
    """A stream of samples. Each sample and its augmentation depend only on its position and the first five fields."""

    dataset: Dataset
    sample_at: Callable[[int], Sample]
    geometry: Geometry
    augmentation: AugmentConfig
    seed: int
    workers: int = 0
    ahead: int | None = None
    """The most samples that are read before they are asked for."""
    cache: bool = True
    notify: Callable[[str], None] = warnings.warn
    allocate: Callable[[tuple[int, ...]], np.ndarray] = _new_bytes
    """Allocates a uint8 array for the reader to fill. It is called in the thread that asks for batches."""

    def batches(self, positions: Iterable[Sequence[int]]) -> Generator[Batch, None, None]:
        """Yield a batch for each group of positions."""
        order, size = self.dataset.classes.mirror_order, self.geometry.size

        def fill(packed: memoryview, changes: Changes, image: np.ndarray, labels: np.ndarray) -> None:
            labels[...] = 0
            augment(unpack_patches(packed, size), changes, order, image, labels)

        for arrays, _ in self._read(positions, pack_patches, fill, (*size[::-1], 3), (len(order), *size[::-1])):
            yield Batch(*arrays)

    def compact_batches(self, positions: Iterable[Sequence[int]]) -> Generator[CompactBatch, None, None]:
        """As `batches`, with the augmentation left for the device to do."""
        order, size = self.dataset.classes.mirror_order, self.geometry.size

        def fill(packed: memoryview, changes: Changes, image: np.ndarray) -> tuple[Runs, Changes]:
            image[...], runs = unpack_runs(packed, size, order if changes.mirrored else range(len(order)))
            return runs, changes

        for [images], rows in self._read(positions, pack_runs, fill, (*size[::-1], 3)):
            yield collate(images, rows, len(order))

    def _read(
        self, positions: Iterable[Sequence[int]], pack: Pack, fill: Callable[..., Any], *shapes: tuple[int, ...]
    ) -> Iterator[tuple[list[np.ndarray], list[Any]]]:
        """Yield each batch's arrays, one of N×shape for each of `shapes`, and the results of `fill` for its samples."""
        samples = SampleCache(pack, self.dataset, self.geometry, self.cache, self.notify)

        def slots() -> Iterator[tuple[list[np.ndarray], int, int, Sample]]:
            for group in positions:
                arrays = [self.allocate((len(group), *shape)) for shape in shapes]
                yield from ((arrays, row, position, self.sample_at(position)) for row, position in enumerate(group))

        def load(slot: tuple[list[np.ndarray], int, int, Sample]) -> tuple[list[np.ndarray], Any]:
            arrays, row, position, sample = slot
            changes = draw_changes(
                self.augmentation, self.geometry.size, np.random.default_rng([self.seed, 1, position])
            )
            return arrays, fill(samples.load(sample), changes, *(array[row] for array in arrays))

        rows = []
        with contextlib.closing(ordered_map(load, slots(), self.workers, self.ahead)) as filled:
            for arrays, result in filled:
                rows.append(result)
                if len(rows) == len(arrays[0]):
                    yield arrays, rows
                    rows = []


# The endless order of samples: a function of the seed and the position, and of nothing else


class Sampler:
    """The sample at each position. Each pass is a new shuffle with sample i `repeats[i]` times, randomly rounded."""

    def __init__(self, repeats: np.ndarray, seed: int) -> None:
        self._ends = np.cumsum(repeats, dtype=np.float64)
        self._seed = seed
        self.pass_length = round(float(self._ends[-1]))
        self._order = functools.lru_cache(maxsize=2)(self._shuffle)

    def __getitem__(self, position: int) -> int:
        number, offset = divmod(position, self.pass_length)
        return int(self._order(number)[offset])

    def _shuffle(self, number: int) -> np.ndarray:
        random = np.random.default_rng([self._seed, 0, number])
        # Evenly spaced picks give every pass the same length, so a position is found without replaying the run.
        picks = (np.arange(self.pass_length) + random.uniform(0.001, 0.999)) * (self._ends[-1] / self.pass_length)
        return random.permutation(np.searchsorted(self._ends, picks, side="right"))


def repeat_factors(class_presence: np.ndarray, threshold: float) -> np.ndarray:
    """Repeat-factor sampling (arXiv 1908.03195): the square root of `threshold` over the rarest class's frequency."""
    frequency = np.maximum(class_presence.mean(axis=0), 1e-12)
    factors = np.ones(len(class_presence))
    for present, factor in zip(class_presence.T, np.sqrt(threshold / frequency), strict=True):
        factors[present] = np.maximum(factors[present], factor)
    return factors


def balanced(repeats: np.ndarray, set_of: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """Scale each set's `repeats` so that its part of a pass follows its weight and not its size."""
    totals = np.bincount(set_of, repeats, len(weights))
    wanted = np.where(totals > 0, weights, 0.0)
    return repeats * ((wanted / wanted.sum() * totals.sum())[set_of] / totals[set_of])
