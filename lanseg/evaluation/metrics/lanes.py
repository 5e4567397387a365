"""A labelled frame, and the matching of its predicted lanes to its true ones. Every metric starts from these."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.formats.culane import FRAME_SIZE, LINE_WIDTH
from lanseg.geometry import size_of
from lanseg.lanes import find_lanes
from lanseg.predict.prediction import Prediction
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of

_MATCH_IOU = 0.5


class Renumbering(NamedTuple):
    """Tables of 256 bytes, from the data's and the model's class numbers to those that are scored."""

    truth: np.ndarray
    predicted: np.ndarray


@dataclass(eq=False)
class LabelledFrame:
    dataset: Dataset
    sample: Sample
    prediction: Prediction
    renumbering: Renumbering | None = None
    _label: np.ndarray | None = None

    @property
    def label(self) -> np.ndarray:
        """The mask in the data's own classes. It is read on first use, because lanes are often scored without it."""
        if self._label is None:
            self._label = self.dataset.read_label(self.sample, self.prediction.frame)
        return self._label

    @property
    def truth(self) -> np.ndarray:
        """The true mask. Like `mask`, the predicted one, it is in the classes that are scored."""
        return cv2.LUT(self.label, self.renumbering.truth) if self.renumbering else self.label

    @property
    def mask(self) -> np.ndarray:
        return cv2.LUT(self.prediction.mask, self.renumbering.predicted) if self.renumbering else self.prediction.mask


class Result(NamedTuple):
    scores: dict[str, Any]
    notes: Sequence[str] = ()
    """For the user: why the scores may be lower than expected."""


def lane_scores(counts: np.ndarray) -> dict[str, Any]:
    """Precision, recall and F1, from the numbers of true positives, false positives and false negatives."""
    tp, fp, fn = counts.tolist()
    fractions = {"precision": tp / max(tp + fp, 1), "recall": tp / max(tp + fn, 1)}
    return {"tp": tp, "fp": fp, "fn": fn, **fractions, "f1": 2 * tp / max(2 * tp + fp + fn, 1)}


def count_matches(
    truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], draw: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    hits = len(match(truth, predicted, draw))
    return np.array([hits, len(predicted) - hits, len(truth) - hits])


def notes_on_missing(missing: Collection[str], images: int, truth: Path, pred: Path) -> list[str]:
    """A note on the images that have no prediction file. Raises if none has one."""
    if len(missing) == images:
        raise LansegError(
            f"{pred} has a prediction for none of the {images:,} images, such as {min(missing)}. "
            f"Its files need the same names and sub-folders as those in {truth}."
        )
    note = f"{len(missing):,} of {images:,} images have no prediction file, and count as having no lanes"
    return [f"{note}: {some_of(sorted(missing))}."] if missing else []


def match(
    truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], draw: Callable[[np.ndarray], np.ndarray]
) -> dict[int, int]:
    """Match predicted lanes to true ones, and return {predicted index: true index}. `draw` gives a lane's mask.

    Lanes are paired one to one for the largest total IoU of their masks, and a pair counts if its IoU is over 0.5.
    """
    from scipy.optimize import linear_sum_assignment

    if not (len(truth) and len(predicted)):
        return {}
    guesses = [np.flatnonzero(draw(points).view(bool)) for points in predicted]
    iou = np.zeros((len(truth), len(guesses)))
    for row, points in zip(iou, truth, strict=True):
        lane = draw(points).ravel()
        shared = np.array([np.count_nonzero(lane[guess]) for guess in guesses])
        row[:] = shared / np.maximum(np.count_nonzero(lane) + np.array(list(map(len, guesses))) - shared, 1)
    pairs = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
    return {int(column): int(row) for row, column in pairs if iou[row, column] > _MATCH_IOU}


class SortedLanes(NamedTuple):
    """The points of the true positives, false positives and false negatives."""

    found: list[np.ndarray]
    false: list[np.ndarray]
    missed: list[np.ndarray]


def sort_lanes(frame: LabelledFrame, whole_lanes: bool = False) -> SortedLanes:
    """Sort lanes into found, false and missed by CULane's rule, with the frame scaled to CULane's width.

    A label with no lines is traced from its mask. `whole_lanes` says that the mask runs through the gaps in the paint.
    """
    truth = frame.dataset.lanes(frame.sample)
    if truth is None:
        truth = [lane.points for lane in find_lanes(frame.label, frame.dataset.classes, whole_lanes).lanes]
    predicted = [lane.points for lane in frame.prediction.lanes]
    width, height = frame.prediction.frame
    scale = FRAME_SIZE[0] / width

    def draw(points: np.ndarray) -> np.ndarray:
        # With straight segments, as in training. CULane's spline would swing wide of a line strip's corners.
        canvas = np.zeros((max(round(height * scale), 1), FRAME_SIZE[0]), np.uint8)
        return cv2.polylines(canvas, [np.rint(points * scale - 0.5).astype(np.int32)], False, 1, LINE_WIDTH)

    hits = match(truth, predicted, draw)
    return SortedLanes(
        [predicted[index] for index in hits],
        [each for index, each in enumerate(predicted) if index not in hits and not _is_ignored(each, frame.label)],
        [each for index, each in enumerate(truth) if index not in hits.values()],
    )


def _is_ignored(points: np.ndarray, truth: np.ndarray) -> bool:
    """Whether a lane lies mostly on ignored pixels, where it cannot be called false."""
    columns, rows = np.clip(points, 0, np.subtract(size_of(truth), 1)).astype(int).T
    return bool(np.mean(truth[rows, columns] == IGNORE) > 0.5)
