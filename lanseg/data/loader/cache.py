"""Samples at network size, kept on disk so that later passes skip the full-size decode.

A sample is always packed and unpacked, whether or not it is stored, so the cache never changes what is trained on.
Entries are renamed into place, which lets ranks and runs share the folder with no lock.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import cv2

from lanseg.data.dataset import Dataset, Sample
from lanseg.data.memo import CacheSpace, digest, file_version
from lanseg.geometry import Geometry
from lanseg.system.files import cache_folder, write_whole

Pack = Callable[[Sample, Dataset, Geometry], bytes]

_LAYOUT = 5
_ENTRY = struct.Struct("<32sI")  # stamp, checksum


class SampleCache:
    """What `pack` makes of each sample. Every such function has a folder of its own."""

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
        file, stamp = self._folders[sample.set] / name[:2] / name, _stamp(sample)
        packed = _read_entry(file, stamp, self._space.started) if self._reads else None
        if packed is None:
            packed = memoryview(self._pack(sample, *self._sets[sample.set]))
            if self._writes:
                self._store(file, _ENTRY.pack(stamp, zlib.crc32(packed)) + packed)
        return packed

    def _store(self, file: Path, entry: bytes) -> None:
        try:
            if self._space.reserve(len(entry)):
                write_whole(file, entry)
                return
            cause = "it has reached LANSEG_CACHE_GB, or the disk is nearly full"
        except OSError as error:
            cause = error.strerror or str(error)
        if self._writes:
            self._writes = False
            self._notify(
                f"No more samples are cached in {cache_folder()} ({cause}). Training continues with slower reading. "
                "To cache more, raise LANSEG_CACHE_GB or set LANSEG_CACHE to another folder."
            )


def _folder(pack: Pack, dataset: Dataset, geometry: Geometry) -> Path:
    reading = repr(dataset.read_label), len(dataset.classes), dataset.bit_depth
    recipe = _LAYOUT, pack.__name__, geometry.model_dump_json(), reading, cv2.__version__
    return cache_folder() / "samples" / digest(recipe)


def _stamp(sample: Sample) -> bytes:
    shapes = zlib.crc32(pickle.dumps(sample.shapes))
    return digest(shapes, file_version(sample.image), file_version(sample.label)).encode()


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
