"""Recognise the paint that is not a line, for masks that give it no class of its own."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.lanes.runs import Runs, groups, largest
from lanseg.lanes.strokes import Stroke

_ZEBRA_STRIPES = 4
_MAX_ARROWS = 24
_ARROW_HEAD = 1.8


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


def arrow_runs(runs: Runs, paint: np.ndarray, unit: float) -> np.ndarray:
    """Which runs belong to a blob with a shaft and a head."""
    top, bottom = runs.row[0], runs.row[-1] + 1
    _, blobs = cv2.connectedComponents(paint[top:bottom].view(np.uint8))
    labels = blobs[runs.row - top, runs.start]
    sizes = np.bincount(labels)
    is_arrow = np.zeros(len(runs), bool)
    for members in groups(labels, largest(np.where(sizes >= 6, sizes, 0), _MAX_ARROWS)):
        blob = runs[members]
        extent = max(blob.stop.max() - blob.start.min(), blob.row[-1] - blob.row[0])
        # A line that bends away at the horizon widens like a head.
        reaches_horizon = blob.row[0] - top < 0.15 * (bottom - top) and extent > 150 * unit
        if not reaches_horizon:
            widths = np.bincount(blob.row - blob.row[0], blob.width)
            is_arrow[members] = _has_head_first(widths) or _has_head_first(widths[::-1])
    return is_arrow


def _has_head_first(widths: np.ndarray) -> bool:
    """Whether the paint, row by row, swells from a point and then steps down to a long shaft."""
    rows = len(widths)
    step = max(rows // 12, 1)
    if rows < 6:
        return False
    ratios = widths[:-step] / (widths[step:] + 1)
    base = int(ratios[: rows * 2 // 3].argmax())
    head, shaft = widths[: base + 1], widths[base + step :]
    is_pointed = head[0] < 0.7 * head.max()
    shaft_width = np.sort(shaft)[len(shaft) // 2]
    return bool(ratios[base] >= _ARROW_HEAD and is_pointed and head.max() > 1.4 * shaft_width and base >= rows / 12)
