"""The errors that a user sees as one message, with no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class LansegError(Exception):
    """A mistake that the user can fix. The message names the file, the cause and the fix."""

    exit_status = 2


class TrainingError(LansegError):
    """A run that started and could not finish."""

    exit_status = 1


def unknown_name(kind: str, name: str, known: Iterable[str]) -> LansegError:
    """The error for a misspelt choice, with the nearest one and the whole list."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return LansegError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
