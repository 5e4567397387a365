"""What every format is read into: samples, their classes, and a way to get each one's mask."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.media.images import image_size, read_image

Item = TypeVar("Item")
State = Literal["labelled", "empty", "draft"]
"""An `empty` label has no shapes, and may not have been drawn yet. A `draft` is a model's, untouched."""

BANDS = 64

_PROBED_LABELS = 24
_SHORT = 0.4
"""A piece of a label is short, like a dash, under this fraction of the height that the lanes span."""
_MOSTLY_LONG = 0.75


@dataclass(frozen=True, slots=True)
class Sample:
    """Paths are strings, which cost a fraction of a Path's memory and time in a list of 200,000."""

    name: str
    """Unique in the data set, and the same wherever it is unpacked: the image's relative path, with slashes."""
    image: str
    label: str | None = None
    """The file that holds the label. Caches are renewed when it or the image changes."""
    group: str = ""
    """The sequence or folder. A split that we make keeps a group on one side."""
    origin: str = ""
    """Where a list names it, as `file:line`."""
    shapes: Any = None
    """The format's own part of a label file that many samples share."""
    set: int = 0
    """Which of several joined data sets it is from."""
    state: State = "labelled"
    named_split: str | None = None
    """The split that its folder or list names, if any."""


class LabelReader(Protocol):
    """Picklable. Its `repr` holds all that changes its results, and is the same in every process: caches key on it."""

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        """A uint8 mask of class numbers and IGNORE, for an upright image of this size. Raises LansegError."""


Lines = list[tuple[int, np.ndarray | None]]
"""The class of each shape, with its points if it is a line."""


@runtime_checkable
class LineReader(Protocol):
    """A LabelReader of a format that can hold lanes as lines."""

    def lines(self, sample: Sample) -> Lines | None: ...


def read_lines(reader: LabelReader, sample: Sample) -> Lines | None:
    return reader.lines(sample) if isinstance(reader, LineReader) else None


@dataclass(frozen=True)
class Dataset:
    root: Path
    format: str
    classes: Classes
    read_label: LabelReader
    train: Sequence[Sample]
    val: Sequence[Sample] = ()
    test: Sequence[Sample] = ()
    notes: tuple[str, ...] = ()
    """Warnings, as sentences to print."""
    decisions: Mapping[str, str] = field(default_factory=dict)
    """How it was read, by topic: format, names, values, colors, background, ignored, shapes, bit_depth, split."""
    skipped: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The files that no sample uses, by reason."""
    bit_depth: int | None = None
    """The `bit_depth` for `read_image`. None if no image has more than 8 bits."""
    unused_keys: Mapping[str, str] = field(default_factory=dict)
    """The keys, such as `data.colors`, that can have no effect on this data, each with the reason."""
    path: str = field(default="", compare=False)
    """What it was opened from, resolved. `root` may be a folder inside it, or the folder that holds it."""
    config: DataConfig = field(default=DataConfig(), compare=False)
    """The settings that it was opened with."""
    sets: Mapping[str, Dataset] = field(default_factory=dict)
    """By name, the data sets that it joins. Empty for a single one."""

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *self.val, *self.test]

    @property
    def parts(self) -> list[Dataset]:
        """Indexed by `Sample.set`."""
        return list(self.sets.values()) or [self]

    def prefixes(self, separator: str = "/") -> list[str]:
        """For each of the `parts`, what its samples' names start with. A set that is alone needs no name."""
        return [name + separator for name in self.sets] or [""]

    def read_image(self, sample: Sample, reduction: int = 1) -> np.ndarray:
        return read_image(sample.image, reduction, bit_depth=self.bit_depth)

    def noting(self, *notes: str) -> Dataset:
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def skipping(self, reason: str, names: Sequence[str], *notes: str) -> Dataset:
        """With these files counted as skipped, and the notes added, if there are any such files."""
        return dataclasses.replace(self.noting(*notes), skipped={**self.skipped, reason: names}) if names else self

    @functools.cached_property
    def whole_lanes(self) -> bool:
        """Whether the labels follow each lane through the gaps between its dashes, and do not mark only the paint.

        Line shapes do. Masks and polygons do if few of their pieces are short. It reads a few checked labels.
        """
        is_lane = np.zeros(256, np.uint8)
        is_lane[self.classes.traced] = 1
        is_long: list[bool] = []
        for sample in evenly(self.train, _PROBED_LABELS):
            if (lanes := self.lanes(sample)) is not None:
                is_long += [True] * len(lanes)
            else:
                is_long += _are_long(cv2.LUT(self.read_label(sample, image_size(sample.image)), is_lane))
        return bool(is_long) and np.mean(is_long).item() >= _MOSTLY_LONG

    def lanes(self, sample: Sample) -> list[np.ndarray] | None:
        """The true lanes as N×2 points in the frame, with pixel centres at +0.5. Points may pass the frame's edge.

        None where this sample's lanes were labelled as areas or masks. Raises LansegError.
        """
        if (lines := read_lines(self.read_label, sample)) is None:
            return None
        lanes = [points for number, points in lines if number in self.classes.traced]
        if any(points is None for points in lanes):
            return None
        return [points for points in lanes if points is not None and len(points) > 1]


def evenly(items: Sequence[Item] | np.ndarray, most: int) -> list[Item]:
    """At most so many, spread from the first to the last. Whatever looks at a few frames of many picks them so."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), most), dtype=int).tolist()]


def _are_long(mask: np.ndarray) -> list[bool]:
    """For each connected piece that is more than a speck."""
    pieces = cv2.connectedComponentsWithStats(mask)[2][1:]
    lengths = np.hypot(pieces[:, cv2.CC_STAT_WIDTH], pieces[:, cv2.CC_STAT_HEIGHT])
    return (lengths[lengths > len(mask) / 100] >= _SHORT * cv2.boundingRect(mask)[3]).tolist()


@dataclass(frozen=True)
class Survey:
    """What checking every file found out about the training split."""

    frame: Size
    """The most common image size."""
    label_tops: np.ndarray
    """For each training sample, the first row with a marking as a fraction of its height; NaN with none."""
    class_pixels: np.ndarray
    """Pixels of each class, in total."""
    class_presence: np.ndarray
    """Booleans, training samples × classes."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    """For RGB in 0–1."""
    near_end: float = 1
    """The lowest row that the labels often reach, as a fraction of the frame's height."""
    row_pixels: np.ndarray = field(default_factory=lambda: np.zeros(BANDS, np.int64))
    """Marked pixels in each of BANDS equal bands of the frame's height, from the top."""
    label_digest: str = ""
    """Of the training and validation masks as they are read, in order. A copy of the data set has the same."""
    fingerprints: dict[str, np.ndarray] = field(default_factory=dict)
    """For each split, the fingerprint of each sample's picture: N×FINGERPRINT_BYTES of uint8."""
