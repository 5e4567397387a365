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
from lanseg.lanes.road import Lane, Road, place_car

Views = Sequence[tuple[Geometry, np.ndarray]]
"""Class probabilities, C×H×W, each with the geometry of its grid. They are averaged."""

_WIDTHS = (480, 1024)
"""Lanes are traced on the network's grid, scaled to between these widths."""
_UNIT_WIDTH = 640
_MIN_CONFIDENCE = 0.55
_START_LEVEL = 0.75
"""A lane starts where its ridge first reaches this fraction of its peak. The faint part before that wanders."""
_MIN_LENGTH = (0.12, 0.08)
"""As fractions of the image's width and height. A flat line must be longer, since it is often a kerb or a barrier."""
_PAINT_LENGTH_FACTOR = 1.4
"""A short stretch of paint is more often an arrow or a speck than a lane."""
_DUPLICATE_DISTANCE = 0.35
"""In camera heights. Lanes are 1.5 to 3 apart, and the halves of a double line 0.2."""
_MAX_EXTENSION, _MAX_PAINT_EXTENSION = 3.0, 0.1
"""How far a lane may be extended to the frame's edge, in its own lengths. Probabilities fade over the bonnet."""
_MAX_COVERAGE = 0.4
"""If lanes cover a larger fraction of the image, the prediction is noise."""


class _Path(NamedTuple):
    points: np.ndarray
    confidence: float
    evidence: float
    """The sum of its ridge's probabilities."""


def trace_scores(views: Views, frame: Size, classes: Classes, whole_lanes: bool, near_end: float = 1) -> Road:
    """The lanes in a model's class probabilities.

    `whole_lanes` says that the model draws each lane through the gaps in its paint, and draws no other markings.
    Lanes are extended to the row `near_end`, a fraction of the frame's height.
    """
    indices = classes.traced
    if not indices:
        return Road(frame=frame)
    # The classes are summed, because a lane's probability may be split between two of them.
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
    """C×L sums of the probabilities along each line. Sparse samples could miss every dash."""
    points = np.hstack([lines[:, :-1] * (1 - fraction) + lines[:, 1:] * fraction for fraction in (0, 1 / 3, 2 / 3)])
    on_grid = cv2.perspectiveTransform(points, geometry.matrix(frame))
    columns, rows = on_grid.clip(0, (scores.shape[2] - 1, scores.shape[1] - 1)).astype(int).T
    return scores[:, rows, columns].sum(axis=1)


def _trace(plane: np.ndarray, whole_lanes: bool, last_row: float) -> list[_Path]:
    """The lines in a probability map, those with the most evidence first."""
    if whole_lanes and max(plane.shape) >= _UNIT_WIDTH:
        # Whole lanes have no fine detail, and half the size is traced twice as quickly. The maximum keeps thin lines.
        half = cv2.dilate(plane, np.ones((2, 2), np.uint8), anchor=(0, 0))[::2, ::2].copy()
        return [path._replace(points=path.points * 2) for path in _trace(half, True, last_row / 2)]
    size = size_of(plane)
    unit = max(size) / _UNIT_WIDTH
    if cv2.mean(plane)[0] > _MAX_COVERAGE:
        return []
    plane, shifts = (plane, None) if whole_lanes else _lines_only(plane, unit)
    min_length = np.multiply(size, _MIN_LENGTH) * (1 if whole_lanes else _PAINT_LENGTH_FACTOR)
    candidates, weights = [], []
    for chain in ridges.find_chains(plane, unit, whole_lanes):
        if len(chain) < 0.3 * min_length[1]:
            break
        pixels = chain[:, 1].astype(int), chain[:, 0].astype(int)
        values = plane[pixels]
        if shifts is not None:
            chain[:, 0] += shifts[pixels]
        # A third of a lane may be hidden at no cost.
        best = np.sort(values)[len(values) // 3 :]
        confidence = min(float(best.sum()) / len(best), 1.0)
        if confidence > _MIN_CONFIDENCE and math.dist(chain[0], chain[len(chain) // 2]) >= 3 * unit:
            first = min(int((values >= _START_LEVEL * best[-1]).argmax()), len(chain) // 2)
            candidates.append(_Path(chain[first:], confidence, float(values.sum())))
            weights.append(values[first:] ** 2)
    if not candidates:
        return []
    lines = ridges.smooth([path.points for path in candidates], weights, unit)
    paths = [
        path._replace(points=points if whole_lanes else polylines.resample(_without_hooks(points)))
        for path, points in zip(candidates, lines, strict=True)
    ]
    # The less confident a line is, the longer it must be.
    paths = [path for path in paths if polylines.length(path.points / min_length) * path.confidence**3 > 1]
    paths.sort(key=lambda path: -path.evidence)
    if len(paths) > 1:
        paths = _without_far_fragments(_without_duplicates(paths, unit), size)
    paths, reach = (_with_forks(paths, unit), _MAX_EXTENSION) if whole_lanes else (paths, _MAX_PAINT_EXTENSION)
    corner = size[0], last_row
    return [
        path._replace(points=polylines.resample(polylines.extend_to_edge(path.points, corner, reach))) for path in paths
    ]


def _without_duplicates(paths: list[_Path], unit: float) -> list[_Path]:
    """A path close beside a better one is the same lane. If it is as confident, the two are a double line."""
    lines = np.array([path.points for path in paths])
    horizon = lines[:3, :, 1].min() - 8 * unit
    distances = polylines.distances(lines, lines, horizon, 4 * unit / _DUPLICATE_DISTANCE)
    is_duplicate = (distances < _DUPLICATE_DISTANCE).mean(axis=2) > 0.8
    kept: dict[int, _Path] = {}
    for index, path in enumerate(paths):
        better = next((other for other in kept if is_duplicate[index, other]), None)
        if better is None:
            kept[index] = path
        elif path.confidence > 0.9 * kept[better].confidence and path.evidence > 0.15 * kept[better].evidence:
            points = kept[better].points
            apart, places = polylines.offsets(points, path.points)
            if (is_beside := (places > 0) & (places < len(points) - 1)).any():
                depth = np.maximum(points[:, 1:] - horizon, 1)
                shift = np.median((apart / depth)[is_beside], axis=0).clip(-_DUPLICATE_DISTANCE, _DUPLICATE_DISTANCE)
                kept[better] = kept[better]._replace(points=points - shift * depth / 2)
    return list(kept.values())


def _without_far_fragments(paths: list[_Path], size: Size) -> list[_Path]:
    """A path that stays distant and central is a fragment of another lane, cut off by a bend or a car."""
    top, bottom = min(path.points[:, 1].min() for path in paths), max(path.points[0, 1] for path in paths)
    return [
        path
        for path in paths
        if path.points[0, 1] >= top + 0.2 * (bottom - top) or abs(path.points[0, 0] / size[0] - 0.5) > 0.3
    ]


def _with_forks(paths: list[_Path], unit: float) -> list[_Path]:
    """A path that ends on another at a shallow angle is a fork or a merge, and shares the rest of that one."""
    if len(paths) < 2:
        return paths
    lines = np.array([path.points for path in paths])
    # Ridges part a little after their lines do, so each end looks ahead.
    directions = np.stack([lines[:, 0] - lines[:, 4], lines[:, -1] - lines[:, -5]], axis=1).reshape(-1, 2)
    directions /= np.hypot(*directions.T)[:, None] + 1e-9
    tips = lines[:, [0, -1]].reshape(-1, 2) + 8 * unit * directions
    apart, places = polylines.offsets(tips, lines[:, None])
    is_on = (np.hypot(apart[..., 0], apart[..., 1]) < 7 * unit) & (places > 0) & (places < lines.shape[1] - 1)
    paths = list(paths)
    for trunk, tip in np.argwhere(is_on).tolist():
        line, (index, is_far), place = lines[trunk], divmod(tip, 2), int(places[trunk, tip])
        step = line[place + 1] - line[place]
        shared = math.hypot(*step) * (len(line) - 1 - place if is_far else place)
        is_shallow = directions[tip] @ step * (1 if is_far else -1) > 0.2 * math.hypot(*step)
        if index != trunk and shared > 50 * unit and is_shallow:
            own = paths[index].points
            points = np.vstack([own, line[place + 2 :]] if is_far else [line[:place], own])
            paths[index] = paths[index]._replace(points=points)
    return paths


# Erasing the markings that are not lines, for models that give them no class of their own

_MAX_COLUMNS_PER_ROW = 20
_MAX_TURN = 0.5
_ZEBRA_STRIPES = 4
_HEAD_WIDTHS = (2, 10)
"""In widths of the shaft. Anything wider is a stop line that touches a line."""
_SYMBOL_SOLIDITY = 0.76


def _lines_only(plane: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The probability map without symbols, stop lines and zebras, and with wide lines narrowed.

    Also returns each kept pixel's horizontal distance to its line's centre. The camera must look along the road.
    """
    paint = cv2.compare(plane, 0.5, cv2.CMP_GT)
    outlines = cv2.findContours(paint, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = [cv2.boundingRect(outline) for outline in outlines]
    horizon = min((top for _, top, *sides in boxes if max(sides) > 8 * unit), default=0)
    paint[: max(horizon - round(18 * unit), 0)] = 0  # A dot below this may be a far dash. Above, it is a speck.
    for outline, (left, top, width, height) in zip(outlines, boxes, strict=True):
        # A line that bends away in the distance widens like an arrowhead, but no arrow runs so far up the road.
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


def _without_hooks(points: np.ndarray) -> np.ndarray:
    """The longest stretch that keeps rising and turns no corner. Past one lies a stop line or a speck."""
    across, up = np.diff(points[:, 0]), -np.diff(points[:, 1])
    is_flat = up * _MAX_COLUMNS_PER_ROW < np.abs(across)
    is_break = (np.abs(np.diff(np.arctan2(across, up))) > _MAX_TURN) | is_flat[1:] | is_flat[:-1]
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
    """Which runs are zebra stripes: several in a row, about as far apart as they are wide."""
    gaps = np.where(row[1:] == row[:-1], start[1:] - (start + width)[:-1], np.inf)
    is_next = (gaps < 2.5 * np.maximum(width[1:], width[:-1])) & (gaps < 6 * np.minimum(width[1:], width[:-1]))
    series = np.cumsum(np.append(True, ~is_next))[: len(row)]
    return np.bincount(series)[series] >= _ZEBRA_STRIPES


def _is_symbol(blob: np.ndarray, paint: np.ndarray, outline: np.ndarray) -> bool:
    """A symbol is concave, unlike a dash, and has an arrowhead or a hole, unlike a bent line."""
    widths = paint.sum(axis=1, dtype=int)
    if widths.sum() > _SYMBOL_SOLIDITY * (cv2.contourArea(cv2.convexHull(outline)) + len(widths)):
        return False
    shaft, step = max(np.sort(widths)[len(widths) // 3], 1), len(widths) // 10 + 1
    middle = widths[step:-step]
    is_wide = _HEAD_WIDTHS[0] < widths.max() / shaft < _HEAD_WIDTHS[1]
    has_head = is_wide and np.abs(middle[step:] - middle[:-step]).max() >= 0.6 * shaft
    return bool(has_head or widths.sum() < 0.75 * blob.sum())
