"""Where a run reports its progress: nowhere (`Monitor`), the console (`Display`), or a rank's supervisor."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

PREPARATION = ("joining the other ranks", "exchanging the result of the data check")
"""The phases in which a rank may wait for another machine's first check of a large data set."""


class Monitor:
    """This one shows nothing but warnings."""

    step = 0
    stop_requested = False

    def enter(self, phase: str, *, waiting: bool = False, slow: bool = False) -> None:
        """Begin a phase. All ranks pass the same phases, so the one that has begun the fewest holds the others up.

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

    def beat(self, slow_phase: str | None = None) -> None:
        """Show that long work goes on. `slow_phase` names work that only this rank does, until the next phase."""

    def say(self, text: str, style: str = "") -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def progress(self, fraction: float, text: str) -> None:
        pass

    def checking(self, done: int, total: int) -> None:
        self.progress(done / total, f"checking files: {done:,} of {total:,}")

    def close(self) -> None:
        """Take down the progress bar."""


_PLAIN_LINE_SECONDS = 10.0


class Display(Monitor):
    """A closed terminal or pipe must not end a run, so every failure to print is dropped."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live: Live | None = None
        self._last_line = time.monotonic()
        self._warned: set[str] = set()

    def say(self, text: str, style: str = "") -> None:
        encoding = self._console.encoding
        if "utf" not in encoding:
            text = text.replace("×", "x").replace("√", "sqrt")
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        with contextlib.suppress(OSError):
            if self._console.is_terminal:
                self._console.print(text, style=style)
            else:
                print(text, file=sys.stdout, flush=True)

    def warn(self, text: str) -> None:
        if text not in self._warned:  # Several ranks often meet the same thing.
            self._warned.add(text)
            self.say(f"warning: {text}", "bold yellow")

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()
        self._live = None

    def progress(self, fraction: float, text: str) -> None:
        now, text = time.monotonic(), f"{min(fraction, 1):4.0%} {text}"
        if now - self._last_line < (0.1 if self._console.is_terminal else _PLAIN_LINE_SECONDS):
            return
        self._last_line = now
        if not self._console.is_terminal:
            self.say(text)
            return
        row = Table.grid(padding=(0, 1))
        width = min(self._console.width - len(text) - 2, 30)
        row.add_row(*([ProgressBar(1, fraction, width=width)] if width > 3 else []), Text(text, no_wrap=True))
        with contextlib.suppress(OSError):
            if self._live is None:
                self._live = Live(console=self._console, auto_refresh=False, transient=True)
                self._live.start()
                self._console.show_cursor()  # Ctrl-Z would leave the shell without one.
            self._live.update(row, refresh=True)
