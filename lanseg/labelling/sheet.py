"""The contact sheet. It is a page, because LabelMe, CVAT and lanseg would all take a picture for one more frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lanseg.annotations.drafts import Draft
from lanseg.classes import Color
from lanseg.report import draw, markup
from lanseg.report.markup import Html, tag

_TILE_SIDE = 560
_JPEG_QUALITY = 80


def tile(draft: Draft, image: np.ndarray, uncertainty: float, colors: Mapping[str, Color]) -> Html:
    """The frame with its shapes as they were saved, and a dot on each point."""
    scale = _TILE_SIDE / max(draft.size)
    picture = cv2.resize(image, [max(round(side * scale), 1) for side in draft.size], interpolation=cv2.INTER_AREA)
    for shape in draft.shapes:
        points = (np.array(shape.points) * scale).astype(np.int32)
        cv2.polylines(picture, [points], shape.kind == "polygon", colors[shape.label], 2, cv2.LINE_AA)
        for point in points.tolist():
            cv2.circle(picture, point, 4, draw.EGO_LANE, cv2.FILLED, cv2.LINE_AA)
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
