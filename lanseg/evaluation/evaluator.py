"""What every metric is: something that counts frames, joins another's counts, and gives scores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.data.dataset import Dataset, Sample
from lanseg.geometry import size_of
from lanseg.predict.prediction import Prediction

_Member = TypeVar("_Member")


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
        """The mask in the data's own classes, read on first use: a benchmark reads its own files."""
        if self._label is None:
            self._label = self.dataset.read_label(self.sample, size_of(self.prediction.image))
        return self._label

    @property
    def truth(self) -> np.ndarray:
        """This and `mask`, the predicted one, are in the classes of the evaluator's scope."""
        return cv2.LUT(self.label, self.renumbering.truth) if self.renumbering else self.label

    @property
    def mask(self) -> np.ndarray:
        return cv2.LUT(self.prediction.mask, self.renumbering.predicted) if self.renumbering else self.prediction.mask


class Scope(NamedTuple):
    """What is being scored."""

    classes: Classes
    folders: Sequence[Path] = ()
    """The data's root, and the folder of a list that chose its images."""


class Result(NamedTuple):
    scores: dict[str, Any]
    notes: Sequence[str] = ()
    """For the user: why the scores may be lower than the model deserves."""


class Evaluator(Protocol):
    """Each frame is added to a new evaluator in a worker thread and then merged, so none needs a lock."""

    def add(self, frame: LabelledFrame) -> None: ...

    def merge(self, other: Any) -> None:
        """Take over the counts of another of the same kind, from a thread or, pickled, from a rank."""

    def result(self) -> Result: ...


class Joint:
    """Several evaluators as one."""

    def __init__(self, kinds: Iterable[Callable[[Scope], Evaluator]], scope: Scope) -> None:
        self.members = [kind(scope) for kind in kinds]

    def add(self, frame: LabelledFrame) -> None:
        for member in self.members:
            member.add(frame)

    def merge(self, other: Joint) -> None:
        for member, theirs in zip(self.members, other.members, strict=True):
            member.merge(theirs)

    def result(self) -> Result:
        results = [member.result() for member in self.members]
        scores = {key: value for each in results for key, value in each.scores.items()}
        return Result(scores, [note for each in results for note in each.notes])

    def member(self, kind: type[_Member]) -> _Member:
        return next(member for member in self.members if isinstance(member, kind))
