import os
import subprocess
import sys

import pytest

from lanseg.cli import main
from lanseg.predict import backends
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import iou, metadata, onnx_export, road, save, trained_run, write_run

pytestmark = pytest.mark.slow

OWN_NETWORK = """
from lanseg.models import build_model
def build(class_count):
    return build_model("lanelite", class_count)
"""


@pytest.fixture
def own_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "their_network.py").write_text(OWN_NETWORK)
    save(tmp_path / "a.png", road(1)[0])
    yield str(write_run(tmp_path / "run", metadata(model="their_network:build")))
    sys.modules.pop("their_network", None)


@pytest.mark.parametrize("words", [["infer", "a.png"], ["export", "--out", "a.onnx"], ["eval", "--data", "."]])
def test_a_checkpoint_that_names_code_is_refused_before_any_import(own_run, words, monkeypatch, capsys):
    earlier = [] if words[0] == "export" else ["--weights", str(trained_run())]
    monkeypatch.setitem(sys.modules, "paddle", None)
    assert main([*words, *earlier, "--weights", own_run]) == 2
    assert "--trust-code" in capsys.readouterr().err and "their_network" not in sys.modules


def test_with_trust_it_runs_and_its_export_needs_neither_trust_nor_the_module(own_run, tmp_path):
    with pytest.raises(LansegError, match="trust_code=True"):
        Predictor(own_run)
    assert main(["infer", "a.png", "--weights", own_run, "--trust-code"]) == 0
    assert main(["export", "--weights", own_run, "--trust-code", "--format", "paddle", "--out", "deployed"]) == 0
    (tmp_path / "their_network.py").unlink()
    del sys.modules["their_network"]
    assert iou(Predictor("deployed")("a.png").mask, road(1)[1]) > 0.7 and "their_network" not in sys.modules


@pytest.mark.parametrize(("chosen", "expected"), [(None, "1"), ("true", "true")])
def test_telemetry_is_off_by_the_time_onnx_runtime_is_imported(tmp_path, chosen, expected):
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ['ORT_DISABLE_TELEMETRY']); os._exit(0)")
    (tmp_path / "a.onnx").touch()
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import lanseg; lanseg.Predictor(sys.argv[1])"
    environment |= {"ORT_DISABLE_TELEMETRY": chosen} if chosen else {}
    command = [sys.executable, "-u", "-c", program, tmp_path / "a.onnx"]
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip() == expected


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cudas_libraries_are_loaded_before_onnx_runtime_tries_a_gpu(monkeypatch):
    file, onnxruntime, calls = onnx_export(), backends.import_onnxruntime(), []
    session = onnxruntime.InferenceSession

    def on_the_cpu(*arguments, providers):
        calls.append(providers[0][0])
        return session(*arguments, providers=providers[1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload"), raising=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    Predictor(file)
    assert calls == ["preload", "CUDAExecutionProvider"]


def test_a_gpu_with_no_kernels_is_refused_before_the_inputs_are_read(monkeypatch, capsys):
    def refuse(gpus):
        raise LansegError(f"no kernels for {gpus}")

    monkeypatch.setattr(backends, "require_kernels", refuse)
    assert main(["infer", "nowhere", "--weights", str(trained_run())]) == 2
    assert "no kernels for [0]" in capsys.readouterr().err
    assert Predictor(trained_run(), device="cpu")(road(1)[0]).lanes
