"""Pictures of what the model sees, should answer and does answer, written as training goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lanseg import draw
from lanseg.classes import IGNORE, Classes, Color
from lanseg.config.fields import Size
from lanseg.geometry import size_of

ERROR_COLORS: dict[str, Color] = {
    "correct": (235, 235, 235),
    "missed": (255, 59, 48),
    "false alarm": (10, 160, 255),
    "wrong class": (255, 204, 0),
    "ignored": (58, 48, 78),
}
PANEL_SIDE = 480
_TIMELINE_SIDE = 960
_MAX_LEGEND_CLASSES = 48


@dataclass(frozen=True)
class Frame:
    """A validation frame, with its arrays at source size."""

    name: str
    image: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    score: float | None = None


def write_preview(run: Path, step: int, frames: Sequence[Frame], classes: Classes) -> None:
    """Write a row of panels for each frame, and keep the first one's prediction for the report's slider."""
    if not frames:
        return
    tiles = []
    for frame in frames:
        titles = {"image": frame.name, "errors": "errors" if frame.score is None else f"errors (IoU {frame.score:.3f})"}
        tiles += [(titles.get(kind, kind), panel) for kind, panel in panels(frame, classes).items()]
    sheet = draw.contact_sheet(tiles, columns=len(tiles) // len(frames))
    keys = class_legend(classes)[:_MAX_LEGEND_CLASSES], list(ERROR_COLORS.items())
    name = f"step-{step:06d}.jpg"
    draw.save_image(run / "previews" / name, np.vstack([sheet, *(draw.legend(key, sheet.shape[1]) for key in keys)]))
    size = _fit(frames[0].image, _TIMELINE_SIDE)
    picture = draw.overlay(_shrink(frames[0].image, size), _resample(frames[0].predicted, size), classes)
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


def panels(frame: Frame, classes: Classes) -> dict[str, np.ndarray]:
    """The image, truth, prediction and errors, each `PANEL_SIDE` on its longer side."""
    size = _fit(frame.image, PANEL_SIDE)
    # Painting at twice the size and halving keeps a line that is thinner than a panel's pixel.
    double = size[0] * 2, size[1] * 2
    image, truth, predicted = (
        _shrink(frame.image, double),
        _resample(frame.truth, double),
        _resample(frame.predicted, double),
    )
    dimmed = cv2.convertScaleAbs(image, alpha=0.35)
    pictures = {
        "image": image,
        "truth": draw.overlay(image, truth, classes),
        "prediction": draw.overlay(image, predicted, classes),
        "errors": draw.tint(dimmed, _error_kinds(truth, predicted), [(0, 0, 0), *ERROR_COLORS.values()], opacity=1),
    }
    return {kind: cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for kind, picture in pictures.items()}


def _error_kinds(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each pixel's place in ERROR_COLORS, from 1, or 0 where both say background."""
    number = {name: index for index, name in enumerate(ERROR_COLORS, 1)}
    kinds = np.zeros_like(truth)
    kinds[truth > 0] = number["missed"]
    kinds[predicted > 0] = number["false alarm"]
    both = (truth > 0) & (predicted > 0)
    kinds[both] = np.where(truth[both] == predicted[both], number["correct"], number["wrong class"])
    kinds[truth == IGNORE] = number["ignored"]
    return kinds


def _by_step(folder: Path) -> list[tuple[int, Path]]:
    numbered = ((file.stem.removeprefix("step-"), file) for file in folder.glob("step-*.jpg"))
    return sorted((int(number), file) for number, file in numbered if number.isdecimal())


def _fit(image: np.ndarray, side: int) -> Size:
    width, height = size_of(image)
    scale = side / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _shrink(image: np.ndarray, size: Size) -> np.ndarray:
    # The area filter would take longer than all the rest of a preview, and no score depends on these pixels.
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def _resample(mask: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
