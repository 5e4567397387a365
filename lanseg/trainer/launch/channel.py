"""A rank's line to its supervisor: JSON events out on standard output, and a request to stop in on standard input."""

from __future__ import annotations

import json
import os
import signal
import threading
from collections.abc import Mapping
from typing import Any

from lanseg.trainer.monitor import Monitor

STOP_REQUEST = b"s"


class Channel(Monitor):
    """Creating it takes over standard output, so that whatever a library prints goes to the rank's log."""

    def __init__(self) -> None:
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._turn = 0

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

    def send(self, kind: str, **fields: Any) -> None:
        with self._lock:
            try:
                self._events.write(json.dumps({"kind": kind, **fields}) + "\n")
            except OSError:
                os._exit(1)  # The supervisor is gone.

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        self._turn += 1
        self.send("phase", phase=phase, turn=self._turn, step=self.step, waiting=waiting, slow=slow)

    def beat(self, phase: str | None = None) -> None:
        self.send("beat", phase=phase)

    def say(self, text: str, style: str = "") -> None:
        self.send("say", text=text)

    def warn(self, text: str) -> None:
        self.send("warn", text=text)

    def training(self, status: Mapping[str, Any]) -> None:
        self.send("status", **status)
