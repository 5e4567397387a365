"""The YAML file in which ultralytics describes a data set: where its splits are, and what its classes are called."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanseg.data.discovery import pairing
from lanseg.data.discovery.listfile import Locator, read_rows
from lanseg.data.discovery.source import SPLIT_WORDS, Source, folder_of, read_yaml, some_of, split_of
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

MAX_BYTES = 1 << 20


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
