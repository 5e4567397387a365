"""From a model's probabilities, or from a mask, to lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.geometry import Geometry, size_of, warp
from lanseg.lanes import polylines, ridges
from lanseg.lanes.paint import lines_only, without_hooks
from lanseg.lanes.road import Lane, Road, place_car

Views = Sequence[tuple[Geometry, np.ndarray]]
"""Class probabilities, C×H×W, each with the geometry of its grid. They are averaged."""

_WIDTHS = (480, 1024)
"""Lanes are traced on the network's grid, scaled to between these widths."""
_UNIT_WIDTH = 640
_MIN_CONFIDENCE = 0.55
_TRUSTED = 0.75
"""Nearer than where a ridge first reaches this fraction of its peak, it wanders, and is not followed."""
_MIN_LENGTH = (0.12, 0.08)
"""As fractions of the picture's width and height. A flat line must be longer, since it is often a kerb or a barrier."""
_PAINT_LENGTH_FACTOR = 1.4
"""A short stretch of paint is more often an arrow or a speck than a lane."""
_ECHO = 0.35
"""In camera heights. Lanes are 1.5 to 3 apart, and the halves of a double line 0.2."""
_REACH, _PAINT_REACH = 3.0, 0.1
"""How far a lane is carried on to the frame's edge, in its own lengths. A model is unsure over the bonnet."""
_MOST_COVERAGE = 0.4
"""Of the picture. More than this is no set of lines."""


class _Path(NamedTuple):
    points: np.ndarray
    confidence: float
    evidence: float
    """The sum of its ridge's probabilities."""


def trace_scores(views: Views, frame: Size, classes: Classes, whole_lanes: bool, near_end: float = 1) -> Road:
    """`whole_lanes` says that the model draws each lane through the gaps in its paint, and draws no other paint.

    Lanes are carried on to the row `near_end`, a fraction of the frame's height.
    """
    indices = classes.traced
    if not indices:
        return Road(frame=frame)
    # Where the model hesitates between two classes, neither is likely alone, and yet a lane is.
    plane, to_frame = _lane_probability(views, frame, indices)
    last_row = (near_end * frame[1] - to_frame[1, 2]) / to_frame[1, 1]
    if not (paths := _trace(plane, whole_lanes or "slot" in classes.kinds, min(last_row, len(plane)))):
        return Road(frame=frame)
    lines = (np.array([path.points for path in paths]) * to_frame.diagonal()[:2] + to_frame[:2, 2]).clip(0, frame)
    each_scores = sum(_scores_along(lines, frame, *view) for view in views)
    lanes, free = [], indices
    for path, points, scores in zip(paths, lines, np.transpose(each_scores), strict=True):
        index = max(free, key=scores.__getitem__, default=0)
        if index and scores[index] > 0.02 * scores[indices].sum():
            lanes.append(Lane.of_class(points, classes, index, path.confidence))
            free = [each for each in free if each != index or classes.kinds[each] == "line"]
    return place_car(lanes, frame)


def find_lanes(mask: np.ndarray, classes: Classes, whole_lanes: bool = False) -> Road:
    """The lanes in a mask of class numbers."""
    frame, mask = size_of(mask), np.ascontiguousarray(mask, np.uint8)
    scale = min(_WIDTHS[1] / max(frame), 1)
    geometry = Geometry(size=(max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1)), frame=frame)
    scores = np.zeros((len(classes), *geometry.size[::-1]), np.float32)
    for index, plane in geometry.coverage(mask, len(classes)).items():
        scores[index] = plane / np.float32(255)
    scores[0] = 1 - scores[1:].sum(axis=0)  # Ignored pixels are no lane.
    return trace_scores([(geometry, scores)], frame, classes, whole_lanes)


def _lane_probability(views: Views, frame: Size, indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The probability of any lane in the rows that the network saw, and the matrix from there to the frame."""
    top = min(geometry.first_row(frame) for geometry, _ in views)
    rows = max(geometry.end_row(frame) for geometry, _ in views) - top
    first = views[0][0]
    grid = (frame[0], rows) if first.birds_eye else first.size
    scale = min(max(_WIDTHS[0] / max(grid), 1), _WIDTHS[1] / max(grid))
    size = max(round(grid[0] * scale), 1), max(round(grid[1] * scale), 1)
    to_frame = np.array([[frame[0] / size[0], 0, 0], [0, rows / size[1], top], [0, 0, 1]])
    # Probabilities add up to 1, so where all other classes are lanes, only the background need be read.
    planes = [1 - scores[0] if len(scores) == len(indices) + 1 else scores[indices].sum(axis=0) for _, scores in views]
    if len(views) == 1 and not first.birds_eye:
        return (planes[0] if size == grid else cv2.resize(planes[0], size)), to_frame
    matrices = [np.linalg.inv(geometry.matrix(frame) @ to_frame) for geometry, _ in views]
    total = sum(warp(plane, matrix, size) for plane, matrix in zip(planes, matrices, strict=True))
    seen = sum(warp(np.ones_like(plane), matrix, size) for plane, matrix in zip(planes, matrices, strict=True))
    return total / np.maximum(seen, 1), to_frame


def _scores_along(lines: np.ndarray, frame: Size, geometry: Geometry, scores: np.ndarray) -> np.ndarray:
    """C×L sums. The points between a line's own count too, or they could all fall in the gaps of a dashed one."""
    points = np.hstack([lines[:, :-1] * (1 - share) + lines[:, 1:] * share for share in (0, 1 / 3, 2 / 3)])
    on_grid = cv2.perspectiveTransform(points, geometry.matrix(frame))
    columns, rows = on_grid.clip(0, (scores.shape[2] - 1, scores.shape[1] - 1)).astype(int).T
    return scores[:, rows, columns].sum(axis=1)


def _trace(plane: np.ndarray, whole_lanes: bool, last_row: float) -> list[_Path]:
    """The best supported first."""
    if whole_lanes and max(plane.shape) >= _UNIT_WIDTH:
        # Whole lanes have no fine detail, and half the size is traced twice as quickly. The maximum keeps thin lines.
        half = cv2.dilate(plane, np.ones((2, 2), np.uint8), anchor=(0, 0))[::2, ::2].copy()
        return [path._replace(points=path.points * 2) for path in _trace(half, True, last_row / 2)]
    size = size_of(plane)
    unit = max(size) / _UNIT_WIDTH
    if cv2.mean(plane)[0] > _MOST_COVERAGE:
        return []
    plane, shifts = (plane, None) if whole_lanes else lines_only(plane, unit)
    least = np.multiply(size, _MIN_LENGTH) * (1 if whole_lanes else _PAINT_LENGTH_FACTOR)
    candidates, weights = [], []
    for chain in ridges.find_chains(plane, unit, whole_lanes):
        if len(chain) < 0.3 * least[1]:
            break
        pixels = chain[:, 1].astype(int), chain[:, 0].astype(int)
        values = plane[pixels]
        if shifts is not None:
            chain[:, 0] += shifts[pixels]
        # A third of a lane may be hidden at no cost.
        best = np.sort(values)[len(values) // 3 :]
        confidence = min(float(best.sum()) / len(best), 1.0)
        if confidence > _MIN_CONFIDENCE and math.dist(chain[0], chain[len(chain) // 2]) >= 3 * unit:
            first = min(int((values >= _TRUSTED * best[-1]).argmax()), len(chain) // 2)
            candidates.append(_Path(chain[first:], confidence, float(values.sum())))
            weights.append(values[first:] ** 2)
    if not candidates:
        return []
    lines = ridges.smooth([path.points for path in candidates], weights, unit)
    paths = [
        path._replace(points=points if whole_lanes else polylines.evenly(without_hooks(points)))
        for path, points in zip(candidates, lines, strict=True)
    ]
    # The less confident a line is, the longer it must be.
    paths = [path for path in paths if polylines.length(path.points / least) * path.confidence**3 > 1]
    paths.sort(key=lambda path: -path.evidence)
    if len(paths) > 1:
        paths = _without_far_ends(_without_echoes(paths, unit), size)
    paths, reach = (_branched(paths, unit), _REACH) if whole_lanes else (paths, _PAINT_REACH)
    corner = size[0], last_row
    return [path._replace(points=polylines.evenly(polylines.extended(path.points, corner, reach))) for path in paths]


def _without_echoes(paths: list[_Path], unit: float) -> list[_Path]:
    """A path close beside a better one is the same lane. If it is as confident, the two are a double line."""
    lines = np.array([path.points for path in paths])
    horizon = lines[:3, :, 1].min() - 8 * unit
    is_echo = (polylines.distances(lines, lines, horizon, 4 * unit / _ECHO) < _ECHO).mean(axis=2) > 0.8
    kept: dict[int, _Path] = {}
    for index, path in enumerate(paths):
        better = next((other for other in kept if is_echo[index, other]), None)
        if better is None:
            kept[index] = path
        elif path.confidence > 0.9 * kept[better].confidence and path.evidence > 0.15 * kept[better].evidence:
            points = kept[better].points
            apart, places = polylines.offsets(points, path.points)
            if (is_beside := (places > 0) & (places < len(points) - 1)).any():
                depth = np.maximum(points[:, 1:] - horizon, 1)
                shift = np.median((apart / depth)[is_beside], axis=0).clip(-_ECHO, _ECHO)
                kept[better] = kept[better]._replace(points=points - shift * depth / 2)
    return list(kept.values())


def _without_far_ends(paths: list[_Path], size: Size) -> list[_Path]:
    """What stays in the distance and in the middle is the rest of another lane, cut off by a bend or a car."""
    top, bottom = min(path.points[:, 1].min() for path in paths), max(path.points[0, 1] for path in paths)
    return [
        path
        for path in paths
        if path.points[0, 1] >= top + 0.2 * (bottom - top) or abs(path.points[0, 0] / size[0] - 0.5) > 0.3
    ]


def _branched(paths: list[_Path], unit: float) -> list[_Path]:
    """A path that ends on another at a shallow angle is a fork or a merge, and shares the rest of that one."""
    if len(paths) < 2:
        return paths
    lines = np.array([path.points for path in paths])
    # Ridges part a little after their lines do, so each end looks ahead.
    aims = np.stack([lines[:, 0] - lines[:, 4], lines[:, -1] - lines[:, -5]], axis=1).reshape(-1, 2)
    aims /= np.hypot(*aims.T)[:, None] + 1e-9
    tips = lines[:, [0, -1]].reshape(-1, 2) + 8 * unit * aims
    apart, places = polylines.offsets(tips, lines[:, None])
    is_on = (np.hypot(apart[..., 0], apart[..., 1]) < 7 * unit) & (places > 0) & (places < lines.shape[1] - 1)
    paths = list(paths)
    for trunk, tip in np.argwhere(is_on).tolist():
        line, (index, is_far), place = lines[trunk], divmod(tip, 2), int(places[trunk, tip])
        step = line[place + 1] - line[place]
        shared = math.hypot(*step) * (len(line) - 1 - place if is_far else place)
        if index != trunk and shared > 50 * unit and aims[tip] @ step * (1 if is_far else -1) > 0.2 * math.hypot(*step):
            own = paths[index].points
            points = np.vstack([own, line[place + 2 :]] if is_far else [line[:place], own])
            paths[index] = paths[index]._replace(points=points)
    return paths
