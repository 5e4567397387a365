"""Decodes a video into upright RGB frames with their times, and refuses one that is cut short."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ImageSequence

from lanseg.media.color import is_hdr, to_sdr
from lanseg.media.images import MAX_PIXELS, as_rgb, is_animation, opened
from lanseg.system.errors import LansegError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".h264", ".264", ".hevc", ".h265", ".265", ".mjpeg", ".mjpg"),
    *(".m2t", ".m2v", ".y4m", ".dv", ".dav"),
)

_FALLBACK_FPS, _MAX_FPS = 25, 1000
_TOLERANCE_SECONDS, _TOLERANCE_FRAMES = Fraction(1, 4), 3  # Writers disagree on how long the last frames last.
_SEEK_FROM_FRAMES = 500
"""A shorter video may have too few key frames to sample by seeking."""
_BROADCAST_FORMATS = ("mpegts", "mpeg", "h264", "hevc")
"""These are made to be joined, cut anywhere and to lose packets, so a decoder goes on after damage."""
_MAX_GAP_SECONDS = 10
"""In those formats, a longer gap between two timestamps is the start of another recording."""
_ATTACHED_PICTURE, _FULL_RANGE = 0x400, 2


class Frame(NamedTuple):
    number: int
    time: Fraction | float
    """Seconds from the start."""
    image: np.ndarray


def is_video(path: str | Path) -> bool:
    return str(path).lower().endswith(VIDEO_SUFFIXES) or is_animation(path)


def open_video(path: Path) -> Video:
    return Animation(path) if is_animation(path) else VideoFile(path)


def sample_frames(path: Path, count: int, most: int = _SEEK_FROM_FRAMES) -> Iterator[np.ndarray]:
    """As `Video.sample`. Nothing is opened until a frame is asked for."""
    with open_video(path) as video:
        yield from video.sample(count, most)


def open_stream(address: str, name: str, **options: Any) -> tuple[Any, Any]:
    """FFmpeg's container and its video stream. `name` is used in error messages."""
    import av

    # Cameras write tags that are not UTF-8. PyAV 19 accepts them, and no longer has the option.
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    if address.lower().endswith((".ts", ".mts", ".m2t", ".m2ts")):  # Joined files may number their tracks differently.
        options["container_options"] = {"merge_pmt_versions": "1"}
    container = av.open(address, **options)
    for stream in container.streams.video:
        if stream.codec_context is not None and not stream.disposition.value & _ATTACHED_PICTURE:
            return container, stream
    container.close()
    raise LansegError(f"{name} has no video track that can be decoded. Check that it plays.")


class Clip:
    """A source of frames: a file, a camera or a stream. Each frame keeps its own size."""

    def __init__(self, name: str) -> None:
        self.name, self.rate = name, Fraction(_FALLBACK_FPS)
        self.pixel_aspect: Fraction | None = None
        self.length: int | None = None
        """The number of frames, if the source states it."""
        self._converter: Any = None

    def _read_properties(self, stream: Any, *, is_raw: bool = False) -> None:
        # A raw stream has no container to give an average, and FFmpeg reports 25 whatever the stream says.
        rate = (None if is_raw else stream.average_rate) or stream.guessed_rate
        self.rate = Fraction(rate if rate and rate <= _MAX_FPS else _FALLBACK_FPS).limit_denominator(1001)
        self.pixel_aspect, self._decoder = stream.sample_aspect_ratio, stream.codec_context

    def _to_rgb(self, picture: Any) -> np.ndarray:
        """The frame as a player shows it, except that non-square pixels are not resized."""
        self._check_size(picture)
        if self._converter is None:
            from av.video.reformatter import VideoReformatter

            self._converter, self._orientation = VideoReformatter(), _orientation_of(picture)
            if self._orientation[0] and self.pixel_aspect:
                self.pixel_aspect = 1 / self.pixel_aspect
        # PyAV 16 and older ignore the frame's matrix and range unless the result's differ. For RGB, they mean nothing.
        tags = {"dst_colorspace": "FCC", "src_color_range": "JPEG" if picture.color_range == _FULL_RANGE else None}
        depth = "rgb48le" if is_hdr(self._decoder.color_trc) else "rgb24"  # With 8 bits, an HDR sky shows bands.
        image = self._converter.reformat(picture, format=depth, **tags).to_ndarray()
        if picture.interlaced_frame:
            image = _top_field(image)
        image = to_sdr(image, self._decoder.color_trc, self._decoder.color_primaries)
        is_transposed, across, down = self._orientation
        if is_transposed:
            image = cv2.transpose(image)
        if (flip := {(-1, 1): 1, (1, -1): 0, (-1, -1): -1}.get((across, down))) is not None:
            image = cv2.flip(image, flip)
        return np.ascontiguousarray(image)

    def _check_size(self, picture: Any) -> None:
        if picture.width * picture.height > MAX_PIXELS:
            raise LansegError(f"{self.name} has frames over the limit of {MAX_PIXELS:,} pixels. Scale it down.")


def _orientation_of(picture: Any) -> tuple[bool, int, int]:
    """Whether to transpose, and then the steps across and down. The display matrix can mirror as well as rotate."""
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    # It shows the point (x, y) at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    across, down = (c, b) if abs(b) > abs(a) else (a, d)
    return abs(b) > abs(a), -1 if across < 0 else 1, -1 if down < 0 else 1


def _top_field(image: np.ndarray) -> np.ndarray:
    """Deinterlace by interpolating the odd rows. They are from another moment, which doubles a line that moves."""
    image, even = image.copy(), image[::2]
    between = cv2.addWeighted(even, 0.5, np.concatenate([even[1:], even[-1:]]), 0.5, 0)
    image[1::2] = between[: len(image) // 2]
    return image


class Video(Clip):
    """A clip with an end, whose frames can all be read. Use it in a `with` block, and read it once."""

    expected_length: int
    """As `length`, but estimated where none is stated. 0 if nothing is known."""

    def __init__(self, file: Path | str, name: str | None = None) -> None:
        super().__init__(name or str(file))
        self.file, self._closing = file, contextlib.ExitStack()

    def __enter__(self) -> Video:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def __iter__(self) -> Generator[Frame, None, None]:
        return self.frames()

    def frames(self, keep: Callable[[int], bool] = lambda _: True) -> Generator[Frame, None, None]:
        """The frames for which `keep(number)` is true. The others are not converted to RGB."""
        number = -1
        for number, (time, picture) in enumerate(self._pictures()):
            if keep(number):
                yield Frame(number, time, self._to_rgb(picture))
        if number < 0:
            raise self._unreadable("it holds no frame")

    def sample(self, count: int, most: int = _SEEK_FROM_FRAMES) -> Iterator[np.ndarray]:
        """About `count` frames, evenly spread, for which at most `most` are decoded. Damage only ends them early."""
        step = max(min(self.expected_length or most // 2, most) // count, 1)
        with contextlib.suppress(LansegError):
            for frame in itertools.islice(self.frames(lambda number: number % step == 0), count):
                yield frame.image

    def _pictures(self) -> Iterator[tuple[Fraction, Any]]:
        raise NotImplementedError

    def _unreadable(self, cause: str) -> LansegError:
        return LansegError(f"Cannot read the video {self.name}: {cause}. Check that it plays, or copy it again.")


class Animation(Video):
    """A GIF, PNG, WebP or AVIF file with several frames. Only FFmpeg's newest versions read them all."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        with opened(file) as image:
            self.length = self.expected_length = getattr(image, "n_frames", 1)

    def _pictures(self) -> Iterator[tuple[Fraction, Any]]:
        time = Fraction(0)
        with opened(self.file) as image:
            for picture in ImageSequence.Iterator(image):
                picture.load()  # WebP states a frame's duration only then.
                seconds = Fraction(round(picture.info.get("duration") or 0) or 1000 // _FALLBACK_FPS, 1000)
                if not time:
                    self.rate = 1 / seconds
                yield time, picture
                time += seconds

    def _to_rgb(self, picture: Any) -> np.ndarray:
        return as_rgb(picture.copy())


class VideoFile(Video):
    def __init__(self, file: Path | str, name: str | None = None, timeout: float | None = None) -> None:
        """`file` is a path, or as text the URL of one."""
        import av

        super().__init__(file, name)
        try:
            address = str(file.absolute()) if isinstance(file, Path) else file
            self._container, self._stream = open_stream(address, self.name, timeout=timeout)
        except av.FFmpegError as error:
            raise self._unreadable(str(error.strerror)) from None
        self._closing.enter_context(self._container)
        self._stream.codec_context.thread_type = "AUTO"  # FFmpeg then decodes ahead while Python works.
        self._format = self._container.format.name.partition(",")[0]
        self._read_properties(self._stream, is_raw=self._format in ("h264", "hevc"))
        self._seconds = Fraction(self._container.duration or 0, av.time_base)
        # A file that was trimmed with no encoding counts the frames that its edit list hides.
        self.expected_length = min(filter(None, [self._stream.frames, round(self._seconds * self.rate)]), default=0)
        self.length = self.expected_length if self._stream.frames else None

    def sample(self, count: int, most: int = _SEEK_FROM_FRAMES) -> Iterator[np.ndarray]:
        import av

        if not self._seconds or self.expected_length < _SEEK_FROM_FRAMES:
            yield from super().sample(count, most)
            return
        with contextlib.suppress(LansegError, av.FFmpegError):
            self._check_size(self._decoder)
            for index in range(count):
                if index:
                    self._container.seek((self._container.start_time or 0) + self._container.duration * index // count)
                yield from map(self._to_rgb, itertools.islice(self._container.decode(self._stream), 1))

    def _pictures(self) -> Iterator[tuple[Fraction, Any]]:
        """Frames with their times. A variable frame rate is kept; rounding to milliseconds and clock resets are not."""
        step, tolerance = 1 / self.rate, Fraction(1, 1000)
        time, origin, is_joinable = -step, None, self._format in _BROADCAST_FORMATS
        for picture in self._decode():
            previous, time = time, time + step
            # AVI stores no times, and those that FFmpeg makes up are in the order of decoding.
            if picture.pts is not None and self._format != "avi":
                stamp = picture.pts * self._stream.time_base
                if origin is None or (is_joinable and not 0 <= stamp - origin - previous <= _MAX_GAP_SECONDS):
                    origin = stamp - time
                if stamp - origin >= previous + tolerance and abs(stamp - origin - time) > tolerance:
                    time = stamp - origin
            yield time, picture

    def _decode(self) -> Iterator[Any]:
        import av

        packets, end, is_strict = 0, Fraction(0), self._format not in _BROADCAST_FORMATS
        # Matroska states only the length of its longest track.
        tracks = list(self._container.streams) if self._format == "matroska" else [self._stream]
        self._check_size(self._decoder)
        try:
            for packet in self._container.demux(tracks):
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, (stamp + (packet.duration or 0)) * packet.time_base)
                if packet.stream.index != self._stream.index:
                    continue
                packets += packet.size > 0
                if packet.is_corrupt and is_strict:
                    raise self._unreadable(f"it is cut short or damaged at frame {packets}")
                with contextlib.suppress(*() if is_strict else (av.InvalidDataError,)):
                    yield from packet.decode()
        except av.FFmpegError as error:
            raise self._unreadable(f"{error.strerror}, at frame {packets}") from None
        if (stated := self._stated_seconds()) - end > max(_TOLERANCE_SECONDS, _TOLERANCE_FRAMES / self.rate):
            raise self._unreadable(f"it is cut short, at {float(end):.1f} of {float(stated):.1f} seconds")

    def _stated_seconds(self) -> Fraction:
        """The length in the header, or 0. Other containers have none, or one that FFmpeg estimates from the file."""
        if self._format == "matroska":
            return self._seconds
        ticks = {"mov": self._stream.duration, "avi": self._stream.frames}.get(self._format)
        return (ticks or 0) * self._stream.time_base
