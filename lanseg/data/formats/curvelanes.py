"""CurveLanes: a .lines.json file for each image, with the knots of lanes that have no class and no order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.annotations.curvelanes import SUFFIX, read_lanes
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import Source, folder_of
from lanseg.data.labels import shapes, slots
from lanseg.data.labels.class_names import BINARY, fixed_classes
from lanseg.data.labels.drawn import drawn_dataset

LAYOUT = "train/images/a.jpg with train/labels/a.lines.json, and the same under valid/"


@dataclass(frozen=True)
class CurveLanesLabels:
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return shapes.paint([shapes.Shape(1, shapes.stroke(lane, self.width, frame)) for lane in _lanes(sample)], frame)

    def lines(self, sample: Sample) -> Lines:
        return [(1, lane) for lane in _lanes(sample)]


def detect(source: Source) -> bool:
    return not source.file and bool(source.ending(SUFFIX))


def read(source: Source) -> Dataset:
    images, labels = pairing.separate(source.images)[0], source.ending(SUFFIX)
    pairs, splits = pairing.pair(images, labels), FolderSplits(source)
    samples = [
        (splits(folder_of(image)), Sample(image, source.path(image), source.path(label)))
        for image, label in pairs.items()
    ]
    notes = source.leave_out(f"images with no {SUFFIX}", [image for image in images if image not in pairs])
    notes += source.leave_out("labels with no image", sorted(set(labels) - set(pairs.values())))
    return of_samples(source, samples, notes + splits.notes(), f"images have {SUFFIX} files")


def of_samples(source: Source, samples: Sequence[tuple[str | None, Sample]], notes: list[str], why: str) -> Dataset:
    reader = CurveLanesLabels(source.config.line_width or slots.DEFAULT_WIDTH)
    return drawn_dataset(
        source,
        "curvelanes",
        fixed_classes(source.config, Classes.from_names(BINARY))[0],
        reader,
        samples,
        notes,
        format=why,
        names="one class, since its lanes have none",
        shapes=f"a spline through each lane's points, {reader.width} px wide",
    )


def _lanes(sample: Sample) -> list[np.ndarray]:
    return [lane + 0.5 for lane in read_lanes(Path(str(sample.label)))]
