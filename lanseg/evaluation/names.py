"""The names of frames, models and sequences on pages. Pages get shared, so these hold no absolute path."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from lanseg.checkpoint import CHECKPOINT_FILE, leads_outside
from lanseg.data.dataset import Dataset, Sample
from lanseg.models.starter import is_starter
from lanseg.system.names import shortest_tails

_ENDING = re.compile(r"(?:_(?:jpe?g|png)\.rf\.\w+)?\.\w+(?:#\d+)?$")
"""The suffix, with Roboflow's hash before it and the number of a list's repeated row after it."""
# A hash is a word of eight or more hexadecimal digits with a letter among them, but not one such as face0001.
_HASH = r"(?<![a-z\d])(?=\d*[a-f])(?![a-f]+0\d*(?![a-z\d]))[a-f\d]{8,}(?![a-z\d])"
_HASH_OR_NUMBER = re.compile(rf"({_HASH}|\d+)", re.IGNORECASE)
_LONG_NUMBER = 8


def model_names(paths: Sequence[Path]) -> list[str]:
    """Each model's path as typed, if it is inside the working folder. Else the part from its run or file name on."""
    homes = []
    for path in paths:
        home = path.parent if path.name == CHECKPOINT_FILE else path
        home = home.parent if home.name in ("best", "last") or home.parent.name == "checkpoints" else home
        homes.append(home.parent if home.name == "checkpoints" else home)

    def name(path: Path, home: Path, tail: str) -> str:
        if is_starter(path):
            return path.stem
        return (tail / path.relative_to(home)).as_posix() if leads_outside(str(path)) else path.as_posix()

    return list(map(name, paths, homes, shortest_tails(list(map(str, homes)))))


def frame_names(dataset: Dataset, samples: Sequence[Sample]) -> list[str]:
    """Each sample's name. An image that a list names outside the data set gets a shortened path."""
    starts = dataset.prefixes()
    own = [sample.name.removeprefix(starts[sample.set]) for sample in samples]
    folders = [os.path.dirname(sample.image).replace(os.sep, "/") for sample in samples]  # noqa: PTH120 (for speed)
    outside = list({folder for name, folder in zip(own, folders, strict=True) if _starts_at(name, folder)})
    short = dict(zip(outside, shortest_tails(outside), strict=True))
    return [
        f"{starts[sample.set]}{short[folder]}/{name.rpartition('/')[2]}" if folder in short else sample.name
        for sample, name, folder in zip(samples, own, folders, strict=True)
    ]


def _starts_at(name: str, folder: str) -> bool:
    """Whether the name is the folder's absolute path, or a path that starts with `../`."""
    return name.startswith("../") or (os.path.isabs(folder) and name.startswith(f"{folder.lstrip('/')}/"))  # noqa: PTH117


def sequences_of(dataset: Dataset, samples: Sequence[Sample]) -> list[str]:
    """The sequence (clip) of each sample. Frames of one clip are near copies, so they are resampled together.

    A sample's sequence is its group, if its format has them. Else it is its name with * for the frame number: the last
    number that varies among the names of a folder that differ only in numbers.
    """
    names, sequences = frame_names(dataset, samples), [sample.group for sample in samples]
    alike = defaultdict(list)
    for index, (sample, name) in enumerate(zip(samples, names, strict=True)):
        if not sample.group or (name != sample.name and "/" in sample.group):
            folder, slash, file = name.rpartition("/")
            parts = _HASH_OR_NUMBER.split(_ENDING.sub("", file))
            alike[(folder + slash, *parts[::2], *map(_fixed_part, parts[1::2]))].append((index, parts))
    for (folder, *_), members in alike.items():
        first = members[0][1]
        varying = (at for at in range(1, len(first), 2) if any(parts[at] != first[at] for _, parts in members))
        place = max(varying, default=None)
        for index, parts in members:
            sequences[index] = folder + "".join("*" if at == place else part for at, part in enumerate(parts))
    return sequences


def _fixed_part(word: str) -> str:
    """The part of a number that a sequence's frames share: all of a hash, or the start of a timestamp."""
    if not word.isdecimal():
        return word
    return word[: min(len(word) // 2, 6)] if len(word) >= _LONG_NUMBER else ""
