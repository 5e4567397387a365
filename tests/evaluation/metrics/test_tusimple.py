import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.formats.tusimple import Record, read_records
from lanseg.evaluation.metrics.tusimple import score_files, score_image
from lanseg.system.errors import LansegError

ROWS = [100, 110, 120]
A = {"raw_file": "clips/a/20.jpg", "h_samples": ROWS, "lanes": [[-2, 50, 60]]}
B = {**A, "raw_file": "clips/b/20.jpg"}


def write(path, *objects):
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in objects))
    return path


def test_the_scores_are_the_official_ones(official, expected_total, expected_by_image):
    scores = score_files(official / "tusimple/truth.json", official / "tusimple/pred.json")
    assert scores.scores == pytest.approx(expected_total["tusimple"], abs=1e-9)
    truth, pred = (
        {each.raw_file: each for each in read_records(official / f"tusimple/{side}.json")} for side in ("truth", "pred")
    )
    for row in expected_by_image:
        name = f"clips/{row['image']:.0f}/20.jpg"
        expected = [row[f"tusimple_{key}"] for key in ("accuracy", "fp", "fn")]
        assert score_image(truth[name], pred[name]) == pytest.approx(expected, abs=1e-9)
    assert "run_time over 200" in scores.notes[0] and "surplus" in scores.notes[1]


@pytest.mark.parametrize(("slope", "error", "accuracy"), [(0, 19, 1), (0, 20, 0), (1, 28, 1), (1, 29, 0)])
def test_the_tolerance_is_strict_and_grows_with_the_slope(slope, error, accuracy):
    lane = [50 + slope * row for row in ROWS]
    predicted = Record("a", [], [[x + error for x in lane]])
    assert score_image(Record("a", ROWS, [lane]), predicted).accuracy == accuracy


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{json.dumps(A)}\r\n\r\n{json.dumps(B)}",
        json.dumps([A, B], indent=2),
        f"// exported\n{json.dumps(A)}\n" + json.dumps({**B, "lanes": [["-2", "50", "60.0"]]}),
        json.dumps({**A, "raw_file": ".\\clips\\a\\20.jpg", "extra": 1}) + json.dumps({**B, "run_time": [300, 5]}),
    ],
)
def test_an_ordinary_file_scores_like_a_clean_one(tmp_path, text):
    (tmp_path / "pred").write_bytes(text.encode())
    assert score_files(write(tmp_path / "truth", B, A), tmp_path / "pred").scores == {
        "accuracy": 1,
        "fp": 0,
        "fn": 0,
    }


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "pred is empty"),
        ([A], r"pred lacks 1 of the 2 .*clips/b/20.jpg"),
        ([A, B, {**A, "raw_file": "c.jpg"}], r"truth lacks 1 of the 3 .*line 3"),
        ([A, B, A], "on lines 1 and 3"),
        ([A, "", '{"raw_file": '], "line 3 is not valid JSON"),
        ([A, '{"a":' * 100_000], "line 2 is not valid JSON"),
        ([A, {"lanes": []}], "line 2 is not a TuSimple record"),
        ([A, {**B, "lanes": [[1, 2]]}], "line 2: lane 1 has 2 values, not 3"),
        ([A, {**B, "h_samples": [], "lanes": [[1, 2]]}], "line 2 has lanes of 2 values"),
        ([A, {**B, "h_samples": [1, 2, 3]}], "other h_samples"),
        ([A, {**B, "lanes": [1, 2, 3]}], "each lane must be a list"),
        ([A, {**B, "lanes": [[1, None, 3]]}], "only numbers"),
        ([A, {**B, "lanes": [[1, float("nan"), 3]]}], "coordinate nan"),
        ([A, {**B, "lanes": [[1, 1e30, 3]]}], r"coordinate 1e\+30"),
        ([A, {**B, "lanes": [[1, 10**400, 3]]}], "coordinate 1000"),
        ([A, {**B, "lanes": [[1] * 10_001]}], "limit of 10,000"),
        ([A, {**B, "lanes": [[1, 2, 3]] * 257}], "limit of 256"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(tmp_path, predictions, message):
    with pytest.raises(LansegError, match=message):
        score_files(write(tmp_path / "truth", A, B), write(tmp_path / "pred", *predictions))


def test_truth_without_rows_or_lanes_is_refused(tmp_path):
    pred = write(tmp_path / "pred", A)
    for lacking, message in [("h_samples", "swapped"), ("lanes", "list of tasks")]:
        with pytest.raises(LansegError, match=message):
            score_files(write(tmp_path / "truth", {**A, lacking: []}), pred)


def test_a_zero_for_want_of_lanes_is_explained(tmp_path):
    scores = score_files(write(tmp_path / "truth", A), write(tmp_path / "pred", {**A, "lanes": []}))
    assert scores.notes == ["No image has a predicted lane."]


@given(st.lists(st.lists(st.integers(-2, 1279), min_size=3, max_size=3), max_size=5), st.sampled_from([None, 1]))
def test_records_read_back_and_match_themselves(tmp_path, lanes, indent):
    [record] = read_records(write(tmp_path / "file", json.dumps({**A, "lanes": lanes}, indent=indent)))
    assert record == Record(A["raw_file"], ROWS, lanes, line=1)
    assert score_image(record, record) == (bool(lanes), 0, 0)


def test_every_lane_counts_where_there_are_more_than_the_benchmark_has():
    lanes = [[100 * number] * 3 for number in range(1, 9)]
    truth = Record("a", ROWS, lanes)
    assert score_image(truth, truth) == (1, 0, 0)
    assert score_image(truth, Record("a", [], lanes[:6])) == (6 / 8, 0, 2 / 8)
