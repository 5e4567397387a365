"""Recognise the paint that is not a line, for masks that give it no class of its own."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.lanes.runs import Runs, components, groups, largest
from lanseg.lanes.strokes import Stroke

_ZEBRA_STRIPES = 4
_MAX_SYMBOLS = 24
_HEAD_WIDTHS = (2, 10)
"""In widths of the shaft. Anything wider is a stop line that touches a line."""
_SYMBOL_SOLIDITY = 0.76


def is_bar(stroke: Stroke, unit: float) -> bool:
    """A stop line, or any other patch that is far wider than it is long."""
    return bool(stroke.width.max() > 3 * stroke.length + 12 * unit)


def zebra_runs(runs: Runs) -> np.ndarray:
    """Which runs stand in a row of several, about as far apart as they are wide."""
    width = runs.width
    narrow, wide = np.minimum(width[1:], width[:-1]), np.maximum(width[1:], width[:-1])
    is_next_stripe = (runs.gaps < 2.5 * wide) & (runs.gaps < 6 * narrow)
    series = np.cumsum(np.append(True, ~is_next_stripe))
    return np.bincount(series)[series] >= _ZEBRA_STRIPES


def symbol_runs(runs: Runs, unit: float) -> np.ndarray:
    """Which runs belong to an arrow, a diamond or the like."""
    labels = components(len(runs), *runs.touching())
    sizes = np.bincount(labels)
    blobs = groups(labels, largest(np.where(sizes >= 6, sizes, 0), _MAX_SYMBOLS))
    horizon = min((runs.row[members[0]] for members in blobs if len(members) > 12 * unit), default=0)
    is_symbol = np.zeros(len(runs), bool)
    for members in blobs:
        blob = runs[members]
        top, bottom = blob.row[0] - horizon, blob.row[-1] - horizon
        extent = max(blob.stop.max() - blob.start.min(), bottom - top)
        # A line that bends away in the distance widens like a head, but no arrow runs so far up the road.
        is_symbol[members] = extent < (120 if top < 0.3 * bottom else 300) * unit and _is_symbol(blob)
    return is_symbol


def _is_symbol(blob: Runs) -> bool:
    """A dash is convex from any viewpoint, and a symbol is not. Nor is a bent line, but that has no head or hole."""
    rows = blob.row - blob.row[0]
    widths = np.bincount(rows, blob.width)
    is_ring = len(blob) > 1.3 * len(widths) and np.count_nonzero(rows == rows[-1]) == 1
    if len(widths) < 5 or not (is_ring or _has_head(widths)):
        return False
    outline = np.column_stack([np.append(blob.start, blob.stop), np.tile(rows, 2)]).astype(np.int32)
    return bool(widths.sum() < _SYMBOL_SOLIDITY * cv2.contourArea(cv2.convexHull(outline)))


def _has_head(widths: np.ndarray) -> bool:
    """Whether the paint, row by row, steps out from a shaft somewhere between its ends."""
    shaft, step = np.sort(widths)[len(widths) // 3], len(widths) // 10 + 1
    middle = widths[step:-step]
    is_wide = _HEAD_WIDTHS[0] < widths.max() / shaft < _HEAD_WIDTHS[1]
    return bool(is_wide and np.abs(middle[step:] - middle[:-step]).max() >= 0.6 * shaft)
