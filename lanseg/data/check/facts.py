"""Reading every sample once, and remembering a few numbers about each."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.data.dataset import BANDS, Dataset, Sample
from lanseg.data.fingerprint import FINGERPRINT_BYTES, fingerprint_of, fingerprint_of_file, reduction_for
from lanseg.data.labels.masks import count_values
from lanseg.data.memo import digest, file_version, memo_file, worker_count
from lanseg.media.images import read_frame
from lanseg.system.errors import LansegError
from lanseg.system.files import replacing
from lanseg.system.pool import ordered_map

Progress = Callable[[int, int], None]

THUMBNAIL = (16, 9)
_REDUCTION = 8


@dataclass(frozen=True)
class Facts:
    table: np.ndarray
    """A record for each distinct sample, with the fields of `_record_type`."""
    rows: np.ndarray
    """Each sample's record, for the training, validation and test splits in turn."""
    errors: dict[int, list[str]]
    """By record, for those that could not be read."""

    def of(self, field: str, positions: np.ndarray) -> np.ndarray:
        return self.table[field][self.rows[positions]]

    def is_good(self) -> np.ndarray:
        return ~np.isin(self.rows, list(self.errors))


def all_samples(dataset: Dataset) -> list[Sample]:
    return [*dataset.train, *dataset.val, *dataset.test]


def gather_facts(dataset: Dataset, progress: Progress | None = None) -> Facts:
    """Files that a list repeats are read once. Those unchanged since they last passed are not read at all."""
    samples, rows = _distinct(all_samples(dataset))
    needs_label = np.zeros(len(samples), bool)
    needs_label[rows[: len(dataset.train) + len(dataset.val)]] = True
    table = np.zeros(len(samples), _record_type(len(dataset.classes)))
    table["key"] = [_key(sample, bool(needed)) for sample, needed in zip(samples, needs_label, strict=True)]
    file = memo_file(".npy", str(dataset.root), repr(dataset.read_label), len(dataset.classes), dataset.bit_depth)
    remembered = _load(file, table.dtype)
    _, here, there = np.intersect1d(table["key"], remembered["key"], return_indices=True)
    table[here] = remembered[there]
    pending = np.setdiff1d(np.arange(len(table)), here).tolist()

    def examine(row: int) -> list[str]:
        return _examine(dataset, samples[row], table[row], needs_label[row])

    errors: dict[int, list[str]] = {}
    done = 0
    try:
        for row, messages in zip(pending, ordered_map(examine, pending, worker_count(), ahead=64), strict=True):
            if messages:
                errors[row] = messages
            done += 1
            if progress:
                progress(done, len(pending))
    finally:
        if done > len(errors):  # An interrupted check keeps what it has learnt, too.
            passed = np.delete(table, [*errors, *pending[done:]])
            _save(file, np.concatenate([passed, np.delete(remembered, there)[: max(len(table), 10_000)]]))
    return Facts(table, rows, errors)


def _record_type(class_count: int) -> np.dtype:
    return np.dtype(
        [
            ("key", "S32"),
            ("frame", "i4", 2),
            ("mean", "f4", 3),
            ("std", "f4", 3),
            ("picture", "u8"),  # a hash of the pixels
            ("fingerprint", "u1", FINGERPRINT_BYTES),
            ("thumbnail", "u1", THUMBNAIL[0] * THUMBNAIL[1]),
            ("label", "u4"),  # a checksum of the mask
            ("top", "f4"),
            ("bands", "i4", BANDS),
            ("pixels", "i4", class_count),
        ]
    )


def _distinct(samples: Sequence[Sample]) -> tuple[list[Sample], np.ndarray]:
    distinct: list[Sample] = []
    seen: dict[tuple[str, str | None, int], int] = {}
    rows = np.empty(len(samples), np.int64)
    for position, sample in enumerate(samples):
        shapes = 0 if sample.shapes is None else zlib.crc32(pickle.dumps(sample.shapes))
        rows[position] = row = seen.setdefault((sample.image, sample.label, shapes), len(distinct))
        if row == len(distinct):
            distinct.append(sample)
    return distinct, rows


def _key(sample: Sample, needs_label: bool) -> str:
    versions = file_version(sample.image), file_version(sample.label)
    shapes = zlib.crc32(pickle.dumps(sample.shapes))
    return digest(sample.image, sample.label, versions, shapes, needs_label or bool(sample.label))


def _examine(dataset: Dataset, sample: Sample, record: np.void, needs_label: bool) -> list[str]:
    """Fill in the record, or say what is wrong."""
    try:
        image, frame = read_frame(sample.image, _REDUCTION, bit_depth=dataset.bit_depth, thorough=True)
    except LansegError as error:
        label_is_missing = sample.label and file_version(sample.label) is None
        return [str(error), *([f"{sample.label} is missing."] if label_is_missing else [])]
    mean, std = cv2.meanStdDev(image)
    record["frame"], record["mean"], record["std"] = frame, mean.ravel() / 255, std.ravel() / 255
    record["picture"] = int.from_bytes(hashlib.blake2b(image.data, digest_size=8).digest(), "little")
    if reduction_for(frame) == _REDUCTION:
        record["fingerprint"] = fingerprint_of(image, frame, _REDUCTION)
    else:
        record["fingerprint"] = fingerprint_of_file(sample.image, dataset.bit_depth)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    record["thumbnail"] = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()
    record["top"] = np.nan
    if sample.label is None and not needs_label:
        return []
    try:
        mask = dataset.read_label(sample, frame)
    except LansegError as error:
        return [str(error)]
    # Counting is the slow part, and the rows above the first marking are all background.
    first = int(mask.max(axis=1).astype(bool).argmax())
    counts = count_values(mask[first:])
    record["label"] = zlib.crc32(np.ascontiguousarray(mask[first:]).data, first)
    counts[0] += first * frame[0]
    record["pixels"] = counts[: len(dataset.classes)]
    if counts[1:IGNORE].any():
        by_row = (
            cv2.reduce(cv2.inRange(mask[first:], 1, IGNORE - 1), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() // 255
        )
        record["top"] = (first + by_row.astype(bool).argmax()) / frame[1]
        record["bands"] = np.bincount(np.arange(first, frame[1]) * BANDS // frame[1], by_row, BANDS)
    return []


def _load(file: Path, record_type: np.dtype) -> np.ndarray:
    with contextlib.suppress(OSError, ValueError, EOFError):
        if (table := np.load(file)).dtype == record_type:
            return table
    return np.zeros(0, record_type)


def _save(file: Path, table: np.ndarray) -> None:
    with contextlib.suppress(OSError), replacing(file) as partial:
        np.save(partial, table)
