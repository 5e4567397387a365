"""The installer, in an environment with no package but pip, which is given no index."""

import functools
import importlib.util
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.system.machines import plug_in, record_paddle

pytestmark = pytest.mark.slow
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
    ("gpus", "cuda", "wanted"),
    [
        ([], "12.8", "'paddlepaddle>=2.6.2,<3.4'"),
        (["RTX 3090"], "12.2", "/cu126/"),
        (["RTX 3090"], "11.8", "/cu118/"),
        (["V100"], "11.2", "/cu118/"),
        (["P100"], "12.8", "/cu118/"),
        (["GTX 1080", "RTX 4090"], "12.8", "/cu118/"),
        (["H100", "H100"], "13.0", "/cu126/"),
        (["RTX 5090", "T4"], "13.0", "/cu129/"),
    ],
)
def test_the_build_fits_the_gpus_and_the_driver(machine, site, gpus, cuda, wanted):
    machine(*gpus, cuda=cuda)
    choice, reason, *lines = install(site, "--dry-run").splitlines()
    paddle, *others, lanseg = (line for line in lines if " -m pip " in line)
    # Paddle's index is asked for nothing but Paddle itself.
    assert ("--no-deps" in paddle) == bool(gpus) and not [line for line in others if "paddlepaddle.org" in line]
    assert choice.startswith("Choice: Paddle")
    assert all(gpu in reason for gpu in gpus)
    assert paddle.endswith(wanted)
    assert ("[cpu]" in lanseg) == (not gpus)
    assert "[gpu]" not in lanseg


@pytest.mark.parametrize(
    ("gpus", "settings", "cause"),
    [
        (["K80"], {}, "No build of Paddle has kernels for the K80"),
        (["H100"], {"cuda": "11.8"}, "Update the NVIDIA driver"),
        (["GTX 1080", "RTX 5090"], {}, "CUDA_VISIBLE_DEVICES"),
        (["T4"], {"fault": "Failed to initialize NVML: Driver/library version mismatch"}, "version mismatch"),
    ],
)
def test_it_never_takes_the_cpu_unasked(machine, site, gpus, settings, cause):
    machine(*gpus, **settings)
    output = install(site, status=2)
    assert cause in output
    assert "--cpu" in output
    assert "-m pip" not in output
    assert "'paddlepaddle>=2.6.2,<3.4'" in install(site, "--cpu", "--dry-run")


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
    assert f"'{tmp_path}/new one/bin/python' -m pip install 'paddlepaddle-gpu>=3.2,<3.4'" in output
    assert ("fails: Paddle 2.6.2" in output) == (sys.version_info < (3, 13))
    assert not (tmp_path / "new one").exists()


def test_beside_pytorch_a_gpu_build_gets_its_own_environment_and_the_tools_use_it(machine, site, tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    shutil.copytree(INSTALLER.parent, clone / "tools")
    (clone / "lanseg").symlink_to(INSTALLER.parents[1] / "lanseg")
    monkeypatch.setitem(globals(), "INSTALLER", clone / "tools" / "install.py")
    (site / "torch-2.0.dist-info").mkdir()
    (site / "torch-2.0.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.0\n")
    machine("T4")
    assert ".venv" not in install(site, "--dry-run", "--cpu")
    reason, *lines = install(site, "--dry-run").splitlines()
    assert reason.startswith(f"Environment: {clone}/.venv, because") and "torch" in reason
    assert all(line.startswith(f"  {clone}/.venv/bin/python") for line in lines if " -m pip " in line)

    (clone / ".venv" / "bin").mkdir(parents=True)
    (clone / ".venv" / "bin" / "python").write_text('#!/bin/sh\necho own "$@"')
    (clone / ".venv" / "bin" / "python").chmod(0o755)
    command = [site.parents[2] / "bin" / "python", "tools/train.py", "--steps", "1"]
    assert subprocess.check_output(command, cwd=clone, text=True) == "own tools/train.py --steps 1\n"
