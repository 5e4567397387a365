import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanseg.lanes.horizon import find_bonnet, find_horizon
from lanseg.media.images import read_image
from tests.predict.models import drive


@settings(max_examples=6)
@given(st.integers(50, 160), st.sampled_from([0, 15, 35]))
def test_the_horizon_and_the_bonnet_are_found(horizon, bonnet):
    frames = drive(4, horizon, bonnet)
    found = find_horizon(frames)
    assert found == pytest.approx(horizon, abs=8)
    assert find_bonnet(frames, found) == pytest.approx(bonnet, abs=3)


def test_a_stop_line_before_a_standing_car_is_no_bonnet():
    frame = cv2.rectangle(drive(1, 100)[0], (0, 190), (480, 205), (240, 240, 240), cv2.FILLED)
    assert find_bonnet([frame] * 6, 100) == 0


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000), (320, 180)])
def test_a_blank_frame_of_any_shape_has_neither(size):
    frames = [np.full((*size[::-1], 3), 90, np.uint8)]
    assert find_horizon(frames) is None and find_bonnet(frames) == 0


@pytest.mark.parametrize(
    ("folder", "horizon", "bonnet"), [("dashcam/val/images", (400, 450), (25, 60)), ("road-photos", (295, 320), (0, 0))]
)
def test_real_cameras(shared_data, folder, horizon, bonnet):
    files = sorted((shared_data / folder).glob("*.jpg"))
    frames = [read_image(file) for file in files[:: len(files) // 6]]
    found = find_horizon(frames)
    assert horizon[0] <= found <= horizon[1] and bonnet[0] <= find_bonnet(frames, found) <= bonnet[1]
