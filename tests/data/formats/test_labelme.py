import base64

import numpy as np
import pytest

from lanseg import check
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, labels, opened, photo, save, stripes

SHAPES = [
    {"label": "dashed", "points": [[4, 20], [8, 20], [8, 40], [4, 40]], "shape_type": "polygon"},
    {"label": "Solid", "points": [[14, 22], [14, 50]], "shape_type": "line"},
    {"label": "solid ", "points": [[22, 22], [22, 30], [22, 50]], "shape_type": "linestrip"},
    {"label": "__ignore__", "points": [[32, 40], [28, 20]], "shape_type": "rectangle"},
]


def document(index, **changes):
    fields = {"shapes": SHAPES, "imagePath": f"..\\images\\{index}.jpg", "imageData": None}
    return {"version": "5.2.1", **fields, "imageHeight": 40, "imageWidth": 64, **changes}


@pytest.fixture
def root(tmp_path):
    for index in range(3):
        save(tmp_path / f"images/{index}.jpg", photo(index))
        save(tmp_path / f"json/shapes of {index}.json", document(index))
    return tmp_path


def test_shapes_are_filled_and_lines_are_strokes(root):
    save(root / "settings.json", {"theme": "dark"})
    dataset, _ = checked(root, line_width=4)
    assert (dataset.format, dataset.classes.names) == ("labelme", ("background", "dashed", "solid"))
    assert [np.array_equal(mask[22:], stripes(1, 2, 2, 255)[22:]) for mask in labels(dataset)] == [True] * 3


def test_an_inline_image_is_read_without_writing_beside_it(tmp_path):
    data = save(tmp_path / "source.png", photo()).read_bytes()
    file = save(tmp_path / "set/0.json", document(0, imageData=base64.b64encode(data).decode()))
    for path in (file, file.parent):
        assert np.array_equal(read_image(checked(path)[0].train[0].image), photo())
    assert list(file.parent.iterdir()) == [file]


def test_the_image_with_the_same_name_outranks_a_stale_path(tmp_path):
    for index in range(2):
        save(tmp_path / f"{index}.jpg", photo(index))
        save(tmp_path / f"{index}.json", document(0, imagePath="0.jpg"))
    assert [sample.name for sample in everything(opened(tmp_path))] == ["0.jpg", "1.jpg"]


def test_a_names_file_gives_the_order(root):
    save(root / "labels.txt", "__ignore__\n_background_\nsolid\ndashed\n")
    assert opened(root).classes.names == ("background", "solid", "dashed")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"shapes": [', "not valid JSON"),
        (document(1, shapes=[3]), 'no list of "shapes"'),
        (document(1, imageWidth=640), "drawn on 640×40"),
        (document(1, shapes=[{**SHAPES[0], "label": "dahsed"}]), "shape 1 has the label 'dahsed'"),
        (document(1, shapes=[{**SHAPES[0], "shape_type": "cuboid"}]), "type 'cuboid'"),
        (document(1, shapes=[{**SHAPES[0], "points": [[1, 2]]}]), "needs 3"),
    ],
)
def test_one_bad_file_is_one_bad_sample(root, content, cause):
    (root / "json/shapes of 1.json").unlink()
    save(root / "images/1.json", content)
    with pytest.raises(LansegError, match=rf"(?s)1 of 3 .*{cause}"):
        checked(root, classes=["background", "dashed", "solid"])


def test_turned_rectangles_and_points(root):
    diamond = {"label": "a", "shape_type": "oriented_rectangle", "points": [[20, 10], [30, 20], [20, 30], [10, 20]]}
    dots = {"label": "b", "shape_type": "points", "points": [[50, 5], [50, 35]]}
    save(root / "json/shapes of 0.json", document(0, shapes=[diamond, dots]))
    mask = labels(opened(root))[0]
    assert (mask[20, 20], mask[11, 11], mask[5, 50], mask[20, 50], mask[35, 50]) == (1, 0, 2, 0, 2)


def test_lanes_are_given_as_lines_only_where_none_is_an_area(root):
    dataset = opened(root)
    assert dataset.lanes(dataset.train[0]) is None
    lanes = opened(root, kinds={"dashed": "other"}).lanes(dataset.train[0])
    assert [lane.tolist() for lane in lanes] == [shape["points"] for shape in SHAPES[1:3]]


def test_check_names_a_class_that_later_shapes_cover(root):
    road = {"label": "road", "points": [[0, 0], [64, 40]], "shape_type": "rectangle"}
    for index in range(3):
        save(root / f"json/shapes of {index}.json", document(index, shapes=[SHAPES[0], road]))
    assert any("dashed" in note and "later shapes cover it" in note for note in check(root)["notes"])


@pytest.mark.parametrize("label", [None, "", [], True])
def test_a_shape_with_no_label_is_named(root, label):
    save(root / "json/shapes of 1.json", document(1, shapes=[SHAPES[0], {**SHAPES[1], "label": label}]))
    assert opened(root).classes.names == ("background", "dashed", "solid")
    with pytest.raises(LansegError, match=r"shapes of 1\.json: shape 2 has no label"):
        checked(root)


@pytest.mark.parametrize("settings", [{}, {"class_map": {"Spur": "voie"}}])
def test_a_class_of_an_unknown_name_is_a_lane_if_it_is_drawn_as_lines(root, settings):
    shapes = [{**SHAPES[at], "label": label} for at, label in ((0, "blob"), (1, "crack"), (2, "Spur"))]
    for index in range(3):
        save(root / f"json/shapes of {index}.json", document(index, shapes=shapes))
    dataset, _ = checked(root, **settings)
    assert dataset.classes.kinds[1:] == ("other", "other", "line") and dataset.whole_lanes
