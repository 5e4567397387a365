"""Samples at network size, kept on disk so that later passes skip the full-size decode.

A sample is always packed and unpacked, whether or not it is stored, so the cache never changes what is trained on.
Entries are renamed into place, which lets ranks and runs share the folder with no lock.
"""

from __future__ import annotations

import hashlib
import pickle
import shutil
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lanseg.config import Size
from lanseg.files import cache_folder, write_whole
from lanseg.geometry import Geometry
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.images import image_size, read_image

_LAYOUT = 1
_RAW_IMAGE_BYTES = 256_000
_BYTES_PER_PIXEL = 0.75
_JPEG_QUALITIES = (92, 85, 70, 50)
# Checkpoints often share the disk, and matter more.
_SPARE_DISK_BYTES = 2 << 30
_ENTRY = struct.Struct("<16sI")  # stamp, checksum
_IMAGE = struct.Struct("<?I")  # is a JPEG, bytes
_PATCH = struct.Struct("<6I")  # class, left, top, width, height, bytes of runs


@dataclass(frozen=True)
class Patch:
    """One class's coverage (0–255), cut to the box in which it is not zero."""

    class_index: int
    left: int
    top: int
    coverage: np.ndarray


@dataclass(frozen=True)
class GridSample:
    image: np.ndarray
    patches: list[Patch]


class SampleCache:
    def __init__(self, dataset: Dataset, geometry: Geometry, enabled: bool, notify: Callable[[str], None]) -> None:
        self._read_label, self._class_count = dataset.read_label, len(dataset.classes)
        self._geometry, self._notify = geometry, notify
        recipe = _digest((_LAYOUT, geometry.model_dump_json(), repr(dataset.read_label), cv2.__version__))
        self._folder = cache_folder() / "samples" / recipe.hex()
        self._reads = self._writes = enabled

    def load(self, sample: Sample) -> GridSample:
        name = _digest((sample.image, sample.label)).hex()
        file, stamp = self._folder / name[:2] / name, _stamp(sample)
        packed = _read_entry(file, stamp) if self._reads else None
        if packed is None:
            packed = memoryview(self._pack(sample))
            if self._writes:
                self._store(file, _ENTRY.pack(stamp, zlib.crc32(packed)) + packed)
        return _unpack(packed, self._geometry.size)

    def _pack(self, sample: Sample) -> bytes:
        frame = image_size(sample.image)
        reduction = self._geometry.reduction(frame)
        image = self._geometry.to_network(read_image(sample.image, reduction), frame, reduction)
        planes = self._geometry.coverage(self._read_label(sample, frame), self._class_count)
        labels = b"".join(_pack_plane(index, plane) for index, plane in planes.items())
        if image.nbytes <= _RAW_IMAGE_BYTES:
            return _IMAGE.pack(False, image.nbytes) + image.tobytes() + labels
        for quality in _JPEG_QUALITIES:
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            if len(jpeg) + len(labels) <= _BYTES_PER_PIXEL * image.shape[0] * image.shape[1]:
                break
        return _IMAGE.pack(True, len(jpeg)) + jpeg.tobytes() + labels

    def _store(self, file: Path, entry: bytes) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(file.parent).free >= _SPARE_DISK_BYTES:
                write_whole(file, entry)
                return
            cause = "the disk is nearly full"
        except OSError as error:
            cause = error.strerror or str(error)
        if self._writes:
            self._writes = False
            self._notify(
                f"Samples are not being cached in {cache_folder()} ({cause}). Training goes on with slower reading; "
                "set LANSEG_CACHE to another folder to mend that."
            )


def _digest(value: object) -> bytes:
    return hashlib.blake2b(repr(value).encode("utf-8", "backslashreplace"), digest_size=16).digest()


def _stamp(sample: Sample) -> bytes:
    versions: list[object] = [zlib.crc32(pickle.dumps(sample.shapes))]
    for path in (sample.image, sample.label):
        try:
            status = Path(path).stat() if path else None
        except OSError:
            status = None  # Some formats leave out the label of an empty road. Reading reports any other case.
        versions.append(status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return _digest(versions)


def _read_entry(file: Path, stamp: bytes) -> memoryview | None:
    try:
        entry = memoryview(file.read_bytes())
        packed = entry[_ENTRY.size :]
        return packed if _ENTRY.unpack_from(entry) == (stamp, zlib.crc32(packed)) else None
    except (OSError, struct.error):
        return None


def _pack_plane(index: int, plane: np.ndarray) -> bytes:
    left, top, width, height = cv2.boundingRect(plane)
    if not width:
        return b""
    flat = plane[top : top + height, left : left + width].ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
    lengths = np.diff(ends, prepend=-1).astype("<u4")
    runs = zlib.compress(lengths.tobytes() + flat[ends].tobytes(), 1)
    return _PATCH.pack(index, left, top, width, height, len(runs)) + runs


def _unpack(packed: memoryview, size: Size) -> GridSample:
    is_jpeg, length = _IMAGE.unpack_from(packed)
    pixels = np.frombuffer(packed, np.uint8, length, _IMAGE.size)
    if is_jpeg:
        image = cv2.imdecode(pixels, cv2.IMREAD_COLOR)
        cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)
    else:
        image = pixels.reshape(size[1], size[0], 3)
    patches, offset = [], _IMAGE.size + length
    while offset < len(packed):
        index, left, top, width, height, length = _PATCH.unpack_from(packed, offset)
        offset += _PATCH.size + length
        runs = zlib.decompress(packed[offset - length : offset])
        count = len(runs) // 5
        coverage = np.repeat(np.frombuffer(runs, np.uint8, count, 4 * count), np.frombuffer(runs, "<u4", count))
        patches.append(Patch(index, left, top, coverage.reshape(height, width)))
    return GridSample(image, patches)
