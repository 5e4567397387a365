"""The host pipeline's sample: coverage in small patches, which warp far quicker than whole planes."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.cache import pack_with_image, read_on_grid, unpack_image
from lanseg.geometry import Geometry, runs_of, size_of

_LABELS = struct.Struct("<2I")  # patches, runs
_BAND_ROWS = 128


@dataclass(frozen=True)
class Patch:
    """A piece of the coverage (0–255) of a foreground class, or of IGNORE."""

    class_index: int
    left: int
    top: int
    coverage: np.ndarray


@dataclass(frozen=True)
class GridSample:
    image: np.ndarray
    patches: list[Patch]


def pack_patches(sample: Sample, dataset: Dataset, geometry: Geometry) -> bytes:
    image, planes = read_on_grid(sample, dataset, geometry)
    return pack_with_image(image, _pack_labels(planes))


def _pack_labels(planes: Mapping[int, np.ndarray]) -> bytes:
    patches = [patch for index, plane in planes.items() for patch in _cut(index, plane)]
    runs = [runs_of(patch.coverage) for patch in patches]
    boxes = [(patch.class_index, patch.left, patch.top, *size_of(patch.coverage)) for patch in patches]
    parts = [
        _LABELS.pack(len(boxes), sum(len(values) for values, _ in runs)),
        np.array(boxes, "<u2").tobytes(),
        *(lengths.astype("<u4").tobytes() for _, lengths in runs),
        *(values.tobytes() for values, _ in runs),
    ]
    return zlib.compress(b"".join(parts), 1)


def _cut(index: int, plane: np.ndarray) -> Iterator[Patch]:
    """Tight boxes around a plane's coverage, in bands, because a slanted line fills little of one large box."""
    for top in range(0, len(plane), _BAND_ROWS):
        band = plane[top : top + _BAND_ROWS]
        used = np.flatnonzero(band.max(axis=0))
        for columns in np.split(used, np.flatnonzero(np.diff(used) > _BAND_ROWS) + 1) if len(used) else ():
            _, skipped, _, height = cv2.boundingRect(piece := band[:, columns[0] : columns[-1] + 1])
            yield Patch(index, int(columns[0]), top + skipped, piece[skipped : skipped + height])


def unpack_patches(packed: memoryview, size: Size) -> GridSample:
    image, compressed = unpack_image(packed, size)
    labels = zlib.decompress(compressed)
    box_count, run_count = _LABELS.unpack_from(labels)
    boxes = np.frombuffer(labels, "<u2", 5 * box_count, _LABELS.size).reshape(-1, 5)
    lengths = np.frombuffer(labels, "<u4", run_count, _LABELS.size + boxes.nbytes)
    rest = np.repeat(np.frombuffer(labels, np.uint8, run_count, len(labels) - run_count), lengths)
    patches = []
    for index, left, top, width, height in boxes.tolist():
        patches.append(Patch(index, left, top, rest[: width * height].reshape(height, width)))
        rest = rest[width * height :]
    return GridSample(image, patches)
