"""YOLO-seg: a text file of polygons for each image, and a YAML file of splits and names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.discovery import pairing
from lanseg.reader.discovery.folder_splits import FolderSplits
from lanseg.reader.discovery.listfile import Locator, read_rows
from lanseg.reader.discovery.source import SPLIT_WORDS, Source, folder_of, some_of, split_of
from lanseg.reader.labels import class_names, shapes
from lanseg.reader.labels.masks import UNKNOWN
from lanseg.reader.memo import file_version, read_each
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

LAYOUT = "data.yaml, with images/a.jpg and labels/a.txt of `class x y x y ...` in 0-1"
MAX_LABEL_BYTES = 16 << 20

_MARGIN = 0.5
"""How far outside 0–1 a coordinate may be before it is taken to be in pixels."""


@dataclass(frozen=True)
class YoloLabels:
    classes: tuple[int, ...]
    """Our class for each YOLO id."""

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        mask = np.zeros(frame[::-1], np.uint8)
        for line, fields in _rows(sample.label) if sample.label else ():
            try:
                if not 0 <= (number := _class_id(fields[0])) < len(self.classes):
                    raise ValueError(f"class {fields[0][:20]}, but the names give ids 0 to {len(self.classes) - 1}")
                if len(fields) == 5:
                    raise ValueError("a box, not a polygon (export the labels for segmentation)")
                points = shapes.as_points(fields[1:], least=3)
                if np.abs(points - 0.5).max() > 0.5 + _MARGIN:
                    raise ValueError("coordinates outside 0-1 (divide pixels by the image's size)")
                shapes.fill_polygon(mask, points * frame, self.classes[number])
            except ValueError as error:
                raise LansegError(f"{sample.label}:{line} has {error}. A line is `class x y x y ...`.") from None
        return mask


def detect(source: Source) -> bool:
    if source.file:
        return bool(_descriptions(source))
    labels = _labels(source, source.images).values()
    heads = (opening_of(Path(source.path(label))) for label in list(labels)[:: len(labels) // 50 + 1])
    return bool(labels and _descriptions(source)) or any(
        re.match(r"\s*\d+(\.0*)?[\s,;]+-?[\d.]", head) for head in heads
    )


def read(source: Source) -> Dataset:
    files = _descriptions(source)
    if len(files) > 1 and len(usual := [file for file in files if file.stem.lower() in ("data", "dataset")]) == 1:
        files = usual
    if len(files) > 1:
        raise LansegError(
            f"{source.root} has {some_of([source.name(file) for file in files])}. Give one as the data path."
        )
    description = _read_description(files[0]) if files else {}
    if source.file:
        source = Source(_root(source.file, description), source.config)
    listed = list(_listed_images(source, files[0], description)) if files else []
    splits = FolderSplits(source)
    if not listed:
        names = pairing.separate(source.images)[0]
        listed = [(splits(folder_of(name)) or "train", source.path(name), "") for name in names]
    labels = _labels(source, list(dict.fromkeys(source.name(image) for _, image, _ in listed)))
    samples = []
    for split, image, origin in listed:
        name = source.name(image)
        label = source.path(labels[name]) if name in labels else _label_elsewhere(image)
        samples.append((split, Sample(name, image, label, origin=origin)))
    classes, numbers, notes = _classes(source, description, files, [each.label for _, each in samples if each.label])
    if bare := [sample.name for _, sample in samples if not sample.label]:
        notes.append(f"Images with no label file count as having no lanes: {some_of(bare)}.")
    return source.dataset("yolo", classes, YoloLabels(numbers), samples, notes + splits.notes())


def _descriptions(source: Source) -> list[Path]:
    key = re.compile(r"""(^|[{,])\s*["']?(names|nc)["']?\s*:""", re.IGNORECASE | re.MULTILINE)
    return [file for file in source.documents(".yaml", ".yml") if key.search(opening_of(file))]


def _labels(source: Source, images: list[str]) -> dict[str, str]:
    texts = [name for name in source.ending(".txt") if not name.lower().endswith(class_names.NAME_FILES)]
    return pairing.pair(images, texts) if texts else {}


def _label_elsewhere(image: str) -> str | None:
    """For a listed image outside the data set's folder."""
    label = f"{os.sep}labels{os.sep}".join(image.rsplit(f"{os.sep}images{os.sep}", 1)).rpartition(".")[0] + ".txt"
    return label if file_version(label) else None


def _read_description(file: Path) -> dict[str, Any]:
    try:
        # The base loader leaves every value as text, so that a class may be called `no` or `010`.
        tree = yaml.load(read_text(file, class_names.MAX_TABLE_BYTES).expandtabs(4), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LansegError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(tree, dict):
        raise LansegError(f"{file} must have the keys train, val and names.")
    return {key.strip().lower(): value for key, value in tree.items() if value not in ("", "null", "~", "None")}


def _root(file: Path, description: dict[str, Any]) -> Path:
    """`path` is often another machine's, so it counts only if the images are not beside the file."""
    path, entries = description.get("path"), _entries(file, description.get("train", []))
    if isinstance(path, str) and entries and not (file.parent / entries[0]).exists():
        elsewhere = file.parent / Path(path.replace("\\", "/")).expanduser()
        if (elsewhere / entries[0]).exists():
            return elsewhere.resolve()
    if entries and (target := (file.parent / entries[0]).resolve()).exists() and not _find(file.parent, entries[0]):
        return next(
            folder for folder in target.parents if pairing.role_of(folder.name) is None and not split_of(folder.name)
        )
    return file.parent


def _entries(file: Path, value: Any) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise LansegError(f"{file}: a split is a folder, a list file, or a list of those.")
    return [entry.strip().replace("\\", "/") for entry in entries]


def _find(folder: Path, entry: str) -> Path | None:
    """The longest tail of the entry that is in this folder, in any letter case, and with `valid` for `val`."""

    def plain(name: str) -> str:
        return SPLIT_WORDS.get(name.lower(), name.lower())

    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    named = split_of("/".join(parts[-2:]))
    for start in range(len(parts) or 1):
        place: Path | None = folder
        for part in parts[start:]:
            children = sorted(place.iterdir(), key=lambda child: child.name != part) if place and place.is_dir() else []
            place = next((child for child in children if plain(child.name) == plain(part)), None)
        if place and split_of("/".join(parts[start:][-2:])) == named:
            return place
    return None


def _listed_images(source: Source, file: Path, description: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """(split, image, origin) for the splits that the YAML file names."""
    for key, split in SPLIT_WORDS.items():
        for entry in _entries(file, description.get(key, [])):
            inside = file.parent.is_relative_to(source.root)
            place = (inside and _find(file.parent, entry)) or _find(source.root, entry)
            if place is None and split != "test":  # Exporters name a test folder whether or not they wrote one.
                raise LansegError(f"{file} gives {key}: {entry}, which is not in {source.root}. Correct that path.")
            if place and place.is_file():
                locate = Locator(source, place.parent)
                yield from ((split, locate(row.image), f"{place}:{row.line}") for row in read_rows(place))
            elif place:
                start = "" if place == source.root else f"{source.name(place)}/"
                below = [name.removeprefix(start) for name in source.images if name.startswith(start)]
                yield from (
                    (split, source.path(start + name), "")
                    for name in below
                    if pairing.role_of(folder_of(name)) != "mask"
                )


def _classes(
    source: Source, description: dict[str, Any], files: list[Path], labels: list[str]
) -> tuple[Classes, tuple[int, ...], list[str]]:
    declared = class_names.declared_classes(source.config)
    origin: Path | None = files[0] if files else None
    names, count = _names(description.get("names", []), origin), str(description.get("nc", "")).strip()
    if not names and (origin := source.nearest(class_names.NAME_FILES)):
        names = class_names.read_names(origin)
    if not names and declared and len(declared) > 2:
        return declared, tuple(range(1, len(declared))), []
    if not names:
        total = int(count) if count.isdecimal() else max(read_each(source.root, _last_id, labels), default=0) + 1
        names = [f"class_{number}" for number in range(min(total, UNKNOWN))] if total > 1 else ["lane"]
    foreground = [name for name in names if not class_names.is_background(name)]
    classes = class_names.make_classes(["background", *foreground], origin or source.root)
    notes = []
    if count.isdecimal() and int(count) != len(names):
        notes.append(f"{files[0]} has nc: {count} but {len(names)} names. The names are used.")
    numbers = [classes.names.index(name) if name in foreground else 0 for name in names]
    if not declared:
        return classes, tuple(numbers), notes
    new, decided = class_names.renumbering(classes.names, declared)
    if len(new) < len(classes):
        raise LansegError(
            f"data.classes has {len(declared)} names. Give 2 to merge all markings, or one for each of: "
            f"{', '.join(classes.names)}."
        )
    return declared, tuple(new[number] for number in numbers), notes + decided


def _names(value: Any, file: Path | None) -> list[str]:
    if isinstance(value, dict) and all(key.isdecimal() and len(key) < 4 for key in value):
        by_id = {int(key): name for key, name in value.items()}
        value = [by_id.get(number, f"class_{number}") for number in range(max(by_id, default=-1) + 1)]
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise LansegError(f"{file}: names must be a list, such as [lane], or a map, such as {{0: lane}}.")
    return [name.strip() for name in names]


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(Path(path), MAX_LABEL_BYTES).split("\n"), 1):
        line = line.partition("#")[0].strip("\x1a")
        # A comma between numbers separates them, unless the file has no decimal point for it to be told from.
        is_decimal = "." not in line and re.search(r"\d,\d+[\s;]", line)
        if fields := line.replace(",", "." if is_decimal else " ").replace(";", " ").split():
            yield number, fields


def _class_id(text: str) -> int:
    return int(match[1]) if (match := re.fullmatch(r"(\d{1,9})(\.0*(e\+00)?)?", text)) else -1


def _last_id(path: str) -> int:
    try:
        return max((number for _, fields in _rows(path) if (number := _class_id(fields[0])) < UNKNOWN - 1), default=0)
    except LansegError:
        return 0
