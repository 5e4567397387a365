import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.system.results import RECORD_FILE
from tests.predict.models import file_size_limit, iou, metadata, onnx_export, road, save, trained_run, write_run
from tests.predict.videos import read_video, write_video


def infer(*words, out, weights=None):
    return main(["infer", *map(str, words), "--weights", str(weights or trained_run()), "--out", str(out)])


def files(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.glob("*/**/*") if file.is_file())


@pytest.mark.core
def test_each_image_gets_a_mask_an_overlay_and_lanes(tmp_path, capsys):
    small, large = road(1), road(2, (515, 289))
    save(tmp_path / "in" / "a.png", small[0])
    save(tmp_path / "in" / "día [2]" / "b.jpg", large[0])
    out = tmp_path / "out"
    assert infer(tmp_path / "in", out=out) == 0
    kinds = ("lanes", "json"), ("masks", "png"), ("overlays", "jpg")
    assert files(out) == [f"{kind}/{name}.{suffix}" for kind, suffix in kinds for name in ("a", "día [2]/b")]
    for name, (_, truth) in (("a", small), ("día [2]/b", large)):
        mask = Image.open(out / "masks" / f"{name}.png")
        assert mask.mode == "P" and iou(np.asarray(mask), truth) > 0.6
        assert Image.open(out / "overlays" / f"{name}.jpg").size == mask.size
        assert len(json.loads((out / "lanes" / f"{name}.json").read_text())["lanes"]) == 2
    assert str(out / "overlays") in capsys.readouterr().out


def test_a_turned_photo_gives_an_upright_mask(tmp_path):
    image, truth = road(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert infer(tmp_path / "a.jpg", out=tmp_path / "out") == 0
    assert iou(np.asarray(Image.open(tmp_path / "out/masks/a.png")), truth) > 0.6


def test_unreadable_files_are_reported_and_the_rest_go_on(tmp_path, capsys):
    whole = save(tmp_path / "in" / "good.jpg", road(1)[0]).read_bytes()
    (tmp_path / "in" / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "in" / "clip.mp4").write_text("not a video")
    assert infer(tmp_path / "in", tmp_path / "gone.png", out=tmp_path / "out") == 2
    errors = capsys.readouterr().err
    assert all(part in errors for part in ("cut.jpg", "clip.mp4", "gone.png", "3 of 4"))
    assert files(tmp_path / "out") == ["lanes/good.json", "masks/good.png", "overlays/good.jpg"]


def test_a_second_run_does_not_read_the_first_ones_results(tmp_path, capsys):
    save(tmp_path / "a.png", road(1)[0])
    assert infer(tmp_path, out=tmp_path) == 0
    before = files(tmp_path)
    assert infer(tmp_path, out=tmp_path) == 0
    assert infer(tmp_path / "overlays" / "a.jpg", out=tmp_path) == 2
    assert files(tmp_path) == before and "earlier result" in capsys.readouterr().err


@pytest.mark.parametrize(("precious", "source"), [("masks/a.png", "images"), ("overlays/a.jpg", "overlays")])
def test_labels_and_inputs_are_never_overwritten(tmp_path, capsys, precious, source):
    save(tmp_path / "images" / "a.png", road(1)[0])
    before = save(tmp_path / precious, road(2)[0]).read_bytes()
    assert infer(tmp_path / source, out=tmp_path) == 2
    assert (tmp_path / precious).read_bytes() == before and "another --out" in capsys.readouterr().err


def test_a_video_beside_an_image_of_the_same_name(tmp_path):
    save(tmp_path / "a.png", road(1)[0])
    write_video(tmp_path / "a.mov", [road(1)[0]] * 3)
    assert infer(tmp_path / "a.*", "--smooth", out=tmp_path / "out") == 0
    assert len(read_video(tmp_path / "out/overlays/a_mov.mp4")[0]) == 3
    assert len((tmp_path / "out/lanes/a_mov.jsonl").read_text().splitlines()) == 3
    assert (tmp_path / "out/masks/a_png.png").is_file()


@pytest.mark.slow
def test_an_onnx_export_runs_where_paddle_cannot_be_imported(tmp_path):
    image, truth = road(1)
    program = "import sys; sys.modules['paddle'] = None; from lanseg.cli import main; sys.exit(main())"
    words = ["infer", save(tmp_path / "a.png", image), "--weights", onnx_export(), "--out", tmp_path / "out", "--tta"]
    words += ["--crop-top", "48"]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "only flips the frames" in done.stderr and len(done.stderr.splitlines()) == 1
    assert iou(np.asarray(Image.open(tmp_path / "out/masks/a.png")), truth) > 0.7


@pytest.fixture
def apollo_run(tmp_path):
    return write_run(tmp_path / "run", metadata(Classes.from_names(["void", "dividing"], submission_ids=(0, 200))))


def test_an_apollo_submission_is_a_flat_zip_of_raw_ids(tmp_path, apollo_run):
    save(tmp_path / "in" / "Camera 5" / "1_Camera_5.jpg", road(1)[0])
    assert infer(tmp_path / "in", "--format", "apollo", out=tmp_path / "out", weights=apollo_run) == 0
    with zipfile.ZipFile(tmp_path / "out" / "apollo.zip") as archive:
        assert archive.namelist() == ["1_Camera_5.png"]
        ids = Image.open(archive.open("1_Camera_5.png"))
        assert ids.mode == "L"
        assert np.array_equal(ids, np.asarray(Image.open(tmp_path / "out/masks/Camera 5/1_Camera_5.png")) * 200)


def test_an_apollo_submission_needs_its_classes_and_distinct_frame_names(tmp_path, apollo_run, capsys):
    for folder in "ab":
        save(tmp_path / "in" / folder / "1.jpg", road(1)[0])
    assert infer(tmp_path / "in" / "a", "--format", "apollo", out=tmp_path / "out") == 2
    assert "ApolloScape's classes" in capsys.readouterr().err
    assert infer(tmp_path / "in", "--format", "apollo", out=tmp_path / "out", weights=apollo_run) == 2
    assert "both be submitted" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["tusimple", "culane", "apollo"])
def test_a_submission_that_would_lack_a_frame_is_not_written(tmp_path, apollo_run, kind):
    save(tmp_path / "in" / "a.jpg", road(1)[0])
    (tmp_path / "in" / "b.jpg").touch()
    assert infer(tmp_path / "in", "--format", kind, out=tmp_path / "out", weights=apollo_run) == 2
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == [RECORD_FILE, "lanes", "masks", "overlays"]


def test_it_says_what_it_does_not_trace_or_read(tmp_path, capsys):
    run = write_run(tmp_path / "run", metadata(Classes.from_names(["background", "drivable_area"])))
    save(tmp_path / "in" / "a.png", road(1)[0]).with_suffix(".raw").touch()
    assert infer(tmp_path / "in", out=tmp_path / "out", weights=run) == 0
    notes = capsys.readouterr().err
    assert "traced from no class. Only the masks show drivable_area" in notes and "1 .raw" in notes
    assert json.loads((tmp_path / "out/lanes/a.json").read_text())["lanes"] == []


def test_the_lanes_are_the_same_whatever_the_outputs(tmp_path, capsys):
    save(tmp_path / "in" / "a.png", road(1)[0])
    write_video(tmp_path / "in" / "b.mp4", [road(1)[0]] * 3)
    assert infer(tmp_path / "in", "--lane-width", 3.7, out=tmp_path / "all") == 0
    capsys.readouterr()
    assert infer(tmp_path / "in", "--lane-width", 3.7, "--outputs", "lanes", "--json", out=tmp_path / "lanes") == 0
    assert files(tmp_path / "lanes") == ["lanes/a.json", "lanes/b.jsonl"]
    written = [(tmp_path / "lanes" / name).read_text() for name in files(tmp_path / "lanes")]
    assert written == [(tmp_path / "all" / name).read_text() for name in files(tmp_path / "lanes")]
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line.pop("video", None) for line in printed] == [None, *["b.mp4"] * 3]
    assert printed == [json.loads(line) for line in "".join(written).splitlines()]
    assert all(line["offset_m"] == pytest.approx(3.7 * line["offset"], abs=0.5) for line in printed)


@pytest.mark.parametrize(("depth", "expected"), [(None, [125, 8]), (12, [125, 125])])
def test_sixteen_bit_frames_get_the_models_depth_or_else_each_its_own(tmp_path, depth, expected):
    for brightest in (4095, 4096):
        pixels = np.full((144, 256), 2000, np.uint16)
        pixels[-1, -1] = brightest
        save(tmp_path / "in" / f"{brightest}.png", pixels)
    run = write_run(tmp_path / "run", metadata(data={"bit_depth": depth}))
    assert infer(tmp_path / "in", out=tmp_path / "out", weights=run) == 0
    greys = [np.asarray(Image.open(file))[40, 200, 0] for file in sorted(tmp_path.glob("out/overlays/*"))]
    assert greys == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("geometry", {"size": (0, 0)}),
        ("geometry", {"size": (10**6, 10**6)}),
        ("geometry", {"frame": (0, 144)}),
        ("normalisation", {"std": (0.0, 0.2, 0.2)}),
    ],
)
def test_metadata_with_absurd_numbers_is_damaged(tmp_path, capsys, part, change):
    run = write_run(
        tmp_path / "run", metadata().model_copy(update={part: getattr(metadata(), part).model_copy(update=change)})
    )
    assert infer(save(tmp_path / "a.png", road(1)[0]), out=tmp_path / "out", weights=run) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.core
def test_sigterm_during_a_video_is_quiet_and_leaves_no_file(tmp_path):
    clip, out = write_video(tmp_path / "a.mp4", [road(1)[0]] * 200), tmp_path / "out"
    command = [sys.executable, "-m", "lanseg", "infer", clip, "--weights", trained_run(), "--out", out, "--json"]
    # Unread, the pipe fills and holds the command in the middle of the video.
    with subprocess.Popen([*command, "--crop-top", "48"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        assert files(out)
        child.terminate()
        assert child.communicate()[1] == b"" and child.returncode == 143
    assert not files(out)


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_a_full_disk_names_the_result_and_leaves_no_part_of_it(tmp_path, capsys, name):
    frames = [road(seed)[0] for seed in range(9)]
    source = save(tmp_path / name, frames[0]) if name == "a.png" else write_video(tmp_path / name, frames)
    trained_run()
    with file_size_limit(2000):
        assert infer(source, "--outputs", "overlays", out=tmp_path / "out") == 2
    said = capsys.readouterr().err
    assert str(tmp_path / "out/overlays/a.") in said and "ulimit -f" in said and not files(tmp_path / "out")


@pytest.mark.parametrize("words", [["--out", "x"], ["--out"], ["--weights"], ["--camera"]])
def test_a_misplaced_url_keeps_its_password_out_of_the_error(capsys, words):
    with pytest.raises(SystemExit):
        main(["infer", "a.jpg", *words, "rtsp://user:secret@127.0.0.1/road"])
    error = capsys.readouterr().err
    assert "rtsp://127.0.0.1" in error and "road" not in error
    assert "secret" not in error
