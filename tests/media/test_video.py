import json
from fractions import Fraction

import numpy as np
import pytest

from lanseg.predict.ensemble import Ensemble
from lanseg.predict.infer import Job
from lanseg.predict.inputs import Input
from lanseg.predict.outputs import OutputFolder
from lanseg.system.errors import LansegError
from tests.predict.models import ColourModel, road
from tests.predict.videos import read_video, write_video


def mark(source, **options):
    overlay, lanes = source.parent / "out/overlays/a.mp4", source.parent / "out/lanes/a.jsonl"
    job = Job(Ensemble([ColourModel()]), OutputFolder(source.parent / "out"), **options)
    job._video(Input(str(source), "a"))
    return overlay, [json.loads(line) for line in lanes.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("a.mp4", Fraction(30000, 1001)),
        ("a.mkv", Fraction(30000, 1001)),
        ("a.avi", 12),
        ("a.ts", 25),
        ("a.h264", 10),
        ("a.h264", 60),
        ("a.flv", 25),
    ],
)
def test_the_result_has_the_same_frames_and_rate_in_a_form_that_browsers_play(tmp_path, name, rate):
    overlay, lines = mark(write_video(tmp_path / name, [road(0)[0]] * 11, rate))
    frames, facts = read_video(overlay)
    assert len(frames) == 11
    assert facts == {"codec": "h264", "pixels": "yuv420p", "rate": rate}
    assert overlay.read_bytes().index(b"moov") < overlay.read_bytes().index(b"mdat")
    assert [line["frame"] for line in lines] == list(range(11))
    assert [line["time"] for line in lines] == pytest.approx([index / rate for index in range(11)], abs=1e-4)
    assert all(len(line["lanes"]) == 2 for line in lines)


def test_uneven_timing_is_kept(tmp_path):
    stamps = [0, 1, 2, 6, 7, 12]
    overlay, _ = mark(write_video(tmp_path / "a.mp4", [road(0)[0]] * 6, 25, stamps=stamps))
    assert [frame.time for frame in read_video(overlay)[0]] == pytest.approx(np.divide(stamps, 25), abs=1e-3)


def test_odd_sides_are_padded_and_colours_kept(tmp_path):
    source = write_video(tmp_path / "a.mp4", [np.full((45, 81, 3), (40, 160, 220), np.uint8)] * 2, pixels="yuv444p")
    picture = read_video(mark(source)[0])[0][0].to_ndarray(format="rgb24")
    assert picture.shape == (46, 82, 3)
    assert picture[20, 40].tolist() == pytest.approx([40, 160, 220], abs=5)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirrored):
    image, truth = road(0)
    image[:20, :20] = 235
    stored = np.rot90(image[:, ::-1] if mirrored else image, -turns)
    overlay, _ = mark(write_video(tmp_path / "a.mp4", [stored] * 2, rotation=90 * turns, mirrored=mirrored))
    picture = read_video(overlay)[0][0].to_ndarray(format="rgb24").astype(int)
    assert picture.shape == image.shape and picture[:5, :20].mean() > 200
    assert np.ptp(picture[truth > 0], axis=1).mean() > 40, "the paint is tinted"


def test_lanes_keep_their_tracks(tmp_path):
    lines = mark(write_video(tmp_path / "a.mp4", [np.roll(road(0)[0], step, axis=1) for step in range(8)]))[1]
    assert {tuple(lane["track"] for lane in line["lanes"]) for line in lines} == {(1, 2)}


def test_smoothing_bridges_a_faint_frame(tmp_path):
    image, truth = road(0)
    faint = np.where(truth[..., None], 125, image).astype(np.uint8)
    source = write_video(tmp_path / "a.mp4", [image, image, faint, image])
    assert [len(line["lanes"]) for line in mark(source)[1]] == [2, 2, 0, 2]
    assert [len(line["lanes"]) for line in mark(source, smooth=True)[1]] == [2, 2, 2, 2]


@pytest.mark.parametrize("kept", [0, 0.02, 0.8])
def test_a_video_that_is_cut_short_leaves_no_file(tmp_path, kept):
    source = write_video(tmp_path / "a.mp4", [road(seed)[0] for seed in range(12)])
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * kept)])
    with pytest.raises(LansegError, match=r"a\.mp4"):
        mark(source)
    assert not list(tmp_path.glob("out/*/*"))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
def test_a_video_that_is_cut_between_frames_is_found_by_its_stated_length(tmp_path, name):
    source = write_video(tmp_path / name, [road(seed)[0] for seed in range(30)])
    with pytest.importorskip("av").open(str(source)) as container:
        packet = list(container.demux())[12]
    source.write_bytes(source.read_bytes()[: packet.pos + packet.size])
    with pytest.raises(LansegError, match=r"cut short, at 0\.\d of 1\.2 seconds"):
        mark(source)


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, name):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / name), "w") as container:
        picture, sound = container.add_stream("libx264", 25), container.add_stream("pcm_s16le", 8000, layout="mono")
        picture.width, picture.height = 256, 144
        container.mux(picture.encode(av.VideoFrame.from_ndarray(road(0)[0], format="rgb24")) + picture.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode())
    assert len(mark(tmp_path / name)[1]) == 1


def test_a_title_that_is_not_utf8_is_no_damage(tmp_path):
    source = write_video(tmp_path / "a.mkv", [road(0)[0]] * 2)
    source.write_bytes(source.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(mark(source)[1]) == 2
