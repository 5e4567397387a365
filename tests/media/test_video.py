import json
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from lanseg.media.video import open_video
from lanseg.predict.infer import Job
from lanseg.predict.inputs import find_inputs
from lanseg.predict.outputs import OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import ColourModel, road
from tests.predict.videos import read_video, write_video


def read(source):
    with open_video(source) as video:
        return list(video)


def infer(source, **options):
    overlay, lanes = source.parent / "out/overlays/a.mp4", source.parent / "out/lanes/a.jsonl"
    job = Job(Predictor([ColourModel()]), OutputFolder(source.parent / "out"), **options)
    job.run(find_inputs([str(source)]))
    assert job.done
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
    overlay, lines = infer(write_video(tmp_path / name, [road(0)[0]] * 11, rate))
    frames, facts = read_video(overlay)
    assert len(frames) == 11
    assert facts == {"codec": "h264", "pixels": "yuv420p", "rate": rate}
    assert overlay.read_bytes().index(b"moov") < overlay.read_bytes().index(b"mdat")
    assert [line["frame"] for line in lines] == list(range(11))
    assert [line["time"] for line in lines] == pytest.approx([index / rate for index in range(11)], abs=1e-4)
    assert all(len(line["lanes"]) == 2 for line in lines)


def test_uneven_timing_is_kept(tmp_path):
    stamps = [0, 1, 2, 6, 7, 12]
    overlay, _ = infer(write_video(tmp_path / "a.mp4", [road(0)[0]] * 6, 25, stamps=stamps))
    assert [frame.time for frame in read_video(overlay)[0]] == pytest.approx(np.divide(stamps, 25), abs=1e-3)


def test_odd_sides_are_padded_and_colours_kept(tmp_path):
    source = write_video(tmp_path / "a.mp4", [np.full((45, 81, 3), (40, 160, 220), np.uint8)] * 2, pixels="yuv444p")
    picture = read_video(infer(source)[0])[0][0].to_ndarray(format="rgb24")
    assert picture.shape == (46, 82, 3)
    assert picture[20, 40].tolist() == pytest.approx([40, 160, 220], abs=5)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirrored):
    image, truth = road(0)
    image[:20, :20] = 235
    stored = np.rot90(image[:, ::-1] if mirrored else image, -turns)
    overlay, _ = infer(write_video(tmp_path / "a.mp4", [stored] * 2, rotation=90 * turns, mirrored=mirrored))
    picture = read_video(overlay)[0][0].to_ndarray(format="rgb24").astype(int)
    assert picture.shape == image.shape and picture[:5, :20].mean() > 200
    assert picture[truth > 0].max(axis=1).mean() > 150


def test_lanes_keep_their_tracks(tmp_path):
    lines = infer(write_video(tmp_path / "a.mp4", [np.roll(road(0)[0], step, axis=1) for step in range(8)]))[1]
    assert {tuple(lane["track"] for lane in line["lanes"]) for line in lines} == {(1, 2)}


def test_smoothing_is_on_and_bridges_a_faint_frame(tmp_path):
    image, truth = road(0)
    faint = np.where(truth[..., None], 125, image).astype(np.uint8)
    source = write_video(tmp_path / "a.mp4", [image, image, faint, image])
    assert [len(line["lanes"]) for line in infer(source, smooth=False)[1]] == [2, 2, 0, 2]
    assert [len(line["lanes"]) for line in infer(source)[1]] == [2, 2, 2, 2]


@pytest.mark.parametrize("kept", [0, 0.02, 0.8])
def test_a_video_that_is_cut_short_leaves_no_file(tmp_path, capsys, kept):
    source = write_video(tmp_path / "a.mp4", [road(seed)[0] for seed in range(12)])
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * kept)])
    job = Job(Predictor([ColourModel()]), OutputFolder(tmp_path / "out"))
    job.run(find_inputs([str(source)]))
    assert job.failed and "a.mp4" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*/*"))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
def test_a_video_that_is_cut_between_frames_is_found_by_its_stated_length(tmp_path, name):
    source = write_video(tmp_path / name, [road(seed)[0] for seed in range(30)])
    with av.open(str(source)) as container:
        packet = list(container.demux())[12]
    source.write_bytes(source.read_bytes()[: packet.pos + packet.size])
    with pytest.raises(LansegError, match=r"cut short, at 0\.\d of 1\.2 seconds"):
        read(source)


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        picture, sound = container.add_stream("libx264", 25), container.add_stream("pcm_s16le", 8000, layout="mono")
        picture.codec_context.width, picture.codec_context.height = 256, 144
        container.mux(picture.encode(av.VideoFrame.from_ndarray(road(0)[0], format="rgb24")) + picture.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode())
    assert len(infer(tmp_path / name)[1]) == 1


def test_a_title_that_is_not_utf8_is_no_damage(tmp_path):
    source = write_video(tmp_path / "a.mkv", [road(0)[0]] * 2)
    source.write_bytes(source.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(infer(source)[1]) == 2


def ffmpeg(*words):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, words)], check=True)


def tagged(matrix, primaries, transfer, extra=""):
    convert = f"zscale=min=170m:pin=709:tin=709:rin=limited:m={matrix}:p={primaries}:t={transfer}{extra}"
    tags = ["-colorspace", matrix, "-color_primaries", primaries, "-color_trc", transfer]
    return ["-vf", f"{convert},format=yuv420p10le", *tags]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        tagged("bt709", "bt709", "bt709"),
        [*tagged("smpte170m", "bt709", "bt709", ":r=full"), "-color_range", "pc"],
        tagged("bt2020nc", "bt2020", "bt709"),
        tagged("bt709", "smpte432", "bt709"),
        tagged("bt2020nc", "bt2020", "arib-std-b67", ":npl=203"),
        tagged("bt2020nc", "bt2020", "smpte2084", ":npl=203"),
    ],
    ids=["BT.709", "full range", "BT.2020", "P3", "HLG", "PQ"],
)
def test_every_colour_encoding_gives_the_colours_of_the_plain_clip(tmp_path, words):
    colours = np.array([[(20, 20, 20), (60, 180, 80), (200, 170, 50), (200, 200, 200)]], np.uint8)
    plain = write_video(tmp_path / "plain.mp4", [colours.repeat(16, 0).repeat(16, 1)] * 2)
    ffmpeg("-i", plain, *words, "-c:v", "libx264", "-crf", 8, tmp_path / "a.mp4")
    assert read(tmp_path / "a.mp4")[0].image[8, 8::16].astype(int) == pytest.approx(colours[0].astype(int), abs=8)


@pytest.mark.slow
def test_an_interlaced_line_that_moves_is_not_doubled(tmp_path):
    frames = [
        np.roll(np.pad(np.full((64, 4, 3), 235, np.uint8), ((0, 0), (8, 116), (0, 0))), 16 * n, 1) for n in range(4)
    ]
    plain = write_video(tmp_path / "plain.mp4", frames)
    ffmpeg("-i", plain, "-vf", "interlace=lowpass=0", "-flags", "+ildct", "-crf", 8, tmp_path / "a.mp4")
    assert np.abs(read(tmp_path / "a.mp4")[0].image.astype(int) - frames[0]).max() < 40


@pytest.mark.slow
def test_trimmed_footage_cover_art_and_wide_pixels(tmp_path):
    plain = write_video(tmp_path / "plain.mp4", [road(seed)[0] for seed in range(10)])
    ffmpeg("-ss", 0.16, "-i", plain, "-c", "copy", tmp_path / "trimmed.mp4")
    frames = read(tmp_path / "trimmed.mp4")
    assert (len(frames), frames[0].time) == (6, 0) and np.array_equal(frames[0].image, read(plain)[4].image)

    Image.new("RGB", (32, 32)).save(cover := tmp_path / "cover.jpg")
    sound = ["-f", "lavfi", "-i", "sine=d=0.1"]
    ffmpeg(
        *sound, "-i", cover, "-map", 0, "-map", 1, "-c:v", "copy", "-disposition:v", "attached_pic", tmp_path / "s.mp4"
    )
    with pytest.raises(LansegError, match="no video track"):
        read(tmp_path / "s.mp4")

    ffmpeg("-i", plain, "-vf", "scale=128:144,setsar=2", "-crf", 12, tmp_path / "a.mp4")
    overlay, lines = infer(tmp_path / "a.mp4")
    with av.open(str(overlay)) as container:
        assert container.streams.video[0].sample_aspect_ratio == 2
    assert lines[0]["width"] == 128 and len(lines[0]["lanes"]) == 2


def test_joined_segments_go_on_in_time_each_at_its_own_size(tmp_path):
    parts = [((256, 144), [0, 1, 2]), ((256, 144), [0, 1, 2]), ((320, 240), [9000, 9001, 9002])]
    files = [write_video(tmp_path / "part.ts", [road(0, size)[0]] * 3, stamps=at).read_bytes() for size, at in parts]
    (tmp_path / "a.ts").write_bytes(b"".join(files))
    overlay, lines = infer(tmp_path / "a.ts")
    assert [line["time"] for line in lines] == pytest.approx([number / 25 for number in range(9)])
    assert [(line["width"], line["height"]) for line in lines] == [size for size, _ in parts for _ in range(3)]
    assert all(max(y for _, y in line["lanes"][0]["points"]) > 0.9 * line["height"] for line in lines)
    assert [(frame.width, frame.height) for frame in read_video(overlay)[0]] == [(256, 144)] * 9


def test_a_transport_stream_goes_on_after_a_lost_packet(tmp_path):
    data = write_video(tmp_path / "a.ts", [road(seed)[0] for seed in range(12)]).read_bytes()
    middle = len(data) // 188 // 2 * 188
    (tmp_path / "a.ts").write_bytes(data[:middle] + data[middle + 188 :])
    frames = read(tmp_path / "a.ts")
    assert len(frames) >= 11 and frames[-1].time == Fraction(11, 25)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_an_animation_is_a_video_and_a_single_picture_is_not(tmp_path, suffix):
    first, *rest = (Image.fromarray(road(seed, (128, 72))[0]) for seed in range(3))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=[40, 80, 40], speed=10)
    first.save(tmp_path / f"b.{suffix}", speed=10)
    assert [each.is_video for each in find_inputs([str(tmp_path)])] == [True, False]
    assert [line["time"] for line in infer(tmp_path / f"a.{suffix}")[1]] == [0, 0.04, 0.12]
    assert np.abs(read(tmp_path / f"a.{suffix}")[2].image.astype(int) - np.asarray(rest[1])).mean() < 4
