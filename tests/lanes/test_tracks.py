from dataclasses import replace

import cv2
import numpy as np
import pytest

from lanseg.lanes import Ruler, Tracker
from lanseg.lanes.cuts import CutDetector
from lanseg.scenes import render_scene
from tests.lanes import measure
from tests.lanes.drives import Shot

LINES = (-0.5, 0.5, 1.5)
either = pytest.mark.parametrize("smooth", [False, True])


def ego_tracks(road):
    return tuple(lane.track for lane in road.lanes if lane.ego)


def changing_lane(frames):
    offsets = 3.7 * (1 - np.cos(np.linspace(0, np.pi, frames))) / 2
    return [Shot(offset=offset, heading=3 * np.sin(offset / 3.7 * np.pi), lines=LINES) for offset in offsets]


@either
def test_tracks_last_through_dashes_and_a_lane_change_in_which_the_ego_sides_pass_on(smooth):
    tracker = Tracker(smooth)
    shots = [replace(shot, dashed=(0.5,), travelled=2.0 * index) for index, shot in enumerate(changing_lane(30))]
    roads = [tracker.update(shot.road(), time=index / 10) for index, shot in enumerate(shots)]
    assert {lane.track for road in roads for lane in road.lanes} == {1, 2, 3}
    sides = [ego_tracks(road) for road in roads]
    assert sides == sorted(sides) and (sides[0], sides[-1]) == ((1, 2), (2, 3))


@either
def test_a_line_that_is_hidden_during_a_lane_change_keeps_its_track(smooth):
    tracker = Tracker(smooth)
    for index, shot in enumerate(changing_lane(75)):
        road = tracker.update((replace(shot, lines=(-0.5, 1.5)) if 5 < index < 45 else shot).exact_road())
    assert [lane.track for lane in road.lanes] == [1, 2, 3]


@pytest.mark.parametrize(("seconds", "tracks"), [(1, (1, 2)), (5, (3, 4))])
def test_tracks_outlast_a_short_break_only(seconds, tracks):
    tracker, road = Tracker(), Shot().exact_road()
    tracker.update(road, time=0)
    assert ego_tracks(tracker.update(road, time=seconds)) == tracks


def test_without_smoothing_lanes_are_as_they_were_traced():
    tracker = Tracker()
    for road in [*measure.weave(5)[0], Shot(lines=(0.5,)).exact_road()]:
        tracked = tracker.update(road).as_json()
        assert all(lane.pop("track") and lane.pop("seen") for lane in tracked["lanes"])
        assert tracked == road.as_json()


def test_smoothing_carries_a_hidden_line_for_half_a_second_and_says_so():
    tracker = Tracker(smooth=True, ruler=Ruler(None, 3.7))
    shots = [Shot(offset=0.4)] * 20 + [Shot(offset=0.4, lines=(0.5,))] * 14
    roads = [tracker.update(shot.exact_road()) for shot in shots]
    assert [lane.seen for lane in roads[30].lanes] == [False, True]
    assert roads[30].offset_m == pytest.approx(0.4, abs=0.02)
    assert len(roads[-1].lanes) == 1 and roads[-1].offset_m is None


def test_a_flicker_is_not_carried():
    tracker = Tracker(smooth=True)
    shots = [Shot(), Shot(), Shot(lines=LINES), Shot()]
    assert [len(tracker.update(shot.exact_road()).lanes) for shot in shots] == [2, 2, 3, 2]


def test_smoothing_takes_out_most_jitter_and_lags_by_under_a_frame():
    roads, truth = measure.weave()
    raw, smoothed = (measure.tracked_offsets(roads, smooth) for smooth in (False, True))
    assert measure.jitter(smoothed) < 0.4 * measure.jitter(raw)
    assert abs(measure.lag(smoothed, truth)) < 1


@pytest.fixture(scope="module")
def drives():
    """Two scenes, each driven into."""
    scenes = [render_scene(seed, (320, 180))[0] for seed in (1, 2)]
    zooms = [cv2.getRotationMatrix2D((160, 90), 0, 1.01**index) for index in range(8)]
    return [[cv2.warpAffine(scene, zoom, (320, 180)) for zoom in zooms] for scene in scenes]


@either
def test_a_cut_starts_new_tracks_though_the_lanes_stay_put(drives, smooth):
    tracker, road = Tracker(smooth), Shot().exact_road()
    found = [[lane.track for lane in tracker.update(road, picture).lanes] for picture in drives[0] + drives[1]]
    assert found == [[1, 2]] * 8 + [[3, 4]] * 8


@pytest.mark.parametrize("event", ["dusk", "lorry", "bump", "blackout"])
def test_what_happens_on_a_drive_is_no_cut(drives, event):
    pictures = [picture.copy() for picture in drives[0]]
    for picture in pictures[4:6]:
        if event == "lorry":
            picture[40:, :140] = 60
        else:
            picture[:] = {"dusk": picture // 2, "bump": np.roll(picture, 5, axis=0), "blackout": 0}[event]
    detector = CutDetector()
    assert not any(detector.is_cut(picture, 0.04) for picture in pictures)


def test_a_real_video_has_no_cut_but_those_that_are_made(shared_data):
    video = cv2.VideoCapture(str(shared_data / "road-photos" / "solidWhiteRight.mp4"))
    frames = [video.read()[1][::3, ::3].copy() for _ in range(221)]
    detector = CutDetector()
    edited = frames + frames[:20] + [frame[:, ::-1].copy() for frame in frames[20:30]]
    assert [index for index, frame in enumerate(edited) if detector.is_cut(frame, 0.04)] == [221, 241]
