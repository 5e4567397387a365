"""Tables that say what class each color or value of a mask is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lanseg.classes import IGNORE, Classes, Color
from lanseg.data.labels.class_names import is_background, is_ignore, make_classes
from lanseg.data.labels.masks import MaskLabels
from lanseg.data.labels.tables import Entry, entries_of, read_table
from lanseg.system.errors import LansegError, unknown_name

Table = Mapping[Color, str]


def _preset(**classes: str) -> Table:
    return {(*bytes.fromhex(code),): name for name, codes in classes.items() for code in codes.split()}


PRESETS = {
    "camvid": _preset(
        background="804080 408040 c00080 0080c0 008040 800000 400080 4000c0 c08040 c0c080 404080 808040 c000c0 804040 "
        "40c080 404000 8080c0 0000c0 c08080 808080 4080c0 000040 004040 c04080 808000 c080c0 400040 c0c000 40c000",
        lane="8000c0 c00040",
        ignore="000000",
    ),
    "comma10k": _preset(background="402020 808060 00ff66 cc00ff 00ccff", lane="ff0000", ignore="000000"),
}


def matching_preset(seen: Collection[Color]) -> str | None:
    """The preset whose road color (its first) and most of whose fellows are the ones in these masks."""
    for name, table in PRESETS.items():
        if next(iter(table)) in seen and sum(color in table for color in seen) >= max(0.8 * len(seen), 2):
            return name
    return None


def load_table(setting: str | Mapping[str, str]) -> Table:
    """From `data.colors`: a preset's name, a file, or a map of colors to names."""
    if not isinstance(setting, str):
        return table_of(entries_of(setting, "data.colors", of_colors=True))
    if setting.strip().lower() in PRESETS:
        return PRESETS[setting.strip().lower()]
    if not (file := Path(setting).expanduser()).is_file():
        raise LansegError(f"data.colors: {unknown_name('file or preset', setting, PRESETS)}")
    return table_of(read_table(file, of_colors=True))


def table_of(entries: Iterable[Entry]) -> Table:
    table: dict[Color, str] = {}
    for origin, name, _, color in entries:
        if color and table.setdefault(color, name) != name:
            raise LansegError(f"{origin}: {','.join(map(str, color))} is both {table[color]} and {name}. Keep one.")
    return table


def table_labels(
    table: Table, values: Mapping[int, str], declared: Classes | None, origin: str
) -> tuple[Classes, MaskLabels]:
    """The background is the class so named, or else black's, or else the first.

    Without `values`, grey masks hold class numbers.
    """
    names = [name for name in dict.fromkeys([*values.values(), *table.values()]) if not is_ignore(name)]
    names.sort(key=lambda name: (not is_background(name), name != table.get((0, 0, 0))))
    if len(backgrounds := list(filter(is_background, names))) > 1:  # CVAT adds its own to the user's.
        names[: len(backgrounds)] = ["background"]
    classes = declared or make_classes(names, origin)
    if missing := [name for name in names if name not in classes.names and not is_background(name)]:
        raise LansegError(
            f"{origin} names {', '.join(missing)}, which data.classes lacks. Add it, or leave that key out."
        )

    def number(name: str) -> int:
        return IGNORE if is_ignore(name) else 0 if is_background(name) else classes.names.index(name)

    lookup = {value: number(name) for value, name in (values or dict(enumerate(classes.names))).items()}
    colors = tuple((color, number(name)) for color, name in table.items())
    advice = {"advice": f"Correct the mask, or add that value to {origin}."} if values else {}
    return classes, MaskLabels.from_values({IGNORE: IGNORE} | lookup, colors=colors, **advice)
