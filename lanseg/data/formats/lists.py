"""List files as people and spreadsheets write them: an image and its mask in each row, or only the names of a split."""

from __future__ import annotations

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.locate import Locator, with_siblings
from lanseg.data.discovery.pairing import SPLIT_WORDS, is_image, is_layout_word, split_of, words_of
from lanseg.data.discovery.source import Source
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.media.images import IMAGE_SUFFIXES
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.text import PADDING, SEPARATORS, opening_of, text_rows

LAYOUT = "train.txt and val.txt (or .csv), with `images/a.jpg masks/a.png` in each row"
LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
MAX_LINE = 16384

_SEPARATOR = re.compile(rf"[\"' ]*([{SEPARATORS}])")
"""A row's separator is whatever follows its first path."""
_PATH_END = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=[\s{SEPARATORS}\"']|$)", re.IGNORECASE)
_LABEL_HEADINGS = {"label", "labels", "mask", "masks", "annotation", "gt", "target", "seg", "segmentation"}
_IMAGE_HEADINGS = {"image", "images", "img", "frame", "input", "photo"}

_NAME_WORDS = {"list", "name", "names", "id", "ids", "file", "files", "filename", "filenames", "path", "paths"}


class Row(NamedTuple):
    line: int
    image: str
    label: str | None
    split: str | None
    """The split, if a column says train, val or test."""


def detect(source: Source) -> bool:
    return bool(find_lists(source))


def read(source: Source) -> Dataset:
    lists = find_lists(source)
    if len(unnamed := [source.name(file) for split, file in lists if split is None]) > 1:
        raise LansegError(
            f"{source.root} has several lists ({some_of(unnamed)}). Give the one to use as the data path."
        )
    source.decisions["format"] = f"pairs are listed in {source.use(*(file for _, file in lists))}"
    return mask_dataset(source, "list", [each for split, file in lists for each in listed_samples(source, split, file)])


def read_rows(file: Path) -> Iterator[Row]:
    """The rows of a list, with slashes in paths. A row with no path becomes an image name, and is reported missing."""
    headings: set[str] = set()
    label_first = started = False
    for number, line in text_rows(file):
        if len(line) > MAX_LINE:
            raise LansegError(f"{file}:{number} is longer than {MAX_LINE:,} characters. Give each sample a line.")
        if (line := line.replace("\\", "/")) in headings:
            continue
        paths, split = _parse(line)
        if not paths and not started:
            headings.add(line)
            label_first = _label_comes_first(line)
            continue
        started = True
        if label_first and len(paths) > 1:
            paths[:2] = paths[1], paths[0]
        yield Row(number, paths[0] if paths else line, paths[1] if len(paths) > 1 else None, split)


def _listed_names(file: Path) -> list[str]:
    """The paths in a list of one column, in lower case and without their suffixes, which they may lack."""
    lines = [line.replace("\\", "/") for _, line in text_rows(file)]
    if file.suffix.lower() in (".csv", ".tsv"):
        lines = [re.split(f"[{SEPARATORS}]", line)[0] for line in lines]
    return [_PATH_END.split(line.strip(PADDING))[0].lower() for line in lines]


def _lists_pairs(file: Path) -> bool:
    """Whether it starts like a list of images and masks."""
    return any(len(_PATH_END.findall(line)) >= 2 for line in opening_of(file).splitlines() if line[:1] != "#")


def find_lists(source: Source) -> list[tuple[str | None, Path]]:
    """The lists of image and mask pairs, each with its split. A given `train.txt` also adds its `val.txt`."""
    if source.file:
        if source.file.suffix.lower() in (".json", ".yaml", ".yml") or not _lists_pairs(source.file):
            return []
        return [(split, file) for split, file in with_siblings(source.file) if _lists_pairs(file)]
    found = [(split_of(source.name(file)), file) for file in source.documents(*LIST_SUFFIXES) if _lists_pairs(file)]
    # Beside train.txt, a list such as all.txt or trainval.txt repeats it.
    return [entry for entry in found if entry[0]] if any(split == "train" for split, _ in found) else found


def listed_samples(source: Source, split: str | None, file: Path) -> Iterator[Sample]:
    locate, where = Locator(source, file.parent), str(file)
    for row in read_rows(file):
        image, label = locate(row.image), row.label and locate(row.label)
        yield Sample(source.name(image), image, label, origin=f"{where}:{row.line}", named_split=row.split or split)


def _parse(line: str) -> tuple[list[str], str | None]:
    """The paths in a row, and the split that it names."""
    if not (ends := [match.end() for match in _PATH_END.finditer(line)]):
        return [], None
    if separator := _SEPARATOR.match(line, ends[0]):
        cells = next(csv.reader([line], delimiter=separator[1], skipinitialspace=True))
    else:  # With spaces between and within paths, only a suffix shows where one ends.
        cells = [line[start:end] for start, end in itertools.pairwise([0, *ends, len(line)])]
    cells = [cell.strip(PADDING) for cell in cells]
    split = next((SPLIT_WORDS[cell.lower()] for cell in cells if cell.lower() in SPLIT_WORDS), None)
    return [cell for cell in cells if is_image(cell)], split


def _label_comes_first(heading: str) -> bool:
    roles = [word in _LABEL_HEADINGS for word in words_of(heading) if word in _LABEL_HEADINGS | _IMAGE_HEADINGS]
    return len(roles) > 1 and roles[0] and not roles[-1]


def listed_splits(source: Source, images: list[str]) -> dict[str, str]:
    """The split of each image that is named in a list such as train.txt."""
    lists = _lists(source)
    # Different drives reuse frame numbers, so a name matches the images that share the longest path suffix with it.
    by_tail: dict[str, list[str]] = defaultdict(list)
    for image in images if lists else ():
        for tail in _tails(image.rpartition(".")[0].lower()):
            by_tail[tail].append(image)
    splits: dict[str, str] = {}
    for split, file in lists:
        missing = []
        source.use(file)
        for row, name in enumerate(_listed_names(file)):
            matches = next(filter(None, map(by_tail.get, _tails(name))), [])
            if not matches and (row or not _is_generic(name)):  # The first row may be a heading.
                missing.append(name)
            for image in matches:
                if splits.setdefault(image, split) != split and "train" in (split, splits[image]):
                    raise LansegError(f"{file} names {name}, which the {splits[image]} list has too. Keep it in one.")
        if missing:
            source.notes.append(f"{file} names images that are missing: {some_of(missing)}.")
    return splits


def _lists(source: Source) -> list[tuple[str, Path]]:
    files = [file for file in source.documents(*LIST_SUFFIXES) if _is_generic(file.stem)]
    lists = [(split, file) for file in files if (split := split_of(file.stem))]
    # Pascal VOC has lists for its other tasks too, which split the images differently.
    return [entry for entry in lists if entry[1].parent.name.lower() == "segmentation"] or lists


def _is_generic(name: str) -> bool:
    """Whether a name has only layout words: true of `train_list` and `image_id`, but not `train_log` or `frame_7`."""
    return all(word in _NAME_WORDS or is_layout_word(word) for word in words_of(name))


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
