"""The errors and warnings that a user sees as one message, with no traceback."""

from __future__ import annotations

import contextlib
import difflib
import errno
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_FIXES = {
    errno.ENOSPC: "The disk is full: free some space, or write to another disk.",
    errno.EDQUOT: "Your disk quota is used up: free some space, or write to another disk.",
    errno.EFBIG: "Raise the limit on a file's size (`ulimit -f unlimited`), or write to a disk that takes large files.",
    errno.EROFS: "Write to another disk.",
    errno.EACCES: "Change its permissions, or choose another place.",
    errno.EMFILE: "Raise the limit on open files with `ulimit -n`.",
}
_OUT_OF_MEMORY = re.compile(
    r"out of memory|ResourceExhausted|bad_alloc|fail to alloc|insufficient memory|ALLOC_FAILED", re.IGNORECASE
)


class LansegError(Exception):
    """A mistake in the input, or a run that could not finish. The message says what is wrong, and what to do."""

    exit_status = 2
    label = "error: "
    """What the command line prints before the message."""


class TrainingError(LansegError):
    """A run that started and could not finish."""

    exit_status = 1


class Interrupted(TrainingError):
    """A signal ended the run. That is what the user asked for, so it is not shown as an error."""

    label = ""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def unknown_name(kind: str, name: str, known: Iterable[str]) -> LansegError:
    """The error for a misspelt choice, with the nearest one and the whole list."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return LansegError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def explain_os_error(error: OSError, place: object = None) -> str:
    """A message with the file, the cause and the fix. `place` is named if the error names no file."""
    file = error.filename or place
    cause = (error.strerror or str(error)).rstrip(".")
    sentence = f"{file}: {cause}." if file else f"{cause}."
    return f"{sentence} {_FIXES[error.errno]}" if error.errno in _FIXES else sentence


def summary_of(error: BaseException) -> str:
    """The error on one line, without Paddle's C++ stack. A long one keeps its start and end, which name the cause."""
    cause = " ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- ")
    return f"{type(error).__name__}: {cause if len(cause) < 1600 else f'{cause[:1000]} ... {cause[-500:]}'}"


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextlib.contextmanager
def advice_on_memory(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(f"Memory ran out {doing}. {advice}") from None


def warn_no_effect(setting: str, reason: str) -> None:
    print(f"warning: {setting} has no effect: {reason}.", file=sys.stderr)


def quoted(*words: object) -> str:
    """Join words into a command that can be pasted into this system's shell."""
    texts = [_plain_word(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def command(name: str, *words: object) -> str:
    """A lanseg command to print, in the form that the user typed: `lanseg NAME` or `python tools/NAME.py`."""
    script = Path(sys.argv[0] if sys.argv else "")
    is_tool = script.parent.name == "tools" and script.with_name("install.py").is_file()
    return quoted(*(["python", script.with_name(f"{name}.py")] if is_tool else ["lanseg", name]), *words)


def _plain_word(word: object) -> str:
    text = str(word)
    looks_like_a_flag = isinstance(word, os.PathLike) and text.startswith("-")
    return f"{os.curdir}{os.sep}{text}" if looks_like_a_flag else text
