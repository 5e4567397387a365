"""Listing the files below a folder, apart from those that lanseg wrote, which are never data."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from lanseg.system.errors import LansegError
from lanseg.system.results import RECORD_FILE, Results, results_in
from lanseg.system.text import opening_of

MAX_FILES = 5_000_000

_LITTER = (".", "__MACOSX", "@eaDir", "lost+found")

_MARKS = (
    {"config.yaml", "val.txt", ".lock"},
    {"config.yaml", "metrics.jsonl"},
    {"config.yaml", "best"},
    {"config.yaml", "last"},
    {"lanseg.json", "model.pdiparams"},
)


def walk(prefix: str) -> tuple[list[str], list[str]]:
    """The user's files, and those that lanseg wrote. Both are sorted, and relative to `prefix`, with slashes."""
    files: list[str] = []
    own: set[str] = set()
    pending: list[tuple[str, tuple[str, ...], bool]] = [("", (), False)]
    while pending:
        folder, above, is_own = pending.pop()
        # Data is often linked into place, so links are followed, except in a circle.
        if (real := os.path.realpath(prefix + folder)) in above:
            continue
        try:
            with os.scandir(prefix + folder) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
        except OSError as error:
            raise LansegError(f"Cannot list {prefix + folder}: {error.strerror}.") from None
        is_own = is_own or _is_own(prefix + folder, is_folder)
        if RECORD_FILE in is_folder or "lanes" in is_folder:
            results = (file for name in is_folder for file in results_in(Path(prefix + folder, name)))
            own.update(file.relative_to(prefix).as_posix() for file in results)
        if RECORD_FILE in is_folder:  # The pages and tables of `eval --out` and `compare --out`.
            pages = [Path(prefix + folder, name) for name in is_folder if name.endswith((".csv", ".html"))]
            own.update(folder + page.name for page in filter(Results(Path(prefix + folder)).proves, pages))
        for name in is_folder:
            if name.startswith(_LITTER):
                continue
            if is_folder[name]:
                pending.append((f"{folder}{name}/", (*above, real), is_own))
            else:
                (own.add if is_own else files.append)(folder + name)
        if len(files) > MAX_FILES:
            raise LansegError(f"{prefix} holds more than {MAX_FILES:,} files. Name the data set's own folder.")
    return sorted(name for name in files if name not in own), sorted(own)


def _is_own(folder: str, names: Collection[str]) -> bool:
    """Other trainers leave a config.yaml and a log too, sometimes beside the data."""
    if not is_run_or_export(names):
        return False
    return "config.yaml" not in names or bool(re.search(r"(?m)^geometry:", opening_of(Path(folder, "config.yaml"))))


def is_run_or_export(entries: Collection[str]) -> bool:
    """Whether a folder is one, by the names in it. A copy of a run may have lost its hidden files or its log."""
    return any(all(name in entries for name in marks) for marks in _MARKS)
