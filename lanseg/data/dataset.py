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
"""An `empty` label has no shapes, and may be unfinished. A `draft` is a model's prediction that nobody edited."""

BANDS = 64

_PROBED_LABELS = 24
_SHORT = 0.4
"""A connected component is short, like a dash, if it is under this fraction of the height that the lanes span."""
_MOSTLY_LONG = 0.75


@dataclass(frozen=True, slots=True)
class Sample:
    """An image and its label. Paths are strings, which take far less memory and time than a Path in a large set."""

    name: str
    """Unique in the data set, and the same wherever it is unpacked: the image's relative path, with slashes."""
    image: str
    label: str | None = None
    """The file that holds the label. Caches are renewed when it or the image changes."""
    group: str = ""
    """The sequence or folder. An automatic split keeps each group whole."""
    origin: str = ""
    """Where a list names it, as `file:line`."""
    shapes: Any = None
    """This sample's part of a label file that many samples share, in the format's own form."""
    set: int = 0
    """The index of its data set, if several are joined."""
    state: State = "labelled"
    named_split: str | None = None
    """The split that its folder or list names, if any."""


class LabelReader(Protocol):
    """Reads a sample's mask. It must be picklable. Caches key on its `repr`, which must be complete and stable."""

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
    """The resolved path that was opened. `root` may be a folder inside it, or the folder that holds it."""
    config: DataConfig = field(default=DataConfig(), compare=False)
    """The settings that it was opened with."""
    sets: Mapping[str, Dataset] = field(default_factory=dict)
    """The data sets that it joins, by name. Empty for a single data set."""

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *self.val, *self.test]

    @property
    def parts(self) -> list[Dataset]:
        """The joined data sets, or only this one. `Sample.set` indexes this list."""
        return list(self.sets.values()) or [self]

    def prefixes(self, separator: str = "/") -> list[str]:
        """The prefix of the sample names of each of the `parts`. A single data set has none."""
        return [name + separator for name in self.sets] or [""]

    def read_image(self, sample: Sample, reduction: int = 1) -> np.ndarray:
        return read_image(sample.image, reduction, bit_depth=self.bit_depth)

    def noting(self, *notes: str) -> Dataset:
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def skipping(self, reason: str, names: Sequence[str], *notes: str) -> Dataset:
        """A copy that lists these files as skipped and has these notes. Unchanged if there are no files."""
        return dataclasses.replace(self.noting(*notes), skipped={**self.skipped, reason: names}) if names else self

    @functools.cached_property
    def whole_lanes(self) -> bool:
        """Whether the labels are whole lanes, through the gaps between dashes, and not only the paint.

        Line shapes always are. Masks and polygons are if few of their components are short. It reads a few labels.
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
    """At most `most` items, evenly spaced from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), most), dtype=int).tolist()]


def _are_long(mask: np.ndarray) -> list[bool]:
    """Whether each connected component is long. Specks are left out."""
    pieces = cv2.connectedComponentsWithStats(mask)[2][1:]
    lengths = np.hypot(pieces[:, cv2.CC_STAT_WIDTH], pieces[:, cv2.CC_STAT_HEIGHT])
    return (lengths[lengths > len(mask) / 100] >= _SHORT * cv2.boundingRect(mask)[3]).tolist()


@dataclass(frozen=True)
class DataStats:
    """Statistics of the training split, gathered while checking its files."""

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
    """The mean and standard deviation of RGB values in 0–1."""
    near_end: float = 1
    """The lowest row that the labels often reach, as a fraction of the frame's height."""
    row_pixels: np.ndarray = field(default_factory=lambda: np.zeros(BANDS, np.int64))
    """Marked pixels in each of BANDS equal bands of the frame's height, from the top."""
    label_digest: str = ""
    """A hash of the decoded training and validation masks, in order. A copy of the data set has the same hash."""
    fingerprints: dict[str, np.ndarray] = field(default_factory=dict)
    """For each split, the fingerprint of each sample's image: N×FINGERPRINT_BYTES of uint8."""
