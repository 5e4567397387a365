import numpy as np
import pytest
from PIL import Image

from lanseg.data.labels.masks import read_raw_mask
from lanseg.data.labels.schemes import SCHEMES
from lanseg.system.errors import LansegError
from tests.data.files import checked, labels, opened, save, stripes, write_pairs

BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255)
TABLE = {"0,0,0": "background", "#FF0000": "solid", "(0, 255, 0)": "dashed"}


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "P"])
def test_values_are_the_same_in_every_encoding(tmp_path, mode):
    mask = stripes(1, 200, 255)
    if mode == "P":
        save(tmp_path / "a.png", mask, palette=np.random.default_rng(0).integers(0, 256, (256, 3)))
    else:
        picture = Image.fromarray(mask.astype(np.uint16)) if mode == "I;16" else Image.fromarray(mask).convert(mode)
        picture.save(tmp_path / "a.png")
    assert np.array_equal(read_raw_mask(tmp_path / "a.png"), mask)


def test_0_and_255_are_background_and_lane_in_every_encoding(tmp_path):
    write_pairs(tmp_path, [stripes(255), stripes(WHITE, background=BLACK), stripes(1).astype(bool), stripes(1)])
    save(tmp_path / "masks/3.png", stripes(1), palette=[BLACK, WHITE])
    dataset, _ = checked(tmp_path)
    assert dataset.classes.names == ("background", "lane")
    assert all(np.array_equal(mask, stripes(1)) for mask in labels(dataset))
    assert "0 and 255, read as background and lane" in dataset.notes[0]


def test_255_beside_a_class_stays_ignored_even_if_most_frames_have_no_lane(tmp_path):
    dataset = opened(write_pairs(tmp_path, [stripes(1, 255)] * 2 + [stripes(0, 255)] * 20))
    assert np.array_equal(labels(dataset)[0], stripes(1, 255))


def write_three_encodings(root):
    write_pairs(root, [stripes(1, 2), stripes(RED, GREEN, background=BLACK), stripes(), stripes()])
    save(root / "masks/2.png", stripes(1, 2), palette=[BLACK, (128, 0, 0), (0, 128, 0)])
    save(root / "masks/3.png", stripes(2, 0, background=1), palette=[GREEN, BLACK, RED])
    return root


def test_grey_palette_and_rgb_give_the_same_classes(tmp_path):
    dataset, _ = checked(write_three_encodings(tmp_path), colors=TABLE)
    assert dataset.classes.names == ("background", "solid", "dashed")
    assert all(np.array_equal(mask, stripes(1, 2)) for mask in labels(dataset))


def test_an_rgb_mask_with_no_table_shows_the_table_to_write(tmp_path):
    with pytest.raises(
        LansegError, match=r'1\.png is an RGB mask.*data\.colors=\{"0,0,0": background, "0,255,0": lane'
    ):
        checked(write_three_encodings(tmp_path))


def test_an_unknown_colour_is_reported(tmp_path):
    write_pairs(tmp_path, [stripes(RED, background=BLACK), stripes(RED, (9, 8, 7), background=BLACK)])
    with pytest.raises(LansegError, match=r"1\.png has color 9,8,7 \(80 pixels\)"):
        checked(tmp_path, colors=TABLE)


@pytest.mark.slow
@pytest.mark.parametrize(("lane", "stray"), [(1, 2), (1, 77), (255, 1)])
def test_one_stray_value_in_200_masks_is_refused(tmp_path, lane, stray):
    masks = [stripes(lane) for _ in range(200)]
    masks[137][0, :3] = stray
    with pytest.raises(LansegError, match=rf"(?s)1 of 200 .*137\.png has value {stray} \(3 pixels\)"):
        checked(write_pairs(tmp_path, masks))


def test_a_far_value_in_one_of_a_few_masks_is_refused(tmp_path):
    with pytest.raises(LansegError, match="value 7 "):
        checked(write_pairs(tmp_path, [stripes(1), stripes(1, 7), stripes(1)]))


def test_a_jpeg_mask_is_lossy_whatever_its_name(tmp_path):
    write_pairs(tmp_path, [stripes(255)] * 3)
    save(tmp_path / "masks/1.jpg", stripes(255)).replace(tmp_path / "masks/1.png")
    assert len(opened(tmp_path).classes) == 2
    with pytest.raises(LansegError, match=r"1\.png is a JPEG, which is lossy"):
        checked(tmp_path)


def test_blurred_masks_never_make_classes(tmp_path):
    blurred = stripes(255)
    blurred[0] = np.arange(64) * 4
    assert len(opened(write_pairs(tmp_path, [blurred] * 3)).classes) == 2
    with pytest.raises(LansegError, match="smoothing or lossy"):
        checked(tmp_path)


@pytest.mark.parametrize("values", [(1, 2, 3), (5, 10, 15, 20), (127, 255), (128,), (38, 75)])
def test_numbers_and_shades_become_classes_in_order(tmp_path, values):
    dataset = opened(write_pairs(tmp_path, [stripes(*values)] * 3))
    assert len(dataset.classes) == len(values) + 1
    assert np.array_equal(labels(dataset)[0], stripes(*range(1, len(values) + 1)))


@pytest.mark.parametrize("scheme", [*SCHEMES, None])
def test_apolloscape_ids_go_through_the_scheme(tmp_path, scheme):
    raw = stripes(200, 218, 221, 255)
    dataset = opened(write_pairs(tmp_path, [raw] * 2), classes=scheme)
    assert dataset.classes == SCHEMES[scheme or "baidu9"].classes
    assert np.array_equal(labels(dataset)[0], SCHEMES[scheme or "baidu9"].lookup[raw])


def test_an_unknown_apolloscape_id_is_reported(tmp_path):
    with pytest.raises(LansegError, match=r"value 199 .*ApolloScape has no such id"):
        checked(write_pairs(tmp_path, [stripes(200), stripes(199)]), classes="baidu8")


def test_a_few_masks_of_0_and_255_among_those_of_0_and_1_are_lanes(tmp_path):
    dataset = opened(write_pairs(tmp_path, [stripes(1)] * 9 + [stripes(255)]))
    assert all(np.array_equal(mask, stripes(1)) for mask in labels(dataset))


def test_a_mask_of_0_and_255_that_the_sampled_masks_miss_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("lanseg.data.labels.masks._SAMPLED_MASKS", 2)
    dataset, _ = checked(write_pairs(tmp_path, [stripes(1), stripes(255), stripes(1)]))
    assert any("(255): those of images/1.jpg" in note for note in dataset.notes)


def test_grey_masks_of_0_and_255_beside_a_colour_table(tmp_path):
    write_pairs(tmp_path, [stripes(RED, background=BLACK), stripes(255)])
    dataset = opened(tmp_path, colors={"0,0,0": "background", "255,0,0": "lane"})
    assert all(np.array_equal(mask, stripes(1)) for mask in labels(dataset))
    assert "Pixels of 255 are ignored" in opened(tmp_path, colors=TABLE).notes[0]


def test_255_among_uneven_shades_is_ignored_aloud_until_it_is_named(tmp_path):
    write_pairs(tmp_path, [stripes(100, 255)] * 3)
    assert "give 3 names in data.classes" in opened(tmp_path).notes[1]
    assert np.array_equal(labels(opened(tmp_path, classes="background, a, b"))[0], stripes(1, 2))
