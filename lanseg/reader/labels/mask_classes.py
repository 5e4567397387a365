"""Working out what the values in a set of masks mean."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lanseg.annotations.apollo import KNOWN_IDS, SCHEMES
from lanseg.classes import IGNORE, Classes
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.discovery.source import Source
from lanseg.reader.labels import class_names, colors
from lanseg.reader.labels.masks import MaskLabels, color_runs, count_values, read_raw_mask, unpack_color
from lanseg.reader.memo import read_each
from lanseg.system.errors import LansegError

_CENSUS_MASKS = 256
_ENOUGH_MASKS = 20
"""With this many, a value that one mask alone holds, or one in a hundred, is a mistake and not a class."""
_MAX_SHADES = 16
"""More scattered values than this come from smoothing or a lossy save."""
_MAX_NUMBERED = 64
_NAME_THEM = "Name them in data.classes."
_WHITE = (255, 255, 255)

_Reading = tuple[Classes, MaskLabels, list[str]]


class Census:
    """The values and colours in masks from all over the data set. Any that it misses are refused by the check."""

    def __init__(self, source: Source, samples: Sequence[Sample]):
        paths = list(dict.fromkeys(each.label for each in samples if each.label and not source.exclusions(each)))
        chosen = [paths[index] for index in np.linspace(0, len(paths) - 1, min(len(paths), _CENSUS_MASKS), dtype=int)]
        contents = read_each(source.root, _content, chosen)
        self.masks = [set(values) for values, _ in contents if values]
        self.holders = Counter(value for values in self.masks for value in values)
        self.beside_white = {value for values in self.masks if IGNORE in values for value in values}
        painted = Counter(color for _, packed in contents for color in packed)
        self.colors = [unpack_color(color) for color in self._common(painted, len(contents))]
        self.values = [value for value in self._common(self.holders, len(self.masks)) if 0 < value < IGNORE]
        """Those that may be foreground classes."""

    @staticmethod
    def _common(holders: Counter[int], masks: int) -> list[int]:
        return sorted(value for value, count in holders.items() if count > max(masks / 100, 1) or masks < _ENOUGH_MASKS)

    def white_is_lane(self) -> bool:
        """255 is otherwise ignored. Palette copies of 0/255 masks hold 1 instead, but no mask holds both."""
        if len(self.values) > _MAX_SHADES and self.values[-1] >= _MAX_NUMBERED:
            return self.holders[IGNORE] > 0
        if any(self.holders[value] > 1 for value in self.beside_white.intersection(self.values)):
            return False
        if self.values == [1] and 1 not in self.beside_white:
            return {0, IGNORE} in self.masks
        marked = sum(bool(values - {0}) for values in self.masks)
        return self.masks.count({0, IGNORE}) >= max((0.25 if self.values in ([], [1]) else 0.75) * marked, 1)


def mask_dataset(
    source: Source, format_name: str, samples: Sequence[tuple[str | None, Sample]], notes: Sequence[str] = ()
) -> Dataset:
    """For samples whose labels are mask files. The config decides, then files beside the data, then the masks."""
    classes, labels, decided = _interpret(source, [sample for _, sample in samples])
    return source.dataset(format_name, classes, labels, samples, [*notes, *decided])


def _interpret(source: Source, samples: Sequence[Sample]) -> _Reading:
    config = source.config
    if scheme := class_names.declared_scheme(config):
        return scheme.classes, MaskLabels.from_scheme(scheme), []
    declared = class_names.declared_classes(config)
    if config.colors is not None:
        return _by_table(colors.load_table(config.colors), "data.colors", Census(source, samples), declared, [])
    census = Census(source, samples)
    if preset := colors.matching_preset(census.colors):
        note = (
            f"The masks have {preset}'s colours: lane markings are the one foreground class. data.colors changes that."
        )
        return _by_table(colors.PRESETS[preset], f"The {preset} colour table", census, declared, [note])
    if census.colors and (file := source.nearest(colors.TABLE_FILES)):
        return _by_table(colors.load_table(str(file)), str(file), census, declared, [f"Colours are from {file}."])
    if declared and len(declared) == 2 and census.white_is_lane():
        return _by_value(census, declared)
    named, notes = _named_in_file(source, census, declared)
    if (
        declared
        and named
        and len(named) < len(declared)
        and not class_names.numbers_by_name(named.names, declared.names)
    ):
        named = None  # The file names too few classes, which data.classes is there to correct.
    if named:
        classes, labels, decided = _by_value(census, named)
        return _as_declared((classes, labels, notes + decided), declared)
    if declared and len(declared) > 2:
        return _by_value(census, declared)
    if sum(value >= 200 for value in census.values) > 1 and set(census.values) <= set(KNOWN_IDS):
        note = "The masks hold ApolloScape ids, read as the baidu9 classes. data.classes chooses another scheme."
        return _as_declared((SCHEMES["baidu9"].classes, MaskLabels.from_scheme(SCHEMES["baidu9"]), [note]), declared)
    unnamed = _by_value(census, None)
    return _as_declared(unnamed, declared) if len(unnamed[0]) > 2 else _by_value(census, declared)


def _as_declared(reading: _Reading, declared: Classes | None) -> _Reading:
    if not declared:
        return reading
    own, labels, notes = reading
    numbers, decided = class_names.renumbering(own.names, declared)
    return declared, labels.renumbered(numbers), [note for note in notes if _NAME_THEM not in note] + decided


def _named_in_file(source: Source, census: Census, declared: Classes | None) -> tuple[Classes | None, list[str]]:
    if not (file := source.nearest(class_names.NAME_FILES)):
        return None, []
    try:
        names, notes = class_names.read_names(file), []
        if len(names) > 1 and not class_names.is_background(names[0]):
            if len(names) in census.values or (declared and names[0] in declared.names[1:]):
                names.insert(0, "background")
                notes.append(f"{file} has no background line, so 0 is the background and {names[1]} is 1.")
            else:
                notes.append(
                    f"{file} has no background line, so its first, {names[0]}, is class 0 and taken as the background. "
                    "If that is a marking, add the line `background` above it."
                )
        return class_names.make_classes(names, file), notes
    except LansegError:
        if declared:  # It stands in for a file that is no list of classes.
            return None, []
        raise


def _by_table(table: colors.Table, origin: str, census: Census, declared: Classes | None, notes: list[str]) -> _Reading:
    if declared and len(declared) == 2 and not set(table.values()) <= set(declared.names):
        classes, labels = colors.color_labels(table, None, origin)
        if classes.names[0] == declared.names[1]:
            classes, labels = colors.color_labels(table, declared, origin)
        classes, labels, notes = _as_declared((classes, labels, notes), declared)
    else:
        classes, labels = colors.color_labels(table, declared, origin)
    if _WHITE in table or not census.holders[IGNORE]:
        return classes, labels, notes
    if len(classes) == 2 and census.white_is_lane():
        labels = dataclasses.replace(labels, lookup=labels.lookup[:IGNORE] + b"\1")
        return classes, labels, [*notes, f"Grey masks of 0 and 255 are read as {' and '.join(classes.names)}."]
    return classes, labels, [*notes, _white_ignored(census, 'give "255,255,255" a class in the colour table')]


def _white_ignored(census: Census, fix: str) -> str:
    return (
        f"Pixels of 255 are ignored, and {census.holders[IGNORE]:,} of the {len(census.masks):,} masks looked at have "
        f"some. If they are markings, {fix}."
    )


def _by_value(census: Census, declared: Classes | None) -> _Reading:
    values, binary = census.values, Classes.from_names(class_names.BINARY)
    if census.white_is_lane() and len(declared or binary) == 2:
        classes = declared or binary
        lookup = {0: 0, IGNORE: 1} | ({1: 1} if values == [1] and 1 not in census.beside_white else {})
        note = f"The masks hold 0 and 255, read as {classes.names[0]} and {classes.names[1]}."
        if 1 in lookup:
            note += f" {census.holders[1]:,} of the {len(census.masks):,} looked at hold 1 in place of 255."
        return classes, MaskLabels.from_values(lookup), [note]

    # Shades such as 0, 5, 10 or 0, 127, 255 stand for classes in order. Numbering, unlike them, starts low.
    shades = [value for value in values if census.holders[value] > 1 or len(census.masks) < 3]
    if shades and shades[0] > 3 and len(shades) <= _MAX_SHADES and not (declared and shades[-1] < len(declared)):
        evenly_to_white = abs(shades[0] * (len(shades) + 1) - IGNORE) <= len(shades) + 1
        if census.holders[IGNORE] and (len(declared) == len(shades) + 2 if declared else evenly_to_white):
            shades.append(IGNORE)
        if not declared or len(declared) == len(shades) + 1:
            classes = declared or _unnamed(shades)
            lookup = {IGNORE: IGNORE} | {value: index for index, value in enumerate([0, *shades])}
            note = f"The masks' values 0, {', '.join(map(str, shades))} are read as {', '.join(classes.names)}."
            notes = [note]
            if census.holders[IGNORE] and IGNORE not in shades:
                notes.append(_white_ignored(census, f"give {len(classes) + 1} names in data.classes, the last for 255"))
            return classes, MaskLabels.from_values(lookup), notes

    last = 1
    for value in values:  # A class may be absent from the masks, but a value far past the others is a stray.
        if value < _MAX_NUMBERED and value - last <= (_MAX_SHADES if census.holders[value] > 1 else 1):
            last = value
    classes = declared or _unnamed(range(1, last + 1))
    notes = [] if declared or last == 1 else [f"The masks hold classes 0 to {last}. {_NAME_THEM}"]
    if census.holders[IGNORE]:
        notes.append(_white_ignored(census, "save them as their class's number"))
    return classes, MaskLabels.from_values({value: value for value in (*range(len(classes)), IGNORE)}), notes


def _unnamed(values: Sequence[int]) -> Classes:
    numbered = ["background", *(f"class_{value}" for value in values)]
    return Classes.from_names(numbered if len(values) > 1 else class_names.BINARY)


def _content(path: str) -> tuple[list[int], list[int]]:
    """The values in a mask, or its colours. The check reports one that cannot be read."""
    try:
        raw = read_raw_mask(path)
    except LansegError:
        return [], []
    if raw.ndim == 3:
        return [], np.unique(color_runs(raw)[0])[:_MAX_NUMBERED].tolist()
    return np.flatnonzero(count_values(raw)).tolist(), []
