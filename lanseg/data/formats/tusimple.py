"""TuSimple: files of JSON lines, with each lane's x at fixed rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.annotations.tusimple import Record, read_records
from lanseg.classes import IGNORE, Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.listfile import Locator, with_siblings
from lanseg.data.discovery.source import Source, as_setting, folder_of, probes, some_of, split_of
from lanseg.data.labels import slots
from lanseg.data.labels.class_names import (
    BINARY,
    class_of_label,
    classes_of_labels,
    declared_classes,
    make_classes,
    with_lines,
)
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.data.labels.shapes import Shape, paint, stroke
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

LAYOUT = "label_data_*.json beside clips/"

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PUBLISHED = re.compile(r"label_data_\d+")


@dataclass(frozen=True)
class TuSimpleLabels:
    width: int
    slots: tuple[int, ...]
    types: tuple[tuple[str, int], ...] = ()
    """The class of each value of the `classes` key. Empty if lanes go by their slots."""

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
        """The published test set has no types, and can still be scored by its lanes."""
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
    files = _label_files(source)
    # The published files come first, because repacked copies add others that repeat them.
    files.sort(key=lambda file: not file.name.lower().startswith(("label_data", "test_label.")))
    samples: dict[tuple[str, str], tuple[str | None, Sample]] = {}
    for file in files:
        split = split_of(source.name(file)) or ("train" if _PUBLISHED.fullmatch(file.stem) else None)
        locate, records = Locator(source, file.parent), read_records(file)
        # test_tasks_0627.json has the test frames with no lanes.
        for record in records if any(record.lanes for record in records) else ():
            image = locate(record.raw_file)
            # clips/0601/<clip>/20.jpg: the clips of one day are cut from the same drives.
            day = folder_of(folder_of(record.raw_file))
            sample = Sample(source.name(image), image, str(file), day, f"{file}:{record.line}", record)
            samples.setdefault((split or "train", image), (split, sample))
    config, width = source.config, slots.line_width(source.config)
    entries, why = list(samples.values()), f"lanes are in {source.use(*files)}"
    records = [sample.shapes for _, sample in entries]
    values = sorted({value for record in records for value in record.classes} - {""})
    if not values or config.slots or len(declared_classes(config) or ()) == 2:
        classes, numbers = slots.lane_classes(config, 6, lambda: max(map(_lane_count, records), default=0))
        labels, decided = TuSimpleLabels(width, numbers), slots.decisions(width, numbers)
        return drawn_dataset(source, "tusimple", classes, labels, entries, format=why, **decided)
    for split, sample in entries:
        if split != "test" and sample.shapes.lanes and not sample.shapes.classes:
            raise LansegError(
                f'{sample.origin} has no "classes", and other frames do. Add them, or read all lanes as one class:\n'
                f"  {as_setting('data.classes', list(BINARY))}"
            )
    are_numbers = all(value.removeprefix("-").isdecimal() for value in values)
    classes, types = _numbered_types(config, sorted(values, key=int)) if are_numbers else _named_types(config, values)
    meanings = ", ".join(f"{value} = {classes.names[number]}" for value, number in types.items() if number != IGNORE)
    return drawn_dataset(
        source,
        "tusimple",
        with_lines(classes, range(len(classes))),
        TuSimpleLabels(width, (1, 1), tuple(types.items())),
        entries,
        format=why,
        names='from the key "classes" (data.classes names its numbers)',
        shapes=f"lines are {width} px wide; {meanings}",
    )


def _lane_count(record: Record) -> int:
    return sum(max(lane, default=-1) >= 0 for lane in record.lanes)


def _named_types(config: DataConfig, values: list[str]) -> tuple[Classes, dict[str, int]]:
    classes = classes_of_labels(config, values, config.path)[0]
    try:
        return classes, {value: class_of_label(value, classes.names, ()) for value in values}
    except ValueError as error:
        raise LansegError(f"A lane in {config.path} has {error}. Add it to data.classes.") from None


def _numbered_types(config: DataConfig, values: list[str]) -> tuple[Classes, dict[str, int]]:
    """Projects count from 0 or from 1, and a small set may lack some of the numbers."""
    made_up = ["background", *(f"class_{value}" for value in values)]
    classes = declared_classes(config) or make_classes(made_up, config.path)
    if len(classes) == len(made_up):
        return classes, {value: number for number, value in enumerate(values, 1)}
    shift = max(1 - int(values[0]), 0)
    if int(values[-1]) + shift >= len(classes):
        raise LansegError(
            f'data.classes has {len(classes) - 1} names after the background, but "classes" in {config.path} holds '
            f"{some_of(values, 12)}. Give a name for each, in that order."
        )
    return classes, {value: int(value) + shift for value in values}


def _label_files(source: Source) -> list[Path]:
    files = source.label_files(*_SUFFIXES)
    return list(
        filter(_has_records, [file for _, file in with_siblings(source.file)] if files and source.file else files)
    )


def _has_records(file: Path) -> bool:
    return bool(re.search(r'"\s*(h_samples|raw_file)\s*"', opening_of(file), re.IGNORECASE))
