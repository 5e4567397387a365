"""TuSimple's files of JSON lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.annotations.limits import check_coordinates, check_lane_count, check_point_count
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

MAX_FILE_BYTES = 512 << 20
ABSENT = -2
"""The x that the data set writes for a row that a lane does not reach."""
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*")


@dataclass(frozen=True)
class Record:
    """One image's truth or prediction."""

    raw_file: str
    h_samples: list[float]
    """Empty in a prediction that leaves its rows to the truth."""
    lanes: list[list[float]]
    run_time: float = 0.0
    line: int = 0
    classes: tuple[str, ...] = ()
    """Each lane's type, a number or a name, which several projects add to the format."""


def read_records(path: Path) -> list[Record]:
    """Objects one a line as published, or indented, or in one array."""
    return [_record(fields, path, line) for line, fields in _objects(path)]


def _objects(path: Path) -> Iterator[tuple[int, Any]]:
    text, decoder = read_text(path, MAX_FILE_BYTES), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            fields, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "too long or too deeply nested"
            raise LansegError(f"{path}, line {line} is not valid JSON ({cause}). Write one object a line.") from None
        yield line, fields


def _record(fields: Any, path: Path, line: int) -> Record:
    where = f"{path}, line {line}"
    fields = {key.strip().lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}
    name, lanes = fields.get("raw_file"), fields.get("lanes")
    if not (isinstance(name, str) and name.strip() and isinstance(lanes, list)):
        raise LansegError(f'{where} is not a TuSimple record: an object with a "raw_file" path and a "lanes" list.')
    check_lane_count(len(lanes), where)
    rows = _numbers(fields.get("h_samples") or [], "h_samples", where)
    lanes = [_numbers(lane, "each lane", where) for lane in lanes]
    for number, lane in enumerate(lanes, 1):
        if len(lane) != (wanted := len(rows or lanes[0])):
            raise LansegError(
                f"{where}: lane {number} has {len(lane)} values, not {wanted}. "
                f"Give one x for each of the h_samples, and {ABSENT} where the lane is absent."
            )
    # The benchmark's own description gives a time for each frame of the clip, of which the last is scored.
    times = fields.get("run_time") or 0
    run_time = _numbers(times[-1:] if isinstance(times, list) else [times], "run_time", where)[0]
    return Record(
        name.strip().replace("\\", "/").removeprefix("./"), rows, lanes, run_time, line, _classes(fields.get("classes"))
    )


def _classes(value: Any) -> tuple[str, ...]:
    """From a list, or from one text such as "1 3 3 2"."""
    words = value.replace(",", " ").split() if isinstance(value, str) else value if isinstance(value, list) else []
    return tuple("" if word is None else str(word).strip().removesuffix(".0") for word in words)


def _numbers(values: Any, what: str, where: str) -> list[float]:
    if not isinstance(values, list):
        raise LansegError(f"{where}: {what} must be a list of numbers, not {values!r:.40}.")
    check_point_count(len(values), where)
    if not {int, float}.issuperset(map(type, values)):
        values = [_number(value, what, where) for value in values]
    try:
        check_coordinates(np.array(values, float), where)
    except OverflowError:
        raise LansegError(f"{where}: {what} holds a number of hundreds of digits. Write pixels.") from None
    return values


def _number(value: Any, what: str, where: str) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise LansegError(f"{where}: {what} must hold only numbers, not {json.dumps(value):.40}.") from None
