"""Cameras and streams. The newest frame is always returned, so a slow model drops frames and never lags."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from lanseg.media.video import Clip, Frame, VideoFile, open_stream
from lanseg.system.errors import LansegError
from lanseg.system.names import hide_password

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "tcp", "udp")
_OPEN_SECONDS, _SILENCE_SECONDS = 10.0, 5.0
_RETRY_SECONDS, _POLL_SECONDS = 0.5, 0.1
_UNDECODABLE_SECONDS = 15.0
"""A receiver may have to wait 10 s for a key frame. After that, a stream with no frame is not video."""
_MAX_WAITING = 2000
"""The most packets to queue. Each key frame clears the queue, but some streams have none."""


def is_live(word: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://|/dev/(video\d+$|v4l/)", word))


class LiveSource(Clip):
    """A thread receives packets. The caller's thread decodes them, and skips to the last key frame if it is behind."""

    def __init__(self, address: str, note: Callable[[str], None]) -> None:
        super().__init__(hide_password(address))
        scheme, is_url, rest = address.partition("://")
        self._scheme = scheme.lower() if is_url else ""
        self._address = f"{self._scheme}://{rest}" if is_url else address
        if is_url and self._scheme not in _SCHEMES:
            raise LansegError(f"Cannot read {self.name}: a stream starts with one of {'://, '.join(_SCHEMES)}://.")
        self._note = note
        self.dropped = self.reconnections = 0
        self.is_endless = True
        """False once the URL turns out to be a file on a web server."""
        self.stopped = False
        """Set it to end the frames. It is not a threading.Event, because a signal handler must not wait for a lock."""
        self._arrived = threading.Condition()
        self._waiting: list[tuple[Any, Any, float]] = []
        self._skipped = 0

    @property
    def label(self) -> str:
        """The host and port, or the device, for file names."""
        return re.sub(r"[^A-Za-z0-9]+", "-", Path(self.name).name).strip("-")[:60] or "live"

    def __iter__(self) -> Generator[Frame, None, None]:
        import av

        try:
            container, stream = self._open()
        except av.FFmpegError as error:
            advice = "its address, user and password, and that it sends video" if self._scheme else "that it is free"
            raise LansegError(f"Cannot open {self.name}: {error.strerror}. Check {advice}.") from None
        if self._scheme.startswith("http") and container.duration and container.size > 0:
            container.close()
            self.is_endless = False
            yield from self._remote_file()
            return
        self._read_properties(stream)
        receiver = threading.Thread(target=self._receive, args=(container, stream), name="receiver", daemon=True)
        receiver.start()
        try:
            yield from self._newest()
        finally:
            self.stopped = True
            receiver.join(1)

    def _remote_file(self) -> Iterator[Frame]:
        """A file on a web server has an end and can wait, so no frame of it is dropped."""
        with VideoFile(self._address, self.name, _SILENCE_SECONDS) as video:
            for frame in video:
                self.rate, self.pixel_aspect = video.rate, video.pixel_aspect
                if self.stopped:
                    return
                yield frame

    def _newest(self) -> Iterator[Frame]:
        import av

        count, start, last_frame = 0, None, time.monotonic()
        while not self.stopped:
            with self._arrived:
                if not self._waiting:
                    self._arrived.wait(_POLL_SECONDS)
                packets, self._waiting = self._waiting, []
                skipped, self._skipped = self._skipped, 0
            newest = None
            for decoder, packet, arrival in packets:
                if decoder is not self._decoder and count:  # A new connection has its own wait for a key frame.
                    last_frame = arrival
                self._decoder = decoder
                try:
                    for picture in decoder.decode(packet):
                        skipped += newest is not None
                        newest = picture, arrival
                except av.FFmpegError:
                    skipped += 1  # Damaged on the way, or it refers to a frame from before we joined.
            # Frames that queued while the stream was opening do not count as dropped.
            self.dropped += skipped if count else 0
            if newest:
                start = newest[1] if start is None else start
                yield Frame(count + self.dropped, newest[1] - start, self._to_rgb(newest[0]))
                count, last_frame = count + 1, time.monotonic()
            elif (packets or not count) and time.monotonic() - last_frame > _UNDECODABLE_SECONDS:
                raise LansegError(
                    f"{self.name} has sent no frame that can be decoded for {_UNDECODABLE_SECONDS:.0f} seconds. "
                    "Check that a video player shows it."
                )

    def _open(self) -> tuple[Any, Any]:
        options = {"analyzeduration": "1000000", "fpsprobesize": "3"}
        if self._scheme.startswith("rtsp"):
            # Over UDP, a busy receiver loses parts of frames.
            options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
            # PyAV's own time-out does not cover the closing of a session.
            options["timeout"] = str(round(_SILENCE_SECONDS * 1e6))
        kind, timeout = None if self._scheme else "v4l2", (_OPEN_SECONDS, _SILENCE_SECONDS)
        return open_stream(self._address, self.name, format=kind, options=options, timeout=timeout)

    def _receive(self, container: Any, stream: Any) -> None:
        while container is not None:
            with container:
                cause = self._demux(container, stream)
                if not self.stopped:
                    self._note(f"Lost {self.name} ({cause}). Reconnecting until Ctrl-C.")
            container, stream = self._reconnect()

    def _demux(self, container: Any, stream: Any) -> str:
        """Queue packets until the stream ends. Returns the reason."""
        import av

        decoder = stream.codec_context
        try:
            for packet in container.demux(stream):
                if self.stopped:
                    break
                if not packet.size:
                    continue
                if not self._scheme:  # A camera has few buffers, and stalls until they are released.
                    packet, borrowed = av.Packet(bytes(packet)), packet
                    packet.is_keyframe = borrowed.is_keyframe
                    del borrowed
                with self._arrived:
                    if packet.is_keyframe or len(self._waiting) >= _MAX_WAITING:
                        self._skipped += len(self._waiting)
                        self._waiting = []
                    self._waiting.append((decoder, packet, time.monotonic()))
                    self._arrived.notify()
        except av.ExitError:
            return "it timed out"
        except av.FFmpegError as error:
            return str(error.strerror)
        return "it ended"

    def _reconnect(self) -> tuple[Any, Any]:
        import av

        while not self.stopped:
            time.sleep(_RETRY_SECONDS)
            try:
                opened = self._open()
            except (av.FFmpegError, LansegError):
                continue
            self.reconnections += 1
            self._note(f"Reconnected to {self.name}.")
            return opened
        return None, None
