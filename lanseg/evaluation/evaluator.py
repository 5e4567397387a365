"""What every metric is: something that counts frames, joins another's counts, and gives scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanseg.classes import Classes
from lanseg.geometry import size_of
from lanseg.predict.prediction import Prediction
from lanseg.reader.dataset import Dataset, Sample


@dataclass(eq=False)
class LabelledFrame:
    dataset: Dataset | None
    sample: Sample
    prediction: Prediction
    _truth: np.ndarray | None = None

    @property
    def truth(self) -> np.ndarray:
        """The mask of class numbers, read on first use: a benchmark reads its own files."""
        if self._truth is None:
            assert self.dataset
            self._truth = self.dataset.read_label(self.sample, size_of(self.prediction.image))
        return self._truth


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
