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
from lanseg.data.dataset import Dataset, Sample, evenly
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import SPLIT_WORDS, folder_of, split_of, stem_of, words_of
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import file_version, read_each
from lanseg.data.formats.lists import listed_samples
from lanseg.data.labels import class_names, shapes
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.data.labels.masks import UNKNOWN
from lanseg.data.labels.tables import MAX_TABLE_BYTES, NAME_FILES, ClassFile, Entry, class_files, names_by_id
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.text import opening_of, read_yaml, text_rows

LAYOUT = "data.yaml, with images/a.jpg and labels/a.txt of `class x y x y ...` in 0-1, or with masks_dir"
MAX_LABEL_BYTES = 16 << 20

_MARGIN = 0.5
"""How far outside 0–1 a coordinate may be before it is taken to be in pixels."""
_MASK_KEYS = ("masks_dir", "label_mapping")
_IGNORED = ("ignore_label", "ignore", "-1", "", "null", "~")


@dataclass(frozen=True)
class YoloLabels:
    classes: tuple[int, ...]
    """Our class for each YOLO id."""
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        drawn = []
        for line, fields in _rows(sample.label) if sample.label else ():
            with shapes.errors_in(f"{sample.label}:{line}", " A line is `class x y x y ...`."):
                if not 0 <= (number := _class_id(fields[0])) < len(self.classes):
                    raise ValueError(f"class {fields[0][:20]}, but the names give ids 0 to {len(self.classes) - 1}")
                if len(fields) == 5:
                    raise ValueError("a box, not a polygon (export the labels for segmentation)")
                points = shapes.as_points(fields[1:], least=3)
                if np.abs(points - 0.5).max() > 0.5 + _MARGIN:
                    raise ValueError("coordinates outside 0-1 (divide pixels by the image's size)")
                drawn.append(shapes.Shape(self.classes[number], shapes.outlines([points * frame], self.width, frame)))
        return shapes.paint(drawn, frame)


def detect(source: Source) -> bool:
    if source.file or not source.images:
        return bool(_yaml_files(source))
    labels = list(pairing.pair(source.images, _texts(source)).values())
    if (labels or _yaml_files(source, "|".join(_MASK_KEYS))) and _yaml_files(source):
        return True
    openings = (opening_of(Path(source.path(label))) for label in evenly(labels, 50))
    return any(re.match(r"\s*\d+(\.0*)?[\s,;]+-?[\d.]", opening) for opening in openings)


def read(source: Source) -> Dataset:
    file, description = _description(source)
    if file and ((root := _root_of(source, file, description)) != source.root or source.file):
        source = Source(root, source.config)
    images = list(_listed_images(source, file, description)) if file else []
    images = images or [
        Sample(name, source.path(name), named_split=source.split_of_folder(folder_of(name)))
        for name in pairing.separate(source.images)[0]
    ]
    source.decisions["format"] = f"{source.use(file)} describes it" if file else "images have text files of polygons"
    if file and description.keys() & _MASK_KEYS:
        folder = str(description.get("masks_dir", "masks")).strip("./\\")
        masks = [name for name in source.images if f"/{folder}/".lower() in f"/{name}".lower()]
        samples = _with_labels(source, images, masks, folder, ".png")
        return mask_dataset(source, "yolo", samples, _mask_values(file, description))
    samples = _with_labels(source, images, _texts(source), "labels", ".txt")
    _refuse_renamed_labels(source, samples)
    return of_samples(source, samples, (file, description))


def of_samples(
    source: Source, samples: Sequence[Sample], described: tuple[Path | None, dict[str, Any]] | None = None
) -> Dataset:
    file, description = described or _description(source)
    labels = [sample.label for sample in samples if sample.label]
    if "kpt_shape" in description or _hold_keypoints(labels):
        raise LansegError(
            f"The labels of {file or source.root} are boxes with keypoints, not outlines. Export them as YOLO "
            "segmentation, or as polylines in CVAT's XML or LabelMe's JSON."
        )
    names, origin = _class_names(source, file, description, labels)
    count = str(description.get("nc", "")).strip()
    if names and count.isdecimal() and int(count) != len(names):
        source.notes.append(f"{file} has nc: {count} but {len(names)} names. The names are used.")
    declared = class_names.declared_classes(source.config)
    if not names and declared and len(declared) > 2:
        names = list(declared.names[1:])
    elif not names:
        total = int(count) if count.isdecimal() else max(_used_ids(source, labels), default=0) + 1
        names = [f"class_{number}" for number in range(min(total, UNKNOWN))] if total > 1 else ["lane"]
    classes, numbers = _classes(source, names, origin or source.root, declared)
    reader = YoloLabels(numbers, source.config.line_width or shapes.DEFAULT_WIDTH)
    source.decisions |= {
        "names": f"from {source.use(origin)}" if origin else "generated from the ids, since no file names them",
        "shapes": f"smaller shapes are on top, and a polygon with no area is a line {reader.width} px wide",
    }
    samples = [dataclasses.replace(each, state="empty") if _is_empty(each.label) else each for each in samples]
    by_id = {at: classes.names[number] for at, number in enumerate(numbers) if number != IGNORE}
    drawn = ((by_id[at], is_line) for at, is_line in _drawn(source, labels) if at in by_id)
    has_lines = not source.config.line_width or any(is_line for _, is_line in _drawn(source, labels))
    return shapes.shape_dataset(source, "yolo", classes, reader, samples, names, drawn, has_lines)


def _texts(source: Source) -> list[str]:
    return [name for name in source.ending(".txt") if not name.lower().endswith(NAME_FILES)]


def _with_labels(source: Source, images: list[Sample], labels: list[str], folder: str, suffix: str) -> list[Sample]:
    """Find each image's label: by replacing `images` with `folder` in its path, as ultralytics does, or by name."""
    pairs = pairing.pair(list(dict.fromkeys(each.name for each in images)), labels)

    def label_of(sample: Sample) -> str | None:
        usual = f"{os.sep}{folder}{os.sep}".join(sample.image.rsplit(f"{os.sep}images{os.sep}", 1))
        usual = usual.rpartition(".")[0] + suffix
        if usual != sample.image and file_version(usual):
            return usual
        return source.path(pairs[sample.name]) if sample.name in pairs else None

    return [dataclasses.replace(each, label=label_of(each)) for each in images]


def _refuse_renamed_labels(source: Source, samples: Sequence[Sample]) -> None:
    """Raise if a label seems to be misnamed, since its image would silently count as having no lanes."""
    used = {source.name(sample.label) for sample in samples if sample.label}
    folders = set(map(folder_of, used)) - {""}
    unused = [name for name in _texts(source) if folder_of(name) in folders and name not in used]
    by_words = {tuple(words_of(stem_of(each.name))): each.name for each in samples if not each.label}
    for label in unused if by_words else ():
        words = tuple(words_of(stem_of(label)))
        ends = (part for cut in range(1, len(words) + 1) for part in (words[:cut], words[-cut:]))
        image = next(filter(None, map(by_words.get, ends)), None)
        if image and stem_of(image) != stem_of(label):
            raise LansegError(
                f"{source.path(label)} has no image, and {image} has no label. If they belong together, give them one "
                "name, or say how the names differ in data.images and data.labels. If not, remove that label."
            )
    source.skip("label files that no image uses", unused)


def _class_names(
    source: Source, file: Path | None, description: dict[str, Any], labels: Sequence[str]
) -> tuple[list[str], Path | None]:
    if names := _names(description.get("names", []), file):
        return names, file
    for found in class_files(source, NAME_FILES):
        # Numbers before the names are class ids, unless the labels show that they are line numbers.
        if all(entry.value is not None and entry.value < UNKNOWN for entry in found.entries):
            by_id = names_by_id(found)
            if by_id and _used_ids(source, labels) <= by_id.keys():
                return [by_id.get(number, "background") for number in range(max(by_id) + 1)], found.path
        return found.names, found.path
    return [], None


def _classes(
    source: Source, names: list[str], origin: Path, declared: Classes | None
) -> tuple[Classes, tuple[int, ...]]:
    """The classes, and the class of each YOLO id."""
    foreground = [name for name in names if not class_names.is_background(name) and not class_names.is_ignore(name)]
    own = class_names.make_classes(["background", *foreground], origin)
    numbers = class_names.renumbering(source, own.names, declared or own)
    if declared and len(numbers) < len(own):
        raise class_names.wrong_count(declared, own)
    by_name = dict(zip(own.names, numbers, strict=True))
    return declared or own, tuple(IGNORE if class_names.is_ignore(name) else by_name.get(name, 0) for name in names)


def _mask_values(file: Path, description: dict[str, Any]) -> ClassFile | None:
    """The class table from `label_mapping`, which maps mask values to ids. Values that it omits are ids already."""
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
    for number, line in text_rows(Path(path), MAX_LABEL_BYTES):
        line = line.partition("#")[0]
        # A comma separates numbers, unless the line has no decimal point and uses decimal commas.
        is_decimal = "." not in line and re.search(r"\d,\d+[\s;]", line)
        if fields := line.replace(",", "." if is_decimal else " ").replace(";", " ").split():
            yield number, fields


def _class_id(text: str) -> int:
    return int(match[1]) if (match := re.fullmatch(r"(\d{1,9})(\.0*(e\+00)?)?", text)) else -1


def _used_ids(source: Source, labels: Sequence[str]) -> set[int]:
    return {number for number, _ in _drawn(source, labels) if 0 <= number < UNKNOWN - 1}


def _is_empty(label: str | None) -> bool:
    version = file_version(label)
    return label is None or (version is not None and version[0] < len("0 0 0 0 0"))


def _drawn(source: Source, labels: Sequence[str]) -> Iterator[tuple[int, bool]]:
    """For each file, the ids that it has, and whether they are drawn as lines."""
    for kinds in read_each(source.root, _ids_and_lines, labels):
        yield from kinds


def _ids_and_lines(path: str) -> list[tuple[int, bool]]:
    found = set()
    with contextlib.suppress(LansegError, ValueError):  # The check reports it.
        for _, row in _rows(path):
            found.add((_class_id(row[0]), bool(shapes.has_no_area(shapes.as_points(row[1:], least=1)))))
    return list(found)


def _hold_keypoints(labels: Sequence[str]) -> bool:
    rows = []
    for path in evenly(labels, 20):
        with contextlib.suppress(LansegError, ValueError):
            rows += [np.array(fields[1:], float) for _, fields in _rows(path)]
    return sum(map(_is_boxed, rows)) > len(rows) / 2


def _is_boxed(row: np.ndarray) -> bool:
    """Whether a row is a pose label: a box, and then points that just fill it or that have visibility flags."""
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


def _yaml_files(source: Source, keys: str = "names|nc") -> list[Path]:
    """The YAML files that have one of these keys."""
    key = re.compile(rf"""(^|[{{,])\s*["']?({keys})["']?\s*:""", re.IGNORECASE | re.MULTILINE)
    return [file for file in source.documents(".yaml", ".yml") if key.search(opening_of(file))]


def _description(source: Source) -> tuple[Path | None, dict[str, Any]]:
    files = _yaml_files(source)
    if len(files) > 1 and len(usual := [file for file in files if file.stem.lower() in ("data", "dataset")]) == 1:
        files = usual
    if len(files) > 1:
        raise LansegError(
            f"{source.root} has {some_of([source.name(file) for file in files])}. Give one as the data path."
        )
    if not files:
        return None, {}
    if not isinstance(tree := read_yaml(files[0], MAX_TABLE_BYTES), dict):
        raise LansegError(f"{files[0]} must have the keys train, val and names.")
    given = {key.strip().lower(): value for key, value in tree.items() if value not in ("", "null", "~", "None")}
    return files[0], given


def _root_of(source: Source, file: Path, description: dict[str, Any]) -> Path:
    """The data set's root. The YAML's `path` is often another machine's, so images beside the file come first."""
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
    """Resolve the longest suffix of `entry` that exists in `folder`, in any letter case, and with `valid` for `val`."""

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


def _listed_images(source: Source, file: Path, description: dict[str, Any]) -> Iterator[Sample]:
    """The samples of the splits in the YAML file, without their labels."""
    for key, split in SPLIT_WORDS.items():
        for entry in _entries(file, description.get(key, [])):
            inside = file.parent.is_relative_to(source.root)
            place = (inside and _find(file.parent, entry)) or _find(source.root, entry)
            if place is None and split != "test":  # Exporters name a test folder whether or not they wrote one.
                raise LansegError(f"{file} gives {key}: {entry}, which is not in {source.root}. Correct that path.")
            if place and place.is_file():
                source.use(place)
                yield from listed_samples(source, split, place)
            elif place:
                start = "" if place == source.root else f"{source.name(place)}/"
                for name in (name for name in source.images if name.startswith(start)):
                    if pairing.role_of(folder_of(name.removeprefix(start))) != "mask":
                        yield Sample(name, source.path(name), named_split=split)
