"""LabelMe: a JSON file of polygons and lines for each image, which may be inside it."""

from __future__ import annotations

import base64
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.discovery import pairing
from lanseg.reader.discovery.folder_splits import FolderSplits
from lanseg.reader.discovery.listfile import Locator
from lanseg.reader.discovery.source import Source, folder_of, read_json, some_of
from lanseg.reader.labels import class_names, shapes
from lanseg.reader.memo import digest, file_version, read_each
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder, write_whole
from lanseg.system.text import opening_of

LAYOUT = "a.json for each a.jpg, with polygon, line and linestrip shapes"
DEFAULT_WIDTH = 10
"""Pixels, as LabelMe's own converter draws lines."""

MAX_DOCUMENT_BYTES = 256 << 20

_LEAST_POINTS = {"polygon": 3, "line": 2, "linestrip": 1, "point": 1, "rectangle": 2, "circle": 2}


@dataclass(frozen=True)
class LabelMeLabels:
    names: tuple[str, ...]
    width: int
    merged: tuple[str, ...] = ()

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        document = _read_document(str(sample.label))
        shapes.check_size(sample, (document.get("imageWidth"), document.get("imageHeight")), frame)
        mask = np.zeros(frame[::-1], np.uint8)
        for number, shape in enumerate(document["shapes"], 1):
            try:
                self._draw(mask, shape)
            except ValueError as error:
                raise LansegError(f"{sample.label}: shape {number} has {error}. Correct it in LabelMe.") from None
        return mask

    def _draw(self, mask: np.ndarray, shape: dict[str, Any]) -> None:
        kind = str(shape.get("shape_type") or "polygon").strip().lower()
        if kind not in _LEAST_POINTS:
            raise ValueError(f"the type {kind!r}, not one of {', '.join(_LEAST_POINTS)}")
        value = class_names.class_of_label(_label(shape), self.names, self.merged)
        points = shapes.as_points(shape.get("points"), _LEAST_POINTS[kind])
        if kind == "polygon":
            shapes.fill_polygon(mask, points, value)
        elif kind == "rectangle":
            (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
            shapes.fill_polygon(mask, np.array([[left, top], [right, top], [right, bottom], [left, bottom]]), value)
        elif kind == "circle":
            angles = np.linspace(0, 2 * np.pi, 64)
            rim = np.column_stack([np.cos(angles), np.sin(angles)]) * np.linalg.norm(points[1] - points[0])
            shapes.fill_polygon(mask, points[0] + rim, value)
        else:
            shapes.draw_stroke(mask, points, self.width, value)


def detect(source: Source) -> bool:
    names = _documents(source)
    return any(_looks_right(source.path(name)) for name in names[:: len(names) // 20 + 1])


def read(source: Source) -> Dataset:
    names = _documents(source)
    summaries = dict(zip(names, read_each(source.root, _summary, [source.path(name) for name in names]), strict=True))
    pictures = [] if source.file else pairing.separate(source.images)[0]
    beside = {label: image for image, label in pairing.pair(pictures, names).items()}
    locators: dict[str, Locator] = {}
    samples, labels, splits = [], set[str](), FolderSplits(source)
    for name, summary in summaries.items():
        label, folder = source.path(name), folder_of(name)
        if summary is None and name not in beside and not _looks_right(label):
            continue  # Some other JSON file.
        written, is_inline, found = summary or ("", False, [])
        # Renaming both files leaves imagePath stale, so the image with the same name comes first.
        locate = locators.setdefault(folder, Locator(source, source.root / folder))
        image = source.path(beside[name]) if name in beside else locate(written or f"{Path(name).stem}.jpg")
        is_here = file_version(image) is not None
        sample_name = source.name(image) if is_here else name
        if not is_here and is_inline:
            image = _unpack_image(label) or image
        sample = Sample(sample_name, image, label)
        samples.append((splits(folder) or splits(folder_of(beside.get(name, ""))), sample))
        labels.update(() if source.exclusions(sample) else found)
    classes, merged, decided = _classes(source, labels)
    reader = LabelMeLabels(classes.names, source.config.line_width or DEFAULT_WIDTH, merged)
    notes = [f"Lines are drawn {reader.width} px wide. data.line_width changes that.", *decided, *splits.notes()]
    used = {sample.name for _, sample in samples}
    if bare := [name for name in pictures if name not in used]:
        notes.append(f"Images with no JSON file are left out: {some_of(bare)}.")
    return source.dataset("labelme", classes, reader, samples, notes)


def _documents(source: Source) -> list[str]:
    return [file.name for file in source.documents(".json")] if source.file else source.ending(".json")


def _looks_right(path: str) -> bool:
    head = opening_of(Path(path))
    return any(f'"{key}"' in head for key in ("shapes", "imagePath", "imageData"))


def _classes(source: Source, labels: set[str]) -> tuple[Classes, tuple[str, ...], list[str]]:
    file = source.nearest(class_names.NAME_FILES)
    return class_names.classes_of_labels(
        source.config,
        class_names.read_names(file) if file else sorted(sorted(labels), key=str.lower),
        file or source.root,
    )


def _read_document(path: str) -> dict[str, Any]:
    document = read_json(Path(path), MAX_DOCUMENT_BYTES)
    found = document.get("shapes") if isinstance(document, dict) else None
    if not isinstance(found, list) or not all(isinstance(shape, dict) for shape in found):
        raise LansegError(f'{path} has no list of "shapes". Save it again from LabelMe.')
    return document


def _label(shape: dict[str, Any]) -> str:
    return str(shape.get("label", "")).strip()


def _summary(path: str) -> tuple[str, bool, list[str]] | None:
    """The image's path, whether it is also inline, and the labels."""
    try:
        document = _read_document(path)
    except LansegError:
        return None
    labels = sorted({_label(shape) for shape in document["shapes"]} - {""})
    return str(document.get("imagePath") or "").strip(), bool(document.get("imageData")), labels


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
