"""Batches for augmentation on the device: uint8 images, run-length encoded labels, and the random parameters.

A label plane is nearly all long runs, so it is sent as each run's start and the change of value there. A cumulative sum
along each row restores the plane. The size depends on the length of the markings' outlines, and not on their area or
the number of classes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.augment import BLUR_TAPS, Changes, full_light
from lanseg.data.loader.cache import pack_with_image, read_on_grid, unpack_image
from lanseg.geometry import Geometry, size_of

Array = Any
"""A NumPy array on the host, and a tensor once it is uploaded."""

_PLANES = struct.Struct("<I")
_FRAME = struct.Struct("<3I")  # width, height, runs


class Runs(NamedTuple):
    starts: np.ndarray
    """Indices into the flattened planes."""
    steps: np.ndarray
    """int16: a run's value minus that of the run to its left."""


class CompactBatch(NamedTuple):
    """N samples before augmentation. Coordinates for sampling run from -1 to 1 across the grid."""

    images: Array
    """uint8 RGB, N×H×W×3."""
    starts: Array
    """With `steps`, the runs of N×C×H×W coverage (0–255). The background's plane holds what is ignored."""
    steps: Array
    sampling: Array
    """float32, N×3×2: a pixel at (x, y) is taken from x·[0] + y·[1] + [2]."""
    light: Array
    """uint8, N×1×h×w."""
    blurred: Array
    """int32, K: the samples to blur."""
    blur_weights: Array
    """float32, K×5."""
    hue: Array
    """float32, N×3×3."""
    tones: Array
    """uint8, N×256."""


class CompactFrame(NamedTuple):
    """A validation frame: exactly the image that inference gives the network, and the truth at the source's size."""

    image: np.ndarray
    frame: Size
    truth: Runs
    """Ignored pixels hold the number of classes."""


def encode_runs(plane: np.ndarray) -> Runs:
    """Run-length encode a plane. The first pixel always starts a run, since Paddle 2.6 fails on an empty scatter."""
    is_start = np.empty(plane.shape, bool)
    np.not_equal(plane[:, 1:], plane[:, :-1], out=is_start[:, 1:])
    is_start[:, 0] = plane[:, 0] != 0
    is_start[0, 0] = True
    starts, flat = np.flatnonzero(is_start), plane.ravel()
    to_the_left = np.where(starts % plane.shape[1], flat[starts - 1], 0)
    return Runs(starts.astype("<i4"), flat[starts].astype("<i2") - to_the_left)


def pack_runs(sample: Sample, dataset: Dataset, geometry: Geometry) -> bytes:
    image, planes = read_on_grid(sample, dataset, geometry)
    ignored = planes.pop(IGNORE, np.zeros((1, 1), np.uint8))
    runs = {index: encode_runs(plane) for index, plane in {0: ignored, **planes}.items()}
    parts = [
        np.array([(index, len(each.starts)) for index, each in runs.items()], "<i4"),
        *(each.starts for each in runs.values()),
        *(each.steps for each in runs.values()),
    ]
    return pack_with_image(image, _PLANES.pack(len(runs)) + b"".join(part.tobytes() for part in parts))


def unpack_runs(packed: memoryview, size: Size, order: Sequence[int]) -> tuple[np.ndarray, Runs]:
    """The image, and the runs of its C×H×W coverage, with class i in the plane `order[i]`."""
    image, labels = unpack_image(packed, size)
    table = np.frombuffer(labels, "<i4", 2 * _PLANES.unpack_from(labels)[0], _PLANES.size)
    classes, counts = table[::2], table[1::2]
    runs = _read_runs(labels[_PLANES.size + table.nbytes :], int(counts.sum()))
    planes = np.array(order, np.int64)[classes] * (size[0] * size[1])
    return image, Runs(runs.starts + np.repeat(planes, counts), runs.steps)


def collate(images: np.ndarray, samples: Sequence[tuple[Runs, Changes]], class_count: int) -> CompactBatch:
    """Build a batch from the stacked `images`, and each sample's label runs and augmentation."""
    size = size_of(images[0])
    runs, changes = zip(*samples, strict=True)
    values = class_count * size[0] * size[1]
    starts = np.concatenate([each.starts + row * values for row, each in enumerate(runs)])
    sampling = unit_coordinates(size) @ np.linalg.inv(np.array([each.matrix for each in changes]))
    blurs = {row: each.blur for row, each in enumerate(changes) if each.blur is not None}
    weights = [cv2.getGaussianKernel(BLUR_TAPS, deviation) for deviation in blurs.values()]
    return CompactBatch(
        images,
        starts.astype(np.int32) if len(images) * values < 2**31 else starts,
        np.concatenate([each.steps for each in runs]),
        np.ascontiguousarray(sampling[:, :2].transpose(0, 2, 1), np.float32),
        np.array([[full_light(size) if each.light is None else each.light] for each in changes]),
        np.array(list(blurs), np.int32),
        np.array(weights, np.float32).reshape(-1, BLUR_TAPS),
        np.array([np.eye(3) if each.hue is None else each.hue for each in changes], np.float32),
        np.array([np.arange(256) if each.tones is None else each.tones for each in changes], np.uint8),
    )


def unit_coordinates(size: Size) -> np.ndarray:
    """The matrix that maps an image's edges to -1 and 1."""
    return np.array([[2 / size[0], 0, -1], [0, 2 / size[1], -1], [0, 0, 1]])


def pack_frame(sample: Sample, dataset: Dataset, geometry: Geometry) -> bytes:
    """Pack a validation frame. The image is not compressed, since JPEG would change the scores from `lanseg eval`'s."""
    image = dataset.read_image(sample)
    truth, class_count = dataset.read_label(sample, size_of(image)), len(dataset.classes)
    # On the device, such a pixel would index outside the confusion matrix.
    if stray := cv2.countNonZero(cv2.inRange(truth, class_count, IGNORE - 1)) if class_count < IGNORE else 0:
        raise ValueError(f"{stray} pixels hold a value outside the {class_count} classes")
    runs = encode_runs(np.minimum(truth, class_count))
    parts = runs.starts, runs.steps, geometry.to_network(image)
    return _FRAME.pack(*size_of(image), len(runs.starts)) + b"".join(part.tobytes() for part in parts)


def unpack_frame(packed: memoryview, size: Size) -> CompactFrame:
    width, height, count = _FRAME.unpack_from(packed)
    image = np.frombuffer(packed[-3 * size[0] * size[1] :], np.uint8).reshape(size[1], size[0], 3)
    return CompactFrame(image, (width, height), _read_runs(packed[_FRAME.size :], count))


def _read_runs(data: memoryview, count: int) -> Runs:
    starts = np.frombuffer(data, "<i4", count)
    return Runs(starts, np.frombuffer(data, "<i2", count, starts.nbytes))
