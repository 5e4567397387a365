"""`lanseg train` and the Python API, as a new user meets them."""

import importlib.util
import itertools
import os
import pty
import shutil
import subprocess
import sys

import pytest

import lanseg
from lanseg.cli import main
from lanseg.scenes import competition, write_competition
from lanseg.system import hardware
from tests.system.machines import plug_in
from tests.training.runs import ROOT, TINY, TRAIN, finish, fit, last, rows, start, write_roads


@pytest.mark.slow
def test_the_first_command_needs_no_data_and_no_network(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "README.md").touch()
    # A few scenes stand in for the demo's 200, which tests/scenes generates.
    few = {"layout": "apolloscape", "size": (192, 97), "roads": (2, 4), "frames": 3, "bonnet_id": 0}
    write_competition(tmp_path / "cache" / competition._DEMO_FOLDER, **few)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "LANSEG_CACHE": str(tmp_path / "cache")}
    flags = ["--model", "deeplabv3p", "--steps", 1, "--size", "64x32", "--devices", "cpu"]
    output = finish(start(*flags, cwd=tmp_path, env=offline))
    assert "GENERATED road scenes" in output
    assert not [line for line in output.splitlines() if any(noise in line for noise in ("ccache", "Warning", "\x1b"))]
    (run,) = (tmp_path / "runs").iterdir()
    assert len(last(run).metadata.classes) == 9


@pytest.mark.core
@pytest.mark.slow
def test_python_trains_on_the_data_folder_then_predicts_and_fine_tunes(roads, tmp_path, monkeypatch, capsys):
    shutil.copytree(roads, tmp_path / "data" / "mine")
    monkeypatch.chdir(tmp_path)
    run = lanseg.train(
        model="lanelite", size=(64, 32), overfit=2, steps=60, devices="cpu", settings={"optimizer.ema": 0}
    )
    assert "CAN fit" in capsys.readouterr().out
    first = lanseg.open_dataset("data").train[0]
    assert [lane.class_name for lane in lanseg.Predictor(run)(first.image).lanes] == ["left", "right"]

    other = write_roads(tmp_path / "other", classes=("background", "edge", "left"))
    tuned = lanseg.Trainer(weights=run, data=other, overfit=1, steps=1, lr=1e-9, verbose=True).fit()["run"]
    output = capsys.readouterr().out
    assert "last layer starts from random weights: edge." in output
    assert "could NOT fit" in output
    name = next(name for name in last(run).weights if name.endswith("conv.weight"))
    assert last(tuned).weights[name] == pytest.approx(last(run).weights[name], abs=1e-6)
    assert last(tuned).metadata.geometry == last(run).metadata.geometry
    assert last(tuned).metadata.normalisation == last(run).metadata.normalisation


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(roads, tmp_path):
    ours, theirs = pty.openpty()
    words = [*TRAIN, *TINY, "--data", roads, "--devices", "cpu", "--minutes", "0.04", "--out", tmp_path]
    job = subprocess.Popen(
        words, stdout=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # How Linux says that the other end has closed.
        while True:
            shown += os.read(ours, 65536)
    assert job.wait() == 0
    assert all(word in shown.decode() for word in ("━", "loss", "IoU", "img/s", "data wait", "left"))
    assert "val" in rows(tmp_path)[-1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", ""], "--data is empty"),
        (["--model", "lanelight"], "Did you mean 'lanelite'"),
        (["--crop-top", "50"], "leaves nothing"),
        (["--devices", "99"], "not there"),
        (["--devices", "cpu:2", "--batch-size", "5"], "--batch-size 4 or 6"),
        (["--steps", "0"], "train.steps"),
        (["--weights", "nowhere"], "does not exist"),
        (["--set", "loss.0.class_weights=[1, 2]"], "3 classes"),
        (["--set", "loss.0.class_weights=[0, 0, 0]"], "not all 0"),
        (["--set", "loss.0.gamma=3"], "loss.0.gamma applies only if loss.0.name is focal"),
        (["--resume"], "needs --out"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(roads, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *TINY, "--data", str(roads), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_starts_with_the_few_lines_that_matter(roads, tmp_path):
    lines = fit(*TINY, "--data", roads, "--epochs", 1, "--out", tmp_path).partition("\nstep ")[0].splitlines()
    titles = [line.partition(":")[0].strip() for line in lines if not line.startswith("Note")]
    assert titles[:4] == ["Data", "Classes", "Mask values", "Mirror pairs (data.flip_pairs)"]
    assert titles[4:11] == ["Run", "Model", "Input", "Devices", "Batch", "Length", "Training"]
    assert "Length:   1 epoch = 3 steps" in lines
    assert "# Class names: from classes.txt" in (tmp_path / "config.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (["--encoder", "deep"], "from the starter"),
        (["--encoder", "shallow"], "from starter-paint"),
        (["--weights", "starter"], "from --weights"),
        (["--no-pretrained"], "from random weights"),
    ],
)
def test_it_names_the_weights_that_it_starts_from(roads, tmp_path, flags, start):
    output = fit("--model", "lanelite", "--size", "64x32", *flags, "--data", roads, "--steps", 1, "--out", tmp_path)
    (line,) = (line for line in output.splitlines() if line.startswith("Model:"))
    assert line.endswith(f"M parameters, {start}")


def test_batches_from_python(roads):
    dataset = lanseg.open_dataset(roads)
    shapes = [(images.shape, labels.shape) for images, labels in lanseg.batches(dataset, 3, split="val", size=(40, 20))]
    assert shapes == [((3, 20, 40, 3), (3, 3, 20, 40)), ((2, 20, 40, 3), (2, 3, 20, 40))]
    assert len({batch.images.tobytes() for batch in itertools.islice(lanseg.batches(dataset, 4), 7)}) == 7


@pytest.mark.parametrize("verb", ["train", "infer", "eval", "check", "export", "doctor"])
@pytest.mark.slow
def test_help_imports_nothing_heavy(verb):
    words = [sys.executable, "-X", "importtime", "-m", "lanseg", verb, "--help"]
    result = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, check=True)
    assert result.stdout.startswith(f"usage: lanseg {verb}")
    assert not {"numpy", "paddle", "pydantic"} & set(result.stderr.split())


@pytest.mark.slow
def test_a_built_wheel_trains_from_any_folder(roads, tmp_path):
    pytest.importorskip("build")
    source = tmp_path / "source"
    for name in ("lanseg", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    shutil.unpack_archive(next((source / "dist").iterdir()), tmp_path / "site", "zip")
    shutil.rmtree(source)
    installed = {"command": [sys.executable, "-m", "lanseg", "train"], "env": {"PYTHONPATH": str(tmp_path / "site")}}
    modules = [{file.relative_to(root) for file in root.glob("lanseg/**/*.py")} for root in (ROOT, tmp_path / "site")]
    assert modules[0] == modules[1]
    assert (tmp_path / "site" / "lanseg" / "configs" / "baidu_1st.yaml").exists()
    finish(start(*TINY, "--data", roads, "--devices", "cpu", "--steps", 1, "--out", "run", cwd=tmp_path, **installed))
    assert (tmp_path / "run" / "report.html").exists()


def test_with_no_paddle_it_says_in_one_line_how_to_add_it(roads, tmp_path, monkeypatch, capsys):
    real = importlib.util.find_spec
    monkeypatch.delitem(sys.modules, "paddle", raising=False)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "paddle" else real(name, *more)
    )
    monkeypatch.setattr(hardware, "paddle_builds", dict)
    plug_in(tmp_path, monkeypatch)
    assert main(["train", "--data", str(roads), "--out", str(tmp_path / "run")]) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1
    assert printed.err.endswith("Add it with: pip install setuptools 'paddlepaddle>=2.6.2,<3.4'\n")
