"""Files in each released format, which every later release must open whole. Never write them again.

v1 holds a lanelite run on the `roads` frames, stopped at step 40 of 80, with its ONNX export and its networks' layouts.
v2 holds the same run and export, with a bottom crop and one of the optimizer keys that version 1 lacks, and
the metadata of a run on two sets, with lane rules.
v3 holds the same again, with no paths and with the fingerprints of its frames. Its run on two sets was fine-tuned.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import Metadata
from lanseg.cli import main
from lanseg.config.load import load_config
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.migrate import FORMAT_VERSION
from tests.training.runs import fit, last, rows

V1, V2, V3 = (Path(__file__).with_name(f"v{number}") for number in (1, 2, 3))
every_version = pytest.mark.parametrize("version", [V1, V2, V3], ids=lambda folder: folder.name)


@every_version
@pytest.mark.parametrize("name", [pytest.param("run", marks=pytest.mark.core), "model.onnx"])
def test_a_model_scores_what_it_did_when_it_was_written(roads, version, name, capsys):
    assert main(["eval", "--weights", str(version / name), "--data", str(roads), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["iou"] == pytest.approx(
        rows(version / "run")[-1]["val"]["iou"], abs=2e-3
    )


@pytest.mark.slow
@every_version
def test_a_run_resumes(roads, version, tmp_path):
    run = shutil.copytree(version / "run", tmp_path / "run")
    fit("--resume", "--out", run, "--data", roads)
    assert [row["step"] for row in rows(run)] == list(range(1, 81))
    assert last(run).state["updates"] == 80
    # The run keeps its own recipe: poly decay, on from where the release left it.
    assert rows(run)[40]["lr"] == pytest.approx(rows(run)[39]["lr"] * (40 / 41) ** 0.9)
    assert last(run).metadata.score > last(version / "run").metadata.score
    assert (run / "val.txt").read_text() == (version / "run" / "val.txt").read_text()
    # It is now in the current format, with its old recipe and its old way to read data.
    ours, theirs = last(run).metadata, last(version / "run").metadata
    assert ours.config.replace(data=theirs.config.data) == theirs.config
    assert ours.config.data.replace(path=theirs.config.data.path) == theirs.config.data
    assert load_config(run / "config.yaml") == ours.config
    assert (ours.config.data.split_by == "name") == (version != V3)
    assert [len(ours.frames.get(use)) for use in ("trained", "validated")] == [9, 5]


@pytest.mark.parametrize("file", [V2 / "joint-card.json", V3 / "joint-metadata.json"], ids=["v2", "v3"])
def test_the_metadata_of_several_sets_opens_whole(file):
    metadata = Metadata.parse(file.read_text(), file)
    assert metadata.config.data.of_set(1).class_map == {"paint": "left"}
    assert [metadata.geometry.of_camera(frame).crop_top for frame in ((100, 50), (100, 100))] == [8, 56]
    assert metadata.whole_lanes
    stored = json.loads(file.read_text())
    assert metadata.near_end == stored.get("lanes", stored)["near_end"]


def test_a_model_knows_the_frames_that_it_has_seen(roads):
    file = V3 / "joint-metadata.json"
    exported, tuned = lanseg.Predictor(V3 / "model.onnx").metadata, Metadata.parse(file.read_text(), file)
    for split, use in (("train", "trained"), ("val", "validated")):
        ours = np.stack([fingerprint_of_file(image) for image in (roads / split / "images").iterdir()])
        for stored in (exported.frames.get(use), tuned.frames.get(f"{use}_earlier")):
            assert len(stored) == len(ours) and (find_copies(ours, stored) >= 0).all()


def test_the_format_that_this_release_writes_has_a_fixture():
    assert V1.with_name(f"v{FORMAT_VERSION}").is_dir()


def layout(variant):
    name, _, encoder = variant.partition(":")
    tensors = lanseg.build_model(name, 3, encoder=encoder or None).state_dict()
    return zlib.crc32(json.dumps(sorted((key, list(value.shape)) for key, value in tensors.items())).encode())


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "expected"), list(json.loads((V1 / "layouts.json").read_text()).items()))
def test_a_network_keeps_its_tensors(variant, expected):
    assert layout(variant) == expected


@every_version
def test_a_runs_config_file_and_progress_say_what_its_checkpoint_says(version):
    assert last(version / "run").progress["top_score"] == last(version / "run").metadata.score
    assert load_config(version / "run" / "config.yaml") == last(version / "run").metadata.config
