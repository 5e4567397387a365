"""Reading text that people and their tools wrote."""

from __future__ import annotations

import math
import re
from pathlib import Path

import charset_normalizer

from lanseg.system.errors import LansegError

MAX_TEXT_BYTES = 1 << 30

_ENCODINGS = ["utf_8", "utf_16", "gb2312", "gb18030", "cp1252"]
_OPENING_BYTES = 1 << 16
# In each of the encodings, a character ends wherever an even number of bytes ends in one of these.
_WHOLE_CHARACTERS = re.compile(rb"(?:..)*.[\x00-\x2f]", re.DOTALL)


def decode(raw: bytes) -> str | None:
    """None if the bytes are not text."""
    matches = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf)
    fits = {encoding: each for each in matches for encoding in each.could_be_from_charset}
    # The library's own ranking puts a few words of Russian or Greek below the GBK that they also spell. It also gives
    # GBK every tie, though Fußgänger spells only characters that are too rare to be in GB2312.
    order = ("utf_16", "gb18030", "cp1252") if "gb2312" in fits else ("utf_16", "cp1252", "gb18030")
    others = [fits[encoding] for encoding in order if encoding in fits]
    match = fits.get("utf_8") or min(others, key=lambda each: each.chaos, default=None)
    return None if match is None else str(match).replace("\r\n", "\n").replace("\r", "\n")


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
    """The start of a file, to recognise it by. Empty if it cannot be read as text."""
    try:
        with path.open("rb") as file:
            raw = file.read(_OPENING_BYTES)
    except OSError:
        return ""
    whole = _WHOLE_CHARACTERS.match(raw) if len(raw) == _OPENING_BYTES else None
    return decode(whole[0] if whole else raw) or ""
