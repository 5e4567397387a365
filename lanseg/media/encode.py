"""Writes overlays as H.264 that browsers play."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from lanseg.config.fields import Size
from lanseg.geometry import size_of
from lanseg.media.video import Clip

_BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with. Untagged, players guess by the frame's size.
# With CABAC and deblocking on, the fastest preset gives the next one's size and quality in half the time.
_OPTIONS = {"preset": "ultrafast", "crf": "25", "x264-params": "cabac=1:deblock=1"}
# Fragments keep a recording playable after a kill or a power cut. On a normal end it becomes a plain MP4.
_LIVE_FLAGS, _LIVE_OPTIONS = "+frag_keyframe+hybrid_fragmented", {"tune": "zerolatency", "g": "50"}


def to_planes(picture: np.ndarray, size: Size) -> np.ndarray:
    """RGB as YUV planes for a video of that size. It is separate from the writer, so that threads can run it."""
    width, height = size
    if size_of(picture) != size:
        picture = np.asarray(ImageOps.pad(Image.fromarray(picture), size, Image.Resampling.BILINEAR))
    if width % 2 or height % 2:  # The only pixel format that every browser plays needs even sides.
        picture = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)


@contextlib.contextmanager
def video_writer(file: Path, clip: Clip, *, live: bool = False) -> Iterator[Callable[[np.ndarray, Any], None]]:
    """Yields a function that takes a frame's planes and its time in seconds. With no frame, there is no file."""
    import av

    stream, last = None, -1

    def write(planes: np.ndarray, time: Fraction | float) -> None:
        nonlocal stream, last
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        stream = stream or _add_stream(container, frame, clip, _OPTIONS | _LIVE_OPTIONS if live else _OPTIONS)
        frame.time_base = stream.codec_context.time_base
        frame.pts = last = max(round(time / frame.time_base), last + 1)
        container.mux(stream.encode(frame))

    options = {"movflags": _LIVE_FLAGS, "flush_packets": "1"} if live else {"movflags": "+faststart"}
    try:
        with av.open(str(file.absolute()), "w", "mp4", options) as container:
            yield write
            if stream is not None:
                container.mux(stream.encode())
    except av.FFmpegError as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error.strerror
        raise OSError(error.errno, cause, str(file)) from None


def _add_stream(container: Any, first: Any, clip: Clip, options: dict[str, str]) -> Any:
    stream = container.add_stream("libx264", clip.rate, options)
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = first.width, first.height, "yuv420p"
    # A time base that divides a frame exactly, and is fine enough for a phone's variable frame rate.
    context.time_base = Fraction(1, clip.rate.numerator * math.ceil(10_000 / clip.rate.numerator))
    context.colorspace = _BT601
    context.thread_type = "SLICE" if "tune" in options else "FRAME"
    if clip.pixel_aspect:
        context.sample_aspect_ratio = clip.pixel_aspect
    return stream
