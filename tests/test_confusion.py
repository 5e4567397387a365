import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lanseg.classes import IGNORE
from lanseg.confusion import PixelScores, confusion_matrix


@given(st.data(), array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=12))
def test_the_matrix_counts_every_pixel_that_is_not_ignored(data, shape):
    truth = data.draw(arrays(np.uint8, shape, elements=st.sampled_from([0, 1, 19, IGNORE])))
    predicted = data.draw(arrays(np.uint8, shape, elements=st.sampled_from([0, 1, 19])))
    expected = np.zeros((20, 20), np.int64)
    np.add.at(expected, (truth[truth != IGNORE], predicted[truth != IGNORE]), 1)
    np.testing.assert_array_equal(confusion_matrix(truth, predicted, 20), expected, strict=True)


def test_values_outside_the_classes_and_other_shapes_are_refused():
    zeros = np.zeros((2, 3), np.uint8)
    for truth, predicted in [(zeros + 2, zeros), (zeros, zeros + IGNORE)]:
        with pytest.raises(ValueError, match="6 pixels"):
            confusion_matrix(truth, predicted, 2)
    with pytest.raises(ValueError, match="shapes"):
        confusion_matrix(zeros, zeros.T, 2)


def test_an_absent_class_is_left_out_of_the_means():
    scores = PixelScores(np.array([[6, 2, 0], [0, 2, 0], [0, 0, 0]]), ["background", "lane", "arrow"])
    assert scores.as_json() == {
        "miou": 0.625,
        "foreground_miou": 0.5,
        "iou": {"background": 0.75, "lane": 0.5, "arrow": None},
        "predicted_pixels": {"background": 6, "lane": 4, "arrow": 0},
    }


@pytest.mark.parametrize(("confusion", "miou"), [([[9, 0], [1, 0]], 0.45), ([[0, 0], [0, 0]], 0)])
def test_predicting_no_lane_scores_zero_on_the_foreground(confusion, miou):
    scores = PixelScores(np.array(confusion), ["background", "lane"])
    assert (scores.miou, scores.foreground_miou) == (miou, 0)
