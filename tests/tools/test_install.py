"""The installer, in an environment with no package but pip, which is given no index."""

import functools
import importlib.util
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.system.machines import plug_in, record_paddle

INSTALLER = Path(__file__).parents[2] / "tools" / "install.py"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return functools.partial(plug_in, tmp_path, monkeypatch)


@pytest.fixture
def site(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    (folder,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (folder / "pip").symlink_to(Path(importlib.util.find_spec("pip").origin).parent)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return folder


def install(site, *arguments, status=0):
    python = site.parents[2] / "bin" / "python"
    done = subprocess.run([python, INSTALLER, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("cards", "cuda", "wanted"),
    [
        ([], "12.8", "'paddlepaddle>=2.6.2'"),
        (["RTX 3090"], "12.2", "/cu126/"),
        (["RTX 3090"], "11.8", "/cu118/"),
        (["V100"], "11.2", "/cu118/"),
        (["P100"], "12.8", "/cu118/"),
        (["GTX 1080", "RTX 4090"], "12.8", "/cu118/"),
        (["H100", "H100"], "13.0", "/cu126/"),
        (["RTX 5090", "T4"], "13.0", "/cu129/"),
    ],
)
def test_the_build_fits_the_cards_and_the_driver(machine, site, cards, cuda, wanted):
    machine(*cards, cuda=cuda)
    choice, reason, paddle, lanseg, *_ = install(site, "--dry-run").splitlines()
    assert choice.startswith("Choice: Paddle")
    assert all(card in reason for card in cards)
    assert paddle.endswith(wanted)
    assert ("[cpu]" in lanseg) == (not cards)
    assert "[gpu]" not in lanseg


@pytest.mark.parametrize(
    ("cards", "settings", "cause"),
    [
        (["K80"], {}, "No build of Paddle has kernels for the K80"),
        (["H100"], {"cuda": "11.8"}, "Update the NVIDIA driver"),
        (["GTX 1080", "RTX 5090"], {}, "CUDA_VISIBLE_DEVICES"),
        (["T4"], {"fault": "Failed to initialize NVML: Driver/library version mismatch"}, "version mismatch"),
    ],
)
def test_it_never_takes_the_cpu_unasked(machine, site, cards, settings, cause):
    machine(*cards, **settings)
    output = install(site, status=2)
    assert cause in output
    assert "--cpu" in output
    assert "-m pip" not in output
    assert "'paddlepaddle>=2.6.2'" in install(site, "--cpu", "--dry-run")


def test_a_build_that_fits_stays_and_gets_its_libraries(machine, site):
    record_paddle(site, "paddlepaddle-gpu", "2.6.2", "11.8")
    machine("RTX 4090")
    (command,) = [line for line in install(site, "--dry-run", "--extras", "video").splitlines() if "-m pip" in line]
    assert "[gpu,video]" in command
    machine("H100")
    assert "pip uninstall" in install(site, "--dry-run")


def test_when_no_build_can_be_had_the_installed_one_stays(machine, site):
    records = record_paddle(site, "paddlepaddle", "3.3.1")
    machine("H100")
    output = install(site, status=2)
    assert [line for line in output.splitlines() if line.startswith("Choice")] == [
        "Choice: Paddle 3 for CUDA 12.6",
        "Choice: Paddle 3 for CUDA 12.9",
    ]
    assert "/cu126/ can be reached" in output
    assert records.exists()


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Paddle 2.6.2 has no wheel for this Python")
def test_the_next_fitting_build_replaces_the_cpu_one(machine, site, tmp_path):
    old = record_paddle(site, "paddlepaddle", "3.3.1")
    new = record_paddle(tmp_path / "wheel", "paddlepaddle-gpu", "2.6.2", "11.8")
    (new / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    with zipfile.ZipFile(tmp_path / "paddlepaddle_gpu-2.6.2-py3-none-any.whl", "w") as wheel:
        for file in new.iterdir():
            wheel.write(file, file.relative_to(new.parent))
    machine("GTX 1080")
    output = install(site, status=2)  # With no index, lanseg's own dependencies cannot follow.
    assert "Paddle 3 for CUDA 11.8 could not be installed" in output
    assert "[gpu]" in output
    assert "Paddle is installed, but" in output
    assert ((site / new.name).exists(), old.exists()) == (True, False)


def test_a_dry_run_makes_no_environment(machine, site, tmp_path):
    machine("T4")
    output = install(site, "--dry-run", "--venv", tmp_path / "new one")
    assert f"'{tmp_path}/new one/bin/python' -m pip install 'paddlepaddle-gpu>=3'" in output
    assert ("had: Paddle 2.6.2" in output) == (sys.version_info < (3, 13))
    assert not (tmp_path / "new one").exists()
