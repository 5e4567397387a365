"""Runs a model over a user's files, or a live source. A file that cannot be read is reported, and the rest go on."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanseg.media.images import own_bit_depth, read_image
from lanseg.media.live import LiveSource
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.inputs import Input
from lanseg.predict.outputs import OutputFolder, lanes_entry
from lanseg.predict.prediction import Prediction
from lanseg.predict.submissions import Submission
from lanseg.predict.video import Line, mark_live, mark_video
from lanseg.report.draw import printable
from lanseg.system.errors import LansegError
from lanseg.system.progress import progress


@dataclass
class Job:
    ensemble: Ensemble
    out: OutputFolder
    smooth: bool = False
    on_line: Callable[[Line], None] | None = None
    """Hears of the lanes of each image and frame, in order."""
    done: list[Input] = field(default_factory=list)
    failed: list[Input] = field(default_factory=list)

    def mark(self, inputs: Sequence[Input]) -> None:
        for _ in self._images([each for each in inputs if not each.is_video]):
            pass
        for video in (each for each in inputs if each.is_video):
            try:
                self._video(video)
                self.done.append(video)
            except LansegError as error:
                self._fail(video, error)

    def submit(self, submission: Submission) -> Path | None:
        """Mark the submission's images and write it, unless one is missing: that would lower a score unseen."""
        target = self.out.root / submission.file_name
        with self.out.writing_submission(target) as partial:
            submission.write(partial, self._images(submission.inputs, submission))
            if self.failed:
                shutil.rmtree(partial.parent)
        return None if self.failed else target

    def watch(self, source: LiveSource) -> tuple[int, dict[str, Path]]:
        """Mark a live source until it is stopped. Returns the number of frames, and the files.

        A recording cannot be made again, so it gets a new name, and is written in place to outlive any failure.
        """
        stem = f"{source.label}_{time.strftime('%Y%m%d-%H%M%S')}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        choices = (self.out.files(Input(f"{name}.mp4", name)) for name in names)
        files = next(each for each in choices if not any(map(os.path.lexists, each.values())))
        lines = mark_live(self.ensemble, source, files.get("overlays"), files.get("lanes"), smooth=self.smooth)
        count = 0
        try:
            with progress(printable(source.name)) as report, contextlib.closing(lines):
                for count, line in enumerate(lines, 1):
                    report(count, None)
                    if self.on_line:
                        self.on_line({"video": source.name, **line})
        finally:
            for file in filter(Path.is_file, files.values()):
                self.out.results.record(file, file)
        return count, files if count else {}

    def _video(self, video: Input) -> None:
        with contextlib.ExitStack() as stack:
            files = {kind: stack.enter_context(self.out.writing(file)) for kind, file in self.out.files(video).items()}
            report = stack.enter_context(progress(printable(video.name)))
            paths = Path(video.path), files.get("overlays"), files.get("lanes")
            lines = stack.enter_context(contextlib.closing(mark_video(self.ensemble, *paths, smooth=self.smooth)))
            for count, (line, length) in enumerate(lines, 1):
                report(count, length)
                if self.on_line:
                    self.on_line({"video": video.path, **line})

    def _images(self, images: Sequence[Input], submission: Submission | None = None) -> Iterator[Any]:
        def write(source: Input, prediction: Prediction) -> tuple[Input, Line | None, Any]:
            self.out.write(source, prediction)
            line = lanes_entry(source, prediction) if self.on_line else None
            return source, line, submission.entry(source, prediction) if submission else None

        depths = bit_depths(images, self.ensemble.bit_depth)
        results = self.ensemble.run(
            images,
            lambda source: read_image(source.path, bit_depth=depths[folder_of(source)]),
            write,
            group=folder_of,
            failed=self._fail,
        )
        with progress("Images") as report:
            for source, line, entry in results:
                self.done.append(source)
                report(len(self.done) + len(self.failed), len(images))
                if self.on_line and line:
                    self.on_line(line)
                yield entry

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        named = "" if Path(source.path).name in str(error) else f"{source.path}: "
        sys.stderr.write(f"error: {named}{error}\n")  # In one piece, since several threads read.


def folder_of(source: Input) -> str:
    return os.path.dirname(source.path) or os.curdir  # noqa: PTH120 (a Path costs too much in a long list)


def bit_depths(images: Sequence[Input], models: int | None) -> dict[str, int | None]:
    """The model's depth. One that was trained on 8 bits has none, so a folder of deeper images gets its own."""
    folders = defaultdict(list)
    for source in images:
        folders[folder_of(source)].append(source.path)
    depths = {}
    for folder, files in folders.items():
        deep = (file for file in files if file.lower().endswith((".png", ".tif", ".tiff", ".pgm", ".ppm")))
        depths[folder] = models or max(filter(None, map(own_bit_depth, deep)), default=None)
    return depths
