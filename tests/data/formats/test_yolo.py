from pathlib import Path

import numpy as np
import pytest

from lanseg.data.labels.masks import read_raw_mask
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, names, opened, photo, save, stripes, write_pairs

TWO_STRIPES = "0 .0625 .5 .125 .5 .125 1 .0625 1\n1 .1875 .5 .25 .5 .25 1 .1875 1\n"


@pytest.fixture
def root(tmp_path):
    write_pairs(tmp_path / "set/train", [TWO_STRIPES] * 2, mask="labels/{}.txt")
    write_pairs(tmp_path / "set/valid", [TWO_STRIPES], mask="labels/{}.txt", first=5)
    return tmp_path / "set"


@pytest.mark.parametrize(
    "text",
    [
        "train: train/images\nval: valid/images\nnc: 2\nnames: [solid, no]",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 5\nnames: ['solid', 'no']",
        "\ufeffpath: /home/other/set\r\nTrain: train\r\nval: val/images\r\ntest:\r\nnames:\r\n\t1: no\r\n\t0: solid",
        "train: C:\\set\\train\\images\nvalid: [C:\\set\\valid\\images]\nnames:\n- solid\n- no",
        "train: train.txt\nval: valid/images\nnames: [solid, no]",
        "names: [solid, no]",
    ],
)
def test_descriptions(root, text):
    save(root / "train.txt", "./train/images/0.jpg\n./train/images/1.jpg\n")
    for path in (save(root / "data.yaml", text), root):
        dataset, _ = checked(path)
        assert (dataset.format, dataset.classes.names) == ("yolo", ("background", "solid", "no"))
        assert (len(dataset.train), names(dataset.val)) == (2, ["valid/images/5.jpg"])
        assert np.array_equal(dataset.read_label(dataset.val[0], SIZE), stripes(1, 2))
        assert any("nc: 5" in note for note in dataset.notes) == ("nc: 5" in text)


@pytest.mark.parametrize(
    "text", ["path: ../set\ntrain: train/images\nval: valid/images", "train: {0}/train/images\nval: {0}/valid/images"]
)
def test_a_description_kept_elsewhere(root, text):
    dataset = opened(save(root.parent / "configs/lanes.yaml", f"{text.format(root)}\nnames: [a, b]"))
    assert (dataset.root, len(dataset.train), len(dataset.val)) == (root, 2, 1)


def test_a_list_may_name_images_elsewhere(root):
    save(root.parent / "job/train.txt", f"{root}/train/images/0.jpg\n{root}/train/images/1.jpg\n")
    _, stats = checked(save(root.parent / "job/data.yaml", "train: train.txt\nnames: [a, b]"))
    assert stats.class_presence.all()


def test_with_no_description_the_ids_give_the_classes(root):
    assert opened(root).classes.names == ("background", "class_0", "class_1")
    save(root / "classes.txt", "solid\ndashed\n")
    assert opened(root).classes.names == ("background", "solid", "dashed")


def test_an_empty_or_missing_label_is_no_lanes(root):
    save(root / "train/labels/1.txt", "\n")
    save(root / "train/images/2.jpg", photo(2))
    assert checked(root)[1].class_presence[:, 1].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0 0 1 0 1 1", "class 2"),
        ("lane 0 0 1 0 1 1", "class lane"),
        ("0 .5 .5 .1 .1", "a box"),
        ("0 0 0 1 0 1 1 .9", "pairs"),
        ("0 0 0 640 0 640 400", "outside 0-1"),
        ("0 0 0 1 0 1 nan", "finite"),
    ],
)
def test_a_bad_line_is_named(root, line, cause):
    save(root / "data.yaml", "names: [a, b]")
    save(root / "train/labels/1.txt", f"{TWO_STRIPES}{line}\n")
    with pytest.raises(LansegError, match=rf"1\.txt:3 has .*{cause}"):
        checked(root)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: [a", "not valid YAML"),
        ("names: {a: b}", "must be a list"),
        ("train: gone/pictures\nnames: [a]", "gone/pictures"),
    ],
)
def test_a_bad_description(root, text, cause):
    with pytest.raises(LansegError, match=cause):
        opened(save(root / "data.yaml", text))


def test_real_polygons_match_their_reference_masks(shared_data):
    dataset = opened(shared_data / "dashcam")
    assert (len(dataset.train), len(dataset.val)) == (390, 32)
    for sample in dataset.val:
        truth = read_raw_mask(shared_data / f"dashcam-masks/val/{Path(sample.name).stem}.png")
        assert np.array_equal(dataset.read_label(sample, (1280, 720)), truth)


@pytest.mark.parametrize(
    ("file", "text"), [("classes.txt", "ignore\nsolid\ndashed"), ("data.yaml", "names: [ignore, solid, dashed]")]
)
def test_ids_keep_their_place_beside_ignore(root, file, text):
    dataset = opened(save(root / file, text).parent)
    assert dataset.classes.names == ("background", "solid", "dashed")
    assert np.array_equal(dataset.read_label(dataset.val[0], SIZE), stripes(255, 1))


def test_a_polygon_that_goes_there_and_back_is_a_line_but_a_bow_tie_is_not(root):
    save(root / "valid/labels/5.txt", "0 .1 .1 .2 .5 .1 .9 .2 .5\n1 .5 0 1 1 1 0 .5 1")
    dataset = opened(root, line_width=2)
    mask = dataset.read_label(dataset.val[0], SIZE)
    assert (mask[20, 12], mask[20, 7], mask[20, 34], mask[2, 48]) == (1, 0, 2, 0)


@pytest.mark.parametrize(
    "points", [".4 .9 .45 .5 .6 .1", ".45 .8 1 .5 .5 1 .55 .2 1 0 0 0", ".45 .8 2 .5 .5 2 .55 .2 2"]
)
def test_keypoints_are_known_without_a_description(tmp_path, points):
    write_pairs(tmp_path, [f"0 .5 .5 .2 .8 {points}"] * 2, mask="labels/{}.txt")
    with pytest.raises(LansegError, match="keypoints"):
        opened(tmp_path)


def test_a_renamed_label_is_not_taken_for_a_frame_with_no_lanes(root):
    (root / "train/labels/1.txt").rename(root / "train/labels/8fa3c-1.txt")
    with pytest.raises(LansegError, match=r"8fa3c-1\.txt has no image, and train/images/1\.jpg has no label"):
        opened(root)


def test_folders_that_were_unpacked_into_themselves(tmp_path):
    write_pairs(tmp_path, [TWO_STRIPES] * 2, "images/images/train/{}.jpg", "labels/labels/train/{}.txt")
    save(tmp_path / "data.yaml", "train: images/train\nnames: [a, b]")
    assert checked(tmp_path)[1].class_presence.all()


@pytest.mark.parametrize(
    ("text", "ids"), [("1 a\n2 b", "12"), ("1 a\n2 b", "01"), ("0 a\n2 b\n3 c", "02"), ("5: b\n3: a", "35")]
)
def test_numbered_names_keep_their_ids(tmp_path, text, ids):
    rows = "".join(f"{number}{row[1:]}\n" for number, row in zip(ids, TWO_STRIPES.splitlines(), strict=True))
    save(write_pairs(tmp_path, [rows] * 2, mask="labels/{}.txt") / "classes.txt", text)
    dataset = opened(tmp_path)
    assert dataset.classes.names[:3] == ("background", "a", "b")
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, 2))


@pytest.mark.parametrize("ignored", ["ignore_label", "-1", "255"])
def test_a_value_mapped_to_no_class_is_ignored(tmp_path, ignored):
    write_pairs(tmp_path, [stripes(9, 30)] * 2)
    save(tmp_path / "data.yaml", f"train: images\nnames: [background, a]\nlabel_mapping: {{9: 1, 30: {ignored}}}")
    dataset = opened(tmp_path)
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, 255))


def test_a_class_may_be_named_null(root):
    assert opened(save(root / "data.yaml", "names: [null, dashed]")).classes.names[1:] == ("null", "dashed")
