"""Runs a model over a user's files, or a live source. A file that cannot be read is reported, and the rest go on."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanseg.media.live import LiveSource
from lanseg.media.video import Clip, open_video
from lanseg.predict.inputs import Input
from lanseg.predict.outputs import OutputFolder, frame_entry, image_entry, video_writers
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.predict.submissions import Submission
from lanseg.report.draw import printable
from lanseg.system.errors import LansegError
from lanseg.system.progress import progress
from lanseg.system.results import files_of


@dataclass
class Job:
    predictor: Predictor
    out: OutputFolder
    smooth: bool = True
    on_line: Callable[[dict[str, Any]], None] | None = None
    """Hears of the lanes of each image and frame, in order."""
    done: list[Input] = field(default_factory=list)
    failed: list[Input] = field(default_factory=list)
    frames: int = 0
    """Of all videos so far."""

    def run(self, inputs: Sequence[Input]) -> None:
        for _ in self._images([each for each in inputs if not each.is_video]):
            pass
        for source in (each for each in inputs if each.is_video):
            try:
                with (
                    open_video(Path(source.path)) as video,
                    self.out.writing(self.out.files(source.name, True)) as files,
                ):
                    self._write_frames(
                        self.predictor.track(video, smooth=self.smooth), video, source.public_path, files
                    )
                self.done.append(source)
            except LansegError as error:
                self._fail(source, error)

    def submit(self, submission: Submission) -> Path | None:
        """Run on the submission's images and write it, unless one is missing: that would lower a score unseen."""
        targets = {"submission": self.out.root / submission.file_name}
        self.out.refuse_overwriting(files_of(targets["submission"]))
        with self.out.writing(targets) as partials:
            submission.write(partial := partials["submission"], self._images(submission.inputs, submission))
            if self.failed:
                shutil.rmtree(partial, ignore_errors=True) if partial.is_dir() else partial.unlink(missing_ok=True)
        return None if self.failed else targets["submission"]

    def record(self, source: LiveSource, seconds: float, keep: int | None = None) -> dict[str, Path]:
        """Run on a live source until it is stopped, in segments of which the newest `keep` stay. Returns the last.

        A recording cannot be made again, so it gets a new name, and is written in place to outlive any failure.
        """
        name, files = f"{source.label}_{time.strftime('%Y%m%d-%H%M%S')}", dict[str, Path]()
        kept: deque[dict[str, Path]] = deque(maxlen=keep and keep + 1)
        with contextlib.closing(self.predictor.track(source, smooth=self.smooth)) as predictions:
            segments = itertools.groupby(predictions, lambda each: source.is_endless and (each.time or 0) // seconds)
            for number, (_, segment) in enumerate(segments, 1):
                ending = f"_{number:04d}" if source.is_endless else ""
                name = self.out.reserve(name, ending)
                kept.append(files := self.out.files(name + ending, True))
                for file in filter(self.out.results.proves, kept[0].values() if keep and len(kept) > keep else ()):
                    file.unlink()
                try:
                    self._write_frames(segment, source, source.name, files)
                finally:
                    for file in filter(Path.is_file, files.values()):
                        self.out.results.record(file, file)
        return files

    def _write_frames(
        self, predictions: Iterable[Prediction], clip: Clip, name: str, files: Mapping[str, Path]
    ) -> None:
        """The loop over a video's frames, live or not. For a new output, add a writer in outputs.py."""
        with video_writers(files, clip) as writers, progress(printable(name)) as report:
            for prediction in predictions:
                for write in writers:
                    write(prediction)
                self.frames += 1
                report((prediction.number or 0) + 1, clip.length)
                if self.on_line:
                    self.on_line({"video": name, **frame_entry(clip, prediction)})

    def _images(self, images: Sequence[Input], submission: Submission | None = None) -> Iterator[Any]:
        def write(source: Input, prediction: Prediction) -> tuple[Input, Any, Any]:
            self.out.write_image(source, prediction)
            line = image_entry(source, prediction) if self.on_line else None
            return source, line, submission.entry(source, prediction) if submission else None

        with progress("Images") as report:
            for source, line, entry in self.predictor.map(
                images, write, read=lambda each: each.path, failed=self._fail
            ):
                self.done.append(source)
                report(len(self.done) + len(self.failed), len(images))
                if self.on_line:
                    self.on_line(line)
                yield entry

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        named = "" if Path(source.path).name in str(error) else f"{source.path}: "
        sys.stderr.write(f"error: {named}{error}\n")  # In one piece, since several threads read.
