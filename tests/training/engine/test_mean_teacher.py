"""Learning from unlabelled frames, and starting from the starter."""

import shutil

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import read_checkpoint
from lanseg.config.request import Request
from lanseg.models.starter import STARTER
from lanseg.training.monitor import Monitor
from lanseg.training.run import open_run
from tests.training.runs import assert_identical, flat, last, rows, write_roads

pytestmark = pytest.mark.slow
SMALL = {"model": "lanelite", "size": (64, 32), "crop_top": 0}
SGD = {"norm": "group", "steps": 5, "save_every": 3, "batch_size": 4, "lr": 0.05, **SMALL}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Six frames of a darker road, which no validation frame is near."""
    folder = write_roads(tmp_path_factory.mktemp("other"), train=6, val=0, seed=5) / "train" / "images"
    for file in folder.iterdir():
        cv2.imwrite(str(file), cv2.imread(str(file)) // 4 * 3)
    return folder


@pytest.mark.parametrize("pipeline", ["host", "device"])
@pytest.mark.filterwarnings("error:The device pipeline failed")
def test_it_changes_the_result_but_a_resume_does_not(roads, frames, tmp_path, pipeline):
    common = {"data": roads, "settings": {"optimizer.name": "sgd", "data.pipeline": pipeline}, **SGD}
    plain = lanseg.Trainer(out=tmp_path / "plain", devices="cpu", **common).fit()["run"]
    one = lanseg.Trainer(unlabelled=frames, out=tmp_path / "one", devices="cpu", **common).fit()["run"]
    assert rows(one)[0]["loss"] == rows(plain)[0]["loss"]
    assert np.abs(flat(last(one).weights) - flat(last(plain).weights)).max() > 1e-3

    again = shutil.copytree(one, tmp_path / "again")
    moved = shutil.copytree(frames, tmp_path / "moved")
    lanseg.Trainer(resume=True, out=again, weights=again / "checkpoints" / "step-000000003", unlabelled=moved).fit()
    assert_identical(again, one)
    next(moved.iterdir()).unlink()
    with pytest.raises(lanseg.LansegError, match="unlabelled frames"):
        lanseg.Trainer(resume=True, out=again, steps=6).fit()


def test_validation_images_their_near_copies_and_masks_are_never_used(roads, frames, tmp_path):
    av = pytest.importorskip("av")
    folder = shutil.copytree(frames, tmp_path / "frames")
    val = cv2.imread(str(roads / "val" / "images" / "val0.png"))
    cv2.imwrite(str(folder / "copy.jpg"), val + 1)
    with av.open(str(folder / "clip.mp4"), "w") as clip:
        stream = clip.add_stream("mpeg4", rate=25, width=100, height=50)
        for shade in range(150, 160):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((50, 100, 3), shade, np.uint8))))
        clip.mux(stream.encode())

    class Names:
        def on_start(self, trainer):
            self.used = {sample.name.rpartition("/")[2] for sample in trainer.plan.data.unlabelled.dataset.train}

    names, sources = Names(), [folder, roads / "val"]
    lanseg.Trainer(data=roads, unlabelled=sources, steps=1, callbacks=[names], out=tmp_path / "run", **SMALL).fit()
    assert names.used == {"clip#000000", "clip#000001", *(f"train{index}" for index in range(6))}
    with pytest.raises(lanseg.LansegError, match="Every readable frame"):
        lanseg.Trainer(data=roads, unlabelled=roads / "val", out=tmp_path / "none", **SMALL).fit()


def test_unlabelled_frames_alone_are_refused(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lanseg.LansegError, match="makes the model worse"):
        lanseg.Trainer(unlabelled=frames, **SMALL).fit()


@pytest.mark.parametrize(("pretrained", "norm"), [(None, "batch"), (None, "group"), (False, "batch")])
def test_lanelite_starts_from_the_starter_whatever_the_classes_and_norm(roads, tmp_path, pretrained, norm):
    run = lanseg.Trainer(data=roads, pretrained=pretrained, norm=norm, steps=1, lr=1e-30, out=tmp_path, **SMALL).fit()[
        "run"
    ]
    name, starter = "stages.0.0.conv.weight", read_checkpoint(STARTER)
    assert np.array_equal(last(run).weights[name], starter.weights[name]) == (pretrained is None)
    assert (last(run).metadata.normalisation == starter.metadata.normalisation) == (pretrained is None)
    assert last(run).metadata.config.train.weights is None


@pytest.mark.parametrize(("pretrained", "size"), [(None, (640, 256)), (False, (416, 160))])
def test_the_starter_is_fine_tuned_at_its_own_scale(tmp_path, pretrained, size):
    data = write_roads(tmp_path / "data", 1, 1)
    for file in data.rglob("*.png"):
        picture = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        cv2.imwrite(str(file), cv2.resize(picture, (1000, 400), interpolation=cv2.INTER_NEAREST))
    request = Request(flags={"model": "lanelite", "data": str(data), "crop_top": 0, "pretrained": pretrained})
    with open_run(request, tmp_path / "run", False, False, Monitor()) as plan:
        assert plan.metadata.geometry.size == size
