"""One round of `lanseg suggest`, and its contact sheet.

The sheet is a page, because LabelMe, CVAT and lanseg would all take a picture for one more frame.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

import cv2
import numpy as np

from lanseg.classes import Color
from lanseg.data.dataset import Dataset
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.data.formats.drafts import Draft
from lanseg.labelling.choice import Footage, Place, Pool, choose, thumbnail_of
from lanseg.labelling.folder import LabelFolder
from lanseg.labelling.outlines import draft_labels, shapes_of
from lanseg.media.images import read_image
from lanseg.report import draw, markup
from lanseg.report.markup import Html, tag
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import progress

_TILE_SIDE = 560
_JPEG_QUALITY = 80


def suggest(
    footage: Footage, count: int, folder: LabelFolder, labelled: Sequence[Dataset], held_out: Collection[str]
) -> int:
    """Add up to `count` frames to the folder. Returns how many were looked at.

    No pick is a `labelled` frame, or a copy of one of the `held_out` images.
    """
    depths = {sample.image: each.bit_depth for each in labelled for sample in (*each.train, *each.val, *each.test)}
    thumbnails = _of_each(
        "Labelled frames", depths, lambda path: thumbnail_of(read_image(path, bit_depth=depths[path]))
    )
    reserved = _of_each("Held-out frames", held_out, lambda path: fingerprint_of_file(path, depths.get(path)))
    pool: Pool[Place] = Pool()
    for candidate in footage.candidates(count):
        pool.add(candidate)
    twins = find_copies(np.array([each.fingerprint for each in pool.candidates]), np.array(reserved))
    allowed = [candidate for candidate, twin in zip(pool.candidates, twins, strict=True) if twin < 0]
    if not (picks := {pick.place: pick.uncertainty for pick in choose(allowed, count, thumbnails)}):
        return pool.seen
    classes, tiles = footage.predictor.classes, {}
    labels = draft_labels(classes, [each.classes for each in labelled])
    colors = dict(zip(labels.values(), classes.colors[1:], strict=True))
    with folder.adding():
        for place, prediction in footage.predictions(list(picks)):
            draft = folder.add(place.name, prediction.image, shapes_of(prediction, labels))
            tiles[place] = _tile(draft, prediction.image, picks[place], colors)
        ranked = [tiles[place] for place in picks if place in tiles]
        folder.finish(list(colors), contact_sheet(ranked, pool.seen, colors))
    return pool.seen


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
