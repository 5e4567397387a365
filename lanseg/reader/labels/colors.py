"""Colour tables, which say what class each colour of an RGB mask is."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lanseg.classes import IGNORE, Classes, Color
from lanseg.reader.labels.class_names import MAX_TABLE_BYTES, is_background, is_ignore, make_classes
from lanseg.reader.labels.masks import MaskLabels
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.text import read_text

Table = Mapping[Color, str]

TABLE_FILES = ("label_colors.txt", "class_dict.csv", "labelmap.txt", "colors.txt", "colors.csv", "colors.yaml")

_CHANNEL = r"[\"']?(\d{1,3})(?:\.0+)?[\"']?"
_BETWEEN = r"(?:\s*[,;|]\s*|\s+)"
_COLOR = re.compile(
    rf"#([0-9a-f]{{6}})\b|(?:rgb)?(?<![\w.-]){_CHANNEL}{_BETWEEN}{_CHANNEL}{_BETWEEN}{_CHANNEL}(?![\w.])"
    rf"(?![\"']?{_BETWEEN}[\"']?\d+\b)",  # Of four numbers the first is an id.
    re.IGNORECASE,
)
_DATA_ROW = re.compile(rf"#[0-9a-f]{{6}}\b|\d[\"']?{_BETWEEN}[\"']?\d", re.IGNORECASE)
_PUNCTUATION = " \t\"',;:=|()[]{}\u00a0\u200b\x1a"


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
    """The preset whose road colour (its first) and most of whose fellows are the ones in these masks."""
    for name, table in PRESETS.items():
        if next(iter(table)) in seen and sum(color in table for color in seen) >= max(0.8 * len(seen), 2):
            return name
    return None


def load_table(setting: str | Mapping[str, str]) -> Table:
    """From `data.colors`: a preset's name, a file, or a map of colours to names."""
    if not isinstance(setting, str):
        return _table([("data.colors", f"{color}: {name}") for color, name in setting.items()])
    if setting.strip().lower() in PRESETS:
        return PRESETS[setting.strip().lower()]
    if not (file := Path(setting).expanduser()).is_file():
        raise LansegError(f"data.colors: {unknown_name('file or preset', setting, PRESETS)}")
    text = read_text(file, MAX_TABLE_BYTES)
    if file.suffix.lower() in (".json", ".yaml", ".yml"):
        text = _entry_a_line(text)
    rows = [(f"{file}:{number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip(_PUNCTUATION)]
    rows = [(origin, line) for origin, line in rows if not re.match(r"\s*#(?![0-9a-fA-F]{6}\b)", line)]
    # Whatever comes before the first row of numbers is a title or a header.
    start = next((index for index, (_, line) in enumerate(rows) if _DATA_ROW.search(line)), 0)
    header = rows[start - 1][1] if start else ""
    return _table((origin, _in_rgb_order(line, header)) for origin, line in rows[start:])


def color_labels(table: Table, declared: Classes | None, origin: str) -> tuple[Classes, MaskLabels]:
    """The background is the class so named, or else black's, or else the first. Grey masks hold class numbers."""
    names = [name for name in dict.fromkeys(table.values()) if not is_ignore(name)]
    names.sort(key=lambda name: (not is_background(name), name != table.get((0, 0, 0))))
    classes = declared or make_classes(names, origin)
    if missing := [name for name in names if name not in classes.names]:
        raise LansegError(
            f"{origin} names {', '.join(missing)}, which data.classes lacks. Add it, or leave that key out."
        )
    colors = tuple((color, IGNORE if is_ignore(name) else classes.names.index(name)) for color, name in table.items())
    return classes, MaskLabels.from_values({value: value for value in (*range(len(classes)), IGNORE)}, colors=colors)


def _in_rgb_order(line: str, header: str) -> str:
    """A header may put the channels in any order, as tables made for OpenCV do."""
    separator = max(",;\t|", key=header.count)
    headings, cells = (next(csv.reader([text[:1000]], delimiter=separator), []) for text in (header, line))
    row = {heading.strip(_PUNCTUATION).lower(): cell for heading, cell in zip(headings, cells, strict=False)}
    name = next((row[key] for key in ("name", "class", "class_name", "class name", "label") if key in row), None)
    try:
        channels = [float(row.get(channel) or row[channel[0]]) for channel in ("red", "green", "blue")]
    except (KeyError, ValueError):
        return line
    return line if name is None else "{}: {:g},{:g},{:g}".format(name, *channels)


def _entry_a_line(text: str) -> str:
    """JSON and YAML may put a whole map on one line, or one number on each."""
    text = re.sub(r"\[[\d\s,]*\]", lambda match: " ".join(match[0].split()), text)
    text = re.sub(r":\s*-\s*(\d+)\s+-\s*(\d+)\s+-\s*(\d+)", r": \1,\2,\3", text)
    return re.sub(r"""(?<=["'\]a-zA-Z]), *(?=["'])""", "\n", text)


def _table(rows: Iterable[tuple[str, str]]) -> Table:
    table: dict[Color, str] = {}
    for origin, text in rows:
        match = _COLOR.search(text)
        name = _name_beside(match) if match else ""
        if not match or not name:
            raise LansegError(f"{origin}: {text.strip()[:80]!r} needs a colour, as r,g,b or #rrggbb, and a class name.")
        red, green, blue = bytes.fromhex(match[1]) if match[1] else map(int, match.groups()[1:])
        if max(red, green, blue) > 255:
            raise LansegError(f"{origin}: {red},{green},{blue} is not a colour. Each number is from 0 to 255.")
        if table.setdefault((red, green, blue), name) != name:
            raise LansegError(f"{origin}: {red},{green},{blue} is both {table[red, green, blue]} and {name}. Keep one.")
    return table


def _name_beside(color: re.Match[str]) -> str:
    before, after = color.string[: color.start()], re.sub(r"\s#.*", "", color.string[color.end() :])
    without_id = re.sub(r"^\d+\s*(?:[,;\t]|$)", "", before.strip(_PUNCTUATION))
    return without_id.strip(_PUNCTUATION) or after.strip(_PUNCTUATION)
