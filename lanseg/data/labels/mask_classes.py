"""Working out what the values and colors in a set of masks mean."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanseg.classes import IGNORE, Classes, kind_by_name, may_be_background
from lanseg.config.request import as_setting
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import read_each
from lanseg.data.labels.class_names import (
    BINARY,
    declared_classes,
    declared_scheme,
    is_background,
    is_ignore,
    make_classes,
    numbers_by_name,
    renumbering,
)
from lanseg.data.labels.masks import MAX_NUMBERED, MAX_SHADES, MaskLabels, MaskStats, read_raw_mask
from lanseg.data.labels.schemes import KNOWN_IDS, SCHEMES
from lanseg.data.labels.tables import (
    COLOR_FILES,
    NAME_FILES,
    OTHER_FILES,
    PRESETS,
    TOOL_FILES,
    ClassFile,
    Table,
    class_files,
    load_table,
    matching_preset,
    names_by_id,
    table_of,
)
from lanseg.system.errors import LansegError

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_MOSTLY = 0.8
_UNLABELLED = ("unlabeled", "unlabelled", "void", "none", "unknown", "other")
_IN_ORDER_OF_IDS = ("label_colors.txt", "labelmap.txt")
"""The color tables that CVAT writes, whose rows are in class order. Other tables' order means nothing."""


_Reading = tuple[Classes, MaskLabels]


def mask_dataset(
    source: Source, format_name: str, samples: Sequence[Sample], class_file: ClassFile | None = None
) -> Dataset:
    """Build a data set whose labels are mask files. `class_file` is a class file that is known to describe them."""
    stats = MaskStats(source, samples)
    source.decisions["names"] = "generated from the masks' values, since no file names them"
    classes, labels = _Interpreter(source, stats).read(class_file)
    _refuse_marking_as_background(source, classes, labels, stats)
    if source.nearest("labelmap.txt"):  # CVAT exports a blank mask for every frame that is not labelled yet.
        blank = read_each(source.root, _is_blank, [sample.label or "" for sample in samples])
        samples = [
            dataclasses.replace(sample, state="empty") if is_blank else sample
            for sample, is_blank in zip(samples, blank, strict=True)
        ]
    has_colors = bool(labels.colors) and not labels.palette_by_index
    source.decisions |= labels.describe(classes, values=bool(stats.masks), colors=has_colors)
    uses = ["colors"] if stats.colors and not stats.masks else ["colors", "values"]
    return source.dataset(format_name, classes, labels, samples, [] if declared_scheme(source.config) else uses)


def _refuse_marking_as_background(source: Source, classes: Classes, labels: MaskLabels, stats: MaskStats) -> None:
    first, config = classes.names[0], source.config
    if is_background(first) or may_be_background(first) or config.first_is_background or config.classes:
        return
    # A list of names may omit the background by mistake, but black in a color table or 0 in data.values is deliberate.
    if not kind_by_name(first) and (config.values or (_BLACK, 0) in labels.colors):
        return
    meanings = {as_setting("data.first_is_background", True): f"{first} is the background"}
    if stats.masks and not (config.values or config.colors):
        merged = {as_setting("data.classes", list(BINARY)): "every marking is one class"}
        shifted = {as_setting("data.classes", ["background", *classes.names]): f"0 is the background, and 1 is {first}"}
        meanings = ({} if stats.white_is_lane() else shifted) | merged | meanings
    origin = source.decisions["names"]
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


class _Interpreter:
    """Maps mask values to classes: by the config, or else by a class file, or else by the values themselves."""

    def __init__(self, source: Source, stats: MaskStats) -> None:
        self.source, self.stats, self.note = source, stats, source.notes.append
        self.scheme = declared_scheme(source.config)
        self.declared = None if self.scheme else declared_classes(source.config)

    def read(self, class_file: ClassFile | None) -> _Reading:
        source, config, stats = self.source, self.source.config, self.stats
        if self.scheme:
            return self.scheme.classes, MaskLabels.from_scheme(self.scheme)
        if config.colors is not None or config.values:
            table = {} if config.colors is None else load_table(config.colors)
            if isinstance(config.colors, str):
                source.use(Path(config.colors).expanduser().absolute())
            values = dict(sorted((config.values or {}).items()))
            return self._by_table(table, values, "data.values" if values else "data.colors", by_name=True)
        if preset := matching_preset(stats.colors):
            self.note(
                f"The masks have {preset}'s colors, so lane markings are the one class. data.colors changes that."
            )
            return self._by_table(PRESETS[preset], {}, f"the {preset} color table", by_name=True)
        order = (*TOOL_FILES, *NAME_FILES, *COLOR_FILES, *OTHER_FILES)
        if stats.colors:
            files = class_files(source, (*COLOR_FILES, *order))
        else:
            files = class_files(source, order, optional=(*COLOR_FILES, *OTHER_FILES))
        unused = []
        for file in [class_file] if class_file else files:
            if found := self._by_file(file, is_known=bool(class_file)):
                source.use(*source.nearest(file.path.name.lower()))
                return found
            unused.append(file.path)
        for path in () if self.declared or stats.colors else unused:
            self.note(f"{path} does not fit the masks, and is not used. data.values names their values.")
        return self._by_content()

    def _by_content(self) -> _Reading:
        stats, declared = self.stats, self.declared
        self._refuse_unclear_background(is_named=bool(declared))
        if declared and (len(declared) > 2 or stats.white_is_lane()):
            return self._by_value(declared)
        if sum(value >= 200 for value in stats.values) > 1 and set(stats.values) <= KNOWN_IDS:
            self.note(
                "The masks hold ApolloScape ids, read as the baidu9 classes. data.classes chooses another scheme."
            )
            self.source.decisions["names"] = "the baidu9 scheme"
            return self._as_declared(SCHEMES["baidu9"].classes, MaskLabels.from_scheme(SCHEMES["baidu9"]))
        return self._as_declared(*self._by_value(None))

    def _refuse_unclear_background(self, is_named: bool) -> None:
        """Raise if the background does not seem to be 0, which is the default when there is no class table."""
        stats = self.stats
        fraction = stats.pixels[stats.commonest] / max(stats.pixels.total(), 1)
        if stats.commonest == IGNORE:
            is_unclear = len(stats.pixels) > 1 and (fraction > _MOSTLY or not stats.mask_counts[0])
        else:
            is_unclear = bool(stats.masks) and not stats.mask_counts[0] and not is_named
        if is_unclear:
            raise LansegError(
                f"{fraction:.0%} of the masks' pixels are {stats.commonest}, which looks like the background, but 0 "
                f"is the default. Say what each value is, with your own names:\n  {stats.setting_to_paste()}"
            )

    def _by_file(self, file: ClassFile, is_known: bool) -> _Reading | None:
        """Read the masks by a class file. None if the file does not describe them."""
        stats, origin, kind = self.stats, self.source.name(file.path), file.path.name.lower()
        table = table_of(file.entries)
        has_ids = all(entry.value is not None for entry in file.entries)
        if table and (stats.colors or (not has_ids and stats.palette - {_BLACK} <= table.keys())):
            return self._by_table(table, {}, origin, by_name=bool(stats.colors))
        if table and not has_ids and kind not in _IN_ORDER_OF_IDS:
            return None
        if file.is_binding:
            return self._by_table({}, {entry.value or 0: entry.name for entry in file.entries}, origin)
        names = names_by_id(file)
        if not has_ids and is_ignore(names[0]):  # LabelMe gives its __ignore__ the id -1.
            names = dict(enumerate(list(names.values())[1:]))
        if _is_unlabelled(stats.commonest, names, kind):
            names[stats.commonest] = "background"
        if kind not in NAME_FILES:
            names = {value: "background" if is_background(name) else name for value, name in names.items()}
        background = {value for value, name in names.items() if is_background(name)}
        if 0 not in names and not background:
            names, background = {0: "background", **names}, {0}
        listed = [name for name in names.values() if not is_ignore(name)]
        marks = {*stats.values, *([IGNORE] if stats.white_is_lane() else [])}
        ids = [value for value, name in names.items() if not is_ignore(name) or value in marks]
        if background and (background != {0} or ids != list(range(len(set(listed))))):
            is_trusted = has_ids or stats.commonest in background
            if not is_trusted and not self.declared:
                raise LansegError(
                    f"{file.path} does not start with the background, and its order does not fit the masks. "
                    f"Say what each value is, with your own names:\n  {stats.setting_to_paste()}"
                )
            fits = marks <= names.keys() and (0 in names or not stats.mask_counts[0])
            if is_trusted and (fits or (marks & names.keys() and kind in TOOL_FILES)):
                return self._by_table({}, names, origin)
            if kind not in NAME_FILES:
                return None
        if kind not in (*NAME_FILES, *TOOL_FILES) and not is_known:
            # It may be for other labels, such as YOLO's polygons, so it must have as many classes as the masks.
            last = 1 if marks == {IGNORE} else max(marks, default=0)
            foreground = len(listed) - bool(background or table)
            if last > foreground or ((table or not background) and last != foreground):
                return None
        return self._by_names(listed, file.path)

    def _by_names(self, names: list[str], file: Path) -> _Reading | None:
        """Read the masks by a list of names in class order. None if `data.classes` replaces the list."""
        stats, declared = self.stats, self.declared
        if declared and len(declared) == 2 and stats.white_is_lane():
            return None
        if len(names) == 1 and file.name.lower() not in NAME_FILES:
            names = ["background", *names]
        is_shifted = len(names) in stats.values or (declared and names and names[0] in declared.names[1:])
        if lacks_background := len(names) > 1 and not is_background(names[0]) and is_shifted:
            names = ["background", *names]
        try:
            named = make_classes(names, file)
        except LansegError:
            if declared:
                return None
            raise
        if declared and len(named) < len(declared) and not numbers_by_name(named.names, declared.names):
            return None
        if lacks_background:
            self.note(f"{file} has no background line, so 0 is the background and {names[1]} is 1.")
        self._refuse_unclear_background(is_named=True)
        self.source.decisions["names"] = f"from {self.source.name(file)}"
        return self._as_declared(*self._by_value(named))

    def _as_declared(self, classes: Classes, labels: MaskLabels) -> _Reading:
        if not self.declared:
            return classes, labels
        return self.declared, labels.renumbered(renumbering(self.source, classes.names, self.declared))

    def _by_table(self, table: Table, values: Mapping[int, str], origin: str, by_name: bool = False) -> _Reading:
        """Read the masks by named colors or values. With `by_name`, `data.classes` can merge but not rename classes."""
        stats, declared = self.stats, self.declared if by_name else None
        if not any(map(is_background, [*table.values(), *values.values()])):
            # Tools list what was drawn, and leave the rest black.
            background = declared.names[0] if declared else "background"
            if table and _BLACK not in table and stats.is_on_black:
                table = {_BLACK: background, **table}
            if values and 0 not in values and stats.mask_counts[0]:
                values = {0: background, **values}
        names = [name for name in dict.fromkeys([*values.values(), *table.values()]) if not is_ignore(name)]
        # The background is the class with that name, or else black's, or else the first.
        names.sort(key=lambda name: (not is_background(name), name != table.get(_BLACK)))
        if len(backgrounds := list(filter(is_background, names))) > 1:  # CVAT adds its own to the user's.
            names[: len(backgrounds)] = ["background"]
        missing = [name for name in names if declared and name not in declared.names and not is_background(name)]
        if missing and declared and (len(declared) > 2 or names[0] == declared.names[1]):
            raise LansegError(f"{origin} names {', '.join(missing)}, which data.classes lacks. Add it there.")
        classes = declared if declared and not missing else make_classes(names, origin)

        def number(name: str) -> int:
            return IGNORE if is_ignore(name) else 0 if is_background(name) else classes.names.index(name)

        # Beside a color table, grey masks hold class numbers.
        lookup = {value: number(name) for value, name in (values or dict(enumerate(classes.names))).items()}
        if stats.mask_counts[IGNORE] and _WHITE not in table and IGNORE not in values:
            is_binary = len(classes) == 2 or (declared and len(declared) == 2)
            if is_binary and stats.white_is_lane():
                lookup[IGNORE] = 1
                self.note("Grey masks of 0 and 255 are read as background and lane.")
            else:
                self._note_ignored("give 255 a class in data.values" if values else 'add "255,255,255" to the table')
        colors = tuple((color, number(name)) for color, name in table.items())
        advice = {"advice": f"Correct the mask, or add that value to {origin}."} if values else {}
        self.source.decisions["names"] = f"from {origin}"
        return self._as_declared(classes, MaskLabels.from_values({IGNORE: IGNORE} | lookup, colors=colors, **advice))

    def _by_value(self, named: Classes | None) -> _Reading:
        """Read the masks by their values: 0 and 255, grey levels, or class numbers."""
        stats, values = self.stats, self.stats.values
        if stats.white_is_lane() and len(named or BINARY) == 2:
            classes = named or Classes.from_names(BINARY)
            lookup = {0: 0, IGNORE: 1} | ({1: 1} if values == [1] and 1 not in stats.beside_white else {})
            ones = f" {stats.mask_counts[1]:,} of the {len(stats.masks):,} sampled hold 1 in place of 255."
            self.note(f"The masks hold 0 and 255, read as {' and '.join(classes.names)}.{ones if 1 in lookup else ''}")
            return classes, MaskLabels.from_values(lookup)

        # Grey levels such as 0, 5, 10 or 0, 127, 255 are classes in order. Class numbers start near 1 instead.
        shades = [value for value in values if stats.mask_counts[value] > 1 or len(stats.masks) < 3]
        if shades and shades[0] > 3 and len(shades) <= MAX_SHADES and not (named and shades[-1] < len(named)):
            evenly_to_white = abs(shades[0] * (len(shades) + 1) - IGNORE) <= len(shades) + 1
            if stats.mask_counts[IGNORE] and (len(named) == len(shades) + 2 if named else evenly_to_white):
                shades.append(IGNORE)
            if not named or len(named) == len(shades) + 1:
                classes = named or _unnamed(shades)
                self.note(f"The masks' values 0, {', '.join(map(str, shades))} are read as {', '.join(classes.names)}.")
                if IGNORE not in shades:
                    self._note_ignored(f"give {len(classes) + 1} names in data.classes, the last for 255")
                lookup = {value: index for index, value in enumerate([0, *shades])}
                return classes, MaskLabels.from_values({IGNORE: IGNORE} | lookup)

        last = 1
        for value in values:  # A class may be absent from the masks, but a value far past the others is a mistake.
            if value < MAX_NUMBERED and value - last <= (MAX_SHADES if stats.mask_counts[value] > 1 else 1):
                last = value
        classes = named or _unnamed(range(1, last + 1))
        if last > 1 and not (named or self.declared):
            self.note(f"The masks hold classes 0 to {last}. Name them in data.classes.")
        self._note_ignored("save them as their class's number")
        return classes, MaskLabels.from_values({value: value for value in (*range(len(classes)), IGNORE)})

    def _note_ignored(self, fix: str) -> None:
        if mask_counts := self.stats.mask_counts[IGNORE]:
            found = f"{mask_counts:,} of the {len(self.stats.masks):,} sampled masks have some"
            self.note(f"Pixels of 255 are ignored, and {found}. If they are markings, {fix}.")


def _is_unlabelled(value: int, names: Mapping[int, str], kind: str) -> bool:
    """Whether this value is the background under another name. A first line such as `road` stays class 0."""
    if names.get(value, "").strip("_").lower() not in _UNLABELLED or any(map(is_background, names.values())):
        return False
    return kind_by_name(names.get(0, "lane")) == "line" if value else kind not in NAME_FILES


def _unnamed(values: Sequence[int]) -> Classes:
    names = ["background", *(f"class_{value}" for value in values)]
    return Classes.from_names(names if len(values) > 1 else BINARY)
