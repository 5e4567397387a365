"""The folder that `lanseg infer` writes."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.report import draw
from lanseg.system.errors import LansegError
from lanseg.system.files import PARTIAL_PREFIX, replacing
from lanseg.system.results import Results, files_of

OUTPUTS = ("overlays", "masks", "lanes")
_IMAGE_SUFFIXES = {"overlays": ".jpg", "masks": ".png", "lanes": ".json"}
_VIDEO_SUFFIXES = {"overlays": ".mp4", "lanes": ".jsonl"}


class OutputFolder:
    def __init__(self, root: Path, outputs: Collection[str] = OUTPUTS) -> None:
        if root.exists() and not root.is_dir():
            raise LansegError(f"--out {root} is a file. Choose a folder.")
        self.root, self.outputs, self.results = root, outputs, Results(root)
        self._real = {folder: os.path.realpath(root / folder) + os.sep for folder in OUTPUTS}

    def files(self, source: Input) -> dict[str, Path]:
        """The chosen outputs that such an input has."""
        suffixes = _VIDEO_SUFFIXES if source.is_video else _IMAGE_SUFFIXES
        return {kind: self.root / kind / (source.name + end) for kind, end in suffixes.items() if kind in self.outputs}

    def wrote(self, file: str) -> bool:
        """Whether `file`, by whatever path, is a result of an earlier run into this folder."""
        real = os.path.realpath(file)
        return any(
            real.startswith(start) and self.results.proves(self.root / folder / real.removeprefix(start))
            for folder, start in self._real.items()
        )

    def refuse_overwriting(self, targets: Iterable[Path]) -> None:
        """Earlier results may be replaced. Anything else there, such as inputs or a data set's masks/, may not."""
        for file in targets:
            if os.path.lexists(file) and not self.results.proves(file):
                raise LansegError(
                    f"{file} would be replaced, and it is not a result of `lanseg infer`, or has been changed since. "
                    "Move it, or choose another --out."
                )

    @contextlib.contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """Yield a temporary name that becomes `target`, with its record, if the block succeeds."""
        with replacing(target) as partial:
            yield partial
            self.refuse_overwriting([target])  # It may have appeared during a long run.
            self.results.record(target, partial)

    @contextlib.contextmanager
    def writing_submission(self, target: Path) -> Iterator[Path]:
        """As `writing`, for a file or a whole folder. If the block leaves none, the earlier one stays."""
        self.refuse_overwriting(files_of(target))
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=self.root) as scratch:
            partial = Path(scratch, "new", target.name)
            partial.parent.mkdir()
            try:
                yield partial
            except OSError as error:
                error.filename = error.filename or str(target)
                raise
            if partial.exists():
                self.refuse_overwriting(files_of(target))
                for file in files_of(partial):
                    self.results.record(target / file.relative_to(partial), file)
                if target.is_dir():
                    target.replace(Path(scratch, "earlier"))
                partial.replace(target)

    def write(self, source: Input, prediction: Prediction) -> None:
        for kind, file in self.files(source).items():
            with self.writing(file) as partial:
                if kind == "lanes":
                    partial.write_text(json.dumps(lanes_entry(source, prediction)) + "\n", "utf-8")
                elif kind == "masks":
                    draw.save_mask(partial, prediction.mask, prediction.classes)
                else:
                    draw.save_image(partial, prediction.overlay())


def lanes_entry(source: Input, prediction: Prediction) -> dict[str, Any]:
    width, height = prediction.frame
    return {"image": source.path, "width": width, "height": height, **prediction.road.as_json()}
