import json
from pathlib import Path

import numpy as np
import pytest

from lanseg.classes import IGNORE, Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.config.request import Request
from lanseg.evaluation.comparison import interval
from lanseg.evaluation.comparison.compare import compare
from lanseg.evaluation.renumbering import common_classes
from lanseg.evaluation.review.rows import foreground_miou
from lanseg.evaluation.score import evaluate
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from tests.browser import MARKUP, browser, page  # noqa: F401
from tests.predict.models import FRAME, GEOMETRY, metadata, onnx_export, trained_run, write_dataset, write_run

CLIPS = [f"clip{letter}" for letter in "abcde"]


def tallies(ious):
    return np.array([[0, 0, 0, 1000 * iou, 1000] for iou in ious])


@pytest.mark.parametrize("sequences", [3, 12])
def test_the_interval_seldom_calls_equal_models_different(sequences, monkeypatch):
    monkeypatch.setattr(interval, "_DRAWS", 40)
    random = np.random.default_rng(0)
    pairs = (map(tallies, random.normal(0.7, 0.05, (2, sequences))) for _ in range(200))
    verdicts = [interval.difference(foreground_miou, *pair)["verdict"] for pair in pairs]
    assert 0.9 <= verdicts.count("unproven") / 200 < 1


def test_the_interval_pairs_the_sequences_and_one_is_no_proof():
    ious = np.array([0.3, 0.5, 0.7, 0.9])
    first, second = tallies(ious), tallies(ious + np.array([0.02, 0.03, 0.02, 0.03]))
    found = interval.difference(foreground_miou, first, second)
    assert (found["difference"], found["verdict"]) == (pytest.approx(0.025), "better")
    assert interval.difference(foreground_miou, second, first)["verdict"] == "worse"
    empty = np.zeros((3, 5))
    alone = interval.difference(foreground_miou, np.vstack([first[:1], empty]), np.vstack([second[3:], empty]))
    assert alone == {"difference": pytest.approx(0.63), "interval": None, "verdict": "unproven"}


def write_trained(folder, data, geometry, held_out):
    run = write_run(folder, metadata(geometry=geometry, data=DataConfig(path=str(data))))
    (run / "config.yaml").touch()
    (run / "val.txt").write_text("".join(f"images/{clip}/{index}.png\n" for clip in held_out for index in range(2)))
    val = {"miou": 0.8, "foreground_miou": 0.7, "iou": {}}
    (run / "metrics.jsonl").write_text(json.dumps({"step": 2, "samples": 8, "seconds": 3, "loss": 1, "val": val}))
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second is blind to the far half of the lanes."""
    root = tmp_path_factory.mktemp("compare")
    data = write_dataset(root / "data", [(clip, 2) for clip in CLIPS])
    low = Geometry(size=(128, 24), frame=FRAME, crop_top=96)
    return write_trained(root / "a", data, GEOMETRY, CLIPS[:4]), write_trained(root / MARKUP, data, low, CLIPS[1:])


def test_runs_are_scored_on_the_first_ones_frames(runs, capsys):
    assert main(["compare", *map(str, runs), "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    first, second = result["models"]
    assert (result["images"], result["sequences"]) == (8, 4)
    assert first["scores"] | {"notes": []} == evaluate(runs[0]) | {"notes": []}
    assert first["curves"]["foreground_miou_by_samples"] == [[8, 0.7]]
    assert first["milliseconds"] > 0 and 0.5e6 < first["bytes"] == second["bytes"] < 2e6
    assert result["settings"] == {"geometry.size": [[128, 48], [128, 24]], "geometry.crop_top": [48, 96]}

    found = result["differences"][0]
    assert found["difference"] == pytest.approx(
        second["scores"]["foreground_miou"] - first["scores"]["foreground_miou"]
    )
    assert found["interval"][0] < found["difference"] < found["interval"][1] < 0 and found["verdict"] == "worse"
    gaps = [frame["scores"][0] - frame["scores"][1] for frame in result["frames"]]
    assert len(gaps) == 8 and gaps == sorted(gaps, reverse=True)
    assert f"2 of the 8 images are in the data of {runs[1]}" in printed.err
    assert f"in the data of {runs[0]}" not in printed.err


def test_the_page_has_curves_and_frames_and_names_stay_text(runs, tmp_path, page, capsys):  # noqa: F811
    assert main(["compare", *map(str, runs), "--out", str(tmp_path)]) == 0
    assert "B is worse" in capsys.readouterr().out
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "compare.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (4 + 8 * 3)
    assert MARKUP in page.inner_text("#verdict") and "geometry.crop_top" in page.inner_text("#settings")
    (tmp_path / "compare.html").write_text("mine")
    with pytest.raises(LansegError, match="would be overwritten"):
        compare(runs, out=tmp_path)


def test_an_export_is_as_good_as_its_checkpoint_and_one_clip_gives_no_interval(tmp_path):
    notes = []
    result = compare([onnx_export(), trained_run()], [write_dataset(tmp_path)], note=notes.append)
    assert result["settings"] == {"file": ["onnx", "checkpoint"]} and result["models"][0]["curves"] is None
    assert result["differences"][0]["difference"] == pytest.approx(0, abs=2e-3)
    assert result["differences"][0]["interval"] is None and "one sequence" in notes[-1]


def test_models_are_scored_on_classes_that_they_share():
    data, swapped = (Classes.from_names(["background", *names]) for names in (["solid", "arrow"], ["arrow", "solid"]))
    common = common_classes(data, [data, swapped])
    assert common.classes == data and common.renumberings[0] is None and not common.notes
    assert common.renumberings[1].predicted[:3].tolist() == [0, 2, 1]

    common = common_classes(data, [swapped, Classes.from_names(["background", "marking"])])
    assert len(common.classes) == 2 and "of the data's: solid)" in common.notes[0]
    assert common.renumberings[0].truth[[0, 1, 2, IGNORE]].tolist() == [0, 1, 0, IGNORE]
    assert common.renumberings[0].predicted[:3].tolist() == [0, 0, 1]


def test_a_model_of_one_class_is_scored_against_data_of_several(runs):
    data = runs[0].parent / "data"
    plain = compare(runs)["models"][1]["scores"]
    request = Request(assignments=["data.classes=[background, solid, dashed]"])
    assert compare(runs, [data], request=request)["models"][1]["scores"] == plain


def test_the_starter_is_named_by_a_word_and_scored_on_the_runs_frames(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("starter").mkdir()
    result = compare([Path("starter"), runs[0]])
    assert (result["images"], result["models"][0]["name"]) == (8, "starter")
    assert result["settings"]["geometry.any_camera"] == [True, False]
