"""Names of files and streams: how they are given, shown, sorted and told apart."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

PathLike = str | os.PathLike[str]


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def as_paths(paths: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | os.PathLike) else paths or ())]


def printable(text: str) -> str:
    """The text on one line, with control characters and a file name's undecodable bytes replaced."""
    hidden = ("Cc", "Cs", "Cn", "Zl", "Zp")
    return "".join("\ufffd" if unicodedata.category(letter) in hidden else letter for letter in text)


def some_of(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def natural_order(name: str) -> str:
    """A sort key that puts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def file_key(name: object) -> str:
    """A key that is equal for names that Windows or macOS would treat as one file."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def numbered(stem: str, separator: str = "_") -> Iterator[str]:
    """The names to try in turn, until one is free: a, a_2, a_3."""
    return itertools.chain([stem], (f"{stem}{separator}{number}" for number in itertools.count(2)))


def shortest_tails(paths: Sequence[str]) -> list[str]:
    """The shortest suffix of each path, in whole parts, that no other path has."""
    parts = {path: PurePath(os.path.abspath(path)).parts for path in paths}  # noqa: PTH100 (a link keeps its name)
    owners = Counter(own[start:] for own in set(parts.values()) for start in range(len(own)))

    def tail(own: tuple[str, ...]) -> str:
        tails = (own[start:] for start in reversed(range(len(own))))
        return "/".join(next((each for each in tails if owners[each] == 1), own))

    return [tail(parts[path]) for path in paths]


# A stream's URL, whose secrets stay out of everything that is printed or written

# A Path turns :// into :/. A scheme has two letters or more, unlike a Windows drive.
_URL = re.compile(r"([A-Za-z][\w+.-]+):/+(.*)", re.DOTALL)
# An @ after the first / may end a password that has a / in it, so such a URL shows no host at all.
_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?)(?:[/?#][^@]*)?")


def is_url(text: str) -> bool:
    return bool(_URL.match(text)) and not os.path.lexists(text)


def hide_password(text: str) -> str:
    """`text` with a URL in it cut down to its scheme, host and port. Cameras take keys in every other part."""
    return _URL.sub(_public_part, text)


def _public_part(url: re.Match[str]) -> str:
    host = _HOST.fullmatch(url[2])
    return f"{url[1]}://{host[1] if host else '***'}"
