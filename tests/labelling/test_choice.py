import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.labelling.choice import Candidate, choose, frame_step, shortlist, uncertainty_of


def frames(levels, uncertainties=None):
    pairs = zip(levels, uncertainties or [0.3] * len(levels), strict=True)
    return [Candidate(index, np.full(12, level, np.uint8), doubt) for index, (level, doubt) in enumerate(pairs)]


def levels(chosen):
    return [int(each.thumbnail[0]) for each in chosen]


def test_a_long_stop_gets_one_pick_and_each_other_scene_its_own():
    chosen = choose(frames([20, 21, 22] * 15 + [120, 121, 122] * 3 + [220, 221, 222] * 3), 3)
    assert sorted(level // 100 for level in levels(chosen)) == [0, 1, 2]


def test_of_similar_frames_the_least_sure_is_picked():
    assert levels(choose(frames([20, 22, 24, 200, 202, 204], [0.2, 0.2, 0.35, 0.3, 0.2, 0.2]), 2)) == [24, 200]


def test_one_flash_of_glare_does_not_beat_a_whole_scene():
    assert 255 not in levels(choose(frames([*range(10, 30), *range(70, 90), 255]), 2))


def test_a_short_clip_does_not_crowd_out_photos_by_its_many_frames():
    clip = [dataclasses.replace(each, weight=0.04) for each in frames(range(20, 60))]
    assert {100, 140} <= set(levels(choose([*clip, *frames([100, 140])], 3)))


def test_the_likes_of_labelled_frames_come_last():
    candidates = frames([20, 22, 24, 26, 200], [0.6, 0.6, 0.6, 0.6, 0.2])
    assert levels(choose(candidates, 1)) != [200]
    assert levels(choose(candidates, 1, [np.full(12, 23, np.uint8)])) == [200]


@given(
    st.lists(st.tuples(st.integers(0, 12), st.floats(0, 1)), max_size=30),
    st.sets(st.integers(0, 12)),
    st.integers(1, 15),
)
def test_picks_are_new_distinct_and_as_many_as_there_can_be(pairs, labelled, count):
    candidates = frames([level for level, _ in pairs], [doubt for _, doubt in pairs])
    chosen = levels(choose(candidates, count, [np.full(12, level, np.uint8) for level in labelled]))
    new = {level for level, _ in pairs} - labelled
    assert set(chosen) <= new and len(set(chosen)) == len(chosen) == min(count, len(new))


def test_the_shortlist_has_the_most_uncertain_of_equal_stretches():
    candidates = frames(range(7), [0.1, 0.5, 0.2, 0.9, 0.3, 0.4, 0.0])
    assert levels(shortlist(candidates, 3)) == [1, 3, 6]
    assert shortlist(candidates, 7) == candidates and shortlist([]) == []


def test_uncertainty_follows_the_paint_and_not_the_crop():
    def uncertainty(sureness, width=20, hidden=0):
        mask, confidence = np.zeros((100, 100), np.uint8), np.ones((100, 100), np.float32)
        mask[:, :width], confidence[:, :width] = 1, sureness
        mask[:hidden] = confidence[:hidden] = 0
        return uncertainty_of(SimpleNamespace(mask=mask, confidence=confidence))

    assert uncertainty(1) == uncertainty(0.6, width=0) == uncertainty(0.6, hidden=100) == 0
    assert uncertainty(0.6) == pytest.approx(0.4, abs=0.03)
    assert uncertainty(0.6, hidden=50) == pytest.approx(uncertainty(0.6))


@pytest.mark.parametrize(("length", "step"), [(108_000, 30), (1000, 5), (50, 1), (0, 6)])
def test_a_long_video_is_looked_at_once_a_second_and_a_short_one_more_often(length, step):
    assert frame_step(length, 29.97, 20) == step
