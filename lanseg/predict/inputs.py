"""Turns the files, folders, patterns and lists that a user names into inputs, each with its own output name."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath

from lanseg.annotations import culane, tusimple
from lanseg.data.discovery.own_output import is_run_or_export
from lanseg.data.discovery.source import some_of
from lanseg.media.images import IMAGE_SUFFIXES
from lanseg.media.urls import hide_password
from lanseg.system.errors import LansegError
from lanseg.system.results import is_result, results_in

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".h264", ".264", ".hevc", ".h265", ".265", ".mjpeg", ".mjpg"),
)
_MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
_LIST_SUFFIXES = (".txt", ".json")


@dataclass(frozen=True, slots=True)
class Input:
    path: str
    name: str
    """What its outputs are called: a relative path with slashes and no suffix, unique in any letter case."""

    @property
    def is_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)


def find_inputs(
    words: Sequence[str], skip: Callable[[str], bool] = lambda _: False, note: Callable[[str], None] = lambda _: None
) -> list[Input]:
    """Every image and video that `words` name, once, except those that `skip` is true of. `note` hears of the rest."""
    found: dict[str, tuple[str, str]] = {}
    for word in words:
        root, files, others = _expand(str(Path(word).expanduser()) if word.startswith("~") else word)
        for file in files:
            if not skip(file):
                absolute = os.path.abspath(file)  # noqa: PTH100 (resolving would rename a linked file)
                found.setdefault(absolute, (file, os.path.relpath(file, root)))
        if kinds := Counter(PurePath(file).suffix.lower() or "with no suffix" for file in others if not skip(file)):
            counts = some_of([f"{count:,} {suffix}" for suffix, count in kinds.most_common()], shown=8)
            note(f"Files in {word} that are not a known kind of image or video are passed over: {counts}.")
    names = _unique_names(list(found), [relative for _, relative in found.values()])
    return [Input(file, name) for (file, _), name in zip(found.values(), names, strict=True)]


def _expand(word: str) -> tuple[Path, list[str], list[str]]:
    """The folder that names start from, the files that one argument means, and those that are passed over."""
    path, shown = Path(word), hide_password(word)
    if path.is_file():
        return (*_read_list(path), []) if path.suffix.lower() in _LIST_SUFFIXES else (path.parent, [word], [])
    if path.is_dir():
        root, files = path, list(walk(word))
    elif glob.has_magic(word):
        root = Path(*itertools.takewhile(lambda part: Path(part) == Path(glob.escape(part)), path.parts))
        matches = sorted(glob.glob(word, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        files = [file for match in matches for file in (walk(match) if Path(match).is_dir() else [match])]
    elif path.suffix.lower() in _MEDIA_SUFFIXES:
        return path.parent, [word], []  # It is reported with the other unreadable files, and the rest go on.
    else:
        raise LansegError(
            f"{shown} does not exist. Give an image, a video, a folder, a pattern such as '*.jpg', or a stream's URL."
        )
    files = _without_own_output(root, files)
    if not (media := [file for file in files if file.lower().endswith(_MEDIA_SUFFIXES)]):
        raise LansegError(
            f"There is no image or video in {shown}, apart from any that lanseg wrote. "
            f"These count: {' '.join(sorted(_MEDIA_SUFFIXES))}."
        )
    return root, media, [file for file in files if not file.lower().endswith(_MEDIA_SUFFIXES)]


def _without_own_output(root: Path, files: list[str]) -> list[str]:
    """Leave out the runs and results under `root`. One that is itself named is read, since that was meant."""

    @functools.cache
    def own_in(folder: Path) -> set[Path] | None:
        """None if everything in it is lanseg's."""
        if folder == root or folder == folder.parent:
            return set()
        if (above := own_in(folder.parent)) is None or is_run_or_export([each.name for each in folder.iterdir()]):
            return None
        return results_in(folder) or above

    def is_own(file: Path) -> bool:
        return (own := own_in(file.parent)) is None or file in own or is_result(file)

    return [file for file in files if not is_own(Path(file))]


def walk(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise LansegError(f"Cannot list {error.filename}: {error.strerror}.")

    visited = set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # A link may lead in a circle.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (f"{folder.rstrip(os.sep)}{os.sep}{name}" for name in sorted(files) if not name.startswith("."))


def _read_list(file: Path) -> tuple[Path, list[str]]:
    """A TuSimple task file or a CULane list. Its names start at the data set's root, which is at or above it."""
    if file.suffix.lower() == ".json":
        names = [record.raw_file for record in tusimple.read_records(file)]
    else:
        names = culane.read_list(file)
    above = file.absolute().parents
    for root in (*above, file.parent / "test_set"):
        if any((root / name).is_file() for name in names[:20]):
            return root, [str(root / name) for name in names]
    example = f", such as {names[0]}," if names else ""
    raise LansegError(f"None of the images that {file} lists{example} is in its folder or one above. Move it there.")


def _unique_names(absolute: Sequence[str], relative: Sequence[str]) -> list[str]:
    """Names that clash get their folders, then their suffix, then a number."""
    paths = [PurePosixPath(*(part for part in PurePath(name).parts if part != "..")) for name in relative]
    if len({_key(path) for path in paths}) < len(paths):
        parts = [PurePath(file).parts[1:] for file in absolute]
        shared = next((depth for depth, level in enumerate(zip(*parts, strict=False)) if len(set(level)) > 1), 0)
        paths = [PurePosixPath(*each[shared:]) for each in parts]
    stems = [str(path.with_suffix("")) for path in paths]
    uses = Counter(map(_key, stems))
    taken = {key for key, count in uses.items() if count == 1}
    names = []
    for path, stem in zip(paths, stems, strict=True):
        name = stem
        if uses[_key(stem)] > 1:
            name = base = f"{stem}_{path.suffix[1:]}"
            numbers = itertools.count(2)
            while _key(name) in taken:
                name = f"{base}_{next(numbers)}"
            taken.add(_key(name))
        names.append(name)
    return names


def _key(name: object) -> str:
    """Names that Windows or macOS would store as one file have one key."""
    return unicodedata.normalize("NFC", str(name)).casefold()
