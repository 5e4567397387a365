"""A run that is stopped in any way goes on as if it had not been."""

import resource
import shutil
import signal

import numpy as np
import pytest

from lanseg.checkpoint import find_checkpoint, read_checkpoint
from tests.training.runs import (
    TINY,
    assert_identical,
    at_step,
    fault,
    finish,
    flat,
    is_gone,
    last,
    ranks_of,
    rows,
    start,
    train,
    wait_for_step,
    wait_until,
    write_roads,
)

RUN = [*TINY, "--devices", "cpu:2", "--steps", 60, "--save-every", 15, "--preview-every", 60]


@pytest.fixture(scope="module")
def unbroken(roads, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    train(*RUN, "--data", roads, "--out", run)
    return run


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def test_a_run_folder_holds_what_the_manual_says(unbroken):
    for name in (
        "config.yaml",
        "val.txt",
        "curves.png",
        "report.html",
        "best/model.safetensors",
        "previews/step-000060.jpg",
    ):
        assert (unbroken / name).stat().st_size
    assert sorted(folder.name for folder in (unbroken / "checkpoints").iterdir()) == [
        "step-000000030",
        "step-000000045",
    ]
    assert [row["step"] for row in rows(unbroken) if "val" in row] == [15, 30, 45, 60]


@pytest.mark.core
def test_kills_change_nothing(roads, unbroken, tmp_path):
    """Before any checkpoint, between two, and in the middle of a save; of the supervisor and of a rank."""
    run = tmp_path / "run"
    job = start(*RUN, "--data", roads, "--out", run)
    wait_until((run / "config.yaml").exists, job)
    job.kill()
    job.communicate()

    job = start("--resume", "--out", run)
    wait_for_step(job, run, 16)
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
    saved = last(run).card.step
    output = train("--resume", "--out", run, env=fault(tmp_path / "fault", 0, half_a_save), status=1)
    assert "Rank 0 was killed by SIGKILL" in output
    assert last(run).card.step == saved

    train(*RUN, "--data", roads, "--resume", "--out", run)
    assert_identical(run, unbroken)
    assert not list(run.rglob(".partial*"))


def test_signals_save_and_change_nothing(roads, unbroken, tmp_path):
    job = start(*RUN, "--data", roads, "--out", tmp_path)
    wait_for_step(job, tmp_path, 1)
    job.send_signal(signal.SIGINT)
    assert "Stopped and saved" in finish(job, 130)
    assert last(tmp_path).card.step == rows(tmp_path)[-1]["step"]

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
    train(*common, "--devices", "cpu:2", "--batch-per-device", 3, "--out", tmp_path)
    expected, losses = flat(last(tmp_path).weights), [row["loss"] for row in rows(tmp_path)]
    earlier = tmp_path / "checkpoints" / "step-000000004"
    output = train("--resume", "--out", tmp_path, "--weights", earlier, "--devices", "cpu:3")
    assert "2 per device × 3 devices × 1 accumulated = 6" in output
    assert np.abs(flat(last(tmp_path).weights) - expected).max() < 1e-5
    assert [row["loss"] for row in rows(tmp_path)] == pytest.approx(losses, rel=1e-4)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_offered(copy, unbroken):
    file = copy / "last" / "model.safetensors"
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)
    output = train("--resume", "--out", copy, status=2)
    assert f"{file} is damaged" in output
    train(*output.split("is sound: ")[1].split())
    assert_identical(copy, unbroken)


def test_a_full_disk_leaves_the_last_checkpoint(copy):
    room = (copy / "last" / "model.safetensors").stat().st_size // 2

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    output = train("--resume", "--out", copy, "--steps", 62, preexec_fn=limit, status=1)
    assert "The checkpoint of step 60 is on disk" in output
    assert "Traceback" not in output
    assert last(copy).card.step == 60


def test_a_worse_score_after_a_resume_leaves_best_alone(copy, tmp_path):
    best = (copy / "best" / "model.safetensors").read_bytes()
    ruin = """
        real_step = TrainStep.__call__
        TrainStep.__call__ = lambda self, batches, lr, *rest, **more: real_step(self, batches, lr * 1e4, *rest, **more)
    """
    train("--resume", "--out", copy, "--steps", 64, "--devices", "cpu", env=fault(tmp_path / "fault", 0, ruin))
    assert rows(copy)[-1]["val"]["foreground_miou"] < read_checkpoint(find_checkpoint(copy)).card.score
    assert (copy / "best" / "model.safetensors").read_bytes() == best
    assert [row["step"] for row in rows(copy)] == list(range(1, 65))


def test_a_timed_run_goes_on_with_the_time_it_had_left(roads, tmp_path):
    job = start(*TINY, "--data", roads, "--devices", "cpu:2", "--minutes", 0.1, "--out", tmp_path)
    wait_for_step(job, tmp_path, 2)
    job.terminate()
    finish(job, 143)
    used = last(tmp_path).progress["seconds"]
    train("--resume", "--out", tmp_path)
    log = rows(tmp_path)
    seconds = [row["seconds"] for row in log]
    assert seconds == sorted(seconds)
    assert 0 < used < seconds[-1]
    assert log[-1]["lr"] < 0.5 * max(row["lr"] for row in log)
    assert "val" in log[-1]


def test_two_jobs_cannot_write_one_folder(roads, tmp_path):
    job = start(*TINY, "--data", roads, "--devices", "cpu", "--steps", 10**6, "--out", tmp_path)
    try:
        wait_until((tmp_path / "config.yaml").exists, job)
        assert "Another job is writing" in train("--resume", "--out", tmp_path, status=2)
    finally:
        job.kill()
        job.communicate()


def test_mistakes_around_an_earlier_run_change_nothing_in_it(roads, copy, tmp_path):
    before = {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}
    assert "holds an earlier run" in train(*TINY, "--data", roads, "--out", copy, status=2)
    assert "cannot change it to 0.5" in train("--resume", "--out", copy, "--lr", 0.5, status=2)
    assert "cannot be divided among 3" in train("--resume", "--out", copy, "--devices", "cpu:3", status=2)
    other = write_roads(tmp_path / "other", train=8)
    assert "no longer holds the samples" in train("--resume", "--out", copy, "--data", other, status=2)
    assert "holds no run to resume" in train("--resume", "--out", tmp_path / "typo", status=2)
    assert before == {file: file.read_bytes() for file in copy.rglob("*") if file.is_file()}


def test_a_longer_length_outlives_a_job_that_ends_before_saving(copy, tmp_path):
    train("--resume", "--out", copy, "--steps", 63, env=fault(tmp_path / "fault", 0, at_step(62, "1 / 0")), status=1)
    train("--resume", "--out", copy)
    assert last(copy).card.step == 63


def test_a_length_already_reached_is_said_and_scored(roads, tmp_path):
    """The failure comes in the first validation, and the training before it is kept."""
    failing = """
        from lanseg.training.engine.validation import Validator
        from lanseg.training.outputs import callbacks
        callbacks._MOST_RISKED_IN_VALIDATION = 0
        Validator.run = lambda *_: 1 / 0
    """
    run, options = tmp_path / "run", [*TINY, "--data", roads, "--devices", "cpu", "--steps", 9, "--save-every", 3]
    train(*options, "--out", run, env=fault(tmp_path / "fault", 0, failing), status=1)
    assert last(run).card.step == 3
    terminate = fault(tmp_path / "fault", 0, at_step(4, "os.kill(os.getpid(), 15)"))
    train("--resume", "--out", run, "--preview-every", 4, env=terminate, status=143)
    assert "val" not in rows(run)[-1]
    assert "already reached this length" in train("--resume", "--out", run, "--steps", 2)
    assert "val" in rows(run)[-1]


@pytest.mark.parametrize("setting", ["loss.0.class_weights=auto", "loss=[{name: cross_entropy}]"])
def test_a_resume_refuses_another_loss(copy, setting):
    assert "cannot change it" in train("--resume", "--out", copy, "--set", setting, status=2)


def test_the_first_command_can_be_repeated(roads, tmp_path):
    (tmp_path / "recipe.yaml").write_text("train:\n  batch_size: 8\n")
    command = [*TINY, "--config", "recipe.yaml", "--batch-per-device", 2, "--devices", "cpu", "--data", roads]
    for steps in (1, 2):
        train(*command, "--steps", steps, "--resume", "--out", "run", cwd=tmp_path)
    assert [row["samples"] for row in rows(tmp_path / "run")] == [2, 4]
