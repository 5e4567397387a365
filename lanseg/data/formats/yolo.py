"""ultralytics' layouts: a YAML file of splits and names, and a text file of polygons or a mask for each image."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.listfile import Locator, read_rows
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import SPLIT_WORDS, Source, folder_of, read_yaml, some_of, split_of, stem_of, words_of
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.data.labels.masks import UNKNOWN
from lanseg.data.labels.tables import NAME_FILES, ClassFile, Entry, class_files, names_by_id
from lanseg.data.memo import file_version, read_each
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

LAYOUT = "data.yaml, with images/a.jpg and labels/a.txt of `class x y x y ...` in 0-1, or with masks_dir"
MAX_LABEL_BYTES = 16 << 20

_MARGIN = 0.5
"""How far outside 0–1 a coordinate may be before it is taken to be in pixels."""
_MASK_KEYS = ("masks_dir", "label_mapping")
_IGNORED = ("ignore_label", "ignore", "-1", "", "null", "~")

_Samples = Sequence[tuple[str | None, Sample]]

MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class YoloLabels:
    classes: tuple[int, ...]
    """Our class for each YOLO id."""
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        drawn = []
        for line, fields in _rows(sample.label) if sample.label else ():
            try:
                if not 0 <= (number := _class_id(fields[0])) < len(self.classes):
                    raise ValueError(f"class {fields[0][:20]}, but the names give ids 0 to {len(self.classes) - 1}")
                if len(fields) == 5:
                    raise ValueError("a box, not a polygon (export the labels for segmentation)")
                points = shapes.as_points(fields[1:], least=3)
                if np.abs(points - 0.5).max() > 0.5 + _MARGIN:
                    raise ValueError("coordinates outside 0-1 (divide pixels by the image's size)")
                drawn.append(shapes.Shape(self.classes[number], shapes.outlines([points * frame], self.width, frame)))
            except ValueError as error:
                raise LansegError(f"{sample.label}:{line} has {error}. A line is `class x y x y ...`.") from None
        return shapes.paint(drawn, frame)


def detect(source: Source) -> bool:
    if source.file or not source.images:
        return bool(descriptions(source))
    labels = list(pairing.pair(source.images, _texts(source)).values())
    if (labels or descriptions(source, "|".join(_MASK_KEYS))) and descriptions(source):
        return True
    openings = (opening_of(Path(source.path(label))) for label in labels[:: len(labels) // 50 + 1])
    return any(re.match(r"\s*\d+(\.0*)?[\s,;]+-?[\d.]", opening) for opening in openings)


def read(source: Source) -> Dataset:
    file, description = the_description(source)
    if file and ((root := root_of(source, file, description)) != source.root or source.file):
        source = Source(root, source.config)
    listed: list[tuple[str | None, str, str]] = list(listed_images(source, file, description)) if file else []
    splits = FolderSplits(source)
    if not listed:
        names = pairing.separate(source.images)[0]
        listed = [(splits(folder_of(name)), source.path(name), "") for name in names]
    images = list(dict.fromkeys(source.name(image) for _, image, _ in listed))
    masks_dir = str(description.get("masks_dir", "masks")).strip("./\\") if description.keys() & _MASK_KEYS else None
    labels = _masks(source, images, masks_dir) if masks_dir else pairing.pair(images, _texts(source))
    samples = []
    for split, image, origin in listed:
        name = source.name(image)
        label = source.path(labels[name]) if name in labels else _label_elsewhere(image, masks_dir)
        samples.append((split, Sample(name, image, label, origin=origin)))
    if file and masks_dir:
        why = f"{source.use(file)} describes masks, in {masks_dir}/"
        return mask_dataset(source, "yolo", samples, splits.notes(), stated=_mask_values(file, description), format=why)
    notes = _unpaired(source, [sample.name for _, sample in samples if not sample.label], set(labels.values()))
    why = f"{source.use(file)} describes it" if file else "images have text files of polygons"
    return of_samples(source, samples, notes + splits.notes(), why, (file, description))


def of_samples(
    source: Source,
    samples: _Samples,
    notes: list[str],
    why: str,
    described: tuple[Path | None, dict[str, Any]] | None = None,
) -> Dataset:
    file, description = described or the_description(source)
    labels = [sample.label for _, sample in samples if sample.label]
    if "kpt_shape" in description or _hold_keypoints(labels):
        raise LansegError(
            f"The labels of {file or source.root} are boxes with keypoints, not outlines. Export them as YOLO "
            "segmentation, or as polylines in CVAT's XML or LabelMe's JSON."
        )
    names, origin = _stated_names(source, file, description, labels)
    count = str(description.get("nc", "")).strip()
    if names and count.isdecimal() and int(count) != len(names):
        notes = [f"{file} has nc: {count} but {len(names)} names. The names are used.", *notes]
    declared = class_names.declared_classes(source.config)
    if not names and declared and len(declared) > 2:
        names = list(declared.names[1:])
    elif not names:
        total = int(count) if count.isdecimal() else max(_used_ids(source, labels), default=0) + 1
        names = [f"class_{number}" for number in range(min(total, UNKNOWN))] if total > 1 else ["lane"]
    classes, numbers, decided = _classes(names, origin or source.root, declared)
    reader = YoloLabels(numbers, source.config.line_width or shapes.DEFAULT_WIDTH)
    return drawn_dataset(
        source,
        "yolo",
        classes,
        reader,
        [
            (split, dataclasses.replace(each, state="empty") if _is_empty(each.label) else each)
            for split, each in samples
        ],
        decided + notes,
        labels=names,
        drawn=_drawn(
            source, labels, {at: classes.names[number] for at, number in enumerate(numbers) if number != IGNORE}
        ),
        has_lines=not source.config.line_width
        or any(is_line for _, is_line in _drawn(source, labels, dict(enumerate(names)))),
        format=why,
        names=f"from {source.use(origin)}" if origin else "made up from the ids, since no file names them",
        shapes=f"the smaller is on top, and a polygon with no area is a line {reader.width} px wide",
    )


def _texts(source: Source) -> list[str]:
    return [name for name in source.ending(".txt") if not name.lower().endswith(NAME_FILES)]


def _masks(source: Source, images: list[str], masks_dir: str) -> dict[str, str]:
    """ultralytics puts `masks_dir` in the place of `images`."""
    masks = [name for name in source.images if f"/{masks_dir}/".lower() in f"/{name}".lower()]
    by_path = {mask.rpartition(".")[0]: mask for mask in masks}
    places = {
        image: f"/{masks_dir}/".join(f"/{image}".rsplit("/images/", 1))[1:].rpartition(".")[0] for image in images
    }
    return pairing.pair(images, masks) | {image: by_path[at] for image, at in places.items() if at in by_path}


def _label_elsewhere(image: str, masks_dir: str | None) -> str | None:
    """For a listed image outside the data set's folder."""
    label = f"{os.sep}{masks_dir or 'labels'}{os.sep}".join(image.rsplit(f"{os.sep}images{os.sep}", 1))
    label = label.rpartition(".")[0] + (".png" if masks_dir else ".txt")
    return label if label != image and file_version(label) else None


def _unpaired(source: Source, bare: list[str], used: set[str]) -> list[str]:
    """An image with no label file has no lanes, so one whose label was merely renamed would be learnt wrongly."""
    folders = set(map(folder_of, used))
    spare = [name for name in _texts(source) if folder_of(name) in folders - {""} and name not in used]
    by_words = {tuple(words_of(stem_of(name))): name for name in bare}
    for label in spare if bare else ():
        words = tuple(words_of(stem_of(label)))
        ends = (part for cut in range(1, len(words) + 1) for part in (words[:cut], words[-cut:]))
        image = next(filter(None, map(by_words.get, ends)), None)
        if image and stem_of(image) != stem_of(label):
            raise LansegError(
                f"{source.path(label)} has no image, and {image} has no label. If they belong together, give them one "
                "name, or say how the names differ in data.images and data.labels. If not, remove that label."
            )
    return source.leave_out("label files that no image uses", spare)


def _stated_names(
    source: Source, file: Path | None, description: dict[str, Any], labels: Sequence[str]
) -> tuple[list[str], Path | None]:
    if names := _names(description.get("names", []), file):
        return names, file
    for found in class_files(source, NAME_FILES):
        # Numbers before the names are the ids, unless the labels show that they only count the lines.
        if all(entry.value is not None and entry.value < UNKNOWN for entry in found.entries):
            by_id = names_by_id(found)
            if by_id and _used_ids(source, labels) <= by_id.keys():
                return [by_id.get(number, "background") for number in range(max(by_id) + 1)], found.path
        return [entry.name for entry in sorted(found.entries, key=lambda entry: entry.value or 0)], found.path
    return [], None


def _classes(names: list[str], origin: Path, declared: Classes | None) -> tuple[Classes, tuple[int, ...], list[str]]:
    foreground = [name for name in names if not class_names.is_background(name) and not class_names.is_ignore(name)]
    classes = class_names.make_classes(["background", *foreground], origin)
    new, notes = class_names.renumbering(classes.names, declared or classes)
    if declared and len(new) < len(classes):
        raise LansegError(
            f"data.classes has {len(declared)} names. Give 2 to merge all markings, or one for each of: "
            f"{', '.join(classes.names)}."
        )
    number_of = dict(zip(classes.names, new, strict=True))
    numbers = tuple(IGNORE if class_names.is_ignore(name) else number_of.get(name, 0) for name in names)
    return declared or classes, numbers, notes


def _mask_values(file: Path, description: dict[str, Any]) -> ClassFile | None:
    """`label_mapping` turns a mask's values into ids. Those that it does not list are ids already."""
    names = dict(enumerate(_names(description.get("names", []), file)))
    mapping = description.get("label_mapping", {})
    try:
        ids = {int(value): int(IGNORE if to in _IGNORED else to) for value, to in mapping.items()}
        values = names | {value: (names | {IGNORE: "ignore"})[to] for value, to in ids.items() if 0 <= value <= IGNORE}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise LansegError(f"{file}: label_mapping must map mask values to ids of names, or to ignore_label.") from None
    # The classes keep the order of their ids, whatever the order of their values.
    ordered = sorted(values, key=lambda value: ids.get(value, value))
    return ClassFile(file, [Entry(str(file), values[value], value) for value in ordered], bool(ids)) if names else None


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


def _used_ids(source: Source, labels: Sequence[str]) -> set[int]:
    return {number for ids in read_each(source.root, _ids, labels) for number in ids if 0 <= number < UNKNOWN - 1}


def _ids(path: str) -> list[int]:
    try:
        return list({_class_id(fields[0]) for _, fields in _rows(path)})
    except LansegError:
        return []


def _is_empty(label: str | None) -> bool:
    version = file_version(label)
    return label is None or (version is not None and version[0] < len("0 0 0 0 0"))


def _drawn(source: Source, labels: Sequence[str], names: dict[int, str]) -> Iterator[tuple[str, bool]]:
    for kinds in read_each(source.root, _ids_and_lines, labels):
        yield from ((names[number], is_line) for number, is_line in kinds if number in names)


def _ids_and_lines(path: str) -> list[tuple[int, bool]]:
    try:
        return list(
            {
                (_class_id(row[0]), bool(shapes.has_no_area(shapes.as_points(row[1:], least=3))))
                for _, row in _rows(path)
            }
        )
    except (LansegError, ValueError):  # The check reports it.
        return []


def _hold_keypoints(labels: Sequence[str]) -> bool:
    rows = []
    for path in labels[:: len(labels) // 20 + 1]:
        with contextlib.suppress(LansegError, ValueError):
            rows += [np.array(fields[1:], float) for _, fields in _rows(path)]
    return sum(map(_is_boxed, rows)) > len(rows) / 2


def _is_boxed(row: np.ndarray) -> bool:
    """Whether it is a box's centre and size, and then points that just fill the box, or that each have a visibility."""
    centre, size, rest = row[:2], row[2:4], row[4:]
    has_flags = len(rest) > 3 and len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1, 2)).all()
    if has_flags:
        points = rest.reshape(-1, 3)[rest[2::3] > 0, :2]
    else:
        points = rest.reshape(-1, 2) if len(rest) % 2 == 0 else rest[:0]
    if len(points) < 2 or not size.all():
        return False
    gaps = np.array([points.min(axis=0) - centre + size / 2, centre + size / 2 - points.max(axis=0)])
    return bool(gaps.min() > -0.005 and (has_flags or (gaps.max(axis=0) < 0.005).any()))


def descriptions(source: Source, keys: str = "names|nc") -> list[Path]:
    """The YAML files that have one of these keys."""
    key = re.compile(rf"""(^|[{{,])\s*["']?({keys})["']?\s*:""", re.IGNORECASE | re.MULTILINE)
    return [file for file in source.documents(".yaml", ".yml") if key.search(opening_of(file))]


def the_description(source: Source) -> tuple[Path | None, dict[str, Any]]:
    files = descriptions(source)
    if len(files) > 1 and len(usual := [file for file in files if file.stem.lower() in ("data", "dataset")]) == 1:
        files = usual
    if len(files) > 1:
        raise LansegError(
            f"{source.root} has {some_of([source.name(file) for file in files])}. Give one as the data path."
        )
    if not files:
        return None, {}
    if not isinstance(tree := read_yaml(files[0], MAX_BYTES), dict):
        raise LansegError(f"{files[0]} must have the keys train, val and names.")
    given = {key.strip().lower(): value for key, value in tree.items() if value not in ("", "null", "~", "None")}
    return files[0], given


def root_of(source: Source, file: Path, description: dict[str, Any]) -> Path:
    """`path` is often another machine's, so it counts only if the images are not beside the file."""
    path, entries = description.get("path"), _entries(file, description.get("train", []))
    if isinstance(path, str) and entries and not (file.parent / entries[0]).exists():
        # ultralytics takes a relative path from the working folder, or from its folder of data sets.
        for base in (file.parent, file.parent / "datasets", file.parent.parent):
            if ((elsewhere := base / Path(path.replace("\\", "/")).expanduser()) / entries[0]).exists():
                is_copy = not elsewhere.resolve().is_relative_to(source.root.resolve()) and not source.file
                return source.root if is_copy and source.images else elsewhere.resolve()
    if not source.file:
        return source.root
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
            # An archive may have been unpacked into a folder of its own name.
            children += [inner for child in children if _is_doubled(child) for inner in sorted(child.iterdir())]
            place = next((child for child in children if plain(child.name) == plain(part)), None)
        if place and split_of("/".join(parts[start:][-2:])) == named:
            return place
    return None


def _is_doubled(folder: Path) -> bool:
    return folder.name == folder.parent.name and folder.is_dir()


def listed_images(source: Source, file: Path, description: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """(split, image, origin) for the splits that the YAML file names."""
    for key, split in SPLIT_WORDS.items():
        for entry in _entries(file, description.get(key, [])):
            inside = file.parent.is_relative_to(source.root)
            place = (inside and _find(file.parent, entry)) or _find(source.root, entry)
            if place is None and split != "test":  # Exporters name a test folder whether or not they wrote one.
                raise LansegError(f"{file} gives {key}: {entry}, which is not in {source.root}. Correct that path.")
            if place and place.is_file():
                source.use(place)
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
