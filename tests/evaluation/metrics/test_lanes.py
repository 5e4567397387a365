import numpy as np
import pytest

from lanseg.classes import IGNORE
from lanseg.data.dataset import Sample
from lanseg.data.formats.culane import format_lanes
from lanseg.data.formats.tusimple import Record
from lanseg.evaluation.metrics import culane, tusimple
from lanseg.evaluation.metrics.lanes import LabelledFrame, sort_lanes
from lanseg.lanes import Lane, Road
from lanseg.lanes.polylines import resample
from tests.evaluation.frames import LEFT, RIGHT, SIZE, drawn, labelled
from tests.predict.test_submissions import eight_lanes


def counts(*arguments, **options):
    return list(map(len, sort_lanes(labelled(*arguments, **options))))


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


def test_a_line_strip_is_scored_with_its_corners_as_it_is_trained():
    corners = np.array([[0.1, 1], [0.6, 0.5], [0.62, 0.46], [0.58, 0.44], [0.2, 0.4]])

    class Lines:
        def __call__(self, sample, frame):
            return drawn()

        def lines(self, sample):
            return [(1, corners * SIZE)]

    frame = labelled(drawn(), drawn(), reader=Lines())
    frame.prediction.known_road = Road([Lane(resample(corners * SIZE), 1, "lane", 1)], frame=SIZE)
    assert list(map(len, sort_lanes(frame))) == [1, 0, 0]


def test_a_lane_where_the_labels_say_nothing_is_not_false():
    truth = drawn(LEFT)
    truth[:, SIZE[0] // 2 :] = IGNORE
    assert counts(truth, drawn(LEFT, RIGHT)) == [1, 0, 0]


@pytest.mark.parametrize(("name", "kept"), [("mine/0.jpg", 8), ("driver_23_30frame/a.MP4/0.jpg", 4)])
def test_only_culanes_own_frames_are_capped_at_four_lanes(tmp_path, name, kept):
    prediction, file = eight_lanes((1640, 590)), tmp_path / name
    file.parent.mkdir(parents=True)
    file.with_suffix(".lines.txt").write_text(format_lanes(lane.points for lane in prediction.lanes))
    counts = culane.count(LabelledFrame(None, Sample(name, str(file)), prediction))
    assert counts.tolist() == [kept, 0, 8 - kept]


@pytest.mark.parametrize(("name", "kept"), [("mine/0.jpg", 8), ("clips/0601/1494452381594376146/20.jpg", 5)])
def test_only_tusimples_own_frames_are_capped_at_five_lanes(name, kept):
    truth = Record(name, [250, 333], [[100.5 * number] * 2 for number in range(1, 9)])
    counts = tusimple.count(LabelledFrame(None, Sample(name, name, shapes=truth), eight_lanes((1280, 720))))
    assert tusimple.result(counts).scores == {"accuracy": kept / 8, "fp": 0, "fn": 1 - kept / 8}
