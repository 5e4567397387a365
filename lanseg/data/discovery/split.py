"""Making a validation split. Neighbouring frames are near copies, so whole sequences go to one side."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence

from lanseg.data.dataset import Sample

_FRAME_NUMBER = re.compile(r"[\W_]*\d+(?:_(?:jpe?g|png)\.rf\.\w+)?\.\w+(?:#\d+)?$")
_SHARE, _SHARE_OF_A_SMALL_SET, _ENOUGH_IMAGES = 0.1, 0.2, 10


def make_split(samples: Sequence[Sample], share: float | None) -> tuple[list[Sample], list[Sample], str]:
    """Training samples, validation samples, and a note. The result depends on names alone, not on their order."""
    images = {sample.image: sample for sample in reversed(samples)}
    if len(images) == 1:
        return list(samples), list(samples), "There is only one image, so it is used for validation too."
    held, how = _hold_out(list(images.values()), share or _default_share(len(images)))
    train = [sample for sample in samples if sample.image not in held]
    val = [sample for sample in samples if sample.image in held]
    return train, val, f"No validation split was given, so {len(val):,} of {len(samples):,} images are held out: {how}."


def _default_share(count: int) -> float:
    """A tenth of twenty frames would score two, so a small set gives up more."""
    return max(_SHARE, min(_ENOUGH_IMAGES / count, _SHARE_OF_A_SMALL_SET))


def _hold_out(samples: list[Sample], share: float) -> tuple[set[str], str]:
    target = max(share * len(samples), 1)
    levels: list[tuple[str, Callable[[Sample], str]]] = [
        ("all of", lambda sample: sample.group or sample.name.rpartition("/")[0] or "."),
        ("those named", lambda sample: _FRAME_NUMBER.sub("*", sample.name)),
    ]
    for level, (wording, group_of) in enumerate(levels):
        groups = [group_of(sample) for sample in samples]
        sizes = Counter(groups)
        # Prefixes that are nearly all different are not sequences, and would split by frame.
        if len(sizes) > 1 and (level == 0 or len(sizes) <= len(samples) / 2) and (chosen := _choose(sizes, target)):
            names = ", ".join(sorted(chosen)[:3]) + (f" and {len(chosen) - 3:,} more" if len(chosen) > 3 else "")
            held = {sample.image for sample, group in zip(samples, groups, strict=True) if group in chosen}
            return held, f"{wording} {names}"
    stretch = sorted(samples, key=_natural_order)[-min(round(target), len(samples) - 1) :]
    return {sample.image for sample in stretch}, f"the stretch from {stretch[0].name} on"


def _choose(sizes: Counter[str], target: float) -> set[str]:
    """Groups that hold about `target` samples and leave some, or none if there are no such groups."""
    chosen: set[str] = set()
    total = 0
    for group in sorted(sizes, key=lambda group: (zlib.crc32(ascii(group).encode()), group)):
        if abs(total + sizes[group] - target) < abs(total - target) and len(chosen) < len(sizes) - 1:
            chosen.add(group)
            total += sizes[group]
    if total >= target / 4:
        return chosen
    fitting = [(size, group) for group, size in sizes.items() if target / 4 <= size <= sizes.total() / 2]
    return {min(fitting)[1]} if fitting else set()


def _natural_order(sample: Sample) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), sample.name)
