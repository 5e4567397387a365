import importlib.util
import sys
from pathlib import Path

import pytest

from tests.system.machines import plug_in

TOOL = Path(__file__).parents[2] / "tools" / "gpu_report.py"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    plug_in(tmp_path, monkeypatch, "T4")
    monkeypatch.setattr(sys, "argv", ["gpu_report.py", "--out", str(tmp_path / "report.txt")])
    spec = importlib.util.spec_from_file_location("gpu_report", TOOL)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_with_no_gpu_for_paddle_it_does_not_pass(tool, tmp_path, monkeypatch):
    monkeypatch.setattr(tool.hardware, "cuda_gpus", list)
    assert tool.main() == 2
    assert "No test was run" in (tmp_path / "report.txt").read_text()


@pytest.mark.slow
def test_the_report_has_the_machine_and_outlives_a_crash(tool, tmp_path, monkeypatch):
    monkeypatch.setattr(tool.hardware, "cuda_gpus", tool.hardware.nvidia_gpus)
    monkeypatch.setattr(tool, "ROOT", tmp_path)
    (tmp_path / "test_gpus.py").write_text(
        "import os, pytest\n"
        "@pytest.mark.gpu\ndef test_crashes(): os._exit(1)\n"
        "@pytest.mark.gpu\ndef test_passes(): print('170 images/s')\n"
        "def test_needs_no_gpu(): pass\n"
    )
    assert tool.main() == 1
    report = (tmp_path / "report.txt").read_text()
    assert all(words in report for words in ("GPU 0: T4", "170 images/s", "1 failed, 1 passed"))
