"""Erases the paint that is not a line, for models that give it no class of its own."""

from __future__ import annotations

import cv2
import numpy as np

_FLATTEST = 20
"""Columns a row."""
_SHARPEST_TURN = 0.5
_ZEBRA_STRIPES = 4
_HEAD_WIDTHS = (2, 10)
"""In widths of the shaft. Anything wider is a stop line that touches a line."""
_SYMBOL_SOLIDITY = 0.76


def lines_only(plane: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The probability on the middle of each line, and how far along its row each such pixel is from the very middle.

    The camera must look along the road.
    """
    paint = cv2.compare(plane, 0.5, cv2.CMP_GT)
    outlines = cv2.findContours(paint, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = [cv2.boundingRect(outline) for outline in outlines]
    horizon = min((top for _, top, *sides in boxes if max(sides) > 8 * unit), default=0)
    paint[: max(horizon - round(18 * unit), 0)] = 0  # A dot below this may be a far dash. Above, it is a speck.
    for outline, (left, top, width, height) in zip(outlines, boxes, strict=True):
        # A line that bends away in the distance widens like a head, but no arrow runs so far up the road.
        largest = (80 if top - horizon < 0.3 * (top + height - horizon) else 170) * unit
        if height > 4 and max(width, height) < largest and top > horizon + 8 * unit:
            box = paint[top : top + height, left : left + width]
            blob = cv2.drawContours(np.zeros_like(box), [outline], 0, 1, cv2.FILLED, offset=(-left, -top))
            if _is_symbol(blob, blob & box, outline):
                box *= 1 - blob

    # A stop line is longer than any lane's run at its depth, though it may be worn through here and there.
    row, start, width = _runs(paint, 2.5 * unit)
    for index in np.flatnonzero(width > 1.1 * np.maximum(row - horizon, 10 * unit) + 25 * unit).tolist():
        paint[max(row[index] - 1, 0) : row[index] + 2, start[index] : start[index] + width[index]] = 0
    row, start, width = _runs(paint, 1.5 * unit)
    depth = np.maximum(row - horizon, 0)
    is_line = ~_is_zebra(row, start, width)
    if not is_line.all():
        # Lines crowd like stripes at the horizon, but only for a small part of their area.
        blobs = cv2.connectedComponents(paint)[1][row, start]
        is_line = np.bincount(blobs, np.where(is_line, width, -width))[blobs] > 0
    # A dash ends along a row, so the ridge of a wide one would run from corner to corner.
    margin = np.minimum(0.04 * depth, (width - 3 * unit) / 2).clip(0).astype(int)
    first, count = (row * plane.shape[1] + start + margin)[is_line], (width - 2 * margin)[is_line]
    kept = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
    lines, shifts = np.zeros_like(plane), np.zeros_like(plane)
    lines.put(kept, np.maximum(plane.take(kept), 0.5))
    # The middle of a run that the frame's side cuts short is not that of the line.
    is_whole = ((start > 0) & (start + width < plane.shape[1]))[is_line]
    shifts.put(kept, (np.repeat(first + (count - 1) / 2, count) - kept) * np.repeat(is_whole, count))
    return lines, shifts


def without_hooks(points: np.ndarray) -> np.ndarray:
    """The longest stretch that keeps rising and turns no corner. Past one lies a stop line or a speck."""
    across, up = np.diff(points[:, 0]), -np.diff(points[:, 1])
    is_flat = up * _FLATTEST < np.abs(across)
    is_break = (np.abs(np.diff(np.arctan2(across, up))) > _SHARPEST_TURN) | is_flat[1:] | is_flat[:-1]
    stretches = np.append(0, is_break.cumsum())
    kept = np.flatnonzero(stretches == np.bincount(stretches, up).argmax())
    return points[kept[0] : kept[-1] + 2]


def _runs(paint: np.ndarray, hole: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, start and width of each horizontal run of paint, with holes up to that wide filled."""
    padded = cv2.copyMakeBorder(paint, 0, 0, 1, int(hole) + 1, cv2.BORDER_CONSTANT)
    edges = np.flatnonzero(padded.ravel()[1:] != padded.ravel()[:-1])
    is_open = edges[2::2] - edges[1:-1:2] > hole
    starts, stops = np.append(edges[:1], edges[2::2][is_open]), np.append(edges[1:-1:2][is_open], edges[-1:])
    return *np.divmod(starts, padded.shape[1]), stops - starts


def _is_zebra(row: np.ndarray, start: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Which runs of paint stand in a row of several, about as far apart as they are wide."""
    gaps = np.where(row[1:] == row[:-1], start[1:] - (start + width)[:-1], np.inf)
    is_next = (gaps < 2.5 * np.maximum(width[1:], width[:-1])) & (gaps < 6 * np.minimum(width[1:], width[:-1]))
    series = np.cumsum(np.append(True, ~is_next))[: len(row)]
    return np.bincount(series)[series] >= _ZEBRA_STRIPES


def _is_symbol(blob: np.ndarray, paint: np.ndarray, outline: np.ndarray) -> bool:
    """A dash is convex from any viewpoint, and a symbol is not. Nor is a bent line, but that has no head or hole."""
    widths = paint.sum(axis=1, dtype=int)
    if widths.sum() > _SYMBOL_SOLIDITY * (cv2.contourArea(cv2.convexHull(outline)) + len(widths)):
        return False
    shaft, step = max(np.sort(widths)[len(widths) // 3], 1), len(widths) // 10 + 1
    middle = widths[step:-step]
    is_wide = _HEAD_WIDTHS[0] < widths.max() / shaft < _HEAD_WIDTHS[1]
    has_head = is_wide and np.abs(middle[step:] - middle[:-step]).max() >= 0.6 * shaft
    return bool(has_head or widths.sum() < 0.75 * blob.sum())
