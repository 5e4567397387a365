"""Marks the lanes in a video or a live source, with tracks, in constant memory."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.lanes import Tracker
from lanseg.media.encode import to_planes, video_writer
from lanseg.media.live import LiveSource
from lanseg.media.video import Frame, VideoFile, sample_frames
from lanseg.predict.crops import SAMPLE_FRAMES, Mount
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.system.pool import ordered_map

Line = dict[str, Any]
"""A frame's entry in the lanes file."""


def mark_video(
    ensemble: Ensemble, source: Path, overlay: Path | None, lanes: Path | None, *, smooth: bool = False
) -> Generator[tuple[Line, int | None], None, None]:
    """Writes the files that are given. Yields each frame's line, with the number of frames if the video states it."""
    mounts = ensemble.cropper.look(sample_frames(source, SAMPLE_FRAMES), source)
    mount = next(iter(mounts.values()), Mount())
    tracker = Tracker(smooth, ensemble.ruler)

    def track(frame: Frame, prediction: Prediction) -> tuple[Frame, Prediction]:
        prediction.road = tracker.update(prediction.road, frame.image, float(frame.time))
        return frame, prediction

    def render(tracked: tuple[Frame, Prediction]) -> tuple[Frame, Prediction, np.ndarray | None]:
        return *tracked, to_planes(tracked[1].overlay()) if overlay else None

    with VideoFile(source) as video, _outputs(video, overlay, lanes) as write:
        scored = ensemble.run(video, lambda frame: frame.image, lambda *each: each, mount=lambda *_: mount)
        # Tracing is mostly Python, so in several threads it would only queue for the interpreter.
        tracked = (track(*each) for each in scored)
        for frame, prediction, planes in ordered_map(render, tracked, ensemble.workers if overlay else 0):
            yield write(frame, prediction, planes), video.length


def mark_live(
    ensemble: Ensemble, source: LiveSource, overlay: Path | None, lanes: Path | None, *, smooth: bool = False
) -> Generator[Line, None, None]:
    """One frame at a time, since a batch or a queue is delay. It ends when the source is stopped."""
    tracker, mount_of = Tracker(smooth, ensemble.ruler), ensemble.cropper.as_they_come(source.name)
    with _outputs(source, overlay, lanes) as write, contextlib.closing(iter(source)) as frames:
        for frame in frames:
            prediction = ensemble.predict(frame.image, mount_of(frame.image, float(frame.time)))
            prediction.road = tracker.update(prediction.road, frame.image, float(frame.time))
            planes = to_planes(prediction.overlay()) if overlay else None
            yield write(frame, prediction, planes, dropped=source.dropped)


@contextlib.contextmanager
def _outputs(clip: VideoFile | LiveSource, overlay: Path | None, lanes: Path | None) -> Iterator[Callable[..., Line]]:
    """Nothing is opened before the first frame, so a source that never starts leaves no file."""
    live = isinstance(clip, LiveSource)
    encode: Any = None
    lines: Any = None

    def write(frame: Frame, prediction: Prediction, planes: np.ndarray | None, **counts: int) -> Line:
        nonlocal encode, lines
        line = {"frame": frame.number, "time": round(float(frame.time), 4), **counts, **prediction.road.as_json()}
        if overlay:
            if not encode:
                overlay.parent.mkdir(parents=True, exist_ok=True)
                encode = files.enter_context(video_writer(overlay, clip, live=live))
            encode(planes, frame.time)
        if lanes:
            if not lines:
                lanes.parent.mkdir(parents=True, exist_ok=True)
                lines = files.enter_context(lanes.open("w", encoding="utf-8", buffering=1 if live else -1))
            lines.write(json.dumps(line) + "\n")
        return line

    with contextlib.ExitStack() as files:
        yield write
