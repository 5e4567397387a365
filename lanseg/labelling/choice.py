"""The rule that picks frames: each stands for many uncertain frames that no other pick resembles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np

from lanseg.predict.prediction import Prediction

THUMBNAIL = (16, 12)
SAME = 1.0
"""Thumbnails that differ by less, in root-mean-square levels, show one frame. Saving it again moves it by half that."""
MAX_POOL = 2000

_LEAST_PAINT = 0.01
"""As a fraction of the pixels. It keeps a speck on a bare road from looking like a frame that is all wrong."""
_LEAST_WEIGHT = 0.05
"""A model can be confident and wrong, as at night when it has only seen day."""

Place = TypeVar("Place")


@dataclass(frozen=True, eq=False)
class Candidate(Generic[Place]):
    place: Place
    """Where to find the frame again."""
    thumbnail: np.ndarray
    uncertainty: float
    fingerprint: np.ndarray | None = None


def thumbnail_of(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()


def uncertainty_of(prediction: Prediction) -> float:
    """From 0 to 1: about the IoU that the model itself expects to lose on this frame."""
    mask, confidence = prediction.mask[::2, ::2], prediction.confidence[::2, ::2]
    is_seen = confidence > 0
    wrong = np.maximum(1 - confidence[is_seen], 0)
    union = np.count_nonzero(mask) + wrong[mask[is_seen] == 0].sum()
    return float(wrong.sum() / (union + _LEAST_PAINT * max(len(wrong), 1)))


class Pool(Generic[Place]):
    """At most `limit` candidates of a stream of any length: the most uncertain of each of its equal stretches."""

    def __init__(self, limit: int = MAX_POOL) -> None:
        self.candidates: list[Candidate[Place]] = []
        self.seen, self._stretch, self._limit = 0, 1, limit

    def add(self, candidate: Candidate[Place]) -> None:
        kept = self.candidates
        if self.seen == self._limit * self._stretch:
            kept[:] = [_most_uncertain(kept[start : start + 2]) for start in range(0, len(kept), 2)]
            self._stretch *= 2
        kept.append(_most_uncertain([kept.pop(), candidate]) if self.seen % self._stretch else candidate)
        self.seen += 1


def _most_uncertain(candidates: Sequence[Candidate[Place]]) -> Candidate[Place]:
    return max(candidates, key=lambda candidate: candidate.uncertainty)


def choose(
    candidates: Sequence[Candidate[Place]], count: int, labelled: Sequence[np.ndarray] = ()
) -> list[Candidate[Place]]:
    """Up to `count`, the most useful first. None repeats another, or one of the `labelled` thumbnails.

    This is greedy facility location. Taking the farthest frame instead would fill the set with glare and tunnels.
    """
    if not candidates:
        return []
    thumbnails = np.array([each.thumbnail for each in candidates])
    weights = np.array([each.uncertainty for each in candidates]) + _LEAST_WEIGHT
    between = _distances(thumbnails, thumbnails)
    nearest = np.full(len(candidates), between.max() + SAME)
    for start in range(0, len(labelled), MAX_POOL):
        nearest = np.minimum(nearest, _distances(np.array(labelled[start : start + MAX_POOL]), thumbnails).min(axis=0))
    chosen: list[Candidate[Place]] = []
    while len(chosen) < count and (is_new := nearest >= SAME).any():
        gains = np.maximum(nearest - between, 0) @ weights
        best = int(np.where(is_new, gains * weights, -1).argmax())
        chosen.append(candidates[best])
        nearest = np.minimum(nearest, between[best])
    return chosen


def _distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows, columns = rows.astype(np.float64), columns.astype(np.float64)
    squares = (rows**2).sum(axis=1)[:, None] + (columns**2).sum(axis=1) - 2 * rows @ columns.T
    return np.sqrt(squares / rows.shape[1])
