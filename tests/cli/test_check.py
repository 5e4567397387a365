import json
import shutil
import subprocess
import sys

import pytest

from lanseg.cli import main
from lanseg.media.images import read_image
from tests.data.files import photo, save, stripes

SIZE = (640, 200)


@pytest.fixture
def root(tmp_path):
    mask = stripes(1, size=SIZE)
    mask[120:, 301] = 2
    for index, split in enumerate(["train"] * 3 + ["val"] * 3):
        save(tmp_path / f"{split}/images/{index}.jpg", photo(index, SIZE))
        save(tmp_path / f"{split}/masks/{index}.png", mask)
    return tmp_path


def report_of(capsys, *words, status=0):
    assert main(["check", *map(str, words), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_the_report_of_a_sound_data_set(root, capsys):
    before = sorted(root.rglob("*"))
    report = report_of(capsys, root)
    assert (report["ok"], report["format"], report["counts"]) == (True, "folders", {"train": 3, "val": 3, "test": 0})
    assert [(each["pixels"], each["train_images"]) for each in report["classes"][1:]] == [(6 * 400, 3), (6 * 80, 3)]
    assert 80 <= report["suggested_crop_top"] <= 100
    # The line one pixel wide cannot survive the smallest size.
    assert report["sizes"][0]["best_iou"] <= 0.5 < 0.99 < report["sizes"][-1]["best_iou"]
    assert report["duplicates"] == report["near_duplicates"] == report["bad"] == []
    assert read_image(report["contact_sheet"]).std() > 20
    assert sorted(root.rglob("*")) == before


def test_duplicates_and_near_duplicates_across_splits(root, capsys):
    shutil.copy(root / "train/images/0.jpg", root / "val/images/3.jpg")
    save(root / "val/images/4.jpg", photo(1, SIZE).clip(0, 254) + 1)
    report = report_of(capsys, root)
    assert report["duplicates"] == [{"split": "val", "name": "val/images/3.jpg", "train": "train/images/0.jpg"}]
    assert report["near_duplicates"] == [{"split": "val", "name": "val/images/4.jpg", "train": "train/images/1.jpg"}]


def test_every_bad_file_is_listed_and_the_status_is_2(root, capsys):
    for index in range(40):
        save(root / f"train/images/[red]{index}.jpg", b"")
    assert len(report_of(capsys, root, status=2)["bad"]) == 40
    assert main(["check", str(root), "--set", "data.classes=[road, '[b]$x$', ':car:']"]) == 2
    out, err = capsys.readouterr()
    assert all(text in out for text in ("[red]0.jpg", "[red]39.jpg", "[b]$x$", ":car:"))
    assert "40 of 46 samples" in err


def test_nothing_usable_is_still_a_report(root, capsys):
    report = report_of(capsys, root, "--set", "data.classes=baidu9", status=2)
    assert (report["ok"], len(report["bad"]), report["sizes"], report["contact_sheet"]) == (False, 6, [], None)


def test_the_configured_geometry_is_a_candidate(root, capsys):
    report = report_of(capsys, root, "--set", "geometry.size=320x48", "--set", "geometry.crop_top=150")
    (chosen,) = (each for each in report["sizes"] if each["default_on"])
    assert (chosen["size"], report["crop_top"]) == ([320, 48], 150)
    assert chosen["best_iou"] < 0.7


@pytest.mark.slow
def test_it_needs_no_paddle(root):
    script = "import sys; sys.modules['paddle'] = None; from lanseg.cli import main; sys.exit(main())"
    result = subprocess.run([sys.executable, "-c", script, "check", root], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Every file can be read." in result.stdout
