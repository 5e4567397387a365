import numpy as np
import pytest

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.data.discovery.source import Source
from lanseg.data.labels.class_names import fixed_classes
from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, labels, opened, pasted, save, stripes, write_pairs


@pytest.fixture
def root(tmp_path):
    return write_pairs(tmp_path, [stripes(1, 2)] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "background\nleft line\nright line\n",
        "\ufeff__ignore__\r\nbackground\r\n\r\nleft line \r\nright line",
        "left line\nright line\n",
        "id,name\n2,right line\n0,background\n1,left line\n",
        "background, left line, right line",
    ],
)
def test_a_names_file(root, text):
    save(root / "Classes.TXT", text)
    classes = opened(root).classes
    assert (classes.names, classes.flip_pairs) == (("background", "left line", "right line"), ((1, 2),))


def test_flip_pairs_are_given_by_name(root):
    classes = opened(root, classes=["road", "a", "b"], flip_pairs=[("b", "a")]).classes
    assert classes.mirror_order == [0, 2, 1]
    assert opened(root, classes="road, left, right", flip_pairs=[]).classes.flip_pairs == ()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["lane"]}, "background is a class"),
        ({"classes": "lane"}, "background is a class"),
        ({"classes": "baidu7"}, "Did you mean"),
        ({"classes": ["lane", "background"]}, "must come first"),
        ({"classes": ["road", "a", "a"]}, "same name"),
        ({"classes": [f"c{index}" for index in range(300)]}, "limit of 254"),
        ({"flip_pairs": [("class_1", "class_9")]}, "Unknown class 'class_9'"),
        ({"flip_pairs": [("class_1", "background")]}, "distinct foreground"),
    ],
)
def test_mistakes(root, settings, cause):
    with pytest.raises(LansegError, match=cause):
        opened(root, **settings)


def write_solid_then_dashed(root, kind):
    boxes = [[[4 + 8 * index, 20], [8 + 8 * index, 20], [8 + 8 * index, 40], [4 + 8 * index, 40]] for index in (0, 1)]
    shapes = list(zip(("solid", "dashed"), boxes, strict=True))
    if kind == "yolo":
        rows = [" ".join(map(str, [index, *np.divide(box, SIZE).ravel()])) for index, box in enumerate(boxes)]
        write_pairs(root, ["\n".join(rows)], mask="labels/{}.txt")
        save(root / "data.yaml", "names: [solid, dashed]")
    elif kind == "labelme":
        write_pairs(root, [{"shapes": [{"label": name, "points": box} for name, box in shapes]}], mask="images/{}.json")
    elif kind == "coco":
        document = {
            "images": [{"id": 1, "file_name": "0.jpg"}],
            "annotations": [{"image_id": 1, "category_id": name, "segmentation": [box]} for name, box in shapes],
            "categories": [{"id": name, "name": name} for name, _ in shapes],
        }
        write_pairs(root, [document], mask="instances.json")
    elif kind == "colors":
        write_pairs(root, [stripes((9, 0, 0), (0, 9, 0), background=(0, 0, 0))])
        save(root / "class_dict.csv", "background,0,0,0\nsolid,9,0,0\ndashed,0,9,0")
    else:
        write_pairs(root, [stripes(1, 2) if kind == "numbers" else stripes(50, 100)])
        save(root / "classes.txt", "background\nsolid\ndashed")
    return root


@pytest.mark.parametrize("kind", ["yolo", "labelme", "coco", "colors", "numbers", "shades"])
def test_the_same_names_go_by_name_and_two_names_merge(tmp_path, kind):
    root = write_solid_then_dashed(tmp_path, kind)
    assert np.array_equal(labels(opened(root, classes="background, dashed, solid"))[0], stripes(2, 1))
    merged = opened(root, classes="background, lane")
    assert np.array_equal(labels(merged)[0], stripes(1, 1))
    assert any("into lane" in note for note in merged.notes)


@pytest.mark.parametrize("kind", ["yolo", "numbers"])
def test_new_names_go_by_position_unless_one_would_move(tmp_path, kind):
    root = write_solid_then_dashed(tmp_path, kind)
    renamed = opened(root, classes="background, solid, broken")
    assert np.array_equal(labels(renamed)[0], stripes(1, 2)) and "dashed as broken" in " ".join(renamed.notes)
    with pytest.raises(LansegError, match="moves solid"):
        opened(root, classes="background, broken, solid")


def test_unnamed_masks_merge_too(root):
    assert np.array_equal(labels(opened(root, classes="background, lane"))[0], stripes(1, 1))


def test_a_public_sets_classes_keep_their_kinds_and_mirrors_when_reordered(tmp_path):
    own = Classes.from_names(["background", "left", "right", "arrow"])
    classes, numbers = fixed_classes(Source(tmp_path, DataConfig(classes="background, arrow, left, right")), own)
    assert (numbers, classes.kinds[1], classes.mirror_order) == ([0, 2, 3, 1], "other", [0, 1, 3, 2])


@pytest.mark.parametrize("first", ["solid", "cone", "Spur"])
def test_a_markings_name_never_becomes_the_background(tmp_path, first):
    save(write_pairs(tmp_path, [stripes(1)] * 3) / "classes.txt", f"{first}\ndashed")
    with pytest.raises(LansegError, match=f"{first} would become it") as refusal:
        opened(tmp_path)
    meanings = {"dashed]": ("background", first), "lane]": ("background", "lane"), "first_is": (first, "dashed")}
    for key, expected in meanings.items():
        dataset = pasted(tmp_path, refusal, key)
        assert dataset.classes.names[:2] == expected and np.array_equal(labels(dataset)[0], stripes(1))


@pytest.mark.parametrize(
    "settings",
    [
        {"classes": ["solid", "dashed"]},
        {"values": {0: "solid", 1: "dashed"}},
        {"colors": {"0,0,0": "solid", "1,1,1": "x"}},
    ],
)
def test_nor_does_it_in_a_setting(tmp_path, settings):
    with pytest.raises(LansegError, match=r"solid.* would become"):
        opened(write_pairs(tmp_path, [stripes(1)] * 3), **settings)


def test_the_ground_may_be_the_background(tmp_path):
    save(write_pairs(tmp_path, [stripes(1)] * 3) / "classes.txt", "road\ndashed")
    assert opened(tmp_path).classes.names == ("road", "dashed")
    assert opened(tmp_path, values={0: "Fahrbahn", 1: "dashed"}).classes.names == ("Fahrbahn", "dashed")


@pytest.mark.parametrize(
    ("name", "kind"), [("foreground", "line"), ("class_1", "line"), ("crack", "other"), ("Spur", "other")]
)
def test_a_masks_class_is_a_lane_only_by_its_name(tmp_path, name, kind):
    save(write_pairs(tmp_path, [stripes(1)] * 3) / "classes.txt", f"background\n{name}")
    dataset, _ = checked(tmp_path)
    assert dataset.classes.kinds[1] == kind
    assert any("data.kinds={Spur: line}" in note for note in dataset.notes) == (name == "Spur")
