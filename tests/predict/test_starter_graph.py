"""The starters run in ONNX Runtime. If these fail after new weights, run `python starter/graph.py`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from lanseg.checkpoint import read_checkpoint
from lanseg.cli import main
from lanseg.deploy.export import export
from lanseg.geometry import Geometry
from lanseg.models.starter import STARTER, STARTER_PAINT, STARTERS, graph_of, resolve_weights
from lanseg.predict import backends
from lanseg.predict.predictor import Predictor
from lanseg.scenes import render_scene
from tests.predict.models import road, save, write_dataset
from tests.predict.videos import write_video

every_starter = pytest.mark.parametrize("name", STARTERS)


def scene(size):
    return Geometry(size=size, frame=(640, 360)).to_network(render_scene(1, (640, 360))[0])[None]


@pytest.mark.slow
@pytest.mark.core
@every_starter
def test_the_shipped_graph_matches_the_shipped_weights_at_any_size(name):
    checkpoint, graph = read_checkpoint(STARTERS[name]), backends.load_backend(STARTERS[name], "cpu")
    network = backends.build_backend(checkpoint, "cpu")
    assert isinstance(graph, backends.OnnxBackend)
    for images in (scene((328, 184)), own_size := scene(checkpoint.metadata.geometry.size)):
        expected = network(images)
        assert expected[:, 0].min() < 0.5 and np.abs(graph(images) - expected).max() < 1e-3
    # By itself, the graph finds its weights by their places in the checkpoint's file.
    alone = backends.import_onnxruntime().InferenceSession(graph_of(STARTERS[name]), providers=["CPUExecutionProvider"])
    assert np.abs(alone.run(None, {"images": own_size})[0] - expected).max() < 1e-3


def test_the_shipped_files_hold_the_weights_once():
    assert sum(file.stat().st_size for each in STARTERS.values() for file in (each, graph_of(each))) < 5e6
    assert all(graph_of(each).stat().st_size < each.stat().st_size / 10 for each in STARTERS.values())


def test_the_names_mean_the_starters_unless_the_user_has_a_run_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()
    given = None, "starter", "starter-paint", graph_of(STARTER)
    assert list(map(resolve_weights, given)) == [STARTER, STARTER, STARTER_PAINT, STARTER]
    shutil.copy(STARTER, tmp_path / "starter/model.safetensors")
    assert resolve_weights("starter").resolve() == tmp_path / "starter"


@pytest.mark.slow
def test_the_commands_work_with_no_paddle(tmp_path):
    pytest.importorskip("onnx")
    photo, data = save(tmp_path / "in/a.png", road(1, (640, 360))[0]), write_dataset(tmp_path / "data")
    write_video(tmp_path / "in/b.mp4", [road(2, (640, 360))[0]] * 2)
    commands = [
        ["infer", photo.parent, "--out", tmp_path / "results"],
        ["infer", photo, "--tta", "--weights", "starter-paint", "--out", tmp_path / "paint"],
        ["suggest", photo.parent, "--count", 1, "--out", tmp_path / "to-label"],
        ["check", data],
        ["eval", "--data", data, "--out", tmp_path / "review"],
        ["export", "--out", tmp_path / "a.onnx", "--data", photo],
    ]
    program = (
        "import json, sys; sys.modules['paddle'] = sys.modules['paddle2onnx'] = None; from lanseg.cli import main; "
        "sys.exit(any(map(main, json.loads(sys.argv[1]))))"
    )
    words = json.dumps([list(map(str, each)) for each in commands])
    done = subprocess.run([sys.executable, "-c", program, words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(json.loads((tmp_path / "paint/lanes/a.json").read_text())["lanes"]) == 2


@pytest.mark.slow
@every_starter
@pytest.mark.parametrize("kind", ["onnx", pytest.param("paddle", marks=pytest.mark.core)])
def test_an_export_stands_alone_and_crops_as_the_starter_does(tmp_path, name, kind):
    if kind == "onnx":
        pytest.importorskip("onnx")
    photo = save(tmp_path / "a.png", render_scene(1, (640, 360))[0])
    exported = Predictor(export(name, out=tmp_path / "deployed", format=kind, data=photo)["path"])(photo)
    expected = Predictor(name)(photo)
    assert expected.mask.any() and np.abs(exported.confidence - expected.confidence).max() < 1e-3


def test_a_gpu_that_only_paddle_can_use_is_used_and_otherwise_the_manual_is_named(monkeypatch, capsys):
    monkeypatch.setattr(backends.import_onnxruntime(), "get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr(backends, "paddle_builds", dict)
    assert main(["infer", "a.png", "--device", "gpu:99"]) == 2
    assert "docs/export.md" in capsys.readouterr().err
    monkeypatch.setattr(backends, "paddle_builds", lambda: {backends.GPU_BUILD: "3.3.1"})
    assert main(["infer", "a.png", "--device", "gpu:99"]) == 2
    assert "Paddle sees" in capsys.readouterr().err
