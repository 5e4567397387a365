"""Records which files in a folder lanseg wrote. Only those are ever replaced, and they are never read as data.

Each file is listed with its checksum in a record beside the results, so one that was edited since is the user's.
The record also has the file's origin, which stands for the input that it was made from.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lanseg.system.errors import LansegError
from lanseg.system.files import lock, remove_leftovers, scratch_folder
from lanseg.system.names import numbered

RECORD_FILE, INDEX_FILE = ".lanseg-results", "index.html"
OUTPUTS = ("overlays", "masks", "lanes", "events", "reports")
_GROWING = "growing"
_BLOCK, _SAMPLED_BLOCKS = 1 << 20, 32


def files_of(path: Path) -> Iterator[Path]:
    """Every file and link at or under `path`."""
    if path.is_dir():
        yield from (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
    elif os.path.lexists(path):
        yield path


def origin_of(inputs: Iterable[Path]) -> str:
    """Two checksums: of the inputs' paths, and of their content. A long video is only sampled."""
    paths = content = total = 0
    for file in inputs:
        paths = zlib.crc32(os.fsencode(file.absolute()), paths)
        if not file.is_file():  # A named pipe can be read only once.
            return f"{paths:08x}"
        total += (size := file.stat().st_size)
        with file.open("rb") as stream:
            for start in range(0, size, max(_BLOCK, size // _SAMPLED_BLOCKS)):
                stream.seek(start)
                content = zlib.crc32(stream.read(_BLOCK), content)
    return f"{paths:08x} {total}:{content:08x}"


def is_same_input(recorded: str | None, origin: str) -> bool:
    """Whether two origins share their path or their content. An unrecorded origin matches any."""
    return not recorded or not {*recorded.split()}.isdisjoint(origin.split())


class Results:
    def __init__(self, root: Path) -> None:
        self.root, self._lock, self._bytes_read = root, threading.Lock(), 0
        self._entries: dict[str, list[tuple[str, str]]] = {}
        """The checksum and the origin of each version of a file, oldest first."""
        self.refresh()

    def refresh(self) -> None:
        """Read what other commands have recorded since the last call."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), (self.root / RECORD_FILE).open("rb") as lines:
            lines.seek(self._bytes_read)
            for line in lines:
                with contextlib.suppress(ValueError, TypeError):  # A full disk may have cut it short.
                    self._add(*map(str, json.loads(line)))
            self._bytes_read = lines.tell()

    def names(self) -> list[str]:
        """The relative paths of the files that lanseg wrote here and that are unchanged."""
        return list(filter(self._is_unchanged, self._entries))

    def owns(self, file: Path) -> bool:
        """Whether lanseg wrote `file`, a path under the root, and nobody has changed it since."""
        return self._name(file) in self._entries and self._is_unchanged(self._name(file))

    def origin(self, file: Path) -> str | None:
        """The origin that was last recorded for this file, or None."""
        entries = self._entries.get(self._name(file))
        return entries[-1][1] if entries else None

    def record(self, target: Path, partial: Path | None, origin: str = "") -> None:
        """Record a result. Call it before `partial` is renamed to `target`, so that a kill cannot leave it unrecorded.

        With no `partial`, the target will be appended to, and counts as lanseg's whatever it holds.
        """
        entry = self._name(target), _checksum(partial) if partial else _GROWING, origin
        if self._add(*entry):
            # One write in append mode, so that lines of several commands cannot mix.
            with (self.root / RECORD_FILE).open("ab", buffering=0) as record:
                record.write(f"\n{json.dumps(entry)}".encode())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other commands, while this one chooses names and moves its files."""
        self.root.mkdir(parents=True, exist_ok=True)
        with self._lock, (self.root / RECORD_FILE).open("ab") as record:
            lock(record)
            self.refresh()
            yield

    def _is_unchanged(self, name: str) -> bool:
        file, checksums = self.root / name, [checksum for checksum, _ in self._entries[name]]
        try:
            return file.is_file() and (checksums[-1] == _GROWING or _checksum(file) in checksums)
        except OSError:
            return False

    def _add(self, name: str, checksum: str, origin: str = "") -> bool:
        entries = self._entries.setdefault(name, [])
        if is_new := entries[-1:] != [(checksum, origin)]:
            entries.append((checksum, origin))
        return is_new

    def _name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


def _checksum(file: Path) -> str:
    crc = size = 0
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            crc, size = zlib.crc32(block, crc), size + len(block)
    return f"{size}:{crc:08x}"


class OutFolder:
    """The --out of `eval` and `compare`. Create it before the work starts, so that a name conflict fails early."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        if (place := next(each for each in (root, *root.absolute().parents) if each.exists())).is_file():
            raise LansegError(f"{place} is a file. Give --out a folder.")
        self._root, self._files, self._results = root, [root / name for name in names], Results(root)
        self._at_start = list(map(_version, self._files))
        for file in self._files:
            if os.path.lexists(file) and not self._results.owns(file):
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
                # Move the old files out first, so that even a kill cannot leave a mix of two commands' files.
                moves = [(file, scratch / f"old-{file.name}") for file in files if file.exists()]
                _move_all([*moves, *((scratch / file.name, file) for file in files)])
        return files

    def _numbered(self) -> list[Path]:
        candidates = ([file.with_stem(file.stem + end) for file in self._files] for end in numbered(""))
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
