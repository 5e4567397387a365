import itertools
import json
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.cli import main
from lanseg.media.live import LiveSource, is_live
from lanseg.media.urls import hide_password
from lanseg.system.errors import LansegError
from tests.predict.models import onnx_export, road, trained_run
from tests.predict.streams import PASSWORD, RtspCamera, http_camera, stamp_of, wait_for
from tests.predict.videos import read_video, write_video


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def camera(tmp_path):
    camera = RtspCamera(tmp_path)
    camera.start()
    yield camera
    camera.stop()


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


def test_the_command_outlasts_a_break_hides_the_password_and_ends_well_on_ctrl_c(camera, tmp_path):
    out, printed = tmp_path / "out", tmp_path / "printed.jsonl"
    command = [sys.executable, "-m", "lanseg", "infer", camera.url, "--weights", onnx_export(), "--out", out, "--json"]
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
    assert child.returncode == 0 and "reconnections: 1" in said and "viewer:***@127.0.0.1" in said
    lines = [json.loads(line) for line in printed.read_text().splitlines()]
    (overlay,), (lanes,) = (out / "overlays").iterdir(), (out / "lanes").iterdir()
    assert len(read_video(overlay)[0]) == len(lines) == len(lanes.read_text().splitlines())
    assert lines[-1]["frame"] - lines[-1]["dropped"] == len(lines) - 1
    assert all(lane["track"] for lane in lines[-1]["lanes"]) and len(lines[-1]["lanes"]) >= 2
    for file in (printed, *(each for each in out.rglob("*") if each.is_file())):
        assert PASSWORD.encode() not in str(file).encode() + file.read_bytes() + said.encode()


def test_a_wrong_password_is_an_error_that_does_not_show_it(camera):
    with pytest.raises(LansegError, match=r"viewer:\*\*\*@.*401") as caught:
        next(iter(LiveSource(camera.url.replace(PASSWORD, "mistyped"), print)))
    assert "mistyped" not in str(caught.value)


def test_motion_jpeg_goes_on_after_the_server_hangs_up(tmp_path):
    notes = []
    with http_camera(tmp_path) as url:
        source = LiveSource(f"{url}/live?user=a&pwd=hunter2", notes.append)
        frames = list(itertools.takewhile(lambda _: source.reconnections < 2, source))
    assert frames[0].image.shape == (144, 256, 3) and frames[-1].time > 0.5
    assert "Lost" in notes[0] and "Reconnected" in notes[1] and "hunter2" not in str(notes) + source.label


def test_a_file_on_a_web_server_is_marked_whole_and_ends(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", [road(0)[0]] * 9)
    words = ["--weights", str(trained_run()), "--outputs", "none", "--json", "--out", str(tmp_path / "out")]
    with http_camera(tmp_path) as url:
        assert main(["infer", f"{url}/a.mp4", *words]) == 0
    assert [json.loads(line)["frame"] for line in capsys.readouterr().out.splitlines()] == list(range(9))
    assert not (tmp_path / "out").exists()


def test_cameras_and_urls_are_live_and_files_are_not():
    assert all(map(is_live, ["/dev/video0", "/dev/v4l/by-id/usb-cam", "RTSP://camera/1", "http://camera/a.mjpg"]))
    assert not any(map(is_live, ["video0", "C://clips/a.mp4", "/dev/shm/video0.mp4", "clips/*.mp4"]))


@given(st.text("XYZ@:/#?&%=", min_size=1).map("Q{}".format), st.sampled_from(["rtsp://me:{}@host/a", "rtsp:/:{}@host"]))
def test_no_part_of_a_password_is_shown(password, form):
    assert hide_password(form.format(password)) == form.format("***")


@pytest.mark.parametrize(
    "form", ["http://host:80/a?user=b&Password={}&c=1", "rtsp://host/user=a_password={}", "http://host/?token={}"]
)
def test_a_password_among_the_parameters_is_hidden(form):
    assert hide_password(form.format("abc")) == form.format("***")
