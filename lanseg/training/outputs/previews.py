"""Pictures of what the model sees, should answer and does answer, written as training goes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lanseg.classes import Classes, Color
from lanseg.report import draw
from lanseg.report.panels import LEGEND, Frame, panels

_TIMELINE_SIDE = 960
_MAX_LEGEND_CLASSES = 48


def write_preview(run: Path, step: int, frames: Sequence[Frame], classes: Classes) -> None:
    """Write a row of panels for each frame, and keep the first one's prediction for the report's slider."""
    if not frames:
        return
    tiles = []
    for frame in frames:
        titles = {"image": frame.name, "errors": "errors" if frame.score is None else f"errors (IoU {frame.score:.3f})"}
        titles["lanes"] = frame.lane_caption
        tiles += [(titles.get(kind, kind), panel) for kind, panel in panels(frame, classes).items()]
    sheet = draw.contact_sheet(tiles, columns=len(tiles) // len(frames))
    keys = class_legend(classes)[:_MAX_LEGEND_CLASSES], LEGEND
    name = f"step-{step:06d}.jpg"
    draw.save_image(run / "previews" / name, np.vstack([sheet, *(draw.legend(key, sheet.shape[1]) for key in keys)]))
    first = frames[0].fitted(_TIMELINE_SIDE)
    picture = draw.overlay(first.image, first.predicted, classes)
    draw.save_image(run / "previews" / "timeline" / name, picture)


def discard_previews_after(run: Path, step: int) -> None:
    """A resumed run takes those steps again."""
    for folder in (run / "previews", run / "previews" / "timeline"):
        for number, file in _by_step(folder):
            if number > step:
                file.unlink(missing_ok=True)


def timeline(run: Path) -> list[tuple[int, Path]]:
    """One frame's prediction at each previewed step, in order."""
    return _by_step(run / "previews" / "timeline")


def class_legend(classes: Classes) -> list[tuple[str, Color]]:
    return list(zip(classes.names[1:], classes.colors[1:], strict=True))


def _by_step(folder: Path) -> list[tuple[int, Path]]:
    numbered = ((file.stem.removeprefix("step-"), file) for file in folder.glob("step-*.jpg"))
    return sorted((int(number), file) for number, file in numbered if number.isdecimal())
