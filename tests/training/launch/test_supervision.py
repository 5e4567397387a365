"""A job advances, or it ends and says why."""

import resource
import signal
import time

import numpy as np
import psutil
import pytest

from lanseg.checkpoint import find_checkpoint, read_checkpoint
from tests.training.runs import (
    TINY,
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
    assert "before training began" in train(*ENDLESS, "--data", roads, "--out", tmp_path / "run", env=slow, status=143)


def test_a_rank_that_raises_is_named_and_a_restart_goes_on(roads, tmp_path):
    marker = tmp_path / "raised"
    once = f"os.path.exists({str(marker)!r}) or (open({str(marker)!r}, 'w'), 1 / 0)"
    options = ["--steps", 6, "--save-every", 3, "--set", "train.restarts=1", "--out", tmp_path / "run"]
    output = train(*TWO, "--data", roads, *options, env=fault(tmp_path / "fault", 1, at_step(5, once)))
    assert "Rank 1 failed while reading data at step 5: ZeroDivisionError" in output
    assert "Restart 1 of 1" in output
    assert [row["step"] for row in rows(tmp_path / "run")] == [1, 2, 3, 4, 5, 6]


def test_a_long_validation_is_not_a_stall(tmp_path):
    data = write_roads(tmp_path / "data", val=24)
    slow = """
        import time
        from lanseg.predict.backends import PaddleBackend
        real_call = PaddleBackend.__call__
        PaddleBackend.__call__ = lambda *arguments: (time.sleep(0.7), real_call(*arguments))[1]
    """
    options = ["--steps", 1, "--stall-seconds", 6, "--out", tmp_path / "run"]
    assert "Done" in train(*TWO, "--data", data, *options, env=fault(tmp_path / "fault", 1, slow))


def test_a_slow_report_is_not_a_stall(roads, tmp_path):
    slow = """
        from lanseg.training.outputs import callbacks
        callbacks.write_report = lambda *_, **__: __import__("time").sleep(7)
    """
    options = ["--devices", "cpu", "--steps", 1, "--stall-seconds", 6, "--out", tmp_path / "run"]
    assert "Done" in train(*TINY, "--data", roads, *options, env=fault(tmp_path / "fault", 0, slow))


POISON = """
    from lanseg.training.engine.step import Program
    real_forward = Program.__call__
    def forward(self, inputs):
        poisoned = {when}
        return real_forward(self, inputs * float("nan") if poisoned else inputs)
    Program.__call__ = forward
"""


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(roads, tmp_path):
    once = fault(tmp_path / "fault", 1, POISON.format(when="self._group.monitor.step == 3"))
    run = tmp_path / "run"
    train(*TWO, "--data", roads, "--steps", 4, "--save-every", 1, "--out", run, env=once)
    assert [row["loss"] is None for row in rows(run)] == [False, False, True, False]
    before, after = (read_state(run / "checkpoints" / f"step-00000000{step}") for step in (2, 3))
    assert np.array_equal(before, after)


def read_state(folder):
    checkpoint = read_checkpoint(find_checkpoint(folder), with_state=True)
    return flat({**checkpoint.weights, **checkpoint.state})


def test_repeated_bad_steps_end_the_run_and_name_the_samples(roads, tmp_path):
    always = fault(tmp_path / "fault", 1, POISON.format(when="self._group.monitor.step > 5"))
    output = train(*ENDLESS, "--data", roads, "--save-every", 5, "--out", tmp_path / "run", env=always, status=1)
    assert "in a row, from step 6" in output
    assert "train/images/train0.png" in output
    assert last(tmp_path / "run").card.step == 5


def test_ruined_weights_never_replace_a_checkpoint(roads, tmp_path):
    ruin = fault(tmp_path / "fault", 0, at_step(4, "arguments = (arguments[0], float('inf'), arguments[2])"))
    options = ["--devices", "cpu", "--steps", 9, "--save-every", 2, "--out", tmp_path / "run"]
    assert "not finite at step 4" in train(*TINY, "--data", roads, *options, env=ruin, status=1)
    assert last(tmp_path / "run").card.step == 2


def test_early_stopping_says_so_and_a_blank_model_gets_advice(roads, tmp_path):
    options = ["--steps", 6, "--save-every", 1, "--lr", 1e-30, "--norm", "group", "--set", "train.patience=2"]
    output = train(*TINY, "--data", roads, "--devices", "cpu", *options, "--out", tmp_path)
    assert "Early stopping ended the run" in output
    assert "predicts only background" in output
    assert [row["val"]["foreground_miou"] for row in rows(tmp_path)] == [0, 0, 0]


SMALL_DEVICE = """
    from lanseg.models.blocks import Network
    real_forward = Network.forward
    def forward(self, images):
        if images.shape[0] > 5:
            raise MemoryError("ResourceExhaustedError: Out of memory error on GPU 1.")
        return real_forward(self, images)
    Network.forward = forward
"""


def test_the_search_finds_what_fits_on_the_smallest_device(roads, tmp_path):
    small = fault(tmp_path / "fault", 1, SMALL_DEVICE)
    common = [*TWO, "--data", roads, "--steps", 1, "--batch-size", 16]
    output = train(*common, "--out", tmp_path / "run", env=small, status=1)
    assert "Memory ran out in the trial step. Give --batch-per-device auto" in output
    assert "Traceback" not in output
    output = train(*common, "--batch-per-device", "auto", "--out", tmp_path / "run", env=small)
    assert "4 per device × 2 devices × 2 accumulated = 16" in output


def test_a_real_allocation_failure_gets_advice(roads, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    huge = ["--model", "unet", "--size", "4096x2048", "--batch-per-device", 2, "--devices", "cpu", "--steps", 1]
    assert "Memory ran out" in train(*huge, "--data", roads, "--out", tmp_path, preexec_fn=limit, status=1)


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
    assert "6 per device × 1 device × 1 accumulated = 6" in output
    assert "2 per device × 1 device × 3 accumulated = 6" in output


def test_ctrl_z_pauses_the_ranks_and_the_clock(roads, tmp_path):
    job = start(*TWO, "--data", roads, "--minutes", 60, "--out", tmp_path)
    wait_for_step(job, tmp_path, 1)
    job.send_signal(signal.SIGTSTP)
    processes = [psutil.Process(job.pid), *ranks_of(job)]
    wait_until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes), job)
    before = (tmp_path / "metrics.jsonl").read_bytes().count(b"\n")
    time.sleep(4)
    job.send_signal(signal.SIGCONT)
    resumed_at, clock_then = time.monotonic(), rows(tmp_path)[before - 1]["seconds"]
    wait_for_step(job, tmp_path, before + 1)
    job.terminate()
    finish(job, 143)
    assert rows(tmp_path)[-1]["seconds"] - clock_then < time.monotonic() - resumed_at + 2


def test_an_error_keeps_the_name_of_a_missing_library(roads, tmp_path):
    text = "stack " * 500 + "Error Message Summary: third-party dynamic library (libnccl.so) " + "advice " * 500
    failing = fault(tmp_path / "fault", 0, f"def build(*_): raise RuntimeError({text!r})\nTrainStep.__init__ = build")
    output = train(*TINY, "--devices", "cpu", "--data", roads, "--out", tmp_path / "run", env=failing, status=1)
    (headline,) = (line for line in output.splitlines() if "Rank 0 failed" in line)
    assert "libnccl.so" in headline
