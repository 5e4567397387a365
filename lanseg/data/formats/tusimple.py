"""TuSimple: files of JSON lines, with each lane's x at fixed rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.annotations.tusimple import Record, read_records
from lanseg.classes import IGNORE, Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.listfile import Locator, with_siblings
from lanseg.data.discovery.source import Source, folder_of, probes, some_of, split_of
from lanseg.data.labels import slots
from lanseg.data.labels.class_names import class_of_label, classes_of_labels, declared_classes, make_classes, with_lines
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.data.labels.shapes import Shape, paint, stroke
from lanseg.system.errors import LansegError, quoted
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
    config, width = source.config, source.config.line_width or slots.DEFAULT_WIDTH
    records = [sample.shapes for _, sample in samples.values()]
    if any(record.classes for record in records) and not config.slots and len(declared_classes(config) or ()) != 2:
        classes, types = _typed_classes(
            config, [sample for split, sample in samples.values() if split != "test"], records
        )
        classes = with_lines(classes, range(len(classes)))
        labels = TuSimpleLabels(width, (1, 1), tuple(types.items()))
        meanings = ", ".join(f"{value} = {classes.names[at]}" for value, at in types.items() if at != IGNORE)
        decided: dict[str, Any] = {
            "names": 'from the key "classes" (data.classes names its numbers)',
            "shapes": f"lines are {width} px wide; {meanings}",
        }
    else:
        classes, numbers = slots.lane_classes(
            config,
            6,
            lambda: max((sum(max(lane, default=-1) >= 0 for lane in each.lanes) for each in records), default=0),
        )
        labels, decided = TuSimpleLabels(width, numbers), slots.decisions(width, numbers)
    why = f"lanes are in {source.use(*files)}"
    return drawn_dataset(source, "tusimple", classes, labels, samples.values(), format=why, **decided)


def _typed_classes(config: DataConfig, labelled: list[Sample], records: list[Record]) -> tuple[Classes, dict[str, int]]:
    """The classes, and the class of each value of the `classes` key."""
    if untyped := next((sample for sample in labelled if sample.shapes.lanes and not sample.shapes.classes), None):
        raise LansegError(
            f'{untyped.origin} has no "classes", and other frames do. Add them, or read all lanes as one class:\n'
            f"  {quoted('--set', 'data.classes=[background,lane]')}"
        )
    values = sorted(
        {value for record in records for value in record.classes} - {""}, key=lambda text: (len(text), text)
    )
    if not all(value.removeprefix("-").isdecimal() for value in values):
        classes = classes_of_labels(config, sorted(values), labelled[0].label if labelled else config.path)[0]
        try:
            return classes, {value: class_of_label(value, classes.names, ()) for value in values}
        except ValueError as error:
            raise LansegError(f"A lane in {config.path} has {error}. Add it to data.classes.") from None
    values.sort(key=int)
    classes = declared_classes(config) or make_classes(
        ["background", *(f"class_{value}" for value in values)], config.path
    )
    # Projects count from 0 or from 1, and a small set may lack some of the numbers.
    first = min(int(values[0]), 1)
    numbers = (
        range(1, len(classes)) if len(values) == len(classes) - 1 else [int(value) - first + 1 for value in values]
    )
    if numbers[-1] >= len(classes):
        raise LansegError(
            f'data.classes has {len(classes) - 1} names after the background, but "classes" in {config.path} holds '
            f"{some_of(values, 12)}. Give a name for each, in that order."
        )
    return classes, dict(zip(values, numbers, strict=True))


def _label_files(source: Source) -> list[Path]:
    files = source.label_files(*_SUFFIXES)
    return list(
        filter(_has_records, [file for _, file in with_siblings(source.file)] if files and source.file else files)
    )


def _has_records(file: Path) -> bool:
    return bool(re.search(r'"\s*(h_samples|raw_file)\s*"', opening_of(file), re.IGNORECASE))
