"""CULane: lists of frames, each with a .lines.txt file and, for training, a mask of lanes 1–4."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.annotations.culane import SUFFIX, read_lanes
from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.listfile import Locator, read_rows, with_siblings
from lanseg.data.discovery.source import Source, folder_of, split_of
from lanseg.data.labels import slots
from lanseg.data.labels.census import Census
from lanseg.data.labels.class_names import fixed_classes
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.data.labels.masks import MaskLabels
from lanseg.system.text import opening_of

LAYOUT = "list/train_gt.txt and driver_*/video/00000.jpg, with 00000.lines.txt or laneseg_label_w16/"

_LIST_NAME = re.compile(r"(?:^|/)list/(train|val|test)(_gt)?\.txt$", re.IGNORECASE)
_ROW = re.compile(r"laneseg_label|driver_\d+_\d+frame", re.IGNORECASE)


@dataclass(frozen=True)
class CULaneLabels:
    masks: MaskLabels
    width: int
    slots: tuple[int, ...]

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        if sample.label and sample.label.lower().endswith(SUFFIX):
            return slots.draw_slots(read_lanes(Path(sample.label)), frame, self.width, self.slots)
        return self.masks(sample, frame)

    def lines(self, sample: Sample) -> Lines | None:
        file = Path(sample.label if sample.label and sample.label.endswith(SUFFIX) else _lines_file(sample.image))
        return [(self.slots[0], points + 0.5) for points in read_lanes(file)] if file.is_file() else None


def detect(source: Source) -> bool:
    if source.file:
        return source.file.suffix.lower() != ".json" and bool(_ROW.search(opening_of(source.file)))
    return bool(source.ending(SUFFIX)) or any(_ROW.search(opening_of(file)) for _, file in _lists(source))


def read(source: Source) -> Dataset:
    lists = _lists(source)
    if lists and (above := [folder for folder in lists[0][1].parents[:2] if folder.name.lower() == "list"]):
        root = above[-1].parent
        source = source if root == source.root else Source(root, source.config)
    samples = [entry for split, file in lists for entry in _listed(source, split, file)]
    notes: list[str] = []
    if not lists:
        lines = set(source.ending(SUFFIX))
        frames = [name for name in source.images if "laneseg_label" not in name.lower()]
        samples = [
            (split_of(folder_of(name)), Sample(name, source.path(name), source.path(_lines_file(name))))
            for name in frames
            if _lines_file(name) in lines
        ]
        notes = source.leave_out(
            f"frames with no {SUFFIX}", [name for name in frames if _lines_file(name) not in lines]
        )
    why = f"frames are listed in {source.use(*(file for _, file in lists))}" if lists else f"frames have {SUFFIX} files"
    return of_samples(source, samples, notes, why)


def of_samples(source: Source, samples: Sequence[tuple[str | None, Sample]], notes: list[str], why: str) -> Dataset:
    classes, numbers = fixed_classes(source.config, slots.slot_classes(2))
    masked = [sample for _, sample in samples if not str(sample.label).lower().endswith(SUFFIX)]
    scales = _scales(Census(source, masked))
    lookup = {value: numbers[slot] for scale in scales for slot, value in enumerate(scale, 1)}
    advice = "CULane's masks number lanes 1 to 4. To read every value as a class, add --set data.format=list."
    masks = MaskLabels.from_values({0: 0, IGNORE: IGNORE, **lookup}, advice=advice)
    labels = CULaneLabels(masks, source.config.line_width or slots.DEFAULT_WIDTH, tuple(numbers[1:]))
    source.use(*(_lines_file(sample.image) for sample in masked))  # They give the lanes for scoring.
    decisions: dict[str, Any] = slots.decisions(labels.width, labels.slots) | (
        masks.describe(classes) if masked else {}
    )
    if len(masked) == len(samples):
        del decisions["shapes"]
    return drawn_dataset(source, "culane", classes, labels, samples, notes, format=why, **decisions)


def _scales(census: Census) -> list[Sequence[int]]:
    """Regenerated masks have other values, most often 5, 10, 15 and 20. Beside 1 to 4, though, 5 is a fifth lane."""
    found, low = census.values, set(range(1, 5))
    is_mixed = any(5 in values and values & low for values in census.masks)
    has_fifth = is_mixed or (low & census.holders.keys() and not {10, 15, 20} & census.holders.keys())
    return [range(1, 5), () if has_fifth else range(5, 21, 5), found if len(found) == 4 and found[0] > 4 else ()]


def _lists(source: Source) -> list[tuple[str | None, Path]]:
    if source.file:
        return with_siblings(source.file)
    # Sorted, train_gt.txt comes after train.txt and replaces it.
    named = {match[1].lower(): name for name in source.ending(".txt") if (match := _LIST_NAME.search(name))}
    return [(split, source.root / name) for split, name in named.items()]


def _listed(source: Source, split: str | None, file: Path) -> Iterator[tuple[str | None, Sample]]:
    """The masks are a separate download. Without them, or with `data.line_width`, the lines are drawn."""
    locate, rows = Locator(source, source.root), list(read_rows(file))
    some_masks = (locate(row.label) for row in rows[:: len(rows) // 20 + 1] if row.label)
    has_masks = not source.config.line_width and any(map(os.path.isfile, some_masks))
    for row in rows:
        image = locate(row.image)
        label = locate(row.label) if has_masks and row.label else _lines_file(image)
        yield split, Sample(source.name(image), image, label, origin=f"{file}:{row.line}")


def _lines_file(image: str) -> str:
    return image.rpartition(".")[0] + SUFFIX
