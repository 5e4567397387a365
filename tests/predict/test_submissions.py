import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.formats.tusimple import at_rows
from lanseg.lanes import Lane, Road
from lanseg.predict.inputs import find_inputs
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.predict.submissions import open_submission
from tests.predict.models import ColourModel, metadata


def eight_lanes(size):
    lines = [np.array([(100.5 * number, size[1]), (100.5 * number, 200)]) for number in range(1, 9)]
    lanes = [Lane(points, 1, "lane", 0.9) for points in lines]
    blank = np.zeros(size[::-1], np.uint8)
    return Prediction(blank, (), metadata(), known_road=Road(lanes, frame=size))


def entry(kind, given, size):
    submission = open_submission(kind, find_inputs([str(given)]), Predictor([ColourModel()]))
    return submission.entry(submission.inputs[0], eight_lanes(size))


def touch(file):
    file.parent.mkdir(parents=True)
    file.touch()


@pytest.mark.parametrize(
    ("name", "given", "size", "count"),
    [
        ("clips/0601/1494452381594376146/20.jpg", "mine.json", (1280, 720), 5),
        ("clips/drive/1/20.jpg", "mine.json", (1280, 720), 8),
        ("clips/drive/1/20.jpg", "clips", (1920, 1080), 8),
        ("frames/1.jpg", "mine.json", (1920, 1080), 8),
    ],
)
def test_tusimple_keeps_the_users_names_and_rows_and_caps_only_its_own_frames(tmp_path, name, given, size, count):
    touch(tmp_path / name)
    (tmp_path / "mine.json").write_text(json.dumps({"raw_file": name, "h_samples": [100, 300, 700], "lanes": []}))
    found = entry("tusimple", tmp_path / given, size)
    assert (found["raw_file"], found["h_samples"], len(found["lanes"])) == (name, [100, 300, 700], count)
    assert found["lanes"][0] == [-2, 100, 100]


@pytest.mark.parametrize(
    ("name", "size", "count"),
    [("driver_23_30frame/a.MP4/0", (1640, 590), 4), ("mine/0", (1640, 590), 8), ("day/driver_bob/0", (1920, 1080), 8)],
)
def test_culane_keeps_the_lists_names_and_caps_only_its_own_frames(tmp_path, name, size, count):
    touch(tmp_path / f"{name}.jpg")
    (tmp_path / "test.txt").write_text(f"/{name}.jpg\n")
    file, text = entry("culane", tmp_path / "test.txt", size)
    assert (file, len(text.splitlines())) == (f"{name}.lines.txt", count)


def test_a_lane_that_turns_back_is_given_where_it_first_crosses_each_row():
    hairpin = np.array([(10, 100), (30, 40), (60, 40), (90, 100)]) + 0.5
    assert at_rows([hairpin, hairpin[::-1]], [10, 40, 70, 100], 200) == [[-2, 30, 20, 10], [-2, 60, 75, 90]]


@given(st.lists(st.tuples(st.floats(-50, 150), st.floats(0, 100)), max_size=6))
def test_any_polyline_gives_columns_in_the_frame_or_absent(points):
    for lane in at_rows([np.array(points).reshape(-1, 2)], range(0, 100, 10), 100):
        assert len(lane) == 10 and max(lane) >= 0 and all(x == -2 or 0 <= x < 100 for x in lane)
