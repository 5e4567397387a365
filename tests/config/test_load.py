import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from lanseg.config.load import dump_config, load_config, recipes
from lanseg.config.request import Request, as_assignments
from lanseg.config.schema import BirdsEye, Config, LossTerm, Stage
from lanseg.system.errors import LansegError

CLEAN = "model:\n  name: lanelite\ngeometry:\n  size: 512x128\noptimizer:\n  lr: 1e-3\ntrain:\n  epochs: 3\n"


def load(tmp_path, content, *assignments):
    file = tmp_path / "mine.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(file, assignments=assignments)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("  ", "\t"),
        CLEAN.upper(),
        CLEAN.replace(" ", "\xa0"),
        "---\n# é\n".encode("cp1252") + CLEAN.encode(),
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(tmp_path, content):
    config = load(tmp_path, content)
    assert config == load(tmp_path, CLEAN)
    assert (config.geometry.size, config.optimizer.lr) == ((512, 128), 0.001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  stepz: 3", "Did you mean 'steps'"),
        ("train:\n  steps: 3\n  steps: 4", "given twice"),
        ("train:\n  steps: 3\n  epochs: 4", "one length"),
        ("geometry:\n  size: big", "WIDTHxHEIGHT"),
        ("geometry:\n  size: 99999x64", "8192"),
        ("optimizer:\n  lr: nan", "finite"),
        ("geometry:\n  birds_eye: {source: [[0,0],[1,1],[2,2],[0,5]], target: [[0,0],[1,0],[0,1],[1,1]]}", "one line"),
        ("train:\n  amp: false", "Unknown key 'amp'"),
        ("loss: [{name: focal, gama: 1}]", "Did you mean 'gamma'"),
        ("format_version: 9", "Upgrade lanseg"),
        ("- a list", "sections of keys"),
        ("train: [", "not valid YAML"),
        ("#" * (1 << 21), "over the limit"),
    ],
    ids=range(13),
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(LansegError, match=message) as error:
        load(tmp_path, content)
    assert "mine.yaml" in str(error.value)


def test_a_name_stays_as_it_was_written(tmp_path):
    written = ["0010", "2024_01", "2024-01-02", "1.10", "12:30", "no"]
    config = load(tmp_path, f"data:\n  exclude: [{', '.join(written)}]\n", "train.steps=010", "model.pretrained=no")
    assert config.data.exclude == written
    assert (config.train.steps, config.model.pretrained) == (10, False)
    assert load(tmp_path, dump_config(config)) == config


def test_later_layers_win(tmp_path):
    config = load(tmp_path, CLEAN, "train.minutes=2", "loss.1.weight=3", "data.exclude=[road03]")
    assert (config.train.epochs, config.train.minutes) == (None, 2)
    assert [term.weight for term in config.loss] == [1, 3]
    assert config.data.exclude == ["road03"]


@pytest.mark.parametrize(
    "text",
    ["*night*", "*", "&a", "!x", "#2", "a #b", "@home", "%d", "`x`", "|", "[0-9]*", "{split}/x", "a,b", "0010", "no"],
)
def test_set_takes_text_as_it_was_typed(text):
    assert load_config(assignments=[f"data.exclude={text}"]).data.exclude == [text]
    assert load_config(assignments=[f"data.images={text}"]).data.images == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[*night*, rain, *.tmp]", ["*night*", "rain", "*.tmp"]),
        ("['a, *b', \"[*c]\"]", ["a, *b", "[*c]"]),
        ("'[x]'", ["[x]"]),
    ],
)
def test_set_takes_lists_and_quoted_text(text, expected):
    assert load_config(assignments=[f"data.exclude={text}"]).data.exclude == expected


def test_a_list_with_a_mistake_is_not_taken_for_text(tmp_path):
    with pytest.raises(LansegError, match="not valid YAML"):
        load_config(assignments=["data.exclude=[night, rain"])
    with pytest.raises(LansegError, match=r"starts with \* in quotes"):
        load(tmp_path, "data:\n  exclude: *night*")


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), max_size=3))
def test_pythons_settings_arrive_unchanged(texts):
    settings = {"data.exclude": texts, "data.images": texts[0] if texts else None}
    data = load_config(assignments=as_assignments(settings)).data
    assert [data.exclude, data.images] == list(settings.values())


def test_only_stated_keys_that_the_data_does_not_use_draw_a_warning(tmp_path, capsys):
    reasons = {"data.line_width": "the labels are masks", "data.colors": "the masks are grey"}
    Request(assignments=["data.line_width=8"]).warn_unused(reasons)
    assert capsys.readouterr().err == "warning: data.line_width has no effect: the labels are masks.\n"
    (file := tmp_path / "config.yaml").write_text(dump_config(load_config(assignments=["data.line_width=8"])))
    Request(file).warn_unused(reasons)
    assert capsys.readouterr().err == ""


def test_every_key_has_a_description_of_one_line():
    for section in (Config, LossTerm, Stage, BirdsEye, *(type(value) for _, value in Config())):
        for key, field in getattr(section, "model_fields", {}).items():
            assert field.description and field.description.endswith(".") and "\n" not in field.description, key


@given(
    st.sampled_from(["train", "train.steps", "loss.0", "loss.9.name", "geometry.size.0", "stages.0.size", "x.y"]),
    st.text(),
)
def test_any_assignment_is_read_or_refused(key, value):
    try:
        config = load_config(assignments=[f"{key}={value}"])
    except LansegError as error:
        assert key.split(".")[0] in str(error)
    else:
        assert isinstance(config, Config)


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_survives_being_written_out(tmp_path, name):
    assert load(tmp_path, dump_config(load_config(name))) == load_config(name)


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")
    sections = [type(value) for _, value in Config() if isinstance(value, BaseModel)]
    keys = {key for section in (*sections, LossTerm, Stage) for key in section.model_fields}
    assert keys <= set(re.findall(r"(\w+)`", manual))


def test_a_flood_of_mistakes_is_refused_with_the_first_few(tmp_path):
    with pytest.raises(LansegError, match=r"mine\.yaml.*\n.*key0: Unknown key") as error:
        load(tmp_path, "".join(f"key{index}: 1\n" for index in range(100)))
    assert len(str(error.value).splitlines()) == 10


@pytest.mark.parametrize("separator", ["\n", ", "])
def test_a_huge_file_is_refused_before_it_is_parsed(tmp_path, separator):
    with pytest.raises(LansegError, match=r"mine\.yaml has more than 20,000 values"):
        load(tmp_path, "{" + separator.join(f"key{index}: 1" for index in range(40_000)))


@pytest.mark.parametrize("doubled", ["{{<<: [*a{0}, *a{0}]}}", "[*a{0}, *a{0}]"])
def test_aliases_that_double_are_refused_and_plain_ones_are_read(tmp_path, doubled):
    bomb = "a0: &a0 {x: 1}\n" + "".join(f"a{level + 1}: &a{level + 1} {doubled.format(level)}\n" for level in range(30))
    for content in (bomb, "loss: &own [*own]"):
        with pytest.raises(LansegError, match=r"mine\.yaml (has more than|is not valid)"):
            load(tmp_path, content)
    terms = load(tmp_path, "loss:\n- &first {name: focal, weight: 2}\n- {<<: *first, name: dice}").loss
    assert [(term.name, term.weight) for term in terms] == [("focal", 2), ("dice", 2)]
