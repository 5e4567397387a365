"""What a format is given, and what it provides. A new format is one module, and a line in the table in __init__."""

from __future__ import annotations

import fnmatch
import functools
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.reader.dataset import Dataset, LabelReader, Sample
from lanseg.reader.images import IMAGE_SUFFIXES
from lanseg.system.errors import LansegError
from lanseg.system.text import MAX_TEXT_BYTES, read_text

MAX_FILES = 5_000_000
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)|\d+|[^\W\da-zA-Z_]+")
_LITTER = (".", "__MACOSX", "@eaDir")


class Format(Protocol):
    """A module with these three names."""

    LAYOUT: str
    """One line that shows the layout, for the error when nothing is recognised."""

    def detect(self, source: Source) -> bool:
        """Quick, and quiet about files of other formats."""

    def read(self, source: Source) -> Dataset:
        """The splits as the data gives them. `open_dataset` then excludes, makes a split and sets flip pairs.

        What is wrong with one sample is left for its label reader to raise, so that all are reported together.
        """


class Source:
    """What `--data` names: a folder, or a `file` and the folder that it is in."""

    def __init__(self, root: Path, config: DataConfig, file: Path | None = None, files: list[str] | None = None):
        self.root, self.config, self.file = root, config, file
        self._files = files
        self._prefix = os.path.join(root, "")  # noqa: PTH118

    @property
    def files(self) -> list[str]:
        """Every file below the root, relative to it, with slashes, sorted. The disk is walked once, if at all."""
        if self._files is None:
            self._files = _walk(self._prefix)
        return self._files

    @functools.cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[str]:
        """The files that end so, in any letter case."""
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def documents(self, *suffixes: str) -> list[Path]:
        """The file that was named, or else those near the top of the folder, if they end so."""
        if self.file:
            return [self.file] if self.file.name.lower().endswith(suffixes) else []
        names = [name for name in self.ending(*suffixes) if name.count("/") <= 3]
        if len(names) > 200:  # A file beside each image is a label, not a document.
            stems = {stem_of(name) for name in self.images}
            names = [name for name in names if stem_of(name) not in stems]
        return [self.root / name for name in sorted(names, key=lambda name: name.count("/"))[:200]]

    def nearest(self, names: Sequence[str]) -> Path | None:
        """A file with one of these lower-case names, in the root or a folder just below it."""
        if self.file:  # Not worth a walk through everything below a list.
            found = sorted(entry.name for entry in self.root.iterdir() if entry.name.lower() in names)
        else:
            found = [name for name in self.ending(*names) if name.lower().split("/", 1)[-1] in names]
        return self.root / min(found, key=lambda name: name.count("/")) if found else None

    def path(self, name: str) -> str:
        return self._prefix + name

    def name(self, path: str | Path) -> str:
        """The inverse of `path`. A file outside the root keeps its whole path."""
        return str(path).removeprefix(self._prefix).replace(os.sep, "/").lstrip("/")

    def below(self, folder: str) -> Source:
        start = f"{folder}/"
        files = [name[len(start) :] for name in self.files if name.startswith(start)]
        return Source(self.root / folder, self.config, files=files)

    def exclusions(self, sample: Sample) -> list[str]:
        """The entries of `data.exclude` that leave this sample out."""
        if not self.config.exclude:
            return []
        paths = sample.name, self.name(sample.label) if sample.label and sample.label.startswith(self._prefix) else ""
        return [entry for entry in self.config.exclude if any(map(_exclusion(entry).search, paths))]

    def dataset(
        self,
        format_name: str,
        classes: Classes,
        read_label: LabelReader,
        samples: Iterable[tuple[str | None, Sample]],
        notes: Sequence[str] = (),
    ) -> Dataset:
        """`samples` are (split, sample). Those with no split are for training."""
        splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
        for split, sample in samples:
            splits[split or "train"].append(sample)
        return Dataset(self.root, format_name, classes, read_label, **splits, notes=tuple(notes))


def words_of(name: str) -> list[str]:
    """`JPEGImages_train2017` gives jpeg, images, train, 2017."""
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(maxsize=4096)
def split_of(path: str) -> str | None:
    """The split that the innermost part of a relative path names: train, val, test or None."""
    for part in reversed(path.split("/")):
        if named := {SPLIT_WORDS[word] for word in words_of(part) if word in SPLIT_WORDS}:
            return named.pop() if len(named) == 1 else None
    return None


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """The file's name, without folder or suffix, in lower case."""
    return name.rpartition("/")[2].rsplit(".", 1)[0].lower()


def some_of(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def read_json(file: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    try:
        return json.loads(read_text(file, max_bytes))
    except (ValueError, RecursionError) as error:
        raise LansegError(f"{file} is not valid JSON: {error}. Export it again.") from None


@functools.cache
def _exclusion(entry: str) -> re.Pattern[str]:
    """Whole words only: road03 matches `Road03/` and `Label_road03/`, but not `road030/`."""
    text = entry.strip().replace("\\", "/").removeprefix("./").strip("/")
    if re.search(r"[*?]", text):
        return re.compile(f"(?:^|/){fnmatch.translate(text)}|(?:^|/){fnmatch.translate(f'{text}/*')}", re.IGNORECASE)
    return re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" if text else "(?!)", re.IGNORECASE)


def _walk(prefix: str) -> list[str]:
    files: list[str] = []
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        folder, above = pending.pop()
        # Data is often linked into place, so links are followed, except in a circle.
        if (real := os.path.realpath(prefix + folder)) in above:
            continue
        try:
            with os.scandir(prefix + folder) as entries:
                for entry in entries:
                    if entry.name.startswith(_LITTER) or entry.name == "lost+found":
                        continue
                    if entry.is_dir():
                        pending.append((f"{folder}{entry.name}/", (*above, real)))
                    else:
                        files.append(folder + entry.name)
        except OSError as error:
            raise LansegError(f"Cannot list {prefix + folder}: {error.strerror}.") from None
        if len(files) > MAX_FILES:
            raise LansegError(f"{prefix} holds more than {MAX_FILES:,} files. Name the data set's own folder.")
    return sorted(files)
