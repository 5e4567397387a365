"""The files, folders, patterns and lists that a user names: finding them, naming their outputs, and running on them."""

from __future__ import annotations

import glob
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from lanseg.data.discovery.source import is_run_or_export, walk
from lanseg.media.images import IMAGE_SUFFIXES
from lanseg.media.video import VIDEO_SUFFIXES, Video, is_video, open_video
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from lanseg.system.names import file_key, hide_password, is_url, natural_order, numbered, some_of
from lanseg.system.progress import counted

Result = TypeVar("Result")
_MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
_LIST_SUFFIXES = (".txt", ".json")


@dataclass(frozen=True, slots=True)
class Input:
    path: str
    name: str
    """The name of its outputs: a relative path with slashes and no suffix, unique in any letter case."""
    is_video: bool = False
    public_path: str = ""
    """The path that results show: as it was given, or for an absolute path, the part below the input."""
    listed_as: str | None = None
    """Its name in a TuSimple or CULane list."""
    rows: tuple[float, ...] = ()
    """Its `h_samples` in a TuSimple file."""


def find_inputs(
    words: Sequence[str], skip: Callable[[str], bool] = lambda _: False, note: Callable[[str], None] = lambda _: None
) -> list[Input]:
    """Each distinct image and video that the arguments name, except where `skip` is true. Other files get a `note`."""
    found: dict[str, tuple[Input, Path]] = {}
    for word in words:
        root, inputs, others = _expand(str(Path(word).expanduser()) if word.startswith("~") else word)
        for each in inputs:
            if not skip(each.path):
                found.setdefault(os.path.abspath(each.path), (each, root))  # noqa: PTH100 (a link keeps its own name)
        if kinds := Counter(PurePath(file).suffix.lower() or "with no suffix" for file in others if not skip(file)):
            counts = some_of([f"{count:,} {suffix}" for suffix, count in kinds.most_common()], shown=8)
            note(f"Skipped the files in {word} that are not images or videos: {counts}.")
    below = [os.path.relpath(each.path, root) for each, root in found.values()]
    inputs = []
    for (each, _), relative, name in zip(found.values(), below, _unique_names(list(found), below), strict=True):
        public = relative if PurePath(each.path).is_absolute() else each.path
        inputs.append(replace(each, name=name, is_video=is_video(each.path), public_path=public))
    return inputs


def _expand(word: str) -> tuple[Path, list[Input], list[str]]:
    """Expand one argument into the folder that names are relative to, its inputs, and its other files."""
    path = Path(word)
    if is_url(word):
        raise LansegError(f"{hide_password(word)} is a URL, but this command needs files. Save it as a file first.")
    if path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
        return *_read_list(path), []
    if path.is_dir():
        root, files = path, files_in(word, with_own=is_run_or_export([each.name for each in path.iterdir()]))
    elif glob.has_magic(word) and not path.is_file():
        root = Path(*itertools.takewhile(lambda part: Path(part) == Path(glob.escape(part)), path.parts))
        files = _matching(word, root)
    elif path.is_file() or path.suffix.lower() in _MEDIA_SUFFIXES:
        return path.parent, [Input(word, "")], []  # A missing file is reported later, so the others still run.
    else:
        raise LansegError(
            f"{word} does not exist. Give an image, a video, a folder, a pattern such as '*.jpg', or a stream's URL."
        )
    if not (media := [Input(file, "") for file in files if file.lower().endswith(_MEDIA_SUFFIXES)]):
        raise LansegError(
            f"There is no image or video in {word}, apart from any that lanseg wrote. "
            f"These suffixes are read: {' '.join(sorted(_MEDIA_SUFFIXES))}."
        )
    return root, media, [file for file in files if not file.lower().endswith(_MEDIA_SUFFIXES)]


def files_in(folder: str, with_own: bool = False) -> list[str]:
    """The files at any depth, in natural order. `with_own` includes lanseg's results, for a run folder."""
    prefix = folder.rstrip(os.sep) + os.sep
    users, own = walk(prefix)
    names = sorted(users + own if with_own else users, key=lambda name: [*map(natural_order, name.rpartition("/"))])
    return [prefix + name for name in names]


def _matching(pattern: str, root: Path) -> list[str]:
    """The files that the pattern names, and those in the folders that it names. `root` is where its wildcards start."""
    matches = sorted(sorted(glob.glob(pattern, recursive=True)), key=natural_order)  # noqa: PTH207 (may be absolute)
    files = [file for match in matches for file in (files_in(match) if Path(match).is_dir() else [match])]
    tops = {root / Path(file).relative_to(root).parts[0] for file in files}
    users = {Path(file) for top in tops for file in (files_in(str(top)) if top.is_dir() else [top])}
    return [file for file in files if Path(file) in users]


def _read_list(file: Path) -> tuple[Path, list[Input]]:
    """Read a TuSimple task file or a CULane list. Its names are relative to its own folder or one above."""
    from lanseg.data.formats import culane, tusimple  # Only here, so that inference on plain files starts quickly.

    if file.suffix.lower() == ".json":
        rows = {record.raw_file: tuple(record.h_samples) for record in tusimple.read_records(file)}
    else:
        rows = dict.fromkeys(culane.read_list(file), ())
    for root in (*file.absolute().parents, file.parent / "test_set"):
        if any((root / name).is_file() for name in itertools.islice(rows, 20)):
            return root, [Input(str(root / name), "", listed_as=name, rows=rows[name]) for name in rows]
    example = f", such as {next(iter(rows))}," if rows else ""
    raise LansegError(f"None of the images that {file} lists{example} is in its folder or one above. Move it there.")


def _unique_names(absolute: Sequence[str], relative: Sequence[str]) -> list[str]:
    """An output name for each file. Clashing names get their folders, then their suffix, then a number."""
    parts = [PurePath(file).parts[1:] for file in absolute]
    depths = [sum(part != ".." for part in PurePath(name).parts) for name in relative]
    distinct = len({file_key("/".join(each)) for each in parts})
    for more in itertools.count():
        paths = [PurePosixPath(*each[-depth - more :]) for each, depth in zip(parts, depths, strict=True)]
        if len(set(map(file_key, paths))) >= distinct:
            break
    stems = [str(path.with_suffix("")) for path in paths]
    uses = Counter(map(file_key, stems))
    taken = {key for key, count in uses.items() if count == 1}
    names = []
    for path, stem in zip(paths, stems, strict=True):
        name = stem
        if uses[file_key(stem)] > 1:
            name = next(each for each in numbered(f"{stem}_{path.suffix[1:]}") if file_key(each) not in taken)
            taken.add(file_key(name))
        names.append(name)
    return names


class FileLoop:
    """Runs a model over inputs, for `infer` and `suggest`. A file that fails is reported, and the rest go on."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.done: list[Input] = []
        self.failed: list[Input] = []

    def images(self, inputs: Sequence[Input], use: Callable[[Input, Prediction], Result]) -> Iterator[Result]:
        """Yield `use(input, prediction)` for each image, in order. `use` runs in worker threads."""
        images = [each for each in inputs if not each.is_video]
        results = self.predictor.map(
            images, lambda each, found: (each, use(each, found)), read=lambda each: each.path, failed=self._fail
        )
        for source, result in counted(results, len(images), "Images"):
            self.done.append(source)
            yield result

    def videos(self, inputs: Sequence[Input], use: Callable[[Input, Video], None]) -> None:
        for source in (each for each in inputs if each.is_video):
            try:
                with open_video(Path(source.path)) as video:
                    use(source, video)
                self.done.append(source)
            except LansegError as error:
                self._fail(source, error)

    def raise_failures(self) -> None:
        if failed := len(self.failed):
            raise LansegError(f"{failed:,} of {len(self.done) + failed:,} files failed. See the errors above.")

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        named = "" if Path(source.path).name in str(error) else f"{source.path}: "
        sys.stderr.write(f"error: {named}{error}\n")  # One write, since several threads may fail at once.
