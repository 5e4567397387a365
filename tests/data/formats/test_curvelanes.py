import pytest

from lanseg.system.errors import LansegError
from tests.data.files import checked, labels, names, photo, save, stripes, write_pairs

BEND = [(10, 45), (40, 25), (10, 5)]


def write_curvelanes(root):
    lines = {"Lines": [[{"y": str(y), "x": f"{x}.0"} for x, y in BEND], []]}
    for split, first in (("train", 0), ("valid", 2)):
        write_pairs(root / split, [lines, {"Lines": []}], mask="labels/{}.lines.json", first=first)
    save(root / "test/images/9.jpg", photo(9))
    return root


def test_lanes_are_splines_whatever_another_tool_left_beside_them(tmp_path):
    write_pairs(write_curvelanes(tmp_path) / "train", [stripes(3)] * 2, mask="segs/{}.png")
    save(tmp_path / "train/train_gt.txt", "images/0.jpg segs/0.png 0 0 1")
    dataset, _ = checked(tmp_path, line_width=2)
    assert (dataset.format, dataset.classes.names, dataset.test) == ("curvelanes", ("background", "lane"), [])
    assert names(dataset.val) == ["valid/images/2.jpg", "valid/images/3.jpg"]
    bent, empty = labels(dataset)[:2]
    # Halfway to the apex, a natural spline is 11/16 of the way across, and a straight line half.
    assert (bent[25, 40], bent[15, 31], bent[15, 25], empty.max()) == (1, 1, 0, 0)
    (lane,) = dataset.lanes(dataset.train[0])
    assert lane[[0, -1]].tolist() == [[10.5, 45.5], [10.5, 5.5]]


@pytest.mark.parametrize("content", ["{", [], {"Lines": [[{"x": "a", "y": "1"}]]}, {"Lines": [[{"x": "nan", "y": 1}]]}])
def test_a_bad_file_is_one_bad_sample(tmp_path, content):
    save(write_curvelanes(tmp_path) / "train/labels/1.lines.json", content)
    with pytest.raises(LansegError, match=r"(?s)1 of 4 .*1\.lines\.json"):
        checked(tmp_path)
