"""TuSimple: files of JSON lines, with each lane's x at fixed rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.annotations.tusimple import Record, read_records
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.listfile import Locator, with_siblings
from lanseg.data.discovery.source import Source, folder_of, probes, split_of
from lanseg.data.labels import slots
from lanseg.data.labels.class_names import fixed_classes
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

LAYOUT = "label_data_*.json beside clips/"

_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class TuSimpleLabels:
    width: int
    slots: tuple[int, ...]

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
        return slots.draw_slots(lanes, frame, self.width, self.slots)

    def lines(self, sample: Sample) -> Lines:
        return [(self.slots[0], points + 0.5) for points in _points(sample.shapes)]


def _points(record: Record) -> list[np.ndarray]:
    return [np.column_stack([xs, record.h_samples])[np.array(xs) >= 0] for xs in record.lanes]


def detect(source: Source) -> bool:
    return any(map(_has_records, probes(source.label_files(*_SUFFIXES))))


def read(source: Source) -> Dataset:
    files = _label_files(source)
    # The published files come first, because repacked copies add others that repeat them.
    files.sort(key=lambda file: not file.name.lower().startswith(("label_data", "test_label.")))
    samples: dict[tuple[str, str], tuple[str, Sample]] = {}
    for file in files:
        split = split_of(source.name(file)) or "train"
        locate, records = Locator(source, file.parent), read_records(file)
        # test_tasks_0627.json has the test frames with no lanes.
        for record in records if any(record.lanes for record in records) else ():
            image = locate(record.raw_file)
            # clips/0601/<clip>/20.jpg: the clips of one day are cut from the same drives.
            day = folder_of(folder_of(record.raw_file))
            sample = Sample(source.name(image), image, str(file), day, f"{file}:{record.line}", record)
            samples.setdefault((split, image), (split, sample))
    classes, numbers = fixed_classes(source.config, slots.slot_classes(3))
    labels = TuSimpleLabels(source.config.line_width or slots.DEFAULT_WIDTH, tuple(numbers[1:]))
    return drawn_dataset(
        source,
        "tusimple",
        classes,
        labels,
        samples.values(),
        format=f"lanes are in {source.use(*files)}",
        **slots.decisions(labels.width, labels.slots),
    )


def _label_files(source: Source) -> list[Path]:
    files = source.label_files(*_SUFFIXES)
    return list(
        filter(_has_records, [file for _, file in with_siblings(source.file)] if files and source.file else files)
    )


def _has_records(file: Path) -> bool:
    return bool(re.search(r'"\s*(h_samples|raw_file)\s*"', opening_of(file), re.IGNORECASE))
