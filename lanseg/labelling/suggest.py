"""One round of `lanseg suggest`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from lanseg.data.dataset import Dataset
from lanseg.labelling import sheet
from lanseg.labelling.choice import Pool, choose, thumbnail_of
from lanseg.labelling.folder import LabelFolder
from lanseg.labelling.frames import Footage, Place
from lanseg.labelling.outlines import shapes_of
from lanseg.media.images import read_image
from lanseg.report.draw import printable
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import progress


def suggest(footage: Footage, count: int, folder: LabelFolder, labelled: Sequence[Dataset]) -> int:
    """Add up to `count` frames to the folder. Returns how many were looked at."""
    known = _thumbnails(labelled)
    pool: Pool[Place] = Pool()
    for candidate in footage.candidates(count):
        pool.add(candidate)
    if not (picks := {pick.place: pick.uncertainty for pick in choose(pool.candidates, count, known)}):
        return pool.seen
    classes, tiles = footage.ensemble.classes, {}
    colors = dict(zip(map(printable, classes.names[1:]), classes.colors[1:], strict=True))
    with folder.adding():
        for place, prediction in footage.predictions(list(picks)):
            draft = folder.add(place.name, prediction.image, shapes_of(prediction))
            tiles[place] = sheet.tile(draft, prediction.image, picks[place], colors)
        ranked = [tiles[place] for place in picks if place in tiles]
        folder.finish(list(colors), sheet.contact_sheet(ranked, pool.seen, colors))
    return pool.seen


def _thumbnails(datasets: Sequence[Dataset]) -> list[np.ndarray]:
    """Of every split: a frame that is kept for validation or testing must not be trained on under another name."""
    depths = {sample.image: each.bit_depth for each in datasets for sample in (*each.train, *each.val, *each.test)}

    def read(path: str) -> np.ndarray | None:
        with contextlib.suppress(LansegError):  # It is for `lanseg check` to report.
            return thumbnail_of(read_image(path, bit_depth=depths[path]))
        return None

    thumbnails = []
    with progress("Labelled frames") as report:
        for done, thumbnail in enumerate(ordered_map(read, depths, min(usable_cores(), 8)), 1):
            report(done, len(depths))
            if thumbnail is not None:
                thumbnails.append(thumbnail)
    return thumbnails
