"""A rank's line to its supervisor: JSON events on standard output, and word of a stop or pause on standard input."""

from __future__ import annotations

import json
import os
import select
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any

from lanseg.training.monitor import Monitor

STOP_REQUEST = b"s"


class Channel(Monitor):
    """Creating it takes over standard output, so that whatever a library prints goes to the rank's log."""

    def __init__(self) -> None:
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._turn, self._paused = 0, 0.0

    def listen(self) -> None:
        """Call after importing Paddle, which installs signal handlers of its own."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "stop_requested", True))
        if os.name != "posix":  # Elsewhere the supervisor signals, which needs no thread.
            threading.Thread(target=self._watch_input, daemon=True).start()

    def _watch_input(self) -> None:
        while os.read(0, 1):
            self.stop_requested = True
        os._exit(1)  # The supervisor is gone.

    def now(self) -> float:
        while True:
            now = time.monotonic()  # Read first, so that a pause just before or after it is not missed.
            if os.name != "posix" or not select.select([0], [], [], 0)[0] or not (pauses := os.read(0, 4096)):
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
