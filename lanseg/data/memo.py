"""Remembering what was read from files until they change. A cache that cannot be read or written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lanseg.system.files import cache_folder, write_whole
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.version import __version__

_MAX_WORKERS = 16


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def file_version(path: str | None) -> tuple[int, int, int] | None:
    """The change time catches an edit whose tool put the old modification time back."""
    try:
        status = os.stat(path or "")  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def memo_file(suffix: str, *key: object) -> Path:
    return cache_folder() / "checks" / f"{digest(__version__, *key)}{suffix}"


def worker_count() -> int:
    return min(usable_cores(), _MAX_WORKERS)


def read_each(root: Path, read: Callable[[str], Any], paths: Sequence[str]) -> list[Any]:
    """`read` of each path, in threads, or as remembered. Its results must survive JSON."""
    file = memo_file(".json", str(root), read.__module__, read.__name__)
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
