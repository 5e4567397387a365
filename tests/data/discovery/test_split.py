import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.dataset import Sample
from lanseg.data.discovery.split import split_by_content, split_by_name


def split(paths, fraction=0.1, presence=None, fingerprints=None, group=lambda path: ""):
    """The paths for training, for validation, and in the gap."""
    samples = [Sample(path, path, group=group(path)) for path in paths]
    if fingerprints is None:
        fingerprints = np.random.default_rng(0).integers(0, 256, (len(paths), 32), np.uint8)
    presence = np.ones((len(paths), 1), bool) if presence is None else np.array(presence, bool)
    made = split_by_content(samples, fraction, presence, fingerprints)
    val, gap = ([paths[index] for index in sorted(indices)] for indices in made[:2])
    return [path for path in paths if path not in val + gap], val, gap


def drives(sizes):
    return [f"drive{drive}/{frame}.jpg" for drive, size in enumerate(sizes) for frame in range(size)]


def folders(paths):
    return {path.split("/")[0] for path in paths}


@pytest.mark.slow
@given(st.lists(st.integers(1, 40), min_size=2, max_size=12), st.floats(0.05, 0.5), st.randoms())
def test_a_split_is_near_the_fraction_and_independent_of_order(sizes, fraction, random):
    paths = drives(sizes)
    train, val, gap = split(paths, fraction)
    assert train and val and len(train) + len(val) + len(gap) == len(paths)
    assert fraction * len(paths) / 1.5 - 1 <= len(val) <= fraction * len(paths) * 1.5 + 1
    assert sorted(split(random.sample(paths, len(paths)), fraction)[1]) == sorted(val)


@given(st.lists(st.integers(3, 30), min_size=1, max_size=6), st.integers(0, 999))
def test_every_class_stays_in_training(sizes, seed):
    paths, random = drives(sizes), np.random.default_rng(seed)
    presence = np.zeros((len(paths), 3), bool)
    for column in presence.T:
        start = random.integers(len(paths))
        column[start : start + random.integers(1, 9)] = True
    train, _, _ = split(paths, 0.2, presence)
    assert presence[[paths.index(path) for path in train]].any(axis=0).all()


def test_a_class_at_the_end_moves_the_stretch():
    paths = drives([40])
    train, val, _ = split(paths, presence=[[True, frame >= 36] for frame in range(40)])
    assert (val, train[-4:]) == (paths[:4], paths[36:])


def test_validation_has_lanes():
    paths = drives([40])
    assert split(paths, presence=[[frame < 30] for frame in range(40)])[1] == paths[:4]


@pytest.mark.parametrize(
    ("sizes", "fraction"), [([10] * 10, 0.1), ([20] * 5, None), ([10] * 3, None), ([50, 9, 41], 0.1)]
)
def test_whole_drives_are_held_out_where_they_fit(sizes, fraction):
    train, val, gap = split(drives(sizes), fraction)
    assert len(folders(val)) == 1 and not folders(train) & folders(val) and not gap


def test_one_of_two_days_is_too_much():
    paths = [f"clips/{day}/{clip}/20.jpg" for day in ("0313", "0531") for clip in range(35)]
    train, val, gap = split(paths, None, group=lambda path: path[:10])
    assert (train, gap, val) == (paths[:56], paths[56:60], paths[60:])


def test_the_cameras_of_a_sequence_are_held_out_together():
    paths = [f"r/camera{camera}/{time}_camera_{camera}.jpg" for camera in (5, 6) for time in range(100, 120)]
    _, val, gap = split(paths, group=lambda path: "r")
    assert [re.findall(r"\d{3}", "".join(each)) for each in (val, gap)] == [["118", "119"] * 2, ["117"] * 2]


def test_a_flat_folder_goes_by_prefix():
    _, val, _ = split([f"clip{clip}_frame_{frame:03}.jpg" for clip in range(10) for frame in range(7)])
    assert len(val) == 7 and len({path.split("_")[0] for path in val}) == 1


@pytest.mark.parametrize("pattern", ["{}.jpg", "images/drive_{}0.png"])
def test_consecutive_frames_give_a_stretch_and_a_gap(pattern):
    paths = [pattern.format(frame) for frame in range(1, 121)]
    assert split(paths) == (paths[:102], paths[108:], paths[102:108])


def test_the_gap_lasts_as_long_as_frames_look_alike():
    paths, fingerprints = drives([100]), np.random.default_rng(0).integers(0, 256, (100, 32), np.uint8)
    fingerprints[82:90, 8:] = fingerprints[90, 8:]
    assert split(paths, fingerprints=fingerprints)[2] == paths[82:90]


def test_frames_that_were_picked_from_a_video_need_no_gap():
    assert split([f"drive_{frame**2:06d}.jpg" for frame in range(20)], None)[2] == []


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("fraction", [0.01, 0.99])
def test_a_few_images(count, fraction):
    train, val, gap = split(drives([count]), fraction)
    assert train and val and not gap


@pytest.mark.parametrize(("count", "fraction", "held"), [(20, None, 4), (70, None, 10), (300, None, 30), (20, 0.1, 2)])
def test_a_small_set_holds_out_more_unless_its_fraction_is_stated(count, fraction, held):
    assert len(split(drives([count]), fraction)[1]) == held


@pytest.mark.parametrize(
    ("sizes", "held"),
    [([35, 35], range(35)), ([120], range(108, 120)), ([1, 200], range(181, 201)), ([10] * 10, range(70, 80))],
)
def test_a_split_by_name_is_the_one_that_released_runs_have(sizes, held):
    made = split_by_name([Sample(path, path) for path in drives(sizes)], 0.1)
    assert (sorted(made.val), len(made.gap)) == (list(held), 0)
