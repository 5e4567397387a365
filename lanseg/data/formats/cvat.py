"""CVAT's XML, for images or for video. It is the only one of CVAT's exports that keeps polylines."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.annotations import drafts
from lanseg.annotations.cvat import Image, Shape, Video, read_annotations
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, State
from lanseg.data.discovery.listfile import Locator
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import Source, folder_of, is_picture, probes, some_of, split_of, stem_of
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.drawn import drawn_dataset, line_width
from lanseg.data.memo import file_version, read_each
from lanseg.media.images import MAX_PIXELS
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

LAYOUT = "annotations.xml (CVAT for images or for video 1.1), with images/"

_OPENING = re.compile(r"<annotations[\s>]|<!DOCTYPE")
_FRAME = re.compile(r"frame_(\d+)")
_SAVE_IMAGES = "Export it from CVAT with `Save images` on, or put the images in images/ beside it."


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
