import itertools
import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.cli import main
from lanseg.media import live
from lanseg.media.live import LiveSource, is_live
from lanseg.media.video import Frame
from lanseg.predict.infer import Job
from lanseg.predict.outputs import VIDEO_FILES, OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from lanseg.system.names import hide_password
from lanseg.system.results import Results
from tests.predict.models import ColourModel, road, trained_run
from tests.predict.streams import PASSWORD, USER, RtspCamera, http_camera, stamp_of, wait_for
from tests.predict.videos import read_video, steered, typed_model, write_video


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def camera(tmp_path):
    camera = RtspCamera(tmp_path)
    camera.start()
    yield camera
    camera.stop()


@pytest.mark.slow
def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted(camera):
    source, stamps = LiveSource(camera.url, print), []
    frames = iter(source)
    next(frames)
    for _ in range(4):
        due = camera.sent + 15
        wait_for(lambda due=due: camera.sent >= due)
        frame = next(frames)
        stamps.append((stamp_of(frame.image), frame.number))
        assert stamps[-1][0] >= due - 7
    frames.close()
    assert len({stamp - number for stamp, number in stamps}) == 1
    assert source.dropped == frame.number - 4 > 40


@pytest.mark.slow
def test_the_command_outlasts_a_break_hides_the_password_and_ends_well_on_ctrl_c(camera, tmp_path):
    out, printed = tmp_path / "out", tmp_path / "printed.jsonl"
    command = [
        sys.executable,
        "-m",
        "lanseg",
        "infer",
        camera.url,
        "--weights",
        "starter-paint",
        "--out",
        out,
        "--json",
    ]
    with printed.open("w") as stdout:
        child = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda: printed.read_text().count("\n") > 5)
        camera.stop()
        time.sleep(0.5)
        before = printed.read_text().count("\n")
        camera.start()
        wait_for(lambda: printed.read_text().count("\n") > before + 5)
        child.send_signal(signal.SIGINT)
        said = child.communicate(timeout=30)[1]
    finally:
        child.kill()
    assert child.returncode == 0 and "Reconnections: 1" in said and "rtsp://127.0.0.1:" in said
    lines = [json.loads(line) for line in printed.read_text().splitlines()]
    (overlay,), (lanes,) = (out / "overlays").iterdir(), (out / "lanes").iterdir()
    assert len(read_video(overlay)[0]) == len(lines) == len(lanes.read_text().splitlines())
    assert lines[-1]["frame"] - lines[-1]["dropped"] == len(lines) - 1
    assert all(lane["track"] for lane in lines[-1]["lanes"]) and lines[-1]["lanes"]
    for file in (printed, *(each for each in out.rglob("*") if each.is_file())):
        shown = str(file).encode() + file.read_bytes() + said.encode()
        assert not any(secret.encode() in shown for secret in (PASSWORD, USER, "/road"))


@pytest.mark.slow
def test_a_wrong_password_is_an_error_that_does_not_show_it(camera):
    with pytest.raises(LansegError, match=r"rtsp://127.0.0.1:\d+: .*401") as caught:
        next(iter(LiveSource(camera.url.replace(PASSWORD, "mistyped"), print)))
    assert "mistyped" not in str(caught.value)


@pytest.mark.slow
def test_motion_jpeg_goes_on_after_the_server_hangs_up(tmp_path):
    notes = []
    with http_camera(tmp_path) as url:
        source = LiveSource(f"{url}/live?user=a&pwd=hunter2", notes.append)
        frames = list(itertools.takewhile(lambda _: source.reconnections < 2, source))
    assert frames[0].image.shape == (144, 256, 3) and frames[-1].time > 0.5
    assert "Lost" in notes[0] and "Reconnected" in notes[1] and "hunter2" not in str(notes) + source.label


def test_a_file_on_a_web_server_is_read_whole_and_ends(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", [road(0)[0]] * 9)
    words = ["--weights", str(trained_run()), "--outputs", "none", "--json", "--out", str(tmp_path / "out")]
    with http_camera(tmp_path) as url:
        assert main(["infer", f"{url}/a.mp4", *words]) == 0
    assert [json.loads(line)["frame"] for line in capsys.readouterr().out.splitlines()] == list(range(9))
    assert not (tmp_path / "out").exists()


def test_cameras_and_urls_are_live_and_files_are_not():
    assert all(map(is_live, ["/dev/video0", "/dev/v4l/by-id/usb-cam", "RTSP://camera/1", "http://camera/a.mjpg"]))
    assert not any(map(is_live, ["video0", "C://clips/a.mp4", "/dev/shm/video0.mp4", "clips/*.mp4"]))


@pytest.mark.slow
def test_a_stream_of_rubbish_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_UNDECODABLE_SECONDS", 0.5)
    with http_camera(tmp_path) as url, pytest.raises(LansegError, match="no frame that can be decoded"):
        next(iter(LiveSource(f"{url}/live-rubbish", print)))


def record(url, out, frames, seconds=600):
    source, lines = LiveSource(url, print), []

    def count(line):
        lines.append(line)
        source.stopped = len(lines) >= frames

    Job(Predictor([ColourModel()]), OutputFolder(out), on_line=count).record(source, seconds)
    return [line["frame"] for line in lines]


def recorded(out):
    """Each segment's frame numbers."""
    segments = [[json.loads(line)["frame"] for line in file.open()] for file in sorted(out.glob("lanes/*"))]
    videos = [read_video(file)[0] for file in sorted(out.glob("overlays/*"))]
    assert list(map(len, videos)) == list(map(len, segments)) and all(each[0].time == 0 for each in videos)
    return segments


@pytest.mark.slow
def test_two_streams_from_one_host_at_one_moment_get_separate_files(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "noon")
    with http_camera(tmp_path) as url, ThreadPoolExecutor() as pool:
        numbers = list(pool.map(lambda count: record(f"{url}/live{count}", tmp_path, count), (3, 4)))
    assert sorted(recorded(tmp_path)) == sorted(numbers)


@pytest.mark.slow
def test_a_recording_comes_in_segments(tmp_path):
    with http_camera(tmp_path) as url:
        numbers = record(f"{url}/live", tmp_path, 12, 0.1)
    segments = recorded(tmp_path)
    assert len(segments) > 2 and list(itertools.chain(*segments)) == numbers
    assert (tmp_path / "index.html").read_text().count('href="reports/') == len(segments)


class Replay(LiveSource):
    """A camera that waits for its reader."""

    def __init__(self, images):
        super().__init__("/dev/video0", print)
        self._images = images

    def __iter__(self):
        return (Frame(number, number / 10, image) for number, image in enumerate(self._images))


@pytest.mark.slow
def test_a_recording_stays_within_its_limit_and_deletes_only_its_own_oldest_segments(tmp_path):
    notes, sizes, predictor = [], [], Predictor([ColourModel()])
    Job(predictor, OutputFolder(tmp_path)).record(Replay([road(0)[0]] * 2), 600)
    earlier = set(tmp_path.glob("*/*"))

    def measure(_):
        sizes.append(sum(file.stat().st_size for file in set(tmp_path.glob("*/*")) - earlier))

    job = Job(predictor, OutputFolder(tmp_path, note=notes.append), on_line=measure)
    job.record(Replay([road(0)[0]] * 60), 600, 100_000)
    assert 50_000 < max(sizes) < 100_000 and earlier < set(tmp_path.glob("*/*"))
    names = {kind: sorted(file.stem for file in set(tmp_path.glob(f"{kind}/*")) - earlier) for kind in VIDEO_FILES}
    kept = len(names["overlays"])
    assert names["overlays"] == names["lanes"] == names["reports"] == names["events"][-kept:] != names["events"]
    assert (tmp_path / "index.html").read_text().count('href="reports/') == kept + 1
    assert len(notes) == 1 and "newest 0.0001 GB" in notes[0]


@pytest.mark.parametrize(("free", "flags", "said"), [(500, [], "32"), (10, [], "5"), (10, ["--keep-gb", "8"], "8")])
def test_the_limit_is_on_by_default_and_fits_the_disk(tmp_path, monkeypatch, capsys, free, flags, said):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free * 1e9))
    monkeypatch.setattr(live, "LiveSource", lambda *_: Replay([road(0)[0]]))
    monkeypatch.setattr("lanseg.predict.predictor.load_backends", lambda *_: [ColourModel()])
    assert main(["infer", "/dev/video0", "--out", str(tmp_path / "new/out"), *flags]) == 0
    assert capsys.readouterr().err.count(f"keeps its newest {said} GB") == 1


@pytest.mark.slow
def test_a_segment_does_not_end_in_a_lane_change_and_is_whole_after_a_failure(tmp_path):
    def frames():
        yield from steered([*np.linspace(0, 3.6, 31), *[3.6] * 12])
        [growing] = set(tmp_path.glob("overlays/*_0002.mp4"))
        assert Results(tmp_path).owns(growing)  # So it is, after a kill.
        raise LansegError("The camera broke.")

    with pytest.raises(LansegError, match="broke"):
        Job(Predictor([typed_model()]), OutputFolder(tmp_path)).record(Replay(frames()), 1.95)
    first, second = (file.read_text().splitlines()[1:] for file in sorted(tmp_path.glob("events/*")))
    assert len(first) == 1 and first[0].startswith("lane_change") and not second
    assert len(recorded(tmp_path)[0]) > 21 and "into the recording" in max(tmp_path.glob("reports/*")).read_text()


SECRET = st.text("XYZ@:/#?&%= ").map("Q{}Q".format)


@given(SECRET, st.sampled_from(["rtsp://me:{}@host/a", "rtsp:/{}@host", "http://host/{}", "http://host:1?a={}"]))
def test_no_part_of_a_secret_is_shown_wherever_it_is(secret, form):
    assert hide_password(form.format(secret)).partition("://")[2] in ("host", "host:1", "***")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://TOKEN@cam.local:554/key/1?odd=x", "rtsp://cam.local:554"),
        ("rtsp://me:p@ss@[::1]:8554/a", "rtsp://[::1]:8554"),
        ("rtsp://me:password", "rtsp://***"),
        ("--out=udp://host:1?key=a", "--out=udp://host:1"),
        ("C:/clips/a.mp4", "C:/clips/a.mp4"),
    ],
)
def test_only_the_scheme_host_and_port_are_shown(url, shown):
    assert hide_password(url) == shown


@pytest.mark.parametrize("words", [["infer"], ["infer", "a.jpg"], ["suggest"], ["export", "--out", "a.onnx", "--data"]])
@pytest.mark.parametrize("url", ["htp://SECRET@127.0.0.1/SECRET.mp4", "rtsp:/127.0.0.1/SECRET.mp4"])
def test_a_url_that_cannot_be_used_is_not_shown_in_the_error(tmp_path, monkeypatch, capfd, words, url):
    monkeypatch.chdir(tmp_path)
    assert main([*words, url]) == 2
    assert "SECRET" not in "".join(capfd.readouterr())
