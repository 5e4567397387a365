"""The endless order of samples: a function of the seed and the position, and of nothing else."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np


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
