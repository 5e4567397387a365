"""Decodes a video into upright RGB frames with their times, and refuses one that is cut short."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lanseg.media.images import MAX_PIXELS
from lanseg.system.errors import LansegError

_FALLBACK_RATE, _MAX_RATE = 25, 1000
_SLACK_SECONDS, _SLACK_FRAMES = Fraction(1, 4), 3  # Writers disagree on how long the last frames last.
_SEEK_FROM_FRAMES = 500
"""A shorter video may have too few key frames to sample by seeking."""


class Frame(NamedTuple):
    number: int
    time: Fraction | float
    """Seconds from the start."""
    image: np.ndarray


def import_av(name: object) -> Any:
    try:
        import av
    except ImportError:
        raise LansegError(f"{name} is a video, which needs PyAV: pip install av") from None
    return av


def open_container(address: str, **options: Any) -> Any:
    av = import_av(address)
    # Cameras write tags that are not UTF-8. PyAV 19 accepts them, and no longer has the option.
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    return av.open(address, **options)


def sample_frames(path: Path, count: int) -> Iterator[np.ndarray]:
    """About `count` frames from all over a video, each decoded when asked for. Damage is left for the real reading."""
    with VideoFile(path) as video, contextlib.suppress(LansegError, import_av(path).FFmpegError):
        yield from video.sample(count)


class Clip:
    """What files and live sources share. Every frame gets the size and the turn of the first."""

    def __init__(self, name: str) -> None:
        self.name, self.rate = name, Fraction(_FALLBACK_RATE)
        self.pixel_aspect: Fraction | None = None
        self._converter: Any = None

    def describe(self, stream: Any, *, is_bare: bool = False) -> None:
        # A bare stream has no container to give an average, and FFmpeg reports 25 whatever the stream says.
        rate = (None if is_bare else stream.average_rate) or stream.guessed_rate
        self.rate = Fraction(rate if rate and rate <= _MAX_RATE else _FALLBACK_RATE).limit_denominator(1001)
        self.pixel_aspect = stream.sample_aspect_ratio

    def upright(self, picture: Any) -> np.ndarray:
        self._check_size(picture)
        if self._converter is None:
            self._converter = import_av(self.name).video.reformatter.VideoReformatter()
            self._size, self._turn = (picture.width, picture.height), _turn_of(picture)
            if self._turn[0] and self.pixel_aspect:
                self.pixel_aspect = 1 / self.pixel_aspect
        image = self._converter.reformat(picture, *self._size, "rgb24").to_ndarray()
        is_transposed, across, down = self._turn
        return np.ascontiguousarray((image.swapaxes(0, 1) if is_transposed else image)[::down, ::across])

    def _check_size(self, picture: Any) -> None:
        if picture.width * picture.height > MAX_PIXELS:
            raise LansegError(f"{self.name} has frames over the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def _turn_of(picture: Any) -> tuple[bool, int, int]:
    """Whether to transpose, and then the steps across and down. The display matrix can mirror as well as turn."""
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # It shows the point (x, y) at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    across, down = (c, b) if abs(b) > abs(a) else (a, d)
    return abs(b) > abs(a), -1 if across < 0 else 1, -1 if down < 0 else 1


class VideoFile(Clip):
    def __init__(self, file: Path | str, name: str | None = None, timeout: float | None = None) -> None:
        """`file` is a path, or as text the URL of one."""
        super().__init__(name or str(file))
        self._av = av = import_av(self.name)
        try:
            address = str(file.absolute()) if isinstance(file, Path) else file
            self._container = open_container(address, timeout=timeout)
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from None
        if not self._container.streams.video:
            self._container.close()
            raise self._unreadable("it has no video track")
        self._stream = stream = self._container.streams.video[0]
        stream.thread_type = "AUTO"  # FFmpeg then decodes ahead while Python works.
        self._format = self._container.format.name.partition(",")[0]
        self.describe(stream, is_bare=self._format in ("h264", "hevc"))
        # AVI stores no times, and those that FFmpeg makes up are in the order of decoding.
        self._has_stamps = self._format != "avi"
        self.length: int | None = stream.frames or None
        self.expected_length: int = self.length or round((self._container.duration or 0) / av.time_base * self.rate)

    def __enter__(self) -> VideoFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Generator[Frame, None, None]:
        return self.frames()

    def frames(self, keep: Callable[[int], bool] = lambda _: True) -> Generator[Frame, None, None]:
        """Those whose number `keep` is true of. The others are spared the conversion to RGB."""
        time, number = -1 / self.rate, -1
        for number, picture in enumerate(self._decode()):
            if number == 0:
                start = picture.pts
            is_stamped = self._has_stamps and None not in (start, picture.pts)
            time = self._time_after(time, (picture.pts - start) * self._stream.time_base if is_stamped else None)
            if keep(number):
                yield Frame(number, time, self.upright(picture))
        if number < 0:
            raise LansegError(f"{self.name} holds no frame. Check that it plays, or copy it again.")

    def sample(self, count: int) -> Iterator[np.ndarray]:
        duration, length = self._container.duration or 0, self.expected_length
        if not duration or length < _SEEK_FROM_FRAMES:
            step = max(min(length or _SEEK_FROM_FRAMES // 2, _SEEK_FROM_FRAMES) // count, 1)
            yield from map(self.upright, itertools.islice(self._decode(), 0, step * count, step))
            return
        self._check_size(self._stream)
        for index in range(count):
            if index:
                self._container.seek((self._container.start_time or 0) + duration * index // count)
            yield from map(self.upright, itertools.islice(self._container.decode(self._stream), 1))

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
                yield from packet.decode()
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

    def _unreadable(self, cause: str) -> LansegError:
        return LansegError(f"Cannot read the video {self.name}: {cause}. Check that it plays, or copy it again.")
