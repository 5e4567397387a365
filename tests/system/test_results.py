"""`infer` replaces only what it can prove it wrote, and never reads it."""

import json

import numpy as np
import pytest
from PIL import Image

from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.system.results import RECORD_FILE, is_result, results_in
from tests.predict.models import card, road, save, write_run
from tests.predict.videos import write_video


@pytest.fixture
def infer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write_run(tmp_path / "model", card(Classes.from_names(["void", "dividing"], submission_ids=(0, 200))))
    save(tmp_path / "in/driver_1/a.jpg", road(1)[0])
    return lambda *words: main(["infer", *words, "--weights", str(run)])


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("lanes/driver_1/a.json", '{"lanes": []}', "culane"),
        ("overlays/driver_1/a.jpg", "", "culane"),
        ("culane/driver_9/mine.lines.txt", "1 2 3 4\n", "culane"),
        ("culane/driver_1/a.lines.txt", "1 2 3 4\n", "culane"),
        ("tusimple.json", '{"raw_file": "b.jpg", "lanes": [], "h_samples": [], "run_time": 1}\n', "tusimple"),
        ("apollo.zip", "mine", "apollo"),
    ],
)
@pytest.mark.parametrize("earlier", ["nothing", "results", "results with no record"])
def test_a_users_file_stops_everything(infer, tmp_path, capsys, name, text, kind, earlier):
    out = tmp_path / "results"
    if earlier != "nothing":
        assert infer("in", "--format", kind) == 0
    if earlier == "results with no record":
        (out / RECORD_FILE).unlink()
    put(out / name, text)
    before = contents(out)
    assert infer("in", "--format", kind, "--crop-top", "60") == 2
    assert contents(out) == before and "not a result of" in capsys.readouterr().err


@pytest.mark.parametrize("has_record", [True, False])
def test_a_mask_that_was_corrected_is_the_users(infer, tmp_path, has_record):
    assert infer("in") == 0
    masks = tmp_path / "results/masks"
    if not has_record:
        (masks.parent / RECORD_FILE).unlink()
    assert is_result(masks) and results_in(masks) == {masks / "driver_1/a.png"}
    mask = Image.open(masks / "driver_1/a.png")
    mask.putpixel((0, 0), 1)
    (mask if has_record else Image.fromarray(np.asarray(mask))).save(masks / "driver_1/a.png")
    assert infer("in") == 2 and infer("in", "--outputs", "lanes") == 0
    assert not is_result(masks) and not results_in(masks)


def test_results_from_before_the_record_are_ours_and_stay_so(infer, tmp_path):
    write_video(tmp_path / "clip.mp4", [road(1)[0]] * 2)
    runs = [("clip.mp4",), *(("in", "--format", kind) for kind in ("culane", "tusimple", "apollo"))]
    assert [infer(*words) for words in runs] == [0] * 4
    (tmp_path / "results" / RECORD_FILE).unlink()
    assert all(map(is_result, (tmp_path / "results").iterdir()))
    assert infer("in", "--outputs", "lanes", "--crop-top", "60") == 0
    assert [infer(*words) for words in runs] == [0] * 4


def test_other_results_and_runs_among_the_inputs_are_passed_over(infer, tmp_path, capsys):
    assert infer("in", "--out", "in/first") == 0
    save(tmp_path / "in/first/masks/mine.png", road(1)[0])
    save(tmp_path / "in/run/previews/1.jpg", road(1)[0])
    for name in ("config.yaml", "metrics.jsonl"):
        put(tmp_path / "in/run" / name, "")
    for word in ("in", "in/**/*.*g"):
        capsys.readouterr()
        assert infer(word, "--outputs", "none", "--json") == 0
        marked = [json.loads(line)["image"] for line in capsys.readouterr().out.splitlines()]
        assert marked == ["in/driver_1/a.jpg", "in/first/masks/mine.png"]
