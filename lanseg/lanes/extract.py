"""Group a mask's pixels into lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.geometry import size_of
from lanseg.lanes import shapes
from lanseg.lanes.curves import fit_cubic, trace
from lanseg.lanes.joining import join_dashes, join_doubles, join_through_gaps
from lanseg.lanes.road import Lane, Road, place_car
from lanseg.lanes.runs import Runs
from lanseg.lanes.strokes import Stroke, find_strokes

_MAX_LINES = 24
# Lengths are in units: thousandths of the frame's longer side, and at least half a pixel.
_MIN_LENGTH = 50
_MIN_PIECE = 15
_ROW_OF_DASHES = 3
_MAX_SLOPE = 12
"""Columns a row. Paint that is flatter lies across the road."""


class PaintedLine(NamedTuple):
    points: np.ndarray
    centres: np.ndarray
    """Of the paint on some of its rows, from the bottom up."""
    pixels: tuple[np.ndarray, np.ndarray]
    """Rows and columns."""


def find_lanes(mask: np.ndarray, classes: Classes, confidence: np.ndarray | None = None) -> Road:
    """The lanes in a mask of class numbers, as a camera that looks along the road sees them.

    `confidence` is the probability of each pixel's class. Without it, every lane's confidence is 1.
    """
    mask = np.ascontiguousarray(mask, np.uint8)
    lanes = []
    for indices, is_slot in _class_groups(classes):
        paint = _paint_of(mask, indices)
        for points, centres, pixels in trace_paint(paint, unit_of(size_of(mask)), most=1 if is_slot else None):
            index = indices[int(np.bincount(mask[pixels], minlength=len(classes))[indices].argmax())]
            sureness = 1.0 if confidence is None else float(confidence[pixels][paint[pixels]].mean(dtype=float))
            lanes.append(Lane(points, index, classes.names[index], sureness, fit_cubic(points), centres=centres))
    return place_car(lanes, size_of(mask))


def unit_of(frame: Size) -> float:
    return max(max(frame) / 1000, 0.5)


def trace_paint(paint: np.ndarray, unit: float, most: int | None = None) -> Iterator[PaintedLine]:
    """The lines in a boolean mask. A slot, whose paint is all lane, gives the `most` largest."""
    if not len(runs := Runs.of(paint)):
        return
    runs = runs.closed(2 * unit)
    strokes = _slot_lines(runs, paint.shape[1], unit)[:most] if most else _lines(runs, paint.shape[1], unit)
    for stroke in strokes:
        centres = np.column_stack([stroke.x, stroke.y])[:: -(len(stroke.y) // 64 + 1)]
        yield PaintedLine(trace(stroke, paint, unit), centres, runs[stroke.members].pixels())


def _class_groups(classes: Classes) -> Iterator[tuple[list[int], bool]]:
    """Each slot alone, and all marking types together, because one lane can change its type."""
    yield from (([index], True) for index, kind in enumerate(classes.kinds) if kind == "slot")
    if lines := [index for index, kind in enumerate(classes.kinds) if kind == "line"]:
        yield lines, False


def _paint_of(mask: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    if len(indices) == 1:
        return mask == indices[0]
    return cv2.LUT(mask, np.isin(np.arange(256), indices).view(np.uint8)).view(bool)


def _slot_lines(runs: Runs, frame_width: int, unit: float) -> list[Stroke]:
    """The class says that its pixels are one lane, so only strays far off the main line are left out."""
    strokes = join_dashes(find_strokes(runs, frame_width, unit), unit, slack=2)
    lines = [stroke for stroke in strokes if _is_long(stroke, _MIN_LENGTH / 2 * unit)]
    return sorted(lines, key=lambda line: -line.width.sum())


def _lines(runs: Runs, frame_width: int, unit: float) -> list[Stroke]:
    strokes = [stroke for stroke in find_strokes(runs, frame_width, unit) if not shapes.is_bar(stroke, unit)]
    strokes = join_dashes(_without(shapes.zebra_runs(runs), strokes, runs), unit)
    strokes = [stroke for stroke in strokes if stroke.longest_piece >= max(_MIN_PIECE * unit, 1.5 * stroke.thickness)]
    # A ragged dash can look like an arrow, so whole lines are judged.
    is_symbol = shapes.symbol_runs(runs, unit)
    plain = _without(is_symbol, strokes, runs)
    strokes = [line for line in strokes if line in plain or _dashes(line, is_symbol, runs) >= _ROW_OF_DASHES]
    strokes = sorted(strokes, key=lambda stroke: stroke.length)[-_MAX_LINES:]
    if len(merged := join_doubles(strokes, unit)) < len(strokes):
        strokes = join_dashes(merged, unit)
    strokes = join_through_gaps([stroke for stroke in strokes if _is_long(stroke, _MIN_LENGTH / 2 * unit)], unit)
    lines = [line for line in strokes if _is_long(line, _MIN_LENGTH * unit) and line.length < _MAX_SLOPE * line.height]
    if not lines:
        return []
    # What never comes near is the far end of another line, cut off by a bend or a car.
    top, bottom = min(line.y[0] for line in lines), max(line.y[-1] for line in lines)
    return [line for line in lines if line.y[-1] >= top + 0.15 * (bottom - top)]


def _without(is_marked: np.ndarray, strokes: list[Stroke], runs: Runs) -> list[Stroke]:
    """The strokes that have most of their area in runs that are not marked."""
    votes = np.where(is_marked, -runs.width, runs.width)
    return [stroke for stroke in strokes if votes[stroke.members].sum() > 0]


def _dashes(stroke: Stroke, is_symbol: np.ndarray, runs: Runs) -> int:
    """How many pieces of more than a row it has, besides symbols."""
    rows = np.unique(runs.row[stroke.members[~is_symbol[stroke.members]]])
    pieces = np.cumsum(np.diff(rows, prepend=rows[:1]) > 1)
    return int((np.bincount(pieces) > 1).sum())


def _is_long(stroke: Stroke, length: float) -> bool:
    return stroke.height >= 3 and stroke.length >= max(length, 2.5 * stroke.thickness)
