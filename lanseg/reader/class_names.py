"""Class names, from the config or from a file beside the data."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lanseg.classes import IGNORE, Classes
from lanseg.config import DataConfig
from lanseg.errors import LansegError, unknown_name
from lanseg.files import read_text
from lanseg.metrics.apollo_ids import SCHEMES, Scheme
from lanseg.reader.masks import UNKNOWN

BINARY = ("background", "lane")
NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "classnames.txt", "classes.names", "obj.names")
MAX_TABLE_BYTES = 1 << 20


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() in ("background", "bg")


def is_ignore(name: str) -> bool:
    return name.strip("_ ").lower() in ("ignore", "ignored")


def make_classes(names: Sequence[str], origin: object, **known: Any) -> Classes:
    """`origin` is the file or key to correct."""
    if len(names) < 2:
        raise LansegError(
            f"{origin} gives {len(names)} class. The background is a class too, so there are at least two: "
            "list it first, as in [background, lane]."
        )
    if len(names) > UNKNOWN:
        raise LansegError(f"{origin} gives {len(names):,} classes, over the limit of {UNKNOWN}. Merge some.")
    if not all(names):
        raise LansegError(f"{origin} has a class with no name. Give each one a name.")
    try:
        return Classes.from_names(names, **known)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise LansegError(f"{origin}: {cause}, in {', '.join(names)}.") from None


def declared_scheme(config: DataConfig) -> Scheme | None:
    return SCHEMES.get(config.classes.strip().lower()) if isinstance(config.classes, str) else None


def declared_classes(config: DataConfig) -> Classes | None:
    """The names in `data.classes`, the background's first."""
    if (names := config.classes) is None:
        return None
    if declared_scheme(config):
        raise LansegError(f"data.classes: {names} is for masks of ApolloScape ids. For this data, list the names.")
    if isinstance(names, str):
        if "," not in names:
            raise LansegError(
                f"data.classes: {unknown_name('scheme', names, SCHEMES)} "
                "Or list the names; the background is a class, and comes first: [background, lane]."
            )
        names = names.split(",")
    classes = make_classes([name.strip() for name in names], "data.classes")
    if any(map(is_background, classes.names[1:])):
        raise LansegError(f"data.classes: the background must come first, in {', '.join(classes.names)}.")
    return classes


def fixed_classes(config: DataConfig, own: Classes) -> tuple[Classes, list[int]]:
    """A public set's classes, and what each of them becomes: `data.classes` renames them, or with two names merges."""
    declared = declared_classes(config)
    if declared and len(declared) == 2:
        return declared, [0, *[1] * (len(own) - 1)]
    if declared and len(declared) != len(own):
        raise LansegError(
            f"data.classes has {len(declared)} names. Give 2 to merge all markings, or one for each of: "
            f"{', '.join(own.names)}."
        )
    return own.model_copy(update={"names": (declared or own).names}), list(range(len(own)))


def classes_of_labels(config: DataConfig, labels: Sequence[str], origin: object) -> Classes:
    """For formats whose shapes carry names: the declared classes, or a background and then these."""
    names = {_folded(label): label for label in labels if not is_background(label) and not is_ignore(label)}
    return declared_classes(config) or make_classes(["background", *(names.values() or ["lane"])], origin)


def class_of_label(label: str, names: Sequence[str]) -> int:
    """Raises ValueError, in words that follow "a shape has"."""
    if _folded(label) in (folded := list(map(_folded, names))):
        return folded.index(_folded(label))
    if is_background(label) or is_ignore(label):
        return IGNORE if is_ignore(label) else 0
    raise ValueError(f"the label {label!r}, which is not among the classes ({', '.join(names)})")


def with_flip_pairs(classes: Classes, pairs: Sequence[tuple[str, str]]) -> Classes:
    for name in (name for pair in pairs for name in pair):
        if name not in classes.names:
            raise LansegError(f"data.flip_pairs: {unknown_name('class', name, classes.names)}")
    numbers = [(classes.names.index(left), classes.names.index(right)) for left, right in pairs]
    return make_classes(
        classes.names, "data.flip_pairs", **classes.model_dump(exclude={"names"}) | {"flip_pairs": numbers}
    )


def read_names(file: Path) -> list[str]:
    """A name a line, or all on one line. If lines are numbered, the numbers give the order."""
    lines = [line.strip(" \t,;\u00a0\u200b\ufeff\x1a") for line in read_text(file, MAX_TABLE_BYTES).split("\n")]
    lines = [line for line in lines if line and not line.startswith("#")]
    numbered = [re.fullmatch(r"(\d{1,9})\s*[\s:,;=]\s*(.+)", line) for line in lines]
    if any(numbered) and all(numbered[1:]) and len(lines) > 1:
        lines = [match[2] for match in sorted(filter(None, numbered), key=lambda match: int(match[1]))]
    elif len(lines) == 1:
        lines = re.split(r"[,;\t]", lines[0])
    return [name for line in lines if not is_ignore(name := line.strip(" \"'"))]


def _folded(label: str) -> str:
    """Labels typed on different days and machines differ in case, and in how accents are encoded."""
    return unicodedata.normalize("NFKC", label).casefold()
