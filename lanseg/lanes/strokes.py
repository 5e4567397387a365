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
    longest_piece: float

    @classmethod
    def joined(cls, parts: Sequence[Stroke]) -> Stroke:
        x, y, width, members = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "y", "width", "members")
        )
        order = np.argsort(y, kind="stable")
        return cls(x[order], y[order], width[order], members, max(part.longest_piece for part in parts))

    @property
    def height(self) -> float:
        return float(self.y[-1] - self.y[0]) + 1

    @property
    def length(self) -> float:
        return math.hypot(self.x[-1] - self.x[0], self.height)

    @property
    def thickness(self) -> float:
        """Across the line, where `width` is along a row."""
        return float(self.width.sum()) / len(self.y) * self.height / self.length


def find_strokes(runs: Runs, frame_width: int, unit: float) -> list[Stroke]:
    """`unit` is the size in pixels below which a detail is noise."""
    upper, lower = runs.touching()
    is_single = (np.bincount(upper)[upper] == 1) & (np.bincount(lower)[lower] == 1)
    above, below = runs.width[upper], runs.width[lower]
    is_even = np.maximum(above, below) <= _WIDTH_JUMP * np.minimum(above, below) + 4 * unit
    labels = components(len(runs), upper[is_single & is_even], lower[is_single & is_even])

    areas = np.bincount(labels, runs.width)
    chosen = largest(np.where(areas >= 3 * unit**2, areas, 0), MAX_STROKES)
    members = dict(zip(chosen.tolist(), groups(labels, chosen), strict=True))
    is_chosen = np.bincount(chosen, minlength=len(runs)) > 0
    meetings = np.column_stack([labels[upper[~is_single]], labels[lower[~is_single]]])
    shared = _shared_tips(members, meetings[is_chosen[meetings].all(axis=1)])
    return [_stroke(runs, each, frame_width) for label, each in members.items() if label not in shared]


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
    length = math.hypot(x[-1] - x[0], len(y))
    if len(y) < 4:
        return Stroke(x, y, width, members, length)
    # A run that is cut short, by the frame's side or by the line's own end, has its middle off the line.
    is_whole = (start > 0) & (stop < frame_width)
    if cap := min(int(0.7 * width.sum() / length), len(y) // 4):
        is_whole[:cap] &= width[:cap] >= 0.85 * width[cap]
        is_whole[-cap:] &= width[-cap:] >= 0.85 * width[-cap - 1]
    if 3 * np.count_nonzero(is_whole) > len(y):
        x, y, width = x[is_whole], y[is_whole], width[is_whole]
    return Stroke(x, y, width, members, length)
