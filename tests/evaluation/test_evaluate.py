import numpy as np
import pytest

from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.evaluation.evaluate import score_frames
from lanseg.evaluation.evaluator import Scope
from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.predict.predictor import Predictor
from tests.predict.models import road, trained_run, write_dataset


@pytest.mark.core
def test_the_confusion_matrix_is_the_same_however_samples_are_grouped(tmp_path):
    dataset = open_dataset(DataConfig(path=str(write_dataset(tmp_path, [("train", 1), ("val", 5)]))))
    predictor, seen = Predictor(trained_run(), device="cpu"), []

    def confusion(samples):
        total = PixelEvaluator(scope := Scope(dataset.classes))
        for frame, part in score_frames(predictor, dataset, samples, lambda: PixelEvaluator(scope)):
            total.merge(part)
            seen.append(frame.sample)
        return total.confusion

    whole = confusion(dataset.val)

    expected = np.zeros((2, 2), np.int64)
    for image, truth in map(road, range(100, 105)):
        np.add.at(expected, (truth, predictor(image).mask), 1)
    assert np.array_equal(whole, expected) and whole.all()
    assert seen == list(dataset.val)
    for ranks in (2, 8):
        assert np.array_equal(sum(confusion(dataset.val[k::ranks]) for k in range(ranks)), whole)
