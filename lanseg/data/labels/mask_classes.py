"""Working out what the values and colors in a set of masks mean."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.classes import IGNORE, Classes, kind_by_name, may_be_background
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.source import Source, as_setting
from lanseg.data.labels import class_names, colors
from lanseg.data.labels.apollo import KNOWN_IDS, SCHEMES
from lanseg.data.labels.class_names import is_background, is_ignore
from lanseg.data.labels.masks import MAX_NUMBERED, MAX_SHADES, Census, MaskLabels, read_raw_mask
from lanseg.data.labels.tables import (
    COLOR_FILES,
    NAME_FILES,
    OTHER_FILES,
    TOOL_FILES,
    ClassFile,
    class_files,
    names_by_id,
)
from lanseg.data.memo import read_each
from lanseg.system.errors import LansegError

_NAME_THEM = "Name them in data.classes."
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_MOSTLY = 0.8
_UNLABELLED = ("unlabeled", "unlabelled", "void", "none", "unknown", "other")
_IN_ORDER_OF_IDS = ("label_colors.txt", "labelmap.txt")
"""CVAT writes these. The order of any other color table says nothing about grey masks."""


class _Reading(NamedTuple):
    classes: Classes
    labels: MaskLabels
    notes: list[str]
    names: str = "made up from the masks' values, since no file names them"
    colors: str = ""


def mask_dataset(
    source: Source,
    format_name: str,
    samples: Sequence[tuple[str | None, Sample]],
    notes: Sequence[str] = (),
    *,
    stated: ClassFile | None = None,
    **decisions: str,
) -> Dataset:
    """For samples whose labels are mask files. The config decides, then files beside the data, then the masks."""
    census = Census(source, [sample for _, sample in samples])
    classes, labels, decided, names, origin = _interpret(source, census, stated)
    _refuse_marking_as_background(source, classes, labels, names, census)
    if source.nearest("labelmap.txt"):  # CVAT exports a blank mask for every frame that is not labelled yet.
        blank = read_each(source.root, _is_blank, [sample.label or "" for _, sample in samples])
        samples = [
            (split, dataclasses.replace(sample, state="empty") if is_blank else sample)
            for (split, sample), is_blank in zip(samples, blank, strict=True)
        ]
    unused = {"data.line_width": "the labels are masks, not lines"}
    if class_names.declared_scheme(source.config):
        unused |= dict.fromkeys(("data.colors", "data.values"), "data.classes names a scheme of ApolloScape ids")
    elif census.colors and not census.masks:
        unused["data.values"] = "the masks hold colors, which data.colors names"
    decisions |= labels.describe(classes, values=bool(census.masks), colors=bool(origin))
    decisions["names"] = class_names.origin_of_names(source.config, names)
    if origin:
        decisions["colors"] = f"from {origin}: {decisions['colors']}"
    return source.dataset(format_name, classes, labels, samples, [*notes, *decided], unused=unused, **decisions)


def _refuse_marking_as_background(
    source: Source, classes: Classes, labels: MaskLabels, origin: str, census: Census
) -> None:
    first, config = classes.names[0], source.config
    if is_background(first) or may_be_background(first) or config.first_is_background or config.classes:
        return
    # A list of names may have left the background out. Black in a table, or a value in a setting, was stated.
    if not kind_by_name(first) and (config.values or (_BLACK, 0) in labels.colors):
        return
    meanings = {as_setting("data.first_is_background", True): f"{first} is the background"}
    if census.masks and not (config.values or config.colors):
        merged = {as_setting("data.classes", list(class_names.BINARY)): "every marking is one class"}
        shifted = {as_setting("data.classes", ["background", *classes.names]): f"0 is the background, and 1 is {first}"}
        meanings = ({} if census.white_is_lane() else shifted) | merged | meanings
    raise LansegError(
        f"The class names {origin} ({', '.join(classes.names)}) in {source.root} have no background, so {first} would "
        "become it. Add a class named background there, or say what the masks mean:"
        + "".join(f"\n  {setting}  # {meaning}" for setting, meaning in meanings.items())
    )


def _is_blank(path: str) -> bool:
    try:
        return not read_raw_mask(path).any()
    except LansegError:  # The check reports it.
        return False


def _interpret(source: Source, census: Census, stated: ClassFile | None) -> _Reading:
    config = source.config
    if scheme := class_names.declared_scheme(config):
        return _Reading(scheme.classes, MaskLabels.from_scheme(scheme), [])
    declared = class_names.declared_classes(config)
    if config.colors is not None or config.values:
        table = {} if config.colors is None else colors.load_table(config.colors)
        if isinstance(config.colors, str):
            source.use(Path(config.colors).expanduser().absolute())
        values = dict(sorted((config.values or {}).items()))
        return _by_table(table, values, "data.values" if values else "data.colors", census, declared)
    if preset := colors.matching_preset(census.colors):
        reading = _by_table(colors.PRESETS[preset], {}, f"the {preset} color table", census, declared)
        note = (
            f"The masks have {preset}'s colors: lane markings are the one foreground class. data.colors changes that."
        )
        return reading._replace(notes=[note, *reading.notes])
    notes = []
    order = (*TOOL_FILES, *NAME_FILES, *COLOR_FILES, *OTHER_FILES)
    if census.colors:
        files = class_files(source, (*COLOR_FILES, *order))
    else:
        files = class_files(source, order, optional=(*COLOR_FILES, *OTHER_FILES))
    for file in [stated] if stated else files:
        if found := _by_file(source, file, census, declared, bool(stated)):
            source.use(*source.nearest(file.path.name.lower()))
            return found
        if not declared and not census.colors:
            notes.append(f"{file.path} does not fit the masks, and is not used. data.values names their values.")
    reading = _by_content(census, declared)
    return reading._replace(notes=reading.notes + notes)


def _by_content(census: Census, declared: Classes | None) -> _Reading:
    _refuse_unclear_background(census, is_named=bool(declared))
    if declared and (len(declared) > 2 or census.white_is_lane()):
        return _by_value(census, declared)
    if sum(value >= 200 for value in census.values) > 1 and set(census.values) <= set(KNOWN_IDS):
        note = "The masks hold ApolloScape ids, read as the baidu9 classes. data.classes chooses another scheme."
        scheme = SCHEMES["baidu9"]
        return _as_declared(_Reading(scheme.classes, MaskLabels.from_scheme(scheme), [note], "baidu9"), declared)
    unnamed = _by_value(census, None)
    return _as_declared(unnamed, declared) if len(unnamed.classes) > 2 else _by_value(census, declared)


def _refuse_unclear_background(census: Census, is_named: bool) -> None:
    """Without a table, 0 is the background and 255 is a lane or ignored. Some masks plainly mean otherwise."""
    fraction = census.pixels[census.commonest] / max(census.pixels.total(), 1)
    if census.commonest == IGNORE:
        is_unclear = len(census.pixels) > 1 and (fraction > _MOSTLY or not census.holders[0])
    else:
        is_unclear = bool(census.masks) and not census.holders[0] and not is_named
    if is_unclear:
        raise LansegError(
            f"{fraction:.0%} of the masks' pixels are {census.commonest}, which looks like the background. "
            f"lanseg would take 0 for that. Say what each value is, with your own names:\n  {census.setting_to_paste()}"
        )


def _by_file(
    source: Source, file: ClassFile, census: Census, declared: Classes | None, is_stated: bool
) -> _Reading | None:
    """None if the file does not describe these masks. `is_stated` is for a file that says which masks it describes."""
    origin, kind = source.name(file.path), file.path.name.lower()
    table = colors.table_of(file.entries)
    has_ids = all(entry.value is not None for entry in file.entries)
    if table and census.colors:
        return _by_table(table, {}, origin, census, declared)
    if table and not has_ids and census.palette - {_BLACK} <= table.keys():
        return _as_declared(_by_table(table, {}, origin, census, None), declared)
    if table and not has_ids and kind not in _IN_ORDER_OF_IDS:
        return None
    if file.is_binding:
        values = {entry.value or 0: entry.name for entry in file.entries}
        return _as_declared(_by_table({}, values, origin, census, None), declared)
    names = names_by_id(file)
    if not has_ids and is_ignore(names[0]):  # LabelMe gives its __ignore__ the id -1.
        names = dict(enumerate(list(names.values())[1:]))
    if _is_unlabelled(census.commonest, names, kind):
        names[census.commonest] = "background"
    if kind not in NAME_FILES:
        names = {value: "background" if is_background(name) else name for value, name in names.items()}
    background = {value for value, name in names.items() if is_background(name)}
    if 0 not in names and not background:
        names, background = {0: "background", **names}, {0}
    listed = [name for name in names.values() if not is_ignore(name)]
    marks = {*census.values, *([IGNORE] if census.white_is_lane() else [])}
    ids = [value for value, name in names.items() if not is_ignore(name) or value in marks]
    if background and (background != {0} or ids != list(range(len(set(listed))))):
        if not has_ids and census.commonest not in background and not declared:  # Its lines need not count from 0.
            raise LansegError(
                f"{file.path} does not start with the background, and its order does not fit the masks. "
                f"Say what each value is, with your own names:\n  {census.setting_to_paste()}"
            )
        is_trusted = has_ids or census.commonest in background
        fits = marks <= names.keys() and (0 in names or not census.holders[0])
        if is_trusted and (fits or (marks & names.keys() and kind in TOOL_FILES)):
            return _as_declared(_by_table({}, names, origin, census, None), declared)
        if kind not in NAME_FILES:
            return None
    if kind not in (*NAME_FILES, *TOOL_FILES) and not is_stated:
        # It may have been written for other labels, such as YOLO's polygons, so its count must be the masks'.
        last = 1 if marks == {IGNORE} else max(marks, default=0)
        foreground = len(listed) - bool(background or table)
        if last > foreground or ((table or not background) and last != foreground):
            return None
    return _by_names(listed, file, origin, census, declared)


def _is_unlabelled(value: int, names: Mapping[int, str], kind: str) -> bool:
    """Whether this value is the background under another name. A first line such as `road` stays class 0."""
    if names.get(value, "").strip("_").lower() not in _UNLABELLED or any(map(is_background, names.values())):
        return False
    return kind_by_name(names.get(0, "lane")) == "line" if value else kind not in NAME_FILES


def _by_names(
    names: list[str], file: ClassFile, origin: str, census: Census, declared: Classes | None
) -> _Reading | None:
    notes = []
    if declared and len(declared) == 2 and census.white_is_lane():
        return None
    if len(names) == 1 and file.path.name.lower() not in NAME_FILES:
        names = ["background", *names]
    has_no_background = len(names) > 1 and not is_background(names[0])
    if has_no_background and (len(names) in census.values or (declared and names[0] in declared.names[1:])):
        names = ["background", *names]
        notes.append(f"{file.path} has no background line, so 0 is the background and {names[1]} is 1.")
    try:
        named = class_names.make_classes(names, file.path)
    except LansegError:
        if declared:  # It stands in for a file that is no list of classes.
            return None
        raise
    if declared and len(named) < len(declared) and not class_names.numbers_by_name(named.names, declared.names):
        return None  # The file names too few classes, which data.classes is there to correct.
    _refuse_unclear_background(census, is_named=True)
    reading = _by_value(census, named)
    return _as_declared(reading._replace(notes=notes + reading.notes, names=f"from {origin}"), declared)


def _as_declared(reading: _Reading, declared: Classes | None) -> _Reading:
    if not declared:
        return reading
    numbers, decided = class_names.renumbering(reading.classes.names, declared)
    notes = [note for note in reading.notes if _NAME_THEM not in note] + decided
    return reading._replace(classes=declared, labels=reading.labels.renumbered(numbers), notes=notes)


def _by_table(
    table: colors.Table, values: Mapping[int, str], origin: str, census: Census, declared: Classes | None
) -> _Reading:
    names = {*table.values(), *values.values()}
    if not any(map(is_background, names)):  # Tools list what was drawn, and leave the rest black.
        background = declared.names[0] if declared else "background"
        if table and _BLACK not in table and census.is_on_black:
            table = {_BLACK: background, **table}
        if values and 0 not in values and census.holders[0]:
            values = {0: background, **values}
    merges = (
        declared and len(declared) == 2 and not {name for name in names if not is_ignore(name)} <= {*declared.names}
    )
    classes, labels = colors.table_labels(table, values, None if merges else declared, origin)
    if declared and merges and classes.names[0] == declared.names[1]:
        classes, labels = colors.table_labels(table, values, declared, origin)
    reading = _Reading(classes, labels, [], f"from {origin}", origin if table else "")
    if merges:
        reading = _as_declared(reading, declared)
    if _WHITE in table or IGNORE in values or not census.holders[IGNORE]:
        return reading
    if len(reading.classes) == 2 and census.white_is_lane():
        labels = dataclasses.replace(reading.labels, lookup=reading.labels.lookup[:IGNORE] + b"\1")
        note = f"Grey masks of 0 and 255 are read as {' and '.join(reading.classes.names)}."
        return reading._replace(labels=labels, notes=[*reading.notes, note])
    fix = "give 255 a class in data.values" if values else 'give "255,255,255" a class in the color table'
    return reading._replace(notes=[*reading.notes, _white_ignored(census, fix)])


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
        return _Reading(classes, MaskLabels.from_values(lookup), [note])

    # Shades such as 0, 5, 10 or 0, 127, 255 stand for classes in order. Numbering, unlike them, starts low.
    shades = [value for value in values if census.holders[value] > 1 or len(census.masks) < 3]
    if shades and shades[0] > 3 and len(shades) <= MAX_SHADES and not (declared and shades[-1] < len(declared)):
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
            return _Reading(classes, MaskLabels.from_values(lookup), notes)

    last = 1
    for value in values:  # A class may be absent from the masks, but a value far past the others is a stray.
        if value < MAX_NUMBERED and value - last <= (MAX_SHADES if census.holders[value] > 1 else 1):
            last = value
    classes = declared or _unnamed(range(1, last + 1))
    notes = [] if declared or last == 1 else [f"The masks hold classes 0 to {last}. {_NAME_THEM}"]
    if census.holders[IGNORE]:
        notes.append(_white_ignored(census, "save them as their class's number"))
    return _Reading(classes, MaskLabels.from_values({value: value for value in (*range(len(classes)), IGNORE)}), notes)


def _unnamed(values: Sequence[int]) -> Classes:
    numbered = ["background", *(f"class_{value}" for value in values)]
    return Classes.from_names(numbered if len(values) > 1 else class_names.BINARY)
