import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from lanseg.checkpoint import IMAGENET, Checkpoint, Metadata, find_checkpoint, read_checkpoint, write_checkpoint
from lanseg.classes import Classes
from lanseg.config.load import load_config
from lanseg.config.schema import Config
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError

METADATA = Metadata(
    config=Config(),
    classes=Classes.from_names(["background", "turn left", "Lane", "turn right", "zebra"]),
    geometry=Geometry(size=(64, 32), frame=(100, 50)),
    normalisation=IMAGENET,
)
SAVED = Checkpoint(
    METADATA, {"kernel": np.arange(600, dtype=np.float32)}, {"updates": np.ones(1, np.float32)}, {"step": 3}
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "last" / "model.safetensors"
    write_checkpoint(path, SAVED)
    return path


def is_as_saved(checkpoint):
    same_tensors = (
        np.array_equal(checkpoint.weights["kernel"], SAVED.weights["kernel"]) and checkpoint.state == SAVED.state
    )
    return same_tensors and (checkpoint.metadata, checkpoint.progress) == (METADATA, SAVED.progress)


def test_a_checkpoint_describes_itself(file):
    assert is_as_saved(read_checkpoint(file, with_state=True))
    assert read_checkpoint(find_checkpoint(file.parents[1])).state is None


@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_damage_anywhere_is_noticed_or_harmless(file, place, cut):
    content = bytearray(file.read_bytes())
    at = int(place * len(content))
    content[at] ^= 1
    (damaged := file.with_name("damaged")).write_bytes(content[:at] if cut else content)
    try:
        checkpoint = read_checkpoint(damaged, with_state=True)
    except LansegError as error:
        assert str(damaged) in str(error)
    else:
        assert is_as_saved(checkpoint)


def test_other_files_are_refused_with_advice(tmp_path):
    write_checkpoint(tmp_path / "new", Checkpoint(METADATA.model_copy(update={"format_version": 99}), SAVED.weights))
    safetensors.numpy.save_file(dict(SAVED.weights), tmp_path / "encoder")
    for name, advice in (("new", "Upgrade lanseg"), ("encoder", "model.pretrained"), ("absent", "does not exist")):
        with pytest.raises(LansegError, match=advice):
            read_checkpoint(find_checkpoint(tmp_path / name))


def test_classes_are_guessed_from_their_names():
    assert METADATA.classes.mirror_order == [0, 3, 2, 1, 4]
    assert (METADATA.classes.kinds[2], METADATA.classes.kinds[4]) == ("line", "other")
    assert len(set(METADATA.classes.colors)) == 5


def changed(**fields):
    return json.dumps({**METADATA.model_dump(mode="json"), **fields})


@pytest.mark.parametrize("version", [1, 2])
def test_old_metadata_keeps_its_meaning_and_is_saved_again_in_the_current_format(version):
    fields = json.loads(changed(format_version=version))
    del fields["whole_lanes"], fields["frames"], fields["config"]["data"]["split_by"]
    fields["config"]["train"]["amp"] = False
    fields["config"]["loss"][0]["name"] = "hard_pixels"
    metadata = Metadata.parse(json.dumps(fields), Path("old"))
    assert (metadata.config.train.precision, metadata.config.loss[0].name) == ("float32", "ohem")
    assert (metadata.config.data.split_by, metadata.frames) == ("name", None)
    assert json.loads(metadata.model_dump_json())["format_version"] == 3
    assert Metadata.parse(metadata.model_dump_json(), Path("new")) == metadata


@pytest.mark.parametrize(
    "path", ["/home/alice/x", r"C:\Users\alice\x", r"\\alice\share\x", "~alice/x", "../alice/x", "s3://alice:key@x/y"]
)
def test_stored_metadata_holds_no_path_under_any_key(path):
    keys = ["data.path", "data.images", "data.labels", "data.colors", "data.exclude", "data.sets.1.images"]
    keys += ["model.pretrained", "train.weights", "train.unlabelled"]
    config = load_config(flags={**dict.fromkeys(keys, path), "data.class_map": {"a/b": "lane"}})
    stored = METADATA.model_copy(update={"config": config}).model_dump_json()
    assert "alice" not in stored
    assert Metadata.parse(stored, Path("model")).config.data.class_map == {"a/b": "lane"}


@pytest.mark.parametrize(
    "fields",
    [
        {"normalisation": {"mean": [0.5] * 3, "std": [0.2, 0, 0.2]}},
        {"normalisation": {"mean": [0.5] * 3, "std": [0.2, -1, float("inf")]}},
        {"normalisation": {"mean": [float("nan")] * 3, "std": [0.2] * 3}},
        {"step": -1},
        {"frames": {"bytes_each": 32, "fingerprints": {"trained": "AAAA"}, "is_complete": True}},
    ],
)
def test_metadata_with_impossible_numbers_is_damaged(fields):
    with pytest.raises(LansegError, match=f"model is damaged.*{next(iter(fields))}") as raised:
        Metadata.parse(changed(**fields), Path("model"))
    assert "\n" not in str(raised.value)
