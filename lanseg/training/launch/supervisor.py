"""Starting a process for each rank, and watching them: a job either advances, or ends and names the rank at fault.

Each rank is a new interpreter, as under `paddle.distributed.launch`. So CUDA never starts before a fork, and a script
that calls `lanseg.train` needs no `__main__` guard.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import queue
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from lanseg.system import hardware
from lanseg.system.errors import Interrupted, LansegError, TrainingError
from lanseg.system.files import write_whole
from lanseg.system.process import python_command
from lanseg.system.runtime import fast_math_environment
from lanseg.training.launch.rank import STOP_REQUEST
from lanseg.training.monitor import PREPARATION, Display
from lanseg.training.plan.devices import Devices

_POLL_SECONDS = 0.1
_STACK_SECONDS = 0.3
_SLOW_PHASE_SECONDS = 300.0
# Under a launcher each rank has its own supervisor. A waiting rank's times out later, so the stalled one is named.
_UNSEEN_PEER_PATIENCE = 3
_OTHER_MACHINES_SECONDS = 6 * 3600.0
_LOG_LINES_SHOWN = 60

Event = tuple["RankProcess", dict[str, Any] | None]


class RankFailure(TrainingError):
    """A rank raised, was killed or stalled. Unlike a mistake in the settings, a restart may fix this."""


class Supervisor:
    def __init__(self, devices: Devices, stall_seconds: float, display: Display, failure_log: Path | None) -> None:
        self._devices, self._display, self._failure_log = devices, display, failure_log
        # Leaves time to collect the stacks and end within the limit.
        self._patience = max(stall_seconds - 1.0, stall_seconds * 0.75)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.signals: list[int] = []

    def run(self, function: str, argument: Any) -> Any:
        """Run `function(group, argument)` on each rank that this process starts, and return the first one's result.

        The function is named as `module:name`, so that this process need not import Paddle.
        """
        # Packed twice, because a rank can unpack the argument only after it has imported Paddle.
        work = pickle.dumps((os.getpid(), self._devices, "".join(sys.argv[:1]), pickle.dumps((function, argument))))
        with self._catching_signals(), contextlib.closing(self._display), contextlib.ExitStack() as stack:
            ranks = [
                stack.enter_context(contextlib.closing(RankProcess(rank, environment)))
                for rank, environment in zip(self._devices.own_ranks, rank_environments(self._devices), strict=True)
            ]
            for rank in ranks:
                threading.Thread(target=rank.relay, args=(work, self._events.put), daemon=True).start()
            self._watch(ranks)
            return ranks[0].result

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", None)):
                    # nohup ignores SIGHUP on purpose.
                    if number and (number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                        previous = signal.signal(number, lambda caught, _: self.signals.append(caught))
                        stack.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
            yield

    def _watch(self, ranks: Sequence[RankProcess]) -> None:
        running, stopping, looked_at = list(ranks), False, time.monotonic()
        while running:
            ended = self._take_events(_POLL_SECONDS)
            running = [rank for rank in running if rank not in ended]
            if any(rank.process.returncode for rank in ended):
                raise self._explain_exit(ranks, ended, running)
            if self.signals and not any(rank.step for rank in ranks):
                raise Interrupted("Interrupted before training began.", self.signals[0])
            if self.signals and not stopping:
                stopping = True
                self._display.say("Stopping: saving a checkpoint first. Press Ctrl-C again to stop without one.")
                for rank in running:
                    rank.request_stop()
            if self.signals.count(signal.SIGINT) > 1:
                raise Interrupted("Interrupted without saving. The last checkpoint is unchanged.", signal.SIGINT)
            now = time.monotonic()
            if now - looked_at > self._patience / 2:
                # This process was suspended too, with the job or the machine, so that time does not count as a stall.
                for rank in running:
                    rank.heard_at = now
            looked_at = now
            if running and (stalled := self._stalled(running, now)):
                raise self._explain_stall(ranks, stalled)

    def _take_events(self, seconds: float) -> list[RankProcess]:
        """Wait, handle the queued events, and return the ranks that have ended."""
        time.sleep(seconds)
        ended = []
        while not self._events.empty():
            rank, event = self._events.get()
            rank.heard_at = time.monotonic()
            if event is None:
                ended.append(rank)
            elif "state" in event:
                vars(rank).update(event["state"])
            else:
                method, *arguments = event["show"]
                getattr(self._display, method)(*arguments)
        return ended

    def _stalled(self, running: Sequence[RankProcess], now: float) -> list[RankProcess]:
        """The stalled ranks. Only those that are furthest behind count, since the others are waiting for them."""
        overdue = [rank for rank in running if now - rank.heard_at > self._patience]
        if frozen := [rank for rank in overdue if rank.is_frozen]:
            return frozen
        behind, latest = min(rank.turn for rank in running), max(rank.heard_at for rank in running)
        stalled = []
        for rank in overdue:
            limit = max(self._patience, _SLOW_PHASE_SECONDS) if rank.slow else self._patience
            if rank.waiting and self._devices.launched_rank is not None:
                limit = _OTHER_MACHINES_SECONDS if rank.phase in PREPARATION else limit * _UNSEEN_PEER_PATIENCE
            if rank.turn == behind and now - (latest if rank.waiting else rank.heard_at) > limit:
                stalled.append(rank)
        return stalled

    def _explain_stall(self, ranks: Sequence[RankProcess], stalled: Sequence[RankProcess]) -> LansegError:
        first = stalled[0]
        silence = f"for {time.monotonic() - first.heard_at:.0f} s {_where(first)}"
        if first.waiting and not first.is_frozen and len(stalled) == len(ranks) and self._devices.ranks > 1:
            headline = (
                f"The job made no progress {silence}. Every rank seen from here is waiting for the others. "
                "Look for a rank whose stack differs, check the other ranks' logs, and check the network."
            )
        else:
            names = ", ".join(str(rank.rank) for rank in stalled)
            headline = f"Rank {names} stalled: no progress {silence}. If that can be normal, raise --stall-seconds."
        return self._failure(headline, stalled, ranks)

    def _explain_exit(
        self, ranks: Sequence[RankProcess], ended: list[RankProcess], running: Sequence[RankProcess]
    ) -> LansegError:
        # When one rank dies, those in an exchange with it fail too, and may be heard from first.
        ended = ended + (self._take_events(_STACK_SECONDS) if running else [])
        failed = [rank for rank in ranks if rank.error or (rank in ended and rank.process.returncode)]
        culprit = min(failed, key=_root_cause_order)
        if culprit.error and culprit.error["expected"]:
            expected = TrainingError if culprit.error["exit_status"] == 1 else LansegError
            return expected(
                culprit.error["text"] if not culprit.rank else f"Rank {culprit.rank}: {culprit.error['text']}"
            )
        if self.signals and not culprit.step:
            return Interrupted("Interrupted before training began.", self.signals[0])
        status = culprit.process.returncode or 0
        if culprit.error and culprit.waiting and self._devices.launched_rank is not None:
            headline = f"An exchange failed {_where(culprit)}. Another rank has probably ended: see the other logs."
        elif culprit.error:
            headline = f"Rank {culprit.rank} failed {_where(culprit)}: {culprit.error['text']}"
            if "third-party dynamic library" in headline or "Cannot load cudnn" in headline:
                headline += f"\n{hardware.LIBRARIES_FIX}"
        elif status < 0:
            headline = f"Rank {culprit.rank} was killed by {signal.Signals(-status).name} {_where(culprit)}."
            if -status == signal.SIGKILL:
                headline += " The system does that when memory runs out: try a smaller --batch-per-device or --size."
        else:
            headline = f"Rank {culprit.rank} ended with status {status} {_where(culprit)}."
        return self._failure(headline, [culprit], ranks)

    def _failure(self, headline: str, suspects: Sequence[RankProcess], ranks: Sequence[RankProcess]) -> RankFailure:
        for rank in ranks:
            rank.request_stacks()
        time.sleep(_STACK_SECONDS)
        lines = [headline, *_distinct_logs(suspects)]
        if self._failure_log:
            logs = [f"=== rank {rank.rank}, {_where(rank)} ===\n{rank.log()}" for rank in ranks]
            with contextlib.suppress(OSError):
                write_whole(self._failure_log, "\n".join([headline, *logs]))
                lines.append(f"Every rank's log and stacks are in {self._failure_log}")
        return RankFailure("\n".join(lines))


def _where(rank: RankProcess) -> str:
    return f"while {rank.phase}" + (f" at step {rank.step}" if rank.step else "")


def _distinct_logs(ranks: Sequence[RankProcess]) -> Iterator[str]:
    """The end of each log, once for all the ranks whose stacks agree."""
    alike: dict[tuple[str, ...], list[tuple[int, list[str]]]] = {}
    for rank in ranks:
        lines = rank.log().strip().splitlines()[-_LOG_LINES_SHOWN:]
        alike.setdefault(tuple(line for line in lines if line.startswith("  File ")), []).append((rank.rank, lines))
    for group in alike.values():
        if len(ranks) > 1:
            yield f"=== rank {', '.join(str(number) for number, _ in group)} ==="
        yield from group[0][1]


def _root_cause_order(rank: RankProcess) -> tuple[bool, bool, float]:
    if rank.error:
        return rank.waiting and not rank.error["expected"], False, rank.error["time"]
    # A library aborts when its peer is gone. Any other signal came from outside.
    return rank.waiting and rank.process.returncode == -signal.SIGABRT, True, rank.heard_at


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


class RankProcess:
    """A running rank, and what it last said about itself."""

    def __init__(self, rank: int, environment: dict[str, str]) -> None:
        self.rank = rank
        self.phase, self.turn, self.step, self.waiting, self.slow = "starting", 0, 0, False, True
        self.heard_at = time.monotonic()
        self.error: dict[str, Any] | None = None
        self.result: Any = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by close()
        self.process = subprocess.Popen(
            python_command("lanseg.training.launch.rank:main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )

    def relay(self, work: bytes, deliver: Callable[[Event], None]) -> None:
        """Hand the rank its work, then pass on its events until it ends, which is delivered as None."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(work)
            self.process.stdin.flush()
        with self.process.stdout:
            for line in self.process.stdout:
                with contextlib.suppress(ValueError):  # The last line of a killed rank may be cut short.
                    deliver((self, json.loads(line)))
        self.process.wait()
        deliver((self, None))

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


def lacks_shared_memory(devices: Devices) -> bool:
    """NCCL dies with a bus error when /dev/shm fills, and a container has only 64 MB by default."""
    if not devices.on_gpu or devices.ranks == 1 or "NCCL_SHM_DISABLE" in os.environ or not _SHARED_MEMORY.is_dir():
        return False
    return shutil.disk_usage(_SHARED_MEMORY).free < _NCCL_SHARED_BYTES


def rank_environments(devices: Devices) -> list[dict[str, str]]:
    threads = 1 if devices.on_gpu else devices.threads or os.environ.get("OMP_NUM_THREADS") or devices.cores_per_rank
    shared = {**_RANK_DEFAULTS, **fast_math_environment(), **os.environ, "OMP_NUM_THREADS": str(threads)}
    shared["MPLBACKEND"] = "agg"  # A notebook sets its own backend, which may not be installed here.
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
        # A GPU build of Paddle claims a GPU as it is imported, so a CPU rank is shown none.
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
