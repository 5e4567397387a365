"""The folder that `lanseg infer` writes to: which name a result gets, and what it may replace."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from lanseg.report.drive import DriveReport, index_page, read_summary
from lanseg.system.errors import LansegError
from lanseg.system.files import (
    PARTIAL_PREFIX,
    name_failed_write,
    partial_name,
    remove_leftovers,
    replacing,
    write_whole,
)
from lanseg.system.names import natural_order, numbered
from lanseg.system.results import INDEX_FILE, OUTPUTS, Results, files_of, is_same_input

IMAGE_FILES = {"overlays": ".jpg", "masks": ".png", "lanes": ".json"}
VIDEO_FILES = {"overlays": ".mp4", "lanes": ".jsonl", "events": ".csv", "reports": ".html"}
"""The suffix of each output, by its folder."""
_MAX_NOTES = 3

Suffixes = Mapping[str, str]


class OutputFolder:
    """The --out of `infer`, which commands may share. A result replaces only an earlier one of the same input.

    `suffixes` is always IMAGE_FILES, VIDEO_FILES, or for a submission its own suffix under the key "".
    """

    def __init__(
        self, root: Path, outputs: Collection[str] = OUTPUTS, note: Callable[[str], None] = lambda _: None
    ) -> None:
        if root.exists() and not root.is_dir():
            raise LansegError(f"--out {root} is a file. Choose a folder.")
        self.root, self._chosen, self._results, self.note = root, {"", *outputs}, Results(root), note
        self.index: Path | None = None
        """The path of index.html, if this command wrote it."""
        self._real = {folder: os.path.realpath(root / folder) + os.sep for folder in OUTPUTS}
        self._planned: set[str] = set()
        self._numbered, self._is_index_the_users = 0, False
        remove_leftovers(root, recursive=False)
        for folder in OUTPUTS:
            remove_leftovers(root / folder)

    def files(self, name: str, suffixes: Suffixes) -> dict[str, Path]:
        """The path of each requested output for this name."""
        return {kind: file for kind, file in self._all_files(name, suffixes).items() if kind in self._chosen}

    def wrote(self, file: str) -> bool:
        """Whether `file`, by whatever path, is a result of an earlier run into this folder."""
        real = os.path.realpath(file)
        return any(
            real.startswith(start) and self._results.owns(self.root / folder / real.removeprefix(start))
            for folder, start in self._real.items()
        )

    def plan(self, name: str, suffixes: Suffixes) -> None:
        """Raise if an input's outputs would replace a user's file. Call it for each input before the work starts."""
        self._planned.add(name.casefold())
        files = (file for target in self.files(name, suffixes).values() for file in files_of(target))
        for file in itertools.filterfalse(self._results.owns, files):
            self._results.refresh()  # Another command may have written it just now.
            if not self._results.owns(file):
                raise LansegError(
                    f"{file} would be replaced, and it is not a result of `lanseg infer`, or has been changed since. "
                    "Move it, or choose another --out."
                )

    @contextlib.contextmanager
    def writing(self, name: str, suffixes: Suffixes) -> Iterator[dict[str, Path]]:
        """Yield a temporary name for each output. What is not given to `keep` in the block is deleted."""
        targets, partials = self.files(name, suffixes), dict[str, Path]()
        try:
            with contextlib.ExitStack() as stack:
                for kind, target in targets.items():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    partials[kind] = stack.enter_context(partial_name(target.parent, target.suffix))
                yield partials
        except BrokenPipeError:
            raise
        except OSError as error:
            failed = (targets[kind] for kind, partial in partials.items() if partial.name in str(error.filename))
            name_failed_write(error, next(failed, self.root))
            raise

    def keep(
        self,
        partials: Mapping[str, Path],
        name: str,
        suffixes: Suffixes,
        origin: str,
        report: DriveReport | None = None,
    ) -> dict[str, Path]:
        """Move one input's files into place, and return their paths. If another input has the name, add a number."""
        if not partials:
            return {}
        with self._results.locked():
            free = next(each for each in self._names(name) if self._is_free(each, suffixes, origin))
            targets = self.files(free, suffixes)
            if report:
                video = "../" * (free.count("/") + 1) + f"overlays/{free}.mp4" if "overlays" in partials else None
                write_whole(partials["reports"], report.page(free, video))
            for kind, partial in partials.items():
                self._move_in(partial, targets[kind], origin)
            if report:
                self._write_index()
            self._numbered += free != name
            if free != name and self._numbered <= _MAX_NOTES:
                more = " More such names are not listed." if self._numbered == _MAX_NOTES else ""
                self.note(
                    f"{self.root} already has a result named {name} from another input, so this one is {free}.{more}"
                )
        return targets

    def reserve(self, name: str, ending: str, origin: str) -> str:
        """Reserve and return an unused name, for a live segment that is written in place with this `ending`."""

        def is_unused(choice: str) -> bool:
            files = self._all_files(choice + ending, VIDEO_FILES).values()
            return not any(os.path.lexists(file) or self._results.origin(file) for file in files)

        if not self.files(name, VIDEO_FILES):
            return name
        with self._results.locked():
            name = next(filter(is_unused, self._names(name)))
            for file in self.files(name + ending, VIDEO_FILES).values():
                file.parent.mkdir(parents=True, exist_ok=True)
                self._results.record(file, None, origin)
        return name

    def delete(self, files: Iterable[Path]) -> None:
        """Delete these results, except any that the user has changed."""
        with self._results.locked():
            for file in filter(self._results.owns, files):
                file.unlink()
            if self.index:
                self._write_index()

    def _all_files(self, name: str, suffixes: Suffixes) -> dict[str, Path]:
        return {kind: self.root / kind / (name + suffix) for kind, suffix in suffixes.items()}

    def _names(self, name: str) -> Iterator[str]:
        return (each for each in numbered(name) if each == name or each.casefold() not in self._planned)

    def _is_free(self, name: str, suffixes: Suffixes, origin: str) -> bool:
        """Whether this input may use the name. All outputs are checked, so that no name is for two inputs."""
        return all(
            is_same_input(self._results.origin(file), origin) and (kind not in self._chosen or self._results.owns(file))
            for kind, target in self._all_files(name, suffixes).items()
            for file in files_of(target)
        )

    def _move_in(self, partial: Path, target: Path, origin: str) -> None:
        for file in files_of(partial):
            self._results.record(target / file.relative_to(partial), file, origin)
        if target.is_dir():
            with partial_name(target.parent) as earlier:
                target.replace(earlier)
                partial.replace(target)
        else:
            partial.replace(target)

    def _write_index(self) -> None:
        """Write index.html from all reports in the folder, whichever command wrote them."""
        folder, index = self.root / "reports", self.root / INDEX_FILE
        pages = (file for file in folder.rglob("*.html") if not file.name.startswith(PARTIAL_PREFIX))
        names = (file.relative_to(folder).as_posix().removesuffix(".html") for file in pages)
        summaries = {name: read_summary(folder / f"{name}.html") for name in sorted(names, key=natural_order)}
        drives = {name: summary for name, summary in summaries.items() if summary}
        if os.path.lexists(index) and not self._results.owns(index):
            if len(drives) > 1 and not self._is_index_the_users:
                self._is_index_the_users = True
                self.note(f"{index} was edited, or lanseg did not write it, so it is kept. Move it to get a new index.")
        elif len(drives) > 1 or index.exists():
            with replacing(index) as partial:
                partial.write_text(index_page(folder.name, drives), "utf-8")
                self._results.record(index, partial)
            self.index = index
