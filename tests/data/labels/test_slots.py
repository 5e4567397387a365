import numpy as np
import pytest

from lanseg.data.labels.slots import draw_slots


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([], []),
        ([60], [3]),
        ([60, 40], [2, 3]),
        ([10, 20, 40], [1, 2, 3]),
        ([10, 20, 40, 60, 80], [255, 1, 2, 3, 4]),
        ([20, 40, 60, 80, 90], [1, 2, 3, 4, 255]),
    ],
)
def test_slots_count_out_from_the_car(columns, expected):
    mask = draw_slots([np.array([[x, 0], [x, 9]]) for x in columns], (100, 10), 1, (1, 2, 3, 4))
    assert mask[5][mask[5] > 0].tolist() == expected


def test_a_lane_that_leaves_by_the_side_is_the_outer_one():
    outer, inner = np.array([[45, 0], [20, 20]]), np.array([[48, 0], [5, 99]])
    mask = draw_slots([inner, outer], (100, 100), 2, (1, 2, 3, 4))
    assert (mask[20, 20], mask[99, 5]) == (1, 2)
