import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lanseg.checkpoint import LaneRules
from lanseg.config.schema import BirdsEye
from lanseg.geometry import Geometry
from lanseg.lanes import Ruler, Tracker, trace_scores
from lanseg.lanes.canvas import Canvas
from lanseg.lanes.curves import columns_at
from lanseg.lanes.rules import Example, learn_rules
from lanseg.lanes.tracing import whole_lanes
from tests.lanes import measure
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
    """The furthest that a lane is from a line, across it."""
    gaps = np.abs(columns_at(line, lane.points[:, 1]) - lane.points[:, 0])
    return gaps.max() * np.ptp(line[:, 1]) / np.hypot(*np.ptp(line, axis=0))


@pytest.fixture
def planes():
    return [ridge(line) for line in SHOT.true_lines()]


@pytest.mark.parametrize("curvature", [0, 1 / 300, -1 / 100])
def test_slots_follow_their_lines(curvature):
    lines = replace(SHOT, curvature=curvature).true_lines()
    lanes = trace_scores(views([ridge(line) for line in lines]), FRAME, SLOTS).lanes
    assert [lane.class_index for lane in lanes] == [1, 2, 3, 4]
    assert all(error(lane, line) < 6 for lane, line in zip(lanes, lines, strict=True))


def test_a_lane_that_two_slots_share_is_found_once(planes):
    upper = np.arange(160)[:, None] < 70
    lanes = trace_scores(views([planes[0], planes[1], planes[2] * upper, planes[2] * ~upper]), FRAME, SLOTS).lanes
    assert len(lanes) == 3 and np.ptp(lanes[2].points[:, 1]) > 240


def test_a_lane_is_found_that_no_single_class_wins(planes):
    [(_, scores)] = found = views([planes[0] * 0, planes[1], planes[2] * 0.38, planes[2] * 0.25])
    assert set(scores.argmax(axis=0).ravel()) == {0, 2}
    assert [lane.ego for lane in trace_scores(found, FRAME, SLOTS).lanes] == ["left", "right"]


def test_a_lane_is_joined_through_a_car(planes):
    planes[2][40:110] = 0
    lane = trace_scores(views(planes), FRAME, SLOTS).lanes[2]
    assert np.ptp(lane.points[:, 1]) > 240 and error(lane, SHOT.true_lines()[2]) < 3


def test_a_weak_scrap_is_no_lane(planes):
    planes[3] *= 0.55 * (np.arange(160)[:, None] // 15 == 2)
    assert len(whole_lanes(Canvas(views(planes), FRAME), SLOTS)) == 4
    assert len(trace_scores(views(planes), FRAME, SLOTS).lanes) == 3


def test_lanes_that_run_together_at_the_horizon_do_not_cross():
    lines = [np.array([(foot, 539.0), (480, 250)]) for foot in (0, 300, 660, 960)]
    lanes = trace_scores(views([ridge(line) for line in lines]), FRAME, SLOTS, LaneRules(far_shift=-0.05)).lanes
    rows = np.linspace(max(lane.points[-1, 1] for lane in lanes), 500)
    assert rows[0] < 275 and (np.diff([columns_at(lane.points, rows) for lane in lanes], axis=0) > 0).all()


@pytest.mark.parametrize("classes", [SLOTS, BINARY])
@pytest.mark.parametrize("labels_end", [450, 540])
def test_ends_are_learnt(planes, classes, labels_end):
    for plane in planes:
        plane[:25] = plane[95:] = 0
    found = views(planes if classes is SLOTS else [sum(planes)])
    rows = [np.linspace(min(line[0, 1], labels_end), 285, 20) for line in SHOT.true_lines()]
    truth = [np.column_stack([columns_at(line, y), y]) for line, y in zip(SHOT.true_lines(), rows, strict=True)]
    rules = learn_rules([Example(whole_lanes(Canvas(found, FRAME), classes), truth, FRAME)] * 8, classes)
    for lane, line in zip(trace_scores(found, FRAME, classes, rules).lanes, truth, strict=True):
        assert lane.points[[0, -1], 1] == pytest.approx(line[[0, -1], 1], abs=6) and error(lane, line) < 5


@pytest.mark.parametrize("is_true", [False, True])
def test_how_sure_a_lane_must_be_is_learnt(planes, is_true):
    found = views([planes[0] * 0.55, *planes[1:3], planes[3] * 0.55])
    truth = SHOT.true_lines() if is_true else SHOT.true_lines()[1:3]
    rules = learn_rules([Example(whole_lanes(Canvas(found, FRAME), SLOTS), truth, FRAME)] * 8, SLOTS)
    assert len(trace_scores(found, FRAME, SLOTS, rules).lanes) == len(truth)


def test_paint_that_is_short_and_unsure_beside_good_lines_is_dropped(planes):
    scrap = planes[3] * (np.arange(160)[:, None] // 15 == 3)
    counts = [
        len(trace_scores(views([planes[1] + planes[2] + scrap * share]), FRAME, BINARY).lanes) for share in (1, 0.65)
    ]
    assert counts == [3, 2]


def test_paint_gets_the_class_that_is_likeliest_along_it(planes):
    found = views([planes[1] * 0.6 + planes[2] * 0.4, planes[1] * 0.4 + planes[2] * 0.6, planes[0]])
    assert [lane.class_name for lane in trace_scores(found, FRAME, TYPED).lanes] == ["solid", "dashed"]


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
    lanes = trace_scores(found, FRAME, BINARY).lanes
    assert all(error(lane, line) < 2.5 for lane, line in zip(lanes, shot.true_lines(), strict=True))


@given(
    arrays(np.uint8, (3, 10, 12), elements=st.integers(0, 4)),
    st.sampled_from([(8, 5), (200, 120), (90, 300)]),
    st.sampled_from([(SLOTS, None), (TYPED, None), (TYPED, LaneRules(near_end=1, far_shift=-0.1))]),
)
@pytest.mark.filterwarnings("error")
def test_any_probabilities_give_sound_lanes_tracks_and_metres(cells, frame, model):
    classes, rules = model
    shot = Shot(size=frame, focal=100)
    tracker = Tracker(smooth=True, ruler=Ruler(shot.camera()))
    for winners in cells:
        scores = np.array(
            [cv2.resize((winners == index).astype(np.float32), (48, 32)) for index in range(len(classes))]
        )
        traced = trace_scores([(Geometry(size=(48, 32), frame=frame), scores)], frame, classes, rules)
        for road in (Ruler(None, 3.7).measure(traced), tracker.update(traced)):
            json.dumps(road.as_json(), allow_nan=False)
            for lane in road.lanes:
                assert lane.points.shape == (32, 2) and (lane.points >= 0).all() and (lane.points <= frame).all()
                assert (np.diff(lane.points[:, 1]) <= 0).all() and measure.sharpest_turn(lane.points) < 25
