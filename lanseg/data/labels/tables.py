"""Files that give classes their names, mask values or colors, as labelling tools and people write them."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanseg.classes import Color
from lanseg.data.discovery.source import Source
from lanseg.data.labels.class_names import is_background
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.text import PADDING, SEPARATORS, read_json, read_yaml, text_rows

MAX_TABLE_BYTES = 1 << 20
MAX_ROWS = 5000

_NAME_KEYS = ("name", "classname", "labelname", "title", "class", "label", "category")
_VALUE_KEYS = ("pixelvalue", "value", "id", "index", "idx", "classid", "labelid", "labelidx", "gray", "grey")
_COLOR_KEYS = ("color", "colour", "rgb", "colorrgb", "rgbvalues", "hex")
_SECTIONS = ("colors", "colours", "classes", "labels", "categories", "names", "id2label")
_LONGEST_ROW = 300
_HEX = re.compile(r"#([0-9a-f]{6})", re.IGNORECASE)
_NUMBER = re.compile(r"(?:rgb)?[(\[\"']*(-?\d{1,9}(?:\.\d{1,20})?(?:e\+?\d{1,2})?)[)\]\"']*", re.IGNORECASE)
_FORM = "needs a color, as r,g,b or #rrggbb, and a class name"

_GAP = r"(?:\s*[\t,;:=|]\s*|\s+)"
_COLOR = r"(?P<color>#[0-9a-f]{6}|(?:rgb)?[(\[\"']?\d+(?:\s*[,;|]\s*|\s+)\d+(?:\s*[,;|]\s*|\s+)\d+[)\]\"']?)"
_ID = r"(?P<id>\d{1,9})"
_COLOR_ROWS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        r"(?P<name>.+):(?P<color>\d+,\d+,\d+):[^:]*:[^:]*",  # CVAT's name:r,g,b:parts:actions
        rf"{_COLOR}{_GAP}(?P<name>.+?)(?:\s*[\t,;|]\s*{_ID})?",
        rf"(?:{_ID}\s*[\t,;:=|]\s*|(?P<spaced>\d{{1,9}}) +(?=\D+\s\d+\s+\d))?(?P<name>.+?){_GAP}{_COLOR}",
    )
]
"""The lines of a color table with no header."""
_SPREADSHEET_NUMBER = re.compile(r'"\d{1,3}"|\b\d{1,3}(?:\.0+|(?:\.\d+)?E\+0[0-2])\b')
_FOUR_NUMBERS = re.compile(r"(?<!\w)(?!(?<=\w )\d\d?[,;|\t])(\d+)[\s,;|]+(\d+)[\s,;|]+(\d+)[\s,;|]+(\d+)(?![\w-])")
"""A color and an id. In `lane 1,255,0,0`, though, the 1 belongs to the name."""

NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "classnames.txt", "classes.names", "obj.names")
COLOR_FILES = ("label_colors.txt", "class_dict.csv", "labelmap.txt", "colors.txt", "colors.csv", "colors.yaml")
TOOL_FILES = (
    "_classes.csv",  # Roboflow
    "class_name_to_id.txt",  # PaddleX
    "autosave_label.txt",  # EISeg
    "mask_grayscale_map.json",  # X-AnyLabeling
    "mask_color_map.json",
    "obj_class_to_machine_color.json",  # Supervisely
)
OTHER_FILES = (
    *("label_names.txt", "class_name.txt", "label.txt", "classes.csv", "labels.csv", "class_names.csv"),
    *("classes.json", "labels.json", "id2label.json", "data.yaml", "dataset.yaml", "classes.yaml"),
    *("class_names.json", "label2id.json", "label_map.json", "colors.json", "class_dict_seg.csv"),
)
"""These names are common, so a file that is not a table of classes is skipped."""


class Entry(NamedTuple):
    origin: str
    name: str
    value: int | None = None
    color: Color | None = None


def read_table(file: Path, *, of_colors: bool = False) -> list[Entry]:
    """Read a class table from JSON, YAML, CSV or text. With `of_colors`, every row must have a color."""
    if file.suffix.lower() == ".json":
        return entries_of(read_json(file, MAX_TABLE_BYTES), str(file), of_colors=of_colors)
    if file.suffix.lower() in (".yaml", ".yml"):
        return entries_of(read_yaml(file, MAX_TABLE_BYTES), str(file), of_colors=of_colors)
    rows = [(f"{file}:{number}", line) for number, line in text_rows(file, MAX_TABLE_BYTES)]
    _limit(len(rows), file)
    try:
        return _checked(_from_text(rows, of_colors), of_colors)
    except csv.Error as error:
        raise LansegError(f"{file} is not a table of classes: {error}.") from None


def entries_of(tree: Any, origin: str, *, of_colors: bool = False) -> list[Entry]:
    """Entries from parsed JSON or YAML: a list of names or of records, or a map from or to names."""
    if isinstance(tree, Mapping):
        sections = (value for key, value in tree.items() if _key(key) in _SECTIONS and _color(value) is None)
        tree = next((value for value in sections if isinstance(value, Mapping | list)), tree)
    if not isinstance(tree, Mapping | list):
        raise LansegError(f"{origin} is neither a map nor a list of classes.")
    _limit(len(tree), origin)
    if isinstance(tree, list):
        items = ((f"{origin}, entry {number}", item) for number, item in enumerate(tree, 1))
        entries = [
            _from_record(item, at) if isinstance(item, Mapping) else Entry(at, _text(item)) for at, item in items
        ]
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
            raise LansegError(f"{entry.origin}: {shown} is not a color. Each number is from 0 to 255.")
    return entries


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
    lines = [line for _, line in rows]
    for index, line in enumerate(lines[:5]):  # A title may come above the header.
        keys = set(map(_key, re.split(f"[{SEPARATORS}]", line)))
        if keys & set(_NAME_KEYS) and keys & {*_VALUE_KEYS, *_COLOR_KEYS, "r", "red"}:
            delimiter = csv.Sniffer().sniff(line, SEPARATORS).delimiter
            headings, *table = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
            return [_under(headings, cells, at) for (at, _), cells in zip(rows[index + 1 :], table, strict=False)]
    rows = [(origin, re.sub(r"\s#(?![0-9a-fA-F]{6}\b).*", "", line).strip(" \t,;")) for origin, line in rows]
    plain = [(at, _SPREADSHEET_NUMBER.sub(lambda cell: str(_number(cell[0])), line)) for at, line in rows]
    if not (of_colors or any(_color_row(line) for _, line in plain)):
        return _named(rows)
    # A title or a header has no numbers that could be a color.
    rows = plain[next((at for at, (_, line) in enumerate(plain) if re.search(r"#|\d\W+\d", line)), 0) :]
    return [_colored(*row) for row in rows]


def _color_row(line: str) -> re.Match[str] | None:
    matches = (form.fullmatch(line) for form in _COLOR_ROWS if len(line) <= _LONGEST_ROW)
    return next(filter(None, matches), None)


def _colored(origin: str, line: str) -> Entry:
    where = f"{origin}: {line[:80]!r}"
    if _FOUR_NUMBERS.search(line):
        raise LansegError(
            f"{where} has four numbers, and does not say which is not part of the color. "
            "Save the table as CSV with a header, such as name,r,g,b,id."
        )
    if not (match := _color_row(line)):
        return Entry(where, "")
    fields = match.groupdict()
    return Entry(
        where, _text(fields["name"]), _number(fields.get("id") or fields.get("spaced")), _color(fields["color"])
    )


def _named(rows: Sequence[tuple[str, str]]) -> list[Entry]:
    """Lines of names, with or without their values."""
    numbered = [re.fullmatch(r"(-?\d{1,9})\s*[\s:,;=]\s*(.+)", line) for _, line in rows]
    if len(rows) > 1 and all(numbered[1:]):
        return [Entry(at, _text(m[2].rstrip(",;")), int(m[1])) for (at, _), m in zip(rows, numbered, strict=True) if m]
    if len(rows) == 1:
        line = re.sub(r"^\[([^,]*,.*)\]$", r"\1", rows[0][1])
        return [Entry(rows[0][0], name) for name in map(_text, re.split("[\t;,]", line)) if name]
    # `lane 1` is a name, unless a row such as `background 0` shows that a space separates names from values.
    is_spaced = any(is_background(line.rpartition(" ")[0]) for _, line in rows)
    lines = ("=".join(line.rsplit(" ", 1)) if is_spaced else line for _, line in rows)
    valued = [re.fullmatch(r"(.*[^\s:,;=])\s*[\t:,;=][\s=]*(\d{1,9})", line) for line in lines]
    if all(valued):
        return [Entry(at, _text(m[1]), int(m[2])) for (at, _), m in zip(rows, valued, strict=True) if m]
    return [Entry(origin, _text(line.strip(",;"))) for origin, line in rows]


def _under(headings: list[str], cells: list[str], origin: str) -> Entry:
    """The entry of a CSV row. An unquoted r,g,b color takes up three columns, which are joined again."""
    at = next((index for index, heading in enumerate(headings) if _key(heading) in _COLOR_KEYS), len(cells))
    if len(cells) >= len(headings) + 2 and _color(cells[at : at + 3]):
        cells[at : at + 3] = [",".join(cells[at : at + 3])]
    return _from_record(dict(zip(headings, cells, strict=False)), origin)


def _key(heading: object) -> str:
    return re.sub(r"[\W_]", "", str(heading).lower())


def _text(value: object) -> str:
    return "" if value is None or isinstance(value, Mapping | list) else str(value).strip(PADDING)


def _number(value: object) -> int | None:
    match = _NUMBER.fullmatch(_text(value))
    return int(float(match[1])) if match and float(match[1]).is_integer() else None


def _color(value: object) -> Color | None:
    if match := _HEX.fullmatch(_text(value)):
        value = list(bytes.fromhex(match[1]))
    words = value if isinstance(value, list) else re.split(r"[\s,;|]+", _text(value).removeprefix("rgb").strip("()[] "))
    numbers = [number for word in words[:4] if (number := _number(word)) is not None]
    return (numbers[0], numbers[1], numbers[2]) if len(numbers) == len(words) == 3 else None


class ClassFile(NamedTuple):
    path: Path
    entries: list[Entry]
    is_binding: bool = False
    """Whether its values and their order are used as they are, whatever the masks hold."""

    @property
    def names(self) -> list[str]:
        """The class names, in the order of their ids, or else of the rows."""
        return [entry.name for entry in sorted(self.entries, key=lambda entry: entry.value or 0)]


def class_files(source: Source, names: Sequence[str], optional: Sequence[str] = OTHER_FILES) -> Iterator[ClassFile]:
    """The class files with these `names` near the data set's root, in order. An `optional` one may be unreadable."""
    for name in names:
        try:
            copies = [ClassFile(path, read_table(path)) for path in source.nearest(name)]
        except LansegError:
            if name in optional or source.config.classes:  # data.classes replaces it.
                continue
            raise
        if copies and (fullest := max(copies, key=lambda copy: len(copy.entries))).entries:
            for copy in copies:
                _refuse_other_numbering(fullest, copy)
            yield fullest


def names_by_id(file: ClassFile) -> dict[int, str]:
    """The class names by id, in order. If the rows have no ids, they count from 0."""
    if any(entry.value is None for entry in file.entries):
        return dict(enumerate(entry.name for entry in file.entries))
    names: dict[int, str] = {}
    for entry in sorted(file.entries, key=lambda entry: entry.value or 0):
        if entry.value is not None and entry.value >= 0 and names.setdefault(entry.value, entry.name) != entry.name:
            raise LansegError(f"{entry.origin}: {entry.value} is both {names[entry.value]} and {entry.name}. Keep one.")
    return names


def _refuse_other_numbering(one: ClassFile, other: ClassFile) -> None:
    if one is other or any(entry.color for entry in one.entries):
        return
    ours = names_by_id(one)
    for number, name in names_by_id(other).items():
        if ours.get(number, name).casefold() != name.casefold():
            raise LansegError(
                f"Class {number} is {ours[number]} in {one.path}, and {name} in {other.path}, so the same number "
                "means different things in different folders. Export them all with one list of classes, or give the "
                "folder of the labelling tool's own files, such as LabelMe's JSON."
            )


# Color tables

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
    """The preset that has most of these masks' colors. Its first color, the road's, must be among them."""
    for name, table in PRESETS.items():
        if next(iter(table)) in seen and sum(color in table for color in seen) >= max(0.8 * len(seen), 2):
            return name
    return None


def load_table(setting: str | Mapping[str, str]) -> Table:
    """The color table in `data.colors`, which is a preset's name, a file, or a map of colors to names."""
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
