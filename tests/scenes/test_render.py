from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanseg.scenes.drive import Drive
from lanseg.scenes.effects import Lens
from lanseg.scenes.render import BONNET_ID, Photos, Setting, render, render_no_road
from lanseg.scenes.rng import Rng

SIZE = (320, 176)
LINE_IDS = {("solid", "white"): 200, ("solid", "yellow"): 204, ("dashed", "white"): 201, ("dashed", "yellow"): 203}


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(32, 200), st.integers(32, 200))
def test_any_seed_and_size_gives_the_same_valid_scene_twice(seed, width, height):
    photos = Photos([np.full((20, 30, 3), 90, np.uint8)], [np.ones((8, 8), np.float32)])
    scene, again = (render(Setting.choose(seed, (width, height)), photos) for _ in range(2))
    assert scene.image.shape == render_no_road(seed, (width, height), photos).shape == (height, width, 3)
    np.testing.assert_array_equal(scene.image, again.image)
    assert all(np.isfinite(lane.points).all() for lane in scene.lanes)


def test_true_lanes_lie_on_paint_of_their_type_and_run_through_its_gaps():
    painted = {"solid": [], "dashed": []}
    for seed in range(12):
        setting = replace(Setting.choose(seed, SIZE), traffic=())
        _, ids, lanes = render(setting)
        for points, style, color, is_hidden in lanes:
            columns, rows = points[:100].clip(0, np.subtract(SIZE, 1)).astype(int).T
            near_paint = cv2.dilate((ids == LINE_IDS[style, color]).view(np.uint8), np.ones((3, 5), np.uint8))
            if not is_hidden and (in_view := ids[rows, columns] != BONNET_ID).any():
                painted[style].append(near_paint[rows, columns][in_view].mean())
    assert np.median(painted["solid"]) > 0.8 and 0.15 < np.median(painted["dashed"]) < 0.7


@given(st.integers(0, 999))
def test_a_lens_moves_points_as_it_moves_the_picture(seed):
    lens, dot = Lens(SIZE, Rng(seed)), np.zeros(SIZE[::-1], np.float32)
    dot[128:132, 238:242] = 1
    moments = cv2.moments(lens.warp_image(dot))
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    np.testing.assert_allclose(lens.warp_points(np.array([[240.0, 130]]))[0], centre, atol=0.3)


def test_a_drives_events_are_where_its_pictures_show_the_car_over_a_line():
    drive = Drive(1, SIZE, 40)
    assert {event.kind for event in drive.events} == {"lane_change", "departure"}
    for event in drive.events[:3]:
        feet = [lane.points[0, 0] - SIZE[0] / 2 for lane in drive.frame(event.start).lanes]
        assert (min(feet, key=abs) > 0) == (event.side == "right")
        assert abs(drive.offset(event.start)) == pytest.approx(0.9, abs=0.15)
