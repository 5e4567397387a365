"""Finds the lines in a probability map, in any direction.

Thin the map to its ridges, cut those into strokes, join the strokes end to end, and smooth each chain.
Lengths are in pixels of a map about 640 wide, and `unit` scales them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import cv2
import numpy as np

from lanseg.lanes.polylines import POINT_COUNT

_MAX_STROKES = 256
"""Any more strokes are noise, and the time to join them grows with the square of their number."""

_MIN_PROBABILITY = 0.25
_CORNER_SPAN, _CORNER_COSINE = 6, 0.65
_DIRECTION_POINTS = (40, 200)
"""An end's direction is fitted to this many points: first few, to follow bends, then many, to cross ragged paint."""
_MAX_DEVIATIONS = 2.1
_TOUCHING_GAP = 9
_OUTLIER_DISTANCE = 2.5
_STRAIGHT_DEPTH = 40
"""From about this many rows below its far end, a lane resists bending."""
_KNOTS = np.arange(POINT_COUNT)
_SECOND_DIFFERENCES = np.diff(np.eye(POINT_COUNT), 2, axis=0)


def find_chains(plane: np.ndarray, unit: float, whole_lanes: bool) -> list[np.ndarray]:
    """N×2 ridge pixels of each line, with gaps, from its lower end. The longest comes first."""
    # A far dash is a dot, but a dot of a whole lane is noise.
    chains = _strokes(_ridges(plane, unit), max(round(7 * unit), 2) if whole_lanes else 2, unit)
    for fit_points in _DIRECTION_POINTS[:1] if whole_lanes else _DIRECTION_POINTS:
        chains = _join(chains, functools.partial(_link_costs, fit_points * unit, whole_lanes, unit))
    chains = [part for chain in chains for part in _split_at_peak(chain, unit)]
    return sorted((chain if chain[0, 1] >= chain[-1, 1] else chain[::-1] for chain in chains), key=len, reverse=True)


def _ridges(plane: np.ndarray, unit: float) -> np.ndarray:
    """1 where the probability peaks across a line, with a margin of two pixels around the map."""
    ridges = np.zeros((plane.shape[0] + 4, plane.shape[1] + 4), np.uint8)
    if not len(rows := np.flatnonzero(plane.max(axis=1) > _MIN_PROBABILITY)):
        return ridges
    band = cv2.copyMakeBorder(plane[rows[0] : rows[-1] + 1], 2, 2, 2, 2, cv2.BORDER_CONSTANT)
    # The wide blur gives a thick line, whose top is flat, a peak along its middle.
    wide = (round(6 * unit) * 2 + 1,) * 2
    fine, coarse = cv2.GaussianBlur(band, (5, 5), 1.1), cv2.blur(cv2.blur(band, wide), wide)
    height = cv2.scaleAdd(coarse, 0.7, fine).ravel()
    at, row_stride = np.flatnonzero(band > _MIN_PROBABILITY), band.shape[1]
    here, left, right, above, below = (height[at + step] for step in (0, -1, 1, -row_stride, row_stride))
    across, down = 2 * here - left - right, 2 * here - above - below
    is_peak = (here >= left) & (here > right) & (across > 0.6 * down)
    is_peak |= (here >= above) & (here > below) & (down > 0.6 * across)
    ridges.ravel()[at[is_peak] + rows[0] * row_stride] = 1
    # Half of a line is missing at the image's edge, and its ridge would turn to follow the edge.
    ridges[:4] = ridges[-4:] = ridges[:, :4] = ridges[:, -4:] = 0
    return ridges


def _arcs(ridges: np.ndarray, shortest: int, unit: float) -> list[np.ndarray]:
    """The ridges' outlines, cut at their corners. An outline turns sharply at every tip and every branch."""
    outlines = cv2.findContours(ridges, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    if not (outlines := [outline for outline in outlines if len(outline) >= 2 * shortest - 2]):
        return []
    # All outlines at once, since a loop over them would take most of a frame's time.
    counts = np.array([len(outline) for outline in outlines])
    points, starts = np.concatenate(outlines)[:, 0], counts.cumsum() - counts
    start, count, index = starts.repeat(counts), counts.repeat(counts), np.arange(len(points))
    span = (count // 4).clip(1, round(_CORNER_SPAN * unit))
    ring = points.astype(np.float32).view(np.complex64)[:, 0]
    place = index - start
    turns = (ring[start + (place + span) % count] - ring) * (ring[start + (place - span) % count] - ring).conj()
    sharpness = turns.real / (np.abs(turns) + 1e-6)
    cuts = np.flatnonzero(sharpness > -_CORNER_COSINE)
    before, after = (sharpness[start[cuts] + (place[cuts] + step) % count[cuts]] for step in (-1, 1))
    cuts = cuts[(sharpness[cuts] >= before) & (sharpness[cuts] > after)]
    arcs = []
    for first, end, own in zip(starts, starts + counts, np.split(cuts, cuts.searchsorted(starts[1:])), strict=True):
        corners = own.tolist() or [first + int(points[first:end, 1].argmax())]
        arcs += [points[one : other + 1] for one, other in itertools.pairwise(corners) if other - one >= shortest - 1]
        arcs.append(np.concatenate([points[corners[-1] : end], points[first : corners[0] + 1]]))
    return arcs


def _strokes(ridges: np.ndarray, shortest: int, unit: float) -> list[np.ndarray]:
    """Stretches of ridge with no corner. An outline runs along a ridge twice, and only the longer pass is kept."""
    strokes, row_stride = [], ridges.shape[1]
    is_free, around = np.ones(ridges.size, bool), np.add.outer((-row_stride, 0, row_stride), (-1, 0, 1)).reshape(-1, 1)
    for arc in sorted(_arcs(ridges, shortest, unit), key=len, reverse=True)[: 2 * _MAX_STROKES]:
        at = arc[:, 1] * row_stride + arc[:, 0]
        if np.count_nonzero(free := is_free[at]) >= shortest:
            changes = [0, *(np.flatnonzero(free[1:] != free[:-1]) + 1).tolist(), len(arc)]
            strokes += [arc[a:b] - 1.5 for a, b in itertools.pairwise(changes) if free[a] and b - a >= shortest]
            is_free[at + around] = False
    if len(strokes) > _MAX_STROKES:
        # In this much clutter, only what stands out from it is a line.
        min_length = 8 * sorted(map(len, strokes))[-_MAX_STROKES]
        return [stroke for stroke in strokes if len(stroke) > min_length]
    return strokes


def _join(chains: list[np.ndarray], link_costs: Callable[[list[np.ndarray]], np.ndarray]) -> list[np.ndarray]:
    """Join the ends that are each other's best continuation, round after round, since longer chains fit better."""
    while len(chains) > 1:
        costs = link_costs(chains)
        best, is_possible = costs.argmin(axis=1).tolist(), np.isfinite(costs.min(axis=1)).tolist()
        links = {end: other for end, other in enumerate(best) if is_possible[end] and best[other] == end}
        if not links:
            break
        joined, left = [], set(range(len(chains)))
        # End 2i is the start of chain i, and 2i + 1 its finish. Free ends go first; what is left are rings.
        for start in sorted(range(2 * len(chains)), key=links.__contains__):
            parts, end = [], start
            while end // 2 in left:
                left.remove(end // 2)
                parts.append(chains[end // 2][:: -1 if end % 2 else 1])
                end = links.get(end ^ 1, end)
            joined += [np.concatenate(parts)] if parts else []
        chains = joined
    return chains


def _ends(chains: list[np.ndarray], fit_points: float) -> tuple[np.ndarray, ...]:
    """Fit a line to both ends of each chain.

    Returns, as complex numbers, each end's tip, a point on its line and its outward direction; then the fitted length.
    """
    sizes = np.array([len(chain) for chain in chains])
    lasts, counts = sizes.cumsum() - 1, np.minimum(sizes - 1, round(fit_points))
    tips, inwards = np.column_stack([lasts - sizes + 1, lasts]).ravel(), np.column_stack([counts, -counts]).ravel()
    points = np.concatenate(chains).view(complex)[:, 0][tips[:, None] + inwards[:, None] * np.arange(12) // 11]
    run = np.abs(points - points[:, :1])
    weights = np.exp(-((run / (1.5 * fit_points)) ** 2))
    weights[:, 0] *= 0.3
    weights /= weights.sum(axis=1, keepdims=True)
    middle, centre = (weights * run).sum(axis=1), (weights * points).sum(axis=1)
    run -= middle[:, None]
    direction = -(weights * run * points).sum(axis=1)
    direction /= np.abs(direction) + 1e-9
    length = 3.5 * np.sqrt((weights * run**2).sum(axis=1)) + 1e-3
    return points[:, 0], centre + 0.7 * middle * direction, direction, length


def _link_costs(fit_points: float, with_corners: bool, unit: float, chains: list[np.ndarray]) -> np.ndarray:
    """The cost of joining each pair of ends: the turn needed, in standard deviations, plus the log of the gap."""
    size = np.repeat([len(chain) for chain in chains], 2)
    tip, outer, direction, reach = _ends(chains, fit_points)
    chord, gap = outer - outer[:, None], np.abs(tip - tip[:, None])
    turn = np.angle(chord * direction.conj()[:, None])
    # Lines that lie flat in the image are crowded together, and so are their directions.
    upright = np.abs(direction.imag)
    # A road bends most in the distance.
    bend = (0.02 + 0.1 * upright[:, None]) * np.where(chord.imag > 0, 3, 1)
    bend *= 1 + 20 * unit / (np.abs(tip.imag - tip.imag[size > size.max() / 4].min()) + 20 * unit)[:, None]
    blur = (2.3 * unit / (np.abs(chord) + 1)) ** 2
    spread = ((0.02 + 0.03 * upright + 0.5 * unit / reach) ** 2)[:, None] + blur + bend**2
    # On an arc the two ends turn by opposite angles, and across a kink by equal ones.
    shared = blur - bend * bend.T
    squares = (spread.T * turn**2 + spread * turn.T**2 - 2 * shared * turn * turn.T) / (spread * spread.T - shared**2)
    deviations = np.sqrt(np.maximum(squares, 0))

    shorter, longer = np.minimum(size, size[:, None]), np.maximum(size, size[:, None])
    is_possible = (gap < 4.5 * np.sqrt(np.minimum(shorter * longer, 3 * shorter**2))) & (deviations < _MAX_DEVIATIONS)
    costs = np.where(is_possible, deviations + np.log(gap + 4 * unit), np.inf)
    # Ends that touch may meet at a corner.
    corner, is_touching = np.abs(np.angle(-direction * direction.conj()[:, None])), gap < _TOUCHING_GAP * unit
    costs = np.where(
        is_touching & (corner < (2.75 if with_corners else 0.5)) & (shorter > 8),
        np.minimum(costs, 4 + 4 * corner),
        costs,
    )
    # Two ends that both rise are those of lanes that meet at the vanishing point.
    costs[(np.maximum(direction.imag, direction.imag[:, None]) < -0.05) & ~(is_touching & (corner < 0.5))] = np.inf
    owner = np.arange(len(tip)) // 2
    costs[owner == owner[:, None]] = np.inf
    return costs


def _split_at_peak(chain: np.ndarray, unit: float) -> list[np.ndarray]:
    """Two lanes that meet at the vanishing point make a peak. A lane that turns back makes a round top."""
    y = chain[:, 1]
    top = int(y.argmin())
    drop = min(y[0], y[-1]) - y[top]
    if drop > 5 * unit and np.count_nonzero(y < y[top] + 0.3 * drop) < 0.45 * np.count_nonzero(y < y[top] + drop):
        return [chain[: top + 1], chain[top:]]
    return [chain]


def smooth(chains: list[np.ndarray], weights: list[np.ndarray], unit: float) -> np.ndarray:
    """L×POINT_COUNT×2 points of smoothing splines, at about equal steps. Where the weights are low they go straight."""
    # Each chain is sampled to the same number of pixels, so that all are solved at once.
    sizes, count = np.array([len(chain) for chain in chains])[:, None], 128 if unit > 0.6 else 64
    samples = np.arange(count) / (count - 1)
    chosen = sizes.cumsum()[:, None] - sizes + np.rint(samples * (sizes - 1)).astype(int)
    points, weight = np.concatenate(chains)[chosen], np.concatenate(weights)[chosen] + 1e-3
    weight *= (np.minimum(samples, 1 - samples) * sizes / 5).clip(0.1, 1) ** 2  # A ridge curls at its tips.
    run = np.zeros_like(weight)
    # No step is 0, or a chain that stays on one spot would have no solution.
    (np.hypot(*(points[:, 1:] - points[:, :-1]).T).T + 1e-6).cumsum(axis=1, out=run[:, 1:])
    lengths = run[:, -1:]
    along = run * ((POINT_COUNT - 1) / lengths)
    basis = np.maximum(1 - np.abs(along[:, None] - _KNOTS[:, None]), 0)
    # Bends shorter than a few pixels are noise.
    low_stiffness = 0.3 + np.minimum(6 * unit * POINT_COUNT / lengths, 5) ** 4
    # In perspective, an ordinary lane is the straighter the nearer it is. That carries it behind cars and the bonnet.
    rows = points[..., 1] - points[..., 1].min(axis=1, keepdims=True)
    depth = np.array([np.interp(_KNOTS[1:-1], *each) for each in zip(along, rows, strict=True)])
    high_stiffness = low_stiffness + (depth / (_STRAIGHT_DEPTH * unit)) ** 4

    def fit(weight: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
        weighted = basis * (weight * (POINT_COUNT / weight.sum(axis=1, keepdims=True)))[:, None]
        bending = _SECOND_DIFFERENCES.T * stiffness[:, None] @ _SECOND_DIFFERENCES
        return np.linalg.solve(weighted @ basis.swapaxes(1, 2) + bending, weighted @ points)

    errors = np.hypot(*(basis.swapaxes(1, 2) @ fit(weight, high_stiffness) - points).T).T / unit
    is_bent = ((weight * (errors > _OUTLIER_DISTANCE)).sum(axis=1) > 0.1 * weight.sum(axis=1))[:, None]
    return fit(np.where(is_bent, weight, weight / (1 + errors**2)), np.where(is_bent, low_stiffness, high_stiffness))
