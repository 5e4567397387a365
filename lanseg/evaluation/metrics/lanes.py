"""Lane precision, recall and F1 for any data set: CULane's rule, on the frame scaled to CULane's width."""

from __future__ import annotations

import numpy as np

from lanseg.annotations.culane import FRAME_SIZE
from lanseg.classes import IGNORE
from lanseg.evaluation.evaluator import LabelledFrame, Result, Scope
from lanseg.evaluation.metrics.culane import Counts, matched, pooled
from lanseg.geometry import size_of
from lanseg.lanes import find_lanes


class LaneEvaluator:
    def __init__(self, scope: Scope | None = None) -> None:
        self.counts = np.zeros(3, np.int64)
        """True positives, false positives and false negatives. Ranks may sum them in place of `merge`."""

    def add(self, frame: LabelledFrame) -> None:
        truth = frame.dataset.lanes(frame.sample)
        if truth is None:
            truth = [lane.points for lane in find_lanes(frame.label, frame.dataset.classes).lanes]
        found = [lane.points for lane in frame.prediction.lanes]
        width, height = size_of(frame.label)
        scale = FRAME_SIZE[0] / width
        canvas = FRAME_SIZE[0], max(round(height * scale), 1)
        hits = matched([each * scale - 0.5 for each in truth], [each * scale - 0.5 for each in found], canvas)
        extra = [each for index, each in enumerate(found) if index not in hits and not _is_ignored(each, frame.label)]
        self.counts += len(hits), len(extra), len(truth) - len(hits)

    def merge(self, other: LaneEvaluator) -> None:
        self.counts += other.counts

    def result(self) -> Result:
        """With no lane in truth or prediction, the three shares are None, as the IoU of an absent class is."""
        scores = pooled([Counts(*self.counts.tolist())])
        if not self.counts.any():
            scores |= dict.fromkeys(("precision", "recall", "f1"))
        return Result({f"lane_{key}": value for key, value in scores.items()})


def _is_ignored(points: np.ndarray, truth: np.ndarray) -> bool:
    """Where the labels say nothing, a lane is not known to be false."""
    columns, rows = np.clip(points, 0, np.subtract(size_of(truth), 1)).astype(int).T
    return bool(np.mean(truth[rows, columns] == IGNORE) > 0.5)
