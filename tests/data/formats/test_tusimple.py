import json

import numpy as np
import pytest

from lanseg.config.load import load_config
from lanseg.data.formats.tusimple import Record
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, names, opened, photo, save


def write_records(file, folder, clips, lanes=([50, 50, 50], [-2, 20, 20], [-2, -2, -2], [8, 8, 8]), **more):
    records = [
        {"lanes": lanes, "h_samples": [10, 20, 39], "raw_file": f"clips/{clip}/20.jpg", **more} for clip in clips
    ]
    for record in records:
        save(folder / record["raw_file"], photo(len(list(folder.parent.rglob("*.jpg")))))
    return save(file, "\n".join(map(json.dumps, records)))


@pytest.fixture
def root(tmp_path):
    train, test = tmp_path / "train_set", tmp_path / "test_set"
    write_records(train / "label_data_0313.json", train, ["0313-1/1", "0313-1/2", "0313-1/3"])
    write_records(train / "label_data_0531.json", train, ["0531/1", "0531/2"])
    write_records(test / "test_tasks_0627.json", test, ["0530/1"], lanes=[])
    write_records(tmp_path / "test_label.json", test, ["0530/1"])
    return tmp_path


def test_the_download_as_unpacked(root):
    dataset, _ = checked(root, line_width=3, slots=True, split_by="name")
    assert dataset.format == "tusimple"
    assert names(dataset.test) == ["test_set/clips/0530/1/20.jpg"]
    assert names(dataset.val) == ["train_set/clips/0531/1/20.jpg", "train_set/clips/0531/2/20.jpg"]
    mask = dataset.read_label(dataset.test[0], SIZE)
    columns = {
        dataset.classes.names[value]: np.flatnonzero(mask[30] == value).tolist() for value in set(mask[30]) - {0}
    }
    assert columns == {"left_2": [7, 8, 9], "left_1": [19, 20, 21], "right_1": [49, 50, 51]}
    assert not mask[:18, 15:25].any()
    assert dataset.classes.mirror_order == [0, 6, 5, 4, 3, 2, 1]


def test_all_lanes_are_one_class_unless_slots_are_named(root):
    write_records(
        root / "train_set/label_data_0313.json", root / "train_set", ["0313-1/1"], [[x] * 3 for x in range(4, 64, 8)]
    )
    dataset = opened(root, line_width=2)
    assert dataset.classes.names == ("background", "lane") and len(dataset.lanes(dataset.train[0])) == 8
    assert dataset.read_label(dataset.train[0], SIZE)[30, 4::8].tolist() == [1] * 8
    named = opened(root, line_width=2, classes=["background", *"abcdefgh"])
    assert named.read_label(named.train[0], SIZE)[30, 4::8].tolist() == list(range(1, 9))
    with pytest.raises(LansegError, match="Give 2 to merge"):
        opened(root, classes=["background", "a", "b"])


@pytest.mark.parametrize(
    ("types", "settings", "expected"),
    [
        ([1, 3, 3, 1], {}, ["class_1", "class_3", "class_1"]),
        ("0 1 1 0", {"classes": ["background", "solid", "dashed"]}, ["solid", "dashed", "solid"]),
        ([3, 1, 1, 3], {"classes": ["background", "a", "b", "c"]}, ["c", "a", "c"]),
        ([1, 3, 3, 1], {"class_map": {"class_1": "solid", "class_3": "dashed"}}, ["solid", "dashed", "solid"]),
        (["solid", "Spur", "Spur", "solid"], {}, ["solid", "Spur", "solid"]),
        ([1, 3, 3, 1], {"classes": ["background", "lane"]}, ["lane"] * 3),
        ([1, 3, 3, 1], {"slots": "fixed"}, ["right_1", "left_1", "left_2"]),
    ],
)
def test_the_classes_key_gives_each_lane_its_class(tmp_path, types, settings, expected):
    write_records(tmp_path / "a/labels.json", tmp_path / "a", ["0/1", "0/2"], classes=types)
    dataset, _ = checked(tmp_path, line_width=3, **settings)
    row = dataset.read_label(dataset.train[0], SIZE)[30]
    assert [dataset.classes.names[row[x]] for x in (50, 20, 8)] == expected
    assert len(dataset.lanes(dataset.train[0])) == 3 and isinstance(dataset.train[0].shapes, Record)


@pytest.mark.parametrize(
    ("more", "settings", "cause"),
    [
        ({}, {}, r'b\.json:1 has no "classes"'),
        ({"classes": [1, 2]}, {}, r"b\.json:1 has 4 lanes"),
        ({"classes": [1, 2, 3, 4]}, {"classes": ["background", "a", "b"]}, "holds 1, 2, 3, 4"),
    ],
)
def test_types_that_do_not_fit_are_named(tmp_path, more, settings, cause):
    write_records(tmp_path / "a/train_a.json", tmp_path / "a", ["0/1"], classes=[1, 2, 2, 1])
    write_records(tmp_path / "a/train_b.json", tmp_path / "a", ["0/2"], **more)
    with pytest.raises(LansegError, match=cause):
        checked(tmp_path, **settings)


def test_a_file_that_names_no_split_is_not_trained_on(root):
    write_records(root / "holdout.json", root / "more", ["0701/1"])
    assert len(opened(root).train) == 5


def test_resized_images_are_noticed(root):
    save(root / "train_set/clips/0313-1/2/20.jpg", photo(size=(32, 20)))
    with pytest.raises(LansegError, match=r"0313\.json:2 has points outside"):
        checked(root)


def test_the_recipe_reads_it(root):
    assert len(opened(root, **load_config("tusimple").data.model_dump(exclude={"path"})).classes) == 2
