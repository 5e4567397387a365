"""A user's network, loss and callbacks, from the shell and in the caller's process."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import lanseg
from lanseg.cli import main
from tests.training.runs import assert_identical, finish, flat, last, rows, start, train

pytestmark = pytest.mark.slow
PARTS = "tests.training.parts"
SMALL = {"size": (64, 32), "crop_top": 0, "devices": "cpu"}
SHELL = ["--size", "64x32", "--crop-top", 0, "--steps", 6, "--save-every", 3, "--lr", 0.05]


@pytest.fixture(scope="module")
def folder(roads, tmp_path_factory):
    """A working folder with the user's module, and a compiled run of its parts on two ranks."""
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(Path(__file__).with_name("parts.py"), folder / "MyParts.py")
    parts = ["--model", "MyParts:Net", "--set", "loss.1.name=MyParts:each_image", "--set", "callbacks=MyParts:Diary"]
    output = finish(
        start(*SHELL, *parts, "--compile", "--data", roads, "--devices", "cpu:2", "--out", "run", cwd=folder)
    )
    assert "2 CPU ranks, compiled" in output
    assert "--trust-code" in output
    return folder


@pytest.mark.core
def test_dropout_resumes_exactly_and_a_named_callback_runs_on_one_rank(folder, tmp_path):
    diary = [json.loads(line) for line in (folder / "run" / "diary.jsonl").read_text().splitlines()]
    assert diary == [[row["step"], row["val"]["miou"]] for row in rows(folder / "run") if "val" in row]
    run = shutil.copytree(folder / "run", tmp_path / "run")
    earlier = run / "checkpoints" / "step-000000003"
    finish(start("--resume", "--out", run, "--weights", earlier, "--trust-code", cwd=folder))
    assert_identical(run, folder / "run")


@pytest.mark.parametrize("verb", ["resume", "fine-tune", "infer", "eval", "export"])
def test_a_checkpoint_imports_nothing_unless_it_is_trusted(folder, roads, tmp_path, monkeypatch, capsys, verb):
    (tmp_path / "MyParts.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = str(folder / "run")
    commands = {
        "resume": ["train", "--resume", "--out", run],
        "fine-tune": ["train", "--weights", run, "--data", str(roads)],
        "infer": ["infer", str(roads / "val" / "images"), "--weights", run, "--out", "out"],
        "eval": ["eval", "--weights", run],
        "export": ["export", "--weights", run, "--format", "paddle", "--out", "out"],
    }
    assert main(commands[verb]) == 2
    assert "--trust-code" in capsys.readouterr().err
    assert not (tmp_path / "imported").exists()


def test_its_export_needs_neither_the_flag_nor_the_module(folder, roads, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    expected = lanseg.evaluate("run/last", trust_code=True)["iou"]
    assert expected == rows(folder / "run")[-1]["val"]["iou"]
    lanseg.export("run/last", format="paddle", out=tmp_path / "export", trust_code=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "MyParts", None)
    assert lanseg.evaluate("export", roads)["iou"] == pytest.approx(expected, abs=1e-3)
    del sys.modules["MyParts"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Half", r"shape \[2, 3, 16, 32\] in evaluation mode, not \[2, 3, 32, 64\]"),
        ("Pair", "returns a tuple in training mode"),
        ("Decided", "must be float32"),
        ("Spare", "unused parameters.*auxiliary.weight"),
        ("Counting", "not float32: calls"),
        ("grey", "fails on an input"),
        ("nothing", "returned a NoneType"),
        ("absent", "Cannot load the model"),
    ],
)
def test_a_broken_contract_is_named_before_step_1(roads, tmp_path, name, message):
    with pytest.raises(lanseg.LansegError, match=message):
        lanseg.Trainer(model=f"{PARTS}:{name}", data=roads, steps=1, out=tmp_path, **SMALL).fit()
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_loss_object_gives_the_same_weights_however_the_batch_is_split(roads, tmp_path):
    from tests.training import parts

    common = {"model": parts.steady, "data": roads, "steps": 3, "batch_size": 6, "settings": {"optimizer.name": "sgd"}}
    whole = lanseg.Trainer(loss=parts.each_image, out=tmp_path / "a", **common, **SMALL).fit()["run"]
    split = lanseg.Trainer(loss=[parts.their_mean], batch_per_device=2, out=tmp_path / "b", **common, **SMALL).fit()[
        "run"
    ]
    assert [row["loss"] for row in rows(split)] == pytest.approx([row["loss"] for row in rows(whole)], rel=1e-5)
    assert np.abs(flat(last(whole).weights) - flat(last(split).weights)).max() < 1e-6
    with pytest.raises(lanseg.LansegError, match="given as a Python object"):
        lanseg.Trainer(resume=True, out=whole, steps=4, trust_code=True).fit()
    with pytest.raises(lanseg.LansegError, match="one value for each of the 6 images"):
        lanseg.Trainer(loss=lambda logits, target: logits * target, out=tmp_path / "c", **common, **SMALL).fit()


@pytest.mark.core
def test_the_trainer_runs_here_in_silence_and_ends_with_the_bits_of_the_command(roads, tmp_path, capfd):
    class Watcher:
        def on_start(self, trainer):
            self.seen = [os.getpid(), trainer.network.training]

        def on_step(self, trainer, row):
            self.seen.append(row["step"])

        def on_validation(self, trainer, scores):
            trainer.stop()

    watcher = Watcher()
    flags = {
        "model": "lanelite",
        "data": roads,
        "steps": 6,
        "save_every": 3,
        "lr": 0.05,
        "out": tmp_path / "here",
        **SMALL,
    }
    first = lanseg.Trainer(callbacks=[watcher], **flags).fit()
    assert (first["ending"], first["steps"], watcher.seen) == ("stopped", 3, [os.getpid(), False, 1, 2, 3])
    sys.modules["paddle"].base.core.set_num_threads(2)  # As other work in this process may.
    assert lanseg.Trainer(resume=True, **flags).fit()["ending"] == "finished"
    assert capfd.readouterr().out == ""
    train(*SHELL, "--model", "lanelite", "--data", roads, "--devices", "cpu", "--out", tmp_path / "there")
    assert_identical(tmp_path / "here", tmp_path / "there")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"devices": "cpu:2"}, "call lanseg.train"),
        ({"callbacks": [object()]}, "on_step"),
        ({"model": lambda _: 0}, "top"),
    ],
)
def test_a_mistake_with_the_trainer_is_named(roads, tmp_path, arguments, message):
    with pytest.raises(lanseg.LansegError, match=message):
        lanseg.Trainer(**{"model": "lanelite", "data": roads, "steps": 1, "out": tmp_path, **SMALL, **arguments}).fit()


@pytest.mark.core
def test_a_paddle_export_whose_side_file_names_code_is_refused(roads, tmp_path):
    run = lanseg.Trainer(model="lanelite", data=roads, steps=1, out=tmp_path / "run", **SMALL).fit()["run"]
    export = Path(lanseg.export(run, format="paddle", out=tmp_path / "export")["path"])
    (export / "model.pdiparams.info").write_bytes(pickle.dumps(Path("not plain data")))
    with pytest.raises(lanseg.LansegError, match="damaged") as refusal:
        lanseg.Predictor(export)
    assert "names Python code" in str(refusal.value.__cause__)
