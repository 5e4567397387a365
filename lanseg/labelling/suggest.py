"""One round of `lanseg suggest`: the picks, and a model's lanes on each as a draft."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

import cv2
import numpy as np

from lanseg.classes import Classes, distinct_color
from lanseg.data.dataset import Dataset
from lanseg.data.file_cache import worker_count
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.data.formats.drafts import Shape
from lanseg.data.labels.class_names import folded
from lanseg.labelling.choice import Footage, choose, shortlist, thumbnail_of
from lanseg.labelling.folder import LabelFolder
from lanseg.media.images import read_image
from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.report import suggest_page
from lanseg.system.errors import LansegError
from lanseg.system.names import printable
from lanseg.system.pool import ordered_map
from lanseg.system.progress import counted

MAX_LINE_POINTS, MAX_AREA_POINTS = 8, 20
MAX_AREAS = 30
_STARTER_CLASSES = {"solid_white", "dashed_white", "solid_yellow", "dashed_yellow"}
"""Drafts merge these into `lane`: most users want only lanes, and would have four types to check."""
# As fractions of the frame's longer side.
_TOLERANCE = 1 / 400
_LEAST_AREA_SIDE = 1 / 100


def suggest(
    footage: Footage,
    inputs: Sequence[Input],
    count: int,
    folder: LabelFolder,
    labelled: Sequence[Dataset],
    held_out: Collection[str],
) -> int:
    """Add up to `count` frames to the folder. Returns how many were looked at.

    No pick is a `labelled` frame, or a copy of one of the `held_out` images.
    """
    depths = {sample.image: each.bit_depth for each in labelled for sample in each.samples}
    thumbnails = _of_each(
        "Labelled frames", depths, lambda path: thumbnail_of(read_image(path, bit_depth=depths[path]))
    )
    reserved = _of_each("Held-out frames", held_out, lambda path: fingerprint_of_file(path, depths.get(path)))
    seen = footage.candidates(inputs, count)
    matches = find_copies(np.array([each.fingerprint for each in seen]), np.array(reserved))
    allowed = shortlist([candidate for candidate, match in zip(seen, matches, strict=True) if match < 0])
    if not (picks := {pick.place: pick.uncertainty for pick in choose(allowed, count, thumbnails)}):
        return len(seen)
    labels, tiles = draft_labels(footage.predictor.classes, [each.classes for each in labelled]), {}
    colors = {label: distinct_color(index) for index, label in enumerate(dict.fromkeys(labels.values()))}
    with folder.adding():
        for place, prediction in footage.predictions(list(picks)):
            draft = folder.add(place.name, prediction.image, shapes_of(prediction, labels))
            tiles[place] = suggest_page.tile(draft.image, prediction.image, draft.shapes, picks[place], colors)
        ranked = [tiles[place] for place in picks if place in tiles]
        folder.finish(list(colors), suggest_page.render(ranked, len(seen), colors))
    return len(seen)


def _of_each(title: str, paths: Collection[str], measure: Callable[[str], np.ndarray]) -> list[np.ndarray]:
    def quietly(path: str) -> np.ndarray | None:
        with contextlib.suppress(LansegError):  # `lanseg check` reports it.
            return measure(path)
        return None

    results = counted(ordered_map(quietly, paths, worker_count()), len(paths), title)
    return [result for result in results if result is not None]


def draft_labels(model: Classes, labelled: Sequence[Classes]) -> dict[str, str]:
    """The label under which each of the model's classes is drafted, given the classes that the user has so far."""
    labels = {name: printable(name) for name in model.names[1:]}
    lines = _lines(model)
    is_starter = set(lines) == _STARTER_CLASSES
    own = next(filter(None, map(_lines, labelled)), {"lane": (None, None)} if is_starter else {})
    for name, traits in lines.items():
        # Score each label: 1 for the same style or color, -1 for another, 0 for none. Style counts more than color.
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
    return {classes.names[index]: (classes.style(index), classes.color(index)) for index in classes.traced}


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
