import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lanseg.classes import Classes
from lanseg.config.schema import BirdsEye
from lanseg.geometry import Geometry
from lanseg.lanes import Ruler, Tracker, trace_scores
from lanseg.lanes.polylines import length, offsets, resample
from lanseg.lanes.ridges import smooth
from tests.lanes.drives import Shot, views_of
from tests.lanes.roads import BINARY, SLOTS, TYPED

SHOT = Shot(offset=0.3, curvature=1 / 300, lines=(-1.5, -0.5, 0.5, 1.5), reach=50)
FRAME = SHOT.size
GRID = Geometry(size=(480, 160), frame=FRAME, crop_top=220)


def ridge(line, strength=0.95):
    """A line as a model of whole lanes gives it."""
    plane = np.zeros(FRAME[::-1], np.float32)
    cv2.polylines(plane, [np.rint(line - 0.5).astype(np.int32)], False, 1, 12)
    return cv2.GaussianBlur(GRID.to_network(plane), (0, 0), 1) * strength


def views(planes):
    planes = np.array(planes) / np.maximum(np.sum(planes, axis=0), 1)
    return [(GRID, np.array([1 - planes.sum(axis=0), *planes], np.float32))]


def error(lane, line):
    """The furthest that a lane is from a line, but for the far tip, where lines run together."""
    return np.hypot(*offsets(lane.points[1:-3], line)[0].T).max()


def traced(planes, classes=SLOTS):
    return trace_scores(views(planes), FRAME, classes, whole_lanes=True).lanes


@pytest.fixture
def planes():
    return [ridge(line) for line in SHOT.true_lines()]


@pytest.mark.parametrize("curvature", [0, 1 / 300, -1 / 100])
def test_slots_follow_their_lines(curvature):
    lines = replace(SHOT, curvature=curvature).true_lines()
    lanes = trace_scores(views([ridge(line) for line in lines]), FRAME, SLOTS, True).lanes
    assert [lane.class_index for lane in lanes] == [1, 2, 3, 4]
    assert all(error(lane, line) < 6 for lane, line in zip(lanes, lines, strict=True))


def test_a_lane_that_two_slots_share_is_found_once(planes):
    upper = np.arange(160)[:, None] < 70
    lanes = trace_scores(views([planes[0], planes[1], planes[2] * upper, planes[2] * ~upper]), FRAME, SLOTS, True).lanes
    assert len(lanes) == 3 and np.ptp(lanes[2].points[:, 1]) > 240


def test_a_lane_is_found_that_no_single_class_wins(planes):
    [(_, scores)] = found = views([planes[0] * 0, planes[1], planes[2] * 0.38, planes[2] * 0.25])
    assert set(scores.argmax(axis=0).ravel()) == {0, 2}
    assert [lane.ego for lane in trace_scores(found, FRAME, SLOTS, True).lanes] == ["left", "right"]


def test_a_lane_is_joined_through_a_car(planes):
    planes[2][40:110] = 0
    lane = trace_scores(views(planes), FRAME, SLOTS, True).lanes[2]
    assert np.ptp(lane.points[:, 1]) > 240 and error(lane, SHOT.true_lines()[2]) < 3


def test_a_weak_fragment_is_no_lane(planes):
    planes[3] *= 0.55 * (np.arange(160)[:, None] // 15 == 2)
    assert len(traced(planes)) == 3


@pytest.mark.parametrize("feet", [(0, 300, 660, 960), (-2000, 2960)])
def test_lanes_that_meet_at_the_horizon_stay_apart(feet):
    lines = [np.array([(foot, 539.0), (480, 250)]) for foot in feet]
    lanes = traced([np.max([ridge(line) for line in lines], axis=0)], BINARY)
    assert all(error(lane, line) < 6 for lane, line in zip(lanes, lines, strict=True))


def test_a_lane_that_fades_over_the_bonnet_goes_on_to_the_frames_edge(planes):
    planes[1][110:] = 0
    lane = traced(planes)[1]
    assert lane.points[0, 1] == pytest.approx(540, abs=1) and error(lane, SHOT.true_lines()[1]) < 4


def shape(*corners):
    """A smooth line near these corners."""
    points = resample(np.array(corners, float), 200)
    return resample(cv2.blur(np.pad(points, ((20, 20), (0, 0)), "reflect", reflect_type="odd"), (1, 31))[20:-20], 60)


def road_of(*lines):
    return trace_scores(views([np.max([ridge(line) for line in lines], axis=0)]), FRAME, BINARY, whole_lanes=True)


def assert_found(road, lines):
    assert len(road.lanes) == len(lines)
    for line in lines:
        lane = min(road.lanes, key=lambda lane: error(lane, line))
        assert error(lane, line) < 9 and length(lane.points) == pytest.approx(length(line), rel=0.12)
        assert lane.points[0, 1] > lane.points[-1, 1] - 1


@pytest.mark.parametrize(
    "corners",
    [
        [(300, 540), (420, 290), (640, 290), (700, 470)],
        [(200, 540), (600, 360), (100, 270)],
        [(0, 400), (300, 350), (650, 340), (960, 380)],
        [(0, 330), (960, 330)],
        [(500, 540), (300, 440), (700, 350), (400, 260)],
    ],
    ids=["hairpin", "sharp bend", "sideways", "level", "chicane"],
)
def test_a_lane_of_any_shape_is_one_lane(corners):
    assert_found(road := road_of(line := shape(*corners)), [line])
    assert (road.lanes[0].curve is None) == bool((np.diff(line[:, 1]) >= 0).any())


def test_a_roundabout_is_one_lane():
    turn = np.linspace(0, 2 * np.pi, 80)
    [lane] = road_of(ring := np.column_stack([480 + 300 * np.cos(turn), 380 + 100 * np.sin(turn)])).lanes
    assert error(lane, ring) < 9 and length(lane.points) > 0.9 * length(ring)


@given(st.floats(360, 440), st.floats(70, 130), st.booleans())
def test_a_fork_gives_two_lanes_and_the_car_keeps_to_the_inner_one(row, apart, is_mirrored):
    def placed(line):
        return np.column_stack([960 - line[:, 0], line[:, 1]]) if is_mirrored else line

    split = (520 + (row - 260) * 260 / 280, row)
    left, inner = placed(shape((180, 540), (440, 260))), placed(shape((780, 540), (520, 260)))
    outer = placed(shape((780, 540), split, (520 + apart, 260)))
    assert_found(road := road_of(left, inner, outer), [left, inner, outer])
    assert error(road.ego_lines[not is_mirrored], inner) < 9 and road.offset == pytest.approx(0, abs=0.03)


def test_a_merge_gives_two_lanes_that_share_their_far_part():
    lines = [shape((600, 540), (500, 250)), shape((950, 500), (545, 380), (500, 250))]
    assert_found(road_of(*lines), lines)


def test_a_lane_goes_only_as_far_down_as_the_labels_did():
    cut = ridge(np.array([[0.4, 0.8], [0.48, 0.55]]) * FRAME)
    for near_end, row in ((1, 1), (0.9, 0.9), (0.8, 0.8), (0, 0.8)):
        [lane] = trace_scores(views([cut]), FRAME, BINARY, True, near_end).lanes
        assert lane.points[0, 1] / FRAME[1] == pytest.approx(row, abs=0.02)


def test_a_chain_that_stays_on_one_spot_is_smoothed_to_it():
    assert smooth([np.full((9, 2), 7.0)], [np.ones(9)], 1) == pytest.approx(7)


def test_many_lanes_are_all_found():
    lines = [np.array([(480 + 45 * (index - 9.5), 540), (480 + 20 * (index - 9.5), 420.0)]) for index in range(20)]
    assert len(road_of(*lines).lanes) == 20


def test_style_and_colour_come_from_the_class_names(planes):
    classes = Classes.from_names(["background", "solid_yellow", "dashed white", "lane"])
    found = [(lane.as_json()["style"], lane.as_json()["color"]) for lane in traced(planes[:3], classes)]
    assert found == [("solid", "yellow"), ("dashed", "white"), (None, None)]


@pytest.mark.parametrize("size", [(540, 960), (1640, 590)])
def test_the_cars_lane_is_found_in_a_frame_of_any_shape(size):
    road = Shot(offset=0.37, size=size, pitch=0).exact_road()
    assert [lane.ego for lane in road.lanes] == ["left", "right"] and road.offset == pytest.approx(0.1, abs=0.02)


def test_paint_gets_the_class_that_is_likeliest_along_it(planes):
    found = views([planes[1] * 0.6 + planes[2] * 0.4, planes[1] * 0.4 + planes[2] * 0.6, planes[0]])
    assert [lane.class_name for lane in trace_scores(found, FRAME, TYPED, False).lanes] == ["solid", "dashed"]


@pytest.mark.parametrize(
    "geometry",
    [
        Geometry(size=(320, 96), frame=(1280, 720), crop_top=330, crop_bottom=90),
        Geometry(
            size=(256, 256),
            frame=FRAME,
            birds_eye=BirdsEye(
                source=[(380, 280), (580, 280), (0, 540), (960, 540)], target=[(0, 0), (1, 0), (0.25, 1), (0.75, 1)]
            ),
        ),
    ],
)
@pytest.mark.parametrize("averaged", [False, True])
def test_lanes_are_in_the_frames_pixels_whatever_the_geometry(geometry, averaged):
    shot = Shot(offset=0.2)
    found = views_of(shot.mask(), geometry=geometry) + (views_of(shot.mask()) if averaged else [])
    lanes = trace_scores(found, FRAME, BINARY, False).lanes
    assert all(error(lane, line) < 2.5 for lane, line in zip(lanes, shot.true_lines(), strict=True))


@given(
    arrays(np.uint8, (3, 10, 12), elements=st.integers(0, 4)),
    st.sampled_from([(8, 5), (200, 120), (90, 300)]),
    st.sampled_from([(SLOTS, True), (TYPED, False), (TYPED, True)]),
)
@pytest.mark.filterwarnings("error")
def test_any_probabilities_give_valid_lanes_tracks_and_metres(cells, frame, model):
    classes, whole_lanes = model
    shot = Shot(size=frame, focal=100)
    tracker = Tracker(smooth=True, ruler=Ruler(shot.camera()))
    for winners in cells:
        scores = np.array(
            [cv2.resize((winners == index).astype(np.float32), (48, 32)) for index in range(len(classes))]
        )
        found = trace_scores([(Geometry(size=(48, 32), frame=frame), scores)], frame, classes, whole_lanes)
        for road in (Ruler(None, 3.7).measure(found), tracker.update(found)):
            json.dumps(road.as_json(), allow_nan=False)
            for lane in road.lanes:
                assert lane.points.shape == (32, 2) and (lane.points >= 0).all() and (lane.points <= frame).all()
