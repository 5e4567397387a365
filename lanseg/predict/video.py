"""Marks the lanes in a video, a few frames at a time, and writes H.264 that browsers play."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lanseg.geometry import size_of
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.reader.images import MAX_PIXELS
from lanseg.system.errors import LansegError
from lanseg.system.files import replacing

SMOOTHING = 0.5
_FALLBACK_RATE = 25
_SLACK_SECONDS, _SLACK_FRAMES = Fraction(1, 4), 3  # Writers disagree on how long the last frames last.
_BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with. Untagged, players guess by the frame's size.

_Frame = tuple[Fraction, np.ndarray]
"""Seconds from the start, and the upright RGB image."""


def mark_video(
    ensemble: Ensemble,
    source: Path,
    overlay: Path,
    lanes: Path,
    *,
    smooth: bool = False,
    progress: Callable[[int, int | None], None] | None = None,
) -> int:
    """Write the overlay video and one JSON line a frame, both whole or absent. Returns the number of frames."""
    try:
        import av
    except ImportError:
        raise LansegError(f"{source} is a video, which needs PyAV: pip install av") from None
    count = 0
    with (
        _Reader(av, source) as reader,
        replacing(overlay) as partial_overlay,
        replacing(lanes) as partial_lanes,
        partial_lanes.open("w", encoding="utf-8") as lines,
    ):
        results = ensemble.run(reader, lambda frame: frame[1], _render, smoothing=SMOOTHING if smooth else 0.0)
        try:
            with av.open(str(partial_overlay.absolute()), "w", "mp4", {"movflags": "+faststart"}) as container:
                stream = None
                for time, planes, found in results:
                    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
                    stream = stream or _add_stream(container, frame, reader)
                    frame.time_base = stream.codec_context.time_base
                    frame.pts = round(time / frame.time_base)
                    container.mux(stream.encode(frame))
                    lines.write(json.dumps({"frame": count, "time": round(float(time), 4), **found}) + "\n")
                    count += 1
                    if progress:
                        progress(count, reader.length)
                if stream is None:
                    raise LansegError(f"{source} holds no frame. Check that it plays, or copy it again.")
                container.mux(stream.encode())
        except av.FFmpegError as error:
            raise LansegError(f"Cannot write {overlay}: {error.strerror}.") from None
    return count


def _render(frame: _Frame, prediction: Prediction) -> tuple[Fraction, np.ndarray, dict[str, Any]]:
    picture = prediction.overlay()
    width, height = size_of(picture)
    if width % 2 or height % 2:  # The only pixel format that every browser plays needs even sides.
        picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return frame[0], cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420), prediction.road.as_json()


def _add_stream(container: Any, first: Any, reader: _Reader) -> Any:
    stream = container.add_stream("libx264", reader.rate, {"preset": "superfast", "crf": "23"})
    stream.width, stream.height, stream.pix_fmt = first.width, first.height, "yuv420p"
    context = stream.codec_context
    # Ticks that divide a frame exactly, and are fine enough for a phone's uneven timing.
    context.time_base = Fraction(1, reader.rate.numerator * math.ceil(10_000 / reader.rate.numerator))
    context.colorspace = _BT601
    context.thread_type = "FRAME"
    if reader.pixel_aspect:
        context.sample_aspect_ratio = reader.pixel_aspect
    return stream


class _Reader:
    def __init__(self, av: Any, path: Path) -> None:
        self._av, self._path = av, path
        try:
            self._container = av.open(str(path.absolute()), metadata_errors="replace")
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from None
        if not self._container.streams.video:
            self._container.close()
            raise self._unreadable("it has no video track")
        self._stream = stream = self._container.streams.video[0]
        self._format = self._container.format.name.partition(",")[0]
        # A bare stream has no container to give an average, and FFmpeg reports 25 whatever the stream says.
        average = None if self._format in ("h264", "hevc") else stream.average_rate
        self.rate = Fraction(average or stream.guessed_rate or _FALLBACK_RATE).limit_denominator(1001)
        # AVI stores no times, and those that FFmpeg makes up are in the order of decoding.
        self._has_stamps = self._format != "avi"
        self.length: int | None = stream.frames or None
        self.pixel_aspect: Fraction | None = stream.sample_aspect_ratio

    def __enter__(self) -> _Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[_Frame]:
        converter = self._av.video.reformatter.VideoReformatter()
        time = -1 / self.rate
        for index, frame in enumerate(self._decode()):
            if index == 0:
                start, width, height, turns = frame.pts, frame.width, frame.height, round(frame.rotation / 90) % 4
                if turns % 2 and self.pixel_aspect:
                    self.pixel_aspect = 1 / self.pixel_aspect
            is_stamped = self._has_stamps and None not in (start, frame.pts)
            stamp = (frame.pts - start) * self._stream.time_base if is_stamped else None
            time = self._time_after(time, stamp)
            image = converter.reformat(frame, width, height, "rgb24").to_ndarray()
            yield time, np.ascontiguousarray(np.rot90(image, turns))

    def _decode(self) -> Iterator[Any]:
        packets, end = 0, Fraction(0)
        # Matroska states only the length of its longest track.
        tracks = list(self._container.streams) if self._format == "matroska" else [self._stream]
        try:
            self._check_size(self._stream)
            for packet in self._container.demux(tracks):
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, (stamp + (packet.duration or 0)) * packet.time_base)
                if packet.stream.index != self._stream.index:
                    continue
                packets += packet.size > 0
                if packet.is_corrupt:
                    raise self._unreadable(f"it is cut short or damaged at frame {packets}")
                for frame in packet.decode():
                    self._check_size(frame)
                    yield frame
        except self._av.FFmpegError as error:
            raise self._unreadable(f"{error.strerror}, at frame {packets}") from None
        if (stated := self._stated_seconds()) - end > max(_SLACK_SECONDS, _SLACK_FRAMES / self.rate):
            raise self._unreadable(f"it is cut short, at {float(end):.1f} of {float(stated):.1f} seconds")

    def _stated_seconds(self) -> Fraction:
        """The length in the header, or 0. Other containers have none, or one that FFmpeg estimates from the file."""
        if self._format == "matroska":
            return Fraction(self._container.duration or 0, self._av.time_base)
        ticks = {"mov": self._stream.duration, "avi": self._stream.frames}.get(self._format)
        return (ticks or 0) * self._stream.time_base

    def _time_after(self, previous: Fraction, stamp: Fraction | None) -> Fraction:
        """Keep uneven timing, but not a container's rounding to milliseconds, nor stamps that go back."""
        regular, slack = previous + 1 / self.rate, Fraction(1, 1000)
        return regular if stamp is None or stamp < previous + slack or abs(stamp - regular) <= slack else stamp

    def _check_size(self, picture: Any) -> None:
        if picture.width * picture.height > MAX_PIXELS:
            raise LansegError(f"{self._path} has frames over the limit of {MAX_PIXELS:,} pixels. Scale it down.")

    def _unreadable(self, cause: str) -> LansegError:
        return LansegError(f"Cannot read the video {self._path}: {cause}. Check that it plays, or copy it again.")
