import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lanseg
from lanseg.config.data import DataConfig
from lanseg.config.load import load_config
from lanseg.config.schema import Config, GeometryConfig
from lanseg.data.dataset import Dataset, DataStats
from lanseg.data.examine import examine_dataset
from lanseg.data.formats import open_dataset
from lanseg.data.view import choose_geometry, outlier_notes, suggest_crop
from lanseg.system.errors import LansegError
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.run_plan import make_plan
from tests.data.files import check_dataset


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
    stats = examine_dataset(dataset).stats()
    return suggest_crop(stats), outlier_notes(stats, dataset.train)


def test_specks_leave_the_crop_alone_and_are_named(tmp_path):
    assert checked(tmp_path / "clean", []) == (96, [])
    crop, (note,) = checked(tmp_path / "specks", [(3, 1, 2), (11, 1, 3)])
    assert crop == 96
    assert "road3" in note and "road11" in note and "road4" not in note and "--crop-top" in note


@pytest.mark.parametrize("marks", [[(3, 1, 20)], [(3, 2, 2), (11, 2, 2)]], ids=["many pixels", "a class of its own"])
def test_markings_that_belong_high_up_are_kept(tmp_path, marks):
    assert checked(tmp_path, marks) == (16, [])


def test_the_size_has_the_shape_of_the_rows_between_the_crops(roads):
    dataset, stats = check_dataset(open_dataset(DataConfig(path=str(roads))))
    view = GeometryConfig(frame=(1280, 720), crop_top=300, crop_bottom=100)
    geometry = choose_geometry(Config(geometry=view), dataset, [stats], on_gpu=False)
    assert (geometry.size, geometry.crop_top, geometry.crop_bottom) == ((512, 128), 300, 100)
    with pytest.raises(LansegError, match="--crop-bottom 420 leaves nothing"):
        choose_geometry(Config(geometry=view.replace(crop_bottom=420)), dataset, [stats], on_gpu=False)


@pytest.mark.parametrize(
    ("frame", "top", "on_gpu", "crop", "size"),
    [
        ((1280, 720), 420, False, 400, (512, 128)),
        ((1280, 720), 420, True, 400, (1280, 320)),
        ((64, 48), 0, False, 0, (64, 64)),
    ],
)
def test_crop_and_size_come_from_the_data(frame, top, on_gpu, crop, size):
    tops = np.array([0.0, np.nan, *np.linspace(top / frame[1], 0.9, 400)])
    stats = DataStats(frame, tops, np.ones(2), np.ones((402, 2), bool), (0.5,) * 3, (0.2,) * 3)
    geometry = choose_geometry(Config(), Dataset(Path(), "", None, None, ()), [stats], on_gpu)
    assert (geometry.crop_top, geometry.size) == (crop, size)


def test_check_batches_and_training_see_several_sets_alike(tmp_path):
    for name, top in (("high", 40), ("low", 120)):
        for index in range(6):
            mask = np.zeros((160, 256), np.uint8)
            mask[top:, 10 + 20 * index : 20 + 20 * index] = 1
            picture = np.random.default_rng([top, index]).integers(0, 256, mask.shape, np.uint8)
            for kind, pixels in (("images", picture), ("masks", mask)):
                (tmp_path / name / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / name / kind / f"{index}.png")
    paths = [str(tmp_path / name) for name in ("high", "low")]
    point = ResumePoint(load_config(flags={"data.path": paths, "model.pretrained": False}))
    geometry = make_plan(point, tmp_path / "run", Devices(1), Monitor()).metadata.geometry
    assert [crop.crop_top for crop in geometry.crops] == [32, 112]
    for report, crop in zip(lanseg.check(paths)["sets"].values(), geometry.crops, strict=True):
        [default] = [row["size"] for row in report["sizes"] if "cpu" in row["default_on"]]
        assert (tuple(default), report["crop_top"]) == (geometry.size, crop.crop_top)
    images, labels = next(lanseg.batches(lanseg.open_dataset(paths), 8, split="val"))
    assert images.shape[2:0:-1] == geometry.size
    assert (labels[:, 1].any(axis=2).mean(axis=1) > 0.8).all()  # Each set's sky is cropped.


def test_a_set_is_described_though_another_has_no_usable_sample(roads, tmp_path):
    bad = shutil.copytree(roads, tmp_path / "bad")
    for image in bad.glob("*/images/*"):
        image.write_bytes(b"")
    good = next(iter(lanseg.check([roads, bad])["sets"].values()))
    assert good["frame"] == [100, 50] and Path(good["contact_sheet"]).is_file()
