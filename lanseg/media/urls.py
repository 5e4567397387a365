"""Keeps a stream's password out of all that is printed or written."""

from __future__ import annotations

import re

# Up to the last @, because people do not escape the @, / or # in a password.
_AFTER_THE_USER = re.compile(r"(:/+[^:/]*:).*@", re.DOTALL)
_NAMED_SECRET = re.compile(r"([?&;/_][\w.-]*(?:pass|pwd|psw|token|secret|key|auth|sig)[\w.-]*=)[^&]*", re.IGNORECASE)


def hide_password(text: str) -> str:
    return _NAMED_SECRET.sub(r"\1***", _AFTER_THE_USER.sub(r"\1***@", text))
