import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg import LansegError
from lanseg.config.load import load_config
from lanseg.config.request import as_assignments
from lanseg.data.formats import open_dataset
from lanseg.data.loader.batches import balanced
from lanseg.data.sets import config_of_set, join, read_sets, reserved_files, set_names
from tests.data.files import photo, save
from tests.data.formats.test_culane import write_culane
from tests.training.runs import write_roads


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    kinds = {"sides": ("left", "right"), "odd": ("left", "it's: $x"), "one": ("left",), "paint": ("paint",)}
    for name, classes in kinds.items():
        write_roads(folder / name, 2, 1, ("background", *classes))
    return folder


def config(folder, names, *settings):
    return load_config(flags={"data.path": [str(folder / name) for name in names.split()]}, assignments=settings).data


def lines_in(dataset, sample):
    """The classes of the left and the right line."""
    mask = dataset.read_label(sample, (100, 50))
    return [int(half[10:20][half[10:20] > 0].max(initial=0)) for half in np.hsplit(mask, 2)]


@pytest.mark.parametrize(
    ("names", "settings", "classes", "lines"),
    [
        ("sides paint", ["data.classes=[background,lane]"], ["lane"], [[1, 1], [1, 1]]),
        ("sides paint", ["data.classes=[bg,paint,right,left]"], ["paint", "right", "left"], [[3, 2], [1, 1]]),
        ("sides paint", ["data.sets.2.class_map={Paint: RIGHT}"], ["left", "right"], [[1, 2], [2, 2]]),
        ("sides paint", ["data.sets.1.class_map={left: paint, right: ignore}"], ["paint"], [[1, 255], [1, 1]]),
        (
            "paint sides",
            ["data.classes=[bg,lane]", "data.sets.2.class_map={left: background}"],
            ["lane"],
            [[1, 1], [0, 1]],
        ),
    ],
)
def test_classes_are_matched_by_name_merged_or_mapped(folder, names, settings, classes, lines):
    asked = config(folder, names, *settings)
    joined = join(read_sets(asked))
    assert list(joined.classes.names[1:]) == classes
    assert [lines_in(joined, sample) for sample in joined.val] == lines
    for index, sample in enumerate(joined.val):
        alone = open_dataset(config_of_set(asked, index, joined.classes))
        assert lines_in(alone, alone.val[0]) == lines_in(joined, sample)


@pytest.mark.parametrize("names", ["sides odd", "sides one", "one sides", "one paint", "paint sides", "sides paint"])
def test_a_mismatch_shows_settings_that_work_as_printed(folder, names):
    with pytest.raises(LansegError, match="do not match") as error:
        read_sets(config(folder, names))
    offers = [shlex.split(line)[1] for line in re.findall(r"^  (--set .*)", str(error.value), re.MULTILINE)]
    assert len(offers) == 2
    for offer in offers:
        first, second = read_sets(config(folder, names, offer))
        assert first.classes == second.classes


@pytest.mark.parametrize(
    ("names", "setting", "message"),
    [
        ("sides odd", "data.classes=[background,left,right]", "do not match"),
        ("sides paint", "data.classes=[background,left,right]", "do not match"),
        ("sides paint", "data.sets.2.class_map={pant: left}", "pant"),
        ("sides paint", "data.class_map={paint: left}", "each has its own map"),
        ("sides one", "data.sets.3.weight=2", "does not exist"),
        ("sides one", "data.sets.one.weight=2", "position in --data"),
        ("sides one", "data.sets.1.color=camvid", "colors"),
        ("sides one/../sides", "data.cache=true", "twice"),
        ("sides absent", "data.cache=true", "Data set 2"),
    ],
)
def test_mistakes_are_named(folder, names, setting, message):
    with pytest.raises(LansegError, match=message):
        read_sets(config(folder, names, setting))


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), min_size=1, unique=True))
def test_every_set_has_a_name_of_its_own(tails):
    paths = [f"/absent/{tail}" for tail in tails]
    names = set_names(paths)
    assert len(set(names)) == len(paths)
    assert all(path.endswith(name.lstrip("/")) for path, name in zip(paths, names, strict=True))


@given(st.lists(st.tuples(st.integers(1, 300), st.floats(0.1, 10)), min_size=2, max_size=5))
def test_a_pass_keeps_its_length_and_is_shared_by_weight(sets):
    sizes, weights = np.array(sets).T
    set_of = np.repeat(np.arange(len(sets)), sizes.astype(int))
    repeats = 1.0 + np.arange(len(set_of)) % 3
    scaled = balanced(repeats, set_of, list(weights))
    assert np.bincount(set_of, scaled) == pytest.approx(weights / weights.sum() * repeats.sum())
    assert np.ptp((scaled / repeats)[set_of == 0]) < 1e-9


@given(st.lists(st.text(st.characters(), min_size=1), min_size=2, max_size=3))
def test_any_names_pass_from_python_to_a_config(names):
    assert (
        load_config(assignments=as_assignments({"data.exclude": [*names, "🛣\udce9", "null"]})).data.exclude[:-2]
        == names
    )


def test_a_files_keys_follow_their_set_when_data_replaces_its_paths(folder, tmp_path):
    (file := tmp_path / "mine.yaml").write_text(
        f"data:\n  path: [{folder / 'one'}, {folder / 'paint'}]\n  sets: {{1: {{weight: 2}}, 2: {{weight: 3}}}}"
    )
    data = load_config(file, {"data.path": [str(folder / "paint" / "data.yaml"), str(tmp_path / "one")]}).data
    assert [data.own(index).weight for index in (0, 1)] == [3, 2]
    assert load_config(file, {"data.path": str(folder / "sides")}).data.sets == {}
    assert set_names(["a/data.yaml", "b/train.txt", "b/more.txt"]) == ["a", "train.txt", "more.txt"]


def test_masks_are_known_below_a_folder_whose_name_says_frames(tmp_path):
    write_culane(tmp_path)
    save(tmp_path / "to_label/new_frames/0.png", photo())
    masks = {str(file.resolve()) for file in (tmp_path / "laneseg_label_w16").rglob("*.png")}
    assert {path for path in reserved_files([str(tmp_path)]).masks if path.endswith(".png")} == masks
