"""ApolloScape's lane marks and the Baidu competition, however their archives were unpacked.

Layouts differ in their outer folders only, so an image finds its label by frame name, road and record.
"""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.locate import Locator
from lanseg.data.discovery.pairing import folder_of, split_of, stem_of
from lanseg.data.discovery.source import Source
from lanseg.data.formats.lists import find_lists, read_rows
from lanseg.data.labels.class_names import declared_scheme, fixed_classes
from lanseg.data.labels.masks import MaskLabels
from lanseg.data.labels.schemes import SCHEMES
from lanseg.system.text import opening_of

LAYOUT = "ColorImage_road02/…/Record004/Camera 5/NAME.jpg, with NAME_bin.png under Labels_road02/ or Gray_Label/"

_LABEL_ENDING = "_bin.png"
_LABEL = re.compile(r"(?:camera[ _]\d+|camera[ _]\d+[/\\][^/\\]+)_bin\.png", re.IGNORECASE)
_ROAD = re.compile(r"(?<![a-z])road[ _]?(\d+)", re.IGNORECASE)
_RECORD = re.compile(r"(?<![a-z])record[ _]?(\d+)", re.IGNORECASE)


class _Place(NamedTuple):
    """A frame's road and record. Each is empty if no folder names it."""

    road: str
    record: str

    def fits(self, other: _Place) -> bool:
        return all(mine == theirs or not mine or not theirs for mine, theirs in zip(self, other, strict=True))


class _Frames:
    """The images and labels below the root, by frame name."""

    def __init__(self, source: Source) -> None:
        self.images: dict[str, list[str]] = defaultdict(list)
        self.labels: dict[str, list[str]] = defaultdict(list)
        # Of two copies of a label, the competition's grey one is the quicker to decode.
        for name in sorted(source.images, key=lambda name: "gray_label" not in name.lower()):
            (self.labels if _is_label(name) else self.images)[_frame_of(name)].append(name)

    def find(self, among: dict[str, list[str]], name: str) -> str | None:
        """The same frame's image or label, wherever it is."""
        return next((other for other in among.get(_frame_of(name), ()) if _same_frame(name, other)), None)


def detect(source: Source) -> bool:
    if source.file:
        return bool(_lists(source))
    return any(map(_LABEL.search, source.ending(_LABEL_ENDING))) and not all(map(_is_label, source.images))


def read(source: Source) -> Dataset:
    if lists := _lists(source):
        if source.file and "list" in source.root.name.lower():  # The frames are beside data_list/, not in it.
            source = Source(source.root.parent, source.config, source.file)
        samples = list(_listed(source, lists))
        if not source.file:
            source.notes.append(f"The frames are those listed in {source.use(*(file for _, file in lists))}.")
            if not any(each.named_split == "test" for each in samples):
                listed = {each.image for each in samples}
                samples += [
                    each for each in _found(source)[0] if each.named_split == "test" and each.image not in listed
                ]
    else:
        samples, bare_images, bare_labels = _found(source)
        source.skip("images with no label", bare_images)
        source.skip("labels with no image", bare_labels)
    once = {(each.named_split, each.group, _frame_of(each.name)): each for each in reversed(samples)}
    if repeats := len(samples) - len(once):
        source.notes.append(f"Each frame counts once, so repeats are left out: {repeats:,}.")
    if scheme := declared_scheme(source.config):
        classes, labels = scheme.classes, MaskLabels.from_scheme(scheme)
    else:
        classes, numbers = fixed_classes(source, SCHEMES["baidu9"].classes)
        labels = MaskLabels.from_scheme(SCHEMES["baidu9"]).renumbered(numbers)
    source.decisions |= {"format": f"labels are named *Camera_N{_LABEL_ENDING}", "names": "the baidu9 scheme"}
    source.decisions |= labels.describe(classes)
    return source.dataset("apollo", classes, labels, list(reversed(once.values())), uses=[])


def _lists(source: Source) -> list[tuple[str | None, Path]]:
    return [(split, file) for split, file in find_lists(source) if _LABEL.search(opening_of(file))]


def _listed(source: Source, lists: Iterable[tuple[str | None, Path]]) -> Iterator[Sample]:
    frames = functools.cache(lambda: _Frames(source))

    def find(locate: Locator, written: str) -> str:
        """Locate a listed file. The list may be for another layout, or spell `Camera 5` as `Camera_5`."""
        if os.path.isfile(path := locate(written)):  # noqa: PTH113
            return path
        if found := frames().find(frames().labels if _is_label(written) else frames().images, written):
            return source.path(found)
        for old, new in (("/Camera ", "/Camera_"), ("/Camera_", "/Camera ")):
            if os.path.isfile(respelt := locate(written.replace(old, new))):  # noqa: PTH113
                return respelt
        return path

    for split, file in lists:
        locate = Locator(source, file.parent)
        for row in read_rows(file):
            image, label = find(locate, row.image), row.label and find(locate, row.label)
            name = source.name(image)
            yield Sample(
                name, image, label, _group(name, row.label), f"{file}:{row.line}", named_split=row.split or split
            )


def _found(source: Source) -> tuple[list[Sample], list[str], list[str]]:
    """The samples, the images with no label, and the labels with no image."""
    frames = _Frames(source)
    pairs = [(name, frames.find(frames.labels, name)) for name in source.images if not _is_label(name)]
    labelled_roads = {_place(name).road for name, label in pairs if label}
    samples: list[Sample] = []
    unlabelled = []
    for name, label in pairs:
        split, place = split_of(folder_of(name)), _place(name)
        # A label that is missing from a labelled road is an error, which the data check reports.
        if label or split == "test" or (place.record and place.road in labelled_roads):
            paths = source.path(name), label and source.path(label)
            samples.append(Sample(name, *paths, _group(name, label), named_split=split))
        else:
            unlabelled.append(name)
    return samples, unlabelled, [names[0] for frame, names in frames.labels.items() if frame not in frames.images]


def frame_name(path: str | PurePath) -> str:
    """The name that an image, its label and its prediction share."""
    return PureWindowsPath(path).stem.removesuffix("_bin")


def _is_label(name: str) -> bool:
    return name.lower().endswith(_LABEL_ENDING)


def _frame_of(name: str) -> str:
    return stem_of(name).removesuffix("_bin")


def _same_frame(name: str, other: str) -> bool:
    """Whether two files of one name are the same frame. A test image with no road or record gets no training label."""
    is_flat_test = split_of(folder_of(name)) == "test" and not any(_place(name))
    return _place(name).fits(_place(other)) and (not is_flat_test or split_of(folder_of(other)) == "test")


def _place(name: str) -> _Place:
    return _place_of_folder(folder_of(name))


@functools.lru_cache(maxsize=4096)
def _place_of_folder(folder: str) -> _Place:
    roads, records = _ROAD.findall(folder), _RECORD.findall(folder)
    return _Place(f"Road{int(roads[-1]):02d}" if roads else "", f"Record{int(records[-1]):03d}" if records else "")


def _group(image: str, label: str | None) -> str:
    """The sequence, as road/record. Both cameras of a record see the same road, and each road restarts the numbers."""
    parts = (ours or theirs for ours, theirs in zip(_place(image), _place(label or ""), strict=True))
    return "/".join(filter(None, parts))
