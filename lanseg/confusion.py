"""Intersection over union, from one confusion matrix for a whole set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from lanseg.classes import IGNORE


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Pixel counts, with the true class by row and the predicted one by column. IGNORE in the truth is left out."""
    counts = count_pairs(truth, predicted)
    counts[IGNORE] = 0
    confusion = counts[:class_count, :class_count].copy()
    if stray := counts.sum() - confusion.sum():
        raise ValueError(f"{stray} pixels hold a value outside the {class_count} classes")
    return confusion


def count_pairs(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The 256×256 confusion matrix of two uint8 masks."""
    if truth.shape != predicted.shape:
        raise ValueError(f"masks of shapes {truth.shape} and {predicted.shape} cannot be compared")
    truth, predicted = (mask.astype(np.uint8, casting="safe", copy=False).ravel() for mask in (truth, predicted))
    # Masks are long runs of one value, so counting runs is many times faster than counting pixels.
    is_start = np.ones(truth.size, bool)
    np.not_equal(truth[1:], truth[:-1], out=is_start[1:])
    is_start[1:] |= predicted[1:] != predicted[:-1]
    starts = np.flatnonzero(is_start)
    pairs = truth[starts].astype(np.intp) * 256 + predicted[starts]
    return np.bincount(pairs, np.diff(starts, append=truth.size), 256 * 256).astype(np.int64).reshape(256, 256)


@dataclass(frozen=True, eq=False)
class PixelScores:
    """IoU scores. Class 0 is the background. Columns past the last name are unclassified predictions (misses)."""

    confusion: np.ndarray
    names: Sequence[str]

    @property
    def iou(self) -> dict[str, float | None]:
        """The IoU of each class. None for a class that is in neither the truth nor the prediction."""
        hits = self.confusion.diagonal()
        unions = self.confusion.sum(axis=1) + self._predicted - hits
        return {
            name: float(hit / union) if union else None
            for name, hit, union in zip(self.names, hits, unions, strict=True)
        }

    @property
    def miou(self) -> float:
        return _mean_of_present(list(self.iou.values()))

    @property
    def foreground_miou(self) -> float:
        return _mean_of_present(list(self.iou.values())[1:])

    @property
    def predicted_pixels(self) -> dict[str, int]:
        return dict(zip(self.names, self._predicted.tolist(), strict=True))

    @property
    def _predicted(self) -> np.ndarray:
        return self.confusion.sum(axis=0)[: len(self.names)]

    def as_json(self) -> dict[str, Any]:
        return {
            "miou": self.miou,
            "foreground_miou": self.foreground_miou,
            "iou": self.iou,
            "predicted_pixels": self.predicted_pixels,
        }


def _mean_of_present(scores: Sequence[float | None]) -> float:
    return fmean([score for score in scores if score is not None] or [0.0])


# Scores as sums over frames, so that any group of frames can be scored


def score_of(tallies: np.ndarray) -> np.ndarray:
    """The mean of the (numerator, denominator) pairs along the last axis. NaN if every denominator is 0."""
    parts, wholes = tallies[..., ::2], tallies[..., 1::2]
    present = (wholes > 0).sum(axis=-1)
    return np.where(present, (parts / np.maximum(wholes, 1)).sum(axis=-1) / np.maximum(present, 1), np.nan)


def summed(groups: Sequence[str], values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct groups, and the sum of each one's rows of `values`."""
    numbers: dict[str, int] = {}
    members = [numbers.setdefault(group, len(numbers)) for group in groups]
    sums = np.zeros((len(numbers), *values.shape[1:]), values.dtype)
    np.add.at(sums, members, values)
    return list(numbers), sums
