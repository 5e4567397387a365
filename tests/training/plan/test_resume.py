"""A run that is stopped in any way continues as if it had not been."""

import resource
import shlex
import shutil

import numpy as np
import pytest

from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.training.plan.schedule import Schedule
from lanseg.training.run_folder import RunFolder
from tests.training.runs import (
    TINY,
    TRAIN,
    assert_identical,
    at_step,
    fault,
    finish,
    fit,
    flat,
    is_gone,
    last,
    ranks_of,
    rows,
    start,
    train,
    wait_until,
    write_roads,
)

pytestmark = pytest.mark.slow
RUN = [*TINY, "--devices", "cpu:2", "--steps", 12, "--save-every", 3, "--preview-every", 12]


class StopAt:
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer, row):
        if row["step"] >= self.step:
            trainer.stop()


@pytest.fixture(scope="module")
def unbroken(roads, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    train(*RUN, "--data", roads, "--out", run)
    return run


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def test_a_run_folder_holds_what_the_manual_says(unbroken):
    names = "config.yaml", "val.txt", "curves.png", "report.html", "best/model.safetensors", "previews/step-000012.jpg"
    assert all((unbroken / name).stat().st_size for name in names)
    assert sorted(each.name for each in (unbroken / "checkpoints").iterdir()) == ["step-000000006", "step-000000009"]
    assert [row["step"] for row in rows(unbroken) if "val" in row] == [3, 6, 9, 12]


def test_kills_change_nothing(roads, unbroken, tmp_path):
    """Before any checkpoint, between two, and in the middle of a save; of the supervisor and of a rank."""
    run, reached = tmp_path / "run", tmp_path / "reached"
    job = start(*RUN, "--data", roads, "--out", run)
    wait_until((run / "val.txt").exists, job)
    job.kill()
    job.communicate()

    hang = at_step(5, f"open({str(reached)!r}, 'w'); __import__('time').sleep(999)")
    job = start("--resume", "--out", run, env=fault(tmp_path / "hang", 1, hang))
    wait_until(reached.exists, job)
    ranks = ranks_of(job)
    job.kill()
    job.communicate()
    wait_until(lambda: all(map(is_gone, ranks)))

    half_a_save = """
        import pathlib
        real_write = pathlib.Path.write_bytes
        def write(path, content):
            if path.parent.name == "last":
                real_write(path, content[: len(content) // 2])
                os.kill(os.getpid(), 9)
            return real_write(path, content)
        pathlib.Path.write_bytes = write
    """
    output = train("--resume", "--out", run, env=fault(tmp_path / "fault", 0, half_a_save), status=1)
    assert "Rank 0 was killed by SIGKILL" in output
    assert last(run).metadata.step == 3 and list(run.rglob(".partial*"))

    train(*RUN, "--data", roads, "--resume", "--out", run)
    assert_identical(run, unbroken)
    assert not list(run.rglob(".partial*"))


@pytest.mark.core
def test_signals_save_and_change_nothing(roads, unbroken, tmp_path):
    press = "os.kill(os.getppid(), 2)\n                while not self._group.monitor.stop_requested: os.sched_yield()"
    ctrl_c = fault(tmp_path / ".ctrl-c", 0, at_step(2, press))
    output = finish(start(*RUN, "--data", roads, "--out", tmp_path, env=ctrl_c), 130)
    step, typed = last(tmp_path).metadata.step, f"python {TRAIN[1]} --resume --out {tmp_path}"
    assert output.splitlines()[-1] == f"Interrupted. Saved step {step}; continue with: {typed}"
    assert step == rows(tmp_path)[-1]["step"]

    in_validation = """
        from lanseg.training.engine.validation import Validator
        real_run = Validator.run
        Validator.run = lambda *arguments: (os.kill(os.getpid(), 15), real_run(*arguments))[1]
    """
    train("--resume", "--out", tmp_path, env=fault(tmp_path / ".fault", 1, in_validation), status=143)
    assert last(tmp_path).progress["validation_due"]

    train("--resume", "--out", tmp_path)
    assert_identical(tmp_path, unbroken)


def test_another_device_count_keeps_the_batch_and_the_order(roads, tmp_path):
    common = [*TINY, "--data", roads, "--norm", "group", "--set", "optimizer.name=sgd", "--steps", 8, "--save-every", 4]
    fit(*common, "--batch-per-device", 6, "--out", tmp_path)
    expected, losses = flat(last(tmp_path).weights), [row["loss"] for row in rows(tmp_path)]
    earlier = tmp_path / "checkpoints" / "step-000000004"
    output = train("--resume", "--out", tmp_path, "--weights", earlier, "--devices", "cpu:2")
    assert "3 per device × 2 devices = 6" in output
    assert np.abs(flat(last(tmp_path).weights) - expected).max() < 1e-5
    assert [row["loss"] for row in rows(tmp_path)] == pytest.approx(losses, rel=1e-4)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_offered(copy, unbroken):
    file = copy / "last" / "model.safetensors"
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)
    output = train("--resume", "--out", copy, status=2)
    assert f"{file} is damaged" in output
    train(*shlex.split(output.split("is valid. Continue with: lanseg train ")[1]))
    assert_identical(copy, unbroken)


def test_going_back_to_an_earlier_checkpoint_loses_no_later_one(copy):
    later = {9: copy / "checkpoints" / "step-000000009", 12: copy / "last"}
    before, log = {step: find_checkpoint(folder).read_bytes() for step, folder in later.items()}, rows(copy)
    # Another length gives other weights, which pass the same steps, and are then pruned.
    fit("--resume", "--out", copy, "--weights", copy / "checkpoints" / "step-000000006", "--steps", 21)
    kept = {int(file.parent.name[5:14]): file.read_bytes() for file in RunFolder(copy).earlier_checkpoints()}
    assert sorted(kept) == [9, 12, 15, 18]
    assert all(kept[step] == content for step, content in before.items())
    assert rows(copy)[:6] == log[:6] and rows(copy)[8]["lr"] != log[8]["lr"]

    newest = find_checkpoint(copy / "last").read_bytes()
    fit("--resume", "--out", copy, "--weights", copy / "checkpoints" / "step-000000012", "--steps", 13)
    assert rows(copy)[:12] == log
    assert (copy / "checkpoints" / "step-000000021" / "model.safetensors").read_bytes() == newest


def test_a_full_disk_leaves_the_last_checkpoint(copy):
    room = (copy / "last" / "model.safetensors").stat().st_size // 2

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    output = finish(start("--resume", "--out", copy, "--steps", 13, "--devices", "cpu", preexec_fn=limit), 1)
    assert f"The checkpoint of step 12 is on disk. Continue with: python {TRAIN[1]} --resume" in output
    assert "Traceback" not in output
    assert last(copy).metadata.step == 12


def test_a_worse_score_after_a_resume_leaves_best_alone(roads, tmp_path, monkeypatch):
    fit(*TINY, "--data", roads, "--steps", 40, "--out", tmp_path)
    best = (tmp_path / "best" / "model.safetensors").read_bytes()
    monkeypatch.setattr(Schedule, "lr_factor", lambda *_: 300)
    fit("--resume", "--out", tmp_path, "--steps", 44)
    assert rows(tmp_path)[-1]["val"]["foreground_miou"] < read_checkpoint(find_checkpoint(tmp_path)).metadata.score
    assert (tmp_path / "best" / "model.safetensors").read_bytes() == best
    assert [row["step"] for row in rows(tmp_path)] == list(range(1, 45))


def test_a_timed_run_continues_with_the_time_it_had_left(roads, tmp_path):
    fit(*TINY, "--data", roads, "--minutes", 0.06, "--preview-every", 2, "--out", tmp_path, callbacks=[StopAt(1)])
    used = last(tmp_path).progress["seconds"]
    train("--resume", "--out", tmp_path, "--devices", "cpu:2", "--preview-every", 999)
    log = rows(tmp_path)
    seconds = [row["seconds"] for row in log]
    assert seconds == sorted(seconds)
    assert 0 < used < seconds[-1]
    assert log[-1]["lr"] < 0.5 * max(row["lr"] for row in log)
    assert "val" in log[-1]


def test_two_jobs_cannot_write_one_folder(copy):
    with RunFolder(copy).locked():
        assert "Another job is writing" in finish(start("--resume", "--out", copy), 2)


def test_mistakes_around_an_earlier_run_change_nothing_in_it(roads, copy, tmp_path):
    before = {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}
    assert "holds an earlier run" in train(*TINY, "--data", roads, "--out", copy, status=2)
    assert "cannot change it to 0.5" in train("--resume", "--out", copy, "--lr", 0.5, status=2)
    for setting in ("loss.0.class_weights=auto", "loss=[{name: cross_entropy}]"):
        assert "cannot change it" in train("--resume", "--out", copy, "--set", setting, status=2)
    assert "cannot be divided among 3" in train("--resume", "--out", copy, "--devices", "cpu:3", status=2)
    other = write_roads(tmp_path / "other", train=8)
    assert "no longer holds the samples" in train("--resume", "--out", copy, "--data", other, status=2)
    assert "holds no run to resume" in train("--resume", "--out", tmp_path / "typo", status=2)
    assert before == {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}


def test_a_run_with_no_config_file_asks_where_the_data_is(roads, copy):
    (copy / "config.yaml").unlink()
    assert "where the data is. Add --data" in train("--resume", "--out", copy, status=2)
    fit("--resume", "--out", copy, "--data", roads, "--steps", 13)
    assert last(copy).metadata.config.data.path == str(roads)


def test_a_longer_length_outlives_a_job_that_ends_before_saving(copy):
    class Crash:
        def on_start(self, trainer):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fit("--resume", "--out", copy, "--steps", 14, callbacks=[Crash()])
    assert "--weights has no effect" in fit("--resume", "--out", copy, "--weights", copy.parent / "other")
    assert last(copy).metadata.step == 14


def test_a_length_already_reached_is_said_and_scored(roads, tmp_path, monkeypatch):
    """The failure comes in the first validation, and the training before it is kept."""
    from lanseg.training.engine.validation import Validator

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Validator, "run", lambda *_: 1 / 0)
        fit(*TINY, "--data", roads, "--steps", 9, "--save-every", 3, "--out", tmp_path)
    assert last(tmp_path).metadata.step == 3
    fit("--resume", "--out", tmp_path, "--preview-every", 1, callbacks=[StopAt(4)])
    assert "val" not in rows(tmp_path)[-1]
    assert "already reached this length" in fit("--resume", "--out", tmp_path, "--steps", 2)
    assert "val" in rows(tmp_path)[-1]


def test_the_first_command_can_be_repeated(roads, tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text("model: {encoder: resnet50}\ntrain: {batch_size: 8}")
    command = [*TINY, "--config", recipe, "--batch-per-device", 2, "--data", roads, "--resume"]
    for steps in (1, 2):
        assert "× 4 accumulated = 8" in fit(*command, "--steps", steps, "--out", tmp_path / "run")
    assert [row["samples"] for row in rows(tmp_path / "run")] == [8, 16]
