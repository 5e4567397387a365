"""Reading text that people wrote, and writing files that are whole or absent."""

from __future__ import annotations

import codecs
import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from lanseg.system.errors import LansegError

MAX_TEXT_BYTES = 1 << 30
PARTIAL_PREFIX = ".partial-"


def cache_folder() -> Path:
    """Where results that can be made again are kept. It may not exist, or be writable."""
    if chosen := os.environ.get("LANSEG_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lanseg"


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A text file in any encoding that editors save, with its line ends as newlines."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise LansegError(f"{path} is {size:,} bytes, over the limit of {max_bytes:,} for this kind of file.")
        raw = path.read_bytes()
    except OSError as error:
        raise LansegError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary name, with the same suffix, that becomes `path` if the block succeeds.

    `durable` also waits for the disk, so that the file outlives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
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
        # A failed write names no file, and the temporary name would mean nothing to the user.
        if error.errno and (error.filename is None or str(error.filename) == str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as partial:
        partial.write_bytes(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


def require_room(path: Path, size: int) -> None:
    """Raise the OSError that writing `size` bytes to `path` would. For libraries that hide it, or cut a file short."""
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY and size > limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(path))
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
