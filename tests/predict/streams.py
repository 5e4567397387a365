"""Real servers on loopback, with a camera that paints each frame's number into its lanes' position."""

import contextlib
import http.server
import json
import shutil
import socket
import subprocess
import threading
import time

import av
import cv2
import numpy as np
import pytest

from tests.predict.models import road

USER, PASSWORD = "viewer", "s3cret!pw"
RATE = 25


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def stamped(number):
    """A road with the number's bits as blocks in its sky."""
    image = road(0)[0]
    image[:16] = np.repeat([255 * (number >> bit & 1) for bit in range(16)], 16)[:, None]
    return image


def stamp_of(image):
    return sum(int(image[8, 16 * bit + 8, 1] > 127) << bit for bit in range(16))


class RtspCamera:
    """mediamtx with one path, which a thread feeds in real time. `sent` is the newest frame's number."""

    def __init__(self, folder):
        if not shutil.which("mediamtx"):
            pytest.skip("needs the RTSP server mediamtx, from conda-forge")
        self._config, self.sent = folder / "mediamtx.yml", 0
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{self._port}/road"
        user = {"user": USER, "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self._port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [user],
            "paths": {"road": {}},
        }
        self._config.write_text(json.dumps(settings))

    def start(self):
        self._server = subprocess.Popen(["mediamtx", self._config], stdout=subprocess.DEVNULL, cwd=self._config.parent)
        self._stopped, before = threading.Event(), self.sent
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        try:
            wait_for(self._listens)
            self._feeder.start()
            wait_for(lambda: self.sent > before + 2)
        except BaseException:
            self._server.kill()
            raise

    def stop(self):
        self._stopped.set()
        self._server.kill()
        self._server.wait()
        self._feeder.join()

    def _listens(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self._port))

    def _feed(self):
        with contextlib.suppress(av.FFmpegError), av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
            stream = out.add_stream("libx264", RATE, {"preset": "ultrafast", "tune": "zerolatency", "g": "10"})
            stream.codec_context.width, stream.codec_context.height = 256, 144
            while not self._stopped.wait(1 / RATE):
                out.mux(stream.encode(av.VideoFrame.from_ndarray(stamped(self.sent + 1), format="rgb24")))
                self.sent += 1


@contextlib.contextmanager
def http_camera(folder):
    """Yields the server's URL. /live is Motion JPEG that breaks off every 10 frames, and the rest is `folder`.

    /live-rubbish has noise in place of each JPEG.
    """

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_GET(self):
            if not self.path.startswith("/live"):
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for number in range(10):
                    jpeg = cv2.imencode(".jpg", stamped(number))[1].tobytes()
                    jpeg = np.random.default_rng(number).bytes(len(jpeg)) if "rubbish" in self.path else jpeg
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(1 / RATE)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
