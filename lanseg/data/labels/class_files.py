"""Finding the files in which a data set states its classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.data.discovery.source import Source
from lanseg.data.labels.tables import Entry, read_table
from lanseg.system.errors import LansegError

NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "classnames.txt", "classes.names", "obj.names")
COLOR_FILES = ("label_colors.txt", "class_dict.csv", "labelmap.txt", "colors.txt", "colors.csv", "colors.yaml")
TOOL_FILES = (
    "_classes.csv",  # Roboflow
    "class_name_to_id.txt",  # PaddleX
    "autosave_label.txt",  # EISeg
    "mask_grayscale_map.json",  # X-AnyLabeling
    "mask_color_map.json",
    "obj_class_to_machine_color.json",  # Supervisely
)
OTHER_FILES = (
    *("label_names.txt", "class_name.txt", "label.txt", "classes.csv", "labels.csv", "class_names.csv"),
    *("classes.json", "labels.json", "id2label.json", "data.yaml", "dataset.yaml", "classes.yaml"),
    *("class_names.json", "label2id.json", "label_map.json", "colors.json", "class_dict_seg.csv"),
)
"""These names are common, so a file that is no table of classes is passed over."""


class ClassFile(NamedTuple):
    path: Path
    entries: list[Entry]
    is_binding: bool = False
    """Whether its values and their order stand, whatever the masks hold."""


def class_files(source: Source, names: Sequence[str], optional: Sequence[str] = OTHER_FILES) -> Iterator[ClassFile]:
    """Those near the top of the data set, in the order of `names`. An `optional` one may be unreadable."""
    for name in names:
        try:
            copies = [ClassFile(path, read_table(path)) for path in source.nearest(name)]
        except LansegError:
            if name in optional or source.config.classes:  # data.classes stands in for it.
                continue
            raise
        if copies and (fullest := max(copies, key=lambda copy: len(copy.entries))).entries:
            for copy in copies:
                _refuse_other_numbering(fullest, copy)
            yield fullest


def names_by_id(file: ClassFile) -> dict[int, str]:
    """In the order of the ids. Rows that state none count from 0."""
    if any(entry.value is None for entry in file.entries):
        return dict(enumerate(entry.name for entry in file.entries))
    names: dict[int, str] = {}
    for entry in sorted(file.entries, key=lambda entry: entry.value or 0):
        if entry.value is not None and entry.value >= 0 and names.setdefault(entry.value, entry.name) != entry.name:
            raise LansegError(f"{entry.origin}: {entry.value} is both {names[entry.value]} and {entry.name}. Keep one.")
    return names


def _refuse_other_numbering(one: ClassFile, other: ClassFile) -> None:
    if one is other or any(entry.color for entry in one.entries):
        return
    ours = names_by_id(one)
    for number, name in names_by_id(other).items():
        if ours.get(number, name).casefold() != name.casefold():
            raise LansegError(
                f"Class {number} is {ours[number]} in {one.path}, and {name} in {other.path}, so the same number "
                "means different things in different folders. Export them all with one list of classes, or give the "
                "folder of the labelling tool's own files, such as LabelMe's JSON."
            )
