import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

from lanseg.data.formats.culane import draw_lane, format_lanes, read_lanes, read_list, scene_lists
from lanseg.evaluation.metrics import culane
from lanseg.system.errors import LansegError

LANE = np.array([[400.5, 590], [500, 450], [700, 300]])
polylines = st.lists(
    st.tuples(st.integers(-200, 1800), st.integers(0, 590)), min_size=3, max_size=6, unique_by=lambda point: point[1]
).map(lambda points: np.array(points) + 0.123)


def upright(x):
    return np.array([[x, 590.0], [x, 0]])


@pytest.mark.parametrize("list_file", ["list.txt", None])
def test_the_scores_are_the_official_ones(official, expected_total, expected_by_image, list_file):
    root = official / "culane"
    scores = culane.score_files(root / "truth", root / "pred", list_file and root / list_file)
    assert {key: scores.scores[key] for key in expected_total["culane"]} == pytest.approx(expected_total["culane"])
    for row in expected_by_image:
        files = (root / side / f"clip.MP4/{row['image']:05.0f}.lines.txt" for side in ("truth", "pred"))
        counts = culane.score_image(*(read_lanes(file) if file.exists() else [] for file in files))
        assert counts.tolist() == [row["culane_tp"], row["culane_fp"], row["culane_fn"]]
    assert "1 of 40 images have no prediction file" in scores.notes[0]


@given(polylines)
def test_a_lane_is_a_natural_spline_drawn_segment_by_segment(points):
    knots = np.append(0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    along = np.append(np.linspace(knots[:-1], knots[1:], 50, endpoint=False).T, knots[-1])
    corners = np.rint(CubicSpline(knots, points, bc_type="natural")(along)).astype(int).tolist()
    expected = np.zeros((590, 1640), np.uint8)
    for index in range(len(corners) - 1):
        cv2.line(expected, corners[index], corners[index + 1], 1, 30)
    # A sample on a half may round either way in float32.
    assert np.count_nonzero(draw_lane(points) != expected) <= 0.001 * expected.sum()


def test_lanes_pair_for_the_largest_total_and_not_greedily():
    assert tuple(culane.score_image([upright(100), upright(110)], [upright(104), upright(93)])) == (2, 0, 0)


def test_odd_lanes_count():
    assert tuple(culane.score_image([LANE[:1]], [LANE[:1]])) == (0, 1, 1)
    assert tuple(culane.score_image([upright(-500)], [upright(-500)])) == (0, 1, 1)
    assert tuple(culane.score_image([LANE], [np.repeat(LANE, 2, axis=0)])) == (1, 0, 0)


@given(st.lists(polylines, max_size=4))
def test_written_lanes_read_back_in_whole_pixels(tmp_path, lanes):
    (tmp_path / "file").write_text(format_lanes(lanes))
    for read, written in zip(read_lanes(tmp_path / "file"), lanes, strict=True):
        np.testing.assert_allclose(read, written - 0.5)


@pytest.mark.parametrize("text", ["\ufeff1.5 2 3 4 \r\n\r\n", "1.5\t2\t3\t4", "# lanes\n1.5,2,3,4,,\n", "1.5, 2; 3, 4"])
def test_ordinary_lane_files_read_like_clean_ones(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    assert [lane.tolist() for lane in read_lanes(tmp_path / "file")] == [[[1.5, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2 3", "line 2 has 3 numbers"),
        ("1 2 x 4", "line 2.*'x'"),
        ("1 2 nan 4", "line 2 has the coordinate nan"),
        ("1 2 1e12 4", "line 2 has the coordinate 1000000000000"),
        ("1,5 2 3,5 4", "decimal marks"),
        ("1 2 " * 10_001, "limit of 10,000"),
        ("1 2\n" * 256, "limit of 256"),
        (" " * (5 << 20), "bytes, over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_lane_files_are_refused(tmp_path, row, message):
    (tmp_path / "file").write_text(f"1 2 3 4\n{row}")
    with pytest.raises(LansegError, match=message):
        read_lanes(tmp_path / "file")


@pytest.mark.parametrize(
    "text",
    [
        "/a b.MP4/0.jpg /label/0.png 1 1 0 0\n/a b.MP4/1.jpg /label/1.png 1 1 0 0\n",
        '\ufeffimage,label\r\n"a b.MP4\\0.jpg",x.png\r\n\r\n./a b.MP4/1.jpg;x.png',
    ],
)
def test_ordinary_lists_read_like_clean_ones(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_list(tmp_path / "list") == ["a b.MP4/0.jpg", "a b.MP4/1.jpg"]


@pytest.mark.parametrize(
    ("pred", "listed", "message"),
    [
        ("nowhere", "/clip.MP4/00001.jpg", "nowhere is not a folder"),
        ("pred/clip.MP4", "/clip.MP4/00001.jpg", "a prediction for none"),
        ("pred", "/clip.MP4/00001.jpg\n/other/1.jpg", "no lanes file for 1 of the 2"),
        ("pred", "/clip.MP4/00001.jpg\nclip.MP4/00001.jpg", "2 times"),
        ("pred", "/clip.MP4/00001.jpg\n/clip.MP4/000", "line 2 names no image"),
        ("pred", "", "names no image"),
    ],
)
def test_folders_and_lists_that_do_not_fit_are_refused(official, tmp_path, pred, listed, message):
    (tmp_path / "list").write_text(listed)
    with pytest.raises(LansegError, match=message):
        culane.score_files(official / "culane/truth", official / "culane" / pred, tmp_path / "list")


def test_lanes_in_another_scale_get_a_warning(official, tmp_path):
    (tmp_path / "clip.MP4").mkdir()
    (tmp_path / "clip.MP4/00001.lines.txt").write_text("0.5 1 0.5 0.5")
    assert "1640×590" in culane.score_files(official / "culane/truth", tmp_path).notes[-1]


@pytest.mark.parametrize("picture", [(1920, 1080), None])
def test_lanes_below_culanes_rows_are_scored_on_the_real_frame(tmp_path, picture):
    for folder in ("truth", "pred"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.lines.txt").write_text("900 1070 950 650")
        (tmp_path / folder / "b.lines.txt").write_text("1800 500 1750 300")
    (tmp_path / "pred/c.lines.txt").write_text("500 500 500 590 900 1070")
    (tmp_path / "truth/c.lines.txt").write_text("500 500 500 590 100 1070")
    for name in "abc" if picture else "":
        cv2.imwrite(str(tmp_path / f"truth/{name}.JPG"), np.zeros(picture[::-1], np.uint8))
    scores = culane.score_files(tmp_path / "truth", tmp_path / "pred")
    assert [scores.scores[key] for key in ("tp", "fp", "fn")] == [2, 1, 1]
    assert ["no images beside them" in note for note in scores.notes] == ([] if picture else [True])


def test_a_small_frame_clips_the_lanes_too(tmp_path):
    for folder, lane in (("truth", "100 300 700 300"), ("pred", "100 300 1600 300")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.lines.txt").write_text(lane)
    assert culane.score_files(tmp_path / "truth", tmp_path / "pred").scores["f1"] == 0
    cv2.imwrite(str(tmp_path / "truth/a.png"), np.zeros((360, 640), np.uint8))
    assert culane.score_files(tmp_path / "truth", tmp_path / "pred").scores["f1"] == 1


def test_a_scene_is_scored_from_its_list(official, tmp_path):
    (lists := tmp_path / "list/test_split").mkdir(parents=True)
    shutil.copy(official / "culane/list.txt", lists / "test0_normal.txt")
    (lists / "test8_night.txt").write_text("/a.jpg\n/c.jpg\n")
    scenes = scene_lists(tmp_path)
    assert list(scenes) == ["normal", "night"]
    scores = culane.by_scene({"a.jpg": np.array([1, 0, 2]), "b.jpg": np.array([5, 5, 5])}, tmp_path, None)
    assert {scene: each["f1"] for scene, each in scores["scenes"].items()} == {"night": 0.5}
