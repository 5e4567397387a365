"""Takes a model through labelled samples, in the source frame. Validation and `lanseg eval` both come here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lanseg.evaluation.evaluator import Evaluator, LabelledFrame, Scope
from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.images import read_image


def score_frames(
    predictor: Predictor, dataset: Dataset | None, samples: Iterable[Sample], new: Callable[[], Sequence[Evaluator]]
) -> Iterator[tuple[LabelledFrame, Any]]:
    """Each frame in order, with `new` evaluators that hold it alone."""

    def score(sample: Sample, prediction: Prediction) -> tuple[LabelledFrame, Sequence[Evaluator]]:
        frame, parts = LabelledFrame(dataset, sample, prediction), new()
        for part in parts:
            part.add(frame)
        return frame, parts

    # One frame a batch, because cuDNN picks its algorithm, and so its rounding, by the batch's shape.
    return predictor.ensemble.run(samples, lambda sample: read_image(sample.image), score, batch_size=1)


def evaluate(
    predictor: Predictor, dataset: Dataset, samples: Iterable[Sample], on_frame: Callable[..., None] | None = None
) -> np.ndarray:
    """The confusion matrix. `on_frame` takes each sample, its image, truth, predicted mask and confusion matrix."""
    total = PixelEvaluator(scope := Scope(dataset.classes))
    for frame, (part,) in score_frames(predictor, dataset, samples, lambda: [PixelEvaluator(scope)]):
        total.merge(part)
        if on_frame:
            on_frame(frame.sample, frame.prediction.image, frame.truth, frame.prediction.mask, part.confusion)
    return total.confusion
