import json
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.classes import Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.media.images import read_image
from lanseg.report import suggest_page
from tests.predict.models import FRAME, file_size_limit, metadata, road, save, trained_run, write_dataset, write_run
from tests.predict.videos import write_video

pytestmark = pytest.mark.slow
FORMATS = pytest.mark.parametrize("kind", ["labelme", "cvat"])


def suggest(*words, out, weights=None):
    return main(["suggest", *map(str, words), "--weights", str(weights or trained_run()), "--out", str(out)])


def photos(folder, seeds):
    for seed in seeds:
        save(folder / f"{seed}.png", road(seed)[0])
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def samples(folder):
    dataset = lanseg.open_dataset(folder, use_drafts=True, split_by="name", keep_copies=True)
    return dataset, {Path(each.image).name: each for each in (*dataset.train, *dataset.val)}


@FORMATS
def test_a_video_becomes_a_data_set_of_its_frames_and_their_lanes(tmp_path, kind, capsys):
    video, out = write_video(tmp_path / "test drive.mp4", [road(seed)[0] for seed in range(90)]), tmp_path / "out"
    assert suggest(video, "--count", 4, "--format", kind, out=out) == 0
    assert "Picked 4 of 45 frames" in capsys.readouterr().out
    dataset, found = samples(out)
    assert (dataset.format, dataset.classes.names, len(found)) == (kind, ("background", "lane"), 4)
    assert dataset.read_label.width == 3
    for name, sample in found.items():
        image, truth = road(int(name.removeprefix("test drive_").removesuffix(".jpg")))
        assert np.abs(read_image(sample.image).astype(int) - image).mean() < 4
        assert truth[dataset.read_label(sample, FRAME) > 0].mean() > 0.85
        assert [len(lane) <= 8 for lane in dataset.lanes(sample)] == [True, True]
    assert (out / "contact_sheet.html").read_text("utf-8").count("<img") == 4
    assert main(["check", str(out), "--set", "data.use_drafts=true"]) == 0


def test_the_files_have_what_the_tools_require_and_say_who_labelled_them(tmp_path):
    photos(tmp_path / "in", [1])
    assert suggest(tmp_path / "in", out=tmp_path / "a") == 0
    document = json.loads((tmp_path / "a" / "1.json").read_text())
    assert (document["imagePath"], document["imageData"]) == ("1.jpg", None)
    assert document["flags"] == {"model-labelled": True}
    assert {(each["shape_type"], each["description"]) for each in document["shapes"]} == {
        ("linestrip", "model-labelled")
    }
    assert suggest(tmp_path / "in", "--format", "CVAT", out=tmp_path / "b") == 0
    with zipfile.ZipFile(tmp_path / "b" / "for_cvat.zip") as archive:
        assert archive.namelist() == ["annotations.xml", "images/1.jpg"]
        root = ElementTree.fromstring(archive.read("annotations.xml"))
    assert root.find("image").attrib == {"id": "0", "name": "1.jpg", "width": "256", "height": "144"}
    assert [(each.get("source"), each.get("occluded")) for each in root.iter("polyline")] == [("auto", "0")] * 2


@FORMATS
def test_a_second_round_adds_new_frames_and_keeps_every_edit(tmp_path, kind, capsys):
    source, out = photos(tmp_path / "in", range(5)), tmp_path / "in" / "out"
    assert suggest(source, "--count", 3, "--format", kind, out=out) == 0
    for file in [*out.glob("*.json"), *out.glob("*.xml")]:
        file.write_text(file.read_text().replace('"lane"', '"solid"').replace(">lane<", ">solid<"))
    (out / "line_width.txt").write_text("7\r\n", "utf-8-sig")
    before = contents(out)
    assert suggest(source, "--count", 3, "--format", kind, out=out) == 0
    said = capsys.readouterr().err
    assert "fewer than 3" in said
    assert before.items() < contents(out).items() and (out / "contact_sheet_2.html").is_file()
    dataset, found = samples(out)
    assert sorted(found) == [f"{seed}.jpg" for seed in range(5)] and dataset.read_label.width == 7
    assert dataset.classes.names == ("background", "solid")

    before = contents(out)
    assert suggest(source, "--format", kind, out=out) == 2
    assert "already labelled" in capsys.readouterr().err and contents(out) == before


def labelled(folder):
    return [Path(sample.image).name for sample in open_dataset(DataConfig(path=str(folder))).train]


def test_a_labelme_draft_is_a_label_once_it_is_changed_or_confirmed(tmp_path, capsys):
    assert suggest(photos(tmp_path / "in", range(6)), out=tmp_path / "out") == 0
    assert main(["check", str(tmp_path / "out")]) == 2 and "untick its flag" in capsys.readouterr().err
    documents = [json.loads((tmp_path / f"out/{seed}.json").read_text()) for seed in range(6)]
    documents[0]["shapes"][0]["points"][0][0] += 2
    documents[1]["shapes"].pop()
    documents[2]["shapes"][1]["label"] = "dashed"
    documents[3]["flags"]["model-labelled"] = False
    documents[4]["shapes"] = [{**shape, "mask": None} for shape in documents[4]["shapes"][::-1]]  # Only saved again.
    for seed, document in enumerate(documents):
        (tmp_path / f"out/{seed}.json").write_text(json.dumps({**document, "version": "5.8.1"}))
    save(tmp_path / "out/5.jpg", road(5)[0])  # An image editor drops the checksum.
    assert labelled(shutil.copytree(tmp_path / "out", tmp_path / "copy")) == [f"{seed}.jpg" for seed in range(4)]


def test_a_cvat_draft_is_known_after_cvat_has_forgotten_it(tmp_path, capsys):
    assert suggest(photos(tmp_path / "in", range(4)), "--format", "cvat", out=tmp_path / "out") == 0
    file = tmp_path / "out/annotations.xml"
    root = ElementTree.fromstring(file.read_text().replace('source="auto"', 'source="file"').replace(">tag<", ">any<"))
    ElementTree.ElementTree(root).write(file)
    assert main(["check", str(tmp_path / "out")]) == 2 and "tag `confirmed`" in capsys.readouterr().err
    assert samples(tmp_path / "out")[0].classes.names == ("background", "lane")
    images = root.findall("image")
    images[0][0].set("points", "10.00,140.00;100.00,60.00")
    ElementTree.SubElement(images[2], "tag", label="confirmed")
    ElementTree.ElementTree(root).write(file)
    assert labelled(tmp_path / "out") == ["0.jpg", "2.jpg"]


def test_a_data_sets_root_gives_neither_held_out_frames_nor_masks(tmp_path):
    root = write_dataset(tmp_path / "data", (("train", 2), ("val", 1)))
    save(root / "more/small_copy.jpg", cv2.resize(road(100)[0], (192, 108), interpolation=cv2.INTER_AREA))
    save(root / "test/new.jpg", road(50)[0])
    assert suggest(root, out=tmp_path / "out") == 0
    assert [name.split("_")[:2] for name in samples(tmp_path / "out")[1]] == [["images", "train"]] * 2


def test_frames_of_any_split_of_data_are_left_out_under_any_name(tmp_path):
    write_dataset(tmp_path / "data", (("train", 2), ("val", 1)))
    for name, seed in {"a": 0, "b": 1, "c": 100, "d": 7}.items():
        save(tmp_path / "in" / f"{name}.jpg", road(seed)[0])
    save(tmp_path / "in/e.jpg", road(8)[0])
    assert suggest(tmp_path / "in/e.jpg", out=tmp_path / "more") == 0
    assert suggest(tmp_path / "in", "--data", tmp_path / "data", "--data", tmp_path / "more", out=tmp_path / "out") == 0
    assert list(samples(tmp_path / "out")[1]) == ["d.jpg"]


@FORMATS
def test_names_stay_text_and_apart_and_a_bare_frame_is_kept(tmp_path, kind, capsys):
    for seed, name in enumerate(["day/A.png", "day_a.png", "a&b <i>\\\x01.png"]):
        save(tmp_path / "in" / name, road(seed)[0])
    save(tmp_path / "in" / "bare.png", np.full((144, 256, 3), 70, np.uint8))
    run = write_run(tmp_path / "run", metadata(Classes.from_names(["background", '<b>"线 & lane'])))
    assert suggest(tmp_path / "in", "--format", kind, out=tmp_path / "out", weights=run) == 0
    assert "found nothing in bare.jpg" in capsys.readouterr().err
    dataset, found = samples(tmp_path / "out")
    assert sorted(map(str.lower, found)) == ["a&b _i___.jpg", "bare.jpg", "day_a.jpg", "day_a_2.jpg"]
    assert dataset.classes.names[1] == '<b>"线 & lane' and not dataset.read_label(found["bare.jpg"], FRAME).any()
    assert '<b>"线' not in (tmp_path / "out" / "contact_sheet.html").read_text("utf-8")


def test_a_broken_file_is_named_and_the_rest_go_on(tmp_path, capsys):
    pytest.importorskip("av")
    source = photos(tmp_path / "in", [1])
    for name in ("bad.jpg", "bad.mp4"):
        (source / name).write_bytes(b"nothing")
    assert suggest(source, out=tmp_path / "out") == 2
    said = capsys.readouterr().err
    assert "bad.jpg" in said and "bad.mp4" in said and "2 of 3 files failed" in said
    assert list(samples(tmp_path / "out")[1]) == ["1.jpg"]


def test_a_folder_that_would_no_longer_read_is_refused(tmp_path, capsys):
    source = photos(tmp_path / "in", [1, 2])
    assert suggest(source, "--count", 1, "--format", "cvat", out=tmp_path / "cvat") == 0
    write_dataset(tmp_path / "masks")
    before = contents(tmp_path)
    causes = {"cvat": "Give --format cvat", "masks": "as --data", "in": "holds images", "in/1.png": "is a file"}
    for out, cause in causes.items():
        assert suggest(source, out=tmp_path / out) == 2
        assert cause in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["a.mp4", "--count", 0], "--count"), (["a.mp4", "--count", 1001], "1,000"), (["/dev/video99"], "Record it")],
)
def test_bad_arguments_are_refused_before_a_model_is_loaded(tmp_path, capsys, words, cause):
    assert suggest(*words, out=tmp_path / "out", weights="absent") == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_full_disk_leaves_no_half_round(tmp_path):
    source, weights = photos(tmp_path / "in", range(3)), trained_run()
    with file_size_limit(25_000):  # The frames fit, and the contact sheet does not.
        assert suggest(source, out=tmp_path / "out", weights=weights) == 2
    assert contents(tmp_path / "out") == {}


def test_a_file_that_a_person_saves_meanwhile_is_kept(tmp_path, monkeypatch, capsys):
    theirs, contact_sheet = tmp_path / "out" / "annotations.xml", suggest_page.render

    def saving(*arguments):
        theirs.write_text("mine")
        return contact_sheet(*arguments)

    monkeypatch.setattr(suggest_page, "render", saving)
    assert suggest(photos(tmp_path / "in", [1]), "--format", "cvat", out=tmp_path / "out") == 2
    assert contents(tmp_path / "out") == {theirs: b"mine"} and "appeared" in capsys.readouterr().err
