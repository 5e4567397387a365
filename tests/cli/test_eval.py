import json
import shutil

import numpy as np
import pytest
from PIL import Image

from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.config import DataConfig
from lanseg.metrics.pixels import PixelScores, confusion_matrix
from lanseg.reader.scenes import write_competition
from tests.predict.models import card, lane_lines, onnx_export, road, save, trained_run, write_dataset, write_run

APOLLO = Classes.from_names(["void", "dividing"], submission_ids=(0, 200))


@pytest.fixture
def lanseg(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def test_eval_saved_masks_and_the_export_give_one_miou(tmp_path, lanseg):
    data = write_dataset(tmp_path / "data")
    scores = lanseg("eval", "--weights", trained_run(), "--data", data, "--json")
    assert 0.7 < scores["foreground_miou"] == scores["iou"]["lane"] < scores["miou"] < 1

    lanseg("infer", data / "images" / "val", "--weights", trained_run(), "--out", tmp_path / "out")
    masks = [np.asarray(Image.open(tmp_path / "out" / "masks" / f"{index}.png")) for index in range(3)]
    confusion = sum(confusion_matrix(road(100 + index)[1], mask, 2) for index, mask in enumerate(masks))
    assert PixelScores(confusion, ["background", "lane"]).miou == scores["miou"]
    exported = lanseg("eval", "--weights", onnx_export(), "--data", data, "--json")
    assert exported["miou"] == pytest.approx(scores["miou"], abs=5e-4)


def test_the_runs_data_and_settings_are_the_default(tmp_path, lanseg):
    data, names = write_dataset(tmp_path / "data"), ["background", "[bold]paint[/]"]
    settings = DataConfig(path=str(data), classes=names, exclude=["2.png"])
    run = write_run(tmp_path / "run", card(Classes.from_names(names), data=settings))
    scores = lanseg("eval", "--weights", run, "--json")
    assert sum(scores["predicted_pixels"].values()) == 2 * 256 * 144
    assert f"{scores['iou'][names[1]]:.4f}" in next(
        row for row in lanseg("eval", "--weights", run).split("\n") if names[1] in row
    )
    everything = lanseg("eval", "--weights", run, "--set", "data.exclude=[]", "--json")
    assert sum(everything["predicted_pixels"].values()) == 3 * 256 * 144

    moved = shutil.move(data, tmp_path / "moved")
    assert "--data" in lanseg("eval", "--weights", run, status=2)
    assert lanseg("eval", "--weights", run, "--data", moved, "--json") == scores


def test_one_foreground_class_fits_any_name_but_more_do_not(tmp_path, lanseg):
    data = write_dataset(tmp_path / "data")
    words = "eval", "--weights", trained_run(), "--data", data
    assert lanseg(*words, "--set", "data.classes=[background, paint]", "--json")["iou"]["paint"] > 0.7
    error = lanseg(*words, "--set", "data.classes=[background, solid, dashed]", status=2)
    assert "(background, lane)" in error and "solid, dashed" in error


def test_a_bad_file_stops_the_score_unless_skipping_is_asked_for(tmp_path, lanseg):
    data = write_dataset(tmp_path / "data")
    (data / "images" / "val" / "1.png").write_text("not an image")
    words = "eval", "--weights", trained_run(), "--data", data
    assert "1.png" in lanseg(*words, status=2)
    assert sum(lanseg(*words, "--set", "data.skip_bad=true", "--json")["predicted_pixels"].values()) == 2 * 256 * 144


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--truth a --pred b",
        "--weights run --format culane --pred b",
        "--format tusimple --truth a --pred b --list c",
        "--format culane --truth a --pred b --tta",
    ],
)
def test_flags_that_do_not_go_together_are_explained(lanseg, words):
    assert lanseg("eval", *words.split(), status=2).startswith(("error: Give", "error: Score", "error: --"))


def test_tusimple_from_a_model_and_from_its_submission(tmp_path, lanseg):
    root, size, records = tmp_path / "tusimple", (1280, 720), []
    for seed, first_row in enumerate((160, 240)):
        rows, name = list(range(first_row, 720, 10)), f"clips/0530/{seed}/20.jpg"
        save(root / name, road(seed, size)[0])
        (root / name).with_name("19.jpg").touch()
        lanes = [np.interp(rows, *line[::-1].T[::-1], left=-2).round().tolist() for line in lane_lines(seed, size)]
        records.append(json.dumps({"raw_file": name, "h_samples": rows, "lanes": lanes}))
    (root / "test_label.json").write_text("\n".join(records))

    words = "eval", "--format", "tusimple", "--json"
    scores = lanseg(*words, "--weights", trained_run(), "--data", root, "--split", "test")
    assert scores["accuracy"] > 0.9 and scores["fp"] == scores["fn"] == 0
    for source in (root / "clips" / "0530", root / "test_label.json"):
        lanseg("infer", source, "--format", "tusimple", "--weights", trained_run(), "--out", tmp_path / "out")
        submitted = tmp_path / "out" / "tusimple.json"
        lines = [json.loads(line) for line in submitted.read_text().splitlines()]
        assert all(line["run_time"] > 0 for line in lines)
        submitted.write_text(
            "\n".join(json.dumps({**line, "run_time": 1}) for line in lines)
        )  # A busy machine is late.
        assert lanseg(*words, "--truth", root / "test_label.json", "--pred", submitted) == scores


def test_culane_by_scene_from_a_model_and_from_its_submission(tmp_path, lanseg):
    root, size = tmp_path / "CULane", (1640, 590)
    names = [f"/driver_100_30frame/0525.MP4/0000{seed}.jpg" for seed in range(2)]
    for seed, name in enumerate(names):
        lines = lane_lines(seed, size)[: 2 - seed]
        text = "".join(" ".join(map(str, line.ravel())) + "\n" for line in lines)
        save(root / name[1:], road(seed, size)[0]).with_suffix(".lines.txt").write_text(text)
    (root / "list" / "test_split").mkdir(parents=True)
    (root / "list" / "test.txt").write_text("\n".join(names))
    for scene, name in zip(("test0_normal", "test8_night"), names, strict=True):
        (root / "list" / "test_split" / f"{scene}.txt").write_text(name)

    words, listed = ("eval", "--format", "culane"), root / "list" / "test.txt"
    model = "--weights", trained_run(), "--data", root
    scores = lanseg(*words, *model, "--split", "test", "--json")
    assert (scores["tp"], scores["fp"], scores["fn"]) == (3, 1, 0)
    assert {scene: each["fp"] for scene, each in scores["scenes"].items()} == {"normal": 0, "night": 1}
    assert lanseg(*words, *model, "--list", listed, "--json") == scores
    for source in (listed, root / "driver_100_30frame"):
        lanseg("infer", source, "--format", "culane", "--weights", trained_run(), "--out", tmp_path / "out")
        files = "--truth", root, "--pred", tmp_path / "out" / "culane", "--list", listed
        assert lanseg(*words, *files, "--json") == scores
    assert "night" in lanseg(*words, *files)


def test_apollo_from_a_model_and_from_its_submission(tmp_path, lanseg):
    root, run = tmp_path / "data", write_run(tmp_path / "run", card(APOLLO))
    write_competition(root, size=(256, 144), test_frames=0)
    words = "eval", "--format", "apollo", "--json"
    lanseg("infer", root, "--format", "apollo", "--weights", run, "--out", tmp_path / "out")
    scores = lanseg(*words, "--truth", root, "--pred", tmp_path / "out" / "apollo.zip")
    assert len(scores["iou"]) == 18 and scores["predicted_pixels"]["s_w_d"] > 0
    assert lanseg(*words, "--weights", run, "--data", root, "--split", "all") == scores


def test_apollo_masks_pair_by_frame_name_and_none_may_be_missing(tmp_path, lanseg):
    for name, ids in {"a": [0, 200, 200, 255], "b": [0, 0, 214, 214]}.items():
        for copy in ("Gray_Label", "Labels"):
            save(tmp_path / "truth" / copy / f"{name}_bin.png", np.array([ids], np.uint8))
    save(tmp_path / "pred" / "a.png", np.array([[0, 200, 0, 200]], np.uint8))
    words = "eval", "--format", "apollo", "--truth", tmp_path / "truth", "--pred", tmp_path / "pred"
    assert "no prediction for 1 of the 2 frames" in lanseg(*words, status=2)

    for wrong in ([[0, 0, 1, 1]], [[0, 0]], [[[1, 2, 3]] * 4]):
        save(tmp_path / "pred" / "b.png", np.array(wrong, np.uint8))
        assert "Frame b" in lanseg(*words, status=2)
    save(tmp_path / "pred" / "b.png", np.array([[0, 0, 214, 214]], np.uint8))
    scores = lanseg(*words, "--json")
    assert {name: iou for name, iou in scores["iou"].items() if iou} == {"void": 0.75, "s_w_d": 0.5, "c_wy_z": 1}
    assert scores["miou"] == 0.75
