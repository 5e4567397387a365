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
from pathlib import Path

import cv2

from lanseg.data.dataset import Dataset, Sample
from lanseg.geometry import Geometry
from lanseg.system.files import cache_folder, write_whole

Pack = Callable[[Sample, Dataset, Geometry], bytes]

_LAYOUT = 4
# Checkpoints often share the disk, and matter more.
_SPARE_DISK_BYTES = 2 << 30
_ENTRY = struct.Struct("<16sI")  # stamp, checksum


class SampleCache:
    """What `pack` makes of each sample. Every such function has a folder of its own."""

    def __init__(
        self, pack: Pack, dataset: Dataset, geometry: Geometry, enabled: bool, notify: Callable[[str], None]
    ) -> None:
        self._pack, self._notify = pack, notify
        self._sets = [(each, geometry.of_set(index)) for index, each in enumerate(dataset.parts)]
        self._folders = [_folder(pack, *each) for each in self._sets]
        self._reads = self._writes = enabled

    def load(self, sample: Sample) -> memoryview:
        name = _digest((sample.image, sample.label)).hex()
        file, stamp = self._folders[sample.set] / name[:2] / name, _stamp(sample)
        packed = _read_entry(file, stamp) if self._reads else None
        if packed is None:
            packed = memoryview(self._pack(sample, *self._sets[sample.set]))
            if self._writes:
                self._store(file, _ENTRY.pack(stamp, zlib.crc32(packed)) + packed)
        return packed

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


def _folder(pack: Pack, dataset: Dataset, geometry: Geometry) -> Path:
    reading = repr(dataset.read_label), len(dataset.classes), dataset.bit_depth
    recipe = _LAYOUT, pack.__name__, geometry.model_dump_json(), reading, cv2.__version__
    return cache_folder() / "samples" / _digest(recipe).hex()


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
