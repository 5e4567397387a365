"""LabelMe: a JSON file of polygons and lines for each image, which may be inside it."""

from __future__ import annotations

import base64
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.folder_splits import FolderSplits
from lanseg.data.discovery.listfile import Locator
from lanseg.data.discovery.source import Source, folder_of, read_json
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.class_files import NAME_FILES, class_files
from lanseg.data.labels.drawn import drawn_dataset, line_width
from lanseg.data.memo import digest, file_version, read_each
from lanseg.media import images
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder, write_whole
from lanseg.system.text import opening_of

LAYOUT = "a.json for each a.jpg, with polygon, line and linestrip shapes"
MAX_DOCUMENT_BYTES = 256 << 20

# `rotation` and `quadrilateral` are X-AnyLabeling's.
_AREAS = {
    "polygon": 3,
    "rectangle": 2,
    "oriented_rectangle": 4,
    "rotation": 4,
    "quadrilateral": 4,
    "circle": 2,
    "mask": 2,
}
_LINES = {"line": 2, "linestrip": 1}
_LEAST_POINTS = {**_AREAS, **_LINES, "point": 1, "points": 1}

_Summary = tuple[str, bool, list[str], bool]
"""The image's path, whether it is also inline, the labels, and whether any shape needs a width."""


@dataclass(frozen=True)
class LabelMeLabels:
    names: tuple[str, ...]
    width: int
    merged: tuple[str, ...] = ()

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        document = _read_document(str(sample.label))
        shapes.check_size(sample, (document.get("imageWidth"), document.get("imageHeight")), frame)
        drawn = []
        for number, shape in enumerate(document["shapes"], 1):
            with _blaming(sample, number):
                drawn.append(shapes.Shape(self._class_of(shape), self._region(shape, frame), number))
        return shapes.paint(drawn, frame)

    def lines(self, sample: Sample) -> Lines:
        lines: Lines = []
        for number, shape in enumerate(_read_document(str(sample.label))["shapes"], 1):
            with _blaming(sample, number):
                lines.append((self._class_of(shape), _points(shape) if _kind(shape) in _LINES else None))
        return lines

    def _class_of(self, shape: dict[str, Any]) -> int:
        return class_names.class_of_label(_label(shape), self.names, self.merged)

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


@contextlib.contextmanager
def _blaming(sample: Sample, number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LansegError(f"{sample.label}: shape {number} has {error}. Correct it in LabelMe.") from None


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
        raise ValueError("a mask that is not a picture in base64") from None


def detect(source: Source) -> bool:
    names = _documents(source)
    return any(_looks_right(source.path(name)) for name in names[:: len(names) // 20 + 1])


def read(source: Source) -> Dataset:
    names = _documents(source)
    summaries = dict(zip(names, read_each(source.root, _summarise, [source.path(name) for name in names]), strict=True))
    pictures = [] if source.file else pairing.separate(source.images)[0]
    beside = {label: image for image, label in pairing.pair(pictures, names).items()}
    locators: dict[str, Locator] = {}
    samples, splits = [], FolderSplits(source)
    for name, summary in summaries.items():
        label, folder = source.path(name), folder_of(name)
        if summary is None and name not in beside and not _looks_right(label):
            continue  # Some other JSON file.
        written, is_inline, *_ = summary or ("", False)
        # Renaming both files leaves imagePath stale, so the image with the same name comes first.
        locate = locators.setdefault(folder, Locator(source, source.root / folder))
        image = source.path(beside[name]) if name in beside else locate(written or f"{Path(name).stem}.jpg")
        is_here = file_version(image) is not None
        sample_name = source.name(image) if is_here else name
        if not is_here and is_inline:
            image = _unpack_image(label) or image
        samples.append((splits(folder) or splits(folder_of(beside.get(name, ""))), Sample(sample_name, image, label)))
    used = {sample.name for _, sample in samples}
    bare = source.leave_out("images with no JSON file", [name for name in pictures if name not in used])
    found = [summaries[source.name(str(each.label))] for _, each in samples if not source.exclusions(each)]
    return of_samples(source, samples, splits.notes() + bare, 'JSON files have "shapes"', found)


def of_samples(
    source: Source,
    samples: Sequence[tuple[str | None, Sample]],
    notes: list[str],
    why: str,
    summaries: Sequence[_Summary | None] | None = None,
) -> Dataset:
    if summaries is None:
        paths = [str(sample.label) for _, sample in samples if not source.exclusions(sample)]
        summaries = read_each(source.root, _summarise, paths)
    labels = sorted({label for summary in summaries if summary for label in summary[2]})
    labels.sort(key=str.lower)
    names, origin = "from the shapes' labels, in alphabetical order", source.root
    if file := next(class_files(source, NAME_FILES), None):
        labels = [entry.name for entry in sorted(file.entries, key=lambda entry: entry.value or 0)]
        names, origin = f"from {source.use(file.path)}", file.path
    classes, merged, decided = class_names.classes_of_labels(source.config, labels, origin)
    reader = LabelMeLabels(classes.names, line_width(source), merged)
    has_lines = any(summary[3] for summary in summaries if summary)
    return drawn_dataset(
        source,
        "labelme",
        classes,
        reader,
        samples,
        decided + notes,
        labels=labels,
        has_lines=has_lines,
        format=why,
        names=names,
        shapes="the later is on top" + (f", and lines are {reader.width} px wide" if has_lines else ""),
    )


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


def _label(shape: dict[str, Any]) -> str:
    return str(shape.get("label", "")).strip()


def _summarise(path: str) -> _Summary | None:
    try:
        document = _read_document(path)
    except LansegError:
        return None
    labels = sorted({_label(shape) for shape in document["shapes"]} - {""})
    has_lines = any(_kind(shape) not in _AREAS for shape in document["shapes"])
    return str(document.get("imagePath") or "").strip(), bool(document.get("imageData")), labels, has_lines


def _unpack_image(label: str) -> str | None:
    """Write an inline image to the cache, so that it is read like any other."""
    name = f"{digest(label, file_version(label))}.png"
    for folder in (cache_folder() / "inline", Path(tempfile.gettempdir()) / f"lanseg-inline-{digest(Path.home())[:8]}"):
        try:
            if not (folder / name).is_file():
                data = str(_read_document(label).get("imageData")).rpartition("base64,")[2]
                write_whole(folder / name, base64.b64decode(data))
            return str(folder / name)
        except OSError:
            continue
        except (LansegError, ValueError):
            break
    return None
