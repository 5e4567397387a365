"""A job advances, or it ends and says why."""

import math
import os
import resource
import select
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import psutil
import pytest

from lanseg.system.errors import LansegError
from lanseg.training.launch.rank import STOP_REQUEST
from lanseg.training.plan.schedule import Schedule
from tests.training.runs import (
    ROOT,
    TINY,
    at_step,
    fault,
    finish,
    fit,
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

pytestmark = pytest.mark.slow
TWO = [*TINY, "--devices", "cpu:2"]
ENDLESS = [*TWO, "--steps", 10**6]


@pytest.mark.parametrize(("harm", "verdict"), [("kill", "was killed by SIGKILL"), ("suspend", "stalled")])
def test_a_rank_that_is_killed_or_frozen_is_named(roads, tmp_path, harm, verdict):
    job = start(*ENDLESS, "--data", roads, "--stall-seconds", 6, "--out", tmp_path)
    wait_for_step(job, tmp_path, 1)
    ranks = ranks_of(job)
    getattr(ranks[1], harm)()
    output = finish(job, 1)
    assert f"Rank 1 {verdict}" in output
    assert "Rank 0" not in output
    assert all(map(is_gone, ranks))


def test_a_rank_that_spins_is_named_with_its_stack(roads, tmp_path):
    spinning = fault(tmp_path / "fault", 1, at_step(3, "while True: pass"))
    output = train(*ENDLESS, "--data", roads, "--stall-seconds", 6, "--out", tmp_path / "run", env=spinning, status=1)
    assert "Rank 1 stalled" in output
    assert "while reading data at step 3" in output
    assert "sitecustomize.py" in output
    _, *logs = (tmp_path / "run" / "failure.log").read_text().split("=== rank")
    assert ["most recent call first" in log for log in logs] == [True, True]


def test_a_stall_in_the_backward_pass_shows_each_ranks_stack(roads, tmp_path):
    hang = "paddle.Tensor.backward = lambda *_: __import__('time').sleep(999)"
    hanging = fault(tmp_path / "fault", 1, at_step(3, hang))
    output = train(*ENDLESS, "--data", roads, "--stall-seconds", 6, "--out", tmp_path / "run", env=hanging, status=1)
    assert "in the backward pass at step 3" in output
    assert "in <lambda>" in output.partition("=== rank 1 ===")[2]


def test_a_signal_does_not_wait_for_a_slow_start(roads, tmp_path):
    slow = fault(tmp_path / "fault", 0, "os.kill(os.getppid(), 15); __import__('time').sleep(999)")
    job = start(*ENDLESS, "--devices", "cpu", "--data", roads, "--out", tmp_path / "run", env=slow)
    assert "Interrupted before training began" in finish(job, 143)


def test_a_rank_that_raises_is_named_and_a_restart_goes_on(roads, tmp_path):
    marker = tmp_path / "raised"
    once = f"os.path.exists({str(marker)!r}) or (open({str(marker)!r}, 'w'), 1 / 0)"
    options = ["--steps", 6, "--save-every", 3, "--set", "train.restarts=1", "--out", tmp_path / "run"]
    output = train(*TWO, "--data", roads, *options, env=fault(tmp_path / "fault", 1, at_step(5, once)))
    assert "Rank 1 failed while reading data at step 5: ZeroDivisionError" in output
    assert "Restart 1 of 1" in output
    assert [row["step"] for row in rows(tmp_path / "run")] == [1, 2, 3, 4, 5, 6]


def test_a_long_validation_and_a_slow_report_are_not_stalls(tmp_path):
    data = write_roads(tmp_path / "data", val=16)
    slow = """
        import time
        from lanseg.predict.backends import PaddleBackend
        from lanseg.training.engine import recorder
        real_call, pause = PaddleBackend.__call__, 0.7 * int(os.environ["PADDLE_TRAINER_ID"])
        PaddleBackend.__call__ = lambda *arguments: (time.sleep(pause), real_call(*arguments))[1]
        recorder.write_report = lambda *_, **__: time.sleep(5.5)
    """
    options = ["--steps", 1, "--stall-seconds", 6, "--out", tmp_path / "run"]
    assert "Done" in train(*TWO, "--data", data, *options, env=fault(tmp_path / "fault", None, slow))


def test_ruined_weights_never_replace_a_checkpoint(roads, tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "lr_factor", lambda _, progress, batch: math.inf if progress.step == 3 else 1)
    with pytest.raises(LansegError, match="not finite at step 4"):
        fit(*TINY, "--data", roads, "--steps", 9, "--save-every", 2, "--out", tmp_path)
    assert last(tmp_path).metadata.step == 2


def test_early_stopping_says_so_and_a_blank_model_gets_advice(roads, tmp_path):
    options = ["--steps", 6, "--save-every", 1, "--lr", 1e-30, "--norm", "group", "--set", "train.patience=2"]
    output = fit(*TINY, "--data", roads, *options, "--out", tmp_path)
    assert "Early stopping ended the run" in output
    assert "predicts only background" in output
    assert [row["val"]["foreground_miou"] for row in rows(tmp_path)] == [0, 0, 0]


def test_a_real_allocation_failure_gets_advice(roads, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    huge = ["--model", "lanelite", "--size", "4096x4096", "--batch-per-device", 8, "--devices", "cpu", "--steps", 1]
    output = finish(start(*huge, "--data", roads, "--out", tmp_path, preexec_fn=limit), 1)
    assert "Memory ran out in the trial step. Give --batch-per-device auto" in output
    assert "Traceback" not in output


def test_a_restart_with_less_memory_keeps_the_global_batch(roads, tmp_path):
    marker = tmp_path / "raised"
    device = f"""
        from lanseg.models.blocks import Network
        real_forward, room = Network.forward, 3 if os.path.exists({str(marker)!r}) else 8
        def forward(self, images):
            if images.shape[0] > room:
                raise MemoryError
            return real_forward(self, images)
        Network.forward = forward
    """
    once = at_step(2, f"os.path.exists({str(marker)!r}) or (open({str(marker)!r}, 'w'), 1 / 0)")
    options = ["--batch-per-device", "auto", "--steps", 3, "--set", "train.restarts=1", "--out", tmp_path / "run"]
    output = train(*TINY, "--devices", "cpu", "--data", roads, *options, env=fault(tmp_path / "f", 0, device + once))
    assert "6 per device × 1 device = 6" in output
    assert "2 per device × 1 device × 3 accumulated = 6" in output


def test_ctrl_z_pauses_the_ranks_and_the_clock_and_ctrl_c_then_saves(roads, tmp_path):
    """As a shell does it: the job is a process group, and the terminal signals all of it."""
    job = start(*TWO, "--data", roads, "--minutes", 60, "--out", tmp_path, preexec_fn=os.setpgrp)
    wait_for_step(job, tmp_path, 1)
    os.killpg(job.pid, signal.SIGTSTP)
    processes = [psutil.Process(job.pid), *ranks_of(job)]
    wait_until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes), job)
    before = (tmp_path / "metrics.jsonl").read_bytes().count(b"\n")
    time.sleep(3)
    os.killpg(job.pid, signal.SIGCONT)
    resumed_at, clock_then = time.monotonic(), rows(tmp_path)[before - 1]["seconds"]
    wait_for_step(job, tmp_path, before + 1)
    os.killpg(job.pid, signal.SIGINT)
    assert "Interrupted. Saved step" in finish(job, 130)
    assert rows(tmp_path)[-1]["seconds"] - clock_then < time.monotonic() - resumed_at + 1.5


def test_an_error_keeps_the_name_of_a_missing_library(roads, tmp_path):
    text = "stack " * 500 + "Error Message Summary: third-party dynamic library (libnccl.so) " + "advice " * 500
    failing = fault(tmp_path / "fault", 0, f"def build(*_): raise RuntimeError({text!r})\nTrainStep.__init__ = build")
    output = train(*TINY, "--devices", "cpu", "--data", roads, "--out", tmp_path / "run", env=failing, status=1)
    (headline,) = (line for line in output.splitlines() if "Rank 0 failed" in line)
    assert "libnccl.so" in headline


def test_a_thread_that_waits_for_the_supervisor_leaves_standard_input_free():
    """On Windows a rank has such a thread, and a library that looks at standard input as it loads would wait for it."""
    script = """
import os, sys, threading, time
from lanseg.training.launch.rank import Channel
channel = Channel()
threading.Thread(target=channel._watch_input, daemon=True).start()
channel.say(repr(os.read(0, 1)))
while not channel.stop_requested:
    time.sleep(0.01)
channel.say("asked to stop")
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdin=PIPE, stdout=PIPE, bufsize=0) as rank:
        try:
            assert select.select([rank.stdout], [], [], 60)[0] and b"b''" in rank.stdout.readline()
            rank.stdin.write(STOP_REQUEST)
            assert b"asked to stop" in rank.stdout.readline()
        finally:
            rank.kill()
