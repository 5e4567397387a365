"""LabelMe: a JSON file of polygons and lines for each image. The image may be embedded in it."""

from __future__ import annotations

import base64
import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, evenly
from lanseg.data.discovery import pairing
from lanseg.data.discovery.locate import Locator
from lanseg.data.discovery.pairing import folder_of
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import digest, file_version, mark_as_used, read_each
from lanseg.data.formats import drafts
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.tables import NAME_FILES, class_files
from lanseg.media import images
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder, write_whole
from lanseg.system.text import opening_of, read_json

LAYOUT = "a.json for each a.jpg, with polygon, line and linestrip shapes"
MAX_DOCUMENT_BYTES = 256 << 20

# The fewest points of each type of shape.
_AREAS = {"polygon": 3, "rectangle": 2, "oriented_rectangle": 4, "circle": 2, "mask": 2}
_AREAS |= {"rotation": 4, "quadrilateral": 4}  # X-AnyLabeling's
_LINES = {"line": 2, "linestrip": 1}
_LEAST_POINTS = {**_AREAS, **_LINES, "point": 1, "points": 1}


class _Summary(NamedTuple):
    """The cached summary of a LabelMe file: all that is needed to open the data set."""

    is_readable: bool = False
    image: str = ""
    is_inline: bool = False
    shapes: Sequence[tuple[str, str]] = ()
    """The distinct (label, shape type) pairs."""
    checksum: str | None = None
    """The checksum of the shapes, if the file is still flagged as a draft."""
    looks_untouched: bool = False
    """For a draft whose image has lost the checksum: no shape is new, and no point was dragged."""


@dataclass(frozen=True)
class LabelMeLabels:
    classes: Mapping[str, int]
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        document = _read_document(str(sample.label))
        shapes.check_size(sample, (document.get("imageWidth"), document.get("imageHeight")), frame)
        drawn = []
        for number, shape in enumerate(document["shapes"], 1):
            with shapes.errors_in(f"{sample.label}: shape {number}", " Correct it in LabelMe."):
                drawn.append(shapes.Shape(self._class_of(shape), self._region(shape, frame), number))
        return shapes.paint(drawn, frame)

    def lines(self, sample: Sample) -> Lines:
        lines: Lines = []
        for number, shape in enumerate(_read_document(str(sample.label))["shapes"], 1):
            with shapes.errors_in(f"{sample.label}: shape {number}", " Correct it in LabelMe."):
                lines.append((self._class_of(shape), _points(shape) if _kind(shape) in _LINES else None))
        return lines

    def _class_of(self, shape: dict[str, Any]) -> int:
        return class_names.class_of_label(class_names.as_label(shape.get("label")), self.classes)

    def _region(self, shape: dict[str, Any], frame: Size) -> shapes.Region:
        points = _points(shape)
        match _kind(shape):
            case "line" | "linestrip":
                return shapes.stroke(points, self.width, frame)
            case "point" | "points":
                return shapes.dots(points, self.width, frame)
            case "mask":
                left, top = points.min(axis=0).astype(int).tolist()
                return shapes.patch(_inline_mask(shape.get("mask")), left, top, frame)
            case "rectangle":
                points = shapes.box(points)
            case "circle":
                points = shapes.ellipse(points[0], float(np.linalg.norm(points[1] - points[0])))
        return shapes.polygon(points, frame)


def _kind(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type") or "polygon").strip().lower()


def _points(shape: dict[str, Any]) -> np.ndarray:
    if (kind := _kind(shape)) not in _LEAST_POINTS:
        raise ValueError(f"the type {kind!r}, not one of {', '.join(_LEAST_POINTS)}")
    return shapes.as_points(shape.get("points"), _LEAST_POINTS[kind])


def _inline_mask(text: object) -> np.ndarray:
    try:
        with images.opened("", base64.b64decode(str(text))) as picture:
            return np.asarray(picture if picture.mode == "P" else picture.convert("L")) > 0
    except (LansegError, ValueError):
        raise ValueError("a mask that is not an image in base64") from None


def detect(source: Source) -> bool:
    names = _documents(source)
    return any(_looks_right(source.path(name)) for name in evenly(names, 20))


def read(source: Source) -> Dataset:
    names = _documents(source)
    image_files = [] if source.file else pairing.separate(source.images)[0]
    beside = {label: image for image, label in pairing.pair(image_files, names).items()}
    locator = functools.cache(lambda folder: Locator(source, source.root / folder))
    samples, summaries = [], []
    for name, summary in zip(names, _summaries(source, list(map(source.path, names))), strict=True):
        folder, label = folder_of(name), source.path(name)
        if not summary.is_readable and name not in beside and not _looks_right(label):
            continue  # Some other JSON file.
        # Renaming both files leaves imagePath stale, so the image with the same name comes first.
        image = (
            source.path(beside[name]) if name in beside else locator(folder)(summary.image or f"{Path(name).stem}.jpg")
        )
        is_here = file_version(image) is not None
        sample_name = source.name(image) if is_here else name
        if not is_here and summary.is_inline:
            image = _unpack_image(label) or image
        split = source.split_of_folder(folder) or source.split_of_folder(folder_of(beside.get(name, "")))
        samples.append(Sample(sample_name, image, label, named_split=split))
        summaries.append(summary)
    used = {sample.name for sample in samples}
    source.skip("images with no JSON file", [name for name in image_files if name not in used])
    source.decisions["format"] = 'JSON files have "shapes"'
    return of_samples(source, samples, summaries)


def of_samples(source: Source, samples: Sequence[Sample], summaries: Sequence[_Summary] = ()) -> Dataset:
    summaries = summaries or _summaries(source, [str(sample.label) for sample in samples])
    flagged = [sample.image for sample, summary in zip(samples, summaries, strict=True) if summary.checksum]
    drafted = dict(zip(flagged, read_each(source.root, drafts.drafted_checksum, flagged), strict=True))
    with_state = []
    used: list[tuple[str, str]] = []
    for sample, summary in zip(samples, summaries, strict=True):
        checksum = drafted.get(sample.image)
        is_draft = checksum == summary.checksum if checksum else summary.looks_untouched
        with_state.append(dataclasses.replace(sample, state="draft") if is_draft else sample)
        if (source.config.use_drafts or not is_draft) and not source.exclusions(sample):
            used += summary.shapes
    file = next(class_files(source, NAME_FILES), None)
    labels = file.names if file else sorted(sorted({label for label, _ in used} - {""}), key=str.lower)
    classes, table = class_names.classes_of_labels(source, labels, file.path if file else source.root)
    reader = LabelMeLabels(table, shapes.read_line_width(source))
    has_lines = any(kind not in _AREAS for _, kind in used)
    source.decisions |= {
        "names": f"from {source.use(file.path)}" if file else "from the shapes' labels, in alphabetical order",
        "shapes": "later shapes are on top" + (f", and lines are {reader.width} px wide" if has_lines else ""),
    }
    drawn = ((label, kind in _LINES) for label, kind in used)
    return shapes.shape_dataset(source, "labelme", classes, reader, with_state, labels, drawn, has_lines)


def _documents(source: Source) -> list[str]:
    return [file.name for file in source.documents(".json")] if source.file else source.ending(".json")


def _looks_right(path: str) -> bool:
    head = opening_of(Path(path))
    return any(f'"{key}"' in head for key in ("shapes", "imagePath", "imageData"))


def _read_document(path: str) -> dict[str, Any]:
    document = read_json(Path(path), MAX_DOCUMENT_BYTES)
    found = document.get("shapes") if isinstance(document, dict) else None
    if not isinstance(found, list) or not all(isinstance(shape, dict) for shape in found):
        raise LansegError(f'{path} has no list of "shapes". Save it again from LabelMe.')
    return document


def _summaries(source: Source, paths: list[str]) -> list[_Summary]:
    return [_Summary(*fields) for fields in read_each(source.root, _summarise, paths)]


def _summarise(path: str) -> _Summary:
    try:
        document = _read_document(path)
    except LansegError:  # The check reports it.
        return _Summary()
    written, flags = document["shapes"], document.get("flags")
    labels = [class_names.as_label(shape.get("label")) for shape in written]
    kinds = sorted(set(zip(labels, map(_kind, written), strict=True)))
    summary = _Summary(True, str(document.get("imagePath") or "").strip(), bool(document.get("imageData")), kinds)
    if not (isinstance(flags, dict) and flags.get(drafts.MODEL_LABELLED)):
        return summary
    points = [shape.get("points") for shape in written]
    # Drafts have one decimal, and a mouse gives many.
    is_dragged = bool(re.search(r"\.\d\d", str(points)))
    is_drawn = any(shape.get("description") != drafts.MODEL_LABELLED for shape in written)
    checksum = drafts.checksum(zip(labels, points, strict=True))
    return summary._replace(checksum=checksum, looks_untouched=not (is_dragged or is_drawn))


def _unpack_image(label: str) -> str | None:
    """Write an inline image to the cache, so that it is read like any other."""
    file = cache_folder() / "inline" / f"{digest(label, file_version(label))}.png"
    try:
        if not file.is_file():
            write_whole(file, base64.b64decode(str(_read_document(label).get("imageData")).rpartition("base64,")[2]))
        mark_as_used(file)
    except OSError as error:
        raise LansegError(
            f"Cannot unpack the image in {label} to {file.parent}: {error.strerror}. Set LANSEG_CACHE to a folder "
            "that can be written."
        ) from None
    except (LansegError, ValueError):
        return None
    return str(file)


def format_draft(draft: drafts.Draft) -> str:
    """A draft as LabelMe JSON. LabelMe shows the image's flag as a checkbox, which the user can untick."""
    shapes: list[dict[str, object]] = [
        {
            "label": shape.label,
            "points": shape.points,
            "group_id": None,
            "description": drafts.MODEL_LABELLED,
            "shape_type": "linestrip" if shape.kind == "polyline" else "polygon",
            "flags": {},
        }
        for shape in draft.shapes
    ]
    document = {
        "version": "5.0.1",  # LabelMe's version. Older versions warn if it is missing.
        "flags": {drafts.MODEL_LABELLED: True},
        "shapes": shapes,
        "imagePath": draft.image,
        "imageData": None,
        "imageHeight": draft.size[1],
        "imageWidth": draft.size[0],
    }
    return json.dumps(document, indent=2) + "\n"
