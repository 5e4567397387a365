"""Scoring on every visible GPU and every core, with a process for each part of the frames."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cv2
import psutil

from lanseg.data.dataset import Sample
from lanseg.evaluation.evaluator import Counts, Evaluator
from lanseg.predict.backends import thread_count
from lanseg.predict.predictor import Predictor
from lanseg.report.panels import Frame
from lanseg.system.errors import LansegError
from lanseg.system.hardware import nvidia_gpus
from lanseg.system.names import PathLike
from lanseg.system.process import keep_freed_memory, python_command
from lanseg.system.progress import counted

_START_SECONDS = 3.0
"""About how long a process takes to start and load a model. Each must get more work than that."""
_TIMED_FRAMES = 2
# Decoding and tracing take longer than a GPU's network does, so several processes share a GPU.
_MAX_PER_GPU, _GPU_BYTES_EACH = 4, 4 << 30


class Scorer:
    """A model that can also be loaded in worker processes. The arguments are those of `Predictor`."""

    def __init__(
        self, weights: PathLike | Sequence[PathLike] | None, note: Callable[[str], None], options: Mapping[str, Any]
    ) -> None:
        self.predictor = Predictor(weights, **options, on_note=note)
        self._note, self._options = note, dict(options)

    def count(self, evaluator: Evaluator, samples: Sequence[Sample]) -> Iterator[Counts]:
        """Each frame's counts, in order."""
        return counted(self._count(evaluator, samples), len(samples))

    def pictures(self, evaluator: Evaluator, samples: Sequence[Sample]) -> list[Frame]:
        with _one_paddle_thread():
            return list(evaluator.map(self.predictor, samples, lambda frame: evaluator.picture(frame).fitted()))

    def _count(self, evaluator: Evaluator, samples: Sequence[Sample]) -> Iterator[Counts]:
        with _one_paddle_thread():
            seconds = 0.0
            for sample in samples[:_TIMED_FRAMES]:  # The second is timed, since the first includes imports.
                started = time.monotonic()
                [counts] = evaluator.map(self.predictor, [sample], evaluator.count)
                seconds = time.monotonic() - started
                yield counts
            rest = samples[_TIMED_FRAMES:]
            devices = self._devices()[: min(len(rest), int(seconds * len(rest) / _START_SECONDS))]
            if len(devices) > 1:
                yield from self._in_processes(evaluator, rest, devices)
            else:
                yield from evaluator.map(self.predictor, rest, evaluator.count)

    def _devices(self) -> list[str]:
        """A device for each worker process that the machine has room for."""
        backends, asked = self.predictor.backends, self._options.get("device", "auto")
        if any(each.metadata.config.model.name.startswith("__main__:") for each in backends):
            return []
        most = min(thread_count(), _room_for_processes())
        if not any(backend.on_gpu for backend in backends):
            return ["cpu"] * most
        gpus = nvidia_gpus()
        names = [asked] if ":" in asked or not gpus else [f"gpu:{number}" for number in range(len(gpus))]
        each = min(_MAX_PER_GPU, most // len(names), *(gpu.memory // _GPU_BYTES_EACH for gpu in gpus if gpu.memory))
        return names * max(each, 1)

    def _in_processes(self, evaluator: Evaluator, samples: Sequence[Sample], devices: list[str]) -> Iterator[Counts]:
        command = python_command(f"{__name__}:serve")
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with contextlib.ExitStack() as stack:
            workers = []
            for _ in devices:
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                # A new session keeps Ctrl-C from the worker. It ends when its output pipe closes.
                worker = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)
                workers.append(stack.enter_context(worker))
                stack.callback(worker.kill)
            for index, (worker, device) in enumerate(zip(workers, devices, strict=True)):
                job = (
                    self.predictor.paths,
                    self._options | {"device": device},
                    evaluator,
                    samples[index :: len(devices)],
                )
                assert worker.stdin
                with contextlib.suppress(BrokenPipeError), worker.stdin:  # If it died, reading its answer reports that.
                    pickle.dump(job, worker.stdin)
            for worker in itertools.islice(itertools.cycle(workers), len(samples)):
                counts, notes = _answer(worker)
                for text in notes if worker is workers[0] else ():
                    if text not in self.predictor.notes:
                        self._note(text)
                yield counts


def _room_for_processes() -> int:
    """How many workers fit in memory, if each takes as much as this process, which has scored a frame."""
    return int(0.75 * psutil.virtual_memory().available / psutil.Process().memory_info().rss)


def _answer(worker: subprocess.Popen[bytes]) -> tuple[Counts, list[str]]:
    assert worker.stdout
    try:
        answer = pickle.load(worker.stdout)
    except (EOFError, pickle.UnpicklingError):
        raise LansegError(
            f"A scoring process ended early, with exit status {worker.wait()}. If memory ran out, use fewer "
            "processes: set OMP_NUM_THREADS to their number."
        ) from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve() -> None:
    """A worker process: read a job from standard input, and write each frame's counts to standard output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Keep what libraries print out of the answers.
    keep_freed_memory()
    cv2.setNumThreads(0)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    weights, options, evaluator, samples = pickle.load(sys.stdin.buffer)
    try:
        predictor, said = Predictor(weights, **options), 0
        for counts in evaluator.map(predictor, samples, evaluator.count):
            notes = predictor.notes[said:]
            said += len(notes)
            pickle.dump((counts, notes), answers)
            answers.flush()
    except (LansegError, OSError) as error:
        pickle.dump(error, answers)
        answers.flush()


@contextlib.contextmanager
def _one_paddle_thread() -> Iterator[None]:
    """Run Paddle on one thread. Its CPU rounding depends on the thread count, and scores must not."""
    if (paddle := sys.modules.get("paddle")) is None:
        yield
        return
    paddle.base.core.set_num_threads(1)
    try:
        yield
    finally:
        paddle.base.core.set_num_threads(thread_count())
