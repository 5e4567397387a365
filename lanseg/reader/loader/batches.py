"""Batches of images and labels, read ahead by a bounded pool of threads."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanseg.config.schema import AugmentConfig
from lanseg.geometry import Geometry
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.loader.augment import augment
from lanseg.reader.loader.cache import SampleCache
from lanseg.system.pool import ordered_map


class Batch(NamedTuple):
    images: np.ndarray
    """uint8 RGB, N×H×W×3."""
    labels: np.ndarray
    """uint8, N×C×H×W: the share (0–255) of each pixel that each class covers. What is missing from 255 is ignored."""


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
    ) -> Generator[Batch, None, None]:
        """One batch for each group of positions, with at most `ahead` samples read before they are asked for."""
        samples = SampleCache(self.dataset, self.geometry, cache, notify)
        mirror_order = self.dataset.classes.mirror_order
        width, height = self.geometry.size

        def slots() -> Iterator[tuple[Batch, int, int, Sample]]:
            for group in positions:
                images = np.empty((len(group), height, width, 3), np.uint8)
                batch = Batch(images, np.empty((len(group), len(mirror_order), height, width), np.uint8))
                for row, position in enumerate(group):
                    yield batch, row, position, self.sample_at(position)

        def fill(slot: tuple[Batch, int, int, Sample]) -> Batch | None:
            batch, row, position, sample = slot
            random = np.random.default_rng([self.seed, 1, position])
            batch.labels[row] = 0
            augment(samples.load(sample), self.augmentation, mirror_order, random, batch.images[row], batch.labels[row])
            return batch if row == len(batch.images) - 1 else None

        with contextlib.closing(ordered_map(fill, slots(), workers, ahead)) as filled:
            yield from (batch for batch in filled if batch is not None)
