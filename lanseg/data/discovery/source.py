"""What a format is given, and what it provides. A new format is one module, and a line in the table in __init__."""

from __future__ import annotations

import fnmatch
import functools
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import yaml

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset, LabelReader, Sample
from lanseg.data.discovery.walk import walk
from lanseg.media.images import IMAGE_SUFFIXES
from lanseg.system.errors import LansegError, quoted
from lanseg.system.text import MAX_TEXT_BYTES, decode, read_text

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)|\d+|[^\W\da-zA-Z_]+")
OTHER_FOLDERS = "images that are in no split"
_HELD_OUT = re.compile(r"(?:^|_)(?:h[oe]ld_?out|eval|evaluation|unseen)(?:_|$)|^dev$")
_MANY = 200
_OWN_OUTPUT = "files that lanseg wrote"


class Format(Protocol):
    """A module with these three names."""

    LAYOUT: str
    """One line that shows the layout, for the error when nothing is recognised."""

    def detect(self, source: Source) -> bool:
        """Quick, and quiet about files of other formats."""

    def read(self, source: Source) -> Dataset:
        """The splits as the data gives them. `open_dataset` then applies the settings that all formats share.

        What is wrong with one sample is left for its label reader to raise, so that all are reported together.
        """


class Source:
    """What `--data` names: a folder, or a `file` and the folder that it is in. It keeps track of what was used."""

    def __init__(self, root: Path, config: DataConfig, file: Path | None = None, files: list[str] | None = None):
        self.root, self.config, self.file = root, config, file
        self.as_given = self
        """The folder that the user named, if this is one below it."""
        self._files = files
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._skipped: dict[str, list[str]] = {}
        self._used: set[str] = set()
        self._tails: dict[int, dict[str, list[str]]] = {}

    @property
    def files(self) -> list[str]:
        """Every file below the root, relative to it, with slashes, sorted. The disk is walked once, if at all."""
        if self._files is None:
            self._files, own = walk(self._prefix)
            self.leave_out(_OWN_OUTPUT, own)
        return self._files

    @property
    def own_output(self) -> list[str]:
        """What lanseg wrote below the root, which `files` lacks."""
        return self._skipped.get(_OWN_OUTPUT, [])

    @functools.cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[str]:
        """The files that end so, in any letter case."""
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
        """The file that was named, or else every file in the folder, the highest first, if they end so."""
        if self.file:
            return [self.file] if self.file.name.lower().endswith(suffixes) else []
        return [self.root / name for name in sorted(self.ending(*suffixes), key=lambda name: name.count("/"))]

    def documents(self, *suffixes: str) -> list[Path]:
        """As `label_files`, but only those that may describe the data: near the top, and not one for each image."""
        if self.file:
            return self.label_files(*suffixes)
        names = [name for name in self.ending(*suffixes) if name.count("/") <= 3]
        if len(names) > _MANY:
            stems = {stem_of(name) for name in self.images}
            names = [name for name in names if stem_of(name) not in stems]
        return [self.root / name for name in sorted(names, key=lambda name: name.count("/"))]

    def nearest(self, name: str) -> list[Path]:
        """The files with this lower-case name in the root, or else in the folders just below it."""
        if self.file:  # Not worth a walk through everything below a list.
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
        """Count these files as read, and name them for a message."""
        self._used.update(names := [str(file).removeprefix(self._prefix).replace(os.sep, "/") for file in files])
        return some_of(names)

    def leave_out(self, reason: str, names: Sequence[str]) -> list[str]:
        """Count these files as skipped. Returns a note that says so, if there are any."""
        if not names:
            return []
        self._skipped.setdefault(reason, []).extend(names)
        return [f"{reason[0].upper()}{reason[1:]} are skipped: {some_of(names)}."]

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
        inner.leave_out(_OWN_OUTPUT, [name.removeprefix(start) for name in self.own_output])
        return inner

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
        *,
        unused: Mapping[str, str],
        **decisions: str,
    ) -> Dataset:
        """`samples` are (split, sample), where None is no split. The rest is as `Dataset` describes."""
        splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": [], "skip": []}
        samples = list(samples)
        has_train = any(split == "train" for split, _ in samples)
        # With no folder named train, the frames in no split are the training set, unless they say that they are not.
        has_plain = any(not split and not self._says_held_out(sample) for split, sample in samples)
        for split, sample in samples:
            is_other = not split and (has_train or (has_plain and self._says_held_out(sample)))
            splits[(self.config.other_folders or "skip") if is_other else split or "train"].append(sample)
        if said := self.leave_out(OTHER_FOLDERS, [sample.name for sample in splits["skip"]]):
            notes = [*notes, f"{said[0]} To use them, set data.other_folders to train, val or test."]
        self._leave_out_the_rest([sample for split in splits.values() for sample in split])
        return Dataset(
            self.root,
            format_name,
            classes,
            read_label,
            splits["train"],
            splits["val"],
            splits["test"],
            notes=tuple(notes),
            decisions=decisions,
            skipped=self._skipped,
            unused_keys=unused,
        )

    def _says_held_out(self, sample: Sample) -> bool:
        """By its folder, or by the name of the file that lists it."""
        listing = sample.origin.rpartition(":")[0] or (sample.label if sample.shapes else None) or ""
        return is_held_out(folder_of(sample.name)) or is_held_out(stem_of(self.name(listing)))

    def _leave_out_the_rest(self, samples: Sequence[Sample]) -> None:
        if self._files is None:
            return
        paths = {path for sample in samples for path in (sample.image, sample.label)}
        known = self._used.union(*self._skipped.values())
        rest = [name for name in self._files if name not in known and self._prefix + name not in paths]
        self.leave_out("pictures that no sample uses", [name for name in rest if is_picture(name)])
        self.leave_out("files that this format does not read", [name for name in rest if not is_picture(name)])


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def probes(files: Sequence[Path]) -> list[Path]:
    """Enough of many files to recognise their format by: the first, and some from all over."""
    return [*files[:_MANY], *files[_MANY :: len(files) // _MANY + 1]]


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


@functools.lru_cache(maxsize=4096)
def is_held_out(path: str) -> bool:
    """Whether a part of it, such as `holdout` or `eval_set`, says that it is not for training, but names no split."""
    return any(_HELD_OUT.search("_".join(words_of(part))) for part in path.split("/"))


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """The file's name, without folder or suffix, in lower case."""
    return name.rpartition("/")[2].rsplit(".", 1)[0].lower()


def some_of(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def as_setting(key: str, value: object) -> str:
    """The flag that gives a key this value, ready to paste."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=10**6)
    return quoted("--set", f"{key}={text.strip()[1:-1]}")


def natural_order(name: str) -> str:
    """A key by which frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def read_json(file: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    try:
        return json.loads(read_text(file, max_bytes))
    except (ValueError, RecursionError) as error:
        raise LansegError(f"{file} is not valid JSON: {error}. Export it again.") from None


def read_yaml(file: Path, max_bytes: int) -> Any:
    """Every value is left as text, so that a class may be called `no` or `010`."""
    try:
        return yaml.load(read_text(file, max_bytes).expandtabs(4), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LansegError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None


@functools.cache
def _exclusion(entry: str) -> re.Pattern[str]:
    """Whole words only: road03 matches `Road03/` and `Label_road03/`, but not `road030/`."""
    text = entry.strip().replace("\\", "/").removeprefix("./").strip("/")
    if re.search(r"[*?]", text):
        return re.compile(f"(?:^|/){fnmatch.translate(text)}|(?:^|/){fnmatch.translate(f'{text}/*')}", re.IGNORECASE)
    return re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])" if text else "(?!)", re.IGNORECASE)


def _as_typed(name: str) -> str:
    """An archive from Windows leaves names in GBK or Windows-1252, and macOS spells accents apart."""
    if name.isascii():
        return name.lower()
    is_raw = any("\udc80" <= letter <= "\udcff" for letter in name)
    return unicodedata.normalize("NFC", (is_raw and decode(os.fsencode(name))) or name).lower()
