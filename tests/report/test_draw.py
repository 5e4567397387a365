import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lanseg.classes import IGNORE, Classes
from lanseg.report import draw

CLASSES = Classes.from_names(["background", "solid", "dashed"], colors=[(0, 0, 0), (255, 0, 0), (0, 0, 255)])


def has_color(picture, color):
    return (picture == color).all(axis=-1)


@given(st.integers(0, 999), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_an_overlay_tints_the_foreground_and_nothing_else(seed, width, height, mirrored):
    random = np.random.default_rng(seed)
    image = random.integers(0, 256, (height, width, 3), np.uint8)
    mask = random.choice(np.array([0, 1, 2, IGNORE], np.uint8), (height, width))
    if mirrored:
        image, mask = image[:, ::-1], mask[:, ::-1]
    before, expected = image.copy(), image.astype(float)
    for index in (1, 2):
        expected[mask == index] = 0.3 * image[mask == index] + 0.7 * np.array(CLASSES.colors[index])
    np.testing.assert_allclose(draw.overlay(image, mask, CLASSES), expected, atol=0.51)
    np.testing.assert_array_equal(image, before)


def test_a_saved_mask_holds_class_numbers_and_shows_their_colours(tmp_path):
    mask = np.array([[0, 1], [2, IGNORE]], np.uint8)
    draw.save_mask(file := tmp_path / "道路" / "mask.png", mask, CLASSES)
    with Image.open(file) as saved:
        assert saved.mode == "P"
        np.testing.assert_array_equal(saved, mask)
        assert np.asarray(saved.convert("RGB"))[0, 1].tolist() == [255, 0, 0]


@pytest.mark.parametrize(("name", "kind"), [("é.jpg", "JPEG"), ("é.PNG", "PNG")])
def test_a_saved_image_keeps_its_channel_order(tmp_path, name, kind):
    image = np.full((16, 16, 3), (200, 100, 20), np.uint8)
    draw.save_image(tmp_path / name, image)
    with Image.open(tmp_path / name) as saved:
        assert saved.format == kind
        np.testing.assert_allclose(saved, image, atol=3)


@given(st.lists(st.text(st.characters(), max_size=200), min_size=1, max_size=6), st.integers(60, 600))
def test_a_legend_shows_every_colour_whatever_the_names(names, width):
    entries = [(name, (255, 10 * index, 0)) for index, name in enumerate(names)]
    strip = draw.legend(entries, width)
    assert strip.shape[1] == width
    assert all(has_color(strip, color).sum() > 200 for _, color in entries)


def test_a_contact_sheet_keeps_every_tile_whole():
    sizes = [(30, 80), (50, 40), (20, 20)]
    tiles = [("车道/\udcff" + "x" * 999, np.full((*size, 3), (n, 0, 255), np.uint8)) for n, size in enumerate(sizes)]
    sheet = draw.contact_sheet(tiles, columns=2)
    assert [has_color(sheet, (n, 0, 255)).sum() for n in range(3)] == [2400, 2000, 400]
    assert sheet.shape[1] < 3 * 80
