"""Telling a folder that is a split, such as `test`, from a drive whose name has that word, such as `test_drive`."""

from __future__ import annotations

import functools
from collections import defaultdict

from lanseg.data.discovery.pairing import is_layout_word
from lanseg.data.discovery.source import Source, folder_of, some_of, split_of, words_of


class FolderSplits:
    """Gives the split of a folder below the source's root, or None."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[str, str | None] = {}
        self._drives: set[str] = set()

    def __call__(self, folder: str) -> str | None:
        if folder not in self._known:
            self._known[folder] = self._decide(folder.split("/"))
        return self._known[folder]

    def notes(self) -> list[str]:
        note = f"Read as drives, not as splits: {some_of(sorted(self._drives))}. Name a split train, val or test."
        return [note] if self._drives else []

    def _decide(self, parts: list[str]) -> str | None:
        named = [(depth, part) for depth, part in enumerate(parts) if split_of(part)][::-1]
        for _, part in named:
            if all(word.isdecimal() or is_layout_word(word) for word in words_of(part)):
                return split_of(part)
        for depth, part in named:  # `val_night` is a split if `train_night` or `train` is beside it.
            if len(self._splits_below["/".join(parts[:depth])]) > 1:
                return split_of(part)
        self._drives.update(part for _, part in named)
        return None

    @functools.cached_property
    def _splits_below(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for folder in set(map(folder_of, self._source.files)):
            parts = folder.split("/")
            for depth, part in enumerate(parts):
                if split := split_of(part):
                    found["/".join(parts[:depth])].add(split)
        return found
