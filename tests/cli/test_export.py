import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.deploy import convert, int8
from lanseg.deploy.check import Frames, compare, find_frames
from lanseg.deploy.export import export, onnx_target
from lanseg.evaluation.selection import Model
from lanseg.predict.backends import load_backend
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import (
    ColourModel,
    file_size_limit,
    iou,
    metadata,
    needs_onnx,
    onnx_export,
    road,
    save,
    trained_run,
    trained_weights,
    untrained_weights,
    write_dataset,
    write_run,
)

pytestmark = pytest.mark.slow


def run_export(weights, kind, out, *words):
    return main(["export", "--weights", str(weights), "--format", kind, "--out", str(out), *map(str, words)])


def assert_same_masks(export_path, checkpoint):
    images = [road(seed)[0] for seed in range(3)]
    for ours, theirs in zip(Predictor(export_path).stream(images), Predictor(checkpoint).stream(images), strict=True):
        assert iou(ours.mask, theirs.mask) >= 0.995


def test_an_onnx_file_stands_alone(tmp_path):
    moved = shutil.copy(onnx_export(), tmp_path / "moved.ONNX")
    assert_same_masks(moved, trained_run())
    assert load_backend(moved).metadata == read_checkpoint(find_checkpoint(trained_run())).metadata

    graph = pytest.importorskip("onnx").load(onnx_export()).graph
    values = {value.name: value.type.tensor_type.shape.dim for value in (*graph.input, *graph.output)}
    shapes = {name: [side.dim_param or side.dim_value for side in sides] for name, sides in values.items()}
    assert shapes == {"images": ["batch", 48, 128, 3], "probabilities": ["batch", 2, 48, 128]}


@pytest.mark.core
def test_a_paddle_export_is_checked_on_the_users_images_and_replaces_an_earlier_one(tmp_path, capfd):
    save(tmp_path / "photos" / "a.png", road(1)[0])
    run, out = trained_run(), tmp_path / "deploy" / "lanes"
    capfd.readouterr()
    for weights in (write_run(tmp_path / "other", metadata(Classes.from_names(["background", "kerb"]))), run):
        assert run_export(weights, "paddle", out, "--data", tmp_path / "photos") == 0
    assert load_backend(out).metadata.classes.names[1] == "lane"
    printed = capfd.readouterr()
    assert "photos: lane IoU" in printed.out and len(printed.out.splitlines()) == 4 and not printed.err
    assert_same_masks(out, run)
    assert run_export(out, "paddle", tmp_path / "again") == 2


def test_deeplab_exports(tmp_path):
    needs_onnx()
    run = write_run(tmp_path / "run", metadata(model="deeplabv3p"), untrained_weights("deeplabv3p"))
    assert run_export(run, "onnx", tmp_path / "deploy") == 0
    images = np.stack([metadata().geometry.to_network(road(seed)[0]) for seed in range(3)])
    expected = load_backend(run, "cpu")(images)
    assert expected[:, 1].std() > 0.01
    assert load_backend(tmp_path / "deploy" / "model.onnx", "cpu")(images) == pytest.approx(expected, abs=1e-4)


def test_an_export_that_disagrees_fails_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    save_program = convert.save_program

    def save_with_other_normalisation(checkpoint, folder):
        wrong = load_backend(trained_run(), "cpu")
        normalisation = wrong.metadata.normalisation.model_copy(update={"mean": (0.3, 0.3, 0.3)})
        wrong.metadata = wrong.metadata.model_copy(update={"normalisation": normalisation})
        return save_program(wrong, folder)

    monkeypatch.setattr(convert, "save_program", save_with_other_normalisation)
    assert run_export(trained_run(), "paddle", tmp_path / "new" / "lanes") == 2
    assert "does not agree" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_weights_that_give_nan_are_not_exported(tmp_path):
    weights = {key: value * np.float32("nan") for key, value in trained_weights().items()}
    assert run_export(write_run(tmp_path / "run", weights=weights), "paddle", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()


def test_the_check_tells_models_apart_even_where_both_masks_are_empty():
    class Dimmer(ColourModel):
        def __call__(self, images):
            return super().__call__(images // 2)

    dim = [np.full((144, 256, 3), 100, np.uint8)]
    agreement = compare(ColourModel(), Dimmer(), dim)
    assert agreement.lane_iou is None and not agreement.holds
    assert compare(ColourModel(), ColourModel(), dim).holds
    assert not dataclasses.replace(agreement, difference=1e-3, lane_iou=0.99).holds


@pytest.mark.parametrize("kind", ["onnx", "paddle"])
def test_an_export_never_replaces_a_checkpoint(tmp_path, kind):
    run = write_run(tmp_path / "run")
    assert run_export(run, kind, find_checkpoint(run) if kind == "onnx" else run) == 2
    assert read_checkpoint(find_checkpoint(run)).weights


def test_a_damaged_or_foreign_onnx_file_is_named(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(onnx_export().read_bytes()[:5000])
    onnx = pytest.importorskip("onnx")
    model = onnx.load(onnx_export())
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    for name, cause in (("cut", "is damaged"), ("bare", "does not hold its classes"), ("gone", "does not exist")):
        with pytest.raises(LansegError, match=f"{name}.onnx {cause}"):
            Predictor(tmp_path / f"{name}.onnx")


def test_only_an_onnx_file_of_ours_is_replaced(tmp_path, capsys):
    model = pytest.importorskip("onnx").load(onnx_export())
    del model.metadata_props[:]
    for content in (model.SerializeToString(), b"notes", b""):
        (tmp_path / "model.onnx").write_bytes(content)
        assert run_export(trained_run(), "onnx", tmp_path) == 2
        assert "did not write it" in capsys.readouterr().err and (tmp_path / "model.onnx").read_bytes() == content
    released = Path(__file__).parents[1] / "formats/v1/model.onnx"
    assert onnx_target(released) == released


def test_a_folder_that_only_looks_like_a_paddle_export_is_kept(tmp_path):
    (tmp_path / "lanseg.json").write_text('{"my": "settings"}')
    assert run_export(trained_run(), "paddle", tmp_path) == 2
    assert [file.name for file in tmp_path.iterdir()] == ["lanseg.json"]


def test_a_full_disk_is_named_as_the_cause(tmp_path, capsys):
    run = trained_run()
    with file_size_limit(8192):
        assert run_export(run, "paddle", tmp_path / "out") == 2
    said = capsys.readouterr().err
    assert f"{tmp_path / 'out'}: File too large" in said and "Paddle" not in said and not list(tmp_path.iterdir())


def test_int8_is_scored_against_the_labels_and_python_prints_nothing(tmp_path, capfd, caplog):
    needs_onnx()
    data, run = write_dataset(tmp_path / "data", [("train", 6), ("val", 6)]), trained_run()
    capfd.readouterr()
    result = export(run, out=tmp_path / "small.onnx", data=data, int8=True)
    assert capfd.readouterr() == ("", "") and "quantiz" not in caplog.text
    report, roads = result["int8"], [road(100 + index) for index in range(6)]
    for name, model in (("float", run), ("int8", result["path"])):
        masks = np.stack([each.mask for each in Predictor(model).stream([image for image, _ in roads])])
        assert report[name]["lane_iou"] == pytest.approx(iou(masks, np.stack([each[1] for each in roads])), abs=1e-3)
    assert report["float"]["lane_iou"] - report["int8"]["lane_iou"] < 0.005
    assert result["bytes"] == report["int8"]["bytes"] < report["float"]["bytes"]
    assert ("no faster" in str(result["notes"])) == (report["int8"]["ms"] >= report["float"]["ms"])


def test_int8_keeps_layers_in_float_to_hold_its_limit_or_else_is_refused(tmp_path, monkeypatch):
    file, unlike_roads = Path(shutil.copy(onnx_export(), tmp_path)), [np.full((144, 256, 3), 114, np.uint8)]
    frames = Frames("photos", np.asarray, unlike_roads, [road(1)[0]])
    report = int8.quantise(file, frames, print)[1]
    assert not report["labelled"] and report["quantised_layers"] < report["layers"] - 1
    monkeypatch.setattr(int8, "_FLOAT_ENDS", int8._FLOAT_ENDS[:1])
    with pytest.raises(LansegError, match=r"loses at least 0\.\d+ lane IoU"):
        int8.quantise(file, frames, print)


def test_int8_needs_real_frames(tmp_path, capsys):
    needs_onnx()
    assert run_export(trained_run(), "onnx", tmp_path / "a.onnx", "--int8") == 2
    assert "Give --data" in capsys.readouterr().err


def test_the_manuals_program_gives_the_same_mask_without_lanseg(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copy(onnx_export(), "lanes.onnx")
    expected = Predictor("lanes.onnx")(save(tmp_path / "road.jpg", road(1, (512, 288))[0])).mask
    exec(manual.split("```python")[1].partition("```")[0], names := {})
    assert iou(names["mask"], expected) > 0.98


def test_int8_is_never_scored_on_a_frame_that_was_trained_or_calibrated_on(roads, tmp_path):
    run, data = Path(__file__).parents[1] / "formats/v3/run", shutil.copytree(roads, tmp_path / "data")
    for kind in ("images", "masks"):
        (data / "train" / kind / "train0.png").rename(data / "val" / kind / "moved.png")
    frames = find_frames(Model(read_checkpoint(find_checkpoint(run)).metadata, run), data, for_int8=True)
    assert [Path(each.image).stem for each in frames.for_scoring] == [f"val{index}" for index in range(5)]
    assert [Path(each.image).stem for each in frames.for_calibration] == [f"train{index}" for index in range(1, 9)]


@pytest.mark.parametrize("for_int8", [False, True])
def test_a_bad_file_does_not_stop_an_export(roads, tmp_path, for_int8):
    run, data = Path(__file__).parents[1] / "formats/v3/run", shutil.copytree(roads, tmp_path / "data")
    for file in ("train/images/train0.png", "val/images/val4.png"):
        (data / file).write_bytes(b"")
    frames = find_frames(Model(read_checkpoint(find_checkpoint(run)).metadata, run), data, for_int8=for_int8)
    assert len(frames.for_scoring) >= 3 and bool(frames.evaluator) == for_int8
    assert {frames.read(each).shape for each in (*frames.for_scoring, *frames.for_calibration)} == {(50, 100, 3)}
