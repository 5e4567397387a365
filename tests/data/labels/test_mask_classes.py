import numpy as np
import pytest

from lanseg.system.errors import LansegError
from tests.data.files import checked, labels, opened, pasted, save, stripes, write_pairs

NAMES = ("background", "solid", "dashed")


@pytest.mark.parametrize(
    ("file", "text", "mask"),
    [
        ("classes.txt", "solid\ndashed\nbackground", stripes(0, 1, background=2)),
        ("classes.txt", "background\nignore\nsolid\ndashed", stripes(2, 3)),
        ("classes.txt", "255 background\n6 solid\n23 dashed", stripes(6, 23, background=255)),
        ("classes.txt", "1 background\n2 solid\n3 dashed", stripes(1, 2)),
        ("classes.txt", "background\nsolid\ndashed\nignore", stripes(1, 2)),
        ("classes.json", '{"0": "_background_", "1": "solid", "2": "dashed"}', stripes(1, 2)),
        ("data.yaml", "train: images\nnames: [background, solid, dashed]", stripes(1, 2)),
        (
            "data.yaml",
            "train: images\nmasks_dir: masks\nnames: [solid, dashed, background]",
            stripes(0, 1, background=2),
        ),
        ("classes.txt", "solid\ndashed\nother", stripes(0, 1, background=2)),
        ("classes.txt", "['background', 'solid', 'dashed']", stripes(1, 2)),
        ("_classes.csv", "Pixel Value, Class\n0, solid\n1, dashed\n2, unlabeled", stripes(0, 1, background=2)),
        ("id2label.json", '{"0": "unlabeled", "1": "solid", "2": "dashed"}', stripes(1, 2)),
        ("label2id.json", '{"dashed": 2, "solid": 1, "background": 0}', stripes(1, 2)),
        ("class_name.txt", "solid\ndashed", stripes(1, 2)),
        ("label_colors.txt", "0 0 0 background\n9 0 0 solid\n0 9 0 dashed", stripes(1, 2)),
        (
            "masks/autosave_label.txt",
            "1 solid 9 0 0\n2 dashed 0 9 0",
            stripes((9, 0, 0), (0, 9, 0), background=(0, 0, 0)),
        ),
        ("obj_class_to_machine_color.json", '{"solid": [9, 9, 9], "dashed": [1, 1, 1]}', stripes(9, 1)),
    ],
)
def test_a_table_beside_the_masks_is_obeyed(tmp_path, file, text, mask):
    save(write_pairs(tmp_path, [mask] * 2) / file, text)
    dataset = opened(tmp_path)
    assert dataset.classes.names == NAMES and file in dataset.decisions["names"]
    assert np.array_equal(labels(dataset)[0], stripes(1, 2))
    assert np.array_equal(labels(opened(tmp_path, classes="background, dashed, solid"))[0], stripes(2, 1))


def test_a_palette_goes_by_the_colours_of_a_table_beside_it(tmp_path):
    write_pairs(tmp_path, [stripes()])
    save(tmp_path / "masks/0.png", stripes(2, 1), palette=[(0, 0, 0), (0, 9, 0), (9, 0, 0)])
    save(tmp_path / "labelmap.txt", "background:0,0,0::\nsolid:9,0,0::\ndashed:0,9,0::")
    dataset = opened(tmp_path)
    assert dataset.classes.names == NAMES and np.array_equal(labels(dataset)[0], stripes(1, 2))


def test_a_stated_class_that_no_mask_holds_keeps_its_place(tmp_path):
    save(write_pairs(tmp_path, [stripes(1)] * 2) / "masks/autosave_label.txt", "1 solid 9 0 0\n2 dashed 0 9 0")
    assert opened(tmp_path).classes.names == NAMES


def test_a_table_of_other_masks_is_not_used_and_a_note_says_so(tmp_path):
    save(write_pairs(tmp_path, [stripes(1, 2)] * 2) / "mask_grayscale_map.json", {"colors": {"cat": 64, "dog": 128}})
    dataset = opened(tmp_path)
    assert dataset.classes.names[1] == "class_1" and "mask_grayscale_map.json does not fit" in " ".join(dataset.notes)


def test_a_value_that_a_table_lacks_is_never_given_one_of_its_names(tmp_path):
    save(write_pairs(tmp_path, [stripes(64, 99)] * 2) / "mask_grayscale_map.json", {"colors": {"a": 64, "b": 128}})
    with pytest.raises(LansegError, match=r"value 99 .*mask_grayscale_map\.json"):
        checked(tmp_path)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_chinese_names_and_paths(tmp_path, encoding):
    write_pairs(tmp_path, [stripes(1, 2)], "图片/道路{}.jpg", "标注/道路{}.png")
    save(tmp_path / "classes.txt", "背景\r\n实线\r\n虚线".encode(encoding))
    save(tmp_path / "train.txt", "图片/道路0.jpg 标注/道路0.png".encode(encoding))
    dataset, _ = checked(tmp_path)
    assert dataset.classes.names == ("背景", "实线", "虚线")
    assert not any("no background" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (stripes(0, background=255), stripes(1)),
        (stripes(0, 6, background=255), stripes(1, 2)),
        (stripes(8, 12, background=7), stripes(1, 2)),
    ],
)
def test_another_background_is_refused_with_the_setting_that_reads_it(tmp_path, mask, expected):
    with pytest.raises(LansegError, match="looks like the background") as refusal:
        opened(write_pairs(tmp_path, [mask] * 2))
    assert np.array_equal(labels(pasted(tmp_path, refusal, "data.values"))[0], expected)


def test_a_background_line_that_is_not_where_the_masks_have_it_is_refused(tmp_path):
    save(write_pairs(tmp_path, [stripes(1, 2)] * 2) / "classes.txt", "solid\ndashed\nbackground")
    with pytest.raises(LansegError, match=r"(?s)classes\.txt does not start with the background.*data\.values"):
        opened(tmp_path)


def test_values_merge_and_ignore_and_leave_nothing_to_chance(tmp_path):
    write_pairs(tmp_path, [stripes(5, 6, 7, 8, 255)] * 2)
    values = {7: "dashed", 5: "solid", 6: "solid", 8: "ignore"}
    dataset = opened(tmp_path, values=values)
    assert dataset.classes.names == NAMES and np.array_equal(labels(dataset)[0], stripes(1, 1, 2, 255, 255))
    assert np.array_equal(labels(opened(tmp_path, values=values, classes="road, lane"))[0], stripes(1, 1, 1, 255, 255))
    with pytest.raises(LansegError, match=r"value 6 .*data\.values"):
        checked(tmp_path, values={5: "solid", 7: "dashed", 8: "ignore"})


@pytest.mark.parametrize("mask", [stripes(1), stripes(255)])
def test_names_that_were_written_for_polygons_never_make_a_marking_the_background(tmp_path, mask):
    save(write_pairs(tmp_path, [mask] * 2) / "data.yaml", "nc: 2\nnames: [solid, dashed]")
    assert opened(tmp_path).classes.names == ("background", "lane")


def test_data_classes_stands_in_for_a_file_that_is_no_list_of_classes(tmp_path):
    save(write_pairs(tmp_path, [stripes(1, 2)] * 2) / "labels.txt", "a.jpg 1\nb.jpg 0\nb.jpg 0")
    assert np.array_equal(labels(opened(tmp_path, classes="road, a, b"))[0], stripes(1, 2))


def test_a_list_that_starts_with_the_road_keeps_its_order(tmp_path):
    save(write_pairs(tmp_path, [stripes(0, 1, background=2)] * 2) / "classes.txt", "road\nlane\nother")
    assert opened(tmp_path).classes.names == ("road", "lane", "other")
