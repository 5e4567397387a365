"""An evaluator that also keeps a few numbers for each frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanseg.classes import IGNORE
from lanseg.data.dataset import Sample
from lanseg.evaluation.evaluator import LabelledFrame, Result, Scope
from lanseg.evaluation.metrics import GENERAL
from lanseg.evaluation.metrics.by_data import ByData
from lanseg.evaluation.metrics.lanes import LaneEvaluator
from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.evaluation.review.diagnosis import Diagnosis, diagnose
from lanseg.report.panels import Frame

BANDS = 20


class Row(NamedTuple):
    sample: Sample
    tally: np.ndarray
    """Lanes found, extra and missed, then each foreground class's intersection and union. Frames' tallies add up."""
    diagnosis: Diagnosis


def foreground_miou(tallies: np.ndarray) -> np.ndarray:
    """Along the last axis. NaN where nothing is marked on either side, as `lane_f1` is."""
    hits, unions = tallies[..., 3::2], tallies[..., 4::2]
    return _ratio((hits / np.maximum(unions, 1)).sum(axis=-1), (unions > 0).sum(axis=-1))


def lane_f1(tallies: np.ndarray) -> np.ndarray:
    return _ratio(2 * tallies[..., 0], tallies[..., 0] + tallies[..., :3].sum(axis=-1))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


class Review:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.totals = scope, ByData(GENERAL, scope)
        self.rows: list[Row] = []
        self.bands = np.zeros((BANDS, 3), np.int64)
        """For each band of rows, from the top: the marked pixels that are right, true and predicted."""

    def add(self, frame: LabelledFrame) -> None:
        alone = ByData(GENERAL, self.scope)
        alone.add(frame)
        self.totals.merge(alone)
        confusion = alone.member(PixelEvaluator).confusion
        hits = confusion.diagonal()
        by_class = np.column_stack([hits, confusion.sum(axis=0) + confusion.sum(axis=1) - hits])[1:]
        truth, mask = frame.truth, frame.mask
        diagnosis = diagnose(frame.prediction.image, truth, mask, frame.prediction.confidence)
        self.rows.append(Row(frame.sample, np.append(alone.member(LaneEvaluator).counts, by_class), diagnosis))
        pairs = zip(np.array_split(truth, BANDS), np.array_split(mask, BANDS), strict=True)
        for counts, (true, found) in zip(self.bands, pairs, strict=True):
            is_true, is_found = (true > 0) & (true != IGNORE), (found > 0) & (true != IGNORE)
            counts += [np.count_nonzero(each) for each in (is_true & (true == found), is_true, is_found)]

    def merge(self, other: Review) -> None:
        self.totals.merge(other.totals)
        self.rows += other.rows
        self.bands += other.bands

    def result(self) -> Result:
        return self.totals.result()


class Lowest:
    """Keeps pictures of the few frames with the lowest keys, each as one or more models saw it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._kept: dict[tuple[float, str], list[Frame]] = {}

    def offer(self, key: float, views: Sequence[tuple[LabelledFrame, Review]]) -> None:
        """Each review holds that frame alone."""
        name = views[0][0].sample.name
        if len(self._kept) == self._count:
            if (key, name) > (highest := max(self._kept)):
                return
            del self._kept[highest]
        self._kept[key, name] = [
            Frame(name, frame.prediction.image, frame.truth, frame.mask, review.rows[0].diagnosis.score()).fitted()
            for frame, review in views
        ]

    def frames(self) -> list[list[Frame]]:
        return [self._kept[key] for key in sorted(self._kept)]
