import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.labels.tables import load_table, read_table
from lanseg.system.errors import LansegError
from tests.data.files import save

RED = (255, 0, 0)


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("a.txt", "0 0 0 background\n255 0 0 4-way", "4-way"),
        ("a.csv", '"background","0","0","0"\n"solid","255","0","0"', "solid"),
        ("a.csv", "background;0.0;0.0;0E+00\nsolid;2.55E+02;0.0;0.0", "solid"),
        ("a.txt", "0 background 0 0 0\n1 solid 255 0 0", "solid"),
        ("a.txt", "background,0,0,0\nlane 1,255,0,0", "lane 1"),
        ("a.txt", "My colors\nbackground = (0, 0, 0)\nline (white) = rgb(255, 0, 0)", "line (white)"),
        ("a.txt", "name r g b\nbackground 0 0 0\nsolid 255,0,0", "solid"),
        ("a.txt", "background:0,0,0::\nsolid:255,0,0:head,hand:1", "solid"),
        ("a.txt", "line: white:255,0,0::\nbackground:0,0,0::", "line: white"),
        ("a.txt", "background:0,0,0::\n1:255,0,0::", "1"),
        ("a.csv", 'name,id,color\nbackground,0,"0,0,0"\n"solid, white",1,#ff0000', "solid, white"),
        ("a.csv", "name,color,id\nbackground,0,0,0,0\nsolid,255,0,0,1", "solid"),
        ("a.csv", "name,r,g,b,a\nbackground,0,0,0,255\n7,255,0,0,255", "7"),
        ("a.json", '[{"name": "background", "color": [0, 0, 0]}, {"id": 4, "name": "a", "color": [255, 0, 0]}]', "a"),
        (
            "a.json",
            '{"classes": [{"title": "background", "color": "#000000"}, {"title": "a", "color": "#FF0000"}]}',
            "a",
        ),
        ("a.yaml", "background: {color: [0, 0, 0]}\nno: {id: 1, color: '#ff0000'}", "no"),
        ("a.yaml", "background: 0,0,0\nsolid: [255, 0, 0]", "solid"),
    ],
)
def test_colour_rows(tmp_path, file, text, name):
    assert load_table(str(save(tmp_path / file, text))) == {(0, 0, 0): "background", RED: name}


@pytest.mark.parametrize(
    ("file", "text", "row"),
    [
        ("a.txt", "0 0 0 background\n255 0 0 1 solid", r"a\.txt:2.*four numbers"),
        ("a.txt", "background,0,0,0,255\nsolid,255,0,0,255", r"a\.txt:1.*four numbers"),
        ("a.txt", "background 0 0 0\nlane 1 255 0 0", r"a\.txt:2.*four numbers"),
        ("a.txt", "background 0 0 0\nsolid 255 0 0 1", r"a\.txt:2.*four numbers"),
        ("a.txt", "0 0 0 background\n255 0 solid", r"a\.txt:2.*needs a color"),
        ("a.txt", "solid 255 0\n0 0 0 background", r"a\.txt:1.*needs a color"),
        ("a.csv", "name,color\nsolid,red", r"a\.csv:2 needs a color"),
        ("a.json", '[{"name": "solid"}]', "entry 1 needs a color"),
        ("a.csv", "name,r,g,b\nbackground,0,0,0\nsolid,n/a,0,0", r"a\.csv:3 needs a color"),
        ("a.json", '{"solid": [255, 0', "not valid JSON"),
        ("a.txt", "0 0 0 a\n" * 5001, "limit of 5,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_row_that_is_unclear_is_named(tmp_path, file, text, row):
    with pytest.raises(LansegError, match=row):
        load_table(str(save(tmp_path / file, text)))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", "Pixel Value, Class\n0, background\n7, lane 1"),
        ("a.csv", "class;id\nbackground;0\nlane 1;7"),
        ("a.txt", "0: background\n7: lane 1"),
        ("a.txt", "background=0\nlane 1=7"),
        ("a.txt", "background 0\nlane 1   7"),
        ("a.txt", "background : 0\nlane 1 = 7"),
        ("a.txt", "0 background  # the road too\n7 lane 1 # white"),
        ("a.json", '{"0": "background", "7": "lane 1"}'),
        ("a.json", '{"type": "grayscale", "colors": {"background": 0, "lane 1": 7}}'),
    ],
)
def test_value_rows(tmp_path, file, text):
    assert [entry[1:3] for entry in read_table(save(tmp_path / file, text))] == [("background", 0), ("lane 1", 7)]


@given(
    st.dictionaries(
        st.tuples(*[st.integers(0, 255)] * 3), st.sampled_from(["a", "no", "lane 1", "2 way", "4-way", "e5", "实线"])
    ),
    st.sampled_from(["json", "yaml", "csv", "txt"]),
)
def test_any_table_survives_each_kind_of_file(tmp_path_factory, table, suffix):
    records = [{"name": name, "color": list(color)} for color, name in table.items()]
    rows = "".join("{},{},{},{}\n".format(name, *color) for color, name in table.items())
    text = {"json": json.dumps(records), "yaml": yaml.dump(records), "csv": f"name,r,g,b\n{rows}", "txt": rows}[suffix]
    assert load_table(str(save(tmp_path_factory.getbasetemp() / f"table.{suffix}", text))) == table


def test_a_row_that_lacks_its_value_is_named(tmp_path):
    with pytest.raises(LansegError, match=r"a\.csv:2 needs a whole number"):
        read_table(save(tmp_path / "a.csv", "id,name\n,background\n1,solid"))
