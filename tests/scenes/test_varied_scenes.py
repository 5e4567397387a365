import functools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanseg.scenes.varied import render_varied, shapes, sprites
from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance
from lanseg.scenes.varied.things import Panel

SIZE = (192, 80)
LEVEL = Camera(SIZE, focal=(100, 100), centre=(96, 10), height=1.5, offset=0, heading=0, curvature=0)
seeds = st.integers(0, 2**31)
quick = settings(max_examples=25, deadline=None, derandomize=True)


@functools.cache
def scene(seed):
    return render_varied(seed, SIZE)


def test_a_seed_always_gives_the_same_scene():
    again = render_varied(3, SIZE)
    np.testing.assert_array_equal(again.image, scene(3).image)
    np.testing.assert_array_equal(again.mask, scene(3).mask)
    assert (scene(3).mask != scene(4).mask).any()


@quick
@given(seeds, st.integers(32, 200), st.integers(32, 100))
def test_any_seed_and_size_gives_a_scene_with_no_paint_in_the_sky(seed, width, height):
    made = render_varied(seed, (width, height), [np.full((20, 30, 3), 90, np.uint8)])
    assert (made.image.shape, made.image.dtype, made.mask.shape) == ((height, width, 3), np.uint8, (height, width))
    assert made.mask.max() <= 1
    assert not made.mask[: max(int(made.camera.centre[1]), 0)].any()


def test_labels_lie_on_the_paint():
    red = np.stack([scene(seed).image[..., 0] for seed in range(30)])
    painted = np.stack([scene(seed).mask for seed in range(30)]) > 0
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    assert max(shifts, key=lambda shift: red[np.roll(painted, shift, (1, 2))].mean()) == (0, 0)
    assert 0.02 < painted.mean() < 0.12


def test_photographs_become_the_scenery():
    def greenness(color):
        images = [render_varied(seed, SIZE, [np.full((40, 90, 3), color, np.uint8)]).image for seed in range(4)]
        red, green, _ = np.mean(images, axis=(0, 1, 2))
        return green - red

    assert greenness((20, 200, 20)) > greenness((200, 20, 20)) + 20


@quick
@given(seeds)
def test_each_pixels_place_on_the_ground_projects_back_onto_it(seed):
    camera = Camera.choose(SIZE, Chance(seed))
    across, ahead = camera.ground
    for column, row in ((0, 79), (191, 60), (70, 45)):
        assert camera.project((across[row, column], ahead[row, 0])) == pytest.approx(
            (column + 0.5, row + 0.5), abs=0.01
        )


def test_dashes_cover_their_share_of_a_path():
    dashes = shapes.dashes(shapes.along(1.0, 2, 62), width=0.2, dash=3, gap=9, phase=0.5)
    assert sum(cv2.contourArea(dash.astype(np.float32)) for dash in dashes) == pytest.approx(0.2 * 15)


def test_a_vehicle_hides_all_the_paint_behind_it():
    image, mask = np.zeros((80, 192, 3), np.uint8), np.ones((80, 192), np.uint8)
    rear = sprites.vehicle_end((200, 200, 200), 0.6, Chance(0))
    Panel(rear.pixels, (-0.9, 2.5), (0.9, 2.5), 1.5).draw(LEVEL, image, mask)
    assert not mask[20:58, 75:117].any()
    assert mask[:, :58].all() and mask[72:].all()
