"""Join strokes into lines: dashes end to end, and the halves of a double line side by side.

Directions are slopes, in columns a row. On a flat road, neighbouring lines differ by the same slope wherever they
are in the picture, and a bend changes all their slopes alike. Angles would crowd the outer lines together.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanseg.lanes.curves import fit_line
from lanseg.lanes.strokes import Stroke

_MAX_DEVIATIONS = 3.0
_MAX_GAP = 6
"""In heights of the two strokes together."""
_DOUBLE_SPACING = 3.5
"""In widths of the paint, from middle to middle."""


def join_dashes(strokes: list[Stroke], unit: float, slack: float = 1.0) -> list[Stroke]:
    """Join those that are each other's best continuation, round after round, since a longer one aims better."""
    ends = {stroke: _ends(stroke, unit) for stroke in strokes}
    while len(strokes) > 1:
        costs = _costs(np.array([ends[stroke] for stroke in strokes]), unit, slack)
        best_upper, best_lower = costs.argmin(axis=1).tolist(), costs.argmin(axis=0).tolist()
        above = {
            lower: upper
            for lower, upper in enumerate(best_upper)
            if best_lower[upper] == lower and costs[lower, upper] < np.inf
        }
        if not above:
            break
        chains = [[index] for index in range(len(strokes)) if index not in above.values()]
        for chain in chains:
            while chain[-1] in above:
                chain.append(above[chain[-1]])
        strokes = [
            Stroke.joined([strokes[index] for index in chain]) if chain[1:] else strokes[chain[0]] for chain in chains
        ]
        ends.update({stroke: _ends(stroke, unit) for stroke in strokes if stroke not in ends})
    return strokes


def join_doubles(strokes: list[Stroke]) -> list[Stroke]:
    """A double line becomes the line between its halves. A scrap beside a line is dropped."""
    kept: list[Stroke] = []
    for stroke in sorted(strokes, key=lambda stroke: -stroke.height):
        for index, taller in enumerate(kept):
            if (double := _as_double(taller, stroke)) is not None:
                kept[index] = double
                break
        else:
            kept.append(stroke)
    return kept


def _as_double(taller: Stroke, other: Stroke) -> Stroke | None:
    beside = (other.y >= taller.y[0]) & (other.y <= taller.y[-1])
    if 2 * np.count_nonzero(beside) < len(beside):
        return None
    y = other.y[beside]
    apart = other.x[beside] - np.interp(y, taller.y, taller.x)
    width = (other.width[beside] + np.interp(y, taller.y, taller.width)) / 2
    if np.count_nonzero(np.abs(apart) < _DOUBLE_SPACING * width) < 0.8 * len(y):
        return None
    if other.height < 0.3 * taller.height:
        return taller
    slope, intercept = fit_line(y, apart)
    halves = ((taller, 0.5), (other, -0.5))
    return Stroke.joined([replace(half, x=half.x + share * (slope * half.y + intercept)) for half, share in halves])


def _ends(stroke: Stroke, unit: float) -> list[tuple[float, ...]]:
    """For the top and the bottom: x, y, width, slope, and how far that slope may be wrong."""
    ends = []
    for order in (slice(None), slice(None, None, -1)):
        x, y, width = stroke.x[order], stroke.y[order], stroke.width[order]
        is_far = np.hypot(x - x[0], y - y[0]) > 40 * unit + 2 * width[0]
        count = int(is_far.argmax()) + 2 if is_far.any() else len(y)
        x, y, width = x[:count], y[:count], width[:count]
        slope, intercept = fit_line(y, x)
        rows, mean_width = abs(y[-1] - y[0]), width.sum() / len(width)
        doubt = (0.25 * mean_width + 0.7 * unit) / rows if rows > 1 else 100
        ends.append((slope * y[0] + intercept, y[0], mean_width, slope, doubt))
    return ends


def _costs(ends: np.ndarray, unit: float, slack: float) -> np.ndarray:
    """The cost of going on from the top of each stroke (rows) to the bottom of each other (columns)."""
    x, y, width, slope, doubt = ends[:, 0].T[:, :, None]
    next_x, next_y, next_width, next_slope, next_doubt = ends[:, 1].T[:, None, :]
    tops, bottoms = ends[:, 0, 1], ends[:, 1, 1]
    gap, shift = y - next_y, x - next_x
    span = np.maximum(gap, 1)

    # On an arc the line turns as much from the first stroke to the chord as from the chord to the second.
    turn_in, turn_out = (shift - slope * gap) / span, (next_slope * gap - shift) / span
    blur = ((0.25 * np.minimum(width, next_width) + unit) / span) ** 2 + 0.08**2
    noise_in, noise_out = doubt**2 + blur, next_doubt**2 + blur
    # Bends show most towards the horizon.
    farness = np.minimum(span / (next_y - tops.min() + 15 * unit), 1)
    bend = (0.1 + 0.4 * farness) ** 2
    deviations = np.sqrt(
        (noise_out * turn_in**2 + noise_in * turn_out**2 + bend * (turn_in - turn_out) ** 2)
        / (noise_in * noise_out + bend * (noise_in + noise_out))
    )

    heights = bottoms - tops + 1
    thickness = np.minimum(width, next_width) / np.hypot(1, slope)
    is_possible = (
        (deviations < _MAX_DEVIATIONS * slack)
        & (gap > -thickness)
        & (tops[:, None] > tops)
        & (bottoms[:, None] > bottoms)
        & (gap < _MAX_GAP * slack * (heights[:, None] + heights))
        & ((doubt < 0.5 + 0.15 * np.abs(slope)) | (next_doubt < 0.5 + 0.15 * np.abs(next_slope)) | (gap <= 2 * unit))
    )
    return np.where(is_possible, deviations + 1.5 * np.log(np.hypot(shift, span) + unit), np.inf)
