"""A model's labels, written for a person to correct in LabelMe or CVAT."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lanseg.config.fields import Size

MODEL_LABELLED = "model-labelled"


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
    """CVAT for images 1.1, where `source="auto"` marks a model's shape.

    A tag would be easier to see, but an import declares it as a label like any other, which would become a class.
    """
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    for key, value in {"name": MODEL_LABELLED, "size": str(len(drafts)), "mode": "annotation"}.items():
        SubElement(task, key).text = value
    declared = SubElement(task, "labels")
    for name in labels:
        label = SubElement(declared, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = "any"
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
