"""Who is told how a run is going: nobody, the console, or a rank's supervisor."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

PREPARATION = ("joining the other ranks", "exchanging word that the data is checked")
"""The phases in which a rank may wait for another machine's first check of a large data set."""


class Monitor:
    """This one shows nothing but warnings."""

    step = 0
    stop_requested = False

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        """Mark a point that every rank passes in the same order. The rank with the fewest marks holds the others up.

        `waiting` phases need the other ranks. `slow` ones cannot report progress, and get more time.
        """

    @contextlib.contextmanager
    def exchanging(self, what: str, *, slow: bool = False) -> Iterator[None]:
        self.enter(f"exchanging {what}", waiting=True, slow=slow)
        yield
        self.enter(f"using {what}")

    def now(self) -> float:
        """A clock that stands still while the user has the job suspended."""
        return time.monotonic()

    def showing_progress(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def beat(self, phase: str | None = None, *, slow: bool = False) -> None:
        """Show that long work goes on, or name work that only this rank does. `slow` lasts until the next mark."""

    def say(self, text: str, style: str = "") -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def checking(self, done: int, total: int) -> None:
        self.beat()

    def training(self, status: Mapping[str, Any]) -> None:
        pass
