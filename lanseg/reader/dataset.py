"""What every format is read into: samples, their classes, and a way to get each one's mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size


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


class LabelReader(Protocol):
    """Picklable. Its `repr` holds all that changes its results, and is the same in every process: caches key on it."""

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        """A uint8 mask of class numbers and IGNORE, for an upright image of this size. Raises LansegError."""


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
    """What was decided for the user, or deserves a warning, as sentences to print."""


@dataclass(frozen=True)
class Survey:
    """What checking every file found out about the training split."""

    frame: Size
    """The most common image size."""
    label_tops: np.ndarray
    """For each training sample, the first row with a marking as a share of its height; NaN with none."""
    class_pixels: np.ndarray
    """Pixels of each class, in total."""
    class_presence: np.ndarray
    """Booleans, training samples × classes."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    """For RGB in 0–1."""
