"""Training on a few tiny frames, from the cheapest way to the most costly:

fit       one rank, in this process
together  several runs in one job of real ranks, which start only once
train     the command in this process, with real ranks
start     the command in a process of its own, for tests that signal or limit it
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import psutil

from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.cli import _parse, main
from lanseg.config.request import TRAIN_FLAGS, Request
from lanseg.system.errors import LansegError
from lanseg.training import run as training
from lanseg.training.launch.supervisor import Supervisor
from lanseg.training.monitor import Display

ROOT = Path(__file__).resolve().parents[2]
TRAIN = [sys.executable, str(ROOT / "tools" / "train.py")]
TINY = ["--model", "lanelite", "--no-pretrained", "--size", "64x32", "--crop-top", "0"]
PATIENCE = 240


def write_roads(root, train=9, val=5, classes=("background", "left", "right"), seed=0):
    """Two bright lines on noise. With two classes, both lines are one class."""
    random = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "masks"):
            (root / split / kind).mkdir(parents=True)
        for index in range(count):
            image, mask = random.integers(40, 110, (50, 100, 3), np.uint8), np.zeros((50, 100), np.uint8)
            for side, (bottom, top) in enumerate(((15, 42), (85, 58)), 1):
                ends = (bottom + int(random.integers(-9, 10)), 49), (top + int(random.integers(-4, 5)), 8)
                cv2.line(mask, *ends, min(side, len(classes) - 1), 4)
            image[mask > 0] = 230
            mask[50 - int(random.integers(1, 12)) :] = 255
            cv2.imwrite(str(root / split / "images" / f"{split}{index}.png"), image)
            cv2.imwrite(str(root / split / "masks" / f"{split}{index}.png"), mask)
    (root / "classes.txt").write_text("\n".join(classes))
    return root


def start(*arguments, command=TRAIN, env=None, **options):
    words = [*command, *map(str, arguments)]
    environment = {**os.environ, "PYTHONUTF8": "1", **(env or {})}
    return subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, **options
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def train(*arguments, status=0, env=None):
    """Returns all that it printed."""
    with mock.patch.dict(os.environ, env or {}), _printed() as output:
        assert main(["train", *map(str, arguments)]) == status, output.getvalue()
    return output.getvalue()


def fit(*arguments, callbacks=()):
    """Returns all that it printed. A mistake raises LansegError."""
    with _printed() as output:
        request, given = _request(*arguments, "--devices", "cpu")
        options = {"resume": given.resume, "trust_code": given.trust_code, "callbacks": callbacks}
        training.train_in_process(request, given.out, losses={}, verbose=True, **options)
    return output.getvalue()


@contextlib.contextmanager
def planned(*arguments):
    """The plan of a run that is never started."""
    request, given = _request(*arguments)
    with _printed(), training.open_run(request, given.out, given.resume, False, Display()) as plan:
        yield plan


def together(ranks, folder, **cases):
    """Each case is a list of arguments. A function among them is called in each rank with `patch` and the rank.

    Returns, for each case, its `run` folder and the `output` of its ranks.
    """
    with contextlib.ExitStack() as stack:
        jobs = []
        for name, case in cases.items():
            words = [each for each in case if not callable(each)]
            plan = stack.enter_context(planned(*words, "--devices", f"cpu:{ranks}", "--out", folder / name))
            jobs.append((plan, list(filter(callable, case))))
        with _printed() as output:
            Supervisor(plan.devices, PATIENCE, Display(), None).run(f"{__name__}:fit_each", jobs)
    outputs = output.getvalue().split("next run\n")[1:]
    return {name: SimpleNamespace(run=folder / name, output=text) for name, text in zip(cases, outputs, strict=True)}


def fit_each(group, jobs):
    from lanseg.training.engine.trainer import Trainer

    for plan, faults in jobs:
        group.say("next run")
        group.monitor.step = 0
        with contextlib.ExitStack() as stack:
            for fault_ in faults:
                fault_(lambda *given: stack.enter_context(mock.patch.object(*given)), group.rank)
            try:
                Trainer(plan, group).fit()
            except LansegError as error:
                group.say(f"error: {error}")


def _request(*arguments):
    with contextlib.redirect_stderr(io.StringIO()):  # A later flag replaces one of TINY, with a warning.
        given = _parse(["train", *map(str, arguments)])
    return Request(given.config, {name: getattr(given, name) for name in TRAIN_FLAGS}, given.set), given


@contextlib.contextmanager
def _printed():
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        yield output


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_step(process, run, step):
    log = run / "metrics.jsonl"
    wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") >= step, process)


def ranks_of(process):
    children = psutil.Process(process.pid).children()
    return sorted(children, key=lambda child: int(child.environ()["PADDLE_TRAINER_ID"]))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def last(run):
    return read_checkpoint(find_checkpoint(run / "last"), with_state=True)


def flat(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def assert_identical(run, reference):
    ours, theirs = last(run), last(reference)
    assert flat(ours.weights).tobytes() == flat(theirs.weights).tobytes()
    assert flat(ours.state).tobytes() == flat(theirs.state).tobytes()
    kept = ("step", "samples", "loss", "lr", "val")
    assert [[row.get(key) for key in kept] for row in rows(run)] == [
        [row.get(key) for key in kept] for row in rows(reference)
    ]
    best, expected = (read_checkpoint(find_checkpoint(each / "best")) for each in (run, reference))
    assert (best.metadata.step, best.metadata.score) == (expected.metadata.step, expected.metadata.score)


def fault(folder, rank, code):
    """An environment in which a rank (None for each) first runs `code`, with `TrainStep` and `paddle` in scope."""
    header = "from lanseg.system.runtime import import_paddle\npaddle = import_paddle()\n"
    body = header + "from lanseg.training.engine.step import TrainStep\n" + textwrap.dedent(code)
    folder.mkdir(exist_ok=True)
    is_chosen = "True" if rank is None else f"os.environ['PADDLE_TRAINER_ID'] == '{rank}'"
    guard = f"import os, sys\nif 'lanseg.training.launch.rank' in sys.orig_argv[-1] and {is_chosen}:\n"
    (folder / "sitecustomize.py").write_text(guard + textwrap.indent(body, "    "))
    return {"PYTHONPATH": str(folder)}


def at_step(step, action):
    """Code for `fault` that runs `action` as that step begins."""
    return f"""
        real_step = TrainStep.__call__
        def step(self, *arguments, **options):
            if self._group.monitor.step == {step}:
                {action}
            return real_step(self, *arguments, **options)
        TrainStep.__call__ = step
    """
