import json
import shutil

import numpy as np
import pytest

from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.data.check import check
from lanseg.data.decisions import decision_lines, self_contained
from lanseg.data.formats import open_dataset
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, labels, opened, save, stripes, write_pairs


@pytest.fixture
def root(tmp_path):
    write_pairs(tmp_path / "set", [stripes(1, 2, 3, 255)] * 4)
    save(tmp_path / "set/classes.txt", "road\nleft\nright\narrow")
    save(tmp_path / "set/masks/old\n.png", stripes())
    return tmp_path / "set"


def test_the_command_prints_what_the_function_returns(root, capsys):
    report = check(root, settings={"data.exclude": ["0.jpg"], "data.kinds": {"Right": "slot"}})
    assert capsys.readouterr() == ("", "")
    decided = report["decisions"]
    assert decided["kinds"] == {"left": "line", "right": "slot", "arrow": "other"}
    assert (decided["flip_pairs"], decided["names"]) == ([["left", "right"]], "from classes.txt")
    assert (decided["background"], decided["ignored"]) == ("road, where a mask holds 0", "where a mask holds 255")
    counts = {each["reason"]: each["count"] for each in decided["passed_over"]}
    assert counts == {"labels that no image uses": 1, "images in data.exclude": 1}
    words = ["check", str(root), "--set", "data.exclude=0.jpg", "--set", "data.kinds={Right: slot}"]
    assert main([*words, "--json"]) == 0 and json.loads(capsys.readouterr().out) == report
    assert main(words) == 0
    out = capsys.readouterr().out
    assert all(
        out.count(text) == 1 for text in (decided["format"], decided["split"], "left <-> right", "(not traced): arrow")
    )


def test_each_line_can_be_a_yaml_comment(root):
    lines = decision_lines(opened(root))
    assert all(map(str.isprintable, lines)) and "masks/old\ufffd.png" in lines[-1]


def test_a_misspelt_kind_is_refused(root):
    with pytest.raises(LansegError, match=r"data\.kinds: .*Did you mean 'arrow'"):
        opened(root, kinds={"arow": "line"})


def test_the_keys_that_can_do_nothing_are_known(root, tmp_path):
    assert set(opened(root).unused_keys) == {"data.line_width", "data.bit_depth"}
    yolo = write_pairs(tmp_path / "yolo", ["0 0 0 1 0 1 1"] * 2, mask="labels/{}.txt")
    assert {"data.colors", "data.values", "data.line_width"} <= set(opened(yolo, line_width=3).unused_keys)
    save(yolo / "labels/0.txt", "0 0 0 1 1 0 0")
    assert "data.line_width" not in opened(yolo, line_width=3).unused_keys


def test_stored_settings_hold_the_colour_table_itself(tmp_path):
    root = write_pairs(tmp_path / "set", [stripes((0, 9, 0), (9, 0, 0), background=(0, 0, 0))] * 2)
    table = save(root / "mine.txt", "0 0 0 background\n9 0 0 b\n0 9 0 a")
    assert not opened(root, colors=str(table)).skipped
    stored = self_contained(DataConfig(path=str(root), colors=str(table))).model_dump_json()
    moved = DataConfig.model_validate_json(stored).model_copy(update={"path": str(root.rename(tmp_path / "moved"))})
    assert np.array_equal(labels(open_dataset(moved))[0], stripes(2, 1))


@pytest.mark.parametrize(("setting", "depth", "grey"), [(None, 16, 8), (12, 12, 125)])
def test_a_data_set_has_one_bit_depth(tmp_path, setting, depth, grey):
    for index, brightest in enumerate((4095, 4096)):
        frame = np.full((40, 64), 2000, np.uint16)
        frame[0, 0] = brightest
        save(tmp_path / f"images/{index}.png", frame)
        save(tmp_path / f"masks/{index}.png", stripes(1))
    dataset, stats = checked(tmp_path, bit_depth=setting, keep_copies=True)
    assert {read_image(each.image, bit_depth=dataset.bit_depth)[9, 9, 0] for each in everything(dataset)} == {grey}
    assert stats.mean[0] * 255 == pytest.approx(grey, abs=0.5)
    assert self_contained(DataConfig(), dataset).bit_depth == depth


def test_the_digest_follows_the_labels_and_not_their_place(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    assert checked(copy)[1].label_digest == checked(root)[1].label_digest
    save(copy / "masks/3.png", stripes(1, 2, 3, 255)[::-1])
    assert checked(copy)[1].label_digest != checked(root)[1].label_digest
