import numpy as np
import pytest

from lanseg.config.load import load_config
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, opened, save, stripes, write_pairs


@pytest.fixture
def root(tmp_path):
    mask = np.full((40, 64), 255, np.uint8)
    mask[:, 10:12], mask[:, 30:32], mask[:, 50:52] = 6 | 16, 3, 0 | 32
    for first, split in ((0, "train"), (2, "val")):
        write_pairs(tmp_path, [mask] * 2, f"images/100k/{split}/{{}}.jpg", f"labels/lane/masks/{split}/{{}}.png", first)
        write_pairs(
            tmp_path, [stripes(9)] * 2, f"images/10k/{split}/{{}}.jpg", f"labels/drivable/masks/{split}/{{}}.png", first
        )
    return tmp_path


def widths(dataset, sample):
    values, counts = np.unique(dataset.read_label(sample, SIZE)[20], return_counts=True)
    return {dataset.classes.names[value]: count for value, count in zip(values[1:], counts[1:], strict=True)}


def test_training_lines_are_widened_and_scored_ones_are_not(root):
    dataset, _ = checked(root)
    assert (dataset.format, len(dataset.train), len(dataset.val)) == ("bdd100k", 2, 2)
    assert widths(dataset, dataset.train[0]) == {"crosswalk": 8, "double_yellow": 8, "single_white": 8}
    assert widths(dataset, dataset.val[0]) == {"crosswalk": 2, "double_yellow": 2, "single_white": 2}


def test_the_recipe_merges_the_categories(root):
    dataset = opened(root, **load_config("bdd100k").data.model_dump(exclude={"path"}))
    assert widths(dataset, dataset.train[0]) == {"lane": 24}


def test_an_unknown_value_is_reported(root):
    save(root / "labels/lane/masks/train/1.png", stripes(100, background=255))
    with pytest.raises(LansegError, match="value 100"):
        checked(root)


def test_ordinary_masks_in_a_folder_called_lane_are_not_taken_for_it(tmp_path):
    assert opened(write_pairs(tmp_path / "lane", [stripes(255)] * 2)).format == "folders"
