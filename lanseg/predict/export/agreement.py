"""Compares two forms of one model, such as a checkpoint and its export."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lanseg.geometry import size_of, source_mask
from lanseg.predict.backends import Backend

MAX_DIFFERENCE = 0.005
MIN_LANE_IOU = 0.995
_ROUNDING = 1e-5
_BATCH = 2  # With an odd number of frames, two batch sizes are tried.


@dataclass(frozen=True)
class Agreement:
    difference: float
    """The largest difference between two probabilities. It tells models apart even where both masks are empty."""
    lane_iou: float | None
    """Of the pixels that either calls a marking, the share that both give the same class. None with no such pixel."""

    @property
    def holds(self) -> bool:
        # A few lane pixels can flip on an exact tie, which says nothing against the export.
        masks_agree = self.lane_iou is None or self.lane_iou >= MIN_LANE_IOU or self.difference <= _ROUNDING
        return self.difference <= MAX_DIFFERENCE and masks_agree

    def __str__(self) -> str:
        masks = "neither finds a marking" if self.lane_iou is None else f"lane IoU {self.lane_iou:.4f}"
        return f"{masks}, probabilities within {self.difference:.1e}"


def compare(reference: Backend, other: Backend, frames: Iterable[np.ndarray]) -> Agreement:
    geometry, frames = reference.card.geometry, iter(frames)
    differences, same, either = [], 0, 0
    while batch := list(itertools.islice(frames, _BATCH)):
        inputs = np.stack([geometry.to_network(frame) for frame in batch])
        for frame, *scores in zip(batch, reference(inputs), other(inputs), strict=True):
            differences.append(np.abs(scores[0] - scores[1]).max())
            first, second = (source_mask([(geometry, each)], size_of(frame))[0] for each in scores)
            same += int(np.count_nonzero((first == second) & (first > 0)))
            either += int(np.count_nonzero(first | second))
    return Agreement(float(np.max(differences)), same / either if either else None)
