"""Records which files in a folder lanseg wrote. Only those are ever replaced, and they are never read as data.

Each file is listed with its checksum in a record beside the results, so one that was edited since is the user's.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lanseg.system.files import lock

RECORD_FILE = ".lanseg-results"
_NAMES = ("masks", "overlays", "lanes", "culane", "tusimple.json", "apollo.zip")


def results_in(path: Path) -> set[Path]:
    """The results at or under a path such as masks/, which may hold the user's files too. Quick for other names."""
    if path.name not in _NAMES or not (path.parent / RECORD_FILE).is_file():
        return set()
    return set(filter(Results(path.parent).proves, files_of(path)))


def files_of(path: Path) -> Iterator[Path]:
    """Everything but real folders, at or under `path`."""
    if path.is_dir():
        yield from (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
    elif os.path.lexists(path):
        yield path


class Results:
    """The record as it was when this object was made, and what has been added through it."""

    def __init__(self, root: Path) -> None:
        self.root, self._lock = root, threading.Lock()
        self._checksums: dict[str, set[str]] = defaultdict(set)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), (root / RECORD_FILE).open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError):  # A full disk may have cut it short.
                    name, checksum = json.loads(line)
                    self._checksums[str(name)].add(checksum)

    def proves(self, file: Path) -> bool:
        """Whether `file`, a path under the root, is as lanseg wrote it."""
        checksums = self._checksums.get(self._name(file), ())
        try:
            return bool(checksums) and file.is_file() and _checksum(file) in checksums
        except OSError:
            return False

    def record(self, target: Path, partial: Path) -> None:
        """Call it before `partial` is renamed to `target`, so that no kill leaves a result unrecorded."""
        name, checksum = self._name(target), _checksum(partial)
        if checksum not in self._checksums[name]:
            # One write in append mode, so that lines of several commands cannot mix.
            with (self.root / RECORD_FILE).open("ab", buffering=0) as record:
                record.write(f"\n{json.dumps([name, checksum])}".encode())
            self._checksums[name].add(checksum)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """While a command chooses names and moves its files to them, the others that write here wait."""
        self.root.mkdir(parents=True, exist_ok=True)
        with self._lock, (self.root / RECORD_FILE).open("ab") as record:
            lock(record)
            yield

    def _name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


def _checksum(file: Path) -> str:
    crc = size = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            crc, size = zlib.crc32(block, crc), size + len(block)
    return f"{size}:{crc:08x}"
