"""Starting a rank in the environment that `paddle.distributed.init_parallel_env` expects.

Each rank is a new interpreter, as under `paddle.distributed.launch`. So CUDA never starts before a fork, and a script
that calls `lanseg.train` needs no `__main__` guard.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lanseg.system.runtime import fast_math_environment
from lanseg.training.launch.channel import STOP_REQUEST
from lanseg.training.plan.devices import Devices, child_environment

_A_WEEK = 7 * 24 * 3600
_SHARED_MEMORY = Path("/dev/shm")
_NCCL_SHARED_BYTES = 256 << 20
_RANK_DEFAULTS = {
    "OPENBLAS_NUM_THREADS": "1",
    # Paddle frees every CPU tensor at once. Left alone, glibc returns the pages and faults them in again each step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "MALLOC_TOP_PAD_": str(16 << 20),
    # The supervisor decides what is a stall. Paddle's limits would end a long validation, or a first check of the data.
    "PADDLE_PG_TIMEOUT": str(_A_WEEK * 1000),
    "FLAGS_stop_check_timeout": str(24 * 3600),
}


@dataclass(frozen=True)
class Task:
    """What every rank runs: `function(group, argument)`. Named, not imported, so that we need no Paddle here."""

    function: str
    argument: Any


class RankProcess:
    """A running rank, and what it last said about itself."""

    def __init__(self, rank: int, environment: dict[str, str], work: bytes) -> None:
        self.rank = rank
        self.phase, self.turn, self.step, self.waiting, self.slow = "starting", 0, 0, False, True
        self.heard_at = time.monotonic()
        self.error: dict[str, Any] | None = None
        self.result: Any = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by close()
        self._work = work
        self.process = subprocess.Popen(
            # -P would do, but only from Python 3.11: a user's folder must not shadow our imports.
            [
                sys.executable,
                "-c",
                "import sys; sys.path[:] = filter(None, sys.path); import lanseg.training.launch.rank as r; r.main()",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # Ctrl-C reaches the supervisor, which stops the ranks together.
        )

    def relay(self, deliver: Callable[[RankProcess, dict[str, Any] | None], None]) -> None:
        """Hand the rank its work, then pass on its events until it ends, which is delivered as None."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(self._work)
            self.process.stdin.flush()
        with self.process.stdout:
            for line in self.process.stdout:
                with contextlib.suppress(ValueError):  # The last line of a killed rank may be cut short.
                    deliver(self, json.loads(line))
        self.process.wait()
        deliver(self, None)

    @property
    def is_frozen(self) -> bool:
        try:
            return psutil.Process(self.process.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        except psutil.Error:
            return False

    def request_stop(self) -> None:
        with contextlib.suppress(OSError):
            if os.name == "posix":
                self.process.terminate()
            elif self.process.stdin:
                os.write(self.process.stdin.fileno(), STOP_REQUEST)

    def resume(self, paused_seconds: float) -> None:
        # Before its first phase, the rank is still reading its work from that pipe, and has no clock yet.
        with contextlib.suppress(OSError):
            if self.turn and self.process.stdin:
                os.write(self.process.stdin.fileno(), f"{paused_seconds}\n".encode())
        self.process.send_signal(signal.SIGCONT)

    def request_stacks(self) -> None:
        if os.name == "posix":
            self.process.send_signal(signal.SIGUSR1)
            self.process.send_signal(signal.SIGCONT)

    def log(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 200_000, 0))
        return self._log.read().decode("utf-8", "replace")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._log.close()
        with contextlib.suppress(OSError):
            assert self.process.stdin
            self.process.stdin.close()


@contextlib.contextmanager
def started_ranks(devices: Devices, task: Task) -> Iterator[list[RankProcess]]:
    work = pickle.dumps((os.getpid(), devices, sys.path, pickle.dumps(task)))
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(RankProcess(rank, environment, work)))
            for rank, environment in zip(devices.own_ranks, rank_environments(devices), strict=True)
        ]


def lacks_shared_memory(devices: Devices) -> bool:
    """NCCL dies with a bus error when /dev/shm fills, and a container has only 64 MB by default."""
    if not devices.on_gpu or devices.ranks == 1 or "NCCL_SHM_DISABLE" in os.environ or not _SHARED_MEMORY.is_dir():
        return False
    return shutil.disk_usage(_SHARED_MEMORY).free < _NCCL_SHARED_BYTES


def rank_environments(devices: Devices) -> list[dict[str, str]]:
    threads = 1 if devices.on_gpu else devices.threads or os.environ.get("OMP_NUM_THREADS") or devices.cores_per_rank
    shared = {**_RANK_DEFAULTS, **fast_math_environment(), **child_environment(), "OMP_NUM_THREADS": str(threads)}
    shared["PADDLE_DISTRI_BACKEND"] = "nccl" if devices.on_gpu else "gloo"
    if lacks_shared_memory(devices):
        shared["NCCL_SHM_DISABLE"] = "1"
    if devices.launched_rank is None:
        shared |= _local_rendezvous(devices.ranks)
    environments = []
    for index, rank in enumerate(devices.own_ranks):
        own = {"PADDLE_TRAINER_ID": str(rank)}
        if devices.launched_rank is None:
            own["PADDLE_CURRENT_ENDPOINT"] = shared["PADDLE_TRAINER_ENDPOINTS"].split(",")[rank]
        # A GPU build of Paddle claims a card as it is imported, so a CPU rank is shown none.
        own |= {"FLAGS_selected_gpus": str(devices.gpus[index])} if devices.on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
        environments.append(shared | own)
    return environments


def _local_rendezvous(ranks: int) -> dict[str, str]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(ranks)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in sockets]
    return {
        "PADDLE_TRAINERS_NUM": str(ranks),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(f"127.0.0.1:{port}" for port in ports),
        "PADDLE_MASTER": f"127.0.0.1:{ports[0]}",
        # Paddle prefers these two, and a cluster may have set them for another job.
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(ports[0]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
