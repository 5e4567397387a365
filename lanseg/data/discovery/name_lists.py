"""Splits given by `train.txt` and `val.txt` with a name a line, as Pascal VOC and CamVid have."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from lanseg.data.discovery.listfile import LIST_SUFFIXES, read_names_of_images
from lanseg.data.discovery.pairing import is_layout_word
from lanseg.data.discovery.source import Source, some_of, split_of, words_of
from lanseg.system.errors import LansegError

_NAME_WORDS = {"list", "name", "names", "id", "ids", "file", "files", "filename", "filenames", "path", "paths"}


def listed_splits(source: Source, images: list[str]) -> tuple[dict[str, str], list[str]]:
    """The split of each image that a list names, and a note for each list that names others."""
    lists = _lists(source)
    # Drives number their frames alike, so a name means the images that share the most of its path.
    by_tail: dict[str, list[str]] = defaultdict(list)
    for image in images if lists else ():
        for tail in _tails(image.rpartition(".")[0].lower()):
            by_tail[tail].append(image)
    splits: dict[str, str] = {}
    notes = []
    for split, file in lists:
        missing = []
        source.use(file)
        for row, name in enumerate(read_names_of_images(file)):
            matches = next(filter(None, map(by_tail.get, _tails(name))), [])
            if not matches and (row or not _is_generic(name)):  # The first row may be a heading.
                missing.append(name)
            for image in matches:
                if splits.setdefault(image, split) != split and "train" in (split, splits[image]):
                    raise LansegError(f"{file} names {name}, which the {splits[image]} list has too. Keep it in one.")
        if missing:
            notes.append(f"{file} names images that are missing: {some_of(missing)}.")
    return splits, notes


def _lists(source: Source) -> list[tuple[str, Path]]:
    files = [file for file in source.documents(*LIST_SUFFIXES) if _is_generic(file.stem)]
    lists = [(split, file) for file in files if (split := split_of(file.stem))]
    # Pascal VOC has lists for its other tasks too, which split the images differently.
    return [entry for entry in lists if entry[1].parent.name.lower() == "segmentation"] or lists


def _is_generic(name: str) -> bool:
    """True of `train_list` and `image_id`, but not of `train_log` or `frame_7`."""
    return all(word in _NAME_WORDS or is_layout_word(word) for word in words_of(name))


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
