"""One round of `lanseg suggest`, and its contact sheet.

The sheet is a page, because LabelMe, CVAT and lanseg would all take a picture for one more frame.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

import cv2
import numpy as np

from lanseg.classes import Classes, Color, distinct_color
from lanseg.data.dataset import Dataset
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.data.formats.drafts import Draft, Shape
from lanseg.data.labels.class_names import folded
from lanseg.labelling.choice import Footage, choose, shortlist, thumbnail_of
from lanseg.labelling.folder import LabelFolder
from lanseg.media.images import read_image
from lanseg.predict.prediction import Prediction
from lanseg.report import draw, markup
from lanseg.report.draw import printable
from lanseg.report.markup import Html, tag
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import progress

_TILE_SIDE = 560
_JPEG_QUALITY = 80
MAX_LINE_POINTS, MAX_AREA_POINTS = 8, 20
MAX_AREAS = 30
_STARTER_CLASSES = {"solid_white", "dashed_white", "solid_yellow", "dashed_yellow"}
"""Most people want only to find lanes, and four classes would give them types to check and to train on."""
# As fractions of the frame's longer side.
_TOLERANCE = 1 / 400
_LEAST_AREA_SIDE = 1 / 100


def suggest(
    footage: Footage, count: int, folder: LabelFolder, labelled: Sequence[Dataset], held_out: Collection[str]
) -> int:
    """Add up to `count` frames to the folder. Returns how many were looked at.

    No pick is a `labelled` frame, or a copy of one of the `held_out` images.
    """
    depths = {sample.image: each.bit_depth for each in labelled for sample in each.samples}
    thumbnails = _of_each(
        "Labelled frames", depths, lambda path: thumbnail_of(read_image(path, bit_depth=depths[path]))
    )
    reserved = _of_each("Held-out frames", held_out, lambda path: fingerprint_of_file(path, depths.get(path)))
    seen = list(footage.candidates(count))
    twins = find_copies(np.array([each.fingerprint for each in seen]), np.array(reserved))
    allowed = shortlist([candidate for candidate, twin in zip(seen, twins, strict=True) if twin < 0])
    if not (picks := {pick.place: pick.uncertainty for pick in choose(allowed, count, thumbnails)}):
        return len(seen)
    labels, tiles = draft_labels(footage.predictor.classes, [each.classes for each in labelled]), {}
    colors = {label: distinct_color(index) for index, label in enumerate(dict.fromkeys(labels.values()))}
    with folder.adding():
        for place, prediction in footage.predictions(list(picks)):
            draft = folder.add(place.name, prediction.image, shapes_of(prediction, labels))
            tiles[place] = _tile(draft, prediction.image, picks[place], colors)
        ranked = [tiles[place] for place in picks if place in tiles]
        folder.finish(list(colors), contact_sheet(ranked, len(seen), colors))
    return len(seen)


def _of_each(title: str, paths: Collection[str], measure: Callable[[str], np.ndarray]) -> list[np.ndarray]:
    def quietly(path: str) -> np.ndarray | None:
        with contextlib.suppress(LansegError):  # It is for `lanseg check` to report.
            return measure(path)
        return None

    results = []
    with progress(title) as report:
        for done, result in enumerate(ordered_map(quietly, paths, min(usable_cores(), 8)), 1):
            report(done, len(paths))
            if result is not None:
                results.append(result)
    return results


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


def _tile(draft: Draft, image: np.ndarray, uncertainty: float, colors: Mapping[str, Color]) -> Html:
    """The frame with its shapes as they were saved, and a dot on each point."""
    scale = _TILE_SIDE / max(draft.size)
    picture = cv2.resize(image, [max(round(side * scale), 1) for side in draft.size], interpolation=cv2.INTER_AREA)
    for shape in draft.shapes:
        points = (np.array(shape.points) * scale).astype(np.int32)
        cv2.polylines(picture, [points], shape.kind == "polygon", colors[shape.label], 2, cv2.LINE_AA)
        for point in points.tolist():
            cv2.circle(picture, point, 4, draw.MARKER, cv2.FILLED, cv2.LINE_AA)
    found = "" if draft.shapes else ", nothing found"
    caption = tag("figcaption", f"{draft.image}: uncertainty {uncertainty:.2f}{found}")
    return tag("figure", markup.image(draw.encode_jpeg(picture, _JPEG_QUALITY), draft.image), caption)


def contact_sheet(tiles: Sequence[Html], seen: int, colors: Mapping[str, Color]) -> str:
    frames = markup.section(
        "frames",
        "The most useful first",
        markup.note("Uncertainty runs from 0 to 1. This page shows the model's draft, and does not follow your edits."),
        tag("div", *tiles, class_="panels"),
        markup.legend(colors.items()),
        wide=True,
    )
    headlines = {"frames picked": f"{len(tiles):,}", "frames looked at": f"{seen:,}"}
    return markup.page(
        "Frames to label",
        "These are a model's drafts. Correct or confirm each one before you train.",
        headlines,
        [frames],
    )
