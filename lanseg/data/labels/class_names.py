"""Class names, and how `data.classes` and `data.class_map` change the data's classes."""

from __future__ import annotations

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from pydantic import ValidationError

from lanseg.classes import IGNORE, Classes, kind_by_name, may_be_background
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.request import as_setting
from lanseg.data.dataset import Dataset, LabelReader, LineReader, Lines, Sample, read_lines
from lanseg.data.discovery.source import Source
from lanseg.data.labels.masks import UNKNOWN
from lanseg.data.labels.schemes import SCHEMES, Scheme
from lanseg.system.errors import LansegError, quoted, unknown_name

BINARY = ("background", "lane")


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() in ("background", "bg", "back ground", "back_ground", "背景")


def is_ignore(name: str) -> bool:
    return name.strip("_ ").lower() in ("ignore", "ignored", "忽略")


def make_classes(names: Sequence[str], origin: object, **known: Any) -> Classes:
    """Validate the names and build the classes. `origin` is the file or key that an error names."""
    if len(names) < 2:
        raise LansegError(
            f"{origin} gives {len(names)} class. The background is a class too, so there are at least two: "
            "list it first, as in [background, lane]."
        )
    if len(names) > UNKNOWN:
        raise LansegError(f"{origin} gives {len(names):,} classes, over the limit of {UNKNOWN}. Merge some.")
    if not all(names):
        raise LansegError(f"{origin} has a class with no name. Give each one a name.")
    try:
        return Classes.from_names(names, **known)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise LansegError(f"{origin}: {cause}, in {', '.join(names)}.") from None


def declared_scheme(config: DataConfig) -> Scheme | None:
    return SCHEMES.get(config.classes.strip().lower()) if isinstance(config.classes, str) else None


def declared_classes(config: DataConfig) -> Classes | None:
    """The names in `data.classes`, the background's first."""
    if (names := config.classes) is None:
        return None
    if declared_scheme(config):
        raise LansegError(f"data.classes: {names} is for masks of ApolloScape ids. For this data, list the names.")
    if isinstance(names, str):
        if "," not in names:
            raise LansegError(
                f"data.classes: {unknown_name('scheme', names, SCHEMES)} "
                "Or list the names; the background is a class, and comes first: [background, lane]."
            )
        names = names.split(",")
    classes = make_classes([name.strip() for name in names], "data.classes")
    if any(map(is_background, classes.names[1:])):
        raise LansegError(f"data.classes: the background must come first, in {', '.join(classes.names)}.")
    first = classes.names[0]
    if kind_by_name(first) and not (is_background(first) or may_be_background(first) or config.first_is_background):
        raise LansegError(
            f"data.classes starts with {first}, which would become the background. List the background first, or say "
            f"that {first} is the background:\n  {as_setting('data.classes', ['background', *classes.names])}\n"
            f"  {as_setting('data.first_is_background', True)}"
        )
    return classes


def numbers_by_name(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The index in `wanted` of each name in `own`, or None if one is missing. The backgrounds always match."""
    places = {folded(name): number for number, name in enumerate(wanted) if number}
    numbers = [places.get(folded(name), 0) for name in own[1:]]
    return [0, *numbers] if all(numbers) else None


def renumbering(source: Source, own: Sequence[str], declared: Classes) -> list[int]:
    """The number in `declared` of each of the data's classes: matched by name, merged, or matched by position."""
    if numbers := numbers_by_name(own, declared.names):
        if numbers != list(range(len(own))):
            source.notes.append(f"The data's classes ({', '.join(own[1:])}) are matched by name.")
        return numbers
    if len(declared) == 2 < len(own):
        source.notes.append(f"data.classes merges {', '.join(own[1:])} into {declared.names[1]}.")
        return [0, *[1] * (len(own) - 1)]
    wanted = list(map(folded, declared.names))
    for number, name in enumerate(own):
        if number and folded(name) in wanted and wanted.index(folded(name)) != number:
            raise LansegError(
                f"data.classes ({', '.join(declared.names)}) moves {name}, but lacks some of the data's own classes "
                f"({', '.join(own)}). Give the same names in any order, or new names in the data's order."
            )
    pairs = list(zip(own, declared.names, strict=False))
    renamed = [f"{old} as {new}" for old, new in pairs[1:] if folded(old) != folded(new)]
    if renamed and not are_generated(own):
        source.notes.append(f"data.classes reads {', '.join(renamed)}.")
    return list(range(len(pairs)))


def wrong_count(declared: Classes, own: Classes) -> LansegError:
    return LansegError(
        f"data.classes has {len(declared)} names. Give 2 to merge all markings, or one for each of: "
        f"{', '.join(own.names)}."
    )


def fixed_classes(source: Source, own: Classes) -> tuple[Classes, list[int]]:
    """Apply `data.classes` to a public set's classes. Returns the result, and each original class's new number."""
    declared = declared_classes(source.config) or own
    if len(declared) == 2:
        return with_lines(declared, [1]), [0, *[1] * (len(own) - 1)]
    if len(declared) != len(own):
        raise wrong_count(declared, own)
    numbers = renumbering(source, own.names, declared)
    order = sorted(range(len(own)), key=numbers.__getitem__)
    fields = {key: getattr(own, key) for key in ("colors", "kinds", "submission_ids")}
    moved = {key: tuple(values[number] for number in order) for key, values in fields.items() if values}
    flip_pairs = tuple((numbers[left], numbers[right]) for left, right in own.flip_pairs)
    return own.model_copy(update={**moved, "names": declared.names, "flip_pairs": flip_pairs}), numbers


def classes_of_labels(source: Source, labels: Sequence[str], origin: object) -> tuple[Classes, dict[str, int]]:
    """The classes of a format whose shapes have names, and the table for `class_of_label`."""
    names = {folded(label): label for label in labels if not is_background(label) and not is_ignore(label)}
    declared = declared_classes(source.config)
    classes = declared or make_classes(["background", *(names.values() or ["lane"])], origin)
    table = name_table(classes.names)
    if declared and len(declared) == 2:
        merged = [label for key, label in names.items() if table.get(key) != 0]
        renumbering(source, ["background", *merged], declared)
        table |= dict.fromkeys(map(folded, merged), 1)
    return classes, table


def name_table(names: Sequence[str]) -> dict[str, int]:
    return {folded(name): number for number, name in enumerate(names)}


def number_of(name: str, table: Mapping[str, int]) -> int | None:
    """A name's class number, or None. The background and `ignore` are recognised even if the table lacks them."""
    return table.get(folded(name), 0 if is_background(name) else IGNORE if is_ignore(name) else None)


def as_label(value: object) -> str:
    """A class name from JSON. Empty for null and for whatever else is neither text nor a number."""
    return str(value).strip() if type(value) in (str, int, float) else ""


def class_of_label(label: str, table: Mapping[str, int]) -> int:
    """A label's class number. Raises ValueError with text that completes "the shape has …"."""
    if (number := number_of(label, table)) is None:
        raise ValueError(f"the label {label!r}, which is not a class ({', '.join(table)})" if label else "no label")
    return number


def with_lines(classes: Classes, lines: Collection[int]) -> Classes:
    """Mark these classes as lines, unless their names say otherwise, as `stop_line` does."""
    unknown = [number for number in lines if 0 < number < len(classes) and not kind_by_name(classes.names[number])]
    return classes.with_kinds({classes.names[number]: "line" for number in unknown if classes.kinds[number] == "other"})


def folded(label: str) -> str:
    """A label without differences of letter case and Unicode form, for comparison."""
    return unicodedata.normalize("NFKC", label).casefold()


def are_generated(names: Sequence[str]) -> bool:
    """Whether these are the names that lanseg gives to classes that no file names."""
    return all(re.fullmatch(r"lane|class_\d+", name) for name in names[1:])


@dataclass(frozen=True)
class _Renumbered:
    read: LabelReader
    numbers: tuple[int, ...]

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self.numbers)] = self.numbers
        return cv2.LUT(self.read(sample, frame), table)

    def lines(self, sample: Sample) -> Lines | None:
        if (lines := read_lines(self.read, sample)) is None:
            return None
        numbers = dict(enumerate(self.numbers))
        return [(numbers.get(number, IGNORE), points) for number, points in lines]


def renumbered(dataset: Dataset, classes: Classes, numbers: Sequence[int]) -> Dataset:
    """The data set with new `classes`. `numbers` has the new number, or IGNORE, of each old class."""
    read = dataset.read_label
    if list(numbers) != list(range(len(numbers))):
        read = _Renumbered(read, tuple(numbers))
    return dataclasses.replace(dataset, classes=classes, read_label=read)


def map_classes(
    dataset: Dataset, class_map: Mapping[str, str], wanted: Classes | None, key: str, *, is_declared: bool
) -> Dataset:
    """Rename the classes by `class_map` (the setting `key`), and number them in the order of `wanted`.

    `is_declared` means that `wanted` is from `data.classes`, which may also merge classes or name unnamed ones.
    """
    own = dataset.classes.names[1:]
    if unknown := [name for name in class_map if folded(name) not in map(folded, own)]:
        raise LansegError(f"{key}, for {dataset.root}: {unknown_name('class', unknown[0], own)}")
    renames = {folded(old): new for old, new in class_map.items()}
    names = [renames.get(folded(name), name) for name in own]
    if wanted is None:
        kept = {folded(name): name for name in names if not (is_background(name) or is_ignore(name))}
        wanted = make_classes([dataset.classes.names[0], *kept.values()], key)
    if is_declared and len(wanted) == 2:
        names = [new if folded(old) in renames else wanted.names[1] for old, new in zip(own, names, strict=True)]
    elif is_declared and not renames and len(wanted) == len(dataset.classes) and are_generated(dataset.classes.names):
        names = names if set(names) == set(wanted.names[1:]) else list(wanted.names[1:])
    numbers = [number_of(name, name_table(wanted.names)) for name in names]
    if None in numbers:
        raise mismatch(dataset, class_map, wanted, key)
    if wanted.names == dataset.classes.names:
        wanted = dataset.classes  # A public set knows its colors and kinds.
    # A renamed line class is still a line, unless lanseg only assumed that unnamed mask values were lanes.
    is_assumed = are_generated(dataset.classes.names) and not isinstance(dataset.read_label, LineReader)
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
    for name in [name for name, new in guesses.items() if number_of(new, name_table(wanted.names)) is None]:
        free = [each for each in wanted.names[1:] if folded(each) not in map(folded, guesses.values())]
        choices = free or list(wanted.names[1:])
        guesses[name] = [*difflib.get_close_matches(name, choices, 1), choices[0]][0]
    changed = {name: new for name, new in guesses.items() if new != name}
    return (
        f"The classes of {dataset.root} ({', '.join(guesses)}) do not match the run's "
        f"({', '.join(wanted.names[1:])}). Say what each becomes: one of the run's, background or ignore. "
        f"Correct this guess:\n  {as_setting(key, changed)}"
    )


def with_kinds_and_flips(classes: Classes, config: DataConfig) -> Classes:
    """The classes with `data.flip_pairs` and `data.kinds` applied."""
    if config.flip_pairs is not None:
        for name in (name for pair in config.flip_pairs for name in pair if name not in classes.names):
            raise LansegError(f"data.flip_pairs: {unknown_name('class', name, classes.names)}")
        pairs = [(classes.names.index(left), classes.names.index(right)) for left, right in config.flip_pairs]
        known = classes.model_dump(exclude={"names"}) | {"flip_pairs": pairs}
        classes = make_classes(classes.names, "data.flip_pairs", **known)
    try:
        return classes.with_kinds(config.kinds or {})
    except LansegError as error:
        raise LansegError(f"data.kinds: {error}") from None
