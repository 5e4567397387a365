"""Takes a model through labelled samples, in the source frame. Validation and `lanseg eval` both come here."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from lanseg.data.dataset import Dataset, Sample
from lanseg.evaluation.evaluator import Evaluator, LabelledFrame, Renumbering
from lanseg.media.images import read_image
from lanseg.predict.crops import Mount
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor

AnyEvaluator = TypeVar("AnyEvaluator", bound=Evaluator)


def score_frames(
    predictor: Predictor,
    dataset: Dataset,
    samples: Iterable[Sample],
    new: Callable[[], AnyEvaluator],
    renumbering: Renumbering | None = None,
) -> Iterator[tuple[LabelledFrame, AnyEvaluator]]:
    """Each frame in order, with a `new` evaluator that holds it alone, for the caller to merge."""

    def read(sample: Sample) -> np.ndarray:
        return read_image(sample.image, bit_depth=predictor.ensemble.bit_depth or dataset.bit_depth)

    def score(sample: Sample, prediction: Prediction) -> tuple[LabelledFrame, AnyEvaluator]:
        frame, part = LabelledFrame(dataset, sample, prediction, renumbering), new()
        part.add(frame)
        return frame, part

    found, paths = predictor.ensemble.cropper.for_items(samples, read, _folder), [each.path for each in dataset.parts]

    def mount(sample: Sample, image: np.ndarray) -> Mount:
        return dataclasses.replace(found(sample, image), data=paths[sample.set])

    # One frame a batch, because cuDNN picks its algorithm, and so its rounding, by the batch's shape.
    return predictor.ensemble.run(samples, read, score, batch_size=1, mount=mount)


def _folder(sample: Sample) -> str:
    """An automatic crop is found for each, as `infer` finds it."""
    return os.path.dirname(sample.image)  # noqa: PTH120 (a Path for each of 100,000 samples is slow)
