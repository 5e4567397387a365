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
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.geometry import Geometry, runs_of, size_of
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.images import image_size, read_image
from lanseg.system.files import cache_folder, write_whole

_LAYOUT = 3
_RAW_IMAGE_BYTES = 256_000
_BYTES_PER_PIXEL = 0.75
_JPEG_QUALITIES = (92, 85, 70, 50)
# Checkpoints often share the disk, and matter more.
_SPARE_DISK_BYTES = 2 << 30
_ENTRY = struct.Struct("<16sI")  # stamp, checksum
_IMAGE = struct.Struct("<?I")  # is a JPEG, bytes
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


class SampleCache:
    def __init__(self, dataset: Dataset, geometry: Geometry, enabled: bool, notify: Callable[[str], None]) -> None:
        self._read_label = dataset.read_label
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
        # The background is left out: it is what the other classes and the ignored pixels leave.
        planes = self._geometry.shares(self._read_label(sample, frame), range(1, IGNORE + 1))
        labels = _pack_labels(planes)
        if image.nbytes <= _RAW_IMAGE_BYTES:
            return _IMAGE.pack(False, image.nbytes) + image.tobytes() + labels
        for quality in _JPEG_QUALITIES:
            # OpenCV takes RGB for BGR here and again in decoding, which cancels.
            jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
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


def _unpack(packed: memoryview, size: Size) -> GridSample:
    is_jpeg, length = _IMAGE.unpack_from(packed)
    pixels = np.frombuffer(packed, np.uint8, length, _IMAGE.size)
    image = cv2.imdecode(pixels, cv2.IMREAD_COLOR) if is_jpeg else pixels.reshape(size[1], size[0], 3)
    labels = zlib.decompress(packed[_IMAGE.size + length :])
    box_count, run_count = _LABELS.unpack_from(labels)
    boxes = np.frombuffer(labels, "<u2", 5 * box_count, _LABELS.size).reshape(-1, 5)
    lengths = np.frombuffer(labels, "<u4", run_count, _LABELS.size + boxes.nbytes)
    rest = np.repeat(np.frombuffer(labels, np.uint8, run_count, len(labels) - run_count), lengths)
    patches = []
    for index, left, top, width, height in boxes.tolist():
        patches.append(Patch(index, left, top, rest[: width * height].reshape(height, width)))
        rest = rest[width * height :]
    return GridSample(image, patches)
