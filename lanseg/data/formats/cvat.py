"""CVAT's XML, for images or for video. It is the only one of CVAT's exports that keeps polylines."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.parsers import expat

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, State
from lanseg.data.discovery.listfile import Locator
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import Source, folder_of, is_picture, probes, some_of, split_of, stem_of
from lanseg.data.formats import drafts
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.drawn import drawn_dataset, line_width
from lanseg.data.memo import file_version, read_each
from lanseg.media.images import MAX_PIXELS
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

LAYOUT = "annotations.xml (CVAT for images or for video 1.1), with images/"
MAX_FILE_BYTES = 256 << 20
MAX_TAGS = 4_000_000
MAX_DEPTH = 32

_OPENING = re.compile(r"<annotations[\s>]|<!DOCTYPE")
_FRAME = re.compile(r"frame_(\d+)")
_SAVE_IMAGES = "Export it from CVAT with `Save images` on, or put the images in images/ beside it."


# The XML file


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
            any(tag.get("label", "").strip().lower() == drafts.CONFIRMED for tag in image.iterfind("tag")),
        )
        for image in root.iterfind("image")
    ]
    video = _video(root, path) if root.find("track") is not None else None
    lists = [*(image.shapes for image in images), *(video.shapes.values() if video else ())]
    drawn = {shape.attributes.get("label", "").strip() for shapes in lists for shape in shapes}
    # Older versions and imports give labels no type, so only its use shows a tag.
    tags = {drafts.CONFIRMED, *(tag.get("label", "").strip() for tag in root.iter("tag"))} - drawn
    declared = [
        label.findtext("name", "").strip()
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type", "").strip() != "tag" and not label.findtext("parent")
    ]
    return Annotations([name for name in declared if name not in tags] or sorted(drawn), images, video)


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


def _video(root: Element, path: Path) -> Video:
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


def _parse(path: Path) -> Element:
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


# The data set


@dataclass(frozen=True)
class CvatLabels:
    """A sample's `shapes` is its stated size, and its shapes as written."""

    names: tuple[str, ...]
    width: int
    merged: tuple[str, ...] = ()

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        size, written = sample.shapes
        shapes.check_size(sample, size, frame)
        drawn = []
        for shape in written:
            with _blaming(sample, shape):
                layer = int(_numbers(shape, "z_order", default="0")[0])
                drawn.append(shapes.Shape(self._class_of(shape), self._region(shape, frame), layer))
        return shapes.paint(drawn, frame)

    def lines(self, sample: Sample) -> Lines:
        lines: Lines = []
        for shape in sample.shapes[1]:
            with _blaming(sample, shape):
                lines.append((self._class_of(shape), _points(shape, 1) if shape.kind == "polyline" else None))
        return lines

    def _class_of(self, shape: Shape) -> int:
        return class_names.class_of_label(shape.attributes.get("label", "").strip(), self.names, self.merged)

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
                    raise ValueError("a size or run lengths that no mask has")
                return shapes.patch(shapes.from_runs(list(map(int, runs)), (height, width)), left, top, frame)
        raise ValueError("a type other than polyline, polygon, points, box, ellipse and mask")


def detect(source: Source) -> bool:
    return any(map(_is_cvat, probes(source.label_files(".xml"))))


def read(source: Source) -> Dataset:
    files = list(filter(_is_cvat, source.label_files(".xml")))
    source = Source(source.root, source.config) if source.file else source
    notes: list[str] = []
    samples, labels, splits = [], [], FolderSplits(source)
    for file in files:
        annotations, folder = read_annotations(file), folder_of(source.name(file))
        labels += annotations.labels
        images = annotations.images + (_frames(source, file, annotations.video, notes) if annotations.video else [])
        paths = _find(source, file, images)
        if images and not any(map(file_version, paths)):
            raise LansegError(f"None of the images in {file} is there, such as {images[0].name}. {_SAVE_IMAGES}")
        drafted = read_each(file, drafts.drafted_checksum, paths)
        for image, path, checksum in zip(images, paths, drafted, strict=True):
            name = source.name(path)
            split = split_of(image.subset) or split_of(file.name) or splits(folder) or splits(folder_of(name))
            samples.append(
                (split, Sample(name, path, str(file), shapes=(image.size, image.shapes), state=_state(image, checksum)))
            )
    _refuse_repeats([sample for _, sample in samples])
    classes, merged, decided = class_names.classes_of_labels(source.config, labels, files[0])
    reader = CvatLabels(classes.names, line_width(source), merged)
    has_lines = any(shape.kind in ("polyline", "points") for _, sample in samples for shape in sample.shapes[1])
    widths = f", and lines are {reader.width} px wide" if has_lines else ""
    return drawn_dataset(
        source,
        "cvat",
        classes,
        reader,
        samples,
        decided + notes + splits.notes(),
        labels=labels,
        drawn=(
            (shape.attributes.get("label", "").strip(), shape.kind == "polyline")
            for _, sample in samples
            for shape in sample.shapes[1]
        ),
        has_lines=has_lines,
        format=f"annotations are in {source.use(*files)}",
        names="from its labels, without the tags",
        shapes=f"the higher z_order is on top, or else the smaller shape{widths}",
    )


def _state(image: Image, drafted: str | None) -> State:
    """CVAT forgets which shapes were imported from a model, but knows those that its own models drew."""
    if image.is_confirmed:
        return "labelled"
    written = [shape.attributes for shape in image.shapes]
    if drafted:
        points = [(each.get("label", "").strip(), re.split("[,;]", each.get("points", ""))) for each in written]
        return "draft" if drafts.checksum(points) == drafted else "labelled"
    return "empty" if not written else "draft" if all(each.get("source") == "auto" for each in written) else "labelled"


def _is_cvat(file: Path) -> bool:
    found = _OPENING.search(opening_of(file))
    return file.name.lower() == "annotations.xml" or bool(found and "annotations" in found.string)


def _find(source: Source, file: Path, images: list[Image]) -> list[str]:
    """A project keeps each subset's images in a folder, and the frames of a video are named without a suffix."""
    locate, by_stem = Locator(source, file.parent), defaultdict(list)
    for name in _pictures_near(source, file):
        by_stem[stem_of(name)].append(name.rpartition("/")[2])
    paths = []
    for image in images:
        name, folder = image.name, image.name[: image.name.rfind("/") + 1]
        if not is_picture(name) or not file_version(str(file.parent / "images" / name)):
            stem = stem_of(name) if is_picture(name) else name.removeprefix(folder).lower()
            name = next((folder + each for each in by_stem[stem] if len(set(by_stem[stem])) == 1), name)
        places = [str(file.parent / "images" / image.subset / name), str(file.parent / "images" / name)]
        paths.append(next(filter(file_version, places), None) or locate(name))
    return paths


def _pictures_near(source: Source, file: Path) -> list[str]:
    """Those in images/ beside the file, or else all below its folder, or else all."""
    folder = source.name(file).removesuffix(file.name)
    near = ([name for name in source.images if name.startswith(start)] for start in (f"{folder}images/", folder))
    return next(filter(None, near), source.images)


def _frames(source: Source, file: Path, video: Video, notes: list[str]) -> list[Image]:
    """Tracks know their frames only by number."""
    pictures = _pictures_near(source, file)
    numbered = {int(match[1]): name for name in pictures if (match := _FRAME.fullmatch(stem_of(name)))}
    if not numbered and len(pictures) == video.frame_count:
        numbered = dict(enumerate(pictures))
        notes.append(f"The frames of {file} are taken to be the images in alphabetical order, as CVAT sorts them.")
    if not numbered:
        raise LansegError(f"{file} has tracks, but no frame_000000.png and so on are beside it. {_SAVE_IMAGES}")
    frames = sorted(numbered)
    for gap in video.gaps:
        if (at := bisect.bisect_left(frames, gap.start)) < len(frames) and frames[at] in gap:
            raise LansegError(
                f"{file} has a track with no shape on frame {frames[at]}, between two of its own. "
                "Export it from CVAT, which writes the shapes between keyframes."
            )
    if lost := sorted(video.shapes.keys() - numbered.keys()):
        notes.append(f"{file} has shapes on frames that have no image: {some_of(list(map(str, lost)))}.")
    return [Image(source.path(numbered[at]), video.size, video.subset, video.shapes.get(at, [])) for at in frames]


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


@contextlib.contextmanager
def _blaming(sample: Sample, shape: Shape) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LansegError(f"{sample.label}: a {shape.kind} on {sample.name} has {error}. Correct it in CVAT.") from None


def _points(shape: Shape, least: int) -> np.ndarray:
    pairs = shape.attributes.get("points", "").split(";")
    return shapes.as_points([pair.split(",") for pair in pairs if pair.strip()], least)


def _numbers(shape: Shape, *keys: str, default: str = "") -> np.ndarray:
    try:
        return shapes.as_points([[shape.attributes.get(key) or default, 0] for key in keys], 1)[:, 0]
    except ValueError:
        raise ValueError(f"no usable number in {' or '.join(keys)}") from None
