from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.predict.inputs import _unique_names, find_inputs
from lanseg.system.errors import LansegError


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*files):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()

    return touch


def names(*words):
    return [each.name for each in find_inputs(words)]


def test_folders_and_patterns_keep_sub_folders(make):
    make("in/a.JPG", "in/x.MP4/b.v2.png", "in/c.mov", "in/notes.txt", "in/._a.jpg", "in/.git/d.png")
    assert names("in") == ["a", "c", "x.MP4/b.v2"]
    assert names("in/**/*.png") == names("in/x*") == ["x.MP4/b.v2"]
    assert names("in", "in/a.JPG", "./in/") == names("in")
    assert [each.is_video for each in find_inputs(["in"])] == [False, True, False]


def test_a_name_with_brackets_is_not_a_pattern(make):
    make("day [1]/a.jpg")
    assert names("day [1]") == names("day [1]/a.jpg") == ["a"]


def test_a_circle_of_links_ends(make, tmp_path):
    make("in/a.jpg")
    (tmp_path / "in" / "again").symlink_to(tmp_path / "in")
    assert names("in") == ["a"]


def test_clashing_names_get_their_folder_or_suffix(make):
    make("day/a.jpg", "night/a.jpg", "both/b.jpg", "both/b.png", "both/b_jpg.png")
    assert names("day", "night") == names("day/a.jpg", "night/a.jpg") == ["day/a", "night/a"]
    assert names("both") == ["b_jpg_2", "b_png", "b_jpg"]


PARTS = ("x/", "X/"), ("", "y/", "Y/"), "aA", ("", "_jpg", "_jpg_2", ".jpg"), (".jpg", ".JPG", ".png")


@given(st.sets(st.tuples(*map(st.sampled_from, PARTS)).map("".join), min_size=1))
def test_names_are_unique_in_any_letter_case(files):
    files = sorted(files)
    chosen = _unique_names([f"/{file}" for file in files], [file[2:] for file in files])
    assert len({name.lower() for name in chosen}) == len(files)
    assert not any(PurePosixPath(name).is_absolute() for name in chosen)


def test_a_list_names_images_from_the_data_sets_root(make, tmp_path):
    make("set/driver_1/a.MP4/0.jpg", "set/driver_1/a.MP4/1.jpg", "set/list/test.txt")
    (tmp_path / "set/list/test.txt").write_bytes(b"\xef\xbb\xbf/driver_1/a.MP4/1.jpg\r\n\r\n")
    assert names("set/list/test.txt") == ["driver_1/a.MP4/1"]


@pytest.mark.parametrize(
    ("word", "message"), [("nowhere", "does not exist"), ("in", "no image or video"), ("in/*.jpg", "no image or video")]
)
def test_an_argument_that_names_nothing_is_an_error(make, word, message):
    make("in/notes.md")
    with pytest.raises(LansegError, match=message):
        names(word)


def test_frames_come_in_counting_order(make):
    make("in/10/1.jpg", "in/2/f10.jpg", "in/2/f9.jpg", "in/1/1.jpg")
    assert names("in") == names("in/*/*.jpg") == ["1/1", "2/f9", "2/f10", "10/1"]


def test_results_are_named_with_no_more_of_an_absolute_path_than_they_need(make, tmp_path):
    make("alice/client/day/a.jpg", "bob/night/a.jpg")
    inputs = find_inputs([str(tmp_path / "alice/client/day"), "bob/night/a.jpg"])
    assert [(each.name, each.public_path) for each in inputs] == [("day/a", "a.jpg"), ("night/a", "bob/night/a.jpg")]
