import numpy as np
import pytest

from lanseg.config.load import load_config
from lanseg.data.labels.tables import PRESETS, load_table
from lanseg.system.errors import LansegError
from tests.data.files import checked, labels, opened, save, stripes, write_pairs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0 0 0\tbackground\n255 0 16\t\tlane 1\n"),
        ("a.csv", '\ufeffname,r,g,b\r\n\r\nbackground, 0, 0, 0\r\n"lane 1","255","0","16"\r\n'),
        ("a.csv", "id;name;r;g;b\n0;background;0;0;0\n1;lane 1;255;0;16\n;;;;\n"),
        ("a.csv", "Blue,Green,Red,Name\n0,0,0,background\n16,0,2.55E+02,lane 1\n"),
        ("a.txt", "#000000 background\n#FF0010 lane 1  # paint\n"),
        ("a.json", '{"0,0,0": "background", "#ff0010": "lane 1"}'),
        ("a.json", '{\n "background": [\n 0,\n 0,\n 0\n ],\n "lane 1": [\n 255,\n 0,\n 16\n ]\n}'),
    ],
)
def test_table_files(tmp_path, name, text):
    assert load_table(str(save(tmp_path / name, text))) == {(0, 0, 0): "background", (255, 0, 16): "lane 1"}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"red": "lane"}, "needs a color"),
        ({"256,0,0": "lane"}, "not a color"),
        ({"1,2,3": "a", "#010203": "b"}, "both a and b"),
        ("camvd", "Did you mean 'camvid'"),
    ],
)
def test_mistakes(setting, cause):
    with pytest.raises(LansegError, match=cause):
        load_table(setting)


def test_many_colours_to_one_class_and_ignore(tmp_path):
    write_pairs(tmp_path, [stripes((1, 0, 0), (2, 0, 0), (3, 0, 0), background=(0, 0, 9))] * 2)
    dataset = opened(tmp_path, colors={"1,0,0": "lane", "2,0,0": "lane", "3,0,0": "ignore", "0,0,9": "background"})
    assert np.array_equal(labels(dataset)[0], stripes(1, 1, 255))


def test_a_table_beside_the_data_is_found(tmp_path):
    write_pairs(tmp_path, [stripes((9, 0, 0), background=(0, 0, 0))] * 2)
    save(tmp_path / "class_dict.csv", "name,r,g,b\npaint,9,0,0\nroad,0,0,0\n")
    assert checked(tmp_path)[0].classes.names == ("road", "paint")


@pytest.mark.parametrize("by_recipe", [False, True])
@pytest.mark.parametrize(
    ("preset", "image", "mask", "road", "lane", "sky"),
    [
        (
            "camvid",
            "701_StillsRaw_full/0001TP_{}.png",
            "LabeledApproved_full/0001TP_{}_L.png",
            (128, 64, 128),
            (128, 0, 192),
            (128, 128, 128),
        ),
        ("comma10k", "imgs/{}.png", "masks/{}.png", (64, 32, 32), (255, 0, 0), (128, 128, 96)),
    ],
)
def test_presets_are_detected(tmp_path, by_recipe, preset, image, mask, road, lane, sky):
    write_pairs(tmp_path, [stripes(lane, sky, (0, 0, 0), background=road)] * 3, image, mask)
    settings = load_config(preset).data.model_dump(exclude={"path"}) if by_recipe else {}
    dataset, _ = checked(tmp_path, **settings)
    assert dataset.classes.names == ("background", "lane")
    assert np.array_equal(labels(dataset)[0], stripes(1, 0, 255))


def test_camvid_has_its_32_colours():
    assert len(PRESETS["camvid"]) == 32
