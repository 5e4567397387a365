"""What people share holds no path, but still tells which frames a model has seen."""

import shutil

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.predict.backends import load_backend
from tests.training.runs import TINY, fit, last, planned, rows, write_roads

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(roads, tmp_path_factory):
    """A run on `roads`, and one fine-tuned from it on two other sets and unlabelled frames, in a private folder."""
    home = tmp_path_factory.mktemp("home") / "alice" / "acme-motors"
    fit(*TINY, "--data", shutil.copytree(roads, home / "first"), "--steps", 1, "--out", home / "runs" / "first")
    sets = [write_roads(home / name, 3, 2, seed=seed) for seed, name in enumerate(("day", "night"), 1)]
    write_roads(home / "unlabelled", 2, 0, seed=3)
    flags = ["--data", sets[0], "--data", sets[1], "--unlabelled", home / "unlabelled" / "train" / "images"]
    flags += ["--weights", home / "runs" / "first", "--set", f"data.exclude={home}/day/old", "--size", "64x32"]
    fit(*flags, "--steps", 2, "--save-every", 1, "--out", home / "runs" / "second")
    lanseg.export(home / "runs" / "second", format="paddle", out=home / "export")
    return home


def test_checkpoints_exports_and_the_report_hold_no_path(home):
    shared = [file for run in (home / "runs").iterdir() for file in (*run.rglob("*.safetensors"), run / "report.html")]
    shared += [home / "export" / "lanseg.json", home / "runs" / "second" / "metrics.jsonl"]
    assert len(shared) == 9
    for file in shared:
        assert not [word for word in (b"alice", b"acme-motors", bytes(home.parents[1])) if word in file.read_bytes()]
    assert "acme-motors" in (home / "runs" / "second" / "config.yaml").read_text()


def test_a_checkpoint_gets_its_paths_from_its_run_folder_and_only_there(home, tmp_path):
    run = shutil.copytree(home / "runs" / "second", tmp_path / "moved")
    for folder in ("best", "checkpoints/step-000000001"):
        metadata = read_checkpoint(find_checkpoint(run / folder)).metadata
        assert (
            metadata.config.data.paths
            == [crop.data for crop in metadata.geometry.crops]
            == [f"{home}/day", f"{home}/night"]
        )
        assert metadata.config.data.exclude == [f"{home}/day/old"]
    expected = rows(run)[-1]["val"]["by_data"]
    assert lanseg.evaluate(run / "last")["by_data"]["night"]["iou"] == expected["night"]["iou"]

    alone = shutil.copytree(run / "last", tmp_path / "elsewhere" / "model")
    with pytest.raises(lanseg.LansegError, match="does not store where its data is"):
        lanseg.evaluate(alone)
    assert lanseg.evaluate(alone, home / "night")["iou"] == expected["night"]["iou"]


def test_an_export_alone_tells_which_frames_it_and_its_parent_have_seen(home, tmp_path):
    frames = load_backend(home / "export").metadata.frames
    assert frames == last(home / "runs" / "second").metadata.frames and frames.is_complete
    folders = {
        "trained": ["day/train", "night/train", "unlabelled/train"],
        "validated": ["day/val", "night/val"],
        "trained_earlier": ["first/train"],
        "validated_earlier": ["first/val"],
    }
    for use, names in folders.items():
        files = [file for name in names for file in (home / name / "images").iterdir()]
        for index, file in enumerate(files):
            cv2.imwrite(str(tmp_path / f"{index}.jpg"), cv2.imread(str(file)))
        copies = np.stack([fingerprint_of_file(tmp_path / f"{index}.jpg") for index in range(len(files))])
        assert len(frames.get(use)) == len(files)
        assert {other for other in folders if (find_copies(copies, frames.get(other)) >= 0).any()} == {use}
        assert (find_copies(copies, frames.get(use)) >= 0).all()


@pytest.mark.parametrize(("own_val", "expected"), [(2, {"val0", "val1"}), (0, {"old"})])
def test_fine_tuning_never_validates_on_what_the_starting_weights_trained_on(home, tmp_path, own_val, expected):
    data = write_roads(tmp_path / "data", 3, own_val, seed=7)
    for kind in ("images", "masks"):
        shutil.copy(home / "first" / "train" / kind / "train4.png", data / "val" / kind / "seen.png")
    flags = ["--weights", home / "runs" / "first", "--data", data, "--steps", 1, "--out", tmp_path / "run"]
    if not own_val:
        with pytest.raises(lanseg.LansegError, match="trained on every validation image"), planned(*flags):
            pass
        for kind in ("images", "masks"):
            shutil.copy(home / "first" / "val" / kind / "val2.png", data / "train" / kind / "old.png")
    assert "were not trained on" in fit(*flags)
    fit("--resume", "--out", tmp_path / "run", "--steps", 2)
    assert {line.rpartition("/")[2][:-4] for line in (tmp_path / "run" / "val.txt").read_text().split()} == expected
    assert len(last(tmp_path / "run").metadata.frames.get("trained")) == 3
