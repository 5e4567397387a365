"""Checking every file before training, so that a bad one cannot end a run hours in."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanseg.data.check.facts import Facts, Progress, all_samples, gather_facts
from lanseg.data.dataset import Dataset, Sample, Survey
from lanseg.data.discovery.source import some_of
from lanseg.data.memo import digest
from lanseg.system.errors import LansegError

SPLITS = ("train", "val", "test")
_SHOWN_PROBLEMS = 25


@dataclass(frozen=True)
class Findings:
    """What a pass over every file found. Positions count through the three splits in turn."""

    dataset: Dataset
    samples: Sequence[Sample]
    facts: Facts
    good: dict[str, np.ndarray]
    """By split, the positions of the samples that can be used."""
    bad: np.ndarray

    def problems(self, limit: int | None = None) -> list[str]:
        """A message for each bad sample, after the line of the list that names it."""
        messages = []
        for position in self.bad[:limit]:
            origin, text = self.samples[position].origin, " ".join(self.facts.errors[self.facts.rows[position]])
            messages.append(f"{origin}: {text}" if origin and not text.startswith(origin) else text)
        return messages

    def obstacle(self) -> str | None:
        """Why the good samples cannot be trained on, if they cannot."""
        root, train = self.dataset.root, self.good["train"]
        if not len(train):
            return f"{root} has no usable training images. They go in a folder or list named train, or in no split."
        if not self.facts.of("pixels", train)[:, 1:].any():
            return (
                f"No training label in {root} has a lane pixel. The background is a class (0) and 255 is ignored, so "
                "markings need values from 1 up. Check the labels, data.classes and data.colors."
            )
        return None

    def doubts(self) -> list[str]:
        """Signs that the labels were misread, or will teach or score less than their owner expects."""
        notes, classes = self._white_lanes(), self.dataset.classes
        totals = self.facts.of("pixels", self.good["train"]).sum(axis=0, dtype=np.int64)
        if not totals[1:].any():
            return notes
        if classes.kinds[most := totals.argmax()] in ("line", "slot") and 2 * totals[most] > totals.sum():
            notes.append(
                f"{classes.names[most]} covers {totals[most] / totals.sum():.0%} of the labels, as no marking does. If "
                "it is the background, name it so in data.values or data.colors. If it is an area, set data.kinds."
            )
        if len(self.good["val"]) and not self.facts.of("pixels", self.good["val"])[:, 1:].any():
            notes.append("No validation label has a lane pixel, so the score will say nothing. Give another split.")
        if absent := [name for name, pixels in zip(classes.names, totals, strict=True) if not pixels]:
            covered = " If it was drawn, later shapes cover it." if self.dataset.format == "labelme" else ""
            notes.append(f"No training label has {some_of(absent, 8)}, so that cannot be learnt.{covered}")
        return notes

    def _white_lanes(self) -> list[str]:
        """Masks of 0 and 255 in a set of class numbers look like this, and may be too few to be noticed on opening."""
        positions = np.concatenate([self.good["train"], self.good["val"]])
        pixels = self.facts.of("pixels", positions)
        has_ignored = pixels.sum(axis=1) < self.facts.of("frame", positions).prod(axis=1)
        if not has_ignored.any() or pixels[has_ignored, 1:].any():
            return []
        names = some_of([self.samples[position].name for position in positions[has_ignored]])
        return [
            f"Only labels with no markings have ignored pixels (255): those of {names}. "
            "If those pixels are markings, save them as their class's number."
        ]

    def leaks(self, split: str) -> list[tuple[Sample, Sample]]:
        """The samples of this split whose picture is also in the training set, each with its twin there."""
        train, others = self.good["train"], self.good[split]
        pictures, first = np.unique(self.facts.of("picture", train), return_index=True)
        theirs = self.facts.of("picture", others)
        leaked = np.isin(theirs, pictures)
        twins = train[first[np.searchsorted(pictures, theirs[leaked])]]
        return [(self.samples[own], self.samples[twin]) for own, twin in zip(others[leaked], twins, strict=True)]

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
            pictures={each: self.facts.of("picture", self.good[each]) for each in SPLITS},
        )


def examine_dataset(dataset: Dataset, progress: Progress | None = None) -> Findings:
    facts = gather_facts(dataset, progress)
    is_good = facts.is_good()
    split_of = np.repeat(SPLITS, [len(getattr(dataset, split)) for split in SPLITS])
    good = {split: np.flatnonzero(is_good & (split_of == split)) for split in SPLITS}
    return Findings(dataset, all_samples(dataset), facts, good, np.flatnonzero(~is_good))


def check_dataset(dataset: Dataset, *, skip_bad: bool, progress: Progress | None = None) -> tuple[Dataset, Survey]:
    """The data set without its bad samples, if `skip_bad` allows any, and with warnings added to its notes."""
    findings = examine_dataset(dataset, progress)
    kept = {split: [findings.samples[position] for position in findings.good[split].tolist()] for split in SPLITS}
    notes = [*dataset.notes, *findings.doubts()]
    if count := len(findings.bad):
        summary = f"{count:,} of {len(findings.samples):,} samples"
        emptied = [split for split in ("train", "val") if getattr(dataset, split) and not kept[split]]
        if emptied or not skip_bad:
            lines = "".join(f"\n  {problem}" for problem in findings.problems(_SHOWN_PROBLEMS))
            hidden = count - _SHOWN_PROBLEMS
            more = f"\n  ... and {hidden:,} more, which `lanseg check` lists." if hidden > 0 else ""
            fix = f"That leaves no {emptied[0]} sample." if emptied else "Or train on the rest with --skip-bad."
            raise LansegError(f"{summary} in {dataset.root} cannot be used:{lines}{more}\nCorrect them. {fix}")
        names = [findings.samples[position].name for position in findings.bad]
        dataset = dataclasses.replace(dataset, passed_over={**dataset.passed_over, "bad samples": names})
        notes.append(f"Skipped {summary} as bad: {some_of(names)}. `lanseg check` says why.")
    if obstacle := findings.obstacle():
        raise LansegError(obstacle)
    survey = findings.survey()
    if leaks := findings.leaks("val"):
        notes.append(f"Validation images are also in the training set, which flatters the score: {name_pairs(leaks)}.")
    checked = dataclasses.replace(dataset, train=kept["train"], val=kept["val"], test=kept["test"], notes=tuple(notes))
    return checked, survey


def name_pairs(pairs: Sequence[tuple[Sample, Sample]]) -> str:
    return some_of([one.name if one.image == other.image else f"{one.name} = {other.name}" for one, other in pairs], 10)
