"""A run folder loses nothing, whatever has been done to it."""

import json
import shlex
import shutil

import cv2
import pytest

import lanseg
from lanseg.cli import main
from lanseg.system.errors import LansegError
from lanseg.system.files import replacing
from lanseg.training.run_folder import MetricsLog, RunFolder
from tests.training.runs import TINY, assert_identical, fit, last, planned, rows

pytestmark = pytest.mark.slow
SMALL = {"model": "lanelite", "size": (64, 32), "crop_top": 0, "devices": "cpu"}


@pytest.fixture(scope="module")
def trained(roads, tmp_path_factory):
    return lanseg.Trainer(data=roads, steps=4, save_every=2, out=tmp_path_factory.mktemp("run"), **SMALL).fit()["run"]


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "my run")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_a_run_whose_checkpoints_were_deleted_is_not_started_again(run, capsys):
    shutil.rmtree(run / "last")
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    assert main(["train", "--resume", "--out", str(run)]) == 2
    assert f"--weights {shlex.quote(str(run / 'best'))}" in capsys.readouterr().err
    assert contents(run) == before


@pytest.mark.parametrize("damage", [b"\n", b"\r\n  \n", b"a note\n", b"[]\n"])
def test_a_stray_line_in_the_log_loses_no_row(tmp_path, damage):
    lines = [json.dumps({"step": step}).encode() + b"\n" for step in range(1, 6)]
    (tmp_path / "metrics.jsonl").write_bytes(b"".join([lines[0], damage, *lines[1:], b'{"step": 6, "lo']))
    log = MetricsLog(tmp_path / "metrics.jsonl", 4)
    log.add_to_last_row(val=1)
    log.append([{"step": 5}])
    log.close()
    assert rows(tmp_path) == [{"step": 1}, {"step": 2}, {"step": 3}, {"step": 4, "val": 1}, {"step": 5}]


def test_a_resume_clears_its_own_leftovers_and_keeps_everybody_elses_files(run):
    for folder in ("last", "predictions"):  # As a killed command leaves them.
        (run / folder).mkdir(exist_ok=True)
        for name in (".partial-abc.lock", ".partial-abc.png"):
            (run / folder / name).touch()
    notes = run / "checkpoints" / "step-000000002" / "notes.txt"
    notes.write_text("mine")
    with replacing(run / "predictions" / "clip.mp4") as video, replacing(run / "model.onnx") as export:
        video.write_text("running")
        export.write_text("running")
        lanseg.Trainer(resume=True, out=run, steps=8, settings={"train.keep_checkpoints": 1}).fit()
    assert (run / "predictions" / "clip.mp4").read_text() == (run / "model.onnx").read_text() == "running"
    assert {file.parent.name for file in run.rglob(".partial*")} == {"predictions"}
    assert [file.name for file in notes.parent.iterdir()] == ["notes.txt"]


def test_a_line_break_in_a_name_stays_on_its_line_of_the_list(roads, tmp_path):
    data = shutil.copytree(roads, tmp_path / "data")
    for kind in ("images", "masks"):
        (data / "val" / kind / "val1.png").rename(data / "val" / kind / "two\nlines\r.png")
    run = lanseg.Trainer(data=data, steps=1, out=tmp_path / "run", **SMALL).fit()["run"]
    assert len((run / "val.txt").read_text().splitlines()) == 5
    scores = lanseg.evaluate(run)
    assert scores["iou"] == rows(run)[-1]["val"]["iou"] and not [note for note in scores["notes"] if "gone" in note]


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_a_users_own_config_and_list_are_not_taken_for_a_run(roads, tmp_path, flags):
    (tmp_path / "config.yaml").write_text("train: {steps: 1}")
    (tmp_path / "val.txt").write_text("a.png")
    before = contents(tmp_path)
    assert main(["train", "--data", str(roads), "--out", str(tmp_path), *flags]) == 2
    assert contents(tmp_path) == before


def test_only_a_folder_that_never_trained_is_free_again(trained, tmp_path):
    run = RunFolder(tmp_path)
    for name in ("config.yaml", "val.txt"):
        shutil.copy(trained / name, tmp_path)
    run.log_file.touch()
    run.refuse_if_used()
    run.log_file.write_text('{"step": 1}')
    with pytest.raises(LansegError, match="earlier run"):
        run.refuse_if_used()


def test_moved_data_resumes_and_changed_labels_do_not(roads, run, tmp_path):
    moved = shutil.copytree(roads, tmp_path / "moved")
    assert lanseg.Trainer(resume=True, out=run, data=moved, steps=5).fit()["steps"] == 5
    mask = str(moved / "train" / "masks" / "train3.png")
    cv2.imwrite(mask, cv2.imread(mask, 0)[:, ::-1])
    with pytest.raises(LansegError, match=r"labels .* have changed"):
        lanseg.Trainer(resume=True, out=run, steps=6).fit()


def test_the_run_holds_its_colour_table_and_says_how_the_data_was_read(roads, tmp_path):
    data = shutil.copytree(roads, tmp_path / "data", ignore=shutil.ignore_patterns("classes.txt"))
    for file in data.rglob("masks/*.png"):
        mask = cv2.imread(str(file))
        cv2.imwrite(str(file), ((mask == 1) * (0, 0, 255)).astype("uint8"))
    (data / "mine.txt").write_text("0 0 0 background\n255 0 0 solid\n")
    settings = {"data.colors": data / "mine.txt"}
    run = lanseg.Trainer(data=data, steps=1, settings=settings, out=tmp_path / "run", **SMALL).fit()["run"]
    assert "# Mirror pairs" in (run / "config.yaml").read_text()
    moved = data.rename(tmp_path / "moved")
    lanseg.Trainer(resume=True, out=run, data=moved, steps=2).fit()
    assert last(run).metadata.classes.names == ("background", "solid")
    assert lanseg.evaluate(run / "last", moved)["iou"] == rows(run)[-1]["val"]["iou"]


def test_a_run_with_numbered_classes_goes_on_once_a_table_names_them(roads, tmp_path):
    """The first release skipped several tools' tables, and numbered the classes."""
    data = shutil.copytree(roads, tmp_path / "data", ignore=shutil.ignore_patterns("classes.txt"))
    run = lanseg.Trainer(data=data, steps=1, out=tmp_path / "run", **SMALL).fit()["run"]
    shutil.copy(roads / "classes.txt", data)
    assert lanseg.evaluate(run)["iou"] == rows(run)[-1]["val"]["iou"]
    for steps in (2, 3):
        assert lanseg.Trainer(resume=True, out=run, steps=steps).fit()["iou"].keys() == {
            "background",
            "class_1",
            "class_2",
        }


def test_a_run_resumed_in_its_first_stage_keeps_every_stages_size(roads, tmp_path):
    stages = {"stages": [{"size": "32x16"}, {"size": "64x32"}]}
    whole = lanseg.Trainer(
        data=roads, steps=4, save_every=1, settings={**stages, "train.keep_checkpoints": 3}, out=tmp_path / "a", **SMALL
    ).fit()["run"]
    again = shutil.copytree(whole, tmp_path / "b")
    lanseg.Trainer(resume=True, out=again, weights=again / "checkpoints" / "step-000000001").fit()
    assert last(again).metadata.geometry.size == (64, 32)
    assert_identical(again, whole)


def test_overfitting_takes_the_crop_of_the_whole_set(roads, tmp_path):
    with planned(*TINY, "--data", roads, "--overfit", 2, "--crop-top", "auto", "--out", tmp_path) as plan:
        assert plan.metadata.geometry.crop_top == lanseg.check(roads)["suggested_crop_top"]


@pytest.mark.parametrize("crop", ["auto", 0])
def test_strays_are_named_only_where_the_automatic_crop_cuts_them(roads, tmp_path, crop):
    output = fit(*TINY, "--data", roads, "--steps", 1, "--crop-top", crop, "--out", tmp_path)
    assert ("leaves out stray markings" in output) == (crop == "auto")
