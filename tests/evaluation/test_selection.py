"""Frames are known by their content, whatever their name, folder or compression."""

import shutil

import cv2
import numpy as np
import pytest

from lanseg.checkpoint import SeenFrames
from lanseg.config.data import DataConfig
from lanseg.config.request import Request
from lanseg.data.fingerprint import FINGERPRINT_BYTES, fingerprint_of
from lanseg.evaluation.score import evaluate
from lanseg.evaluation.selection import Model, select
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from tests.predict.models import GEOMETRY, drive, metadata, road, save, write_run


def write_frames(root, folder, seeds, suffix=".png", first=0):
    for number, seed in enumerate(seeds, first):
        image, mask = road(seed)
        save(root / "images" / folder / f"{number}{suffix}", image)
        save(root / "masks" / folder / f"{number}.png", mask)
    return root


def with_frames(stored, **seeds):
    prints = {use: np.array([fingerprint_of(road(seed)[0]) for seed in each]) for use, each in seeds.items()}
    frames = SeenFrames(bytes_each=FINGERPRINT_BYTES, is_complete=True).adding(**prints)
    return stored.model_copy(update={"frames": frames})


def model(data, folder=None, **seeds):
    """With a `folder`, it is in a run, whose val.txt names each frame by its seed."""
    stored = with_frames(metadata(data=DataConfig(path=str(data))), **seeds)
    if folder:
        (folder / "best").mkdir(parents=True)
        for name in ("config.yaml", "best/model.safetensors"):
            (folder / name).touch()
        (folder / "val.txt").write_text("".join(f"images/drive/{seed}.png\n" for seed in seeds["validated"]))
    return Model(stored, folder or data / "model.onnx")


def chosen(models, data=None, split=None):
    samples = select(models, [data] if data else [], split, Request()).samples
    return sorted(int(sample.name.rpartition("/")[2].partition(".")[0]) for sample in samples)


@pytest.fixture
def data(tmp_path):
    return write_frames(tmp_path / "data", "drive", range(10))


@pytest.mark.parametrize("is_run", [True, False])
def test_a_copy_of_the_data_gives_the_runs_validation_frames(data, tmp_path, is_run):
    models = [model(data, tmp_path / "run" if is_run else None, trained=[0, 1, 5, 6, 7, 8, 9], validated=[2, 3])]
    renamed = write_frames(tmp_path / "renamed", "other", range(9, -1, -1), ".jpg")
    write_frames(data, "drive", [20, 2], first=30)
    assert chosen(models) == chosen(models, shutil.copytree(data, tmp_path / "copy")) == [2, 3]
    assert chosen(models, renamed) == chosen(models, renamed, "val") == [6, 7]
    assert chosen(models, renamed, "all") == list(range(10))
    assert chosen(models, renamed, "train") == [0, 1, 2, 3, 4, 5, 8, 9]


def test_other_data_with_the_same_names_is_scored_whole(data, tmp_path):
    models = [model(data, tmp_path / "run", trained=range(8), validated=[8, 9])]
    assert chosen(models, write_frames(tmp_path / "other", "drive", range(50, 60))) == list(range(10))


@pytest.mark.parametrize("use", ["trained", "trained_earlier"])
@pytest.mark.parametrize(("folder", "split"), [("drive", None), ("val", None), ("val", "val"), ("test", "test")])
def test_training_frames_in_other_data_are_skipped(data, tmp_path, use, folder, split):
    models = [model(data, **{"trained": [30], use: [0, 1]}, validated=[8, 9, 40, 41, 42])]
    other = write_frames(tmp_path / "other", folder, [50, 1, 51, 0], ".jpg")
    assert chosen(models, other, split) == [0, 2]
    assert "Skipped 2 of 4" in select(models, [other], split, Request()).notes[-1]


def test_data_of_only_training_frames_is_refused_unless_the_split_asks(data, tmp_path):
    models = [model(data, trained=range(10), validated=[0, 1])]
    for place in (data, shutil.copytree(data, tmp_path / "copy")):
        with pytest.raises(LansegError, match=r"was trained on.*--split all"):
            chosen(models, place)
        assert len(chosen(models, place, "all")) == 10


def test_several_models_are_scored_on_frames_that_none_trained_on(data, tmp_path):
    first = model(data, tmp_path / "first", trained=[0, 1, 2], validated=[3, 4])
    second = model(data, tmp_path / "second", trained=[0, 1, 3, 5, 6, 7], validated=[2, 4, 9])
    assert chosen([first, second]) == chosen([second, first]) == [4, 9]
    third = model(data, tmp_path / "third", trained=[1, 2, 3, 4, 5, 6, 7, 9], validated=[0])
    assert chosen([first, third]) == [8]


@pytest.mark.slow
def test_the_road_is_in_view_on_a_higher_camera_and_the_crop_stays_on_the_models_own(tmp_path):
    for number, frame in enumerate(drive(3, horizon=60)):
        save(tmp_path / f"high/images/val/{number}.png", frame)
        save(
            tmp_path / f"high/masks/val/{number}.png", (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) > 200).astype(np.uint8)
        )
    low = Geometry(size=GEOMETRY.size, frame=(480, 270), crop_top=160)
    runs = [
        write_run(
            tmp_path / name,
            with_frames(metadata(geometry=low, data=DataConfig(path=str(tmp_path / home))), trained=[0]),
        )
        for name, home in (("visitor", "elsewhere"), ("own", "high"))
    ]
    visitor, own = (evaluate(run, tmp_path / "high") for run in runs)
    assert "crop hides" in " ".join(own["notes"]) and "crop hides" not in " ".join(visitor["notes"])
