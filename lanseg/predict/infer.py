"""Runs a model over a user's files. One that cannot be read is reported, and the rest go on."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.draw import printable
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.predict.sources.files import Input
from lanseg.predict.video import mark_video
from lanseg.predict.writers.folder import OutputFolder
from lanseg.predict.writers.submissions import Submission
from lanseg.reader.images import read_image
from lanseg.system.errors import LansegError
from lanseg.system.files import PARTIAL_PREFIX
from lanseg.system.progress import progress


@dataclass
class Job:
    ensemble: Ensemble
    out: OutputFolder
    done: list[Input] = field(default_factory=list)
    failed: list[Input] = field(default_factory=list)

    def mark(self, inputs: Sequence[Input], *, smooth: bool = False) -> None:
        for _ in self._images([each for each in inputs if not each.is_video]):
            pass
        for video in (each for each in inputs if each.is_video):
            files = Path(video.path), self.out.overlay(video), self.out.lanes(video)
            try:
                with progress(printable(video.name)) as report:
                    mark_video(self.ensemble, *files, smooth=smooth, progress=report)
                self.done.append(video)
            except LansegError as error:
                self._fail(video, error)

    def submit(self, submission: Submission) -> Path | None:
        """Mark the submission's images and write it, unless one is missing: that would lower a score unseen."""
        target = self.out.root / submission.file_name
        if target.is_dir():
            foreign = (file for file in target.rglob("*") if file.is_file() and not file.name.endswith(".lines.txt"))
            if file := next(foreign, None):
                raise LansegError(f"The submission would replace {target}, which holds {file}. Choose another --out.")
        self.out.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=self.out.root) as scratch:
            partial = Path(scratch, submission.file_name)
            submission.write(partial, self._images(submission.inputs, submission))
            if self.failed:
                return None
            if target.is_dir():
                target.replace(Path(scratch, "earlier"))
            return partial.replace(target)

    def _images(self, images: Sequence[Input], submission: Submission | None = None) -> Iterator[Any]:
        def write(source: Input, prediction: Prediction) -> tuple[Input, Any]:
            self.out.write(source, prediction)
            return source, submission.entry(source, prediction) if submission else None

        with progress("Images") as report:
            for source, entry in self.ensemble.run(images, self._read, write):
                self.done.append(source)
                report(len(self.done) + len(self.failed), len(images))
                yield entry

    def _read(self, source: Input) -> np.ndarray | None:
        try:
            return read_image(source.path)
        except LansegError as error:
            self._fail(source, error)
            return None

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        sys.stderr.write(f"error: {error}\n")  # In one piece, since several threads read.
