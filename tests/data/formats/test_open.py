import pytest

from lanseg.system.errors import LansegError
from tests.data.files import everything, names, opened, photo, save, stripes, write_pairs


def write_roads(root):
    for road in ("Road02/ColorImage_road02", "Road03/x", "all/Color_ROAD03", "Road030/x"):
        write_pairs(root / road, [stripes(1)] * 2)
    return root


def test_a_parent_holding_one_data_set_gives_the_same_samples(tmp_path):
    inner = write_pairs(tmp_path / "download/lanes", [stripes(1)] * 3)
    for litter in ("README.md", "download.zip", "__MACOSX/images/._0.jpg", "download/lanes/images/._0.jpg"):
        save(tmp_path / litter, "x")
    assert opened(tmp_path) == opened(inner)


def test_links_are_followed_but_not_in_circles(tmp_path):
    real = write_pairs(tmp_path / "real", [stripes(1)] * 2)
    (real / "images/loop").symlink_to(real)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/lanes").symlink_to(real)
    assert names(everything(opened(tmp_path / "data"))) == ["images/0.jpg", "images/1.jpg"]


def test_two_data_sets_are_not_mixed(tmp_path):
    write_pairs(tmp_path / "one", [stripes(1)] * 2)
    write_pairs(tmp_path / "two", ["0 0 0 1 0 1 1"] * 2, mask="labels/{}.txt")
    with pytest.raises(LansegError, match=r"several data sets: \S+one \(folders\), \S+two \(yolo\)"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent", "does not exist"),
        ("photos", "no labels"),
        ("only", "masks, but no images"),
        ("packed", "Unpack a.zip"),
        ("notes.txt", "not a list"),
    ],
)
def test_a_wrong_path_shows_the_layouts(tmp_path, path, cause):
    save(tmp_path / "photos/a.jpg", photo())
    save(tmp_path / "only/a.png", stripes(1))
    save(tmp_path / "packed/a.zip", "x")
    save(tmp_path / "notes.txt", "hello")
    with pytest.raises(LansegError, match=rf"(?s){cause}.*folders +images/.*tusimple +label_data"):
        opened(tmp_path / path)


def test_the_format_can_be_chosen(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 2)
    write_pairs(tmp_path, ["0 0 0 1 0 1 1"] * 2, mask="labels/{}.txt")
    assert (opened(tmp_path).format, opened(tmp_path, format="folders").format) == ("yolo", "folders")
    with pytest.raises(LansegError, match="is not coco data"):
        opened(tmp_path, format="coco")
    with pytest.raises(LansegError, match="Did you mean 'yolo'"):
        opened(tmp_path, format="yolov8")


@pytest.mark.parametrize("entries", [["road03"], ["Road03\\x", "*_road03"]])
def test_exclude_matches_whole_words_in_any_case(tmp_path, entries):
    dataset = opened(write_roads(tmp_path), exclude=[*entries, "road9"], format="folders")
    assert {sample.name.split("/")[0] for sample in everything(dataset)} == {"Road02", "Road030"}
    assert any("road9 matches nothing" in note for note in dataset.notes)


def test_excluded_masks_make_no_classes(tmp_path):
    write_pairs(tmp_path / "good", [stripes(1)] * 2)
    write_pairs(tmp_path / "odd", [stripes(1, 2)] * 2)
    assert len(opened(tmp_path, exclude=["odd"]).classes) == 2
    with pytest.raises(LansegError, match="leaves no training images"):
        opened(tmp_path, exclude=["images"])
