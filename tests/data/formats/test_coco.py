import shutil

import numpy as np
import pytest

from lanseg.system.errors import LansegError
from tests.data.files import SIZE, checked, names, opened, photo, save, stripes

POLYGON = [[4, 20, 8, 20, 8, 40, 4, 40]]
RUNS = {"size": [40, 64], "counts": [500, 20, 20, 20, 20, 20, 20, 20, 1920]}
COMPRESSED = {"size": [40, 64], "counts": "d?d0d000000\\k1"}  # as pycocotools writes it


def document(second=RUNS, **changes):
    return {
        "images": [{"id": 7, "file_name": "0.jpg", "width": 64, "height": 40}, {"id": 8, "file_name": "1.jpg"}],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 3, "segmentation": POLYGON},
            {"id": 2, "image_id": "7", "category_id": 12, "segmentation": second},
        ],
        "categories": [
            {"id": 12, "name": "dashed", "supercategory": "lanes"},
            {"id": 0, "name": "lanes", "supercategory": "none"},
            {"id": 3, "name": "solid", "supercategory": "lanes"},
        ],
        **changes,
    }


def write_coco(root, content, file="annotations/instances_{}2017.json", folder="{}2017"):
    for seed, split in enumerate(("train", "val")):
        for index in range(2):
            save(root / folder.format(split) / f"{index}.jpg", photo(2 * seed + index))
        save(root / file.format(split), content)
    return root


@pytest.mark.parametrize("second", [RUNS, COMPRESSED, [[12, 20, 16, 20, 16, 40, 12, 40]]])
@pytest.mark.parametrize(
    ("file", "folder", "path"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ""),
        ("annotations/{}.json", "images/{}", "annotations/train.json"),
        ("{}/_annotations.coco.json", "{}", ""),
    ],
)
def test_polygons_and_runs_in_each_layout(tmp_path, second, file, folder, path):
    dataset, stats = checked(write_coco(tmp_path, document(second), file, folder) / path)
    assert (dataset.format, dataset.classes.names) == ("coco", ("background", "solid", "dashed"))
    assert names(dataset.val) == [f"{folder.format('val')}/{index}.jpg" for index in range(2)]
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, 2))
    assert stats.class_presence[:, 1].tolist() == [True, False]


def test_compressed_runs_that_shrink(tmp_path):
    dataset = opened(write_coco(tmp_path, document({"size": [40, 64], "counts": "Q17R1O1O1O1O1O1OQV2"})))
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE) == 2, np.tri(40, 64, -33, bool))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (document([]), "annotation 2 .* no segmentation"),
        (document({"size": [40, 64], "counts": [10**12]}), "do not add up"),
        (document({"size": [64, 40], "counts": [2560]}), r"size \[64, 40\]"),
        (document({"size": [40, 64], "counts": "~"}), "damaged"),
        (document(categories=[{"id": 3, "name": "solid"}]), "not among the categories"),
        (document(categories=[{"id": 3}]), "lacks the key 'name'"),
        (document(images=[{"id": 8, "file_name": "1.jpg"}]), "image_id 7"),
        (document(images=[{"id": 7, "file_name": "0.jpg", "width": 32, "height": 20}]), "drawn on 32×20"),
    ],
)
def test_mistakes(tmp_path, content, cause):
    with pytest.raises(LansegError, match=cause):
        checked(write_coco(tmp_path, content))


@pytest.mark.parametrize("part", [[30, 5, 60, 5], [], [30, 5]])
def test_an_empty_part_is_passed_over(tmp_path, part):
    dataset = opened(write_coco(tmp_path, document([[12, 20, 16, 20, 16, 40, 12, 40], part])))
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, 2))


def test_a_later_and_larger_mask_does_not_erase_a_line(tmp_path):
    dataset = opened(write_coco(tmp_path, document({"size": [40, 64], "counts": [0, 2560]})))
    assert np.array_equal(dataset.read_label(dataset.train[0], SIZE), stripes(1, background=2))


def test_a_file_for_each_of_many_images(tmp_path):
    picture = save(tmp_path / "images/0.jpg", photo()).read_bytes()
    for index in range(250):
        save(tmp_path / f"images/{index}.jpg", picture)
        content = document(
            images=[{"id": 7, "file_name": f"{index}.jpg"}], **({} if index % 50 else {"annotations": []})
        )
        save(tmp_path / f"annotations/{'a/b/c/' if index % 2 else 'of '}{index}.json", content)
    dataset = opened(tmp_path)
    assert len({sample.name for sample in (*dataset.train, *dataset.val)}) == 250
    assert dataset.classes.names == ("background", "solid", "dashed")


@pytest.mark.parametrize("folder", ["/home/me/label-studio/media/upload/1/", "JPEGImages\\"])
def test_images_are_found_by_name_where_their_folder_is_another_machines(tmp_path, folder):
    images = [{**image, "file_name": folder + image["file_name"]} for image in document()["images"]]
    dataset, _ = checked(write_coco(tmp_path, document(images=images), "{}.json", "images/{}"))
    assert names(dataset.val) == ["images/val/0.jpg", "images/val/1.jpg"]


def test_another_splits_image_never_stands_in_for_a_missing_one(tmp_path):
    write_coco(tmp_path, document(), "{}.json", "images/{}")
    shutil.rmtree(tmp_path / "images/val")
    images = [{**image, "file_name": f"images/val/{image['file_name']}"} for image in document()["images"]]
    save(tmp_path / "val.json", document(images=images))
    with pytest.raises(LansegError, match=r"val/0\.jpg is missing"):
        checked(tmp_path)
