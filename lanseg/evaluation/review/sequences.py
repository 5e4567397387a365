"""Frames of one clip are near copies, so they are grouped, and resampled, together."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lanseg.data.dataset import Sample

_ENDING = re.compile(r"(?:_(?:jpe?g|png)\.rf\.\w+)?\.\w+(?:#\d+)?$")
"""The suffix, with Roboflow's hash before it and the number of a list's repeated row after it."""


def sequences_of(samples: Sequence[Sample]) -> list[str]:
    """Each sample's group, if its format has them. Else its name with * for the frame number.

    That is the last number that varies among the names of a folder that differ only in numbers.
    """
    names = [sample.group for sample in samples]
    alike = defaultdict(list)
    for index, sample in enumerate(samples):
        if not sample.group:
            folder, slash, file = sample.name.rpartition("/")
            parts = re.split(r"(\d+)", _ENDING.sub("", file))
            alike[(folder + slash, *parts[::2])].append((index, parts))
    for (folder, *_), members in alike.items():
        first = members[0][1]
        numbers = range(1, len(first), 2)
        varying = [place for place in numbers if any(parts[place] != first[place] for _, parts in members)]
        place = max(varying or numbers, default=None)
        for index, parts in members:
            names[index] = folder + "".join("*" if at == place else part for at, part in enumerate(parts))
    return names


def summed(groups: Sequence[str], values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct groups, and the sum of each one's rows of `values`."""
    numbers: dict[str, int] = {}
    members = [numbers.setdefault(group, len(numbers)) for group in groups]
    sums = np.zeros((len(numbers), *values.shape[1:]), values.dtype)
    np.add.at(sums, members, values)
    return list(numbers), sums
