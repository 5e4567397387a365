import json
from pathlib import Path

import numpy as np
import pytest

from lanseg.checkpoint import read_checkpoint
from lanseg.classes import IGNORE, Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.config.request import Request
from lanseg.config.schema import TrainConfig
from lanseg.evaluation import compare as comparing
from lanseg.evaluation.compare import compare, difference
from lanseg.evaluation.labels import common_classes
from lanseg.evaluation.score import evaluate
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from tests.browser import MARKUP, browser, page  # noqa: F401
from tests.predict.models import (
    FRAME,
    GEOMETRY,
    metadata,
    onnx_export,
    trained_run,
    trained_weights,
    write_dataset,
    write_run,
)

FOLDER = MARKUP.partition("</")[0]
CLIPS = [f"clip{letter}" for letter in "abcde"]


def tallies(*runs):
    return np.array([[[1000 * iou, 1000] for iou in ious] for ious in runs])


@pytest.mark.parametrize(("seeds", "sequences"), [(1, 3), (1, 12), (3, 1), (3, 6)])
def test_the_interval_seldom_calls_equal_recipes_different(seeds, sequences, monkeypatch):
    monkeypatch.setattr(comparing, "_DRAWS", 50)
    random = np.random.default_rng(0)

    def recipe():
        luck = random.normal(0, 0.05 * (seeds > 1), (seeds, 1))
        return tallies(*(luck + random.normal(0.7, 0.05, (seeds, sequences))))

    verdicts = [difference(recipe(), recipe())["verdict"] for _ in range(150)]
    assert 0.9 <= verdicts.count("unproven") / 150 < 1


def test_the_interval_pairs_the_sequences_and_one_is_no_proof():
    ious = np.array([0.3, 0.5, 0.7, 0.9])
    first, second = tallies(ious), tallies(ious + np.array([0.02, 0.03, 0.02, 0.03]))
    found = difference(first, second)
    assert (found["difference"], found["verdict"]) == (pytest.approx(0.025), "better")
    assert difference(second, first)["verdict"] == "worse"
    empty = np.zeros((1, 3, 2))
    alone = difference(np.hstack([first[:, :1], empty]), np.hstack([second[:, 3:], empty]))
    assert alone == {"difference": pytest.approx(0.63), "interval": None, "verdict": "unproven"}


def write_trained(folder, data, geometry, held_out, seed=0):
    run = write_run(folder, metadata(geometry=geometry, data=DataConfig(path=str(data)), train=TrainConfig(seed=seed)))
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
    return write_trained(root / "a", data, GEOMETRY, CLIPS), write_trained(root / FOLDER, data, low, CLIPS[1:])


@pytest.mark.slow
def test_runs_are_scored_on_the_frames_that_neither_trained_on(runs, capsys):
    assert main(["compare", *map(str, runs), "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    first, second = result["models"]
    assert (result["images"], result["sequences"]) == (8, 4)
    assert second["scores"] | {"notes": []} == evaluate(runs[1]) | {"notes": []}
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
    assert "Skipped 2 of 10 images" in printed.err


@pytest.mark.slow
def test_the_page_has_curves_and_frames_and_names_stay_text(runs, tmp_path, page, capsys):  # noqa: F811
    assert main(["compare", *map(str, runs), "--out", str(tmp_path)]) == 0
    assert "B is worse" in capsys.readouterr().out
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "compare.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (4 + 8 * 6)
    assert FOLDER in page.inner_text("#verdict") and "geometry.crop_top" in page.inner_text("#settings")
    assert "A, lanes: 2 found" in page.inner_text("#frames") and str(runs[0].parent) not in page.content()
    (tmp_path / "compare.html").write_text("mine")
    with pytest.raises(LansegError, match="would be overwritten"):
        compare(runs, out=tmp_path)


@pytest.mark.slow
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
    assert len(common.classes) == 2 and "lines are: solid." in common.notes[0]
    assert common.renumberings[0].truth[[0, 1, 2, IGNORE]].tolist() == [0, 1, 0, IGNORE]
    assert common.renumberings[0].predicted[:3].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("names", "scored", "predicted"),
    [
        ("lane", "lane", [1, 1, 1, 1]),
        ("lane_1 lane_2 lane_3 lane_4", "lane", [1, 1, 1, 1]),
        ("arrow dashed solid", "dashed solid", [2, 1, 2, 1]),
        ("yellow_line white_line", "yellow_line white_line", [2, 2, 1, 1]),
        ("white_dashed white_solid yellow", "white_dashed white_solid yellow", [2, 1, 3, 3]),
        ("solid double_solid dashed", "lane", [1, 1, 1, 1]),
        ("solid dashed other_line", "lane", [1, 1, 1, 1]),
    ],
)
def test_a_model_of_line_types_merges_onto_the_datas_classes(names, scored, predicted):
    model = Classes.from_names(["background", "solid_white", "dashed_white", "solid_yellow", "dashed_yellow"])
    data = Classes.from_names(["background", *names.split()])
    common = common_classes(data, [model])
    assert common.classes.names[1:] == tuple(scored.split())
    assert common.renumberings[0].predicted[:5].tolist() == [0, *predicted]
    assert common.renumberings[0].truth[len(data) - 1] == len(common.classes) - 1
    with pytest.raises(LansegError, match=r"data\.kinds"):
        common_classes(Classes.from_names(["background", "cone"]), [model])


@pytest.mark.slow
def test_runs_that_differ_only_in_their_seed_are_one_recipe(runs, tmp_path, capsys):
    data, low = runs[0].parent / "data", Geometry(size=(128, 24), frame=FRAME, crop_top=96)
    paths = []
    for seed in range(3):
        weights = {key: each * np.float32(1 - 0.03 * seed) for key, each in trained_weights().items()}
        for name, geometry in (("a", GEOMETRY), ("b", low)):
            paths.append(write_trained(tmp_path / f"{name}{seed}", data, geometry, CLIPS[:2], seed))
            write_run(paths[-1], read_checkpoint(paths[-1] / "best/model.safetensors").metadata, weights)
    result = compare(paths)
    assert [(each["models"], each["seeds"]) for each in result["recipes"]] == [
        ([0, 2, 4], [0, 1, 2]),
        ([1, 3, 5], [0, 1, 2]),
    ]
    ious = np.reshape([model["scores"]["foreground_miou"] for model in result["models"]], (3, 2))
    spreads = [each["scores"]["foreground_miou"] for each in result["recipes"]]
    assert [each["mean"] for each in spreads] == pytest.approx(ious.mean(axis=0))
    assert [each["std"] for each in spreads] == pytest.approx(ious.std(axis=0, ddof=1)) and spreads[0]["std"] > 0
    assert result["recipe_differences"][0]["difference"] == pytest.approx(spreads[1]["mean"] - spreads[0]["mean"])
    assert len(result["differences"]) == 5 * len(result["recipe_differences"])
    assert main(["compare", *map(str, paths), "--out", str(tmp_path / "out")]) == 0
    printed, cell = capsys.readouterr().out, "{mean:.3f} ± {std:.3f}".format(**spreads[0])
    assert f"B3: {paths[5]}" in printed and cell in printed and cell in (tmp_path / "out/compare.html").read_text()


@pytest.mark.slow
def test_a_model_of_one_class_is_scored_against_data_of_several(runs):
    data = runs[0].parent / "data"
    plain = compare(runs)["models"][1]["scores"]
    request = Request(assignments=["data.classes=[background, solid, dashed]"])
    assert compare(runs, [data], request=request)["models"][1]["scores"] == plain


@pytest.mark.slow
def test_the_starter_is_named_by_a_word_and_scored_on_the_runs_frames(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("starter").mkdir()
    result = compare([Path("starter"), runs[0]])
    assert (result["images"], result["models"][0]["name"]) == (10, "starter")
    assert result["settings"]["geometry.any_camera"] == [True, False]
    assert not any(key.startswith(("data.", "train.", "step")) for key in result["settings"])
