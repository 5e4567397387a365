"""With the settings that `migrate` gives an old run, its data reads and splits as it did in that release."""

import shutil

import pytest

from lanseg import migrate
from tests.data.formats.test_empty_frames import write, yolo
from tests.data.formats.test_tusimple import write_records
from tests.data.test_held_out import loaded, write_splits


def leaky_folders(root):
    write_splits(root, train=6, val=2, test=2, holdout=3)
    shutil.copy(root / "val/images/6.jpg", root / "train/images/0.jpg")
    (root / "classes.txt").write_text("solid\ndashed")


def half_labelled(root):
    write(root, yolo, [index < 8 for index in range(30)])


def two_days_of_eight_typed_lanes(root):
    for day in ("0313", "0531"):
        clips, lanes = [f"{day}/{index}" for index in range(12)], [[x] * 3 for x in range(4, 64, 8)]
        write_records(root / f"a/label_data_{day}.json", root / "a", clips, lanes, classes=[1, 2] * 4)


@pytest.mark.parametrize(
    ("write_data", "released"),
    [
        (leaky_folders, "df7921ccd5ceb59f:33b75ccebc3cc64b6769b272a534bc4e:"),
        (half_labelled, "0f20f6d38d4746af:59bc85b837490931e7ed7f1675123257:"),
        (two_days_of_eight_typed_lanes, "5e0f2d5b83a7d637:e1de6ea0b720939c9405b4df211e9ebb:"),
    ],
)
def test_the_samples_and_labels_are_those_that_a_resume_expects(tmp_path, write_data, released):
    write_data(tmp_path)
    settings = migrate.metadata({"format_version": 2, "config": {"train": {}}, "geometry": {}}, "")["config"]["data"]
    assert loaded(tmp_path, **settings).fingerprint() == released
