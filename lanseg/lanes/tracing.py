"""From a model's probabilities to lanes, with no mask of the frame's size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanseg.checkpoint import LaneRules
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.lanes.canvas import Canvas, Views
from lanseg.lanes.curves import fit_cubic
from lanseg.lanes.extract import trace_paint
from lanseg.lanes.ridges import Ridge, find_ridges
from lanseg.lanes.road import Lane, Road, place_car
from lanseg.lanes.rules import apply_rules

_PAINT = 0.5
_SEED = 0.4
_SEEDS_A_SLOT = 2
"""In a lane change a slot is spread over two lanes."""
_LEAST_SHARE = 0.02
_WEAK = (0.3, 0.85)
"""A line is dropped if it has less than these shares of the best line's length and of its confidence."""


def trace_scores(views: Views, frame: Size, classes: Classes, rules: LaneRules | None = None) -> Road:
    """Slots are whole lanes, and so are line classes if there are `rules`. Otherwise line classes are paint."""
    canvas = Canvas(views, frame)
    ridges = whole_lanes(canvas, classes, ("slot", "line") if rules else ("slot",))
    lanes = apply_rules(ridges, frame, classes, rules or LaneRules())
    return place_car(lanes if rules else lanes + _painted_lanes(canvas, classes), frame)


def whole_lanes(canvas: Canvas, classes: Classes, kinds: Sequence[str] = ("slot", "line")) -> list[Ridge]:
    """All that may be lanes, in the frame's pixels, the surest first."""
    if not (indices := _present(canvas, classes, kinds)):
        return []
    slots = [index for index in indices if classes.kinds[index] == "slot"]
    lines = [index for index in indices if classes.kinds[index] == "line"]
    # Where the model hesitates between two classes, neither is likely alone, and yet a lane is.
    plane, seeds, owns = canvas.plane(indices), [], []
    is_lane, half = plane > _SEED, plane / 2
    for group, most in [*(([slot], _SEEDS_A_SLOT) for slot in slots), *([(lines, None)] if lines else [])]:
        own = plane if group == indices else canvas.plane(group)
        for line in trace_paint(is_lane & (own > half), canvas.unit, most):
            seeds.append(line.points)
            owns.append(own)
    found, free = [], list(indices)
    for ridge in find_ridges(seeds, owns, plane, canvas.unit):
        shares = canvas.mean_scores(ridge.along(24), indices)
        index = max(free, key=shares.__getitem__, default=0)
        if index and shares[index] > _LEAST_SHARE * sum(shares.values()):
            (_, near), (_, far) = canvas.to_frame(np.array([(0, ridge.near), (0, ridge.far)])).tolist()
            found.append(Ridge(canvas.to_frame(ridge.points), near, far, ridge.confidence, index))
            free = [each for each in free if each != index or each in lines]
    return found


def _painted_lanes(canvas: Canvas, classes: Classes) -> list[Lane]:
    if not (indices := _present(canvas, classes, ("line",))):
        return []
    plane, lanes = canvas.plane(indices), []
    for points, centres, pixels in trace_paint(plane > _PAINT, canvas.unit):
        index, values = indices[0], plane[pixels]
        if len(indices) > 1:
            shares = canvas.mean_scores(np.column_stack(pixels[::-1])[:: len(values) // 200 + 1] + 0.5, indices)
            index = max(shares, key=shares.__getitem__)
        confidence = min(float(values[values > _PAINT].mean(dtype=float)), 1.0)
        points = canvas.to_frame(points).clip(0, canvas.frame)
        lanes.append(
            Lane(points, index, classes.names[index], confidence, fit_cubic(points), centres=canvas.to_frame(centres))
        )
    lengths = [math.dist(lane.points[0], lane.points[-1]) for lane in lanes]
    surest = max((lane.confidence for lane in lanes), default=0)
    return [
        lane
        for lane, length in zip(lanes, lengths, strict=True)
        if length >= _WEAK[0] * max(lengths) or lane.confidence >= _WEAK[1] * surest
    ]


def _present(canvas: Canvas, classes: Classes, kinds: Sequence[str]) -> list[int]:
    return [index for index, kind in enumerate(classes.kinds) if kind in kinds and canvas.peak(index) > _LEAST_SHARE]
