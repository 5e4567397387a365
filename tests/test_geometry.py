import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.config.schema import BirdsEye
from lanseg.geometry import Geometry, round_trip, source_mask

COMPETITION = BirdsEye(
    source=((800, 730), (2583, 730), (0, 1709), (3383, 1709)), target=((0, 0), (1, 0), (0.325, 1), (0.675, 1))
)


@st.composite
def geometries(draw):
    frame = draw(st.integers(301, 900)), draw(st.integers(201, 500))
    crop = draw(st.integers(0, frame[1] // 2))
    bonnet = draw(st.integers(0, frame[1] // 12))
    size = (round(side / draw(st.floats(0.8, 4.3))) for side in (frame[0], frame[1] - crop - bonnet))
    return Geometry(size=tuple(size), frame=frame, crop_top=crop, crop_bottom=bonnet)


def thin_line(frame, slope):
    x, y = np.meshgrid(np.arange(frame[0]) + 0.5, np.arange(frame[1]) + 0.5)
    return (np.abs(x - frame[0] / 2 - slope * (y - frame[1] * 0.75)) < 2.5).astype(np.uint8)


def row_centres(plane):
    return (plane * np.arange(plane.shape[1])).sum(axis=1) / plane.sum(axis=1)


@given(geometries(), st.sampled_from([-0.37, -0.21, 0.13, 0.33]))
def test_a_thin_line_comes_back_where_it_was(geometry, slope):
    mask = thin_line(geometry.frame, slope)
    rows = slice(geometry.crop_top + 6, -geometry.crop_bottom - 6)
    scores = geometry.to_source(geometry.coverage(mask, 2)[1].astype(np.float32), geometry.frame)
    # Over a few rows at a time, because the mask's own staircase is off by a quarter of a pixel in each.
    shifts = np.convolve(row_centres(scores[rows]) - row_centres(mask[rows]), np.ones(6) / 6, "valid")
    assert np.abs(shifts).mean() < 0.25
    back = round_trip(geometry, mask, 2)[rows]
    kept = back.any(axis=1)
    assert kept.mean() > 0.9
    assert abs((row_centres(back[kept]) - row_centres(mask[rows][kept])).mean()) < 0.25


@given(geometries(), st.sampled_from([1, 2, 4]), st.floats(0.3, 0.7), st.floats(0.7, 0.8))
def test_images_labels_and_the_matrix_agree(geometry, reduction, across, down):
    (width, height), centre = geometry.frame, np.multiply(geometry.frame, (across, down))
    x, y = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    disc = (np.hypot(x - centre[0], y - centre[1]) < 20).astype(np.uint8)
    padded = np.pad(disc * 255, ((0, -height % reduction), (0, -width % reduction)))
    decoded = cv2.resize(padded, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)
    expected = (geometry.matrix(geometry.frame) @ (*centre, 1))[:2]
    for plane in (geometry.to_network(decoded, geometry.frame, reduction), geometry.coverage(disc, 2)[1]):
        moments = cv2.moments(plane)
        assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5 == pytest.approx(expected, abs=0.2)


@given(geometries())
def test_coverage_keeps_a_one_pixel_line_on_another_class_and_leaves_ignore_out(geometry):
    mask = np.ones(geometry.frame[::-1], np.uint8)
    mask[:, 150], mask[:, 200:] = 2, 255
    planes = geometry.coverage(mask, 3)
    assert set(planes) == {1, 2}
    pixels_wide = planes[2].sum(axis=1).mean() / 255 * geometry.frame[0] / geometry.size[0]
    assert pixels_wide == pytest.approx(1, abs=0.25)
    assert not planes[1][:, -2:].any()


def test_a_crop_applies_in_proportion():
    geometry = Geometry(size=(64, 16), frame=(1280, 720), crop_top=400, crop_bottom=40)
    lane = np.stack([np.zeros((16, 64), np.float32), np.ones((16, 64), np.float32)])
    mask, confidence = source_mask([(geometry, lane)], (960, 540))
    assert np.flatnonzero(mask.all(axis=1)).tolist() == list(range(300, 510))
    assert not confidence[:300].any() and not confidence[510:].any()


@pytest.mark.parametrize(
    "fields",
    [{"size": (0, 0)}, {"size": (10**6, 10**6)}, {"frame": (0, 40)}, {"crop_bottom": -1}, {"crop_bottom": 30}],
)
def test_an_impossible_geometry_is_refused(fields):
    with pytest.raises(ValueError, match=r"each side must have|leaves nothing"):
        Geometry(**{"size": (8, 8), "frame": (40, 40), "crop_top": 10} | fields)


def test_views_are_averaged_only_where_they_saw():
    def view(crop, lane):
        return Geometry(size=(8, 8), frame=(40, 40), crop_top=crop), np.float32([1 - lane, lane])[
            :, None, None
        ] * np.ones((8, 8), np.float32)

    mask, confidence = source_mask([view(10, 0.7), view(20, 0.1)], (40, 40))
    assert mask[[5, 15, 30], 0].tolist() == [0, 1, 0]
    assert confidence[[5, 15, 30], 0] == pytest.approx([0, 0.7, 0.6])


def test_the_birds_eye_view_is_one_warp_and_is_undone():
    geometry = Geometry(size=(512, 512), frame=(3384, 1710), birds_eye=COMPETITION)
    frame = (1692, 855)
    corners = cv2.perspectiveTransform(np.array([COMPETITION.source]) / 2, geometry.matrix(frame))[0]
    assert corners == pytest.approx(np.array(COMPETITION.target) * 512, abs=1e-2)
    mask = np.zeros(frame[::-1], np.uint8)
    cv2.line(mask, (400, 850), (800, 380), 1, 12)
    back = round_trip(geometry, mask, 2)
    assert (back & mask).sum() / (back | mask).sum() > 0.9
    rows = slice(400, 830)
    assert abs((row_centres(back[rows]) - row_centres(mask[rows])).mean()) < 0.25
    image = geometry.to_network(mask * 255)
    assert np.abs(image.astype(int) - geometry.coverage(mask, 2)[1]).mean() < 0.5


@given(st.integers(400, 880), st.sampled_from([(128, 64), (48, 20), (320, 192)]), st.booleans())
def test_a_one_pixel_line_survives_a_birds_eye_view(column, size, lies_across):
    geometry, frame = Geometry(size=size, frame=(3384, 1710), birds_eye=COMPETITION), (1280, 720)
    mask = np.zeros(frame[::-1], np.uint8)
    if lies_across:
        mask[column // 2 + 250] = 1
    else:
        mask[:, column] = 1
    for plane in (geometry.coverage(mask, 2)[1], geometry.to_network(mask * 255)):
        assert plane[:, size[0] // 2].any() if lies_across else plane.any(axis=1).all()


def test_real_labels_come_back(shared_data):
    geometry = Geometry(size=(512, 128), frame=(1280, 720), crop_top=400)
    masks = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in (shared_data / "dashcam-masks" / "val").iterdir()]
    pairs = [(mask, round_trip(geometry, mask, 2)) for mask in masks]
    iou = sum((a & b).sum() for a, b in pairs) / sum((a | b).sum() for a, b in pairs)
    print(f"round-trip IoU {iou:.4f}")
    assert iou >= 0.98
