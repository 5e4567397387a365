import numpy as np
import pytest
from PIL import Image

from lanseg.config.data import DataConfig
from lanseg.config.schema import GeometryConfig
from lanseg.data.formats import open_dataset
from lanseg.data.survey import check_dataset, examine_dataset
from lanseg.data.view import choose_geometry, stray_note, suggest_crop
from lanseg.system.errors import LansegError


def checked(root, high_marks):
    """Twenty labels of 160 rows with a band of paint from row 100 down. `high_marks` are (label, class, side)."""
    for kind in ("images", "masks"):
        (root / "train" / kind).mkdir(parents=True)
    for index in range(20):
        mask = np.zeros((160, 64), np.uint8)
        mask[100:, 10:30] = 1
        for _, number, side in (mark for mark in high_marks if mark[0] == index):
            mask[20 : 20 + side, 40 : 40 + side] = number
        Image.fromarray(mask).save(root / "train" / "masks" / f"road{index}.png")
        Image.fromarray(mask * 100 + index).save(root / "train" / "images" / f"road{index}.png")
    dataset = open_dataset(DataConfig(path=str(root)))
    survey = examine_dataset(dataset).survey()
    note = stray_note(survey, [sample.name for sample in dataset.train])
    return suggest_crop(survey), [note] if note else []


def test_specks_leave_the_crop_alone_and_are_named(tmp_path):
    assert checked(tmp_path / "clean", []) == (96, [])
    crop, (note,) = checked(tmp_path / "specks", [(3, 1, 2), (11, 1, 3)])
    assert crop == 96
    assert "road3" in note and "road11" in note and "road4" not in note and "--crop-top" in note


@pytest.mark.parametrize("marks", [[(3, 1, 20)], [(3, 2, 2), (11, 2, 2)]], ids=["many pixels", "a class of its own"])
def test_markings_that_belong_high_up_are_kept(tmp_path, marks):
    assert checked(tmp_path, marks) == (16, [])


def test_the_size_has_the_shape_of_the_rows_between_the_crops(roads):
    survey = check_dataset(open_dataset(DataConfig(path=str(roads))), skip_bad=False)[1]
    view = GeometryConfig(frame=(1280, 720), crop_top=300, crop_bottom=100)
    geometry = choose_geometry(view, survey, on_gpu=False)
    assert (geometry.size, geometry.crop_top, geometry.crop_bottom) == ((512, 128), 300, 100)
    with pytest.raises(LansegError, match="--crop-bottom 420 leaves nothing"):
        choose_geometry(view.replace(crop_bottom=420), survey, on_gpu=False)
