import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from lanseg.classes import IGNORE
from lanseg.lanes import find_lanes
from tests.lanes import measure
from tests.lanes.roads import BINARY, OTHER, SLOTS, SOLID, TYPED, Painter, binary


def lanes_of(road):
    """The lanes in the binary mask, which must be the road's lines and nothing else."""
    found = find_lanes(binary(road.mask), BINARY)
    assert len(found.lanes) == road.count_right(found.lanes) == len(road.lines)
    return found


def test_real_masks_give_the_right_number_of_lanes(shared_data):
    assert np.mean(measure.dashcam_counts(shared_data, "val")) >= 0.95


@pytest.mark.parametrize("as_slots", [False, True])
@pytest.mark.parametrize("width", [16, 30])
def test_drawn_lanes_are_found_again(width, as_slots):
    assert measure.redrawn_culane_f1(width, as_slots) >= 0.98


@pytest.mark.parametrize(("style", "floor"), [("typed", 0.95), ("binary", 0.95), ("ragged", 0.88)])
def test_random_roads(style, floor):
    assert measure.random_roads_f1(style, range(40)) >= floor


@pytest.mark.parametrize("value", [0, OTHER, IGNORE, SOLID])
def test_a_flat_mask_has_no_lanes(value):
    assert find_lanes(np.full((540, 960), value, np.uint8), TYPED).as_json() == {"lanes": [], "offset": None}


@pytest.mark.parametrize("size", [(480, 270), (1640, 590), (3384, 1710), (720, 1280)])
@pytest.mark.parametrize("bend", [0, 1 / 150])
def test_dashes_are_joined_at_any_size(size, bend):
    road = Painter(size, bend, horizon=0.4).line(-5.2).line(-1.7, "dashed", start=4).line(1.7, "dashed", start=6)
    for lane in lanes_of(road).lanes:
        assert lane.points[-1, 1] < road.project(0, 15 if bend else 20)[0, 1]


@pytest.mark.parametrize("style", ["double", "mixed"])
def test_a_double_line_is_one_lane(style):
    left, _ = lanes_of(Painter().line(-1.7, style, start=4).line(1.7)).lanes
    assert np.median(Painter().side_of(left)) == pytest.approx(-1.7, abs=0.05)


def test_outer_lines_that_are_nearly_level_are_found():
    lanes_of(Painter().line(-12).line(-8.5).line(8.5).line(12))


def test_lines_that_touch_at_the_horizon_stay_apart():
    mask, feet = np.zeros((540, 960), np.uint8), [100, 350, 600, 850]
    for foot in feet:
        cv2.line(mask, (foot, 539), (480, 250), 1, 12)
    for lane, foot in zip(find_lanes(mask, BINARY).lanes, feet, strict=True):
        x, y = lane.points.T
        assert np.abs(x - (480 + (foot - 480) * (y - 250) / 289))[y > 285].max() < 6
        assert y.min() < 285


@pytest.mark.parametrize("turn", [-1, 0, 1])
@pytest.mark.parametrize("ahead", [5, 9])
def test_an_arrow_in_a_binary_mask_is_no_lane(turn, ahead):
    road = Painter().line(-1.7).line(1.7, "dashed", start=4)
    road.arrow(0, ahead, turn)
    lanes_of(road)


@pytest.mark.parametrize("ahead", [7, 14])
def test_a_stop_line_and_a_zebra_in_a_binary_mask_are_no_lanes(ahead):
    road = Painter().line(-1.7).line(1.7).line(5.1)
    road.crossing(ahead)
    lanes_of(road)


def test_specks_are_no_lanes_and_lead_none_astray():
    road = Painter().line(-1.7).line(1.7)
    for centre in np.random.default_rng(0).integers(0, (960, 540), (60, 2)).tolist():
        cv2.circle(road.mask, centre, 2, SOLID, cv2.FILLED)
    assert all(lane.points[-1, 1] > 240 for lane in lanes_of(road).lanes)


def test_a_lane_that_changes_type_is_one_lane_of_its_main_class():
    road = Painter().line(1.7, "dashed", start=12)
    road.strip(1.7, 2, 9, SOLID)
    road.strip(-1.7, 2, 70, OTHER)
    [lane] = find_lanes(road.mask, TYPED).lanes
    assert (lane.class_name, lane.class_index, lane.style) == ("solid", SOLID, "solid")
    assert lane.points[-1, 1] < road.project(0, 25)[0, 1]


def test_a_slot_is_one_lane_through_a_gap_and_despite_a_stray_patch():
    road = Painter()
    for side, start, stop in [(-1.7, 2, 7), (-1.7, 14, 60), (3, 9, 11)]:
        road.strip(side, start, stop, 2)
    [lane] = find_lanes(road.mask, SLOTS).lanes
    assert lane.class_index == 2 and lane.points[-1, 1] < 300
    assert np.abs(road.side_of(lane) + 1.7).max() < 0.1


@given(st.floats(-0.4, 0.4))
def test_the_offset_is_the_fraction_of_the_lane_to_the_right_of_its_centre(offset):
    road = Painter()
    for place in (-1.5, -0.5, 0.5, 1.5):
        road.line((place - offset) * 3.5, "dashed" if abs(place) < 1 else "solid", start=6)
    found = lanes_of(road)
    assert [lane.ego for lane in found.lanes] == [None, "left", "right", None]
    assert found.offset == pytest.approx(offset, abs=0.02)


def test_there_is_no_offset_when_one_side_is_missed():
    found = lanes_of(Painter().line(-1.7).line(5.2))
    assert [lane.ego for lane in found.lanes] == ["left", None] and found.offset is None


def test_the_curve_follows_the_points():
    for lane in lanes_of(Painter(bend=1 / 1000).line(-1.7).line(1.7)).lanes:
        x, y = lane.points.T
        assert np.abs(np.polyval(lane.curve, y) - x).mean() < 3


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=24), elements=st.sampled_from([0, 1, 2, IGNORE])),
    st.integers(1, 12),
    st.sampled_from([TYPED, SLOTS]),
)
@pytest.mark.filterwarnings("error")
def test_any_mask_gives_finite_lanes_inside_the_frame(cells, zoom, classes):
    mask = cells.repeat(zoom, axis=0).repeat(zoom, axis=1)
    road = find_lanes(mask, classes)
    assert json.loads(json.dumps(road.as_json(), allow_nan=False)) == road.as_json()
    for lane in road.lanes:
        assert (lane.points >= 0).all() and (lane.points <= mask.shape[::-1]).all()
        assert lane.points.shape == (32, 2)


@pytest.mark.parametrize("density", [0.01, 0.2, 0.5, 0.9])
def test_noise_has_no_lanes(density):
    assert find_lanes(binary(np.random.default_rng(0).random((540, 960)) < density), BINARY).lanes == []


def test_a_diamond_in_a_binary_mask_is_no_lane():
    road = Painter().line(-1.7).line(1.7)
    across, along = np.array([(0, -2), (0.7, 0), (0, 2), (-0.7, 0)]).T
    road.fill(across, 8 + along, OTHER)
    road.fill(0.7 * across, 8 + 0.7 * along, 0)
    lanes_of(road)


def test_whiskers_along_a_thick_line_do_not_break_it_up():
    mask = np.zeros((540, 960), np.uint8)
    mask[300:, 400:430] = 1
    for row in range(304, 530, 7):
        mask[row, 430:445] = mask[row : row + 3, 442:445] = 1
    [lane] = find_lanes(mask, BINARY).lanes
    assert np.abs(lane.points[:, 0] - 415).max() < 3 and np.ptp(lane.points[:, 1]) > 230


@pytest.mark.parametrize("number", range(1, 9))
def test_no_lane_of_a_predicted_mask_doubles_back(number):
    mask = np.array(Image.open(Path(__file__).with_name("hooks") / f"doubles_back_{number}.png"))
    lanes = find_lanes(mask, BINARY).lanes
    assert all(measure.sharpest_turn(lane.points) < 20 and (np.diff(lane.points[:, 1]) < 0).all() for lane in lanes)
    # Cutting lanes short would also remove the corners.
    assert sum(np.hypot(*np.ptp(lane.points, axis=0)) > 230 for lane in lanes) >= 4


def test_a_line_is_joined_through_a_car_that_leaves_ragged_tips():
    mask = np.zeros((540, 960), np.uint8)
    cv2.polylines(
        mask, [np.array([(150, 539), (300, 410), (302, 392)]), np.array([(425, 302), (462, 270)])], False, 1, 5
    )
    cv2.line(mask, (810, 539), (498, 270), 1, 5)
    mask[:270] = 0
    left, _ = find_lanes(mask, BINARY).lanes
    assert left.points[0, 1] > 530 and left.points[-1, 1] < 280


def test_a_dashed_line_survives_a_near_dash_that_looks_like_an_arrow():
    road = Painter().line(-1.7, "dashed", start=12, dash=2, period=6).line(1.7)
    road.arrow(-1.7, 4)
    assert [lane.ego for lane in find_lanes(binary(road.mask), BINARY).lanes] == ["left", "right"]
