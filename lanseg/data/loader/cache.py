"""Samples at network size, kept on disk so that later passes skip the full-size decode.

A sample is always packed and unpacked, whether or not it is stored, so the cache never changes what is trained on.
Entries are renamed into place, which lets ranks and runs share the folder with no lock.
"""

from __future__ import annotations

import contextlib
import os
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.file_cache import CacheSpace, digest, stamp_of
from lanseg.geometry import Geometry
from lanseg.media.images import image_size
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder

Pack = Callable[[Sample, Dataset, Geometry], bytes]

_LAYOUT = 5
_ENTRY = struct.Struct("<32sI")  # stamp, checksum

_RAW_IMAGE_BYTES = 256_000
_BYTES_PER_PIXEL = 0.75
_JPEG_QUALITIES = (92, 85, 70, 50)
_IMAGE = struct.Struct("<?I")  # is a JPEG, bytes


class SampleCache:
    """Caches the result of `pack` for each sample. Each `pack` function has its own folder."""

    def __init__(
        self, pack: Pack, dataset: Dataset, geometry: Geometry, enabled: bool, notify: Callable[[str], None]
    ) -> None:
        self._pack, self._notify = pack, notify
        self._sets = [(each, geometry.of_set(index)) for index, each in enumerate(dataset.parts)]
        self._folders = [_folder(pack, *each) for each in self._sets]
        self._reads = self._writes = enabled
        self._space = CacheSpace()

    def load(self, sample: Sample) -> memoryview:
        name = digest(sample.image, sample.label)
        file, stamp = self._folders[sample.set] / name[:2] / name, stamp_of(sample).encode()
        packed = _read_entry(file, stamp, self._space.started) if self._reads else None
        if packed is None:
            packed = memoryview(self._pack(sample, *self._sets[sample.set]))
            if self._writes:
                self._store(file, _ENTRY.pack(stamp, zlib.crc32(packed)) + packed)
        return packed

    def _store(self, file: Path, entry: bytes) -> None:
        try:
            self._space.store(file, entry)
        except LansegError as error:
            if self._writes:  # Another thread may have warned already.
                self._writes = False
                self._notify(f"{error} Training continues with slower reading.")


def _folder(pack: Pack, dataset: Dataset, geometry: Geometry) -> Path:
    reading = repr(dataset.read_label), len(dataset.classes), dataset.bit_depth
    recipe = _LAYOUT, pack.__name__, geometry.model_dump_json(), reading, cv2.__version__
    return cache_folder() / "samples" / digest(recipe)


def _read_entry(path: Path, stamp: bytes, started: float) -> memoryview | None:
    try:
        with path.open("rb") as file:
            entry, last_used = memoryview(file.read()), os.fstat(file.fileno()).st_mtime
        packed = entry[_ENTRY.size :]
        if _ENTRY.unpack_from(entry) != (stamp, zlib.crc32(packed)):
            return None
    except (OSError, struct.error):
        return None
    if last_used < started:  # Eviction goes by this time.
        with contextlib.suppress(OSError):
            os.utime(path)
    return packed


def read_on_grid(sample: Sample, dataset: Dataset, geometry: Geometry) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The image at network size, and the coverage (0–255) of IGNORE and of each foreground class that it has.

    The background is left out, since it is the remainder.
    """
    frame = image_size(sample.image)
    reduction = geometry.reduction(frame)
    image = geometry.to_network(dataset.read_image(sample, reduction), frame, reduction)
    return image, geometry.coverage(dataset.read_label(sample, frame), IGNORE + 1, first=1)


def pack_with_image(image: np.ndarray, labels: bytes) -> bytes:
    if image.nbytes <= _RAW_IMAGE_BYTES:
        return _IMAGE.pack(False, image.nbytes) + image.tobytes() + labels
    for quality in _JPEG_QUALITIES:
        # OpenCV takes RGB for BGR here and again in decoding, which cancels.
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if len(jpeg) + len(labels) <= _BYTES_PER_PIXEL * image.shape[0] * image.shape[1]:
            break
    return _IMAGE.pack(True, len(jpeg)) + jpeg.tobytes() + labels


def unpack_image(packed: memoryview, size: Size) -> tuple[np.ndarray, memoryview]:
    """The image, and the labels' bytes."""
    is_jpeg, length = _IMAGE.unpack_from(packed)
    pixels = np.frombuffer(packed, np.uint8, length, _IMAGE.size)
    image = cv2.imdecode(pixels, cv2.IMREAD_COLOR) if is_jpeg else pixels.reshape(size[1], size[0], 3)
    return image, packed[_IMAGE.size + length :]
