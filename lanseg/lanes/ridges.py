"""Whole lanes, for models that were taught each lane as one unbroken line.

Such a model is unsure behind a car, between dashes and over the bonnet, and there its ridge of probability fades or
wanders. So each lane follows its ridge where that is sharp, and the road's perspective where it is not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lanseg.lanes.canvas import sample
from lanseg.lanes.curves import columns_at, fit_line
from lanseg.lanes.perspective import fit_perspective

# Lengths are in units: thousandths of the frame's longer side.
_NOISE = 2
_WORST_FIT = 12
_BAND = 15
"""How far to each side a lane looks for its ridge."""
_ROUNDS = 3
_FADED_NEAR, _FADED_FAR = 0.25, 0.35
_SAME_SLOPE = 0.7
"""In camera heights. Neighbouring lines are 1.5 to 3 apart."""

_STATIONS = 48
_ACROSS = np.linspace(-1, 1, 17)
_WINDOW = np.exp(-2 * _ACROSS**2)
_LEANS, _BENDS = (np.diff(np.eye(_STATIONS), order, axis=0) for order in (1, 2))
# What it costs to leave the guide. A straight guide knows nothing of the road, so it holds the lane less.
_ON_ROAD = 200 * _BENDS.T @ _BENDS + 2 * _LEANS.T @ _LEANS + 1e-6 * np.eye(_STATIONS)
_ALONE = 10 * _BENDS.T @ _BENDS + 0.05 * _LEANS.T @ _LEANS + 1e-6 * np.eye(_STATIONS)


@dataclass(frozen=True, eq=False)
class Ridge:
    points: np.ndarray
    """From the edge of the picture up to near the horizon, which is further than the lane may go."""
    near: float
    far: float
    """The rows at which it fades."""
    confidence: float
    class_index: int = 0

    def along(self, count: int) -> np.ndarray:
        """Points between the rows at which it fades."""
        rows = np.linspace(self.near, self.far, count)
        return np.column_stack([columns_at(self.points, rows), rows])


def find_ridges(seeds: Sequence[np.ndarray], owns: Sequence[np.ndarray], plane: np.ndarray, unit: float) -> list[Ridge]:
    """The surest first, and none twice.

    `seeds` are pieces of lanes. `plane` is the probability of any lane, and `owns` has that of each seed's class.
    """
    if not seeds:
        return []
    weights = np.array([_trust(sample(plane, seed)).mean() * np.hypot(*(seed[0] - seed[-1])) for seed in seeds]) + 1e-6
    top = min(seed[-1, 1] for seed, weight in zip(seeds, weights, strict=True) if weight >= 0.3 * weights.max())
    # What lies above the strong seeds is not on the road.
    below = [index for index, seed in enumerate(seeds) if seed[len(seed) // 4, 1] >= top]
    seeds = [seeds[index][seeds[index][:, 1] >= top] for index in below]
    view = fit_perspective(seeds, (top - 200 * unit, top - 2 * unit), _NOISE * unit, weights[below].tolist())
    fits = view.errors < _WORST_FIT * unit
    is_road = fits.sum() > 1 and np.ptp(view.slopes[fits]) > 1
    horizon = view.horizon if is_road else top - 20 * unit
    highest = max(top - 25 * unit, (horizon + top) / 2, 0)

    ridges = []
    for index, seed, slope, is_on_road in zip(below, seeds, view.slopes, fits & is_road, strict=True):
        straight = functools.partial(np.polyval, fit_line(seed[:, 1], seed[:, 0]))
        guide, costs = (functools.partial(view.columns, slope), _ON_ROAD) if is_on_road else (straight, _ALONE)
        ridges.append(_follow(seed, guide, costs, highest, plane, owns[index], unit))
    kept: list[Ridge] = []
    for ridge in sorted(filter(None, ridges), key=lambda ridge: -ridge.confidence):
        if not any(_is_same(ridge, other, horizon, plane) for other in kept):
            kept.append(ridge)
    return kept


def _trust(probability: np.ndarray) -> np.ndarray:
    return probability**4


def _follow(
    seed: np.ndarray,
    guide: Callable[[np.ndarray], np.ndarray],
    costs: np.ndarray,
    highest: float,
    plane: np.ndarray,
    own: np.ndarray,
    unit: float,
) -> Ridge | None:
    """Fit a smooth departure from the guide, look across the result for the ridge, and fit again."""
    height, width = plane.shape
    rows = np.linspace(height, highest, 4 * _STATIONS)
    lowest = rows[(np.abs(guide(rows) - width / 2) < width / 2 + 40 * unit).argmax()]
    rows = np.linspace(max(lowest, seed[0, 1]), highest, _STATIONS)
    is_seed = (rows <= seed[0, 1]) & (rows >= seed[-1, 1])
    if is_seed.sum() < 2 or rows[0] - rows[-1] < 1:
        return None
    guided, target, reach = guide(rows), columns_at(seed, rows), _BAND * unit * _ACROSS
    weights = is_seed * _trust(sample(plane, np.column_stack([target, rows])))
    for _ in range(_ROUNDS):
        x = guided + np.linalg.solve(costs + np.diag(weights), weights * (target - guided))
        points, lean = np.column_stack([x, rows]), np.gradient(x) / (rows[1] - rows[0])
        secant = np.hypot(1, lean)
        normals = np.column_stack([1 / secant, -lean / secant])
        band = points[:, None] + normals[:, None] * reach[:, None]
        profiles = sample(plane, band)
        # Its own class draws a lane most, or it would slide onto a neighbour that touches it.
        mass = (sample(own, band) + 0.3 * profiles) ** 2 * _WINDOW
        shift = mass @ reach / (mass.sum(axis=1) + 1e-6)
        crest = profiles[:, np.abs(_ACROSS) < 0.2].max(axis=1)
        # At the picture's side half of the ridge is missing, and its middle with it.
        is_whole = np.abs(x - width / 2) < width / 2 - 8 * unit * secant
        target, weights = x + shift * secant, is_whole * _trust(crest) / (1 + (shift / (_NOISE * unit)) ** 2)
    if len(lit := np.flatnonzero(crest > _FADED_FAR)) < 4:
        return None
    # Half for how sure the model is where it sees the lane, and half for how much of it that is.
    is_in_view = (np.abs(x - width / 2) < width / 2 + unit) & (rows >= rows[lit[-1]])
    confidence = (crest[lit].mean() + crest[is_in_view].sum() / max(is_in_view.sum(), 1)) / 2
    return Ridge(points, rows[(crest > _FADED_NEAR).argmax()], rows[lit[-1]], min(float(confidence), 1.0))


def _is_same(ridge: Ridge, surer: Ridge, horizon: float, plane: np.ndarray) -> bool:
    """Whether it is so near as to be an echo. One that is as sure, with a valley between them, is a lane."""
    points = ridge.along(12)
    x, rows = points.T
    theirs = columns_at(surer.points, rows)
    # The flatter a line lies, the less a row says about where it is.
    limit = _SAME_SLOPE * (1 + 0.08 * abs(fit_line(rows, theirs)[0]))
    if np.median(np.abs(x - theirs) / (rows - horizon)) > limit:
        return False
    between = sample(plane, np.column_stack([(x + theirs) / 2, rows]))
    return ridge.confidence < 0.8 * surer.confidence or (between < 0.6 * sample(plane, points)).mean() < 0.5
