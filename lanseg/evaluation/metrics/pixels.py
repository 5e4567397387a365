"""IoU by class, from one confusion matrix in the source frame."""

from __future__ import annotations

import numpy as np

from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.evaluation.evaluator import LabelledFrame, Result, Scope


class PixelEvaluator:
    def __init__(self, scope: Scope) -> None:
        self.names = scope.classes.names
        self.confusion = np.zeros((len(self.names), len(self.names)), np.int64)

    def add(self, frame: LabelledFrame) -> None:
        self.confusion += confusion_matrix(frame.truth, frame.mask, len(self.names))

    def merge(self, other: PixelEvaluator) -> None:
        self.confusion += other.confusion

    def result(self) -> Result:
        blind = "The model predicts only background. Train it for longer, and check that its crop keeps the road."
        is_blind = not self.confusion[:, 1 : len(self.names)].any()
        return Result(PixelScores(self.confusion, self.names).as_json(), [blind] if is_blind else [])
