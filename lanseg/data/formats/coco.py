"""COCO segmentation: one JSON file for a split, with polygons or run-length masks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample, State
from lanseg.data.discovery.locate import Locator, files_with_siblings
from lanseg.data.discovery.pairing import folder_of, role_of, split_of
from lanseg.data.discovery.source import Source, probes
from lanseg.data.file_cache import file_version
from lanseg.data.labels import class_names, shapes
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_json, read_text

LAYOUT = "annotations/instances_train.json or train/_annotations.coco.json, with polygons or RLE"

_OPENING = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[\s*[{\]]')


@dataclass(frozen=True)
class CocoLabels:
    """Draws COCO annotations. A sample's `shapes` is (image size, [(id, category name, segmentation), ...])."""

    classes: Mapping[str, int]
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        size, annotations = sample.shapes
        shapes.check_size(sample, size, frame)
        drawn = []
        for number, category, segmentation in annotations:
            with shapes.errors_in(f"{sample.label}: annotation {number} of {sample.name}"):
                if category is None:
                    raise ValueError("a category_id that is not among the categories")
                region = _region(segmentation, self.width, frame)
                drawn.append(shapes.Shape(class_names.class_of_label(category, self.classes), region))
        return shapes.paint(drawn, frame)


def detect(source: Source) -> bool:
    return any(map(_is_coco, probes(source.label_files(".json"))))


def read(source: Source) -> Dataset:
    files = files_with_siblings(source, ".json")
    if source.file and role_of(source.root.name) == "mask":  # The images are beside annotations/, not in it.
        source = Source(source.root.parent, source.config)
    samples: dict[tuple[str | None, str], Sample] = {}
    labels: list[str] = []
    used = dict.fromkeys(file for file in files if _is_coco(file) or _is_one_bare_image(file))
    for file in used:
        document = read_json(file)
        try:
            labels += _category_names(document)
            for sample in _samples(source, file, document):
                if (first := samples.setdefault((sample.named_split, sample.image), sample)) is not sample:
                    raise LansegError(
                        f"{sample.name} is in {first.label}, and again in {file}. "
                        "List each image once, or give one file as the data path."
                    )
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"lacks the key {error}" if isinstance(error, KeyError) else "has a value of the wrong type"
            raise LansegError(
                f"{file} {cause}. COCO has lists of images (id, file_name), categories (id, name) and annotations "
                "(image_id, category_id, segmentation)."
            ) from None
    bare = [source.name(file) for file in files if file not in used and _OPENING.search(opening_of(file))]
    source.skip("COCO files with no annotations", bare)
    classes, table = class_names.classes_of_labels(source, labels, source.use(*used))
    reader = CocoLabels(table, source.config.line_width or shapes.DEFAULT_WIDTH)
    source.decisions |= {
        "format": f"annotations are in {source.use(*used)}",
        "names": "from the categories, in the order of their ids",
        "shapes": f"smaller shapes are on top, and a polygon with no area is a line {reader.width} px wide",
    }

    def drawn() -> Iterator[tuple[str, bool]]:
        return ((name or "", _is_line(outline)) for each in samples.values() for _, name, outline in each.shapes[1])

    has_lines = not source.config.line_width or any(is_line for _, is_line in drawn())
    return shapes.shape_dataset(source, "coco", classes, reader, list(samples.values()), labels, drawn(), has_lines)


def _is_coco(file: Path) -> bool:
    if not _OPENING.search(opening_of(file)):
        return False
    text = read_text(file)
    return '"image_id"' in text and '"category_id"' in text


def _is_one_bare_image(file: Path) -> bool:
    """Whether the file holds one image and no annotations. With many images, it would be an unlabelled set."""
    text = opening_of(file)
    return text.count('"file_name"') == 1 and bool(re.search(r'"annotations"\s*:\s*\[\s*\]', text))


def _id(value: object) -> str:
    """An id as text, since tools write 7, 7.0 and "7" for the same id."""
    return str(value).strip().removesuffix(".0")


def _category_names(document: dict[str, Any]) -> list[str]:
    """The category names by id, without the unused parent category that Roboflow adds."""
    categories = sorted(document["categories"], key=lambda category: _id(category["id"]).zfill(12))
    used = {_id(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {each.get("supercategory") for each in categories if each.get("supercategory") != each["name"]}
    return [
        class_names.as_label(each["name"])
        for each in categories
        if _id(each["id"]) in used or each["name"] not in parents
    ]


def _samples(source: Source, file: Path, document: dict[str, Any]) -> Iterator[Sample]:
    categories = {_id(category["id"]): class_names.as_label(category["name"]) for category in document["categories"]}
    by_image = defaultdict(list)
    for each in document["annotations"]:
        entry = each.get("id", "?"), categories.get(_id(each["category_id"])), each.get("segmentation")
        by_image[_id(each["image_id"])].append(entry)
    ids = {_id(image["id"]) for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise LansegError(f"{file} gives two images the same id, so their annotations cannot be told apart.")
    if unknown := sorted(by_image.keys() - ids):
        raise LansegError(f"{file} has annotations for image_id {unknown[0]}, which is not among its images.")
    splits = source.split_of_folder
    split, locate = split_of(file.name) or splits(folder_of(source.name(file))), Locator(source, file.parent)
    listed = [entry["file_name"].strip() for entry in document["images"]]
    # Label Studio writes the folder of its own uploads, which an export does not have.
    bare = [written.replace("\\", "/").rpartition("/")[2] for written in listed]
    by_name = len(set(bare)) == len(bare) and not any(file_version(locate(written)) for written in listed)
    for entry, written, file_name in zip(document["images"], listed, bare, strict=True):
        image = locate(written)
        if file_version(image) is None:  # train2017/0.jpg and val2017/0.jpg are both listed as 0.jpg.
            namesakes = source.ending_in([file_name if by_name else written])
            namesakes = [name for name in namesakes if role_of(folder_of(name)) != "mask"]
            ours = [name for name in namesakes if splits(folder_of(name)) == split]
            if len(namesakes) == 1 and not (split and splits(folder_of(namesakes[0]))):
                ours = namesakes
            if len(ours) == 1 or (ours and written == file_name):
                image = source.path(ours[-1])
        own = (entry.get("width"), entry.get("height")), by_image[_id(entry["id"])]
        name = source.name(image)
        state: State = "labelled" if own[1] else "empty"
        yield Sample(name, image, str(file), shapes=own, state=state, named_split=split or splits(folder_of(name)))


def _region(segmentation: Any, width: int, frame: Size) -> shapes.Region:
    if not isinstance(segmentation, dict):
        return shapes.outlines(_parts(segmentation), width, frame)
    if segmentation.get("size") != list(frame[::-1]):
        raise ValueError(f"a run-length mask of size {segmentation.get('size')}, not {list(frame[::-1])}")
    by_column = shapes.from_runs(_runs(segmentation.get("counts")), frame)
    return shapes.patch(by_column.T, 0, 0, frame)


def _parts(segmentation: Any) -> list[np.ndarray]:
    if isinstance(segmentation, list) and segmentation:
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        if found := [shapes.as_points(part, least=1) for part in parts if part != []]:
            return found
    raise ValueError("no segmentation. Export polygons or masks, not boxes or keypoints")


def _is_line(segmentation: Any) -> bool:
    try:
        return all(map(shapes.has_no_area, _parts(segmentation)))
    except ValueError:
        return False


def _runs(counts: Any) -> list[int]:
    if isinstance(counts, list) and all(isinstance(count, int) for count in counts):
        return counts
    if not isinstance(counts, str):
        raise ValueError("counts that are neither whole numbers nor a compressed string")
    # Each letter holds five bits of a signed number, lowest first, and a sixth that says more follow.
    runs: list[int] = []
    number = shift = 0
    for letter in counts:
        if not 0 <= (bits := ord(letter) - 48) < 64 or shift > 35:
            raise ValueError("a damaged compressed string of counts")
        number |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            number -= 1 << shift if bits & 16 else 0
            runs.append(number + runs[-2] if len(runs) > 2 else number)  # Later runs are stored as differences.
            number = shift = 0
    return runs
