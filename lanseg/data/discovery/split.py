"""Making a validation split. Neighbouring frames are nearly the same, so whole sequences go to one side."""

from __future__ import annotations

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanseg.data.dataset import Sample
from lanseg.data.discovery.pairing import folder_of
from lanseg.data.fingerprint import are_alike
from lanseg.system.names import natural_order, some_of

_FRAME_NUMBER = re.compile(r"[\W_]*(\d+)(?:_(?:jpe?g|png)\.rf\.\w+)?\.\w+(?:#\d+)?$")
_FRACTION, _FRACTION_OF_A_SMALL_SET, _ENOUGH_IMAGES = 0.1, 0.2, 10
_GAP_FRACTION, _LONGEST_FIXED_GAP = 0.05, 30
_STRETCHES_TRIED = 20


class Split(NamedTuple):
    """The indices of the validation samples and of the gap. All others are for training."""

    val: np.ndarray
    gap: np.ndarray
    """Frames next to the validation frames, which neither side uses."""
    description: str


def split_by_content(
    samples: Sequence[Sample], fraction: float | None, presence: np.ndarray, fingerprints: np.ndarray
) -> Split:
    """Hold out about `fraction` of two or more samples, in any order, and keep every class in training.

    `presence` has booleans, samples × foreground classes.
    """
    asked = fraction is not None
    fraction = fraction or _default_fraction(len(samples))
    target = min(max(fraction * len(samples), 1), len(samples) - 1)
    # The most frames of each class to hold out, so that training keeps at least half of its expected number.
    most_held_out = np.floor(presence.sum(axis=0) * (1 + fraction) / 2)

    def lost_classes(split: Split) -> np.ndarray:
        return presence[np.r_[split.val, split.gap]].sum(axis=0) > most_held_out

    # Whole drives give a more reliable score than a part of one, so a default fraction may be missed by more.
    slack, none = 1.5 if asked else 2, np.zeros(0, int)
    for wording, groups in _groupings(samples):
        chosen: list[str] = []
        val: list[int] = []
        taken = np.zeros(presence.shape[1], int)
        for name in _shuffled(groups):
            members = groups[name]
            total, classes = len(val) + len(members), taken + presence[members].sum(axis=0)
            is_wanted = abs(total - target) < abs(len(val) - target) or len(val) < target / slack
            if is_wanted and total <= min(target * slack, len(samples) - 1) and (classes <= most_held_out).all():
                chosen.append(name)
                val += members
                taken = classes
        if len(val) >= target / slack and taken.any():
            return Split(np.array(val), none, f"{wording} {some_of(sorted(chosen))}")

    tried = []
    for stretch in _stretches(samples, round(target), fingerprints):
        if not lost_classes(stretch).any() and presence[stretch.val].any():
            return stretch
        tried.append(stretch)
    last = tried[0]
    is_needed = presence[:, lost_classes(last)].sum(axis=1) > 0
    if is_needed[last.val].all():  # So few frames have markings that training needs them all.
        return Split(np.flatnonzero(~is_needed)[: len(last.val)], none, "frames that training does not need")
    but = ", without the frames of classes that are nowhere else" if is_needed[last.val].any() else ""
    return Split(last.val[~is_needed[last.val]], last.gap[~is_needed[last.gap]], last.description + but)


def split_by_name(samples: Sequence[Sample], fraction: float | None) -> Split:
    """Split by file names alone, so that editing the labels never moves a frame to another split."""
    target, none = max((fraction or _default_fraction(len(samples))) * len(samples), 1), np.zeros(0, int)
    for wording, groups in _groupings(samples):
        chosen: list[str] = []
        total = 0
        for name in _shuffled(groups):
            if abs(total + len(groups[name]) - target) < abs(total - target) and len(chosen) < len(groups) - 1:
                chosen.append(name)
                total += len(groups[name])
        if total < target / 4:
            fitting = [
                (len(each), name) for name, each in groups.items() if target / 4 <= len(each) <= len(samples) / 2
            ]
            chosen = [min(fitting)[1]] if fitting else []
        if chosen:
            return Split(
                np.concatenate([groups[name] for name in chosen]), none, f"{wording} {some_of(sorted(chosen))}"
            )
    order = sorted(range(len(samples)), key=lambda index: natural_order(samples[index].name))
    val = order[-min(round(target), len(samples) - 1) :]
    return Split(np.array(val), none, f"the stretch from {samples[val[0]].name} on")


def _default_fraction(count: int) -> float:
    """The validation fraction. It is larger for a small set, since a tenth of twenty frames is only two."""
    return max(_FRACTION, min(_ENOUGH_IMAGES / count, _FRACTION_OF_A_SMALL_SET))


def _groupings(samples: Sequence[Sample]) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Ways to group the samples: by sequence or folder, and then by name prefix."""
    by_folder, by_prefix = defaultdict(list), defaultdict(list)
    for index, sample in enumerate(samples):
        by_folder[sample.group or folder_of(sample.name) or "."].append(index)
        by_prefix[_FRAME_NUMBER.sub("*", sample.name)].append(index)
    if len(by_folder) > 1:
        yield "all of", by_folder
    # Prefixes that are nearly all different are not sequences, and would split by frame.
    if 1 < len(by_prefix) <= len(samples) / 2:
        yield "those named", by_prefix


def _shuffled(groups: dict[str, list[int]]) -> list[str]:
    return sorted(groups, key=lambda name: (zlib.crc32(ascii(name).encode()), name))


def _stretches(samples: Sequence[Sample], length: int, fingerprints: np.ndarray) -> Iterator[Split]:
    """Candidate splits of consecutive frames, with gaps: at the end, at the start, and then in between."""
    files = [sample.name.rpartition("/")[2] for sample in samples]
    # A sequence may keep each camera in a folder. Unique file names then give the order in time.
    by_file = all(sample.group for sample in samples) and len(set(files)) == len(files)
    keys = [f"{each.group}/{file}" if by_file else each.name for each, file in zip(samples, files, strict=True)]
    order = np.array(sorted(range(len(samples)), key=lambda index: (natural_order(keys[index]), keys[index])))
    sequences = [sample.group or _FRAME_NUMBER.sub("*", sample.name) for sample in samples]
    fixed_gap = min(int(_GAP_FRACTION * len(samples) + 0.5), _LONGEST_FIXED_GAP) * _are_consecutive(samples, order)
    longest_gap = min(max(length, fixed_gap), (len(samples) - length) // 3)

    def gap_from(edge: int, outwards: np.ndarray) -> list[int]:
        """The gap beyond `edge`: a few frames of its sequence, and more while they show the same place."""
        gap: list[int] = []
        for index in outwards[:longest_gap].tolist():
            is_next = len(gap) < fixed_gap and sequences[index] == sequences[edge]
            if not (is_next or are_alike(fingerprints[index], fingerprints[edge])):
                break
            gap.append(index)
        return gap

    last = len(samples) - length
    for start in dict.fromkeys([last, 0, *np.linspace(last, 0, _STRETCHES_TRIED, dtype=int).tolist()]):
        val = order[start : start + length]
        gap = gap_from(val[0], order[:start][::-1]) + gap_from(val[-1], order[start + length :])
        yield Split(val, np.array(gap, int), " to ".join(dict.fromkeys(samples[end].name for end in val[[0, -1]])))


def _are_consecutive(samples: Sequence[Sample], order: np.ndarray) -> bool:
    """Whether the samples are consecutive video frames, judged by evenly spaced frame numbers."""
    if all(sample.group for sample in samples):
        return True
    numbers = [int(match[1][-18:]) for index in order if (match := _FRAME_NUMBER.search(samples[index].name))]
    return 2 * max(Counter(np.diff(numbers).tolist()).values(), default=0) >= len(samples)
