"""Recognises a stream's URL, and keeps its secrets out of everything that is printed or written."""

from __future__ import annotations

import os
import re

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
