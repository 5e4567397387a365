"""A model's labels, written for a person to correct in LabelMe or CVAT.

A draft is not a label until somebody changes or confirms it. To tell, its JPEG carries a checksum of its shapes as a
comment, which stays with the frame through any labelling tool and any copy.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from lanseg.config.fields import Size
from lanseg.media.images import opened
from lanseg.system.errors import LansegError

MODEL_LABELLED = "model-labelled"
CONFIRMED = "confirmed"
HOW_TO_CONFIRM = {
    "labelme": f"untick its flag `{MODEL_LABELLED}` in LabelMe and save it",
    "cvat": f"give it the tag `{CONFIRMED}` in CVAT",
}

_COMMENT = b"lanseg draft "
_JPEG_QUALITY = 95


class Shape(NamedTuple):
    kind: Literal["polyline", "polygon"]
    label: str
    points: list[list[float]]


class Draft(NamedTuple):
    image: str
    """The file's name."""
    size: Size
    shapes: list[Shape]
    """Later shapes are on top."""


def write_image(path: Path, image: np.ndarray, draft: Draft) -> None:
    comment = _COMMENT + checksum((shape.label, shape.points) for shape in draft.shapes).encode()
    Image.fromarray(image).save(path, "JPEG", quality=_JPEG_QUALITY, comment=comment)


def drafted_checksum(image: str) -> str | None:
    """The checksum of the shapes that were drafted for this image, or None if none were."""
    try:
        with opened(image) as picture:
            comment = picture.info.get("comment") if picture.format == "JPEG" else None
    except LansegError:  # The check reports it.
        return None
    return comment[len(_COMMENT) :].decode("latin-1") if comment and comment.startswith(_COMMENT) else None


def checksum(shapes: Iterable[tuple[str, object]]) -> str:
    """A checksum of the shapes' labels and points, which ignores their order and number formatting."""
    try:
        plain = sorted((label, (np.array(points, float).ravel().round(1) + 0).tolist()) for label, points in shapes)
    except (TypeError, ValueError, OverflowError):  # These points are not a draft's. The data check reports them.
        return ""
    return hashlib.blake2b(ascii(plain).encode(), digest_size=8).hexdigest()
