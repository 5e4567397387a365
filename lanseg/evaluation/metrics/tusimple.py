"""TuSimple's official score."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.data.dataset import Sample
from lanseg.data.formats.tusimple import ABSENT, Record, at_rows, read_records
from lanseg.evaluation.metrics.lanes import LabelledFrame, Result
from lanseg.predict.submissions import submitted_lanes
from lanseg.system.errors import LansegError

_TOLERANCE = 20
_MATCH_ACCURACY = 0.85
_COUNTED_LANES = 4
_SURPLUS_LANES = 2
_MAX_RUN_TIME = 200


class ImageScore(NamedTuple):
    accuracy: float
    fp: float
    fn: float


def has_label(sample: Sample) -> bool:
    return isinstance(sample.shapes, Record)


def count(frame: LabelledFrame) -> np.ndarray:
    """One frame's counts, without the limit on run time, so that the score does not depend on the machine."""
    truth, prediction = frame.sample.shapes, frame.prediction
    lanes = at_rows(submitted_lanes(prediction, truth.raw_file), truth.h_samples, prediction.frame[0])
    return _count(truth, replace(truth, lanes=lanes, run_time=0))


def _count(truth: Record, predicted: Record) -> np.ndarray:
    """One image's scores and counters. The scores are Fractions, so their sum does not depend on the order."""
    scores = map(Fraction, score_image(truth, predicted))
    return np.array([*scores, 1, _is_late(predicted), _has_surplus(truth, predicted), len(predicted.lanes)], object)


def result(counts: np.ndarray) -> Result:
    *sums, images, late, crowded, lanes = counts
    causes = {f"a run_time over {_MAX_RUN_TIME} ms": late, f"more than {_SURPLUS_LANES} surplus lanes": crowded}
    notes = [
        f"{each:d} of {images} images score 0 by TuSimple's rule, for {why}." for why, each in causes.items() if each
    ]
    scores = {key: float(total) / images for key, total in zip(ImageScore._fields, sums, strict=True)}
    return Result(scores, notes if lanes else [*notes, "No image has a predicted lane."])


def score_image(truth: Record, predicted: Record) -> ImageScore:
    if _is_late(predicted) or _has_surplus(truth, predicted):
        return ImageScore(0.0, 0.0, 1.0)
    rows = np.array(truth.h_samples, float)
    guesses = _with_absent_far_away(np.array(predicted.lanes, float).reshape(len(predicted.lanes), len(rows)))
    best = []
    for lane in np.array(truth.lanes, float):
        is_close = np.abs(guesses - _with_absent_far_away(lane)) < _tolerance(lane, rows)
        best.append(float(is_close.sum(axis=1).max(initial=0) / len(rows)))
    matches = sum(accuracy >= _MATCH_ACCURACY for accuracy in best)
    total, misses, counted = sum(best), len(best) - matches, max(len(best), 1)
    # TuSimple has five lanes only during a lane change, and then drops the worst. With more than five, which only a
    # user's own data has, its formula would exceed 1, so every lane counts.
    if len(best) == _COUNTED_LANES + 1:
        total, misses, counted = total - min(best), max(misses - 1, 0), _COUNTED_LANES
    false_fraction = (len(guesses) - matches) / len(guesses) if len(guesses) else 0.0
    return ImageScore(total / counted, false_fraction, misses / counted)


def score_files(truth: Path, pred: Path) -> Result:
    truths, predictions = _by_name(truth), _by_name(pred)
    if not any(record.lanes for record in truths.values()):
        raise LansegError(f"{truth} has no lanes. Give a label file, such as test_label.json, not the list of tasks.")
    for records, others, path, other_path in ((truths, predictions, truth, pred), (predictions, truths, pred, truth)):
        if alone := [record for name, record in records.items() if name not in others]:
            raise LansegError(
                f"{other_path} lacks {len(alone)} of the {len(records)} images in {path}, first {alone[0].raw_file!r} "
                f"(line {alone[0].line}). Both files need the same raw_file names."
            )
    for name, record in truths.items():
        _check_same_rows(record, predictions[name], truth, pred)
    return result(np.sum([_count(record, predictions[name]) for name, record in truths.items()], axis=0))


def _is_late(predicted: Record) -> bool:
    return predicted.run_time > _MAX_RUN_TIME


def _has_surplus(truth: Record, predicted: Record) -> bool:
    return len(predicted.lanes) > len(truth.lanes) + _SURPLUS_LANES


def _with_absent_far_away(columns: np.ndarray) -> np.ndarray:
    return np.where(columns >= 0, columns, -100)


def _tolerance(lane: np.ndarray, rows: np.ndarray) -> float:
    x, y = lane[lane >= 0], rows[lane >= 0]
    if len(x) < 2 or np.ptp(y) == 0:
        return _TOLERANCE
    x, y = x - x.mean(), y - y.mean()
    return _TOLERANCE / np.cos(np.arctan(x @ y / (y @ y)))


def _check_same_rows(truth: Record, predicted: Record, truth_path: Path, pred_path: Path) -> None:
    here, there = f"{pred_path}, line {predicted.line}", f"{truth_path}, line {truth.line}"
    if truth.lanes and not truth.h_samples:
        raise LansegError(f"{there} has no h_samples, which the truth needs. Are truth and prediction swapped?")
    if predicted.lanes and len(predicted.lanes[0]) != len(truth.h_samples):
        raise LansegError(
            f"{here} has lanes of {len(predicted.lanes[0])} values, but {there} has {len(truth.h_samples)} h_samples. "
            f"Give one x for each, and {ABSENT} where the lane is absent."
        )
    if predicted.lanes and predicted.h_samples not in ([], truth.h_samples):
        raise LansegError(f"{here} has other h_samples than {there}. Predict at the truth's rows.")


def _by_name(path: Path) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for record in read_records(path):
        if (first := records.setdefault(record.raw_file, record)) is not record:
            raise LansegError(f"{path} has {record.raw_file!r} on lines {first.line} and {record.line}. Keep one.")
    if not records:
        raise LansegError(f"{path} is empty. It needs one JSON object for each image.")
    return records
