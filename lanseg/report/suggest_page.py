"""The contact sheet of `lanseg suggest`. It is HTML, since an image would be read as a frame to label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from lanseg.classes import Color
from lanseg.geometry import size_of
from lanseg.report import draw, markup
from lanseg.report.markup import Html, tag

_TILE_SIDE = 560
_JPEG_QUALITY = 80


def tile(
    name: str,
    image: np.ndarray,
    shapes: Sequence[tuple[str, str, Any]],
    uncertainty: float,
    colors: Mapping[str, Color],
) -> Html:
    """The frame with its shapes as they were saved, and a dot on each point."""
    scale = _TILE_SIDE / max(size_of(image))
    picture = cv2.resize(image, [max(round(side * scale), 1) for side in size_of(image)], interpolation=cv2.INTER_AREA)
    for kind, label, outline in shapes:
        points = (np.array(outline) * scale).astype(np.int32)
        cv2.polylines(picture, [points], kind == "polygon", colors[label], 2, cv2.LINE_AA)
        for point in points.tolist():
            cv2.circle(picture, point, 4, draw.MARKER, cv2.FILLED, cv2.LINE_AA)
    found = "" if shapes else ", nothing found"
    caption = tag("figcaption", f"{name}: uncertainty {uncertainty:.2f}{found}")
    return tag("figure", markup.image(draw.encode_jpeg(picture, _JPEG_QUALITY), name), caption)


def render(tiles: Sequence[Html], seen: int, colors: Mapping[str, Color]) -> str:
    frames = markup.section(
        "frames",
        "The most useful first",
        markup.note("Uncertainty runs from 0 to 1. This page shows the model's draft, and not your edits."),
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
