"""The files that `--data` names, and a record of how a format read them."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset, LabelReader, Sample, evenly
from lanseg.data.discovery.pairing import (
    folder_of,
    is_held_out,
    is_image,
    is_layout_word,
    split_of,
    stem_of,
    words_of,
)
from lanseg.media.images import IMAGE_SUFFIXES
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.results import RECORD_FILE, Results
from lanseg.system.text import decode, opening_of

OTHER_FOLDERS = "images that are in no split"
_MANY = 200
OWN_OUTPUT = "files that lanseg wrote"
MAX_FILES = 5_000_000
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir", "lost+found")
_RUN_FILES = (
    {"config.yaml", "val.txt", ".lock"},
    {"config.yaml", "metrics.jsonl"},
    {"config.yaml", "best"},
    {"config.yaml", "last"},
    {"lanseg.json", "model.pdiparams"},
)


class Source:
    """The files of a data set, given as a folder or as one `file` in it.

    A format records here what it skips and decides, and then calls `dataset` to build the result.
    """

    def __init__(self, root: Path, config: DataConfig, file: Path | None = None, files: list[str] | None = None):
        self.root, self.config, self.file = root, config, file
        self.as_given = self
        """The source that the user gave. It differs from this one after `below`."""
        self.notes: list[str] = []
        self.decisions: dict[str, str] = {}
        self.skipped: dict[str, list[str]] = {}
        self._files = files
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._used: set[str] = set()
        self._tails: dict[int, dict[str, list[str]]] = {}
        self._drives: set[str] = set()
        self.split_of_folder = functools.cache(self._split_of_folder)

    @property
    def files(self) -> list[str]:
        """Every file below the root, relative to it, with slashes, sorted. The disk is walked once, if at all."""
        if self._files is None:
            self._files, self.skipped[OWN_OUTPUT] = walk(self._prefix)
        return self._files

    @functools.cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[str]:
        """The files with one of these suffixes, in any letter case."""
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def ending_in(self, parts: Sequence[str]) -> list[str]:
        """The images whose path ends in these parts, in any letter case."""
        if (length := len(parts)) not in self._tails:
            self._tails[length] = defaultdict(list)
            for name in self.images:
                if length and len(own := name.split("/")) >= length:
                    self._tails[length][_as_typed("/".join(own[-length:]))].append(name)
        return self._tails[length].get(_as_typed("/".join(parts)), [])

    def label_files(self, *suffixes: str) -> list[Path]:
        """The given file, or else all files in the folder, shallowest first. Only those with one of these suffixes."""
        if self.file:
            return [self.file] if self.file.name.lower().endswith(suffixes) else []
        return [self.root / name for name in sorted(self.ending(*suffixes), key=lambda name: name.count("/"))]

    def documents(self, *suffixes: str) -> list[Path]:
        """Like `label_files`, but only files that may describe the whole set: near the root, and not one per image."""
        if self.file:
            return self.label_files(*suffixes)
        names = [name for name in self.ending(*suffixes) if name.count("/") <= 3]
        if len(names) > _MANY:
            stems = {stem_of(name) for name in self.images}
            names = [name for name in names if stem_of(name) not in stems]
        return [self.root / name for name in sorted(names, key=lambda name: name.count("/"))]

    def nearest(self, name: str) -> list[Path]:
        """The files with this lower-case name in the root, or else in the folders just below it."""
        if self.file:  # Do not walk the whole folder for a list file.
            return sorted(entry for entry in self.root.iterdir() if entry.name.lower() == name)
        found = self._near_the_top.get(name, [])
        return [self.root / each for each in [each for each in found if "/" not in each] or found]

    @functools.cached_property
    def _near_the_top(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.files:
            if name.count("/") <= 1:
                found[name.rpartition("/")[2].lower()].append(name)
        return found

    def use(self, *files: Path | str) -> str:
        """Mark these files as read, and return their names for a message."""
        self._used.update(names := [str(file).removeprefix(self._prefix).replace(os.sep, "/") for file in files])
        return some_of(names)

    def skip(self, reason: str, names: Sequence[str], advice: str = "") -> None:
        """Count these files as skipped, with a warning if there are any."""
        if names:
            self.skipped.setdefault(reason, []).extend(names)
            self.notes.append(f"{reason[0].upper()}{reason[1:]} are skipped: {some_of(names)}.{advice}")

    def path(self, name: str) -> str:
        return self._prefix + name

    def name(self, path: str | Path) -> str:
        """The inverse of `path`. A file outside the root keeps its whole path."""
        return str(path).removeprefix(self._prefix).replace(os.sep, "/").lstrip("/")

    def below(self, folder: str) -> Source:
        start = f"{folder}/"
        files = [name[len(start) :] for name in self.files if name.startswith(start)]
        inner = Source(self.root / folder, self.config, files=files)
        inner.as_given = self.as_given
        inner.skipped[OWN_OUTPUT] = [name.removeprefix(start) for name in self.skipped.get(OWN_OUTPUT, ())]
        return inner

    def exclusions(self, sample: Sample) -> list[str]:
        """The entries of `data.exclude` that leave this sample out."""
        if not self.config.exclude:
            return []
        paths = sample.name, self.name(sample.label) if sample.label and sample.label.startswith(self._prefix) else ""
        return [entry for entry in self.config.exclude if any(map(_exclusion(entry).search, paths))]

    def _split_of_folder(self, folder: str) -> str | None:
        """A folder's split. `val_night` is a split only beside `train_night` or `train`. Else it is a drive."""
        parts = folder.split("/")
        named = [(depth, part) for depth, part in enumerate(parts) if split_of(part)][::-1]
        for _, part in named:
            if all(word.isdecimal() or is_layout_word(word) for word in words_of(part)):
                return split_of(part)
        for depth, part in named:
            if len(self._splits_below["/".join(parts[:depth])]) > 1:
                return split_of(part)
        self._drives.update(part for _, part in named)
        return None

    @functools.cached_property
    def _splits_below(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for parts in (folder.split("/") for folder in set(map(folder_of, self.files))):
            for depth, part in enumerate(parts):
                if split := split_of(part):
                    found["/".join(parts[:depth])].add(split)
        return found

    def dataset(
        self, format_name: str, classes: Classes, reader: LabelReader, samples: Sequence[Sample], uses: Collection[str]
    ) -> Dataset:
        """Build the data set. `uses` lists which of the keys colors, values and line_width apply to these labels."""
        splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": [], "skip": []}
        has_train = any(sample.named_split == "train" for sample in samples)
        # With no folder named train, frames in no split are the training set, unless their names say held out.
        has_plain = any(not sample.named_split and not self._says_held_out(sample) for sample in samples)
        for sample in samples:
            is_other = not sample.named_split and (has_train or (has_plain and self._says_held_out(sample)))
            splits[(self.config.other_folders or "skip") if is_other else sample.named_split or "train"].append(sample)
        advice = " To use them, set data.other_folders to train, val or test."
        self.skip(OTHER_FOLDERS, [sample.name for sample in splits.pop("skip")], advice)
        if self._drives and not all(sample.named_split for sample in samples):
            drives = some_of(sorted(self._drives))
            self.notes.append(f"Read as drives, not as splits: {drives}. Name a split train, val or test.")
        self._count_unused_files(samples)
        if self.config.classes:
            self.decisions["names"] = "from data.classes"
        unused = [f"data.{key}" for key in ("colors", "values", "line_width") if key not in uses]
        return Dataset(
            self.root,
            format_name,
            classes,
            reader,
            splits["train"],
            splits["val"],
            splits["test"],
            notes=tuple(self.notes),
            decisions=self.decisions,
            skipped={reason: names for reason, names in self.skipped.items() if names},
            unused_keys=dict.fromkeys(unused, f"it does not apply to these {format_name} labels"),
        )

    def _says_held_out(self, sample: Sample) -> bool:
        """Whether the sample's folder, or the file that lists it, has a name such as `holdout`."""
        listing = sample.origin.rpartition(":")[0] or (sample.label if sample.shapes else None) or ""
        return is_held_out(folder_of(sample.name)) or is_held_out(stem_of(self.name(listing)))

    def _count_unused_files(self, samples: Sequence[Sample]) -> None:
        paths = {path for sample in samples for path in (sample.image, sample.label)}
        known = self._used.union(*self.skipped.values())
        rest = [name for name in self._files or () if name not in known and self._prefix + name not in paths]
        self.skipped["images that no sample uses"] = [name for name in rest if is_image(name)]
        self.skipped["files that this format does not read"] = [name for name in rest if not is_image(name)]


def probes(files: Sequence[Path]) -> list[Path]:
    """A sample of files to detect their format from: the first ones, and evenly spaced others."""
    return [*files[:_MANY], *evenly(files[_MANY:], _MANY)]


@functools.cache
def _exclusion(entry: str) -> re.Pattern[str]:
    """The pattern of a `data.exclude` entry. road03 matches `Road03/` and `Label_road03/`, but not `road030/`."""
    text = entry.strip().replace("\\", "/").removeprefix("./").strip("/")
    if re.search(r"[*?]", text):
        return re.compile(f"(?:^|/){fnmatch.translate(text)}|(?:^|/){fnmatch.translate(f'{text}/*')}", re.IGNORECASE)
    return re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" if text else "(?!)", re.IGNORECASE)


def _as_typed(name: str) -> str:
    """A normalised file name. Windows archives leave names in GBK or Windows-1252, and macOS decomposes accents."""
    if name.isascii():
        return name.lower()
    is_raw = any("\udc80" <= letter <= "\udcff" for letter in name)
    return unicodedata.normalize("NFC", (is_raw and decode(os.fsencode(name))) or name).lower()


def walk(prefix: str) -> tuple[list[str], list[str]]:
    """The user's files, and those that lanseg wrote. Both are sorted, and relative to `prefix`, with slashes."""
    files: list[str] = []
    own: set[str] = set()
    pending: list[tuple[str, tuple[str, ...], bool]] = [("", (), False)]
    while pending:
        folder, above, is_own = pending.pop()
        # Data is often symlinked, so follow links, except those that form a cycle.
        if (real := os.path.realpath(prefix + folder)) in above:
            continue
        try:
            with os.scandir(prefix + folder) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
        except OSError as error:
            raise LansegError(f"Cannot list {prefix + folder}: {error.strerror}.") from None
        is_own = is_own or _is_own(prefix + folder, is_folder)
        if RECORD_FILE in is_folder:
            own.update(folder + name for name in Results(Path(prefix + folder)).names())
        for name in is_folder:
            if name.startswith(_HIDDEN_PREFIXES):
                continue
            if is_folder[name]:
                pending.append((f"{folder}{name}/", (*above, real), is_own))
            else:
                (own.add if is_own else files.append)(folder + name)
        if len(files) > MAX_FILES:
            raise LansegError(f"{prefix} holds more than {MAX_FILES:,} files. Name the data set's own folder.")
    return sorted(name for name in files if name not in own), sorted(own)


def _is_own(folder: str, names: Collection[str]) -> bool:
    """Whether the folder is a lanseg run or export. Other trainers also write a config.yaml and a log."""
    if not is_run_or_export(names):
        return False
    return "config.yaml" not in names or bool(re.search(r"(?m)^geometry:", opening_of(Path(folder, "config.yaml"))))


def is_run_or_export(entries: Collection[str]) -> bool:
    """Whether these entries look like a run or an export. A copied run may lack its hidden files or its log."""
    return any(all(name in entries for name in marks) for marks in _RUN_FILES)
