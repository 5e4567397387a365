import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lanseg
from lanseg.classes import IGNORE
from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.data.formats.apollo import frame_name
from lanseg.data.labels.schemes import BY_ID, SCHEMES
from lanseg.scenes import render_scene, write_competition
from lanseg.scenes.competition import LAYOUTS
from lanseg.system.errors import LansegError
from tests.data.files import check_dataset

SIZE = (96, 48)
FRAMES = 12
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {layout: write_competition(tmp_path_factory.mktemp(layout), layout=layout, size=SIZE) for layout in LAYOUTS}


@pytest.fixture(scope="module")
def true_ids():
    return [render_scene(seed, SIZE)[1] for seed in range(FRAMES)]


@pytest.fixture
def root(originals, tmp_path):
    return shutil.copytree(originals["competition"], tmp_path / "data")


def opened(path, **options):
    return open_dataset(DataConfig(path=str(path), **options))


def labelled(dataset):
    return sorted([*dataset.train, *dataset.val], key=lambda sample: frame_name(sample.image))


def assert_reads_every_frame_once(dataset, true_ids, scheme="baidu9"):
    assert (dataset.format, dataset.classes) == ("apollo", SCHEMES[scheme].classes)
    for sample, ids in zip(labelled(dataset), true_ids, strict=True):
        assert Path(sample.image).is_file()
        assert frame_name(sample.image) == frame_name(sample.label)
        np.testing.assert_array_equal(dataset.read_label(sample, SIZE), SCHEMES[scheme].lookup[ids])


def pairs(root):
    return [(sample.name, Path(sample.label).relative_to(root).as_posix()) for sample in labelled(opened(root))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_found_with_no_options(originals, true_ids, layout):
    dataset = opened(originals[layout])
    assert_reads_every_frame_once(dataset, true_ids)
    assert [sample.label for sample in dataset.test] == [None, None]
    assert not dataset.notes


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("named", ["data", "data/ApolloDatas"])
def test_the_4th_places_train_and_test_folders(originals, true_ids, tmp_path, layout, named):
    train = shutil.copytree(originals[layout], tmp_path / "data/ApolloDatas/train")
    (tmp_path / "data/README.md").touch()
    shutil.move(train / "TestSet/ColorImage", tmp_path / "data/ApolloDatas/test/image")
    dataset = opened(tmp_path / named)
    assert_reads_every_frame_once(dataset, true_ids)
    assert len(dataset.test) == 2


def test_the_camera_folder_may_be_spelt_either_way(root, true_ids):
    for folder in list(root.glob("Road*/ColorImage*/*/*/Camera *")):
        folder.rename(folder.with_name(folder.name.replace(" ", "_")))
    assert_reads_every_frame_once(opened(root), true_ids)


def test_either_copy_of_a_label_is_enough(root, true_ids):
    shutil.rmtree(root / "Gray_Label/Label_road02")
    shutil.rmtree(root / "Road04/Labels_road04")
    assert_reads_every_frame_once(opened(root), true_ids)


def test_a_road_unpacked_twice_counts_once(root, true_ids):
    shutil.copytree(root / "Road02/ColorImage_road02", root / "Image_Data/ColorImage_road02")
    dataset = opened(root)
    assert_reads_every_frame_once(dataset, true_ids)
    assert "repeats are left out: 4" in dataset.notes[0]


def test_frames_of_one_name_on_two_roads_keep_their_own_labels(root):
    shutil.copytree(root / "Road02/ColorImage_road02", root / "ColorImage_road05")
    shutil.copytree(root / "Road02/Labels_road02", root / "Labels_road05")
    samples = labelled(opened(root))
    assert len(samples) == FRAMES + 4
    assert all(("road05" in sample.image) == ("road05" in sample.label) for sample in samples)


def test_validation_takes_whole_records(root):
    dataset = lanseg.open_dataset(root, val_share=0.3)
    train, val = ({sample.group for sample in split} for split in (dataset.train, dataset.val))
    assert val and not train & val
    assert train | val == {f"Road0{road}/Record00{record}" for road in (2, 3, 4) for record in (1, 2)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_road_can_be_left_out(originals, layout):
    samples = labelled(opened(originals[layout], exclude=["road03"]))
    assert [sample.group[:6] for sample in samples] == ["Road02"] * 4 + ["Road04"] * 4


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_class_scheme(root, true_ids, scheme):
    dataset = opened(root, classes=scheme)
    assert_reads_every_frame_once(dataset, true_ids, scheme)
    assert repr(pickle.loads(pickle.dumps(dataset.read_label))) == repr(dataset.read_label)


def test_two_names_merge_all_markings(root, true_ids):
    dataset = opened(root, classes=["background", "paint"])
    expected = np.where(true_ids[0] == 255, IGNORE, true_ids[0] > 0)
    np.testing.assert_array_equal(dataset.read_label(labelled(dataset)[0], SIZE), expected)


def test_a_palette_is_read_by_index_and_true_colour_by_colour(root, true_ids):
    first, second, *_ = labelled(opened(root))
    misleading = Image.fromarray(true_ids[0])
    misleading.putpalette(BY_ID[214].color * 256)
    misleading.save(first.label)
    colors = np.array([BY_ID.get(raw, BY_ID[0]).color for raw in range(256)], np.uint8)
    Image.fromarray(colors[true_ids[1]]).save(second.label)
    assert_reads_every_frame_once(opened(root), true_ids)


LIST_STYLES = {
    "header and another machine's paths": ("image,label\n", "/home/aistudio/work/{0},/home/aistudio/work/{1}\n"),
    "comma and space": ("", "{0}, {1}\n"),
    "spaces and flags": ("", "/{0} /{1} 1 0 1\n"),
    "Windows": ("\ufeffimage;label\r\n", "D:/lanes/{0};D:/lanes/{1}\r\n"),
}


@pytest.mark.parametrize("style", LIST_STYLES)
@pytest.mark.parametrize("named", ["", "data_list/train.csv"])
def test_every_list_style(root, true_ids, style, named):
    header, row = LIST_STYLES[style]
    rows = [row.format(*pair).replace("/", "\\" if style == "Windows" else "/") for pair in pairs(root)]
    (root / "data_list").mkdir()
    (root / "data_list/train.csv").write_bytes((header + "".join(rows[:9])).encode())
    (root / "data_list/val.csv").write_bytes((header + "".join(rows[9:])).encode())
    dataset = opened(root / named)
    assert_reads_every_frame_once(dataset, true_ids)
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (9, 3, 0 if named else 2)


@pytest.mark.parametrize("named", ["", "lists/train.csv"])
@pytest.mark.parametrize("camera", ["Camera ", "Camera_"])
def test_a_list_made_for_another_layout(originals, root, true_ids, named, camera):
    rows = "".join(f"/mnt/{image},/mnt/{label}\n" for image, label in pairs(originals["repacked"]))
    (root / "lists").mkdir()
    (root / "lists/train.csv").write_text(rows.replace("Camera ", camera))
    assert_reads_every_frame_once(opened(root / named), true_ids)


def test_a_list_of_both_copies_counts_a_frame_once(root, true_ids):
    grey = pairs(root)
    palette = [(image, image.replace("ColorImage_", "Labels_").replace("ColorImage", "Label")) for image, _ in grey]
    rows = [*grey, *((image, label.replace(".jpg", "_bin.png")) for image, label in palette)]
    (root / "train.txt").write_text("".join(f"{image} {label}\n" for image, label in rows))
    assert_reads_every_frame_once(opened(root), true_ids)


def test_a_missing_listed_image_is_reported_with_its_line(root):
    rows = pairs(root)
    (root / "train.txt").write_text("".join(f"{image} {label}\n" for image, label in rows))
    (root / rows[2][0]).unlink()
    with pytest.raises(LansegError, match=r"train\.txt:3"):
        check_dataset(opened(root), skip_bad=False)


def test_an_unknown_id_and_a_missing_label_are_reported_together(root, true_ids):
    first, second, *_ = labelled(opened(root))
    ids = true_ids[0].copy()
    ids[0, :7] = 77
    Image.fromarray(ids).save(first.label)
    for file in list(root.rglob(Path(second.label).name)):
        file.unlink()
    with pytest.raises(LansegError) as raised:
        check_dataset(opened(root), skip_bad=False)
    assert f"{Path(first.label).name} has value 77 (7 pixels)" in str(raised.value)
    assert f"{Path(second.image).name} has no mask" in str(raised.value)
    assert len(labelled(check_dataset(opened(root), skip_bad=True)[0])) == FRAMES - 2


def test_archives_that_were_not_unpacked_are_noted(root):
    for folder in ("Road02", "Gray_Label/Label_road03", "Road03/Labels_road03"):
        shutil.rmtree(root / folder)
    dataset = opened(root)
    assert len(labelled(dataset)) == 4
    assert dataset.notes[0].startswith("Images with no label are skipped: Road03/")
    assert dataset.notes[1].startswith("Labels with no image are skipped: Gray_Label/Label_road02/")
