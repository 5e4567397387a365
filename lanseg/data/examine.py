"""Checking every file before training, and deciding which samples train and which are held out."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.classes import IGNORE, kind_by_name
from lanseg.config.request import as_setting
from lanseg.data.dataset import BANDS, Dataset, DataStats, Sample
from lanseg.data.discovery.split import split_by_content, split_by_name
from lanseg.data.file_cache import cache_file, digest, file_version, stamp_of, worker_count
from lanseg.data.fingerprint import FINGERPRINT_BYTES, find_copies, fingerprint_of, fingerprint_of_file, reduction_for
from lanseg.data.labels.masks import count_values
from lanseg.media.images import read_frame
from lanseg.system.errors import LansegError
from lanseg.system.files import replacing
from lanseg.system.names import some_of
from lanseg.system.pool import ordered_map

SPLITS = ("train", "val", "test")
_SHOWN_PROBLEMS = 25
Progress = Callable[[int, int], None]

THUMBNAIL = (16, 9)
_REDUCTION = 8


@dataclass(frozen=True)
class SampleRecords:
    table: np.ndarray
    """One record for each distinct sample, with the fields of `_record_type`."""
    rows: np.ndarray
    """Each sample's index into `table`, for the training, validation and test splits in turn."""
    errors: dict[int, list[str]]
    """The error messages of the records that could not be read."""

    def of(self, field: str, positions: np.ndarray) -> np.ndarray:
        return self.table[field][self.rows[positions]]

    def is_good(self) -> np.ndarray:
        return ~np.isin(self.rows, list(self.errors))


def _read_samples(dataset: Dataset, progress: Progress | None = None) -> SampleRecords:
    """Read every sample's statistics. Repeated files are read once, and unchanged valid ones come from the cache."""
    first: dict[str, tuple[int, Sample, bool]] = {}
    positions, labelled = [], len(dataset.train) + len(dataset.val)
    for position, sample in enumerate(dataset.samples):
        has_label = position < labelled or bool(sample.label)  # A test split may have no labels.
        positions.append(first.setdefault(digest(stamp_of(sample), has_label), (len(first), sample, has_label))[0])
    distinct = list(first.values())
    table = np.zeros(len(first), _record_type(len(dataset.classes)))
    table["key"] = list(first)
    file = cache_file(".npy", str(dataset.root), repr(dataset.read_label), len(dataset.classes), dataset.bit_depth)
    cached = _load(file, table.dtype)
    _, here, there = np.intersect1d(table["key"], cached["key"], return_indices=True)
    table[here] = cached[there]
    pending = np.setdiff1d(np.arange(len(table)), here).tolist()

    def examine(row: int) -> list[str]:
        return _examine(dataset, table[row], *distinct[row][1:])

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
        if done > len(errors):  # An interrupted check also saves its results.
            passed = np.delete(table, [*errors, *pending[done:]])
            with contextlib.suppress(OSError), replacing(file) as partial:
                np.save(partial, np.concatenate([passed, np.delete(cached, there)[: max(len(table), 10_000)]]))
    return SampleRecords(table, np.array(positions, np.int64), errors)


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
            ("bottom", "f4"),
            ("bands", "i4", BANDS),
            ("pixels", "i4", class_count),
        ]
    )


def _examine(dataset: Dataset, record: np.void, sample: Sample, has_label: bool) -> list[str]:
    """Fill in the sample's record, and return its error messages."""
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
    if not has_label:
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
        is_marked = cv2.inRange(mask[first:], 1, IGNORE - 1)
        by_row = cv2.reduce(is_marked, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() // 255
        record["top"] = (first + by_row.astype(bool).argmax()) / frame[1]
        record["bottom"] = 1 - by_row[::-1].astype(bool).argmax() / frame[1]
        record["bands"] = np.bincount(np.arange(first, frame[1]) * BANDS // frame[1], by_row, BANDS)
    return []


def _load(file: Path, record_type: np.dtype) -> np.ndarray:
    with contextlib.suppress(OSError, ValueError, EOFError):
        if (table := np.load(file)).dtype == record_type:
            return table
    return np.zeros(0, record_type)


class Copy(NamedTuple):
    """A training sample that is skipped, since its image is also in a validation or test split."""

    train: Sample
    held_out: Sample
    split: str
    set: int
    """The index of the data set that `held_out` is in."""
    is_exact: bool


@dataclass(frozen=True)
class CheckedData:
    """The result of checking every file of a data set. A position is an index into `samples`."""

    dataset: Dataset
    samples: Sequence[Sample]
    records: SampleRecords
    splits: dict[str, np.ndarray]
    """The positions in each split, including those of bad samples."""
    copies: Sequence[Copy] = ()

    @functools.cached_property
    def bad(self) -> np.ndarray:
        return np.flatnonzero(~self.records.is_good())

    @functools.cached_property
    def good(self) -> dict[str, np.ndarray]:
        """By split, the positions of the samples that can be used."""
        return {split: positions[~np.isin(positions, self.bad)] for split, positions in self.splits.items()}

    def at(self, positions: np.ndarray) -> list[Sample]:
        return [self.samples[position] for position in positions.tolist()]

    def usable(self) -> Dataset:
        """The data set with these splits, and with no bad samples."""
        train, val, test = (self.at(self.good[split]) for split in SPLITS)
        return dataclasses.replace(self.dataset, train=train, val=val, test=test)

    def problems(self, positions: np.ndarray) -> list[str]:
        """A message for each of these bad samples, starting with its line in the list file, if any."""
        messages = []
        for position in positions:
            origin, text = self.samples[position].origin, " ".join(self.records.errors[self.records.rows[position]])
            messages.append(f"{origin}: {text}" if origin and not text.startswith(origin) else text)
        return messages

    def why_untrainable(self) -> str | None:
        """Why the good samples cannot be trained on, or None if they can."""
        dataset, train = self.dataset, self.good["train"]
        if not len(train) and self.copies:
            return (
                f"Every training image in {dataset.root} is a copy of a validation or test image, as "
                f"{self.copies[0].train.name} is of {self.copies[0].held_out.name}. Add other images, or accept a "
                f"score that is too high with {as_setting('data.keep_copies', True)}."
            )
        if not len(train):
            return f"{dataset.root} has no usable training images. Put them in a folder or list named train."
        totals = self.records.of("pixels", train).sum(axis=0, dtype=np.int64)
        if not totals[1:].any():
            return (
                f"No training label in {dataset.root} has a lane pixel. The background is a class (0) and 255 is "
                "ignored, so markings need values from 1 up. Check the labels, data.classes and data.colors."
            )
        name = dataset.classes.names[most := totals.argmax()]
        is_read_from_masks = any(dataset.decisions.get(topic) for topic in ("values", "colors"))
        is_stated = dataset.config.first_is_background or name in (dataset.config.kinds or {})
        is_lane = most in dataset.classes.traced
        if is_read_from_masks and is_lane and not is_stated and 2 * totals[most] > totals.sum():
            return (
                f"The class {name} covers {totals[most] / totals.sum():.0%} of the masks in {dataset.root}, far more "
                "than a lane can. If it is the background, name it so in data.values or data.colors. If it is an "
                f"area, such as the road, add:\n  {as_setting('data.kinds', {name: 'other'})}"
            )
        return None

    def warnings(self) -> list[str]:
        """Signs that the labels were misread, or that a class cannot be learnt or scored."""
        notes, classes = self._white_lanes(), self.dataset.classes
        totals = self.records.of("pixels", self.good["train"]).sum(axis=0, dtype=np.int64)
        if not totals[1:].any():
            return notes
        if len(self.good["val"]) and not self.records.of("pixels", self.good["val"])[:, 1:].any():
            notes.append("No validation label has a lane pixel, so the score will say nothing. Give another split.")
        if absent := [name for name, pixels in zip(classes.names, totals, strict=True) if not pixels]:
            covered = " If it was drawn, later shapes cover it." if self.dataset.format == "labelme" else ""
            notes.append(f"No training label has {some_of(absent, 8)}, so the model cannot learn it.{covered}")
        others = [name for name, kind in zip(classes.names, classes.kinds, strict=True) if kind == "other"]
        unknown = [name for name in others if not kind_by_name(name) and name not in (self.dataset.config.kinds or {})]
        if unknown and not classes.submission_ids:
            notes.append(
                f"These classes are not known to be lines, so they get masks but no lanes: {some_of(unknown, 8)}. "
                f"To trace one as lanes, add {as_setting('data.kinds', {unknown[0]: 'line'})}"
            )
        return notes

    def _white_lanes(self) -> list[str]:
        """Warn of 0/255 masks among masks of class numbers. The sampled mask values can miss them if they are few."""
        positions = np.concatenate([self.good["train"], self.good["val"]])
        pixels = self.records.of("pixels", positions)
        has_ignored = pixels.sum(axis=1) < self.records.of("frame", positions).prod(axis=1)
        if not has_ignored.any() or pixels[has_ignored, 1:].any():
            return []
        names = some_of([sample.name for sample in self.at(positions[has_ignored])])
        return [
            f"Only labels with no markings have ignored pixels (255): those of {names}. "
            "If those pixels are markings, save them as their class's number."
        ]

    def stats(self, split: str = "train") -> DataStats:
        positions = self.good[split]
        frames, counts = np.unique(self.records.of("frame", positions), axis=0, return_counts=True)
        pixels = self.records.of("pixels", positions)
        means, stds = (self.records.of(field, positions).astype(np.float64) for field in ("mean", "std"))
        std = np.sqrt((stds**2).mean(axis=0) + means.var(axis=0))
        bottoms = self.records.of("bottom", positions)
        return DataStats(
            frame=tuple(frames[counts.argmax()].tolist()),
            label_tops=self.records.of("top", positions).astype(np.float64),
            class_pixels=pixels.sum(axis=0, dtype=np.int64),
            class_presence=pixels > 0,
            mean=tuple(means.mean(axis=0).tolist()),
            std=tuple(np.maximum(std, 1 / 255).tolist()),
            near_end=float(np.percentile(bottoms[bottoms > 0], 80)) if bottoms.any() else 1,
            row_pixels=self.records.of("bands", positions).sum(axis=0, dtype=np.int64),
            label_digest=digest(*(self.records.of("label", self.good[each]).tolist() for each in SPLITS[:2])),
            fingerprints={each: self.records.of("fingerprint", self.good[each]) for each in SPLITS},
        )


def examine_dataset(dataset: Dataset, progress: Progress | None = None) -> CheckedData:
    """Check every file, and keep the data set's own splits."""
    split_of = np.repeat(SPLITS, [len(getattr(dataset, split)) for split in SPLITS])
    splits = {split: np.flatnonzero(split_of == split) for split in SPLITS}
    return CheckedData(dataset, dataset.samples, _read_samples(dataset, progress), splits)


def examine_and_split(sets: Sequence[Dataset], progress: Progress | None = None) -> list[CheckedData]:
    """Check every file, and split as a run does: each set gets a validation split, and held-out copies are dropped."""
    return _without_copies([_with_validation(examine_dataset(each, progress)) for each in sets])


def accept(checked: CheckedData, *, skip_bad: bool, with_test: bool = True) -> Dataset:
    """The data set to train on, with warnings in its notes. Bad samples are an error, or are skipped."""
    dataset = checked.usable().noting(*checked.warnings())
    count = len(checked.samples) - (0 if with_test else len(checked.dataset.test))
    if len(bad := checked.bad[checked.bad < count]):
        summary = f"{len(bad):,} of {count:,} samples"
        emptied = [split for split in SPLITS[:2] if len(checked.splits[split]) and not getattr(dataset, split)]
        if emptied or not skip_bad:
            lines = "".join(f"\n  {problem}" for problem in checked.problems(bad[:_SHOWN_PROBLEMS]))
            hidden = len(bad) - _SHOWN_PROBLEMS
            more = f"\n  ... and {hidden:,} more, which `lanseg check` lists." if hidden > 0 else ""
            fix = f"That leaves no {emptied[0]} sample." if emptied else "Or train on the rest with --skip-bad."
            raise LansegError(f"{summary} in {dataset.root} cannot be used:{lines}{more}\nCorrect them. {fix}")
        names = [sample.name for sample in checked.at(bad)]
        dataset = dataset.skipping(
            "bad samples", names, f"Skipped {summary} as bad: {some_of(names)}. `lanseg check` says why."
        )
    if reason := checked.why_untrainable():
        raise LansegError(reason)
    return dataset


def _with_validation(checked: CheckedData) -> CheckedData:
    dataset, splits, config = checked.dataset, dict(checked.splits), checked.dataset.config
    pictures = {split: np.unique(checked.records.of("picture", checked.good[split])) for split in SPLITS}
    for split in SPLITS[1:]:
        # Users sometimes give the same folder for every split, just to get a tool started.
        if not config.keep_copies and len(pictures[split]) and np.array_equal(pictures[split], pictures["train"]):
            dataset = dataset.noting(f"The {split} split has the same images as the train split, so it is not used.")
            splits[split] = splits[split][:0]
    train, samples = splits["train"], checked.samples
    # A list may repeat an image, whose rows stay together.
    first = {samples[position].image: position for position in train[::-1].tolist()}
    if len(first) == 1 and not len(splits["val"]):
        dataset = dataset.noting("There is only one image, and a run needs another for validation.")
    if len(splits["val"]) or len(first) < 2:
        return dataclasses.replace(checked, dataset=dataset, splits=splits)
    distinct = np.array(list(first.values()))
    if config.split_by == "name":
        made = split_by_name(checked.at(distinct), config.val_share)
    else:
        presence = checked.records.of("pixels", distinct)[:, 1:] > 0
        fingerprints = checked.records.of("fingerprint", distinct)
        made = split_by_content(checked.at(distinct), config.val_share, presence, fingerprints)
    images = [first[samples[position].image] for position in train.tolist()]
    is_val, is_gap = np.isin(images, distinct[made.val]), np.isin(images, distinct[made.gap])
    held = f"{is_val.sum():,} of {len(train):,} images are held out: {made.description}"
    note = f"No validation split was given, so {held}."
    dataset = dataclasses.replace(dataset.noting(note), decisions={**dataset.decisions, "split": note})
    gap = [each.name for each in checked.at(train[is_gap])]
    splits |= {"train": train[~is_val & ~is_gap], "val": train[is_val]}
    return dataclasses.replace(
        checked, dataset=dataset.skipping("frames next to the validation frames", gap), splits=splits
    )


def _without_copies(sets: list[CheckedData]) -> list[CheckedData]:
    held = [
        (index, split, position)
        for index, each in enumerate(sets)
        for split in SPLITS[1:]
        for position in each.good[split]
    ]
    known = np.concatenate([each.records.of("fingerprint", each.good[split]) for each in sets for split in SPLITS[1:]])

    def cleaned(checked: CheckedData) -> CheckedData:
        if checked.dataset.config.keep_copies:
            return checked
        train, copies = checked.good["train"], []
        matches = find_copies(checked.records.of("fingerprint", train), known)
        for own, match in zip(train[matches >= 0], matches[matches >= 0], strict=True):
            index, split, position = held[match]
            is_exact = checked.records.of("picture", own) == sets[index].records.of("picture", position)
            copies.append(Copy(checked.samples[own], sets[index].samples[position], split, index, bool(is_exact)))
        pairs = some_of([f"{each.train.name} (same as {each.held_out.name})" for each in copies])
        note = f"Copies of validation or test images are not trained on: {pairs}."
        dataset = checked.dataset.skipping("copies of held-out images", [each.train.name for each in copies], note)
        splits = {**checked.splits, "train": np.setdiff1d(checked.splits["train"], train[matches >= 0])}
        return dataclasses.replace(checked, dataset=dataset, splits=splits, copies=copies)

    return list(map(cleaned, sets))
