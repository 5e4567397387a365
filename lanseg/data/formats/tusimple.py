"""TuSimple: files of JSON lines, with each lane's x at fixed rows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.request import as_setting
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.locate import Locator, files_with_siblings
from lanseg.data.discovery.pairing import folder_of, split_of
from lanseg.data.discovery.source import Source, probes
from lanseg.data.labels import slots
from lanseg.data.labels.class_names import (
    BINARY,
    class_of_label,
    classes_of_labels,
    declared_classes,
    make_classes,
    with_lines,
)
from lanseg.data.labels.shapes import Shape, errors_in, paint, shape_dataset, stroke
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.text import opening_of, read_text

LAYOUT = "label_data_*.json beside clips/"
MAX_FILE_BYTES = 512 << 20
ABSENT = -2
"""The x that the data set writes for a row that a lane does not reach."""

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PUBLISHED = re.compile(r"label_data_\d+")
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*")


# The files of JSON lines


@dataclass(frozen=True)
class Record:
    """One image's truth or prediction."""

    raw_file: str
    h_samples: list[float]
    """May be empty in a prediction, which then has the label's rows."""
    lanes: list[list[float]]
    run_time: float = 0.0
    line: int = 0
    classes: tuple[str, ...] = ()
    """Each lane's type, a number or a name, which several projects add to the format."""


def read_records(path: Path) -> list[Record]:
    """Read JSON objects: one on each line as published, or indented, or in one array."""
    text, decoder = read_text(path, MAX_FILE_BYTES), json.JSONDecoder()
    records, line, start, end = [], 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            fields, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "too long or too deeply nested"
            raise LansegError(f"{path}, line {line} is not valid JSON ({cause}). Write one object a line.") from None
        records.append(_record(fields, path, line))
    return records


def at_rows(polylines: Iterable[np.ndarray], rows: Sequence[float], width: int) -> list[list[int]]:
    """Each lane's x at each row, at the crossing nearest to the car. A lane that crosses no row is left out."""
    lanes, ys = [], np.array(rows, float)[:, None]
    for points in (each for each in polylines if len(each) > 1):
        # Our pixel centres are at +0.5, and the data set counts whole pixels.
        (x0, y0), (x1, y1) = (points[:-1] - 0.5).T, (points[1:] - 0.5).T
        crosses = (np.minimum(y0, y1) <= ys) & (ys <= np.maximum(y0, y1))
        xs = np.rint(x0 + (x1 - x0) * (ys - y0) / np.where(y0 == y1, 1, y1 - y0))
        crosses &= (xs >= 0) & (xs < width)
        if crosses.any():
            first = xs[np.arange(len(ys)), crosses.argmax(axis=1)]
            lanes.append(np.where(crosses.any(axis=1), first, ABSENT).astype(int).tolist())
    return lanes


def _record(fields: Any, path: Path, line: int) -> Record:
    where = f"{path}, line {line}"
    fields = {key.strip().lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}
    name, lanes = fields.get("raw_file"), fields.get("lanes")
    if not (isinstance(name, str) and name.strip() and isinstance(lanes, list)):
        raise LansegError(f'{where} is not a TuSimple record: an object with a "raw_file" path and a "lanes" list.')
    slots.check_lane_count(len(lanes), where)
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
    """The lane types, from a list or from a string such as "1 3 3 2"."""
    words = value.replace(",", " ").split() if isinstance(value, str) else value if isinstance(value, list) else []
    return tuple("" if word is None else str(word).strip().removesuffix(".0") for word in words)


def _numbers(values: Any, what: str, where: str) -> list[float]:
    if not isinstance(values, list):
        raise LansegError(f"{where}: {what} must be a list of numbers, not {values!r:.40}.")
    try:
        if not {int, float}.issuperset(map(type, values)):
            values = [float(str(value)) for value in values]
    except ValueError as error:
        raise LansegError(f"{where}: {what} must hold only numbers ({error!s:.80}).") from None
    slots.check_lane(values, where)
    return values


# The data set


@dataclass(frozen=True)
class TuSimpleLabels:
    width: int
    slots: tuple[int, ...]
    types: tuple[tuple[str, int], ...] = ()
    """The class of each value of the `classes` key. Empty if a lane's slot decides its class."""

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        record = sample.shapes
        if record.lanes and not record.h_samples:
            raise LansegError(f"{sample.origin} has lanes but no h_samples. Is it a prediction, and not a label?")
        lanes = _points(record)
        if any((lane > np.multiply(frame, 1.1)).any() for lane in lanes):
            raise LansegError(
                f"{sample.origin} has points outside {sample.image}, which is {frame[0]}×{frame[1]}. "
                "If the image was resized, use the original."
            )
        if not self.types:
            return slots.draw_slots(lanes, frame, self.width, self.slots)
        typed = zip(self._classes(sample, IGNORE), lanes, strict=True)
        return paint(
            [Shape(number, stroke(lane + 0.5, self.width, frame)) for number, lane in typed if len(lane)], frame
        )

    def lines(self, sample: Sample) -> Lines:
        typed = zip(self._classes(sample, self.slots[0]), _points(sample.shapes), strict=True)
        return [(number, points + 0.5) for number, points in typed]

    def _classes(self, sample: Sample, untyped: int) -> list[int]:
        """The class of each lane. It is `untyped` where there are no types, as in the published test set."""
        record, numbers = sample.shapes, dict(self.types)
        if not (self.types and record.classes):
            return [untyped] * len(record.lanes)
        if len(record.classes) != len(record.lanes) or not all(record.classes):
            raise LansegError(
                f'{sample.origin} has {len(record.lanes)} lanes, but its "classes" are {list(record.classes)}. '
                "Give one for each lane."
            )
        return [numbers[value] for value in record.classes]


def _points(record: Record) -> list[np.ndarray]:
    return [np.column_stack([xs, record.h_samples])[np.array(xs) >= 0] for xs in record.lanes]


def detect(source: Source) -> bool:
    return any(map(_has_records, probes(source.label_files(*_SUFFIXES))))


def read(source: Source) -> Dataset:
    files = list(filter(_has_records, files_with_siblings(source, *_SUFFIXES)))
    # The published files come first, because repacked copies add others that repeat them.
    files.sort(key=lambda file: not file.name.lower().startswith(("label_data", "test_label.")))
    samples: dict[tuple[str, str], Sample] = {}
    for file in files:
        split = split_of(source.name(file)) or ("train" if _PUBLISHED.fullmatch(file.stem) else None)
        locate, records = Locator(source, file.parent), read_records(file)
        # test_tasks_0627.json has the test frames with no lanes.
        for record in records if any(record.lanes for record in records) else ():
            image = locate(record.raw_file)
            # clips/0601/<clip>/20.jpg: the clips of one day are cut from the same drives.
            day = folder_of(folder_of(record.raw_file))
            sample = Sample(
                source.name(image), image, str(file), day, f"{file}:{record.line}", record, named_split=split
            )
            samples.setdefault((split or "train", image), sample)
    source.decisions["format"] = f"lanes are in {source.use(*files)}"
    return _of_samples(source, list(samples.values()))


def _of_samples(source: Source, samples: Sequence[Sample]) -> Dataset:
    config, width, records = source.config, slots.line_width(source.config), [sample.shapes for sample in samples]
    source.decisions["shapes"] = f"lines are {width} px wide"
    values = sorted({value for record in records for value in record.classes} - {""})
    if not values or config.slots or len(declared_classes(config) or ()) == 2:
        classes, numbers = slots.lane_classes(source, 6, lambda: max(map(_lane_count, records), default=0))
        return shape_dataset(source, "tusimple", classes, TuSimpleLabels(width, numbers), samples)
    for sample in samples:
        if sample.named_split != "test" and sample.shapes.lanes and not sample.shapes.classes:
            raise LansegError(
                f'{sample.origin} has no "classes", and other frames do. Add them, or read all lanes as one class:\n'
                f"  {as_setting('data.classes', list(BINARY))}"
            )
    if all(value.removeprefix("-").isdecimal() for value in values):
        classes, types = _numbered_types(config, sorted(values, key=int))
    else:
        classes, table = classes_of_labels(source, values, config.path)
        with errors_in(f"A lane in {config.path}", " Add it to data.classes."):
            types = {value: class_of_label(value, table) for value in values}
    meanings = ", ".join(f"{value} = {classes.names[number]}" for value, number in types.items() if number != IGNORE)
    source.decisions["shapes"] += f"; {meanings}"
    source.decisions["names"] = 'from the key "classes" (data.classes names its numbers)'
    reader = TuSimpleLabels(width, (1, 1), tuple(types.items()))
    return shape_dataset(source, "tusimple", with_lines(classes, range(len(classes))), reader, samples)


def _lane_count(record: Record) -> int:
    return sum(max(lane, default=-1) >= 0 for lane in record.lanes)


def _numbered_types(config: DataConfig, values: list[str]) -> tuple[Classes, dict[str, int]]:
    """Classes for numeric lane types. Projects count from 0 or from 1, and a small set may lack some numbers."""
    generated = ["background", *(f"class_{value}" for value in values)]
    classes = declared_classes(config) or make_classes(generated, config.path)
    if len(classes) == len(generated):
        return classes, {value: number for number, value in enumerate(values, 1)}
    shift = max(1 - int(values[0]), 0)
    if int(values[-1]) + shift >= len(classes):
        raise LansegError(
            f'data.classes has {len(classes) - 1} names after the background, but "classes" in {config.path} holds '
            f"{some_of(values, 12)}. Give a name for each, in that order."
        )
    return classes, {value: int(value) + shift for value in values}


def _has_records(file: Path) -> bool:
    return bool(re.search(r'"\s*(h_samples|raw_file)\s*"', opening_of(file), re.IGNORECASE))
