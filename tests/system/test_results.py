"""`infer` replaces only what it can prove it wrote, and never reads it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import lanseg
from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.data.discovery.source import walk
from lanseg.predict.infer import Job
from lanseg.predict.inputs import find_inputs
from lanseg.predict.outputs import IMAGE_FILES, VIDEO_FILES, OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.report.drive import read_summary
from lanseg.system.files import remove_leftovers
from lanseg.system.results import RECORD_FILE, Results
from tests.predict.models import ColourModel, metadata, road, save, write_dataset, write_run
from tests.predict.videos import write_video


@pytest.fixture
def infer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write_run(tmp_path / "model", metadata(Classes.from_names(["void", "dividing"], submission_ids=(0, 200))))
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
    assert "masks/driver_1/a.png" in Results(masks.parent).names()
    mask = Image.open(masks / "driver_1/a.png")
    mask.putpixel((0, 0), 1)
    mask.save(masks / "driver_1/a.png")
    assert infer("in") == 2 and infer("in", "--outputs", "lanes") == 0
    assert "masks/driver_1/a.png" not in Results(masks.parent).names()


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
    jobs = [Job(Predictor([ColourModel()]), OutputFolder(out, note=notes.append)) for _ in range(3)]
    for folder, seed in (("day", 1), ("night", 2)):
        file = save(tmp_path / folder / "a.png", road(seed)[0])
        write_video(file.with_suffix(".mp4"), [road(seed)[0]] * 2)

    def run(job, folder):
        [source] = find_inputs([str(tmp_path / folder / name)])
        job.out.plan(source.name, VIDEO_FILES if source.is_video else IMAGE_FILES)
        job.run([source])

    def in_the_middle(_):
        jobs[0].on_line = None
        OutputFolder(out)
        run(jobs[1], "night")

    jobs[0].on_line = in_the_middle
    run(jobs[0], "day")
    assert sorted(file.stem for file in out.glob("overlays/*")) == ["a", "a_2"] and "a_2" in notes[0]
    assert len({file.read_text() for file in out.glob("lanes/*")}) == 2
    for folder in ("day", "night"):
        run(jobs[2], folder)
    assert len(list(out.glob("lanes/*"))) == 2
    if name == "a.mp4":
        assert re.findall('href="reports/(.*?)"', (out / "index.html").read_text()) == ["a.html", "a_2.html"]
        assert 'src="../overlays/a_2.mp4"' in (out / "reports/a_2.html").read_text()


@pytest.fixture
def quickly(tmp_path, monkeypatch):
    """The command, with a model that needs no training."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lanseg.predict.predictor.load_backends", lambda *_: [ColourModel()])
    return lambda *words: main(["infer", *words])


def write_input(path, seed):
    path.parent.mkdir(exist_ok=True)
    return write_video(path, [road(seed)[0]] * 2) if path.suffix == ".mp4" else save(path, road(seed)[0])


def results(folder):
    return {file: data for file, data in contents(folder).items() if file.name not in (RECORD_FILE, "index.html")}


@pytest.mark.parametrize("suffix", [".png", ".mp4"])
def test_a_result_is_replaced_only_by_one_of_the_same_input(quickly, tmp_path, capsys, suffix):
    second = "b/clip"
    write_input(tmp_path / f"a/clip{suffix}", 1)
    assert quickly(f"a/clip{suffix}") == 0
    first = results(out := tmp_path / "results")
    write_input(tmp_path / (second + suffix), 2)
    assert quickly(second + suffix) == 0 and "so this one is clip_2" in capsys.readouterr().err
    both = results(out)
    assert first.items() <= both.items() and both.keys() - first.keys() == {file.with_stem("clip_2") for file in first}

    (tmp_path / second).parent.rename(tmp_path / "moved")
    assert quickly(f"moved/clip{suffix}", "--lane-width", "3") == 0
    again = results(out)
    assert first.items() <= again.items() and again.keys() == both.keys() and again != both

    write_input(tmp_path / f"a/clip{suffix}", 3)
    assert quickly(f"a/clip{suffix}") == 0 and results(out).keys() == both.keys() and results(out) != again


def test_one_name_never_stands_for_two_inputs(quickly, tmp_path):
    for seed, name in enumerate(["a/x.mp4", "b/x.mp4", "b/x_2.mp4"]):
        write_input(tmp_path / name, seed)
    assert quickly("a", "--outputs", "lanes") == quickly("b", "--outputs", "reports") == 0
    sources = {file.stem: read_summary(file).source for file in tmp_path.glob("results/reports/*")}
    assert sources == {"x_2": "b/x_2.mp4", "x_3": "b/x.mp4"}


def test_a_name_is_free_again_once_its_results_are_deleted(quickly, tmp_path):
    for seed, name in enumerate("ab"):
        write_input(tmp_path / name / "x.png", seed)
        assert quickly(name, "--outputs", "lanes") == 0
        (tmp_path / "results/lanes/x.json").unlink()


def test_a_result_whose_input_was_not_recorded_is_replaced(quickly, tmp_path):
    write_input(tmp_path / "x.png", 1)
    put(tmp_path / "results/lanes/x.json", "a")
    put(tmp_path / "results" / RECORD_FILE, '\n["lanes/x.json", "1:e8b7be43"]')
    assert quickly("x.png") == 0 and (tmp_path / "results/lanes/x.json").read_text() != "a"


@pytest.mark.parametrize(("kind", "second"), [("culane", "culane_2"), ("tusimple", "tusimple_2.json")])
def test_a_submission_of_other_images_is_kept(quickly, tmp_path, kind, second):
    for seed, name in enumerate("ab"):
        write_input(tmp_path / name / "x.png", seed)
        assert quickly(name, "--format", kind, "--outputs", "none") == 0
    assert len(results(tmp_path / "results")) == 2
    assert sum(name.startswith(second) for name in Results(tmp_path / "results").names()) == 1


def test_the_index_follows_the_pages_and_never_replaces_the_users(quickly, tmp_path, capsys):
    def listed_after(name):
        assert quickly(write_input(tmp_path / f"{name}.mp4", 1).name, "--outputs", "reports") == 0
        return re.findall('href="reports/(.*?).html"', index.read_text()) if index.exists() else None

    index = tmp_path / "results/index.html"
    put(tmp_path / "results/reports/mine.html", "<p>")
    assert listed_after("10") is None
    assert listed_after("index") == ["10", "index"] and "results/index.html" in capsys.readouterr().out
    assert listed_after("9") == ["9", "10", "index"]
    (tmp_path / "results/reports/10.html").unlink()
    assert listed_after("9") == ["9", "index"]
    index.write_text("mine")
    assert listed_after("8") == [] and index.read_text() == "mine" and "so it is kept" in capsys.readouterr().err


@pytest.mark.parametrize("out", ["data", "data/results"])
def test_a_drives_results_are_neither_input_nor_data(quickly, tmp_path, out):
    data = write_dataset(tmp_path / "data")
    clips = [str(write_input(data / f"{seed}.mp4", seed)) for seed in (1, 2)]
    before = find_inputs([str(data)]), walk(f"{data}/")[0]
    assert quickly(*clips, "--out", out) == 0 and (tmp_path / out / "index.html").is_file()
    notes = []
    assert (find_inputs([str(data)], note=notes.append), walk(f"{data}/")[0]) == before and not notes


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
        put(tmp_path / "in/run" / name, "geometry: {}")
    for word in ("in", "in/**/*.*g"):
        capsys.readouterr()
        assert infer(word, "--outputs", "none", "--json") == 0
        marked = [json.loads(line)["image"] for line in capsys.readouterr().out.splitlines()]
        assert marked == ["in/driver_1/a.jpg", "in/first/masks/mine.png"]
    assert [each.name for each in find_inputs(["in/run"])] == ["previews/1"]
