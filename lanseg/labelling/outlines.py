"""A prediction as shapes with so few points that moving them is quicker than drawing again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.data.formats.drafts import Shape
from lanseg.data.labels.class_names import folded
from lanseg.predict.prediction import Prediction
from lanseg.report.draw import printable

MAX_LINE_POINTS, MAX_AREA_POINTS = 8, 20
MAX_AREAS = 30
_STARTER_CLASSES = {"solid_white", "dashed_white", "solid_yellow", "dashed_yellow"}
"""Most people want only to find lanes, and four classes would give them types to check and to train on."""
# As fractions of the frame's longer side.
_TOLERANCE = 1 / 400
_LEAST_AREA_SIDE = 1 / 100


def draft_labels(model: Classes, labelled: Sequence[Classes]) -> dict[str, str]:
    """The label under which each of the model's classes is drafted, given the classes that the user has so far."""
    labels = {name: printable(name) for name in model.names[1:]}
    lines = _lines(model)
    is_starter = set(lines) == _STARTER_CLASSES
    own = next(filter(None, map(_lines, labelled)), {"lane": (None, None)} if is_starter else {})
    for name, traits in lines.items():
        # A label that states another style is worse than one that states none, and style counts more than color.
        fits = {
            label: [
                0 if not (ours and theirs) else 1 if ours == theirs else -1
                for ours, theirs in zip(traits, stated, strict=True)
            ]
            for label, stated in own.items()
        }
        if same := [label for label in own if folded(label) == folded(name)]:
            labels[name] = same[0]
        elif len(own) == 1 or any(map(any, fits.values())):
            labels[name] = max(own, key=lambda label: (-fits[label].count(-1), fits[label]))
        elif is_starter:
            labels[name] = "lane"
    return labels


def _lines(classes: Classes) -> dict[str, tuple[str | None, str | None]]:
    """The style and color of each class that is traced as lanes."""
    traced = [index for index, kind in enumerate(classes.kinds) if kind in ("line", "slot")]
    return {classes.names[index]: (classes.style(index), classes.color(index)) for index in traced}


def shapes_of(prediction: Prediction, labels: Mapping[str, str]) -> list[Shape]:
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
            shapes.append(Shape("polygon", labels[name], points))
    for lane in prediction.lanes:
        points = simplify(lane.points.clip(0, prediction.frame), _TOLERANCE * side, MAX_LINE_POINTS, closed=False)
        if len(points) >= 2:
            shapes.append(Shape("polyline", labels[lane.class_name], points))
    return shapes


def simplify(points: np.ndarray, tolerance: float, most: int, *, closed: bool) -> list[list[float]]:
    """Douglas-Peucker, with the tolerance widened until at most `most` points are left."""
    while len(kept := cv2.approxPolyDP(points.astype(np.float32), tolerance, closed)) > most:
        tolerance *= 1.25
    return kept.reshape(-1, 2).astype(float).round(1).tolist()


def _outlines(is_set: np.ndarray) -> list[np.ndarray]:
    return list(cv2.findContours(is_set.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
