"""Scores a model on labelled samples, in the source frame. Validation and `lanseg eval` both come here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from lanseg.confusion import confusion_matrix
from lanseg.geometry import size_of
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.images import read_image

OnFrame = Callable[[Sample, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]
"""Takes a sample, its image, truth, predicted mask and confusion matrix. Called in order, in the caller's thread."""


def evaluate(
    predictor: Predictor,
    dataset: Dataset,
    samples: Iterable[Sample],
    on_frame: OnFrame | None = None,
    batch_size: int = 1,
) -> np.ndarray:
    """The confusion matrix, with the truth in rows.

    One frame a batch is the default because cuDNN picks its algorithm, and so its rounding, by the batch's shape.
    """
    class_count = len(dataset.classes)

    def compare(sample: Sample, found: Prediction) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        truth = dataset.read_label(sample, size_of(found.image))
        return sample, found.image, truth, found.mask, confusion_matrix(truth, found.mask, class_count)

    total = np.zeros((class_count, class_count), np.int64)
    for frame in predictor.ensemble.run(samples, read_sample, compare, batch_size=batch_size):
        total += frame[-1]
        if on_frame:
            on_frame(*frame)
    return total


def read_sample(sample: Sample) -> np.ndarray:
    return read_image(sample.image)
