"""Where a run reports its progress: nowhere (`Monitor`), the console (`Display`), or a rank's supervisor."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator

from lanseg.system.progress import Terminal

PREPARATION = ("joining the other ranks", "exchanging the result of the data check")
"""The phases in which a rank may wait for another machine's first check of a large data set."""


class Monitor:
    """The base monitor, which shows only warnings."""

    step = 0
    stop_requested = False

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        """Begin a phase. All ranks go through the same phases, so the one that has begun the fewest is the slowest.

        `waiting` phases need the other ranks. `slow` ones cannot report progress, and get more time.
        """

    @contextlib.contextmanager
    def exchanging(self, what: str, *, slow: bool = False) -> Iterator[None]:
        self.enter(f"exchanging {what}", waiting=True, slow=slow)
        yield
        self.enter(f"using {what}")

    def now(self) -> float:
        """A clock that stops while the job is suspended."""
        return time.monotonic()

    def beat(self, slow_phase: str | None = None) -> None:
        """Send a heartbeat during long work. `slow_phase` names work that only this rank does, until the next phase."""

    def say(self, text: str, style: str = "") -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def progress(self, fraction: float, text: str) -> None:
        pass

    def checking(self, done: int, total: int) -> None:
        self.progress(done / total, f"checking files: {done:,} of {total:,}")

    def close(self) -> None:
        """Remove the progress bar."""


class Display(Terminal, Monitor):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self._warned:  # Several ranks often give the same warning.
            self._warned.add(text)
            self.say(f"warning: {text}", "bold yellow")
