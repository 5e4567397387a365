import shutil

import numpy as np
import pytest

from lanseg.config.load import load_config
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, names, opened, photo, save, stripes


def write_culane(root, values=(1, 2, 3, 4)):
    for seed, split in enumerate(("train", "val", "test")):
        frames = [f"/driver_{seed}_30frame/0515_0422.MP4/0000{index}" for index in range(2)]
        for index, frame in enumerate(frames):
            save(root / f".{frame}.jpg", photo(2 * seed + index))
            save(root / f".{frame}.lines.txt", "" if index else "20 45 20 20 \n70.5 39 40 20 \n")
            if split != "test":
                save(root / f"laneseg_label_w16{frame}.png", stripes(*values))
        save(root / f"list/{split}.txt", "".join(f"{frame}.jpg\n" for frame in frames))
        if split != "test":
            rows = (f"{frame}.jpg /laneseg_label_w16{frame}.png 1 1 1 1\n" for frame in frames)
            save(root / f"list/{split}_gt.txt", "".join(rows))
    return root


@pytest.mark.parametrize("values", [(1, 2, 3, 4), (5, 10, 15, 20), (50, 100, 150, 200)])
@pytest.mark.parametrize("path", ["", "list/train_gt.txt"])
def test_masks_number_the_lanes(tmp_path, values, path):
    merged, _ = checked(write_culane(tmp_path, values) / path)
    assert merged.classes.names == ("background", "lane")
    assert np.flatnonzero(merged.read_label(merged.train[0], SIZE)[35, :40]).tolist() == list(range(15, 25))
    dataset, _ = checked(tmp_path / path, slots=True)
    assert (dataset.format, dataset.root) == ("culane", tmp_path)
    assert names(dataset.val)[0] == "driver_1_30frame/0515_0422.MP4/00000.jpg"
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, 2, 3, 4))
    assert dataset.classes.mirror_order == [0, 4, 3, 2, 1]


@pytest.mark.parametrize("removed", [["laneseg_label_w16"], ["laneseg_label_w16", "list"]])
def test_without_masks_the_lines_are_drawn(tmp_path, removed):
    write_culane(tmp_path)
    for folder in removed:
        shutil.rmtree(tmp_path / folder)
    dataset, _ = checked(tmp_path, slots="fixed")
    with_lanes, without = (dataset.read_label(sample, SIZE) for sample in dataset.train[:2])
    assert ((with_lanes[35] == 2).sum(), with_lanes[20, 40], without.max()) == (16, 3, 0)


def test_an_unknown_value_is_reported(tmp_path):
    save(write_culane(tmp_path) / "laneseg_label_w16/driver_0_30frame/0515_0422.MP4/00001.png", stripes(7))
    with pytest.raises(LansegError, match=r"train_gt\.txt:2: .* value 7"):
        checked(tmp_path, slots=True)


def test_the_recipe_reads_it(tmp_path):
    dataset = opened(write_culane(tmp_path), **load_config("culane").data.model_dump(exclude={"path"}))
    assert [len(dataset.train), len(dataset.val), len(dataset.test)] == [2, 2, 2]


def test_masks_with_no_lines_keep_their_numbers(tmp_path):
    for file in write_culane(tmp_path, (1, 2, 3, 4, 5)).glob("driver_[01]*/*/*.txt"):
        file.unlink()
    (tmp_path / "list/test.txt").unlink()
    with pytest.raises(LansegError, match=r"value 5 .*data\.slots=false.*data\.format=list"):
        checked(tmp_path)
    assert [len(checked(tmp_path, **setting)[0].classes) for setting in ({"slots": False}, {"format": "list"})] == [
        2,
        6,
    ]


@pytest.mark.parametrize(
    ("slots", "expected"), [(None, [1] * 7), (True, [1, 2, 3, 4, 5, 6, 7]), ("fixed", [255, 255, 1, 2, 3, 4, 255])]
)
def test_every_lane_of_a_users_own_data_is_kept(tmp_path, slots, expected):
    write_culane(tmp_path, range(1, 8))
    save(
        tmp_path / "driver_0_30frame/0515_0422.MP4/00000.lines.txt",
        "".join(f"{x} 39 {x} 20\n" for x in range(5, 60, 8)),
    )
    dataset, _ = checked(tmp_path, slots=slots, line_width=2)
    assert dataset.read_label(dataset.train[0], SIZE)[30, 5:60:8].tolist() == expected


def test_lanes_come_from_the_lines_even_beside_masks(tmp_path):
    dataset = opened(write_culane(tmp_path))
    assert dataset.lanes(dataset.train[0])[0].tolist() == [[20.5, 45.5], [20.5, 20.5]]
