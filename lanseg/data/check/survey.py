"""Checking every file before training, and deciding which samples train and which are held out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanseg.classes import kind_by_name
from lanseg.data.check.facts import Facts, Progress, all_samples, gather_facts
from lanseg.data.dataset import Dataset, Sample, Survey
from lanseg.data.discovery.source import as_setting, some_of
from lanseg.data.discovery.split import split_by_content, split_by_name
from lanseg.data.fingerprint import find_copies
from lanseg.data.memo import digest
from lanseg.system.errors import LansegError

SPLITS = ("train", "val", "test")
_SHOWN_PROBLEMS = 25


class Copy(NamedTuple):
    """A training sample that is skipped, since its picture is held out."""

    train: Sample
    held_out: Sample
    split: str
    set: int
    """Which of the data sets that were checked together has `held_out`."""
    is_exact: bool


@dataclass(frozen=True)
class Findings:
    """What a pass over every file found. A position is an index into `samples`."""

    dataset: Dataset
    samples: Sequence[Sample]
    facts: Facts
    splits: dict[str, np.ndarray]
    """The positions in each split, with those of bad samples."""
    copies: Sequence[Copy] = ()

    @functools.cached_property
    def bad(self) -> np.ndarray:
        return np.flatnonzero(~self.facts.is_good())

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
        """A message for each of these bad samples, after the line of the list that names it."""
        messages = []
        for position in positions:
            origin, text = self.samples[position].origin, " ".join(self.facts.errors[self.facts.rows[position]])
            messages.append(f"{origin}: {text}" if origin and not text.startswith(origin) else text)
        return messages

    def obstacle(self) -> str | None:
        """Why the good samples cannot be trained on, if they cannot."""
        dataset, train = self.dataset, self.good["train"]
        if not len(train) and self.copies:
            return (
                f"Every training image in {dataset.root} is a copy of a validation or test image, as "
                f"{self.copies[0].train.name} is of {self.copies[0].held_out.name}. Add other images, or accept a "
                f"score that is too high with {as_setting('data.keep_copies', True)}."
            )
        if not len(train):
            return f"{dataset.root} has no usable training images. Put them in a folder or list named train."
        totals = self.facts.of("pixels", train).sum(axis=0, dtype=np.int64)
        if not totals[1:].any():
            return (
                f"No training label in {dataset.root} has a lane pixel. The background is a class (0) and 255 is "
                "ignored, so markings need values from 1 up. Check the labels, data.classes and data.colors."
            )
        name = dataset.classes.names[most := totals.argmax()]
        is_read_from_masks = any(dataset.decisions.get(topic) for topic in ("values", "colors"))
        is_stated = dataset.config.first_is_background or name in (dataset.config.kinds or {})
        is_lane = dataset.classes.kinds[most] in ("line", "slot")
        if is_read_from_masks and is_lane and not is_stated and 2 * totals[most] > totals.sum():
            return (
                f"The class {name} covers {totals[most] / totals.sum():.0%} of the masks in {dataset.root}, which no "
                "lane marking does. If it is the background, name it so in data.values or data.colors. If it is an "
                f"area, such as the road, add:\n  {as_setting('data.kinds', {name: 'other'})}"
            )
        return None

    def doubts(self) -> list[str]:
        """Signs that the labels were misread, or will teach or score less than their owner expects."""
        notes, classes = self._white_lanes(), self.dataset.classes
        totals = self.facts.of("pixels", self.good["train"]).sum(axis=0, dtype=np.int64)
        if not totals[1:].any():
            return notes
        if len(self.good["val"]) and not self.facts.of("pixels", self.good["val"])[:, 1:].any():
            notes.append("No validation label has a lane pixel, so the score will say nothing. Give another split.")
        if absent := [name for name, pixels in zip(classes.names, totals, strict=True) if not pixels]:
            covered = " If it was drawn, later shapes cover it." if self.dataset.format == "labelme" else ""
            notes.append(f"No training label has {some_of(absent, 8)}, so that cannot be learnt.{covered}")
        others = [name for name, kind in zip(classes.names, classes.kinds, strict=True) if kind == "other"]
        unknown = [name for name in others if not kind_by_name(name) and name not in (self.dataset.config.kinds or {})]
        if unknown and not classes.submission_ids:
            notes.append(
                f"These classes are not known to be lines, so they get masks but no lanes: {some_of(unknown, 8)}. "
                f"To trace one as lanes, add {as_setting('data.kinds', {unknown[0]: 'line'})}"
            )
        return notes

    def _white_lanes(self) -> list[str]:
        """Masks of 0 and 255 in a set of class numbers look like this, and may be too few to be noticed on opening."""
        positions = np.concatenate([self.good["train"], self.good["val"]])
        pixels = self.facts.of("pixels", positions)
        has_ignored = pixels.sum(axis=1) < self.facts.of("frame", positions).prod(axis=1)
        if not has_ignored.any() or pixels[has_ignored, 1:].any():
            return []
        names = some_of([sample.name for sample in self.at(positions[has_ignored])])
        return [
            f"Only labels with no markings have ignored pixels (255): those of {names}. "
            "If those pixels are markings, save them as their class's number."
        ]

    def survey(self, split: str = "train") -> Survey:
        positions = self.good[split]
        frames, counts = np.unique(self.facts.of("frame", positions), axis=0, return_counts=True)
        pixels = self.facts.of("pixels", positions)
        means, stds = (self.facts.of(field, positions).astype(np.float64) for field in ("mean", "std"))
        std = np.sqrt((stds**2).mean(axis=0) + means.var(axis=0))
        return Survey(
            frame=tuple(frames[counts.argmax()].tolist()),
            label_tops=self.facts.of("top", positions).astype(np.float64),
            class_pixels=pixels.sum(axis=0, dtype=np.int64),
            class_presence=pixels > 0,
            mean=tuple(means.mean(axis=0).tolist()),
            std=tuple(np.maximum(std, 1 / 255).tolist()),
            row_pixels=self.facts.of("bands", positions).sum(axis=0, dtype=np.int64),
            label_digest=digest(*(self.facts.of("label", self.good[each]).tolist() for each in SPLITS[:2])),
            fingerprints={each: self.facts.of("fingerprint", self.good[each]) for each in SPLITS},
        )


def examine_dataset(dataset: Dataset, progress: Progress | None = None) -> Findings:
    """With the splits that the data set has."""
    split_of = np.repeat(SPLITS, [len(getattr(dataset, split)) for split in SPLITS])
    splits = {split: np.flatnonzero(split_of == split) for split in SPLITS}
    return Findings(dataset, all_samples(dataset), gather_facts(dataset, progress), splits)


def examine_and_split(sets: Sequence[Dataset], progress: Progress | None = None) -> list[Findings]:
    """With the splits that a run uses: each set has a validation split, and no set trains on a held-out picture."""
    return _without_copies([_with_validation(examine_dataset(each, progress)) for each in sets])


def check_dataset(dataset: Dataset, *, skip_bad: bool, progress: Progress | None = None) -> tuple[Dataset, Survey]:
    [findings] = examine_and_split([dataset], progress)
    return accept(findings, skip_bad=skip_bad), findings.survey()


def accept(findings: Findings, *, skip_bad: bool, with_test: bool = True) -> Dataset:
    """The data set to train on, with warnings in its notes. Bad samples are an error, or are skipped."""
    dataset = findings.usable().noting(*findings.doubts())
    count = len(findings.samples) - (0 if with_test else len(findings.dataset.test))
    if len(bad := findings.bad[findings.bad < count]):
        summary = f"{len(bad):,} of {count:,} samples"
        emptied = [split for split in SPLITS[:2] if len(findings.splits[split]) and not getattr(dataset, split)]
        if emptied or not skip_bad:
            lines = "".join(f"\n  {problem}" for problem in findings.problems(bad[:_SHOWN_PROBLEMS]))
            hidden = len(bad) - _SHOWN_PROBLEMS
            more = f"\n  ... and {hidden:,} more, which `lanseg check` lists." if hidden > 0 else ""
            fix = f"That leaves no {emptied[0]} sample." if emptied else "Or train on the rest with --skip-bad."
            raise LansegError(f"{summary} in {dataset.root} cannot be used:{lines}{more}\nCorrect them. {fix}")
        names = [sample.name for sample in findings.at(bad)]
        dataset = dataset.skipping(
            "bad samples", names, f"Skipped {summary} as bad: {some_of(names)}. `lanseg check` says why."
        )
    if obstacle := findings.obstacle():
        raise LansegError(obstacle)
    return dataset


def _with_validation(findings: Findings) -> Findings:
    dataset, splits, config = findings.dataset, dict(findings.splits), findings.dataset.config
    pictures = {split: np.unique(findings.facts.of("picture", findings.good[split])) for split in SPLITS}
    for split in SPLITS[1:]:
        # People name one folder for every split to get a tool started.
        if not config.keep_copies and len(pictures[split]) and np.array_equal(pictures[split], pictures["train"]):
            dataset = dataset.noting(f"The {split} split has the same images as the train split, so it is not used.")
            splits[split] = splits[split][:0]
    train, samples = splits["train"], findings.samples
    # A list may repeat an image, whose rows stay together.
    first = {samples[position].image: position for position in train[::-1].tolist()}
    if len(first) == 1 and not len(splits["val"]):
        dataset = dataset.noting("There is only one image, and a run needs another for validation.")
    if len(splits["val"]) or len(first) < 2:
        return dataclasses.replace(findings, dataset=dataset, splits=splits)
    distinct = np.array(list(first.values()))
    if config.split_by == "name":
        made = split_by_name(findings.at(distinct), config.val_share)
    else:
        presence, fingerprints = (
            findings.facts.of("pixels", distinct)[:, 1:] > 0,
            findings.facts.of("fingerprint", distinct),
        )
        made = split_by_content(findings.at(distinct), config.val_share, presence, fingerprints)
    images = [first[samples[position].image] for position in train.tolist()]
    is_val, is_gap = np.isin(images, distinct[made.val]), np.isin(images, distinct[made.gap])
    note = (
        f"No validation split was given, so {is_val.sum():,} of {len(train):,} images are held out: {made.description}."
    )
    dataset = dataclasses.replace(dataset.noting(note), decisions={**dataset.decisions, "split": note})
    dataset = dataset.skipping(
        "frames next to the validation frames", [each.name for each in findings.at(train[is_gap])]
    )
    return dataclasses.replace(
        findings, dataset=dataset, splits={**splits, "train": train[~is_val & ~is_gap], "val": train[is_val]}
    )


def _without_copies(sets: list[Findings]) -> list[Findings]:
    held = [
        (index, split, position)
        for index, each in enumerate(sets)
        for split in SPLITS[1:]
        for position in each.good[split]
    ]
    known = np.concatenate([each.facts.of("fingerprint", each.good[split]) for each in sets for split in SPLITS[1:]])

    def cleaned(findings: Findings) -> Findings:
        if findings.dataset.config.keep_copies:
            return findings
        train, copies = findings.good["train"], []
        twins = find_copies(findings.facts.of("fingerprint", train), known)
        for own, twin in zip(train[twins >= 0], twins[twins >= 0], strict=True):
            index, split, position = held[twin]
            is_exact = findings.facts.of("picture", own) == sets[index].facts.of("picture", position)
            copies.append(Copy(findings.samples[own], sets[index].samples[position], split, index, bool(is_exact)))
        pairs = some_of([f"{each.train.name} (same as {each.held_out.name})" for each in copies])
        note = f"Copies of validation or test images are not trained on: {pairs}."
        dataset = findings.dataset.skipping("copies of held-out images", [each.train.name for each in copies], note)
        splits = {**findings.splits, "train": np.setdiff1d(findings.splits["train"], train[twins >= 0])}
        return dataclasses.replace(findings, dataset=dataset, splits=splits, copies=copies)

    return list(map(cleaned, sets))
