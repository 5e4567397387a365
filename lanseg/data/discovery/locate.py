"""Finds the files that a label file or a list names, and the files of its other splits."""

from __future__ import annotations

import os
import re
from pathlib import Path

from lanseg.data.discovery.pairing import SPLIT_WORDS, split_of, words_of
from lanseg.data.discovery.source import Source

_LONG_TAIL = 4  # parts of a path, enough to tell one sequence's frame from another's
_DEEPEST = 16


class Locator:
    """Resolves the paths that a file in `folder` lists: relative to it, to a parent, or by their last parts."""

    def __init__(self, source: Source, folder: Path):
        self._source = source
        self._bases = list(dict.fromkeys(str(base) for base in (folder, source.root, *list(folder.parents)[:2])))
        self._folders: dict[str, list[str]] = {}
        self._found: dict[str, str] = {}

    def __call__(self, written: str) -> str:
        """The file's path, or where it ought to be if it is missing."""
        if written not in self._found:
            self._found[written] = self._search(written.replace("\\", "/"))
        return self._found[written]

    def _search(self, written: str) -> str:
        folder, slash, name = written.rpartition("/")
        if folder + slash not in self._folders:
            self._folders[folder + slash] = self._places(folder + slash)
        guesses = [place + name for place in self._folders[folder + slash]]
        if found := next(filter(os.path.isfile, guesses), None) or self._anywhere(written):
            return found
        return guesses[0] if guesses else os.path.join(self._bases[0], written)  # noqa: PTH118

    def _places(self, folder: str) -> list[str]:
        """The existing folders that match the longest suffix of `folder`. A shorter match could be another sequence."""
        is_absolute = bool(re.match(r"/|[A-Za-z]:/", folder))
        if is_absolute and folder != "/" and os.path.isdir(folder):  # noqa: PTH112
            return [os.path.normpath(folder) + os.sep]
        parts = [part for part in folder.split("/") if part]
        for start in range(len(parts) + (is_absolute or not parts)):
            places = [os.path.normpath("/".join([base, *parts[start:]])) + os.sep for base in self._bases]
            if existing := list(filter(os.path.isdir, places)):
                return existing
        return []

    def _anywhere(self, written: str) -> str | None:
        """The one file below the root whose path ends as this one does, in any letter case."""
        parts = [part for part in written.split("/") if part not in ("", ".", "..")]
        for length in range(min(len(parts), _DEEPEST), min(len(parts), _LONG_TAIL) - 1, -1):
            if matches := self._source.ending_in(parts[-length:]):
                return self._source.path(matches[0]) if len(matches) == 1 else None
        return None


def with_siblings(file: Path) -> list[tuple[str | None, Path]]:
    """A file and its counterparts for the other splits, such as train.json and val.json, each with its split."""

    def pattern(path: Path) -> list[str]:
        return ["" if word in SPLIT_WORDS else word for word in words_of(path.name)]

    if not (own := split_of(file.name)):
        return [(None, file)]
    others = [
        (split_of(other.name), other) for other in sorted(file.parent.iterdir()) if pattern(other) == pattern(file)
    ]
    return [(own, file), *((split, other) for split, other in others if split != own and other.is_file())]


def files_with_siblings(source: Source, *suffixes: str) -> list[Path]:
    """Like `Source.label_files`, but a given `train.json` also adds its `val.json`."""
    files = source.label_files(*suffixes)
    return [file for _, file in with_siblings(source.file)] if files and source.file else files
