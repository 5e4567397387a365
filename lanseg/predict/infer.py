"""What `lanseg infer` writes for each image, video or live source."""

from __future__ import annotations

import contextlib
import csv
import itertools
import json
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from lanseg.media.encode import to_planes, video_writer
from lanseg.media.live import LiveSource
from lanseg.media.video import Clip, Video
from lanseg.predict.inputs import FileLoop, Input
from lanseg.predict.outputs import IMAGE_FILES, VIDEO_FILES, OutputFolder
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.report import draw
from lanseg.report.drive import DriveReport, Events
from lanseg.system.names import printable
from lanseg.system.pool import usable_cores
from lanseg.system.progress import progress
from lanseg.system.results import origin_of

if TYPE_CHECKING:
    from lanseg.predict.submissions import Submission

_LARGEST_SEGMENT = 0.1
"""The largest segment, as a fraction of a recording's size limit. Only whole segments are deleted."""
_LONGEST_CROSSING = 30
"""Seconds by which a segment may run over, so that a lane change is not cut in two."""
_MAX_DRAWING_THREADS = 4

Write = Callable[[Prediction], None]


class Job(FileLoop):
    def __init__(
        self,
        predictor: Predictor,
        out: OutputFolder,
        smooth: bool = True,
        on_line: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        """`on_line` is called with the JSON object of each image and frame, in order."""
        super().__init__(predictor)
        self.out, self.smooth, self.on_line = out, smooth, on_line
        self.frames = 0
        self.last_video: dict[str, Path] = {}
        """The files that were written for the last video."""

    def run(self, inputs: Sequence[Input]) -> None:
        for _ in self._write_images(inputs):
            pass
        self.videos(inputs, self._write_video)

    def submit(self, submission: Submission) -> Path | None:
        """Run on the submission's images and write it. If an image fails, write nothing: the score would be too low."""
        name, suffixes = Path(submission.file_name).stem, {"": Path(submission.file_name).suffix}
        self.out.plan(name, suffixes)
        with self.out.writing(name, suffixes) as files:
            submission.write(files[""], self._write_images(submission.inputs, submission))
            if self.failed:
                return None
            return self.out.keep(files, name, suffixes, origin_of(Path(each.path) for each in submission.inputs))[""]

    def record(self, source: LiveSource, seconds: float, limit: float = math.inf) -> None:
        """Run on a live source until it is stopped, in segments. The oldest are deleted to stay within `limit` bytes.

        A recording cannot be repeated, so it gets a new name, and is written in place so that it survives a crash.
        """
        name, origin = f"{source.label}_{time.strftime('%Y%m%d-%H%M%S')}", os.urandom(8).hex()
        segments: deque[list[Path]] = deque()
        number, start = 1, 0.0

        def segment_of(prediction: Prediction) -> int:
            nonlocal number, start
            now, longest = prediction.time or 0, seconds + (_LONGEST_CROSSING if prediction.departure else 0)
            is_large = segments and _size(segments[-1]) > _LARGEST_SEGMENT * limit
            if source.is_endless and (now - start >= longest or is_large):
                number, start = number + 1, now
            return number

        with contextlib.closing(self.predictor.track(source, smooth=self.smooth)) as predictions:
            for _, frames in itertools.groupby(predictions, segment_of):
                ending = f"_{number:04d}" if source.is_endless else ""
                name = self.out.reserve(name, ending, origin)
                files = self.out.files(name + ending, VIDEO_FILES)
                segments.append([file for kind, file in files.items() if kind != "events"])
                if number == 1 and source.is_endless and segments[0] and limit < math.inf:
                    self.out.note(
                        f"This recording keeps its newest {limit / 1e9:.3g} GB. Older segments are deleted, "
                        "except for their events. --keep-gb changes this."
                    )
                self._segment(frames, source, name + ending, origin)
                while len(segments) > 1 and _size(itertools.chain(*segments)) > (1 - _LARGEST_SEGMENT) * limit:
                    self.out.delete(segments.popleft())

    def _segment(self, predictions: Iterable[Prediction], source: LiveSource, name: str, origin: str) -> None:
        files = self.out.files(name, VIDEO_FILES)
        report = _new_report(files, source, source.name)
        try:
            self._write_frames(predictions, source, source.name, files, report)
        finally:
            report = report if report and report.frames else None
            there = {kind: file for kind, file in files.items() if file.exists() or (report and kind == "reports")}
            self.last_video = self.out.keep(there, name, VIDEO_FILES, origin, report)

    def _write_video(self, source: Input, video: Video) -> None:
        with self.out.writing(source.name, VIDEO_FILES) as files:
            origin, report = origin_of([Path(source.path)]), _new_report(files, video, source.public_path)
            predictions = self.predictor.track(video, smooth=self.smooth)
            self._write_frames(predictions, video, source.public_path, files, report)
            self.last_video = self.out.keep(files, source.name, VIDEO_FILES, origin, report)

    def _write_frames(
        self,
        predictions: Iterable[Prediction],
        clip: Clip,
        name: str,
        files: Mapping[str, Path],
        report: DriveReport | None,
    ) -> None:
        """Write every output of a video or a live source, except the report's page, which needs the final name."""
        kinds = {"overlays": _overlay_writer, "lanes": _lanes_writer, "events": _events_writer}
        with contextlib.ExitStack() as stack, progress(printable(name)) as show_progress:
            writers = [stack.enter_context(kinds[kind](file, clip)) for kind, file in files.items() if kind in kinds]
            for prediction in predictions:
                if report:
                    report.add(prediction.time or 0, prediction.road, prediction.overlay)
                for write in writers:
                    write(prediction)
                self.frames += 1
                show_progress((prediction.number or 0) + 1, clip.length)
                if self.on_line:
                    self.on_line({"video": name, **_frame_entry(clip, prediction)})

    def _write_images(self, inputs: Sequence[Input], submission: Submission | None = None) -> Iterator[Any]:
        """Write each image's outputs, and yield its entry in the submission."""

        def write(source: Input, prediction: Prediction) -> tuple[Any, Any]:
            with self.out.writing(source.name, IMAGE_FILES) as files:
                _write_image(files, source, prediction)
                self.out.keep(files, source.name, IMAGE_FILES, origin_of([Path(source.path)]))
            return self.on_line and _image_entry(source, prediction), submission and submission.entry(
                source, prediction
            )

        for line, entry in self.images(inputs, write):
            if self.on_line:
                self.on_line(line)
            yield entry


def _new_report(files: Mapping[str, Path], clip: Clip, name: str) -> DriveReport | None:
    return DriveReport(name, float(1 / clip.rate)) if "reports" in files else None


def _size(files: Iterable[Path]) -> int:
    """The total bytes of the files that still exist. The user may move a finished segment at any time."""
    total = 0
    for file in files:
        with contextlib.suppress(OSError):
            total += file.stat().st_size
    return total


def _image_entry(source: Input, prediction: Prediction) -> dict[str, Any]:
    width, height = prediction.frame
    return {"image": source.public_path, "width": width, "height": height, **prediction.road.as_json()}


def _frame_entry(clip: Clip, prediction: Prediction) -> dict[str, Any]:
    entry = {"frame": prediction.number, "time": round(prediction.time or 0, 4)}
    if isinstance(clip, LiveSource):
        entry["dropped"] = clip.dropped
    width, height = prediction.frame
    return {**entry, "width": width, "height": height, **prediction.road.as_json()}


def _write_image(files: Mapping[str, Path], source: Input, prediction: Prediction) -> None:
    if "overlays" in files:
        draw.save_image(files["overlays"], prediction.overlay())
    if "masks" in files:
        draw.save_mask(files["masks"], prediction.mask, prediction.classes)
    if "lanes" in files:
        files["lanes"].write_text(json.dumps(_image_entry(source, prediction)) + "\n", "utf-8")


def _open_lines(file: Path, clip: Clip) -> IO[str]:
    """Open a text output. A live one is line-buffered, since it is read as it grows and may be killed."""
    return file.open("w", encoding="utf-8", buffering=1 if isinstance(clip, LiveSource) else -1)


@contextlib.contextmanager
def _lanes_writer(file: Path, clip: Clip) -> Iterator[Write]:
    with _open_lines(file, clip) as lines:
        yield lambda prediction: print(json.dumps(_frame_entry(clip, prediction)), file=lines)


@contextlib.contextmanager
def _events_writer(file: Path, clip: Clip) -> Iterator[Write]:
    """Write the events file, with each row as soon as its event ends."""
    events = Events()

    def write(prediction: Prediction) -> None:
        events.add(prediction.time or 0, prediction.road.event)
        write_all_but(1 if events.in_progress else 0)

    def write_all_but(count: int) -> None:
        while len(events.all) > count:
            event = events.all.pop(0)
            rows.writerow([event.kind, f"{event.start:.3f}", f"{event.end:.3f}", event.side, event.style, event.color])

    with _open_lines(file, clip) as lines:
        rows = csv.writer(lines, lineterminator="\n")
        rows.writerow(["event", "start", "end", "side", "style", "color"])
        try:
            yield write
        finally:
            write_all_but(0)


@contextlib.contextmanager
def _overlay_writer(file: Path, clip: Clip) -> Iterator[Write]:
    """Write the overlay video. Threads draw ahead of the encoder, except when live, where a kill would lose frames."""
    live, threads = isinstance(clip, LiveSource), min(usable_cores(), _MAX_DRAWING_THREADS)
    drawing: deque[tuple[Future[Any], float]] = deque()
    start: tuple[tuple[int, int], float] | None = None

    def write(prediction: Prediction) -> None:
        nonlocal start
        size, time = start = start or (prediction.frame, prediction.time or 0)
        drawing.append((pool.submit(lambda: to_planes(prediction.overlay(), size)), (prediction.time or 0) - time))
        encode_all_but(0 if live else threads)

    def encode_all_but(count: int) -> None:
        while len(drawing) > count:
            planes, time = drawing.popleft()
            encode(planes.result(), time)

    with video_writer(file, clip, live=live) as encode, ThreadPoolExecutor(threads) as pool:
        yield write
        encode_all_but(0)
