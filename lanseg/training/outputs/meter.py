"""The smoothed figures on the progress bar."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from lanseg.classes import IGNORE
from lanseg.confusion import PixelScores, confusion_matrix

_PIXELS_COUNTED = 16384
_MEMORY = 0.8
_LOSS_MEMORY = 0.95


class Meter:
    """Each figure is a ratio of sums that fade, so the first readings are not biased towards zero."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = class_names
        self.validation = ""
        """The latest score that chooses best/, with its name."""
        self._loss = np.zeros(2)
        self._pace = np.zeros(3)
        self._confusion = np.zeros((len(class_names), len(class_names)))

    def add(self, rows: Sequence[Mapping[str, Any]], seconds: float, images: int, waited: float) -> None:
        self._pace = self._pace * _MEMORY + (seconds, images, waited)
        for row in rows:
            if row["loss"] is not None:
                self._loss = self._loss * _LOSS_MEMORY + (row["loss"], 1)

    def add_image(self, target: paddle.Tensor, logits: paddle.Tensor) -> None:
        """Both are C×H×W on the network's grid. The device idles meanwhile, so only a lattice of pixels is counted."""
        stride = math.ceil(math.sqrt(math.prod(target.shape[1:]) / _PIXELS_COUNTED))
        coverage, scores = target[:, ::stride, ::stride], logits[:, ::stride, ::stride]
        # Reduced on the device first: numpy() on a view would copy the whole batch behind it.
        is_labelled = (coverage.sum(axis=0) > 0).astype("int64")
        truth, predicted, labelled = paddle.stack([coverage.argmax(axis=0), scores.argmax(axis=0), is_labelled]).numpy()
        truth = np.where(labelled, truth, IGNORE)
        counts = confusion_matrix(truth.astype(np.uint8), predicted.astype(np.uint8), len(self._names))
        self._confusion = self._confusion * _LOSS_MEMORY + counts

    @property
    def iou(self) -> float:
        return PixelScores(np.rint(self._confusion).astype(np.int64), self._names).foreground_miou

    def row_fields(self) -> dict[str, float]:
        """For the log's latest row."""
        return {"train_iou": round(self.iou, 4), "data_wait": round(float(self.readings()["data_wait"]), 3)}

    def readings(self) -> dict[str, Any]:
        seconds, images, waited = self._pace
        loss = self._loss[0] / self._loss[1] if self._loss[1] else math.nan
        return {
            "loss": loss,
            "iou": self.iou,
            "speed": images / seconds,
            "data_wait": waited / seconds,
            "validation": self.validation,
        }
