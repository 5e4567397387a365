import numpy as np
import pytest

from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, labels, names, opened, pasted, photo, save, stripes, write_pairs

BOX = [[4, 20], [8, 20], [8, 40], [4, 40]]


@pytest.mark.parametrize(
    ("image", "label", "content"),
    [
        ("SPLIT/cam/{}.jpg", "SPLIT/paint/{}.png", stripes(1)),
        ("all/cam/SPLIT/day/{}.png", "all/paint/SPLIT/day/{}-out.png", stripes(1)),
        ("SPLIT/image_2/um_00{}.png", "SPLIT/gt_image_2/um_lane_00{}.png", stripes(1)),
        ("SPLIT/s{}_json/img.png", "SPLIT/s{}_json/label.png", stripes(1)),
        ("SPLIT_x/it's {}.jpg", "SPLIT_y/it's {}_y.png", stripes(1)),
        ("SPLIT/cam/left{}.jpg", "SPLIT/polygons/drawn{}.txt", "0 .0625 .5 .125 .5 .125 1 .0625 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_error_for_an_unknown_layout_has_the_settings_that_read_it(tmp_path, image, label, content):
    for split, first in (("train", 10), ("val", 20)):
        write_pairs(tmp_path, [content] * 3, image.replace("SPLIT", split), label.replace("SPLIT", split), first)
    with pytest.raises(LansegError, match="These files were found") as refusal:
        opened(tmp_path)
    dataset = pasted(tmp_path, refusal, "data.images")
    assert names(dataset.val) == [image.replace("SPLIT", "val").format(number) for number in (20, 21, 22)]
    assert len(dataset.train) == 3 and all(np.array_equal(mask, stripes(1)) for mask in labels(dataset))


@pytest.mark.parametrize("folders", [("labels", "masks"), ("masks_a", "masks_b")])
def test_two_sets_of_masks_that_differ_are_both_offered(tmp_path, folders):
    for folder, mask in zip(folders, (stripes(1), stripes(1, 1)), strict=True):
        write_pairs(tmp_path, [mask] * 3, mask=f"{folder}/{{}}.png")
    with pytest.raises(LansegError, match="one of these") as refusal:
        opened(tmp_path)
    assert np.array_equal(labels(pasted(tmp_path, refusal, f'"{folders[1]}/'))[0], stripes(1, 1))


def test_a_coloured_copy_of_the_masks_is_no_rival(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 3, mask="labels/{}.png")
    write_pairs(tmp_path, [stripes((9, 0, 0), background=(0, 0, 0))] * 3)
    assert np.array_equal(labels(opened(tmp_path))[0], stripes(1))


@pytest.mark.parametrize(
    ("suffix", "content", "kind"),
    [
        (".json", {"shapes": [{"label": "a", "points": BOX}]}, "labelme"),
        (".lines.txt", "6 50 6 22", "culane"),
        (".lines.json", {"Lines": [[{"x": "6", "y": "50"}, {"x": "6", "y": "22"}]]}, "curvelanes"),
    ],
)
def test_the_suffix_says_how_labels_are_read(tmp_path, suffix, content, kind):
    write_pairs(tmp_path, [content] * 2, "a/{}.JPG", f"b/of_{{}}{suffix}")
    dataset, _ = checked(tmp_path, images=".\\a\\{name}.*", labels=f"{tmp_path}/b/of_{{name}}{suffix}")
    assert dataset.format == kind and all(mask[30, 6] and not mask[30, 30] for mask in labels(dataset))


def test_other_fields_tell_drives_apart_and_a_missing_mask_is_bad(tmp_path):
    for drive, mask in (("x", stripes(1)), ("y", stripes(1, 1))):
        write_pairs(tmp_path, [mask] * 2, f"{drive}/cam/{{}}.jpg", f"paint/{drive}_{{}}.png")
    settings = {"images": "{drive}/cam/{name}.jpg", "labels": "paint/{drive}_{name}.png"}
    assert everything(opened(tmp_path, **settings))[2].label.endswith("paint/y_0.png")
    save(tmp_path / "y/cam/7.jpg", photo())
    with pytest.raises(LansegError, match=r"7\.jpg has no mask"):
        checked(tmp_path, **settings)


@pytest.mark.parametrize(
    ("images", "masks", "cause"),
    [
        ("images/{name}.jpg", None, "must both be set"),
        ("images/*.jpg", "masks/{name}.png", "lacks {name}"),
        ("images/{name}.jpg", "mask/{name}.png", r"(?s)matches 2 images.* 0 labels.*masks/\{name\}\.png"),
        ("images/{name}.jpg", "masks/*/*/*/*/*/{name}", "more than 5 wildcards"),
        ("*/{name}.*", "masks/{name}.bmp", "with the same {name}"),
    ],
)
def test_mistakes(tmp_path, images, masks, cause):
    with pytest.raises(LansegError, match=cause):
        opened(write_pairs(tmp_path, [stripes(1)] * 2), images=images, labels=masks)
