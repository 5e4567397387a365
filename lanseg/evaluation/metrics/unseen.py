"""How much of the labels lies where the model's crop or bird's-eye view does not look. It gives a note, not a score."""

from __future__ import annotations

import contextlib

import numpy as np

from lanseg.classes import IGNORE
from lanseg.evaluation.evaluator import LabelledFrame, Result, Scope
from lanseg.system.errors import LansegError

_WORTH_A_NOTE = 0.01


class UnseenEvaluator:
    def __init__(self, scope: Scope | None = None) -> None:
        self._unseen = self._labelled = 0

    def add(self, frame: LabelledFrame) -> None:
        # A benchmark's score needs no mask, so one that cannot be read must not stop it.
        with contextlib.suppress(LansegError):
            truth = frame.truth
            confidence = frame.prediction.confidence[(truth > 0) & (truth != IGNORE)]
            self._unseen += int(np.count_nonzero(confidence == 0))
            self._labelled += len(confidence)

    def merge(self, other: UnseenEvaluator) -> None:
        self._unseen += other._unseen
        self._labelled += other._labelled

    def result(self) -> Result:
        share = self._unseen / max(self._labelled, 1)
        note = (
            f"The model's crop hides {share:.0%} of the labelled pixels, which all count as missed. For another "
            "camera than its own, `eval` and `infer` take --crop-top and --crop-bottom (rows, or auto)."
        )
        return Result({}, [note] if share >= _WORTH_A_NOTE else [])
