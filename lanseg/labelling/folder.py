"""The folder that `lanseg suggest` fills, round after round. It only ever adds files, since a person edits them."""

from __future__ import annotations

import contextlib
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset
from lanseg.data.discovery.pairing import is_image, stem_of
from lanseg.data.discovery.source import walk
from lanseg.data.formats import cvat, labelme, open_dataset
from lanseg.data.formats.drafts import Draft, Shape, write_image
from lanseg.data.labels.shapes import WIDTH_FILE
from lanseg.data.sets import for_listing
from lanseg.geometry import size_of
from lanseg.system.errors import LansegError
from lanseg.system.files import remove_leftovers, scratch_folder
from lanseg.system.names import file_key, numbered, printable

_LINE_FRACTION = 0.01
"""The line width, as a fraction of the frame's width. CULane draws 16 px on 1640, and LabelMe 10 px."""
_MAX_STEM_BYTES = 200
_ROUND_FILES = {"sheet": "contact_sheet{}.html", "annotations": "annotations{}.xml", "upload": "for_cvat{}.zip"}


class LabelFolder:
    def __init__(self, root: Path, format_name: str) -> None:
        if root.exists() and not root.is_dir():
            raise LansegError(f"--out {root} is a file. Choose a folder.")
        self.root, self.format = root, format_name
        files = walk(f"{root}{os.sep}")[0] if root.exists() else []
        self.dataset = self._open() if any(map(is_image, files)) else None
        """The labels of earlier rounds."""
        self._stems = {file_key(stem_of(name)) for name in files if is_image(name) or name.lower().endswith(".json")}
        self._pictures = "images" if format_name == "cvat" else ""
        rounds = ({kind: root / name.format(end) for kind, name in _ROUND_FILES.items()} for end in numbered(""))
        self.files = next(each for each in rounds if not any(map(os.path.lexists, each.values())))
        """The paths of this round's contact sheet and CVAT files."""
        self.drafts: list[Draft] = []

    def holds(self, file: str) -> bool:
        return self.dataset is not None and is_image(file) and Path(file).resolve().is_relative_to(self.root.resolve())

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        """Write this block's round to a scratch folder, and move it in when it is complete."""
        self.root.mkdir(parents=True, exist_ok=True)
        remove_leftovers(self.root, recursive=False)
        with scratch_folder(self.root) as self._aside:
            (self._aside / self._pictures).mkdir(exist_ok=True)
            yield
            files = [file for file in sorted(self._aside.rglob("*")) if file.is_file()]
            moves = {file: self.root / file.relative_to(self._aside) for file in files}
            for taken in filter(os.path.lexists, moves.values()):
                raise LansegError(f"{taken} appeared while the frames were picked, so none was added. Run it again.")
            (self.root / self._pictures).mkdir(exist_ok=True)
            for file, target in moves.items():
                file.rename(target)

    def add(self, name: str, image: np.ndarray, shapes: list[Shape]) -> Draft:
        stem = self._new_stem(name)
        self.drafts.append(draft := Draft(f"{stem}.jpg", size_of(image), shapes))
        write_image(self._aside / self._pictures / draft.image, image, draft)
        if self.format == "labelme":
            (self._aside / f"{stem}.json").write_text(labelme.format_draft(draft), "utf-8")
        return draft

    def finish(self, labels: Sequence[str], sheet: str) -> None:
        aside = {kind: self._aside / file.name for kind, file in self.files.items()}
        aside["sheet"].write_text(sheet, "utf-8")
        # Write no width for existing labels, since that would change how they are read.
        if self.dataset is None and not os.path.lexists(self.root / WIDTH_FILE):
            width = max(round(_LINE_FRACTION * np.median([draft.size[0] for draft in self.drafts])), 2)
            (self._aside / WIDTH_FILE).write_text(f"{width}\n", "utf-8")
        if self.format == "cvat":
            aside["annotations"].write_text(cvat.format_drafts(self.drafts, labels), "utf-8")
            with zipfile.ZipFile(aside["upload"], "w") as archive:
                archive.write(aside["annotations"], "annotations.xml")
                for draft in self.drafts:
                    archive.write(self._aside / "images" / draft.image, f"images/{draft.image}")

    def _open(self) -> Dataset:
        try:
            dataset = open_dataset(for_listing(DataConfig(path=str(self.root))))
        except LansegError as error:
            cause = str(error).partition("\n")[0]
            raise LansegError(
                f"--out {self.root} holds images, but cannot be read as a data set: {cause} "
                "Fix that, or choose a new folder."
            ) from None
        if dataset.format != self.format:
            way = f"--format {dataset.format}" if dataset.format in ("labelme", "cvat") else "it as --data"
            raise LansegError(
                f"--out {self.root} holds {dataset.format} data, and a data set has one format. "
                f"Give {way}, or choose a new folder for --out."
            )
        return dataset

    def _new_stem(self, name: str) -> str:
        """An unused file stem that is valid on Windows. It has no folder, which could affect the validation split."""
        plain = re.sub(r'[/\\:*?"<>|\ufffd-\uffff]', "_", printable(name))
        plain = plain.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").strip().lstrip(". ") or "frame"
        stem = next(each for each in numbered(plain) if file_key(each) not in self._stems)
        self._stems.add(file_key(stem))
        return stem
