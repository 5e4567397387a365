"""Reading text that people and their tools wrote."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer

from lanseg.system.errors import LansegError

MAX_TEXT_BYTES = 1 << 30

_LEGACY_ENCODINGS = ["utf_16", "gb2312", "cp1252"]
_OPENING_BYTES = 1 << 16


def decode(raw: bytes) -> str | None:
    """None if the bytes are not text."""
    try:
        text = raw.decode("utf-8-sig")  # A detector takes a few words of valid UTF-8 for GBK.
    except UnicodeDecodeError:
        # The default threshold is for prose, and refuses short lists of file names as noise.
        if (match := charset_normalizer.from_bytes(raw, threshold=1, cp_isolation=_LEGACY_ENCODINGS).best()) is None:
            return None
        text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A file in UTF-8, UTF-16, GBK or Windows-1252, with its line ends as newlines."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise LansegError(f"{path} is {size:,} bytes, over the limit of {max_bytes:,} for this kind of file.")
        text = decode(path.read_bytes())
    except OSError as error:
        raise LansegError(f"Cannot read {path}: {error.strerror}.") from None
    if text is None:
        raise LansegError(f"{path} is not text in UTF-8, UTF-16, GBK or Windows-1252. Save it as UTF-8.")
    return text


def opening_of(path: Path) -> str:
    """The ASCII characters at the start of a file, to recognise its format by. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(_OPENING_BYTES).replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
    except OSError:
        return ""
