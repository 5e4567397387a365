"""The folder that `eval --out` and `compare --out` write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from lanseg.system.errors import LansegError
from lanseg.system.files import replacing
from lanseg.system.results import Results


class OutFolder:
    """Made before the work starts, so that a file in the way costs no time."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        if (place := next(each for each in (root, *root.absolute().parents) if each.exists())).is_file():
            raise LansegError(f"{place} is a file. Give --out a folder.")
        self._root, self._results = root, Results(root)
        for name in names:
            self._refuse_if_foreign(root / name)

    def write(self, name: str, content: str) -> None:
        self._refuse_if_foreign(file := self._root / name)
        with replacing(file) as partial:
            partial.write_bytes(content.encode("utf-8", "backslashreplace"))
            self._results.record(file, partial)

    def _refuse_if_foreign(self, file: Path) -> None:
        if os.path.lexists(file) and not self._results.proves(file):
            raise LansegError(
                f"{file} would be overwritten, and lanseg did not write it or it was edited since. "
                "Move it, or choose another --out."
            )
