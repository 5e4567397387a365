import json
import os

import numpy as np
import pytest

from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.config.schema import BirdsEye
from lanseg.evaluation.score import evaluate
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from lanseg.system.files import write_whole
from tests.predict.models import FRAME, lane_lines, metadata, road, save, trained_run, write_dataset, write_run

pytestmark = pytest.mark.slow


def test_python_returns_what_the_command_prints_and_is_silent(tmp_path, capsys):
    data = write_dataset(tmp_path)
    scores = evaluate(trained_run(), data, split="train", settings={"data.exclude": ["2.png"]})
    assert capsys.readouterr() == ("", "")
    assert (scores["lane_tp"], scores["lane_f1"]) == (4, 1)

    words = f"eval --json --split train --set data.exclude=2.png --weights {trained_run()} --data {data}"
    assert main(words.split()) == 0
    printed = capsys.readouterr()
    assert printed.err.splitlines() == [f"note: {note}" for note in scores.pop("notes")]
    assert json.loads(printed.out) == scores


@pytest.mark.parametrize("wrong", [{"split": "valid"}, {"format": "culan"}])
def test_a_misspelt_choice_is_named(tmp_path, wrong):
    with pytest.raises(LansegError, match="Did you mean"):
        evaluate(trained_run(), write_dataset(tmp_path), **wrong)


@pytest.mark.parametrize(("crop", "seen"), [({"crop_top": 96}, slice(96, None)), ({"crop_bottom": 24}, slice(0, 120))])
def test_a_note_gives_the_fraction_of_the_labels_that_the_crop_hides(tmp_path, crop, seen):
    data = write_dataset(tmp_path / "data")
    run = write_run(tmp_path / "run", metadata(geometry=Geometry(size=(128, 48), frame=FRAME, **crop)))
    masks = np.stack([road(seed)[1] for seed in range(100, 103)])
    assert f"crop hides {1 - masks[:, seen].sum() / masks.sum():.0%} of" in " ".join(evaluate(run, data)["notes"])
    assert "crop hides" not in " ".join(evaluate(trained_run(), data)["notes"])


def test_a_model_gets_culanes_score_on_the_real_frame_and_the_note_too(tmp_path):
    size = (1200, 1500)
    text = "".join(" ".join(map(str, line.ravel())) + "\n" for line in lane_lines(0, size))
    save(tmp_path / "a.jpg", road(0, size)[0]).with_suffix(".lines.txt").write_text(text)
    (tmp_path / "list.txt").write_text("a.jpg")
    options = {"format": "culane", "list_file": tmp_path / "list.txt"}
    assert evaluate(trained_run(), tmp_path, **options)["tp"] == 2
    low = write_run(tmp_path / "run", metadata(geometry=Geometry(size=(128, 48), frame=FRAME, crop_top=96)))
    assert "crop hides" in evaluate(low, tmp_path, **options)["notes"][-1]


def test_the_runs_validation_images_are_found_by_names_that_are_not_utf8(tmp_path):
    data, name = write_dataset(tmp_path / "data", [("drive", 4)]), os.fsdecode("道路.png".encode("gbk") + b"\xff.png")
    for folder in ("images", "masks"):
        (data / folder / "drive/1.png").rename(data / folder / "drive" / name)
    run = write_run(tmp_path / "run", metadata(data=DataConfig(path=str(data))))
    write_whole(run / "val.txt", f"images/drive/{name}\n")
    assert [evaluate(run, split=split)["lane_tp"] for split in (None, "train")] == [2, 6]


def test_settings_that_eval_does_not_read_are_named(tmp_path, official, capsys):
    evaluate(trained_run(), write_dataset(tmp_path), settings={"geometry.size": "64x32", "data.exclude": ["1.png"]})
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("warning: geometry.size has no effect")

    files = ["--truth", str(official / "tusimple/truth.json"), "--pred", str(official / "tusimple/pred.json")]
    for flags, is_warned in (([], False), (["--device", "cpu"], True)):
        assert main(["eval", "--format", "tusimple", *files, *flags]) == 0
        assert ("warning: --device has no effect" in capsys.readouterr().err) == is_warned


def test_a_crop_flag_acts_or_is_named(tmp_path, capsys):
    data = write_dataset(tmp_path / "data")
    assert main(f"eval --weights {trained_run()} --data {data} --crop-top 96".split()) == 0
    assert "crop hides" in capsys.readouterr().err
    view = BirdsEye(source=((90, 60), (166, 60), (0, 144), (256, 144)), target=((0, 0), (1, 0), (0, 1), (1, 1)))
    run = write_run(tmp_path / "run", metadata(geometry=Geometry(size=(64, 32), frame=FRAME, birds_eye=view)))
    assert "--crop-top has no effect" in evaluate(run, data, crop_top=10)["notes"][0]
