"""A model's labels, written for a person to correct in LabelMe or CVAT.

A draft is no label until somebody changes or confirms it. To tell, its JPEG carries a checksum of its shapes as a
comment, which stays with the frame through any labelling tool and any copy.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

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
    """The later is on top."""


def write_image(path: Path, image: np.ndarray, draft: Draft) -> None:
    comment = _COMMENT + checksum((shape.label, shape.points) for shape in draft.shapes).encode()
    Image.fromarray(image).save(path, "JPEG", quality=_JPEG_QUALITY, comment=comment)


def drafted_checksum(image: str) -> str | None:
    """That of the shapes which were drafted for this image. None if it is no draft's image."""
    try:
        with opened(image) as picture:
            comment = picture.info.get("comment") if picture.format == "JPEG" else None
    except LansegError:  # The check reports it.
        return None
    return comment[len(_COMMENT) :].decode("latin-1") if comment and comment.startswith(_COMMENT) else None


def checksum(shapes: Iterable[tuple[str, object]]) -> str:
    """Of labels and their points, whatever their order and however a tool has printed the numbers."""
    try:
        plain = sorted((label, (np.array(points, float).ravel().round(1) + 0).tolist()) for label, points in shapes)
    except (TypeError, ValueError, OverflowError):  # No draft has such points, and the check reports them.
        return ""
    return hashlib.blake2b(ascii(plain).encode(), digest_size=8).hexdigest()


def labelme_json(draft: Draft) -> str:
    """LabelMe shows an image's flag as a box, which the person can untick."""
    shapes: list[dict[str, object]] = [
        {
            "label": shape.label,
            "points": shape.points,
            "group_id": None,
            "description": MODEL_LABELLED,
            "shape_type": "linestrip" if shape.kind == "polyline" else "polygon",
            "flags": {},
        }
        for shape in draft.shapes
    ]
    document = {
        "version": "5.0.1",  # Of LabelMe. Older ones warn of a file that states none.
        "flags": {MODEL_LABELLED: True},
        "shapes": shapes,
        "imagePath": draft.image,
        "imageData": None,
        "imageHeight": draft.size[1],
        "imageWidth": draft.size[0],
    }
    return json.dumps(document, indent=2) + "\n"


def cvat_xml(drafts: Sequence[Draft], labels: Sequence[str]) -> str:
    """CVAT for images 1.1, where `source="auto"` marks a model's shape."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    for key, value in {"name": MODEL_LABELLED, "size": str(len(drafts)), "mode": "annotation"}.items():
        SubElement(task, key).text = value
    declared = SubElement(task, "labels")
    for name in [*labels, CONFIRMED]:
        label = SubElement(declared, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = "tag" if name == CONFIRMED else "any"
        SubElement(label, "attributes")
    # CVAT numbers a task's frames in the order of their names.
    for number, draft in enumerate(sorted(drafts, key=lambda draft: draft.image)):
        width, height = map(str, draft.size)
        image = SubElement(root, "image", id=str(number), name=draft.image, width=width, height=height)
        for shape in draft.shapes:
            points = ";".join(f"{x:.2f},{y:.2f}" for x, y in shape.points)
            SubElement(image, shape.kind, label=shape.label, source="auto", occluded="0", points=points, z_order="0")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
