import json

import numpy as np
import pytest

from lanseg.config.load import load_config
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, names, opened, photo, save


def write_records(file, folder, clips, lanes=([50, 50, 50], [-2, 20, 20], [-2, -2, -2], [8, 8, 8])):
    records = [{"lanes": lanes, "h_samples": [10, 20, 39], "raw_file": f"clips/{clip}/20.jpg"} for clip in clips]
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
    dataset, _ = checked(root, line_width=3)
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


def test_two_classes_merge_the_lanes(root):
    dataset = opened(root / "train_set/label_data_0313.json", classes=["background", "lane"])
    assert dataset.read_label(dataset.train[0], SIZE).max() == 1
    with pytest.raises(LansegError, match="Give 2 to merge"):
        opened(root, classes=["background", "a", "b"])


def test_resized_images_are_noticed(root):
    save(root / "train_set/clips/0313-1/2/20.jpg", photo(size=(32, 20)))
    with pytest.raises(LansegError, match=r"0313\.json:2 has points outside"):
        checked(root)


def test_the_recipe_reads_it(root):
    assert len(opened(root, **load_config("tusimple").data.model_dump(exclude={"path"})).classes) == 7
