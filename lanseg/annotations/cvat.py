"""CVAT's annotations.xml, version 1.1, for images and for video."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from lanseg.annotations.drafts import CONFIRMED
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

MAX_FILE_BYTES = 256 << 20
MAX_TAGS = 4_000_000
MAX_DEPTH = 32


class Shape(NamedTuple):
    kind: str
    """The element's name, such as polyline."""
    attributes: dict[str, str]
    """As written, with the label."""


@dataclass
class Image:
    name: str
    size: tuple[str | None, str | None]
    subset: str
    shapes: list[Shape]
    is_confirmed: bool = False
    """Whether it has the tag by which a person accepts a model's shapes."""


@dataclass
class Video:
    size: tuple[str | None, str | None]
    subset: str
    frame_count: int | None
    shapes: dict[int, list[Shape]] = field(default_factory=lambda: defaultdict(list))
    """By frame. CVAT writes a track's shape on every frame, not only on its keyframes."""
    gaps: list[range] = field(default_factory=list)
    """Frames that a track passes through, and for which the file has no shape of it."""


class Annotations(NamedTuple):
    labels: list[str]
    """Those that shapes can have, in the order of the task."""
    images: list[Image]
    video: Video | None


def read_annotations(path: Path) -> Annotations:
    root = _parse(path)
    if root.tag != "annotations":
        raise LansegError(f"{path} starts with <{root.tag}>. Export it as CVAT for images 1.1, or for video.")
    images = [
        Image(
            image.get("name", "").strip().replace("\\", "/"),
            (image.get("width"), image.get("height")),
            image.get("subset", ""),
            [Shape(shape.tag, shape.attrib) for shape in image if shape.tag != "tag"],
            any(tag.get("label", "").strip().lower() == CONFIRMED for tag in image.iterfind("tag")),
        )
        for image in root.iterfind("image")
    ]
    video = _video(root, path) if root.find("track") is not None else None
    lists = [*(image.shapes for image in images), *(video.shapes.values() if video else ())]
    drawn = {shape.attributes.get("label", "").strip() for shapes in lists for shape in shapes}
    # Older versions and imports give labels no type, so only its use shows a tag.
    tags = {CONFIRMED, *(tag.get("label", "").strip() for tag in root.iter("tag"))} - drawn
    declared = [
        label.findtext("name", "").strip()
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type", "").strip() != "tag" and not label.findtext("parent")
    ]
    return Annotations([name for name in declared if name not in tags] or sorted(drawn), images, video)


def _video(root: ElementTree.Element, path: Path) -> Video:
    if len(root.findall("meta//tasks/task")) > 1:
        raise LansegError(
            f"{path} has the tracks of several tasks, and does not name their frames. "
            "Export each task on its own, or the project as CVAT for images 1.1."
        )
    size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    count = root.findtext("meta//size", "").strip()
    video = Video(size, root.findtext("meta//subset", ""), int(count) if count.isdecimal() else None)
    for track in root.iterfind("track"):
        try:
            marks = {int(shape.get("frame", "")): shape for shape in track if shape.tag != "attribute"}
        except ValueError:
            raise LansegError(f"{path}: track {track.get('id')} has a shape with no frame number.") from None
        shown = {frame: shape for frame, shape in marks.items() if shape.get("outside", "0") == "0"}
        for frame, shape in shown.items():
            video.shapes[frame].append(Shape(shape.tag, {**shape.attrib, "label": track.get("label", "")}))
        steps = itertools.pairwise(sorted(marks))
        video.gaps += [range(frame + 1, later) for frame, later in steps if frame in shown and later > frame + 1]
    return video


def _parse(path: Path) -> ElementTree.Element:
    text = read_text(path, MAX_FILE_BYTES)
    if text.count("<") > MAX_TAGS:
        raise LansegError(f"{path} has more than {MAX_TAGS:,} tags, which is the limit. Export its tasks one by one.")
    builder, parser, depth = ElementTree.TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            raise LansegError(f"{path} nests elements deeper than the limit of {MAX_DEPTH}. Export it again.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_doctype(*_: object) -> None:
        raise LansegError(f"{path} has a DOCTYPE, which can define entities. CVAT writes none: export it again.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, builder.data
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise LansegError(f"{path} is not valid XML: {error}. Export it again.") from None
    return builder.close()
