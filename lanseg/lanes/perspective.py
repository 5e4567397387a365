"""The lines of a flat road as a camera sees them, fitted together.

At a depth d = y - horizon below the horizon, parallel lines of one curvature are at x = centre + slope * d + bend / d.
Only the slope differs between them: it is the line's distance to the right of the camera, in camera heights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_TRIALS = np.linspace(0, 1, 17)


@dataclass(frozen=True, eq=False)
class Perspective:
    horizon: float
    centre: float
    bend: float
    slopes: np.ndarray
    errors: np.ndarray
    """For each line, the mean distance of its points from the model, across the line."""

    def columns(self, slope: float, rows: np.ndarray) -> np.ndarray:
        depth = rows - self.horizon
        return self.centre + slope * depth + self.bend / depth


def fit_perspective(
    lines: Sequence[np.ndarray], horizons: tuple[float, float], noise: float, weights: Sequence[float] | None = None
) -> Perspective:
    """Fit N×2 points of each line, with the horizon between two rows that lie above them all.

    `noise` is how far off a sound point may be. One line alone cannot place the horizon.
    """
    sizes = [len(line) for line in lines]
    starts = np.cumsum(sizes) - sizes
    x, y = np.concatenate(lines).T
    spans = np.array([line[0] - line[-1] for line in lines])
    # An error across a line that leans is a far larger one along a row.
    upright = np.repeat(np.abs(spans[:, 1]) / np.maximum(np.hypot(*spans.T), 1e-9), sizes).clip(0.05)
    prior = weight = upright**2 * np.repeat(np.ones(len(lines)) if weights is None else weights, sizes)
    low, high = horizons
    for zoom in (1, 1 / 2, 1 / 8, 1 / 48):
        trials = low + (high - low) * _TRIALS
        depth = y - trials[:, None]
        # Each line's own slope is projected out, which leaves two unknowns for each trial horizon.
        terms = np.stack(np.broadcast_arrays(1.0, 1 / depth, x))
        slopes = np.add.reduceat(terms * (weight * depth), starts, 2) / np.add.reduceat(weight * depth**2, starts, 1)
        rest = terms - np.repeat(slopes, sizes, axis=2) * depth
        products = np.einsum("ihn,jhn->hij", rest * weight, rest)
        solution = np.linalg.solve(products[:, :2, :2] + 1e-12 * np.eye(2), products[:, :2, 2:])[:, :, 0]
        residuals = rest[2] - solution[:, :1] * rest[0] - solution[:, 1:] * rest[1]
        best = int((residuals**2 @ weight).argmin())
        errors = np.abs(residuals[best]) * upright
        weight = prior / (1 + (errors / noise) ** 2)
        reach = zoom * (horizons[1] - horizons[0]) / 8
        low, high = max(trials[best] - reach, horizons[0]), min(trials[best] + reach, horizons[1])
    centre, bend = solution[best].tolist()
    slope = slopes[2, best] - centre * slopes[0, best] - bend * slopes[1, best]
    return Perspective(float(trials[best]), centre, bend, slope, np.add.reduceat(errors, starts) / sizes)
