"""Training and scoring on several data sets at once."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.cli import main
from tests.training.runs import assert_identical, flat, last, rows, write_roads

pytestmark = pytest.mark.slow
SGD = {"model": "lanelite", "norm": "group", "size": (64, 32), "steps": 4, "save_every": 2, "batch_size": 4, "lr": 0.5}


def with_sky(root, sky):
    for file in root.rglob("*.png"):
        fill = 230 if file.parent.name == "images" else 0
        picture = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        cv2.imwrite(str(file), cv2.copyMakeBorder(picture, sky, 0, 0, 0, cv2.BORDER_CONSTANT, value=(fill,) * 3))
    return root


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """The same kind of road under no sky, and under a bright one, with the classes in another order."""
    folder = tmp_path_factory.mktemp("sets")
    low = with_sky(write_roads(folder / "low", 3, 2, seed=1), 50)
    for file in low.glob("*/masks/*.png"):
        cv2.imwrite(str(file), cv2.LUT(cv2.imread(str(file), 0), np.uint8([0, 2, 1, *range(3, 256)])))
    (low / "classes.txt").write_text("background\nRight\nLeft")
    return write_roads(folder / "high", 12, 3), low


def fit(data, out, settings=(), **flags):
    settings = {"optimizer.name": "sgd", "loss.0.class_weights": [1, 20, 20], **dict(settings)}
    return lanseg.Trainer(data=list(data), out=out, settings=settings, **{**SGD, **flags}).fit()["run"]


@pytest.fixture(scope="module")
def run(sets, tmp_path_factory):
    return fit(sets, tmp_path_factory.mktemp("joint") / "run")


def test_each_set_has_its_own_crop_in_validation_eval_and_inference(sets, run, capsys):
    crops = last(run).metadata.geometry.crops
    assert [(crop.frame, crop.crop_top) for crop in crops] == [((100, 50), 8), ((100, 100), 56)]
    logged = rows(run)[-1]["val"]
    assert main(["eval", "--weights", str(run / "last"), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert list(scored["by_data"]) == ["high", "low"]
    for name, path in zip(scored["by_data"], sets, strict=True):
        alone = lanseg.evaluate(run / "last", path)
        assert alone["foreground_miou"] > 0
        assert alone["iou"] == scored["by_data"][name]["iou"] == logged["by_data"][name]["iou"]
    assert scored["iou"] == logged["iou"]
    assert last(run).metadata.score == pytest.approx(
        np.mean([s["foreground_miou"] for s in logged["by_data"].values()])
    )
    predictor = lanseg.Predictor(run / "last")
    for path, top in zip(sets, (8, 56), strict=True):
        confidence = predictor(cv2.imread(str(path / "val/images/val0.png"))).confidence
        assert np.flatnonzero(confidence.any(axis=1))[0] == top
    assert "By data set" in (run / "report.html").read_text()


@pytest.mark.parametrize("pipeline", ["host", "device"])
def test_a_set_is_read_through_its_crop_and_numbered_by_name(sets, tmp_path, pipeline):
    """So sky that is cropped, and the order of the classes, change nothing."""
    plain = write_roads(tmp_path / "low", 3, 2, seed=1)
    from_the_starter = {"weights": "starter-paint", "crop_top": 0, "steps": 2, "norm": "batch", "lr": 0.01}
    common = {"data.pipeline": pipeline, "data.normalisation": "imagenet"}
    ours = fit(sets, tmp_path / "a", {**common, "data.sets.2.crop_top": 50}, **from_the_starter)
    theirs = fit([sets[0], plain], tmp_path / "b", common, **from_the_starter)
    assert flat(last(ours).weights).tobytes() == flat(last(theirs).weights).tobytes()
    low, same = (rows(each)[-1]["val"]["by_data"]["low"]["iou"] for each in (ours, theirs))
    assert (low["left"], low["right"]) == (same["left"], same["right"]) != (0, 0)


def test_sets_with_frames_of_one_size_are_scored_with_their_own_crops(sets, tmp_path):
    twin = shutil.copytree(sets[0], tmp_path / "twin")
    run = fit([sets[0], twin], tmp_path / "run", {"data.sets.2.crop_top": 30}, steps=2)
    scored = lanseg.evaluate(run / "last", out=tmp_path / "review")
    assert scored["by_data"]["twin"]["iou"] == rows(run)[-1]["val"]["by_data"]["twin"]["iou"]
    hidden = dict(re.findall(r"(\w+): The model's crop hides (\d+)%", " ".join(scored["notes"])))
    assert int(hidden["twin"]) > 40 > 10 > int(hidden.get("high", 0))
    assert "twin/val/images/val0.png" in (tmp_path / "review" / "images.csv").read_text()


def test_a_resume_from_moved_sets_changes_nothing(sets, run, tmp_path):
    again, moved = shutil.copytree(run, tmp_path / "again"), [shutil.copytree(s, tmp_path / s.name) for s in sets]
    lanseg.Trainer(resume=True, out=again, weights=again / "checkpoints" / "step-000000002", data=moved).fit()
    assert_identical(again, run)
    assert [crop.data for crop in last(again).metadata.geometry.crops] == list(map(str, moved))
    with pytest.raises(lanseg.LansegError, match="no longer holds"):
        lanseg.Trainer(resume=True, out=again, data=moved[::-1], steps=5).fit()


def test_a_small_set_gets_its_weight_and_not_its_size(sets, tmp_path):
    class Count:
        def on_start(self, trainer):
            samples, sampler = trainer.plan.data.dataset.train, trainer.plan.sampler
            self.share = np.mean([samples[sampler[position]].set for position in range(1500)])

    count = Count()
    settings = {"data.sets.2.weight": 3}
    lanseg.Trainer(data=list(sets), out=tmp_path, settings=settings, callbacks=[count], **{**SGD, "steps": 1}).fit()
    assert count.share == pytest.approx(0.75, abs=0.01)


def test_the_starter_scores_sets_of_different_classes(sets, tmp_path):
    binary = write_roads(tmp_path / "binary", 1, 1, ("background", "paint"))
    scored = lanseg.evaluate(data=[sets[0], binary])
    assert scored["by_data"]["binary"]["iou"]["lane"] == lanseg.evaluate(data=binary)["foreground_miou"]
    assert scored["by_data"]["high"]["iou"] == lanseg.evaluate(data=sets[0])["iou"]


def test_fine_tuning_keeps_each_sets_crop_and_inference_the_widest(sets, tmp_path):
    twin = shutil.copytree(sets[0], tmp_path / "twin")
    first = fit([twin, *sets], tmp_path / "a", {"data.sets.1.crop_bottom": 20, "geometry.frame": "100x50"}, steps=1)
    geometry = last(first).metadata.geometry
    assert [(crop.frame[1], crop.crop_bottom) for crop in geometry.crops] == [(50, 20), (50, 0), (100, 0)]
    assert geometry.of_camera((100, 50)).crop_bottom == 0
    second = fit([sets[1], twin], tmp_path / "b", weights=first, steps=1)
    assert last(second).metadata.geometry.crops == (geometry.crops[2], geometry.crops[0])


def test_a_copy_of_one_of_the_sets_is_known_and_other_data_is_not_taken_for_one(sets, tmp_path):
    whole = write_roads(tmp_path / "whole", 10, 0, ("background", "paint"))
    classes = {"data.classes": ["background", "paint", "left", "right"], "loss.0.class_weights": None}
    run = fit([sets[0], whole], tmp_path / "run", classes, steps=1)
    assert (
        lanseg.evaluate(run, shutil.copytree(whole, tmp_path / "renamed"))["iou"] == lanseg.evaluate(run, whole)["iou"]
    )
    other = write_roads(tmp_path / "other", 1, 1, ("background", "stripe"), seed=7)
    with pytest.raises(lanseg.LansegError, match="are not those"):
        lanseg.evaluate(run, other)
    with pytest.raises(lanseg.LansegError, match=r"data\.sets\.2\.class_map=\{stripe: "):
        lanseg.evaluate(run, [whole, other])
    scores = lanseg.evaluate(run, [whole, other], settings={"data.sets.2.class_map": {"stripe": "right"}})
    assert scores["by_data"]["other"]["iou"]["right"] is not None
