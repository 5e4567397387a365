import pytest

from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, names, opened, photo, save, stripes, write_pairs


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("SPLIT/images/{}.jpg", "SPLIT/masks/{}.png"),
        ("Images/SPLIT/{}.JPG", "Annotations/SPLIT/{}.PNG"),
        ("images/SPLIT/{}.png", "SPLIT/labels/{}_mask.png"),
        ("SPLIT/{}.png", "SPLIT_labels/{}_L.png"),
        ("SPLIT/{}.png", "SPLITannot/{}.png"),
        ("img_dir/SPLIT/a b.{}.jpg", "ann_dir/SPLIT/a b.{}_bin.png"),
        ("SPLIT/gt_image/{}.png", "SPLIT/gt_binary_image/{}.png"),
        ("SPLIT/images/img_{}.jpg", "SPLIT/gt/mask_{}.png"),
        ("SPLIT/images/{}.jpg", "SPLIT/masks/{}.jpg.png"),
        ("SPLIT/{}.jpg", "SPLIT/{}_mask.png"),
        ("SPLIT/{}.jpg", "SPLIT/{}.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    """Every split uses the same stems, so only the folders tell which mask is whose."""
    folders = (
        {"train": "train", "val": "val", "test": "test"}
        if "annot/" in mask
        else {"train": "Training", "val": "valid", "test": "TEST"}
    )
    for folder in folders.values():
        write_pairs(tmp_path, [stripes(1)] * 2, image.replace("SPLIT", folder), mask.replace("SPLIT", folder))
    dataset = opened(tmp_path)
    assert (dataset.format, dataset.notes) == ("folders", ())
    for split, folder in folders.items():
        expected = [[str(tmp_path / path.replace("SPLIT", folder).format(n)) for path in (image, mask)] for n in (0, 1)]
        assert [[sample.image, sample.label] for sample in getattr(dataset, split)] == expected


def test_pascal_voc_lists_give_the_splits(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 4, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    write_pairs(tmp_path, [stripes(9)] * 4, "JPEGImages/{}.jpg", "SegmentationObject/{}.png")
    save(tmp_path / "ImageSets/Segmentation/train.txt", "0\n2\n3\n")
    save(tmp_path / "ImageSets/Segmentation/val.txt", "1\r\n")
    dataset = opened(tmp_path)
    assert (names(dataset.val), len(dataset.train), len(dataset.classes)) == (["JPEGImages/1.jpg"], 3, 2)


@pytest.mark.parametrize("row", ["{}", "images/{}.jpg", "D:\\old\\Images\\{}.JPG"])
@pytest.mark.parametrize("train", ["", "a/0\na/1\nb/0\n"])
def test_a_list_of_names_tells_drives_apart(tmp_path, row, train):
    for drive in "ab":
        write_pairs(tmp_path, [stripes(1)] * 2, f"images/{drive}/{{}}.jpg", f"masks/{drive}/{{}}.png")
    save(tmp_path / "train.txt", train)
    save(tmp_path / "val.txt", row.format("b/1"))
    dataset = opened(tmp_path)
    assert (names(dataset.val), len(dataset.train)) == (["images/b/1.jpg"], 3)


def test_a_missing_mask_is_bad_but_an_unlabelled_folder_is_only_noted(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 3)
    save(tmp_path / "test/images/9.jpg", photo())
    save(tmp_path / "masks/8.png", stripes(1))
    dataset, _ = checked(tmp_path)
    assert len(everything(dataset)) == 3
    assert "test/images/9.jpg" in dataset.notes[0] and "masks/8.png" in dataset.notes[1]
    (tmp_path / "masks/0.png").unlink()
    with pytest.raises(LansegError, match=r"0\.jpg has no mask"):
        checked(tmp_path)


@pytest.mark.parametrize("drive", ["video1_frames", "ann_arbor", "test_drive", "target_street", "frames_01"])
@pytest.mark.parametrize("layout", ["{role}/{drive}", "{drive}/{role}", "train/{role}/{drive}"])
def test_a_drives_name_changes_neither_role_nor_split(tmp_path, drive, layout):
    for name in (drive, "town"):
        files = (f"{layout.format(role=role, drive=name)}/{{}}.png" for role in ("images", "masks"))
        write_pairs(tmp_path, [stripes(1)] * 2, *files)
    dataset = opened(tmp_path)
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (4, 0, 0)
    assert all(each.label == str(tmp_path / each.name.replace("images", "masks")) for each in everything(dataset))


def test_longer_names_are_splits_when_they_are_beside_one_another(tmp_path):
    for name in ("train_day", "val_night"):
        write_pairs(tmp_path / name, [stripes(1)])
    dataset = opened(tmp_path)
    assert (names(dataset.val), dataset.notes) == (["val_night/images/0.jpg"], ())


@pytest.mark.parametrize(
    ("file", "head", "row"), [("{}.txt", "", "{}\n"), ("{}_list.txt", "", "{}.jpg\n"), ("{}.csv", "id,day\n", "{},3\n")]
)
def test_lists_of_names_are_checked_against_the_images(tmp_path, file, head, row):
    write_pairs(tmp_path, [stripes(1)] * 4)
    save(tmp_path / file.format("train"), head + "".join(map(row.format, (1, 2, 77))))
    save(tmp_path / file.format("val"), head + row.format(0))
    dataset = opened(tmp_path)
    assert (names(dataset.train), names(dataset.val)) == (["images/1.jpg", "images/2.jpg"], ["images/0.jpg"])
    missing, unlisted = dataset.notes
    assert missing.endswith("missing: 77.") and unlisted.endswith("skipped: images/3.jpg.")
