"""One round of `lanseg suggest`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lanseg.data.dataset import Dataset
from lanseg.data.fingerprint import find_copies, fingerprint_of_file
from lanseg.labelling import sheet
from lanseg.labelling.choice import Pool, choose, thumbnail_of
from lanseg.labelling.folder import LabelFolder
from lanseg.labelling.frames import Footage, Place
from lanseg.labelling.outlines import draft_labels, shapes_of
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import progress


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
            tiles[place] = sheet.tile(draft, prediction.image, picks[place], colors)
        ranked = [tiles[place] for place in picks if place in tiles]
        folder.finish(list(colors), sheet.contact_sheet(ranked, pool.seen, colors))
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
