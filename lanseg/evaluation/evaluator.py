"""The evaluator of validation, `eval` and `compare`. It scores in the source frame.

Each frame gives counts that add up exactly, so the scores do not depend on how frames are shared among processes.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.config.schema import TrainConfig
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.dataset import Dataset, Sample, evenly
from lanseg.evaluation.metrics import BENCHMARKS
from lanseg.evaluation.metrics.lanes import LabelledFrame, Renumbering, Result, lane_scores, sort_lanes
from lanseg.media.images import read_image
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.report.diagnosis import Diagnosis, diagnose
from lanseg.report.history import OFFICIAL_SCORES
from lanseg.report.panels import Frame
from lanseg.system.errors import LansegError

BANDS = 20
_PROBED_LABELS = 24
_MUCH_HIDDEN = 0.01

Used = TypeVar("Used")


@dataclass
class Counts:
    """The counts that scores are computed from, for one frame or summed over many."""

    confusion: np.ndarray
    lanes: np.ndarray
    """True positives, false positives and false negatives."""
    hidden: np.ndarray
    """The number of labelled pixels outside the model's crop, and of all labelled pixels."""
    bands: np.ndarray
    """For each band of rows, from the top: the foreground pixels that are correct, labelled and predicted."""
    official: Any = 0
    """The benchmark's own counts, from its `count` function."""
    diagnosis: Diagnosis | None = None
    """Only for a single frame."""

    def add(self, other: Counts) -> None:
        self.confusion += other.confusion
        self.lanes += other.lanes
        self.hidden += other.hidden
        self.bands += other.bands
        self.official += other.official


@dataclass(frozen=True)
class Evaluator:
    """Measures each frame. It holds no counts, so threads can share it and processes can copy it."""

    dataset: Dataset
    classes: Classes
    """The classes that are scored. If they are not the data's and the model's, `renumbering` maps to them."""
    renumbering: Renumbering | None = None
    whole_lanes: Sequence[bool] = (False,)
    keep_crop: Sequence[bool] = (True,)
    """For each data set: whether its masks are whole lanes, and whether it is from the model's own camera."""
    pixels: bool = True
    lanes: bool = True
    benchmark: str | None = None
    review: bool = False
    """Also diagnose each frame, and count by height."""

    @classmethod
    def of(cls, dataset: Dataset, samples: Sequence[Sample], **options: Any) -> Evaluator:
        """An evaluator with every score that these samples' labels allow. `options` override its fields."""
        scored = [dataclasses.replace(dataset, train=each, val=(), test=()) for each in _by_set(dataset, samples)]
        found: dict[str, Any] = {
            "classes": dataset.classes,
            "benchmark": lane_benchmark(dataset, samples),
            "whole_lanes": [options.get("pixels", True) and each.whole_lanes for each in scored],
            "keep_crop": [True] * len(scored),
        }
        return cls(_without_samples(dataset), **(found | options))

    def map(
        self, predictor: Predictor, samples: Iterable[Sample], use: Callable[[LabelledFrame], Used]
    ) -> Iterator[Used]:
        """Predict each sample, and yield `use(frame)` in order. `use` runs in worker threads."""
        bit_depth = predictor.metadata.config.data.bit_depth or self.dataset.bit_depth

        def labelled(sample: Sample, prediction: Prediction) -> Used:
            return use(LabelledFrame(self.dataset, sample, prediction, self.renumbering))

        for index, of_set in itertools.groupby(samples, lambda sample: sample.set):
            yield from predictor.map(
                of_set,
                labelled,
                read=lambda sample: read_image(sample.image, bit_depth=bit_depth),
                data=self.dataset.parts[index].path,
                keep_crop=self.keep_crop[index],
                batch_size=1,  # cuDNN picks its algorithm, and so its rounding, by the batch's shape.
            )

    def nothing(self) -> Counts:
        shapes = (len(self.classes),) * 2, (3,), (2,), (BANDS, 3)
        confusion, lanes, hidden, bands = (np.zeros(shape, np.int64) for shape in shapes)
        return Counts(confusion, lanes, hidden, bands)

    def count(self, frame: LabelledFrame) -> Counts:
        counts = self.count_lanes(frame)
        if not self.pixels:
            # A benchmark's score needs no mask, so one that cannot be read must not stop it.
            with contextlib.suppress(LansegError):
                counts.hidden += _hidden(frame.truth, frame.prediction.confidence)
            return counts
        truth, mask, confidence = frame.truth, frame.mask, frame.prediction.confidence
        counts.confusion += confusion_matrix(truth, mask, len(self.classes))
        counts.hidden += _hidden(truth, confidence)
        if self.review:
            counts.diagnosis = diagnose(frame.prediction.image, truth, mask, confidence)
            counts.bands += list(map(_marked, np.array_split(truth, BANDS), np.array_split(mask, BANDS)))
        return counts

    def count_lanes(self, frame: LabelledFrame) -> Counts:
        """Count only the lanes, since training may count the pixels on the GPU."""
        counts = self.nothing()
        if self.lanes:
            counts.lanes += list(map(len, sort_lanes(frame, self.whole_lanes[frame.sample.set])))
        if self.benchmark:
            counts.official = BENCHMARKS[self.benchmark].count(frame)
        return counts

    def picture(self, frame: LabelledFrame) -> Frame:
        lanes = sort_lanes(frame, self.whole_lanes[frame.sample.set])._asdict()
        relative = {kind: [points / frame.prediction.frame for points in each] for kind, each in lanes.items()}
        return Frame(
            frame.sample.name, frame.prediction.image, frame.truth, frame.mask, None, frame.sample.set, relative
        )

    def total(self, parts: Iterable[Counts]) -> Counts:
        total = self.nothing()
        for part in parts:
            total.add(part)
        return total

    def result(self, by_set: Sequence[Counts]) -> Result:
        """The scores of all frames, and of each of several data sets under `by_data`."""
        whole = self._result(self.total(by_set))
        named = zip(self.dataset.sets, by_set, strict=False)
        if not (results := {name: self._result(each) for name, each in named if each.confusion.any()}):
            return whole
        scores = whole.scores | {"by_data": {name: each.scores for name, each in results.items()}}
        return Result(scores, [f"{name}: {note}" for name, each in results.items() for note in each.notes])

    def _result(self, counts: Counts) -> Result:
        scores: dict[str, Any] = {}
        notes: list[str] = []
        if self.pixels:
            scores |= PixelScores(counts.confusion, self.classes.names).as_json()
            if not counts.confusion[:, 1:].any():
                notes.append("The model predicts only background. Train it for longer.")
        if self.lanes:
            lanes = lane_scores(counts.lanes)
            if not counts.lanes.any():  # Undefined, like the IoU of an absent class.
                lanes |= dict.fromkeys(("precision", "recall", "f1"))
            scores |= {f"lane_{key}": value for key, value in lanes.items()}
        if self.benchmark:
            official = BENCHMARKS[self.benchmark].result(counts.official)
            prefix = f"{self.benchmark}_" if self.pixels else ""
            scores |= {prefix + key: value for key, value in official.scores.items()}
            notes += official.notes
        if (hidden := counts.hidden[0] / max(counts.hidden[1], 1)) >= _MUCH_HIDDEN:
            notes.append(
                f"The model's crop hides {hidden:.0%} of the labelled pixels, which count as missed. "
                "To change it, give `lanseg eval` --crop-top or --crop-bottom."
            )
        return Result(scores, notes)


def has_lines(dataset: Dataset, samples: Sequence[Sample]) -> bool:
    """Whether each set's lanes are mostly labelled as lines, and not as masks or polygons. It reads a few labels."""
    sets = filter(None, _by_set(dataset, samples))
    probed = ([dataset.lanes(sample) for sample in evenly(each, _PROBED_LABELS)] for each in sets)
    return all(sum(map(bool, lanes)) > sum(each is None for each in lanes) for lanes in probed)


def lane_benchmark(dataset: Dataset, samples: Sequence[Sample]) -> str | None:
    """The lane benchmark whose format the data has, if every sample has the labels for its official score."""
    is_scored = dataset.format in OFFICIAL_SCORES and all(map(BENCHMARKS[dataset.format].has_label, samples))
    return dataset.format if is_scored else None


def choose_score(train: TrainConfig, dataset: Dataset) -> str:
    """The key of the validation score that `train.best_by` means on this data."""
    best_by = "miou" if train.best_by == "auto" and train.overfit else train.best_by
    if best_by in ("miou", "lane_f1"):
        return "foreground_miou" if best_by == "miou" else best_by
    is_lines = has_lines(dataset, dataset.val)
    if is_lines and (benchmark := lane_benchmark(dataset, dataset.val)):
        return OFFICIAL_SCORES[benchmark]
    if best_by == "official":
        raise LansegError(
            f"train.best_by is official, but {dataset.root} does not have the line labels of TuSimple, CULane or "
            "CurveLanes. Set it to auto, lane_f1 or miou."
        )
    return "lane_f1" if is_lines else "foreground_miou"


def _by_set(dataset: Dataset, samples: Sequence[Sample]) -> list[list[Sample]]:
    return [[sample for sample in samples if sample.set == index] for index in range(len(dataset.parts))]


def _without_samples(dataset: Dataset) -> Dataset:
    sets = {name: _without_samples(each) for name, each in dataset.sets.items()}
    return dataclasses.replace(dataset, train=(), val=(), test=(), skipped={}, sets=sets)


def _hidden(truth: np.ndarray, confidence: np.ndarray) -> tuple[int, int]:
    labelled = confidence[(truth > 0) & (truth != IGNORE)]
    return int(np.count_nonzero(labelled == 0)), len(labelled)


def _marked(truth: np.ndarray, mask: np.ndarray) -> list[int]:
    is_true, is_found = (truth > 0) & (truth != IGNORE), (mask > 0) & (truth != IGNORE)
    return [int(np.count_nonzero(each)) for each in (is_true & (truth == mask), is_true, is_found)]
