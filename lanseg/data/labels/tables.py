"""Files that give classes their names, mask values or colours, as labelling tools and people write them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanseg.classes import Color
from lanseg.data.discovery.source import read_json, read_yaml
from lanseg.data.labels.class_names import is_background
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

MAX_TABLE_BYTES = 1 << 20
MAX_ROWS = 5000

_NAME_KEYS = ("name", "classname", "labelname", "title", "class", "label", "category")
_VALUE_KEYS = ("pixelvalue", "value", "id", "index", "idx", "classid", "labelid", "labelidx", "gray", "grey")
_COLOR_KEYS = ("color", "colour", "rgb", "colorrgb", "rgbvalues", "hex")
_SECTIONS = ("colors", "colours", "classes", "labels", "categories", "names", "id2label")
_PADDING = " \t\"'\u00a0\u200b\u201c\u201d\x1a"
_HEX = re.compile(r"#([0-9a-f]{6})", re.IGNORECASE)
_NUMBER = re.compile(r"(?:rgb)?[(\[\"']*(-?\d{1,9}(?:\.\d{1,20})?(?:e\+?\d{1,2})?)[)\]\"']*", re.IGNORECASE)
_LABELMAP_ROW = re.compile(r"(.+):(\d{1,3},\d{1,3},\d{1,3}):[^:]*:[^:]*")
"""CVAT's name:r,g,b:parts:actions, whose name may be a number or hold a colon."""
_MAX_ID = 64
_FORM = "needs a colour, as r,g,b or #rrggbb, and a class name"


class Entry(NamedTuple):
    origin: str
    name: str
    value: int | None = None
    color: Color | None = None


class _Row(NamedTuple):
    """A line with no header above it: the numbers on either side of its name."""

    origin: str
    text: str
    before: list[int]
    name: str
    after: list[int]
    color: Color | None
    is_spaced: bool
    """Whether only spaces part the name from the numbers, so that one of them may belong to it."""


def read_table(file: Path, *, of_colors: bool = False) -> list[Entry]:
    """With `of_colors`, every row must have a colour."""
    if file.suffix.lower() == ".json":
        return entries_of(read_json(file, MAX_TABLE_BYTES), str(file), of_colors=of_colors)
    if file.suffix.lower() in (".yaml", ".yml"):
        return entries_of(read_yaml(file, MAX_TABLE_BYTES), str(file), of_colors=of_colors)
    lines = enumerate(read_text(file, MAX_TABLE_BYTES).split("\n"), 1)
    rows = [(f"{file}:{number}", line.strip(" \t\u00a0\u200b\x1a")) for number, line in lines]
    rows = [(at, line) for at, line in rows if line.strip(_PADDING + ",;|") and (line[0] != "#" or _HEX.match(line))]
    _limit(len(rows), file)
    try:
        return _checked(_from_text(rows, of_colors), of_colors)
    except csv.Error as error:
        raise LansegError(f"{file} is not a table of classes: {error}.") from None


def entries_of(tree: Any, origin: str, *, of_colors: bool = False) -> list[Entry]:
    """From parsed JSON or YAML: a list of names or of records, or a map either way round."""
    if isinstance(tree, Mapping):
        sections = (value for key, value in tree.items() if _key(key) in _SECTIONS and _color(value) is None)
        tree = next((value for value in sections if isinstance(value, Mapping | list)), tree)
    if not isinstance(tree, Mapping | list):
        raise LansegError(f"{origin} is neither a map nor a list of classes.")
    _limit(len(tree), origin)
    if isinstance(tree, list):
        entries = [_from_item(item, f"{origin}, entry {number}") for number, item in enumerate(tree, 1)]
    else:
        entries = [_from_pair(str(key), value, f"{origin}, entry {key!s:.40}") for key, value in tree.items()]
    return _checked(entries, of_colors)


def _limit(count: int, origin: object) -> None:
    if count > MAX_ROWS:
        raise LansegError(f"{origin} has {count:,} rows, over the limit of {MAX_ROWS:,} for a table of classes.")


def _checked(entries: Iterable[Entry], of_colors: bool) -> list[Entry]:
    entries = list(entries)
    of_colors = of_colors or any(entry.color for entry in entries)
    of_values = not of_colors and any(entry.value is not None for entry in entries)
    for entry in entries:
        if of_values and (entry.value is None or not entry.name):
            raise LansegError(f"{entry.origin} needs a whole number and a class name.")
        if not entry.name or (of_colors and entry.color is None):
            raise LansegError(f"{entry.origin} {_FORM if of_colors else 'needs a class name'}.")
        if entry.color and not all(0 <= channel <= 255 for channel in entry.color):
            shown = ",".join(map(str, entry.color))
            raise LansegError(f"{entry.origin}: {shown} is not a colour. Each number is from 0 to 255.")
    return entries


def _from_item(item: Any, origin: str) -> Entry:
    return _from_record(item, origin) if isinstance(item, Mapping) else Entry(origin, _text(item))


def _from_pair(key: str, value: Any, origin: str) -> Entry:
    if color := _color(key):
        return Entry(origin, _text(value), color=color)
    if isinstance(value, Mapping):
        return _from_record({"category" if _number(key) is None else "idx": key, **value}, origin)
    if color := _color(value):
        return Entry(origin, _text(key), color=color)
    if (number := _number(key)) is not None:
        return Entry(origin, _text(value), number)
    return Entry(origin, "" if _number(value) is None else _text(key), _number(value))


def _from_record(record: Mapping[Any, Any], origin: str) -> Entry:
    fields = {_key(key): value for key, value in record.items()}
    name, value, color = (
        next((fields[key] for key in keys if key in fields), "") for keys in (_NAME_KEYS, _VALUE_KEYS, _COLOR_KEYS)
    )
    channels = [fields.get(channel, fields.get(channel[0])) for channel in ("red", "green", "blue")]
    return Entry(origin, _text(name), _number(value), _color(color) or _color(channels))


def _from_text(rows: Sequence[tuple[str, str]], of_colors: bool) -> list[Entry]:
    for index, (_, line) in enumerate(rows[:5]):  # A title may come above the header.
        headings = _cells(line) if len(_cells(line)) > 1 else line.split()
        keys = set(map(_key, headings))
        if keys & set(_NAME_KEYS) and (keys & {*_VALUE_KEYS, *_COLOR_KEYS, "r", "red"}) and _delimiter(line) != " ":
            return [_under(headings, _cells(text, _delimiter(line)), origin) for origin, text in rows[index + 1 :]]
    if not rows:
        return []
    labelmap = [Entry(at, _text(m[1]), color=_color(m[2])) for at, line in rows if (m := _LABELMAP_ROW.fullmatch(line))]
    if len(labelmap) == len(rows):
        return labelmap
    parsed = [_split(origin, line) for origin, line in rows]
    is_colored = [bool(row.color) or len(row.before) >= 3 or len(row.after) >= 3 for row in parsed]
    if of_colors or any(is_colored):
        start = next((index for index, row in enumerate(parsed) if row.color or len(row.before + row.after) > 1), 0)
        return list(_colored(parsed[start:]))
    return _named([(origin, re.split(r"\s#\s", line)[0].rstrip()) for origin, line in rows])


def _named(rows: Sequence[tuple[str, str]]) -> list[Entry]:
    """Lines of names, with or without their values."""
    numbered = [re.fullmatch(r"(-?\d{1,9})\s*[\s:,;=]\s*(.+)", line) for _, line in rows]
    if len(rows) > 1 and all(numbered[1:]):
        return [Entry(at, _text(m[2].rstrip(",;")), int(m[1])) for (at, _), m in zip(rows, numbered, strict=True) if m]
    if len(rows) == 1:
        line = re.sub(r"^\[([^,]*,.*)\]$", r"\1", rows[0][1])
        return [Entry(rows[0][0], name) for name in _cells(line, _delimiter(line, "\t;,", ",")) if name]
    # `lane 1` is a name, unless `background 0` shows that a space parts names from values.
    is_spaced = any(is_background(line.rpartition(" ")[0]) for _, line in rows)
    lines = ("=".join(line.rsplit(" ", 1)) if is_spaced else line for _, line in rows)
    valued = [re.fullmatch(r"(.*[^\s:,;=])\s*[\t:,;=][\s=]*(\d{1,9})", line) for line in lines]
    if all(valued):
        return [Entry(at, _text(m[1]), int(m[2])) for (at, _), m in zip(rows, valued, strict=True) if m]
    return [Entry(origin, _text(line.strip(",;"))) for origin, line in rows]


def _under(headings: list[str], cells: list[str], origin: str) -> Entry:
    """A colour that was written as r,g,b without quotes spills into the next two columns."""
    at = next((index for index, heading in enumerate(headings) if _key(heading) in _COLOR_KEYS), len(cells))
    if len(cells) >= len(headings) + 2 and _color(cells[at : at + 3]):
        cells[at : at + 3] = [",".join(cells[at : at + 3])]
    return _from_record(dict(zip(headings, cells, strict=False)), origin)


def _split(origin: str, line: str) -> _Row:
    cells = [cell for cell in _cells(re.sub(r"\s#(?![0-9a-fA-F]{6}\b).*", "", line)) if cell]
    codes = [match for cell in cells if (match := _HEX.search(cell))]
    words = [[word for word in re.split(r"[\s,]+", _HEX.sub("", cell)) if word.strip("()[]")] for cell in cells]
    at = next((index for index, own in enumerate(words) if None in map(_number, own)), len(words))
    before, after = ([_number(word) for own in side for word in own] for side in (words[:at], words[at + 1 :]))
    after = after[: [*after, None].index(None)]  # What follows, such as CVAT's parts and actions, says nothing here.
    name, is_spaced = (_HEX.sub("", cells[at]) if at < len(cells) else ""), False
    if len(before) < 3 and len(after) < 3 and not codes and name:
        numbers = list(map(_number, words[at]))
        first, last = numbers.index(None), len(numbers) - numbers[::-1].index(None)
        before, after = before + numbers[:first], numbers[last:] + after
        name, is_spaced = " ".join(words[at][first:last]), last - first < len(numbers)
    sides = [[number for number in side if number is not None] for side in (before, after)]
    return _Row(origin, line, sides[0], _text(name), sides[1], _color(codes[0][0]) if codes else None, is_spaced)


def _colored(rows: Sequence[_Row]) -> Iterator[Entry]:
    """A fourth number is the class's id. Only the whole table shows whether it comes first or last."""
    runs = [max(row.before, row.after, key=len) for row in rows]
    ends = _id_ends([row.name for row in rows], runs) if all(len(run) == 4 for run in runs) else []
    for row, run in zip(rows, runs, strict=True):
        other, where = (row.after if run is row.before else row.before), f"{row.origin}: {row.text[:80]!r}"
        if row.color:
            yield Entry(where, row.name, run[0] if run else None, row.color)
        elif len(run) == 3 and row.is_spaced and run is row.before:
            yield Entry(where, " ".join([row.name, *map(str, other)]), None, _color(run))
        elif len(run) == 3 and len(other) <= 1:
            yield Entry(where, row.name, other[0] if other else None, _color(run))
        elif len(run) != 4 or not row.name:
            raise LansegError(f"{where} {_FORM}.")
        elif len({(run[end], _color(run[1:] if end == 0 else run[:3])) for end in ends}) == 1:
            yield Entry(where, row.name, run[ends[0]], _color(run[1:] if ends[0] == 0 else run[:3]))
        elif not ends and row.is_spaced and run is row.after and 0 < run[0] < _MAX_ID and not 0 < run[3] < 16:
            yield Entry(where, f"{row.name} {run[0]}", None, _color(run[1:]))  # lane 1 255 0 0
        else:
            raise LansegError(
                f"{where} has four numbers, and does not show which is not part of the colour. "
                "Give the table a header, such as name,r,g,b,id."
            )


def _id_ends(names: Sequence[str], runs: Sequence[list[int]]) -> list[int]:
    """The ends (0 and -1) whose numbers go one to one with the names. Small numbers are the likelier ids."""
    columns = {end: [run[end] for run in runs] for end in (0, -1)}
    ends = [
        end
        for end, ids in columns.items()
        if len(set(zip(ids, names, strict=True))) == len(set(ids)) == len(set(names))
    ]
    small = [end for end in ends if max(columns[end]) < max(_MAX_ID, len(runs) + 1)]
    may_be_opacity = set(columns[-1]) in ({1}, {255})
    return small or ([] if may_be_opacity else ends)


def _delimiter(line: str, choices: str = "\t;|:=,", otherwise: str = " ") -> str:
    outside_quotes = re.sub(r'"[^"]*"', "", line)
    return next((choice for choice in choices if choice in outside_quotes), otherwise)


def _cells(line: str, delimiter: str | None = None) -> list[str]:
    delimiter = delimiter or _delimiter(line, otherwise=",")
    return [_text(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _key(heading: object) -> str:
    return re.sub(r"[\W_]", "", str(heading).lower())


def _text(value: object) -> str:
    return "" if value is None or isinstance(value, Mapping | list) else str(value).strip(_PADDING)


def _number(value: object) -> int | None:
    match = _NUMBER.fullmatch(_text(value))
    return int(float(match[1])) if match and float(match[1]).is_integer() else None


def _color(value: object) -> Color | None:
    if match := _HEX.fullmatch(_text(value)):
        value = list(bytes.fromhex(match[1]))
    words = value if isinstance(value, list) else re.split(r"[\s,;|]+", _text(value).strip("()[] "))
    numbers = [number for word in words[:4] if (number := _number(word)) is not None]
    return (numbers[0], numbers[1], numbers[2]) if len(numbers) == len(words) == 3 else None
