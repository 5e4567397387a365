"""A rank's process: its start and end, its channel to the supervisor, and the training that it runs."""

from __future__ import annotations

import ctypes
import dataclasses
import faulthandler
import json
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from lanseg.system.errors import LansegError, summary_of
from lanseg.system.runtime import import_paddle
from lanseg.training.monitor import Monitor

if TYPE_CHECKING:
    from lanseg.training.engine.process_group import ProcessGroup
    from lanseg.training.plan.run_plan import RunPlan

STOP_REQUEST = b"s"


class Channel(Monitor):
    """A rank's pipes to its supervisor: JSON events go out on standard output, and work comes on standard input.

    Creating it takes over both pipes. What a library prints then goes to the rank's log.
    """

    def __init__(self) -> None:
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._turn, self._paused, self._awake_at = 0, 0.0, time.monotonic()
        # On Windows, a library that looks at standard input as it loads waits for any thread that is reading it.
        self._input = os.dup(0)
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)

    def receive(self) -> Any:
        """The supervisor's first message."""
        with os.fdopen(self._input, "rb", closefd=False) as pipe:
            return pickle.load(pipe)

    def listen(self) -> None:
        """Call after importing Paddle, which installs signal handlers of its own."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop_requested", True))
        if sys.platform == "win32":  # It has no signal that asks a process to stop.
            threading.Thread(target=self._watch_input, daemon=True).start()
        else:
            signal.signal(signal.SIGCONT, self._note_pause)
            signal.siginterrupt(signal.SIGCONT, False)

    def _watch_input(self) -> None:
        while os.read(self._input, 1):
            self.stop_requested = True
        os._exit(1)  # The supervisor is gone.

    def _note_pause(self, *_: object) -> None:
        """On SIGCONT, count the time since the last event as a pause. A step sends several events, so that is close."""
        now = time.monotonic()
        self._paused, self._awake_at = self._paused + now - self._awake_at, now

    def now(self) -> float:
        self._awake_at = time.monotonic()
        return self._awake_at - self._paused

    def report(self, **state: Any) -> None:
        """Set these fields of the supervisor's `RankProcess`."""
        self._send({"state": state})

    def _send(self, event: dict[str, Any]) -> None:
        with self._lock:
            self._awake_at = time.monotonic()
            try:
                self._events.write(json.dumps(event) + "\n")
            except OSError:
                os._exit(1)  # The supervisor is gone.

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        self._turn += 1
        self.report(phase=phase, turn=self._turn, step=self.step, waiting=waiting, slow=slow)

    def beat(self, slow_phase: str | None = None) -> None:
        self.report(**({"phase": slow_phase, "slow": True} if slow_phase else {}))

    def say(self, text: str, style: str = "") -> None:
        self._send({"show": ["say", text, style]})

    def warn(self, text: str) -> None:
        self._send({"show": ["warn", text]})

    def progress(self, fraction: float, text: str) -> None:
        self._send({"show": ["progress", fraction, text]})


_PR_SET_PDEATHSIG = 1


def main() -> NoReturn:
    # The terminal signals the whole job. The supervisor decides what follows, and stops the ranks together.
    for name in {"SIGINT", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    channel = Channel()
    if sys.platform == "linux":
        # The kernel kills this rank when the supervisor dies, even inside a collective that never returns.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, all_threads=True)
    status = 0
    try:
        # The commands that a rank prints take the form that the user typed, which sys.argv[0] shows.
        supervisor, devices, sys.argv[0], packed_task = channel.receive()
        if sys.platform == "linux" and os.getppid() != supervisor:
            os._exit(1)
        import_paddle()
        faulthandler.enable()
        channel.listen()
        from lanseg.training.engine.process_group import ProcessGroup

        function, argument = pickle.loads(packed_task)
        group = ProcessGroup(devices, int(os.environ["PADDLE_TRAINER_ID"]), channel)
        channel.report(result=pkgutil.resolve_name(function)(group, argument))
        group.barrier("the end of the job")
    except LansegError as error:
        status = error.exit_status
        channel.report(error={"expected": True, "text": str(error), "exit_status": status, "time": time.time()})
    except BaseException as error:
        status = 1
        traceback.print_exc()
        channel.report(error={"expected": False, "text": summary_of(error), "time": time.time()})
    # Paddle's exit handlers wait for peers that may be gone.
    sys.stderr.flush()
    os._exit(status)


def work(group: ProcessGroup, given: RunPlan | str | list[str] | None) -> dict[str, Any]:
    """Train on this rank. Under a launcher, ranks after the first get the plan from rank 0, and `given` is --data."""
    from lanseg.training.engine.trainer import Trainer
    from lanseg.training.plan.data import data_for_model, load_data

    plan: Any = given
    if group.devices.launched_rank is not None:
        own = (dataclasses.replace(plan, data=None), plan.data.fingerprint()) if group.is_leader else None
        shared, fingerprint = group.all_gather(own, "the plan", slow=True)[0]
        group.monitor.enter("opening the data", slow=True)
        if not group.is_leader:
            config = shared.config
            data = load_data(config.data.replace(path=given or config.data.path), config.train, group.monitor.checking)
            data = data_for_model(data, shared.metadata)
            if data.fingerprint() != fingerprint:
                raise LansegError(f"{data.dataset.root} does not hold the same samples as rank 0's copy of the data.")
            plan = dataclasses.replace(shared, data=data, devices=group.devices)
        group.barrier("the result of the data check", slow=True)
    return Trainer(plan, group).fit()
