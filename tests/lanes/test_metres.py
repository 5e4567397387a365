from dataclasses import replace

import numpy as np
import pytest

from lanseg.lanes import Ruler, find_lanes
from lanseg.system.errors import LansegError
from tests.lanes import measure
from tests.lanes.drives import Shot
from tests.lanes.roads import BINARY

BEND = Shot(offset=0.6, heading=2, curvature=1 / 250)
KEYS = ("offset_m", "lane_width_m", "heading_deg", "curvature_per_m")


def known(road):
    return {key for key in KEYS if road.as_json()[key] is not None}


def assert_true_to(road, shot):
    assert road.offset_m == pytest.approx(shot.offset, abs=0.05)
    assert road.lane_width_m == pytest.approx(shot.lane_width, abs=0.08)
    assert road.heading_deg == pytest.approx(shot.heading, abs=0.3)
    assert road.curvature_per_m == pytest.approx(shot.curvature, rel=0.1)


def test_random_bends_are_measured_within_a_tenth_of_a_metre_and_a_fifth_of_their_curvature():
    assert (measure.metre_errors(range(25, 35)) < [0.1, 0.1, 0.75, 0.2]).all()


@pytest.mark.parametrize(
    "lens",
    [
        {"roll": 4},
        {"pitch": 12, "height": 2.5},
        {"distortion": (-0.35, 0.12, 0.002, 0.001), "focal": 600},
        {"distortion": (-0.05, 0.01, 0, 0), "is_fisheye": True, "focal": 500},
    ],
)
def test_the_lens_and_its_mounting_are_undone(lens):
    shot = replace(BEND, **lens)
    assert_true_to(Ruler(shot.camera()).measure(shot.exact_road()), shot)


def test_a_camera_that_is_turned_aside_does_not_turn_the_car():
    assert Ruler(BEND.camera(yaw=2)).measure(BEND.exact_road()).heading_deg == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("error", [-1.5, 1.5])
def test_the_lines_correct_the_pitch(error):
    assert_true_to(Ruler(BEND.camera(pitch=BEND.pitch + error)).measure(BEND.exact_road()), BEND)


def test_points_lie_on_the_road():
    left, right = Ruler(Shot().camera()).measure(Shot(offset=0.5, reach=40).exact_road()).lanes
    np.testing.assert_allclose(left.points_m[:, 0], -2.35, atol=0.02)
    np.testing.assert_allclose(right.points_m[:, 0], 1.35, atol=0.02)
    assert right.points_m[-1, 1] == pytest.approx(40, abs=0.5) and (np.diff(right.points_m[:, 1]) > 0).all()


def test_a_resized_frame_is_measured_and_a_cropped_one_refused():
    mask = BEND.mask()
    assert_true_to(Ruler(BEND.camera()).measure(find_lanes(mask.repeat(2, 0).repeat(2, 1), BINARY)), BEND)
    with pytest.raises(LansegError, match="another shape"):
        Ruler(BEND.camera()).measure(find_lanes(mask[100:], BINARY))
    with pytest.raises(LansegError, match="image_width"):
        Ruler(replace(BEND.camera(), size=None)).measure(find_lanes(mask[::2, ::2], BINARY))


def test_the_width_alone_gives_the_offset_and_says_what_it_cannot():
    ruler = Ruler.of(lane_width=3.7)
    road = ruler.measure(BEND.exact_road())
    assert known(road) == {"offset_m"} and road.offset_m == pytest.approx(0.6, abs=0.03)
    assert road.offset == BEND.exact_road().offset
    assert all(lane["points_m"] is None for lane in road.as_json()["lanes"]) and "camera file" in ruler.notes[0]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"lines": ()}, set()),
        ({"lines": (0.5,)}, {"heading_deg", "curvature_per_m"}),
        ({"lines": (-0.5, 1.5)}, {"heading_deg", "curvature_per_m"}),
        ({"reach": 11}, {"offset_m", "lane_width_m", "heading_deg"}),
    ],
)
def test_what_the_frame_does_not_show_is_null(change, expected):
    road = replace(BEND, **change).exact_road()
    assert known(Ruler(BEND.camera()).measure(road)) == expected
    assert known(Ruler(None, 3.7).measure(road)) == expected & {"offset_m"}


@pytest.mark.parametrize("side", [-0.5, 0.5])
def test_a_camera_and_a_width_need_only_one_line(side):
    road = Ruler(BEND.camera(), 3.7).measure(replace(BEND, lines=(side,)).exact_road())
    assert road.offset_m == pytest.approx(0.6, abs=0.03) and road.lane_width_m is None


@pytest.mark.parametrize("width", [0, -3.7, 370, float("nan"), "3.7"])
def test_an_impossible_width_is_refused(width):
    with pytest.raises(LansegError, match="in metres"):
        Ruler.of(lane_width=width)
