"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_SECONDS_BETWEEN_LINES = 10
_QUIET = contextvars.ContextVar("quiet", default=False)

Item = TypeVar("Item")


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
    """Yields a function that takes how many are done, and of how many."""
    if _QUIET.get():
        yield lambda done, total: None
        return
    if not sys.stderr.isatty():
        last = time.monotonic()

        def report(done: int, total: int | None) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                print(f"{label}: {done:,}{f' of {total:,}' if total else ''}", file=sys.stderr)

        yield report
        return

    from rich import progress as bars
    from rich.console import Console

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    ]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{second:02d}" if minutes >= 60 else f"{minutes}:{second:02d}"
