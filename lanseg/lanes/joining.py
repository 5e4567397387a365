"""Join strokes into lines: dashes end to end, and the halves of a double line side by side.

Directions are slopes, in columns a row. On a flat road, neighbouring lines differ by the same slope wherever they
are in the picture, and a bend changes all their slopes alike. Angles would crowd the outer lines together.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanseg.lanes.curves import fit_line
from lanseg.lanes.runs import ranges
from lanseg.lanes.strokes import Stroke

_MAX_DEVIATIONS = 3.0
_MAX_GAP = 6
"""In heights of the shorter of the two strokes, so that no line reaches out for a speck."""
_CURVATURE = 1000
"""Of an ordinary bend, in square units."""
_DOUBLE_SPACING = 4.5
"""In widths of the paint, from middle to middle."""
_DOUBLE_SLOPES = 0.6
"""The same in camera heights, which keeps neighbours apart where they converge."""
_IN_LINE = 0.25
"""In camera heights, too."""


def join_dashes(strokes: list[Stroke], unit: float, slack: float = 1.0) -> list[Stroke]:
    """Join those that are each other's best continuation, round after round, since a longer one aims better."""
    ends: dict[Stroke, np.ndarray] = {}
    while len(strokes) > 1:
        ends |= _ends([stroke for stroke in strokes if stroke not in ends], unit)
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
    return strokes


def join_doubles(strokes: list[Stroke], unit: float) -> list[Stroke]:
    """A double line becomes the line between its halves. A scrap beside a line becomes part of it."""
    kept: list[Stroke] = []
    horizon = min((stroke.y[0] for stroke in strokes), default=0) - 30 * unit
    for stroke in sorted(strokes, key=lambda stroke: -stroke.height):
        for index, taller in enumerate(kept):
            if (double := _as_double(taller, stroke, horizon)) is not None:
                kept[index] = double
                break
        else:
            kept.append(stroke)
    return kept


def join_through_gaps(lines: list[Stroke], unit: float) -> list[Stroke]:
    """Join whole lines of which one points at the other. Where a car hides a line, the tips beside it aim badly."""
    kept: list[Stroke] = []
    horizon = min((line.y[0] for line in lines), default=0) - 30 * unit
    for line in sorted(lines, key=lambda line: -line.height):
        for index, taller in enumerate(kept):
            is_above, count = line.y[-1] < taller.y[0], len(taller.y)
            if is_above or line.y[0] > taller.y[-1]:
                facing = np.arange(count)[:: 1 if is_above else -1][count // 6 : 2 * count // 3 + 1]
                slope, intercept = fit_line(taller.y[facing], taller.x[facing])
                if np.abs(slope * line.y + intercept - line.x).sum() < _IN_LINE * (line.y - horizon).sum():
                    kept[index] = Stroke.joined([taller, line])
                    break
        else:
            kept.append(line)
    return kept


def _as_double(taller: Stroke, other: Stroke, horizon: float) -> Stroke | None:
    beside = (other.y >= taller.y[0]) & (other.y <= taller.y[-1])
    if 4 * np.count_nonzero(beside) < len(beside):
        return None
    y = other.y[beside]
    apart = other.x[beside] - np.interp(y, taller.y, taller.x)
    width = (other.width[beside] + np.interp(y, taller.y, taller.width)) / 2
    spacing = np.minimum(_DOUBLE_SPACING * width, np.maximum(_DOUBLE_SLOPES * (y - horizon), width))
    if np.count_nonzero(np.abs(apart) < spacing) < 0.8 * len(y):
        return None
    if y[-1] - y[0] < 0.3 * taller.height:
        # Beside the line, a scrap must not steer it. Past the line's end it leads on, from where the line is.
        beyond = Stroke(other.x[~beside] - np.median(apart), other.y[~beside], other.width[~beside], other.members)
        return Stroke.joined([taller, beyond])
    slope, intercept = fit_line(y, apart)
    halves = ((taller, 0.5), (other, -0.5))
    return Stroke.joined([replace(half, x=half.x + share * (slope * half.y + intercept)) for half, share in halves])


def _ends(strokes: list[Stroke], unit: float) -> dict[Stroke, np.ndarray]:
    """For each stroke's top and bottom: x, y, width, slope, and how far that slope may be wrong."""
    # All ends are fitted at once, each from its tip inwards: a loop would take most of a frame's time.
    x, y, width = (
        np.concatenate([getattr(stroke, name)[::step] for stroke in strokes for step in (1, -1)])
        for name in ("x", "y", "width")
    )
    sizes = np.repeat([len(stroke.y) for stroke in strokes], 2)
    tips = np.cumsum(sizes) - sizes
    x_from_tip, y_from_tip = x - np.repeat(x[tips], sizes), y - np.repeat(y[tips], sizes)
    is_near = x_from_tip**2 + y_from_tip**2 <= np.repeat(40 * unit + 2 * width[tips], sizes) ** 2
    # Two rows more, so that a tip that is only a dot takes its aim from the dash before.
    counts = np.minimum(np.add.reduceat(is_near, tips) + 2, sizes)
    near = ranges(tips, counts)
    dx, dy = x_from_tip[near], y_from_tip[near]
    sums = np.add.reduceat([dx, dy, dx * dy, dy * dy, width[near]], np.cumsum(counts) - counts, axis=1)
    mean_x, mean_y, mean_xy, mean_yy, mean_width = sums / counts
    slope = (mean_xy - mean_x * mean_y) / np.maximum(mean_yy - mean_y**2, 1e-6)
    rows = np.abs(y_from_tip[tips + counts - 1])
    doubt = np.where(rows > 1, (0.25 * mean_width + 0.7 * unit) / np.maximum(rows, 1), 100)
    ends = np.column_stack([x[tips] + mean_x - slope * mean_y, y[tips], mean_width, slope, doubt])
    return dict(zip(strokes, ends.reshape(-1, 2, 5), strict=True))


def _costs(ends: np.ndarray, unit: float, slack: float) -> np.ndarray:
    """The cost of going on from the top of each stroke (rows) to the bottom of each other (columns)."""
    x, y, width, slope, doubt = ends[:, 0].T[:, :, None]
    next_x, next_y, next_width, next_slope, next_doubt = ends[:, 1].T[:, None, :]
    tops, bottoms = ends[:, 0, 1], ends[:, 1, 1]
    heights = bottoms - tops + 1
    gap, shift = y - next_y, x - next_x
    span = np.maximum(gap, 1)

    # On an arc the line turns the same way from the first stroke to the chord as from the chord to the second.
    turn_in, turn_out = (shift - slope * gap) / span, (next_slope * gap - shift) / span
    blur = ((0.25 * np.minimum(width, next_width) + unit) / span) ** 2
    # A road of constant curvature is a hyperbola in the picture: x moves by curvature / depth below the horizon.
    horizon = tops[heights >= min(heights.max(), 10 * unit)].min() - 10 * unit
    depth, next_depth = np.maximum(y - horizon, 20 * unit), np.maximum(next_y - horizon, 20 * unit)
    sweep = _CURVATURE * unit**2 * (1 / next_depth - 1 / depth)
    bend_in, bend_out = 0.15 + sweep / depth, 0.15 + sweep / next_depth
    # The Mahalanobis distance of the two turns from none.
    spread_in, spread_out = doubt**2 + blur + 1.2 * bend_in**2, next_doubt**2 + blur + 1.2 * bend_out**2
    shared = bend_in * bend_out - blur
    deviations = np.sqrt(
        (spread_out * turn_in**2 + spread_in * turn_out**2 - 2 * shared * turn_in * turn_out)
        / (spread_in * spread_out - shared**2)
    )

    # A crack in the paint leaves ragged tips, which aim badly.
    is_crack = (
        (gap < 8 * unit) & (np.abs(turn_in) * span < (width + next_width) / 2) & (np.abs(slope - next_slope) < 1.5)
    )
    thickness = np.minimum(width, next_width) / np.hypot(1, slope)
    aims, next_aims = doubt < 0.5 + 0.15 * np.abs(slope), next_doubt < 0.5 + 0.15 * np.abs(next_slope)
    # Below the horizon a dot may well be a far dash. Above it, it is more likely a speck.
    reach = _MAX_GAP * slack * np.minimum(heights[:, None], heights) * np.where(next_y > horizon - 25 * unit, 2, 1)
    is_possible = (
        (is_crack | (deviations < _MAX_DEVIATIONS * slack))
        & (-thickness < gap)
        & (gap < np.where(aims | next_aims, reach, 2 * unit + 1))
        & (tops[:, None] > tops)
        & (bottoms[:, None] > bottoms)
    )
    return np.where(is_possible, deviations + 1.5 * np.log(np.hypot(shift, span) + unit), np.inf)
