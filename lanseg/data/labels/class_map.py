"""`data.class_map`: a data set's own classes, matched by name to those of a run."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, LabelReader, LineReader, Lines, Sample
from lanseg.data.discovery.source import as_setting
from lanseg.data.labels.class_names import are_made_up, folded, is_background, is_ignore, make_classes, with_lines
from lanseg.system.errors import LansegError, quoted, unknown_name


@dataclass(frozen=True)
class _Renumbered:
    read: LabelReader
    numbers: tuple[int, ...]

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self.numbers)] = self.numbers
        return cv2.LUT(self.read(sample, frame), table)


@dataclass(frozen=True)
class _RenumberedLines(_Renumbered):
    def lines(self, sample: Sample) -> Lines | None:
        assert isinstance(self.read, LineReader)
        if (lines := self.read.lines(sample)) is None:
            return None
        numbers = dict(enumerate(self.numbers))
        return [(numbers.get(number, IGNORE), points) for number, points in lines]


def renumbered(dataset: Dataset, classes: Classes, numbers: Sequence[int]) -> Dataset:
    """`numbers` says which of `classes`, or IGNORE, each of the data's own becomes."""
    read = dataset.read_label
    if list(numbers) != list(range(len(numbers))):
        read = (_RenumberedLines if isinstance(read, LineReader) else _Renumbered)(read, tuple(numbers))
    return dataclasses.replace(dataset, classes=classes, read_label=read)


def map_classes(
    dataset: Dataset, class_map: Mapping[str, str], wanted: Classes | None, key: str, *, is_declared: bool
) -> Dataset:
    """Rename the classes by `class_map`, which is the setting `key`, and number them as `wanted` has those names.

    Only classes that the user has declared can merge all markings, or give names to numbered classes.
    """
    own = dataset.classes.names[1:]
    if strays := [name for name in class_map if folded(name) not in map(folded, own)]:
        raise LansegError(f"{key}, for {dataset.root}: {unknown_name('class', strays[0], own)}")
    renames = {folded(old): new for old, new in class_map.items()}
    names = [renames.get(folded(name), name) for name in own]
    if wanted is None:
        kept = {folded(name): name for name in names if not (is_background(name) or is_ignore(name))}
        wanted = make_classes([dataset.classes.names[0], *kept.values()], key)
    if is_declared and len(wanted) == 2:
        names = [new if folded(old) in renames else wanted.names[1] for old, new in zip(own, names, strict=True)]
    elif is_declared and not renames and len(wanted) == len(dataset.classes) and are_made_up(dataset.classes.names):
        names = names if set(names) == set(wanted.names[1:]) else list(wanted.names[1:])
    numbers = [_number(name, wanted) for name in names]
    if None in numbers:
        raise mismatch(dataset, class_map, wanted, key)
    if wanted.names == dataset.classes.names:
        wanted = dataset.classes  # A public set knows its colors and kinds.
    # A line stays one under a new name, unless lanseg only assumed that numbered masks show lanes.
    is_assumed = are_made_up(dataset.classes.names) and not isinstance(dataset.read_label, LineReader)
    lines = [number or 0 for number, kind in zip(numbers, dataset.classes.kinds[1:], strict=True) if kind != "other"]
    wanted = wanted if is_assumed else with_lines(wanted, lines)
    result = renumbered(dataset, wanted, [0, *(number or 0 for number in numbers)])
    if moved := [f"{old} as {new}" for old, new in zip(own, names, strict=True) if folded(old) != folded(new)]:
        said = f"{dataset.decisions.get('names', 'its own')}; read with {', '.join(moved)}"
        result = dataclasses.replace(result, decisions={**dataset.decisions, "names": said})
    return result


def mismatch(dataset: Dataset, class_map: Mapping[str, str], wanted: Classes, key: str) -> LansegError:
    return LansegError(
        f"{map_to_write(dataset, class_map, wanted, key)}\n"
        f"Or merge all markings into one class:\n  --set {quoted('data.classes=[background,lane]')}\n"
        "Or keep them all, by listing the classes of every set in data.classes."
    )


def map_to_write(dataset: Dataset, class_map: Mapping[str, str], wanted: Classes, key: str) -> str:
    renames = {folded(old): new for old, new in class_map.items()}
    guesses = {name: renames.get(folded(name), name) for name in dataset.classes.names[1:]}
    for name in [name for name, new in guesses.items() if _number(new, wanted) is None]:
        free = [each for each in wanted.names[1:] if folded(each) not in map(folded, guesses.values())]
        choices = free or list(wanted.names[1:])
        guesses[name] = [*difflib.get_close_matches(name, choices, 1), choices[0]][0]
    changed = {name: new for name, new in guesses.items() if new != name}
    return (
        f"The classes of {dataset.root} ({', '.join(guesses)}) do not match the run's "
        f"({', '.join(wanted.names[1:])}). Say what each becomes: one of the run's, background or ignore. "
        f"These are guesses to correct:\n  {as_setting(key, changed)}"
    )


def _number(name: str, wanted: Classes) -> int | None:
    names = list(map(folded, wanted.names))
    if folded(name) in names:
        return names.index(folded(name))
    return 0 if is_background(name) else IGNORE if is_ignore(name) else None
