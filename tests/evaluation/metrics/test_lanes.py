import pickle

import numpy as np
import pytest

from lanseg.classes import IGNORE
from lanseg.evaluation.metrics.lanes import LaneEvaluator
from tests.evaluation.frames import LEFT, RIGHT, SIZE, drawn, labelled


def counts(*arguments, **options):
    evaluator = LaneEvaluator()
    evaluator.add(labelled(*arguments, **options))
    return evaluator.counts.tolist()


def test_a_line_that_is_too_wide_is_found_and_a_missing_one_is_not():
    assert counts(drawn(LEFT, RIGHT, width=0.004), drawn(LEFT, RIGHT, width=0.015)) == [2, 0, 0]
    assert counts(drawn(LEFT, RIGHT), drawn(LEFT)) == [1, 0, 1]
    assert counts(drawn(LEFT), drawn(LEFT, RIGHT)) == [1, 1, 0]


@pytest.mark.parametrize("size", [(480, 270), (1640, 922), (3280, 1844)])
def test_the_tolerance_is_in_proportion_to_the_frame(size):
    """Lines 30 wide overlap by half at 10 apart, which is 0.61% of 1640."""
    upright = np.array([[0.3, 1], [0.3, 0.45]])
    truth = drawn(upright, size=size)
    assert counts(truth, np.roll(truth, round(0.004 * size[0]), axis=1)) == [1, 0, 0]
    assert counts(truth, np.roll(truth, round(0.009 * size[0]), axis=1)) == [0, 1, 1]


def test_lanes_that_were_labelled_as_lines_are_not_traced():
    class Lines:
        def __call__(self, sample, frame):
            return drawn()

        def lines(self, sample):
            return [(1, LEFT * SIZE), (1, RIGHT * SIZE)]

    assert counts(drawn(), drawn(RIGHT), reader=Lines()) == [1, 0, 1]


def test_a_lane_where_the_labels_say_nothing_is_not_false():
    truth = drawn(LEFT)
    truth[:, SIZE[0] // 2 :] = IGNORE
    assert counts(truth, drawn(LEFT, RIGHT)) == [1, 0, 0]


def test_counts_are_pooled_across_ranks_and_no_lanes_give_no_score():
    total = LaneEvaluator()
    total.add(labelled(drawn(), drawn()))
    assert total.result().scores["lane_f1"] is None
    for predicted in (drawn(LEFT, RIGHT), drawn(LEFT)):
        rank = LaneEvaluator()
        rank.add(labelled(drawn(LEFT, RIGHT), predicted))
        total.merge(pickle.loads(pickle.dumps(rank)))
    scores = total.result().scores
    assert [scores[f"lane_{key}"] for key in ("precision", "recall", "f1")] == [1, 3 / 4, 6 / 7]
