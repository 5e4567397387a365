"""Atomic file writes, safe while other commands write to the same folder.

A temporary file is named `.partial-ID…`, and its writer holds a lock on `.partial-ID.lock` beside it. The system frees
the lock when the writer dies, so an unlocked temporary file is a leftover.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PARTIAL_PREFIX = ".partial-"
_LOCK_SUFFIX = ".lock"


def cache_folder() -> Path:
    """The cache folder. It may not exist, or may not be writable."""
    if chosen := os.environ.get("LANSEG_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lanseg"


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary name, with the same suffix, that becomes `path` if the block succeeds.

    `durable` also waits for the disk, so that the file outlives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial_name(path.parent, path.suffix) as partial:
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        if durable and os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        name_failed_write(error, path)
        raise


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`. It is deleted afterwards, with whatever was not moved out of it."""
    with partial_name(parent) as folder:
        folder.mkdir()
        yield folder


def name_failed_write(error: OSError, path: Path) -> None:
    """Put `path` in an error that names no file, or only a temporary one."""
    if error.errno and (error.filename is None or PARTIAL_PREFIX in str(error.filename)):
        error.filename, error.filename2 = str(path), None


def remove_leftovers(folder: Path, *, recursive: bool = True) -> None:
    """Delete the partial files of commands that were killed. Those of a running command are never touched."""
    for lock_file in list((folder.rglob if recursive else folder.glob)(f"{PARTIAL_PREFIX}*{_LOCK_SUFFIX}")):
        with contextlib.suppress(OSError):
            # Listed first: a writer that has yet to take its lock has no other file.
            partials = list(lock_file.parent.glob(f"{lock_file.stem}*"))
            with lock_file.open("rb+") as file:
                if not lock(file, wait=False):
                    continue
            lock_file.unlink()  # Windows refuses this while the writer has it open.
            for partial in partials:
                _remove(partial)


def lock(file: IO[bytes], *, wait: bool = True) -> bool:
    """Lock an open file until it is closed. False if another holds it, or if the file system has no locks."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            return False
    return True


@contextlib.contextmanager
def partial_name(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused name in `folder`. Whatever has that name afterwards is deleted."""
    stem = f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}"
    partial, lock_file = folder / f"{stem}{suffix}", folder / f"{stem}{_LOCK_SUFFIX}"
    try:
        with lock_file.open("xb") as file:
            lock(file)
            yield partial
    finally:
        _remove(partial)
        _remove(lock_file)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_whole(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as partial:
        partial.write_bytes(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


def require_room(path: Path, size: int) -> None:
    """Raise the OSError that writing `size` bytes would raise. Some libraries hide it, or truncate the file."""
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY and size > limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(path))
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
