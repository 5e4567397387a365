"""What every verb shares: repeated flags, the terminal's encoding, failed writes and signals."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lanseg.cli import main

RELEASED_RUN = Path(__file__).parents[1] / "formats" / "v1" / "run"


def lanseg(*arguments, before=":", after="", **environment):
    command = ["sh", "-c", f'{before}; exec "$@" {after}', "sh", sys.executable, "-m", "lanseg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)


def test_a_flag_given_twice_is_named_and_the_last_wins(roads, tmp_path, capsys):
    (good := tmp_path / "good.yaml").write_text("data: {classes: [background, near, far]}")
    assert main(["check", str(roads), "--config", "absent.yaml", "--config", str(good), "--config", str(good)]) == 0
    printed = capsys.readouterr()
    assert "near" in printed.out
    assert printed.err == f"warning: --config absent.yaml has no effect: the later --config {good} replaces it.\n"


@pytest.mark.slow
def test_names_that_the_terminal_cannot_show_are_escaped(roads, tmp_path):
    data = shutil.copytree(roads, tmp_path / "车道")
    done = lanseg("check", data, "--set", "data.classes=[background, 左, 右]", PYTHONIOENCODING="latin-1")
    assert done.returncode == 0, done.stderr
    assert "\\u8f66\\u9053" in done.stdout and "\\u5de6" in done.stdout


@pytest.mark.slow
def test_a_limit_on_file_size_is_named_with_the_file_and_the_fix(roads, tmp_path):
    model = RELEASED_RUN.parent / "model.onnx"
    done = lanseg("infer", next(roads.rglob("*.png")), "--weights", model, "--out", tmp_path, before="ulimit -f 0")
    assert done.returncode == 2
    assert str(tmp_path) in done.stderr and "File too large" in done.stderr and "ulimit -f" in done.stderr
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


@pytest.mark.slow
def test_a_full_disk_under_standard_output(roads):
    done = lanseg("check", roads, "--json", after="> /dev/full", PYTHONUNBUFFERED="")
    assert done.returncode == 2
    assert done.stderr.startswith("error: standard output: No space left") and done.stderr.count("\n") == 1


@pytest.mark.core
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_ends_a_verb_quietly_even_after_paddle_is_imported(tmp_path, number):
    script = f"""
import os, pathlib, signal, sys, time
from lanseg import cli
from lanseg.cli import export
from lanseg.system.files import replacing
from lanseg.system.runtime import import_paddle

def run(arguments):
    import_paddle()
    with replacing(arguments.out) as partial:
        partial.write_text("half")
        os.kill(os.getpid(), {number})
        time.sleep(100)

signal.signal({number}, signal.SIG_DFL)
export.run = run
sys.exit(cli.main(["export", "--weights", "run", "--out", sys.argv[1]]))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (128 + number, "", [])
