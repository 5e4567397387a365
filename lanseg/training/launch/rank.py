"""A rank's process: its start and end, its channel to the supervisor, and the training that it runs."""

from __future__ import annotations

import ctypes
import dataclasses
import faulthandler
import json
import os
import pickle
import pkgutil
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from lanseg.system.errors import LansegError
from lanseg.system.runtime import import_paddle
from lanseg.training.monitor import Monitor

if TYPE_CHECKING:
    from lanseg.training.engine.process_group import ProcessGroup
    from lanseg.training.plan.run_plan import RunPlan

STOP_REQUEST = b"s"


class Channel(Monitor):
    """JSON events go to the supervisor on standard output. Requests to stop, and pauses, come on standard input.

    Creating it takes both pipes for itself. What a library prints then goes to the rank's log.
    """

    def __init__(self) -> None:
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._turn, self._paused = 0, 0.0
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
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "stop_requested", True))
        if os.name != "posix":  # Elsewhere the supervisor signals, which needs no thread.
            threading.Thread(target=self._watch_input, daemon=True).start()

    def _watch_input(self) -> None:
        while os.read(self._input, 1):
            self.stop_requested = True
        os._exit(1)  # The supervisor is gone.

    def now(self) -> float:
        while True:
            now = time.monotonic()  # Read first, so that a pause just before or after it is not missed.
            has_news = os.name == "posix" and select.select([self._input], [], [], 0)[0]
            if not has_news or not (pauses := os.read(self._input, 4096)):
                return now - self._paused
            self._paused += sum(map(float, pauses.split()))

    def send(self, kind: str, **fields: Any) -> None:
        with self._lock:
            try:
                self._events.write(json.dumps({"kind": kind, **fields}) + "\n")
            except OSError:
                os._exit(1)  # The supervisor is gone.

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        self._turn += 1
        self.send("phase", phase=phase, turn=self._turn, step=self.step, waiting=waiting, slow=slow)

    def beat(self, phase: str | None = None, *, slow: bool = False) -> None:
        self.send("beat", phase=phase, slow=slow)

    def say(self, text: str, style: str = "") -> None:
        self.send("say", text=text)

    def warn(self, text: str) -> None:
        self.send("warn", text=text)

    def training(self, status: Mapping[str, Any]) -> None:
        self.send("status", **status)


_PR_SET_PDEATHSIG = 1


def main() -> NoReturn:
    channel = Channel()
    if sys.platform == "linux":
        # The kernel ends us with the supervisor, even inside a collective that never returns.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, all_threads=True)
    status = 0
    try:
        supervisor, devices, search_path, packed_task = channel.receive()
        if sys.platform == "linux" and os.getppid() != supervisor:
            os._exit(1)
        import_paddle()
        # A user's network may be wherever the caller's own imports would find it.
        sys.path += [folder for folder in (str(Path.cwd()), *search_path) if folder and folder not in sys.path]
        faulthandler.enable()
        channel.listen()
        from lanseg.training.engine.process_group import ProcessGroup

        task = pickle.loads(packed_task)
        function = pkgutil.resolve_name(task.function)
        group = ProcessGroup(devices, int(os.environ["PADDLE_TRAINER_ID"]), channel)
        channel.send("result", value=function(group, task.argument))
        group.barrier("the end of the job")
    except LansegError as error:
        status = error.exit_status
        channel.send("error", expected=True, text=str(error), exit_status=status, time=time.time())
    except BaseException as error:
        status = 1
        traceback.print_exc()
        # Paddle puts its C++ stack first, and the cause, such as a missing library, at the start of the summary.
        cause = " ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- ")
        summary = f"{type(error).__name__}: {cause if len(cause) < 1600 else f'{cause[:1000]} ... {cause[-500:]}'}"
        channel.send("error", expected=False, text=summary, time=time.time())
    # Paddle's exit handlers wait for peers that may be gone.
    sys.stderr.flush()
    os._exit(status)


def work(group: ProcessGroup, given: RunPlan | str | list[str] | None) -> dict[str, Any]:
    """Under a launcher, the ranks after the first are given only their machine's `--data`, if that."""
    from lanseg.training.engine.trainer import Trainer
    from lanseg.training.plan.data import load_data
    from lanseg.training.plan.run_plan import data_for_model

    plan: Any = given
    if group.devices.launched_rank is not None:
        own = (dataclasses.replace(plan, data=None), plan.data.fingerprint()) if group.is_leader else None
        shared, fingerprint = group.all_gather(own, "the plan", slow=True)[0]
        group.monitor.enter("opening the data", slow=True)
        if not group.is_leader:
            config = shared.metadata.config
            data = load_data(config.data.replace(path=given or config.data.path), config.train, group.monitor.checking)
            data = data_for_model(data, shared.metadata)
            if data.fingerprint() != fingerprint:
                raise LansegError(f"{data.dataset.root} does not hold the same samples as rank 0's copy of the data.")
            plan = dataclasses.replace(shared, data=data, devices=group.devices)
        group.barrier("the result of the data check", slow=True)
    return dataclasses.asdict(Trainer(plan, group).fit())
