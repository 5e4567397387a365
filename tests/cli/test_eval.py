import json
import shutil

import numpy as np
import pytest
from PIL import Image

from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.evaluation.labels import open_for_model
from lanseg.scenes import write_competition
from tests.predict.models import lane_lines, metadata, onnx_export, road, save, trained_run, write_dataset, write_run

APOLLO = Classes.from_names(["void", "dividing"], submission_ids=(0, 200))

pytestmark = pytest.mark.slow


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
    run = write_run(tmp_path / "run", metadata(Classes.from_names(names), data=settings))
    scores = lanseg("eval", "--weights", run, "--json")
    assert sum(scores["predicted_pixels"].values()) == 2 * 256 * 144
    assert f"{scores['iou'][names[1]]:.4f}" in next(
        row for row in lanseg("eval", "--weights", run).split("\n") if names[1] in row
    )
    everything = lanseg("eval", "--weights", run, "--set", "data.exclude=[]", "--json")
    assert sum(everything["predicted_pixels"].values()) == 3 * 256 * 144

    moved = shutil.move(data, tmp_path / "moved")
    assert "--data" in lanseg("eval", "--weights", run, status=2)
    assert lanseg("eval", "--weights", run, "--data", moved, "--json") == everything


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
        out = tmp_path / f"from {source.name}"
        lanseg("infer", source, "--format", "tusimple", "--weights", trained_run(), "--out", out)
        submitted = out / "tusimple.json"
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
        out = tmp_path / f"from {source.name}"
        lanseg("infer", source, "--format", "culane", "--weights", trained_run(), "--out", out)
        files = "--truth", root, "--pred", out / "culane", "--list", listed
        assert lanseg(*words, *files, "--json") == scores
    assert "night" in lanseg(*words, *files)


def test_apollo_from_a_model_and_from_its_submission(tmp_path, lanseg):
    root, run = tmp_path / "data", write_run(tmp_path / "run", metadata(APOLLO))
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


@pytest.fixture
def scored(capsys):
    """How many images `eval` scores, and its notes."""

    def run(*words):
        capsys.readouterr()
        assert main(["eval", "--json", "--weights", *map(str, words)]) == 0
        printed = capsys.readouterr()
        return sum(json.loads(printed.out)["predicted_pixels"].values()) // (256 * 144), printed.err

    return run


def test_other_data_with_no_validation_split_is_scored_whole(tmp_path, scored):
    data = write_dataset(tmp_path, [("drive", 5)])
    count, notes = scored(trained_run(), "--data", data)
    assert count == 5 and "all of them" in notes and "held out" not in notes
    count, notes = scored(trained_run(), "--data", data, "--split", "val")
    assert count == 1 and "held out" in notes


def test_the_list_that_is_named_is_scored(tmp_path, scored):
    counts = {"train": 3, "val": 1, "test": 2}
    write_dataset(tmp_path, counts.items())
    for split, count in counts.items():
        rows = (f"images/{split}/{index}.png masks/{split}/{index}.png\n" for index in range(count))
        (tmp_path / f"{split}.txt").write_text("".join(rows))
    for split, expected in counts.items():
        count, notes = scored(trained_run(), "--data", tmp_path / f"{split}.txt")
        assert count == expected and f"those in {split}.txt" in notes


def test_the_runs_validation_images_stay_the_same_when_files_come_and_go(tmp_path, scored, lanseg):
    data = write_dataset(tmp_path / "data", [("drive", 6)])
    run = write_run(tmp_path / "run", metadata(data=DataConfig(path=str(data))))
    assert "does not list its training frames" in scored(run)[1]
    (run / "val.txt").write_text("images/drive/1.png\nimages/drive/2.png\n")
    assert [scored(run)[0], scored(run / "best")[0], scored(run, "--split", "train")[0]] == [2, 2, 4]
    assert scored(shutil.copytree(run / "best", run / "checkpoints" / "step-000000001"))[0] == 2

    copy = shutil.copytree(data, tmp_path / "copy")
    assert "add --split val" in scored(run, "--data", copy)[1]
    assert scored(run, "--data", copy, "--split", "val")[0] == 2

    (data / "images/drive/1.png").unlink()
    count, notes = scored(run)
    assert count == 1 and "not scored: images/drive/1.png" in notes
    (data / "images/drive/2.png").unlink()
    assert "none of the images" in lanseg("eval", "--weights", run, status=2)


def test_test_images_with_no_labels_cannot_be_scored(tmp_path, lanseg):
    write_competition(tmp_path, size=(256, 144), test_frames=2)
    words = "eval", "--weights", trained_run(), "--data", tmp_path, "--set", "data.classes=[background, lane]"
    assert "have no labels" in lanseg(*words, "--split", "test", status=2)


def test_classes_in_another_order_are_numbered_as_the_models(tmp_path):
    data, classes = write_dataset(tmp_path), Classes.from_names(["background", "solid", "dashed"])
    (data / "classes.txt").write_text("background\ndashed\nsolid\n")
    for settings in (DataConfig(), DataConfig(classes=list(classes.names))):
        dataset = open_for_model(metadata(classes, data=settings), data)
        assert dataset.classes.names == classes.names
        assert np.array_equal(dataset.read_label(dataset.val[0], (256, 144)), 2 * road(100)[1])


def test_a_note_says_when_the_runs_values_are_put_to_other_masks(tmp_path):
    model, data = metadata(data=DataConfig(values={1: "background", 0: "lane"})), write_dataset(tmp_path)
    assert "run's data.values (1 = background; 0 = lane)" in " ".join(open_for_model(model, data).notes)
    afresh = open_for_model(model, data, assignments=["data.values=null"])
    assert afresh.decisions["values"] == "0 = background; 1 = lane" and not afresh.notes


def test_curvelanes_from_a_model_and_from_its_submission(tmp_path, lanseg):
    root = tmp_path / "CurveLanes" / "valid"
    (root / "labels").mkdir(parents=True)
    for seed, size in enumerate([(640, 360), (785, 330)]):
        save(root / f"images/{seed}.jpg", road(seed, size)[0])
        lines = [[{"x": str(x), "y": str(y)} for x, y in line] for line in lane_lines(seed, size)[: 2 - seed]]
        (root / f"labels/{seed}.lines.json").write_text(json.dumps({"Lines": lines}))
    words = "eval", "--format", "curvelanes", "--json"
    scores = lanseg(*words, "--weights", trained_run(), "--data", root.parent)
    assert (scores["tp"], scores["fp"], scores["fn"]) == (3, 1, 0)
    lanseg("infer", root / "images", "--format", "curvelanes", "--weights", trained_run(), "--out", tmp_path / "out")
    assert lanseg(*words, "--truth", root / "labels", "--pred", tmp_path / "out" / "curvelanes") == scores
    assert "CurveLanes (official)" in lanseg("eval", "--weights", trained_run(), "--data", root.parent)
