import numpy as np
import pytest

from lanseg.classes import IGNORE
from lanseg.data.formats.apollo import frame_name
from lanseg.data.labels.schemes import MARKINGS, SCHEMES
from lanseg.evaluation.metrics.apollo import confusion_of_ids, result
from lanseg.system.errors import LansegError


def score_pairs(pairs):
    return result(sum(confusion_of_ids("a frame", *pair) for pair in pairs)).scores


def ids(*values):
    return np.array([values], np.uint8)


@pytest.mark.parametrize(("name", "count"), [("baidu9", 9), ("baidu8", 8), ("apolloscape", 18)])
def test_a_submitted_id_reads_back_as_its_class(name, count):
    scheme = SCHEMES[name]
    assert scheme.lookup[list(scheme.classes.submission_ids)].tolist() == list(range(count))


def test_the_schemes_differ_in_what_they_do_with_ignored_ids():
    raw = [213, 218, 250, 249, 255]
    assert SCHEMES["baidu9"].lookup[raw].tolist() == [1, 4, 8, IGNORE, IGNORE]
    assert SCHEMES["baidu8"].lookup[raw].tolist() == [0, 0, 7, 0, 0]
    assert SCHEMES["apolloscape"].lookup[raw].tolist() == [IGNORE, IGNORE, 17, IGNORE, IGNORE]


def test_ids_and_colours_are_distinct():
    assert len({marking.id for marking in MARKINGS}) == len({marking.color for marking in MARKINGS}) == 38


def test_a_mirror_swaps_left_and_right_arrows():
    classes = SCHEMES["apolloscape"].classes
    assert [[classes.submission_ids[index] for index in pair] for pair in classes.flip_pairs] == [
        [221, 222],
        [224, 225],
    ]


@pytest.mark.parametrize("path", ["Camera 5/1_Camera_5.jpg", "Label/1_Camera_5_bin.png", "D:\\x\\1_Camera_5_bin.PNG"])
def test_an_image_and_its_label_have_one_frame_name(path):
    assert frame_name(path) == "1_Camera_5"


def test_ignored_truth_counts_for_nothing_and_an_ignored_prediction_is_a_miss():
    scores = score_pairs([(ids(0, 200, 200, 255), ids(0, 200, 213, 204)), (ids(0, 218, 200), ids(200, 200, 200))])
    assert {name: iou for name, iou in scores["iou"].items() if iou is not None} == {"void": 1 / 2, "s_w_d": 2 / 4}
    assert scores["miou"] == 0.5


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (ids(0, 200), ids(0, 1), "predicted mask holds 1"),
        (ids(0, 118), ids(0, 0), "true mask holds 118"),
        (ids(0, 0), ids(0), "1×1 and its truth 2×1"),
    ],
)
def test_masks_that_cannot_be_scored_are_refused(truth, predicted, message):
    with pytest.raises(LansegError, match=message):
        score_pairs([(truth, predicted)])
