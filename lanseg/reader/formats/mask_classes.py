"""Working out what the values in a set of masks mean."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.errors import LansegError
from lanseg.metrics.apollo_ids import KNOWN_IDS, SCHEMES
from lanseg.reader import class_names, colors
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.formats.base import Source
from lanseg.reader.masks import MaskLabels, color_runs, count_values, read_raw_mask, unpack_color
from lanseg.reader.memo import read_each

_CENSUS_MASKS = 256
_ENOUGH_MASKS = 20
"""With this many, a value that one mask alone holds, or one in a hundred, is a mistake and not a class."""
_MAX_SHADES = 16
"""More scattered values than this come from smoothing or a lossy save."""
_MAX_NUMBERED = 64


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
        marked = sum(bool(values - {0}) for values in self.masks)
        return self.masks.count({0, IGNORE}) >= max((0.25 if self.values in ([], [1]) else 0.75) * marked, 1)


def mask_dataset(
    source: Source, format_name: str, samples: Sequence[tuple[str | None, Sample]], notes: Sequence[str] = ()
) -> Dataset:
    """For samples whose labels are mask files. The config decides, then files beside the data, then the masks."""
    classes, labels, decided = _interpret(source, [sample for _, sample in samples])
    return source.dataset(format_name, classes, labels, samples, [*notes, *decided])


def _interpret(source: Source, samples: Sequence[Sample]) -> tuple[Classes, MaskLabels, list[str]]:
    config = source.config
    if scheme := class_names.declared_scheme(config):
        return scheme.classes, MaskLabels.from_scheme(scheme), []
    declared = class_names.declared_classes(config)
    if config.colors is not None:
        return *colors.color_labels(colors.load_table(config.colors), declared, "data.colors"), []
    census = Census(source, samples)
    if preset := colors.matching_preset(census.colors):
        note = (
            f"The masks have {preset}'s colours: lane markings are the one foreground class. data.colors changes that."
        )
        return *colors.color_labels(colors.PRESETS[preset], declared, f"The {preset} colour table"), [note]
    if census.colors and (file := source.nearest(colors.TABLE_FILES)):
        return *colors.color_labels(colors.load_table(str(file)), declared, str(file)), [f"Colours are from {file}."]
    if not declared and (file := source.nearest(class_names.NAME_FILES)):
        names = class_names.read_names(file)
        if len(names) > 1 and len(names) in census.values and not class_names.is_background(names[0]):
            names.insert(0, "background")
        declared = class_names.make_classes(names, file)
    if not declared and sum(value >= 200 for value in census.values) > 1 and set(census.values) <= set(KNOWN_IDS):
        note = "The masks hold ApolloScape ids, read as the baidu9 classes. data.classes chooses another scheme."
        return SCHEMES["baidu9"].classes, MaskLabels.from_scheme(SCHEMES["baidu9"]), [note]
    return _by_value(census, declared)


def _by_value(census: Census, declared: Classes | None) -> tuple[Classes, MaskLabels, list[str]]:
    values, binary = census.values, Classes.from_names(class_names.BINARY)
    if census.white_is_lane() and len(declared or binary) == 2:
        classes = declared or binary
        lookup = {0: 0, IGNORE: 1} | ({1: 1} if values == [1] and 1 not in census.beside_white else {})
        note = f"The masks hold 0 and 255, read as {classes.names[0]} and {classes.names[1]}."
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
            return classes, MaskLabels.from_values(lookup), [note]

    last = 1
    for value in values:  # A class may be absent from the masks, but a value far past the others is a stray.
        if value < _MAX_NUMBERED and value - last <= (_MAX_SHADES if census.holders[value] > 1 else 1):
            last = value
    classes = declared or _unnamed(range(1, last + 1))
    notes = [] if declared or last == 1 else [f"The masks hold classes 0 to {last}. Name them in data.classes."]
    if census.holders[IGNORE]:
        notes.append("Pixels of 255 in the masks are ignored.")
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
