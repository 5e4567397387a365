from dataclasses import replace

import cv2
import numpy as np
import pytest

from lanseg.lanes import Ruler, Tracker
from lanseg.lanes.track import CutDetector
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
    tracker = Tracker(smooth=False)
    for road in [*measure.weave(5)[0], Shot(lines=(0.5,)).exact_road()]:
        tracked = tracker.update(road).as_json()
        assert all(lane.pop("track") and lane.pop("seen") for lane in tracked["lanes"])
        assert tracked == road.as_json() | {"departure": tracked["departure"]}


def followed(shots, **options):
    tracker = Tracker(ruler=Ruler(None, 3.7), **options)
    return [tracker.update(shot.exact_road()) for shot in shots]


def test_a_hidden_line_moves_with_its_partner():
    offsets = np.linspace(-0.4, 0.4, 100)
    roads = followed([Shot(offset=-0.4)] * 20 + [Shot(offset=each, lines=(0.5,)) for each in offsets])
    assert [(lane.track, lane.seen) for lane in roads[-1].lanes] == [(1, False), (2, True)]
    np.testing.assert_allclose([road.offset_m for road in roads[20:]], offsets, atol=0.05)


def test_with_both_lines_lost_for_long_there_is_no_offset():
    roads = followed([Shot(offset=0.4)] * 20 + [Shot(lines=())] * 40 + [Shot(offset=0.4)] * 3)
    assert roads[35].offset_m == pytest.approx(0.4, abs=0.02)
    assert (roads[59].lanes, roads[59].offset, roads[59].offset_m) == ([], None, None)
    assert roads[59].event[:3] == ("no_lane", pytest.approx(19 / 25), pytest.approx(59 / 25))
    assert roads[-1].offset_m == pytest.approx(0.4, abs=0.02) and roads[-1].event is None


@pytest.mark.parametrize("stray", [-0.3, -0.1, 0.05, 0.25])
@pytest.mark.parametrize("hides", [False, True])
def test_a_stray_line_does_not_take_the_lane_over(stray, hides):
    strayed = [Shot(lines=(-0.5, stray))] * 20 if hides else [Shot(lines=(-0.5, stray, 0.5))] * 150
    roads = followed([Shot()] * 30 + strayed + [Shot()] * 5)
    assert {ego_tracks(road) for road in roads} == {(1, 2)} and max(abs(road.offset_m) for road in roads) < 0.05


def test_a_line_that_was_missed_at_the_start_is_taken_in():
    roads = followed([Shot(lines=(-0.5, 1.5), height=2)] * 30 + [Shot(lines=LINES, height=2)] * 40)
    assert ego_tracks(roads[-1]) == (1, 3) and roads[-1].offset_m == pytest.approx(0, abs=0.03)


def test_a_flicker_is_not_shown():
    assert [len(road.lanes) for road in followed([Shot(), Shot(), Shot(lines=LINES), Shot()])] == [2, 2, 2, 2]


def test_a_type_is_steady_and_follows_a_real_change_within_a_second():
    road, tracker = Shot().exact_road(), Tracker()
    given = ["solid"] * 50 + ["dashed"] * 5 + ["solid"] * 45 + ["dashed"] * 25
    typed = (
        replace(road, lanes=[replace(lane, class_index=len(style), style=style) for lane in road.lanes])
        for style in given
    )
    styles = [tracker.update(each).lanes[0].style for each in typed]
    assert set(styles[:100]) == {"solid"} and styles[-1] == "dashed"


def swerve(metres, frames=100):
    return [Shot(offset=metres * np.sin(phase) ** 2) for phase in np.linspace(0, np.pi, frames)] + [Shot()] * 25


def events_of(roads):
    return list({road.event.start: road.event for road in roads if road.event}.values())


@either
@pytest.mark.parametrize(("metres", "side"), [(1.3, "right"), (-1.3, "left")])
def test_a_departure_is_warned_of_once_and_before_the_line(smooth, metres, side):
    roads = followed(shots := swerve(metres), smooth=smooth)
    over = np.flatnonzero([abs(shot.offset) > 0.95 for shot in shots])
    warned = np.flatnonzero([road.departure == side for road in roads])
    assert {road.as_json()["departure"] for road in roads[: over[-1]]} == {None, side}
    assert (np.diff(warned) == 1).all() and 5 < over[0] - warned[0] <= 30
    [event] = events_of(roads)
    assert (event.kind, event.side) == ("departure", side)
    assert [event.start, event.end] == pytest.approx(over[[0, -1]] / 25, abs=0.15)


@pytest.mark.parametrize("metres", [2.1, -2.1])
def test_crossing_the_roads_edge_and_coming_back_is_no_lane_change(metres):
    assert [event.kind for event in events_of(followed(swerve(metres)))] == ["departure"]


def test_the_cars_width_sets_where_a_departure_starts():
    assert [len(events_of(followed(swerve(0.8), car_width=width))) for width in (1.8, 2.5)] == [0, 1]


def test_a_lane_change_is_one_event_to_one_side():
    roads = followed(changing_lane(125) + changing_lane(125)[-1:] * 25)
    assert [(event.kind, event.side) for event in events_of(roads)] == [("lane_change", "right")]
    assert {road.departure for road in roads} == {None, "right"} and roads[-1].departure is None


def test_ordinary_weaving_is_no_departure():
    shots = [Shot(offset=0.25 * np.sin(index / 25)) for index in range(200)]
    assert not any(road.departure or road.event for road in followed(shots))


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
