"""Cut paint into strokes: stretches that have one run on each row, and that neither fork nor merge."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanseg.lanes.runs import Runs, components, groups, largest

MAX_STROKES = 128
"""The smaller ones past this many are noise, and would make the time grow with its square."""

_WIDTH_JUMP = 2.5
_SHARED_TIP = 0.4


@dataclass(frozen=True, eq=False)
class Stroke:
    """A piece of a line, or several joined. Its centre line goes from the top down."""

    x: np.ndarray
    y: np.ndarray
    width: np.ndarray
    members: np.ndarray
    """The indices of its runs."""

    @classmethod
    def joined(cls, parts: Sequence[Stroke]) -> Stroke:
        x, y, width, members = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "y", "width", "members")
        )
        order = np.argsort(y, kind="stable")
        return cls(x[order], y[order], width[order], members)

    @property
    def height(self) -> float:
        return float(self.y[-1] - self.y[0]) + 1

    @property
    def length(self) -> float:
        return math.hypot(self.x[-1] - self.x[0], self.height)

    @property
    def longest_piece(self) -> float:
        """The length of its longest stretch with no gap worse than a crack."""
        breaks = np.flatnonzero((np.diff(self.y) > 3) | (np.abs(np.diff(self.x)) > self.width[1:] + self.width[:-1]))
        first, last = np.append(0, breaks + 1), np.append(breaks, -1)
        return float(np.hypot(self.x[last] - self.x[first], self.y[last] - self.y[first] + 1).max())

    @property
    def thickness(self) -> float:
        """Across the line, where `width` is along a row."""
        return float(self.width.sum()) / len(self.y) * self.height / self.length


def find_strokes(runs: Runs, frame_width: int, unit: float) -> list[Stroke]:
    """`unit` is the size in pixels below which a detail is noise."""
    upper, lower = runs.touching()
    labels, is_single = _chains(runs, upper, lower, unit)
    # A whisker on a ragged edge is no fork, so the strokes are found again without those.
    is_short = (np.bincount(labels) <= 8 * unit)[labels]
    is_whisker = np.zeros(len(runs), bool)
    for side, trunk in ((upper, lower), (lower, upper)):
        is_whisker[side[~is_single & is_short[side] & (runs.width[side] < 0.4 * runs.width[trunk])]] = True
    if is_whisker.any():
        is_kept = ~(is_whisker[upper] | is_whisker[lower])
        upper, lower = upper[is_kept], lower[is_kept]
        labels, is_single = _chains(runs, upper, lower, unit)

    areas = np.bincount(labels, runs.width * ~is_whisker)
    chosen = largest(np.where(areas >= 3 * unit**2, areas, 0), MAX_STROKES)
    if len(chosen) == MAX_STROKES:
        # In this much clutter, only what stands out from it is paint.
        chosen = chosen[areas[chosen] > 3 * areas[chosen].min()]
    members = dict(zip(chosen.tolist(), groups(labels, chosen), strict=True))
    is_chosen = np.bincount(chosen, minlength=len(runs)) > 0
    meetings = np.column_stack([labels[upper[~is_single]], labels[lower[~is_single]]])
    shared = _shared_tips(members, meetings[is_chosen[meetings].all(axis=1)])
    return [_stroke(runs, each, frame_width) for label, each in members.items() if label not in shared]


def _chains(runs: Runs, upper: np.ndarray, lower: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """Each run's stroke, and whether each pair of touching runs is clear of forks."""
    is_single = (np.bincount(upper)[upper] == 1) & (np.bincount(lower)[lower] == 1)
    above, below = runs.width[upper], runs.width[lower]
    is_link = is_single & (np.maximum(above, below) <= _WIDTH_JUMP * np.minimum(above, below) + 4 * unit)
    return components(len(runs), upper[is_link], lower[is_link]), is_single


def _shared_tips(members: dict[int, np.ndarray], meetings: np.ndarray) -> set[int]:
    """Where converging lines have run together. The middle of that paint lies on neither line."""
    branches = defaultdict(list)
    for upper, lower in meetings.tolist():
        branches[upper].append(lower)
    reach: dict[int, int] = {}
    shared = set()
    for label in reversed(members):
        *_, second, longest = [0, 0, *sorted(reach[branch] for branch in branches[label])]
        reach[label] = len(members[label]) + longest
        if len(members[label]) < _SHARED_TIP * second:
            shared.add(label)
    return shared


def _stroke(runs: Runs, members: np.ndarray, frame_width: int) -> Stroke:
    start, stop, y = runs.start[members], runs.stop[members], runs.row[members] + 0.5
    x, width = (start + stop) / 2, stop - start
    if len(y) < 4:
        return Stroke(x, y, width, members)
    # A run that is cut short, by the frame's side or by the line's own end, has its middle off the line.
    is_whole = (start > 0) & (stop < frame_width)
    if cap := min(int(0.7 * width.sum() / math.hypot(x[-1] - x[0], len(y))), len(y) // 4):
        is_whole[:cap] &= width[:cap] >= 0.85 * width[cap]
        is_whole[-cap:] &= width[-cap:] >= 0.85 * width[-cap - 1]
    if 3 * np.count_nonzero(is_whole) > len(y):
        x, y, width = x[is_whole], y[is_whole], width[is_whole]
    return Stroke(x, y, width, members)
