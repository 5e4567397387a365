"""CVAT's XML, for images or for video. It is the only one of CVAT's exports that keeps polylines."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, indent, tostring

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, State
from lanseg.data.discovery.locate import Locator
from lanseg.data.discovery.pairing import folder_of, is_image, split_of, stem_of
from lanseg.data.discovery.source import Source, probes
from lanseg.data.file_cache import file_version, read_each
from lanseg.data.formats import drafts
from lanseg.data.labels import shapes
from lanseg.data.labels.class_names import class_of_label, classes_of_labels
from lanseg.media.images import MAX_PIXELS
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.text import opening_of, read_text

LAYOUT = "annotations.xml (CVAT for images or for video 1.1), with images/"
MAX_FILE_BYTES = 256 << 20
MAX_TAGS = 4_000_000

_OPENING = re.compile(r"<annotations[\s>]|<!DOCTYPE")
_FRAME = re.compile(r"frame_(\d+)")
_SAVE_IMAGES = "Export it from CVAT with `Save images` on, or put the images in images/ beside it."


class Shape(NamedTuple):
    kind: str
    """The element's name, such as polyline."""
    label: str
    attributes: dict[str, str]


class Frame(NamedTuple):
    name: str
    size: tuple[str | None, str | None]
    subset: str
    shapes: list[Shape]
    is_confirmed: bool = False
    """Whether it has the tag by which a person accepts a model's shapes."""


@dataclass(frozen=True)
class CvatLabels:
    """Draws CVAT shapes. A sample's `shapes` is (image size, shapes)."""

    classes: Mapping[str, int]
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        size, written = sample.shapes
        shapes.check_size(sample, size, frame)
        drawn = []
        for shape in written:
            with shapes.errors_in(f"{sample.label}: a {shape.kind} on {sample.name}", " Correct it in CVAT."):
                layer = int(_numbers(shape, "z_order", default="0")[0])
                drawn.append(shapes.Shape(class_of_label(shape.label, self.classes), self._region(shape, frame), layer))
        return shapes.paint(drawn, frame)

    def lines(self, sample: Sample) -> Lines:
        with shapes.errors_in(f"{sample.label}: a shape on {sample.name}", " Correct it in CVAT."):
            return [
                (class_of_label(shape.label, self.classes), _points(shape, 1) if shape.kind == "polyline" else None)
                for shape in sample.shapes[1]
            ]

    def _region(self, shape: Shape, frame: Size) -> shapes.Region:
        degrees = _numbers(shape, "rotation", default="0")[0]
        match shape.kind:
            case "polyline":
                return shapes.stroke(_points(shape, 1), self.width, frame)
            case "points":
                return shapes.dots(_points(shape, 1), self.width, frame)
            case "polygon":
                return shapes.polygon(_points(shape, 3), frame)
            case "box":
                corners = _numbers(shape, "xtl", "ytl", "xbr", "ybr").reshape(2, 2)
                return shapes.polygon(shapes.box(corners, degrees), frame)
            case "ellipse":
                outline = shapes.ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"), degrees)
                return shapes.polygon(outline, frame)
            case "mask":
                left, top, width, height = _numbers(shape, "left", "top", "width", "height").astype(int).tolist()
                runs = shape.attributes.get("rle", "").replace(",", " ").split()
                if min(width, height) < 0 or width * height > MAX_PIXELS or not all(map(str.isdecimal, runs)):
                    raise ValueError("an invalid size or invalid run lengths")
                return shapes.patch(shapes.from_runs(list(map(int, runs)), (height, width)), left, top, frame)
        raise ValueError("a type other than polyline, polygon, points, box, ellipse and mask")


def detect(source: Source) -> bool:
    return any(map(_is_cvat, probes(source.label_files(".xml"))))


def read(source: Source) -> Dataset:
    files = list(filter(_is_cvat, source.label_files(".xml")))
    source = Source(source.root, source.config) if source.file else source
    samples, labels, splits = [], [], source.split_of_folder
    for file in files:
        root = _parse(file)
        frames = [*map(_frame, root.iterfind("image")), *_tracked_frames(source, file, root)]
        labels += _labels(root, {shape.label for frame in frames for shape in frame.shapes})
        paths = _find(source, file, frames)
        if frames and not any(map(file_version, paths)):
            raise LansegError(f"None of the images in {file} exists, such as {frames[0].name}. {_SAVE_IMAGES}")
        for frame, path, checksum in zip(frames, paths, read_each(file, drafts.drafted_checksum, paths), strict=True):
            name, own, state = source.name(path), (frame.size, frame.shapes), _state(frame, checksum)
            split = split_of(frame.subset) or split_of(file.name)
            split = split or splits(folder_of(source.name(file))) or splits(folder_of(name))
            samples.append(Sample(name, path, str(file), shapes=own, state=state, named_split=split))
    _refuse_repeats(samples)
    classes, table = classes_of_labels(source, labels, files[0])
    reader = CvatLabels(table, shapes.read_line_width(source))
    written = [shape for sample in samples for shape in sample.shapes[1]]
    has_lines = any(shape.kind in ("polyline", "points") for shape in written)
    widths = f", and lines are {reader.width} px wide" if has_lines else ""
    source.decisions |= {
        "format": f"annotations are in {source.use(*files)}",
        "names": "from the CVAT labels, without the tags",
        "shapes": f"the higher z_order is on top, or else the smaller shape{widths}",
    }
    drawn = ((shape.label, shape.kind == "polyline") for shape in written)
    return shapes.shape_dataset(source, "cvat", classes, reader, samples, labels, drawn, has_lines)


def _parse(path: Path) -> Element:
    text = read_text(path, MAX_FILE_BYTES)
    if text.count("<") > MAX_TAGS:
        raise LansegError(f"{path} has more than {MAX_TAGS:,} tags, which is the limit. Export its tasks one by one.")
    if "<!DOCTYPE" in text:
        raise LansegError(f"{path} has a DOCTYPE, which can define entities. CVAT writes none: export it again.")
    try:
        root = fromstring(text.lstrip())
    except ParseError as error:
        raise LansegError(f"{path} is not valid XML: {error}. Export it again.") from None
    if root.tag != "annotations":
        raise LansegError(f"{path} starts with <{root.tag}>. Export it as CVAT for images 1.1, or for video.")
    return root


def _label(element: Element) -> str:
    return element.get("label", "").strip()


def _labels(root: Element, drawn: set[str]) -> list[str]:
    """The labels that shapes can have, in the task's order."""
    # Older versions and imports give labels no type, so a tag is recognised by its use.
    tags = {drafts.CONFIRMED, *map(_label, root.iter("tag"))} - drawn
    declared = [
        label.findtext("name", "").strip()
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type", "").strip() != "tag" and not label.findtext("parent")
    ]
    return [name for name in declared if name not in tags] or sorted(drawn)


def _frame(image: Element) -> Frame:
    return Frame(
        image.get("name", "").strip().replace("\\", "/"),
        (image.get("width"), image.get("height")),
        image.get("subset", ""),
        [Shape(shape.tag, _label(shape), shape.attrib) for shape in image if shape.tag != "tag"],
        any(_label(tag).lower() == drafts.CONFIRMED for tag in image.iterfind("tag")),
    )


def _tracked_frames(source: Source, file: Path, root: Element) -> list[Frame]:
    """The frames of a video task. Tracks refer to frames by number, and have a shape on every frame."""
    if root.find("track") is None:
        return []
    if len(root.findall("meta//tasks/task")) > 1:
        raise LansegError(
            f"{file} has the tracks of several tasks, and does not name their frames. "
            "Export each task on its own, or the project as CVAT for images 1.1."
        )
    images = _images_near(source, file)
    numbered = {int(match[1]): name for name in images if (match := _FRAME.fullmatch(stem_of(name)))}
    if not numbered and str(len(images)) == root.findtext("meta//size", "").strip():
        numbered = dict(enumerate(images))
        source.notes.append(f"The frames of {file} are taken to be the images in alphabetical order, as in CVAT.")
    if not numbered:
        raise LansegError(f"{file} has tracks, but no frame_000000.png and so on are beside it. {_SAVE_IMAGES}")
    numbers, by_frame = sorted(numbered), defaultdict(list)
    for track in root.iterfind("track"):
        try:
            own = {int(shape.get("frame", "")): shape for shape in track if shape.tag != "attribute"}
        except ValueError:
            raise LansegError(f"{file}: track {track.get('id')} has a shape with no frame number.") from None
        shown = {number: shape for number, shape in own.items() if shape.get("outside", "0") == "0"}
        for number, shape in shown.items():
            by_frame[number].append(Shape(shape.tag, _label(track), shape.attrib))
        for number, later in itertools.pairwise(sorted(own)):
            skipped = numbers[bisect.bisect_right(numbers, number) : bisect.bisect_left(numbers, later)]
            if skipped and number in shown:
                raise LansegError(
                    f"{file} has a track with no shape on frame {skipped[0]}, between two frames where it has one. "
                    "Export it from CVAT, which writes the shapes between keyframes."
                )
    if lost := sorted(by_frame.keys() - numbered.keys()):
        source.notes.append(f"{file} has shapes on frames that have no image: {some_of(list(map(str, lost)))}.")
    size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    subset = root.findtext("meta//subset", "")
    return [Frame(source.path(numbered[number]), size, subset, by_frame[number]) for number in numbers]


def _state(frame: Frame, drafted: str | None) -> State:
    """Whether a frame is labelled, empty or a draft. CVAT keeps source="auto" only for its own models' shapes."""
    if frame.is_confirmed:
        return "labelled"
    if drafted:
        points = [(shape.label, re.split("[,;]", shape.attributes.get("points", ""))) for shape in frame.shapes]
        return "draft" if drafts.checksum(points) == drafted else "labelled"
    if not frame.shapes:
        return "empty"
    return "draft" if all(shape.attributes.get("source") == "auto" for shape in frame.shapes) else "labelled"


def _is_cvat(file: Path) -> bool:
    found = _OPENING.search(opening_of(file))
    return file.name.lower() == "annotations.xml" or bool(found and "annotations" in found.string)


def _find(source: Source, file: Path, frames: list[Frame]) -> list[str]:
    """Each frame's image path. A project has a folder for each subset, and video frames are named with no suffix."""
    locate, by_stem = Locator(source, file.parent), defaultdict(list)
    for name in _images_near(source, file):
        by_stem[stem_of(name)].append(name.rpartition("/")[2])
    paths = []
    for frame in frames:
        name, folder = frame.name, frame.name[: frame.name.rfind("/") + 1]
        if not is_image(name) or not file_version(str(file.parent / "images" / name)):
            stem = stem_of(name) if is_image(name) else name.removeprefix(folder).lower()
            name = next((folder + each for each in by_stem[stem] if len(set(by_stem[stem])) == 1), name)
        places = [str(file.parent / "images" / frame.subset / name), str(file.parent / "images" / name)]
        paths.append(next(filter(file_version, places), None) or locate(name))
    return paths


def _images_near(source: Source, file: Path) -> list[str]:
    """The images in images/ beside the file, or else below its folder, or else all images."""
    folder = source.name(file).removesuffix(file.name)
    near = ([name for name in source.images if name.startswith(start)] for start in (f"{folder}images/", folder))
    return next(filter(None, near), source.images)


def _refuse_repeats(samples: list[Sample]) -> None:
    first: dict[str, Sample] = {}
    for sample in samples:
        if (other := first.setdefault(sample.image, sample)).label != sample.label:
            raise LansegError(
                f"{sample.name} is in {other.label}, and again in {sample.label}. Give one as the data path."
            )
        if other.shapes != sample.shapes:
            raise LansegError(
                f"{sample.label} has {sample.name} twice, with different shapes. If tasks name their frames alike, "
                "export each into a folder of its own."
            )


def _points(shape: Shape, least: int) -> np.ndarray:
    pairs = shape.attributes.get("points", "").split(";")
    return shapes.as_points([pair.split(",") for pair in pairs if pair.strip()], least)


def _numbers(shape: Shape, *keys: str, default: str = "") -> np.ndarray:
    try:
        return shapes.as_points([[shape.attributes.get(key) or default, 0] for key in keys], 1)[:, 0]
    except ValueError:
        raise ValueError(f"no usable number in {' or '.join(keys)}") from None


def format_drafts(frames: Sequence[drafts.Draft], labels: Sequence[str]) -> str:
    """CVAT for images 1.1, where `source="auto"` marks a model's shape."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    for key, value in {"name": drafts.MODEL_LABELLED, "size": str(len(frames)), "mode": "annotation"}.items():
        SubElement(task, key).text = value
    declared = SubElement(task, "labels")
    for name in [*labels, drafts.CONFIRMED]:
        label = SubElement(declared, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = "tag" if name == drafts.CONFIRMED else "any"
        SubElement(label, "attributes")
    # CVAT numbers a task's frames in the order of their names.
    for number, draft in enumerate(sorted(frames, key=lambda draft: draft.image)):
        width, height = map(str, draft.size)
        image = SubElement(root, "image", id=str(number), name=draft.image, width=width, height=height)
        for shape in draft.shapes:
            points = ";".join(f"{x:.2f},{y:.2f}" for x, y in shape.points)
            SubElement(image, shape.kind, label=shape.label, source="auto", occluded="0", points=points, z_order="0")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
