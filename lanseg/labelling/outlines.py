"""A prediction as shapes with so few points that moving them is quicker than drawing again."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.annotations.drafts import Shape
from lanseg.predict.prediction import Prediction
from lanseg.report.draw import printable

MAX_LINE_POINTS, MAX_AREA_POINTS = 8, 20
MAX_AREAS = 30
# As shares of the frame's longer side.
_TOLERANCE = 1 / 400
_LEAST_AREA_SIDE = 1 / 100


def shapes_of(prediction: Prediction) -> list[Shape]:
    """Polygons for the classes that are never lanes, the largest first, and then a polyline for each lane."""
    classes, side = prediction.classes, max(prediction.frame)
    areas = [
        (cv2.contourArea(outline), name, outline)
        for index, (name, kind) in enumerate(zip(classes.names, classes.kinds, strict=True))
        if kind == "other"
        for outline in _outlines(prediction.mask == index)
    ]
    shapes = []
    for area, name, outline in sorted(areas, key=lambda each: -each[0])[:MAX_AREAS]:
        points = simplify(outline + 0.5, _TOLERANCE * side, MAX_AREA_POINTS, closed=True)
        if area >= (_LEAST_AREA_SIDE * side) ** 2 and len(points) >= 3:
            shapes.append(Shape("polygon", printable(name), points))
    for lane in prediction.lanes:
        points = simplify(lane.points.clip(0, prediction.frame), _TOLERANCE * side, MAX_LINE_POINTS, closed=False)
        if len(points) >= 2:
            shapes.append(Shape("polyline", printable(lane.class_name), points))
    return shapes


def simplify(points: np.ndarray, tolerance: float, most: int, *, closed: bool) -> list[list[float]]:
    """Douglas-Peucker, with the tolerance widened until at most `most` points are left."""
    while len(kept := cv2.approxPolyDP(points.astype(np.float32), tolerance, closed)) > most:
        tolerance *= 1.25
    return kept.reshape(-1, 2).astype(float).round(1).tolist()


def _outlines(is_set: np.ndarray) -> list[np.ndarray]:
    return list(cv2.findContours(is_set.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
