"""Lines and progress for every command: a bar on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

_SECONDS_BETWEEN_LINES = 10
_QUIET = contextvars.ContextVar("quiet", default=False)

Item = TypeVar("Item")


class Terminal:
    """Prints lines and a progress bar. Write errors are ignored, so that a closed pipe does not end a run."""

    def __init__(self, stream: Literal["stdout", "stderr"] = "stdout") -> None:
        self._stream, self._shown_at, self._file = stream, time.monotonic(), getattr(sys, stream)
        self._console: Any = None
        self._live: Any = None
        # A script may have replaced the stream with an object that can only write.
        if hasattr(self._file, "isatty") and self._file.isatty():
            from rich.console import Console

            self._console = Console(file=self._file, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str, style: str = "") -> None:
        encoding = (getattr(self._file, "encoding", None) or "utf-8").lower()
        if "utf" not in encoding:
            text = text.replace("×", "x").replace("√", "sqrt")
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        with contextlib.suppress(OSError):
            if self._console:
                self._console.print(text, style=style)
            else:
                print(text, file=getattr(sys, self._stream), flush=True)

    def progress(self, fraction: float | None, text: str) -> None:
        """`fraction` is None if the end is not known."""
        if time.monotonic() - self._shown_at < (0.1 if self._console else _SECONDS_BETWEEN_LINES):
            return
        self._shown_at, text = time.monotonic(), text if fraction is None else f"{min(fraction, 1):4.0%} {text}"
        if not self._console:
            return self.say(text)
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row, width = Table.grid(padding=(0, 1)), min(self._console.width - len(text) - 2, 30)
        bar = [ProgressBar(1, fraction, width=width)] if width > 3 and fraction is not None else []
        row.add_row(*bar, Text(text, no_wrap=True))
        with contextlib.suppress(OSError):
            if self._live is None:
                is_stdout = self._stream == "stdout"  # Otherwise standard output may be a pipe for JSON.
                self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=is_stdout)
                self._live.start()
                self._console.show_cursor()  # Ctrl-Z would leave the shell without one.
            self._live.update(row, refresh=True)

    def close(self) -> None:
        """Remove the progress bar."""
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()
        self._live = None


@contextlib.contextmanager
def quiet(on: bool = True) -> Iterator[None]:
    """Show no progress in this block."""
    token = _QUIET.set(on)
    try:
        yield
    finally:
        _QUIET.reset(token)


def counted(items: Iterable[Item], total: int, label: str = "Scoring") -> Iterator[Item]:
    with progress(label) as report:
        for done, item in enumerate(items, 1):
            yield item
            report(done, total)


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show progress on standard error. Yields a function of (done, total)."""
    started, is_quiet = time.monotonic(), _QUIET.get()

    def report(done: int, total: int | None) -> None:
        if not is_quiet:
            left = duration((time.monotonic() - started) * max((total or 0) / max(done, 1) - 1, 0))
            text = f"{label}: {done:,} of {total:,}, {left} left" if total else f"{label}: {done:,}"
            terminal.progress(done / total if total else None, text)

    with contextlib.closing(Terminal("stderr")) as terminal:
        yield report


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}" if minutes >= 60 else f"{minutes}:{second:02d}"
