"""`infer` replaces only what it can prove it wrote, and never reads it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import lanseg
from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.predict.infer import Job
from lanseg.predict.inputs import find_inputs
from lanseg.predict.outputs import OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.system.files import remove_leftovers
from lanseg.system.results import results_in
from tests.predict.models import ColourModel, card, road, save, write_run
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
@pytest.mark.parametrize("earlier", ["nothing", "results"])
def test_a_users_file_stops_everything(infer, tmp_path, capsys, name, text, kind, earlier):
    out = tmp_path / "results"
    if earlier != "nothing":
        assert infer("in", "--format", kind) == 0
    put(out / name, text)
    before = contents(out)
    assert infer("in", "--format", kind, "--crop-top", "60") == 2
    assert contents(out) == before and "not a result of" in capsys.readouterr().err


def test_a_mask_that_was_corrected_is_the_users(infer, tmp_path):
    assert infer("in") == 0
    masks = tmp_path / "results/masks"
    assert results_in(masks) == {masks / "driver_1/a.png"}
    mask = Image.open(masks / "driver_1/a.png")
    mask.putpixel((0, 0), 1)
    mask.save(masks / "driver_1/a.png")
    assert infer("in") == 2 and infer("in", "--outputs", "lanes") == 0
    assert not results_in(masks)


@pytest.mark.parametrize("kind", ["culane", "tusimple", "apollo"])
def test_earlier_results_are_replaced(infer, tmp_path, kind):
    assert infer("in", "--format", kind) == 0
    before = contents(tmp_path / "results")
    assert infer("in", "--format", kind, "--crop-top", "80") == 0
    after = contents(tmp_path / "results")
    assert before.keys() == after.keys() and all(before[file] != after[file] for file in after)


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_commands_side_by_side_keep_both_results_and_each_others_partial_files(tmp_path, name):
    notes, out = [], tmp_path / "out"
    jobs = [Job(Predictor.from_backends([ColourModel()]), OutputFolder(out, note=notes.append)) for _ in range(3)]
    for folder, seed in (("day", 1), ("night", 2)):
        file = save(tmp_path / folder / "a.png", road(seed)[0])
        write_video(file.with_suffix(".mp4"), [road(seed)[0]] * 2)

    def run(job, folder):
        [source] = find_inputs([str(tmp_path / folder / name)])
        job.out.refuse_overwriting(job.out.files(source.name, source.is_video).values())
        job.run([source])

    def in_the_middle(_):
        jobs[0].on_line = None
        OutputFolder(out)
        run(jobs[1], "night")

    jobs[0].on_line = in_the_middle
    run(jobs[0], "day")
    assert sorted(file.stem for file in out.glob("overlays/*")) == ["a", "a_2"] and "a_2" in notes[0]
    assert len({file.read_text() for file in out.glob("lanes/*")}) == 2
    # The same result again needs no second copy.
    run(jobs[2], "night" if name == "a.mp4" else "day")
    assert len(list(out.glob("lanes/*"))) == 2


@pytest.mark.slow
def test_partial_files_stay_while_their_command_runs_and_go_once_it_is_killed(infer, tmp_path):
    write_video(tmp_path / "clip.mp4", [road(1)[0]] * 200)
    command = [sys.executable, "-m", "lanseg", "infer", "clip.mp4", "--weights", "starter-paint", "--json"]
    environment = {**os.environ, "PYTHONPATH": str(Path(lanseg.__file__).parents[1])}
    # Unread, the pipe fills and holds the command in the middle of the video.
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as child:
        child.stdout.readline()
        partials = set(tmp_path.rglob(".partial-*"))
        assert infer("in") == 0
        remove_leftovers(tmp_path)
        assert len(partials) >= 3 and partials <= set(tmp_path.rglob(".partial-*"))
        child.kill()
    assert all(file.exists() for file in partials)
    assert infer("in") == 0 and not list(tmp_path.rglob(".partial-*"))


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
