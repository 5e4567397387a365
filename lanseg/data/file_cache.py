"""The disk cache: results that are kept until their files change, within a size limit.

A cache that cannot be read or written only costs time.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import pickle
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lanseg.data.dataset import Sample
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder, write_whole
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.version import __version__

DEFAULT_LIMIT_GB = 50

_MAX_WORKERS = 16
_RESERVED_DISK_BYTES = 2 << 30
"""Checkpoints often share the disk, and matter more."""
_MONTH = 30 * 24 * 3600
_KEPT_FOR = {"samples": 0, "sheets": 0, "checks": _MONTH, "frames": _MONTH, "inline": _MONTH}
"""The least time in seconds that each folder's files are kept. Checks are slow to redo, and runs need their images."""


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def file_version(path: str | None) -> tuple[int, int, int] | None:
    """A file's size and times, or None if it is missing. The ctime catches an edit that restored the mtime."""
    try:
        status = os.stat(path or "")  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamp_of(sample: Sample) -> str:
    """A hash that changes whenever the sample's image or label does."""
    shapes = zlib.crc32(pickle.dumps(sample.shapes))
    return digest(sample.image, sample.label, file_version(sample.image), file_version(sample.label), shapes)


def cache_file(suffix: str, *key: object) -> Path:
    return cache_folder() / "checks" / f"{digest(__version__, *key)}{suffix}"


def worker_count() -> int:
    return min(usable_cores(), _MAX_WORKERS)


def read_each(root: Path, read: Callable[[str], Any], paths: Sequence[str]) -> list[Any]:
    """Call `read` on each path, in threads, and cache the results. They must be JSON-serialisable."""
    file = cache_file(".json", str(root), read.__module__, read.__name__)
    try:
        known = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        known = {}
    keys = [digest(path, file_version(path)) for path in paths]
    if new := {key: path for key, path in zip(keys, paths, strict=True) if key not in known}:
        known.update(zip(new, ordered_map(read, new.values(), worker_count()), strict=True))
        with contextlib.suppress(OSError):
            write_whole(file, json.dumps({key: known[key] for key in keys}))
    return [known[key] for key in keys]


def mark_as_used(file: Path) -> None:
    """Keep a cached image from eviction. A touch invalidates what is cached about the image, so it is done rarely."""
    with contextlib.suppress(OSError):
        if file.stat().st_mtime < time.time() - _KEPT_FOR[file.relative_to(cache_folder()).parts[0]] / 2:
            os.utime(file)


class CacheSpace:
    """Keeps the cache within LANSEG_CACHE_GB, by deleting the files that were used longest ago.

    Files that were used since this object was made stay: a data set larger than the cache would otherwise replace
    every entry before reading it again.
    """

    def __init__(self) -> None:
        self.started = time.time() - 2  # Some file systems round times down by this much.
        self._limit, self._granted, self._lock = _size_limit(), 0.0, threading.Lock()

    def store(self, file: Path, content: bytes) -> None:
        try:
            if self._reserve(len(content)):
                return write_whole(file, content)
            cause = "it has reached LANSEG_CACHE_GB, or the disk is nearly full"
        except OSError as error:
            cause = error.strerror or str(error)
        raise LansegError(
            f"No more files can be cached in {cache_folder()} ({cause}). "
            "Raise LANSEG_CACHE_GB, or set LANSEG_CACHE to another folder."
        )

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if size > self._granted:
                room = self._make_room(size)
                # Other processes write too, so the folder is measured again long before this one could fill it.
                self._granted = max(room / 16, size) if room >= size else 0
            if has_room := size <= self._granted:
                self._granted -= size
            return has_room

    def _make_room(self, size: int) -> float:
        (root := cache_folder()).mkdir(parents=True, exist_ok=True)
        files = sorted(
            (status.st_mtime + kept, status.st_size, path)
            for name, kept in _KEPT_FOR.items()
            for path, status in _files_below(str(root / name))
        )
        used = sum(length for _, length, _ in files)
        disk = used + shutil.disk_usage(root).free
        limit = min(
            min(DEFAULT_LIMIT_GB * 1e9, disk / 2) if self._limit is None else self._limit, disk - _RESERVED_DISK_BYTES
        )
        # Measuring the folder is slow, so a cache that is 99% full frees a tenth at once.
        if used + size > 0.99 * limit >= size:
            for kept_until, length, path in files:
                if used + size <= 0.9 * limit or kept_until >= self.started:
                    break
                with contextlib.suppress(OSError):
                    Path(path).unlink()
                    used -= length
        return limit - used if used + size <= 0.99 * limit else 0


def _size_limit() -> float | None:
    if not (text := os.environ.get("LANSEG_CACHE_GB", "").strip()):
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
            return gigabytes * 1e9
    raise LansegError(f"LANSEG_CACHE_GB is {text!r:.40}, which is not a size. Give gigabytes, such as 20 or 0.5.")


def _files_below(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """The files below a folder, each with its stat. Other processes may be deleting them."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(entry.path)
            else:
                with contextlib.suppress(OSError):
                    yield entry.path, entry.stat(follow_symlinks=False)
