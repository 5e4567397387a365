import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.labels.shapes import MAX_POINTS, Shape, as_points, paint, patch, polygon, stroke

FRAME = (30, 20)
POINTS = st.tuples(st.floats(-10, 40, width=32), st.floats(-10, 30, width=32))
CENTRES = np.stack(np.meshgrid(np.arange(30), np.arange(20)), axis=-1) + 0.5


@given(st.lists(POINTS, min_size=3, max_size=9))
def test_a_pixel_is_filled_when_its_centre_is_inside(corners):
    mask = paint([Shape(3, polygon(np.array(corners), FRAME))], FRAME)
    outline = np.array(corners, np.float32)
    depth = np.array([[cv2.pointPolygonTest(outline, centre, True) for centre in row] for row in CENTRES.tolist()])
    assert (mask[depth > 1e-3] == 3).all()
    assert (mask[depth < -1e-3] == 0).all()


@given(st.lists(POINTS, min_size=2, max_size=5), st.integers(1, 12))
def test_a_stroke_covers_the_centres_within_half_its_width(corners, width):
    points = np.array(corners)
    mask = paint([Shape(1, stroke(points, width, FRAME))], FRAME)
    steps, offsets = np.diff(points, axis=0), CENTRES[:, :, None] - points[:-1]
    along = np.clip((offsets * steps).sum(-1) / np.maximum((steps**2).sum(-1), 1e-12), 0, 1)
    gap = np.linalg.norm(offsets - along[..., None] * steps, axis=-1).min(-1)
    assert mask[gap < 0.48 * width].all()
    assert not mask[gap > 0.501 * width].any()


@pytest.mark.parametrize("width", [1, 2, 5, 8])
@pytest.mark.parametrize("x", [15, 15.5])
def test_an_upright_stroke_has_exactly_its_width(width, x):
    mask = paint([Shape(1, stroke(np.array([[x, -5], [x, 9], [x, 25]]), width, FRAME))], FRAME)
    assert (mask.sum(axis=1) == width).all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, 2, 3], "pairs"),
        ([[1, 2, 3], [4, 5, 6]], "pairs"),
        (None, "pairs"),
        ([1, 2, "x", 4], "not a number"),
        ([1, 2, float("nan"), 4], "finite"),
        ([1, 2], "needs 2"),
        ([0.5] * (2 * MAX_POINTS + 2), "100,000"),
    ],
)
def test_bad_points_say_what_is_wrong(values, cause):
    with pytest.raises(ValueError, match=cause):
        as_points(values, least=2)


def test_an_endless_zigzag_is_refused():
    zigzag = np.column_stack([np.linspace(0, 30, 50_000), np.arange(50_000) % 2 * 1000])
    with pytest.raises(ValueError, match="crosses rows"):
        polygon(zigzag, (30, 1000))


@given(st.integers(-12, 35), st.integers(-12, 25), st.integers(0, 99))
def test_a_patch_is_cut_at_the_frames_edges(left, top, seed):
    is_set = np.random.default_rng(seed).random((7, 9)) < 0.6
    padded = np.zeros((60, 70), np.uint8)
    padded[top + 20 : top + 27, left + 20 : left + 29] = is_set
    assert np.array_equal(paint([Shape(1, patch(is_set, left, top, FRAME))], FRAME), padded[20:40, 20:50])
