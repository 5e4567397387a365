"""A process's start and end: starting another Python, tuning the allocator, and ending quietly on a signal."""

from __future__ import annotations

import contextlib
import ctypes
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def python_command(function: str, *arguments: str) -> list[str]:
    """The command that calls `module:function` in a new Python, which finds this lanseg and the user's own modules.

    `multiprocessing` would run the caller's script again, or fork a process in which CUDA has started.
    """
    home = Path(__file__).parents[2]
    clone = [] if home.name in ("site-packages", "dist-packages") else [str(home)]
    # The working folder and the caller's own folders come last, so that no file there shadows a library.
    path = f"{clone!r} + list(filter(None, sys.path)) + {['', *map(str, sys.path)]!r}"
    script = f"import sys; sys.path[:] = {path}; import pkgutil; pkgutil.resolve_name({function!r})(*sys.argv[1:])"
    return [sys.executable, "-c", script, *arguments]


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP. It is a KeyboardInterrupt, so the clean-up for Ctrl-C also runs for it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.exit_status = 128 + number


@contextlib.contextmanager
def terminating_quietly() -> Iterator[None]:
    """In this block, SIGTERM and SIGHUP raise Terminated. One that is ignored, as under `nohup`, stays so."""
    with contextlib.ExitStack() as stack:
        for number in _handled_here():
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, _terminate))
        yield


def restore_signal_handlers() -> None:
    """Call after importing Paddle, which installs a C++ handler that prints a stack trace on SIGTERM."""
    for number in _handled_here():
        if (handler := signal.getsignal(number)) is not None:
            signal.signal(number, handler)


def _handled_here() -> list[signal.Signals]:
    return _ENDINGS if threading.current_thread() is threading.main_thread() else []


def _terminate(number: int, _: object) -> NoReturn:
    # `timeout` and schedulers may signal both the process and its group. The second must not cut the clean-up short.
    signal.signal(number, lambda *_: None)
    raise Terminated(number)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system. The page faults would slow a small network.

    It changes the whole process, so the commands call it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
