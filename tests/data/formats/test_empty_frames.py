"""A frame with no shapes may show no lanes, or may not be labelled yet."""

import pytest

from lanseg.system.errors import LansegError
from tests.data.files import opened, pasted, photo, save, stripes
from tests.data.formats.test_cvat import LINE, document, image


def yolo(root, marked):
    for index, is_marked in enumerate(marked):
        if is_marked or index % 2:
            save(root / f"labels/{index}.txt", "0 0.1 0.1 0.2 0.1 0.2 0.9\n" if is_marked else "\r\n")


def cvat(root, marked):
    images = (image(LINE.format(0) * is_marked, f"{index}.jpg") for index, is_marked in enumerate(marked))
    save(root / "annotations.xml", document("".join(images)))


def cvat_masks(root, marked):
    save(root / "labelmap.txt", "background:0,0,0::\nlane:9,0,0::\n")
    for index, is_marked in enumerate(marked):
        save(root / f"masks/{index}.png", stripes((9 * is_marked, 0, 0), background=(0, 0, 0)))


def coco(root, marked):
    shape = {"category_id": 1, "segmentation": [[4, 20, 8, 20, 8, 40]]}
    images = [{"id": index, "file_name": f"{index}.jpg"} for index in range(len(marked))]
    annotations = [{"image_id": index, **shape} for index, is_marked in enumerate(marked) if is_marked]
    save(root / "a.json", {"images": images, "categories": [{"id": 1, "name": "lane"}], "annotations": annotations})


def write(root, labels, marked):
    for index in range(len(marked)):
        save(root / f"images/{index}.jpg", photo(index))
    labels(root, marked)
    return root


EVERY_TOOL = pytest.mark.parametrize("labels", [yolo, cvat, cvat_masks, coco])


@EVERY_TOOL
@pytest.mark.parametrize("marked", [range(8), range(0, 30, 3), range(24)], ids=["started", "sparse", "nearly done"])
def test_many_empty_frames_are_ambiguous(tmp_path, labels, marked):
    root = write(tmp_path, labels, [index in marked for index in range(30)])
    with pytest.raises(LansegError, match=f"{30 - len(marked)} .*no shapes") as refusal:
        opened(root)
    assert [len(pasted(root, refusal, word).train) for word in ("skip", "negative")] == [len(marked), 30]


@EVERY_TOOL
def test_a_few_are_roads_with_no_lanes(tmp_path, labels):
    dataset = opened(write(tmp_path, labels, [index not in (3, 4, 5, 17, 29) for index in range(30)]))
    assert len(dataset.train) == 30 and "no lanes: images/" in dataset.notes[-1]


def test_excluded_frames_do_not_count(tmp_path):
    assert len(opened(write(tmp_path, yolo, [True] * 10 + [False] * 10), exclude=["1?.jpg"]).train) == 10


@pytest.mark.parametrize("path", ["", "a.json"])
def test_a_coco_file_with_no_annotations_says_so(tmp_path, path):
    with pytest.raises(LansegError, match=r"a\.json holds .*no annotations"):
        opened(write(tmp_path, coco, [False] * 3) / path)
