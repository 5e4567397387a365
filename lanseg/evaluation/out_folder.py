"""The folder that `eval --out` and `compare --out` write."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from lanseg.system.errors import LansegError
from lanseg.system.files import remove_leftovers, scratch_folder
from lanseg.system.results import Results


class OutFolder:
    """Make it before the work starts, so that a file in the way costs no time."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        if (place := next(each for each in (root, *root.absolute().parents) if each.exists())).is_file():
            raise LansegError(f"{place} is a file. Give --out a folder.")
        self._root, self._files, self._results = root, [root / name for name in names], Results(root)
        self._at_start = list(map(_version, self._files))
        for file in self._files:
            if os.path.lexists(file) and not Results(root).owns(file):
                raise LansegError(
                    f"{file} would be overwritten, and lanseg did not write it or it was edited since. "
                    "Move it, or choose another --out."
                )

    def write(self, contents: Sequence[str]) -> list[Path]:
        """Write all the files or none, and return them.

        If another command or a person has written one since this command started, the new ones get a number.
        """
        with self._results.locked():
            remove_leftovers(self._root, recursive=False)
            files = self._files if list(map(_version, self._files)) == self._at_start else self._numbered()
            with scratch_folder(self._root) as scratch:
                for file, content in zip(files, contents, strict=True):
                    (scratch / file.name).write_bytes(content.encode("utf-8", "backslashreplace"))
                    self._results.record(file, scratch / file.name)
                # The old ones leave first, so that even a kill cannot leave files of two commands side by side.
                moves = [(file, scratch / f"old-{file.name}") for file in files if file.exists()]
                _move_all([*moves, *((scratch / file.name, file) for file in files)])
        return files

    def _numbered(self) -> list[Path]:
        candidates = (
            [file.with_stem(f"{file.stem}_{number}") for file in self._files] for number in itertools.count(2)
        )
        return next(files for files in candidates if not any(map(os.path.lexists, files)))


def _version(file: Path) -> tuple[int, int] | None:
    return (file.lstat().st_ino, file.lstat().st_mtime_ns) if os.path.lexists(file) else None


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.replace(source)
        raise
