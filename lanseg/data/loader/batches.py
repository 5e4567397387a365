"""Batches of images and labels, read ahead by a bounded pool of threads."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanseg.config.schema import AugmentConfig
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.augment import Changes, augment, draw_changes, pack_patches, unpack_patches
from lanseg.data.loader.cache import SampleCache
from lanseg.data.loader.compact import CompactBatch, Runs, collate, pack_runs, unpack_runs
from lanseg.geometry import Geometry
from lanseg.system.pool import ordered_map

Allocate = Callable[[tuple[int, ...]], np.ndarray]
"""Gives bytes of that shape for the reader to fill. It is called in the thread that asks for batches."""


class Batch(NamedTuple):
    images: np.ndarray
    """uint8 RGB, N×H×W×3."""
    labels: np.ndarray
    """uint8, N×C×H×W: the fraction (0–255) of each pixel that each class covers. The rest, up to 255, is ignored."""


def _new_bytes(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.uint8)


@dataclass(frozen=True)
class Stream:
    """The sample at each position, and its augmentation, depend only on these fields and the position."""

    dataset: Dataset
    sample_at: Callable[[int], Sample]
    geometry: Geometry
    augmentation: AugmentConfig
    seed: int

    def batches(
        self,
        positions: Iterable[Sequence[int]],
        *,
        workers: int,
        ahead: int,
        cache: bool = True,
        notify: Callable[[str], None] = warnings.warn,
        allocate: Allocate = _new_bytes,
    ) -> Generator[Batch, None, None]:
        """One batch for each group of positions, with at most `ahead` samples read before they are asked for."""
        samples = SampleCache(pack_patches, self.dataset, self.geometry, cache, notify)
        mirror_order = self.dataset.classes.mirror_order
        width, height = self.geometry.size

        def slots() -> Iterator[tuple[Batch, int, int, Sample]]:
            for group in positions:
                images = allocate((len(group), height, width, 3))
                batch = Batch(images, allocate((len(group), len(mirror_order), height, width)))
                for row, position in enumerate(group):
                    yield batch, row, position, self.sample_at(position)

        def fill(slot: tuple[Batch, int, int, Sample]) -> Batch | None:
            batch, row, position, sample = slot
            batch.labels[row] = 0
            on_grid = unpack_patches(samples.load(sample), self.geometry.size)
            augment(on_grid, self._changes_at(position), mirror_order, batch.images[row], batch.labels[row])
            return batch if row == len(batch.images) - 1 else None

        with contextlib.closing(ordered_map(fill, slots(), workers, ahead)) as filled:
            yield from (batch for batch in filled if batch is not None)

    def compact_batches(
        self,
        positions: Iterable[Sequence[int]],
        *,
        workers: int,
        ahead: int,
        cache: bool = True,
        notify: Callable[[str], None] = warnings.warn,
        allocate: Allocate = _new_bytes,
    ) -> Generator[CompactBatch, None, None]:
        """As `batches`, with the augmentation left for the device to do."""
        samples = SampleCache(pack_runs, self.dataset, self.geometry, cache, notify)
        mirror_order = self.dataset.classes.mirror_order
        width, height = self.geometry.size

        def slots() -> Iterator[tuple[np.ndarray, int, int, Sample]]:
            for group in positions:
                images = allocate((len(group), height, width, 3))
                for row, position in enumerate(group):
                    yield images, row, position, self.sample_at(position)

        def fill(slot: tuple[np.ndarray, int, int, Sample]) -> tuple[np.ndarray, Runs, Changes]:
            images, row, position, sample = slot
            changes = self._changes_at(position)
            order = mirror_order if changes.mirrored else range(len(mirror_order))
            images[row], runs = unpack_runs(samples.load(sample), self.geometry.size, order)
            return images, runs, changes

        rows: list[tuple[Runs, Changes]] = []
        with contextlib.closing(ordered_map(fill, slots(), workers, ahead)) as filled:
            for images, runs, changes in filled:
                rows.append((runs, changes))
                if len(rows) == len(images):
                    yield collate(images, rows, len(mirror_order))
                    rows = []

    def _changes_at(self, position: int) -> Changes:
        return draw_changes(self.augmentation, self.geometry.size, np.random.default_rng([self.seed, 1, position]))


# The endless order of samples: a function of the seed and the position, and of nothing else


class Sampler:
    """Each pass is a new shuffle in which sample i comes `repeats[i]` times, rounded up or down at random."""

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
    return repeats * (wanted / wanted.sum() * totals.sum())[set_of] / totals[set_of]
