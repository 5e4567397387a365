"""Tracks lanes from frame to frame, and the ego lane as one state. It uses no future frames."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from lanseg.lanes import polylines
from lanseg.lanes.events import CAR_WIDTH, LANE_WIDTH, LaneKeeping
from lanseg.lanes.metres import Ruler
from lanseg.lanes.road import Foot, Lane, LaneFit, Road, Side, offset_between, place_car

# Times are in seconds.
_DEFAULT_STEP = 1 / 25
_MEMORY = 2.0
"""How long a lane may be out of sight and keep its track."""
_CARRY, _CARRY_EGO, _CARRY_BY_PARTNER = 0.5, 1.0, 8.0
"""How long a hidden line is still reported: any line; an ego line; an ego line whose partner is visible."""
_SMOOTHING, _WIDTH_SMOOTHING, _TYPE_SMOOTHING = 0.1, 1.0, 0.5
_STEADY_SECONDS = 1.0
"""How long a line must have been seen to replace an ego line."""
_MATCH_DISTANCES = (0.4, 0.75)
"""How far a lane may be from its track, in camera heights: just seen, and long hidden. Lines are 1.5 to 3 apart."""
_MAX_SPEED = 0.6
"""The limit on the car's lateral speed, in lanes per second."""
_LANE_CHANGE_OFFSET = 0.52
"""In lanes from the centre. A little past the line, so that driving along it does not flicker between two lanes."""


@dataclass(eq=False)
class _Track:
    number: int
    lane: Lane
    """Its smoothed type, and its last confidence."""
    points: np.ndarray
    """Its estimated position now, which may be outside the frame."""
    last_seen: float
    seen_for: float = 0.0
    """Seconds in sight, less those out of sight."""
    sightings: int = 1
    votes: dict[int, float] = field(default_factory=dict)
    """A moving average of how often each class was seen."""


@dataclass
class _EgoLane:
    left: _Track
    right: _Track
    horizon: float
    width: float
    """In camera heights."""
    position: float
    """The camera's position, in lanes to the right of the centre."""
    speed: float = 0.0
    measurements: int = 1

    @property
    def tracks(self) -> tuple[_Track, _Track]:
        return self.left, self.right

    @property
    def last_seen(self) -> float:
        return max(self.left.last_seen, self.right.last_seen)

    def beside(self, track: _Track, lanes: float) -> np.ndarray:
        """The line that many lanes to the right of a track."""
        x, y = track.points.T
        return np.column_stack([x + lanes * self.width * np.maximum(y - self.horizon, 0), y])


class Tracker:
    """Gives each lane of a video a `track`, and each frame its `departure` and `event`.

    With `smooth`, it also smooths the lanes, bridges gaps, and takes `ego` and the offset from the lane it follows.
    """

    def __init__(self, smooth: bool = True, ruler: Ruler | None = None, car_width: float = CAR_WIDTH) -> None:
        self._smooth, self._ruler, self._keeping = smooth, ruler, LaneKeeping(car_width)
        self._lane_width = (ruler and ruler.lane_width) or LANE_WIDTH
        self._ids, self._cuts = itertools.count(1), CutDetector()
        self._time, self._frame = -_DEFAULT_STEP, (0, 0)
        self._tracks: list[_Track] = []
        self._ego: _EgoLane | None = None
        self._lane_seen: float | None = None

    def update(self, road: Road, image: np.ndarray | None = None, time: float | None = None) -> Road:
        """The next frame's road, with tracks. Without the frame's `image`, scene cuts are not detected."""
        time = self._time + _DEFAULT_STEP if time is None else float(time)
        step = max(time - self._time, 1e-3)
        is_cut = image is not None and self._cuts.is_cut(image, step)
        if is_cut or road.frame != self._frame or time < self._time:
            self._tracks, self._ego = [], None
            self._keeping.lose(time, time)
        self._time, self._frame = time, road.frame
        self._forget()
        is_first = not self._tracks
        self._predict(step)
        tracks = self._match(road.lanes, step)
        self._follow_ego(step)

        if self._smooth:
            road = self._smoothed(is_first)
        else:
            road = replace(road, lanes=[replace(lane, track=tracks[lane].number) for lane in road.lanes])
        road = self._ruler.measure(road) if self._ruler else road
        return self._with_events(road, step)

    def _forget(self) -> None:
        if (ego := self._ego) and (
            self._time - ego.last_seen > _MEMORY
            or any(self._time - track.last_seen > _CARRY_BY_PARTNER for track in ego.tracks)
        ):
            self._ego = None
        kept = self._ego.tracks if self._ego else ()
        self._tracks = [track for track in self._tracks if track in kept or self._time - track.last_seen <= _MEMORY]

    def _predict(self, step: float) -> None:
        """When the car moves sideways, all lines shear alike about the horizon."""
        if ego := self._ego:
            if self._time - step > ego.last_seen + 1e-6:
                ego.speed *= math.exp(-step / _CARRY_EGO)
            moved = ego.speed * min(step, _CARRY_EGO)
            ego.position += moved
            for track in self._tracks:
                track.points = ego.beside(track, -moved)

    def _match(self, lanes: list[Lane], step: float) -> dict[Lane, _Track]:
        """Each lane's track, matched by position alone, because a lane's slot and type can both change."""
        pairs: dict[Lane, _Track] = {}
        if lanes and self._tracks:
            found, known = (np.array([each.points for each in lines]) for lines in (lanes, self._tracks))
            horizon = self._ego.horizon if self._ego else min(found[..., 1].min(), known[..., 1].min())
            distances = np.median(polylines.distances(found, known, horizon, 0.015 * max(self._frame)), axis=2)
            # A hidden ego line moves with its partner, so its position stays accurate.
            is_ego = np.array([bool(self._ego and track in self._ego.tracks) for track in self._tracks])
            last_seen = np.array([track.last_seen for track in self._tracks])
            unseen = self._time - np.where(is_ego, self._ego.last_seen if self._ego else 0, last_seen)
            # An old track wins over a new one that a false detection started beside it.
            penalty = 0.3 / np.sqrt([track.sightings for track in self._tracks]) - _MATCH_DISTANCES[1] * is_ego
            limits = np.minimum(_MATCH_DISTANCES[0] + unseen, _MATCH_DISTANCES[1])
            costs = np.where(distances < limits, distances + penalty, np.inf)
            # Cheapest pair first. An optimal assignment would move a good match to make room for a false lane.
            while np.isfinite(costs.min()):
                row, column = np.unravel_index(costs.argmin(), costs.shape)
                pairs[lanes[row]], costs[row], costs[:, column] = self._tracks[column], np.inf, np.inf
        for track in self._tracks:
            change = step if track in pairs.values() else -step
            track.seen_for = min(max(track.seen_for + change, 0), 2 * _STEADY_SECONDS)
        for lane in lanes:
            if lane in pairs:
                self._correct(pairs[lane], lane, step)
            else:
                pairs[lane] = self._start(lane, lane.points, self._time)
        return pairs

    def _start(self, lane: Lane, points: np.ndarray, last_seen: float) -> _Track:
        self._tracks.append(track := _Track(next(self._ids), lane, points, last_seen))
        return track

    def _correct(self, track: _Track, lane: Lane, step: float) -> None:
        track.sightings += 1
        gain = max(1 - math.exp(-step / _SMOOTHING), 1 / track.sightings)
        errors, places = polylines.offsets(lane.points, track.points)
        # Past the track's ends, the distance to them says nothing of how the lane has moved.
        beside = np.flatnonzero((places > 0) & (places < len(places) - 1))
        errors = errors[np.arange(len(errors)).clip(beside[0], beside[-1])] if len(beside) else 0 * errors
        track.points, track.last_seen = lane.points - (1 - gain) * errors, self._time

        kept = math.exp(-step / _TYPE_SMOOTHING)
        track.votes = {index: votes * kept for index, votes in track.votes.items()}
        track.votes[lane.class_index] = track.votes.get(lane.class_index, 0) + 1 - kept
        is_changed = track.votes[lane.class_index] > 2 * track.votes.get(track.lane.class_index, 0)
        track.lane = lane if is_changed else replace(track.lane, confidence=lane.confidence)

    def _follow_ego(self, step: float) -> None:
        self._choose_lines()
        if not (ego := self._ego) or ego.last_seen < self._time:
            return
        for hidden, partner, lanes in ((ego.left, ego.right, -1), (ego.right, ego.left, 1)):
            if hidden.last_seen < self._time:
                hidden.points = ego.beside(partner, lanes)
        if fit := LaneFit.of(ego.left.points, ego.right.points):
            # An alpha-beta filter, which follows a steady drift with no lag.
            ego.measurements += 1
            gain = max(1 - math.exp(-step / _SMOOTHING), 1 / ego.measurements)
            limit = max(_MAX_SPEED * step / gain, 0.3 / ego.measurements)
            error = min(max(fit.position - ego.position, -limit), limit)
            ego.position += gain * error
            ego.speed += (1 - math.exp(-step / _SMOOTHING)) ** 2 * 0.33 * error / step
            slow = max(1 - math.exp(-step / _WIDTH_SMOOTHING), 1 / ego.measurements)
            ego.horizon += slow * (fit.horizon - ego.horizon)
            ego.width += slow * (fit.width - ego.width)
        if abs(ego.position) > _LANE_CHANGE_OFFSET:
            self._change_lane(ego, 1 if ego.position > 0 else -1)

    def _choose_lines(self) -> None:
        """Choose the ego lines. Once chosen, only a steady line replaces a lost one, or splits a double lane."""
        ego = self._ego
        needed = min(_STEADY_SECONDS, *(track.sightings * _DEFAULT_STEP for track in ego.tracks)) if ego else 0
        steady = [track for track in self._tracks if track.last_seen == self._time and track.seen_for >= needed]
        if ego and all(track in ego.tracks for track in steady):
            return
        steady += [
            track for track in (ego.tracks if ego else ()) if track not in steady and not self._is_lost(track, needed)
        ]
        by_number = {track.number: track for track in steady}
        lanes = [replace(track.lane, points=track.points, track=track.number) for track in steady]
        if not (lines := place_car(lanes, self._frame).ego_lines):
            return
        left, right = (by_number[lane.track or 0] for lane in lines)
        if (ego and (left, right) == ego.tracks) or not (fit := LaneFit.of(left.points, right.points)):
            return
        if ego is None:
            if abs(fit.position) < _LANE_CHANGE_OFFSET:
                self._ego = _EgoLane(left, right, *fit)
            return
        ratio, dropped = fit.width / ego.width, [track for track in ego.tracks if track not in (left, right)]
        is_replacement = all(self._is_lost(track, needed) for track in dropped) and 0.4 < ratio < 1.6
        is_split = 0.4 < ratio < 0.6 and abs(ego.position) > 0.15 and abs(fit.position) < 0.2
        if (is_replacement or is_split) and abs(fit.position) < 0.5:
            # If a line is now on the car's other side, the car has crossed it.
            self._keeping.change_lane((left is ego.right) - (right is ego.left))
            ego.left, ego.right, ego.width, ego.position = left, right, fit.width, fit.position

    def _is_lost(self, track: _Track, seconds: float) -> bool:
        return self._time - track.last_seen > seconds

    def _change_lane(self, ego: _EgoLane, direction: int) -> None:
        crossed = ego.tracks[direction > 0]
        expected = ego.beside(crossed, direction)
        slope = Foot.of(expected, self._frame).slope
        errors = {track: abs(Foot.of(track.points, self._frame).slope - slope) for track in self._tracks}
        outer = min(errors, key=errors.__getitem__)
        if errors[outer] > 0.35 * ego.width:
            unknown = replace(crossed.lane, style=None, color=None)
            outer = self._start(unknown, expected, self._time - _CARRY_BY_PARTNER + _MEMORY)
        ego.left, ego.right = (crossed, outer)[::direction]
        ego.position -= direction
        self._keeping.change_lane(direction)

    @property
    def _shown_ego(self) -> _EgoLane | None:
        return self._ego if self._ego and self._time - self._ego.last_seen <= _CARRY_EGO else None

    def _smoothed(self, is_first: bool) -> Road:
        ego, lanes = self._shown_ego, {}
        sides: dict[_Track, Side] = {ego.right: "right", ego.left: "left"} if ego else {}
        for track in self._tracks:
            # A lane is carried for no longer than it was seen, and shown from its second frame, so nothing flickers.
            is_due = self._time - track.last_seen <= min(_CARRY, track.seen_for) and (track.sightings > 1 or is_first)
            side = sides.get(track)
            if (is_due or side) and (points := polylines.clip_to_frame(track.points, self._frame)) is not None:
                seen = track.last_seen == self._time
                lanes[track] = replace(track.lane, points=points, track=track.number, seen=seen, ego=side)
        if ego is None:
            return replace(place_car(lanes.values(), self._frame), offset=None)
        feet = {track: Foot.of(track.points, self._frame) for track in {*lanes, *ego.tracks}}
        ordered = [lanes[track] for track in sorted(lanes, key=feet.__getitem__)]
        return Road(ordered, offset_between(feet[ego.left], feet[ego.right]), self._frame)

    def _with_events(self, road: Road, step: float) -> Road:
        if road.lane_width_m:
            self._lane_width += (1 - math.exp(-step / _WIDTH_SMOOTHING)) * (road.lane_width_m - self._lane_width)
        width, offset_m = self._lane_width, None
        if ego := self._shown_ego:
            self._lane_seen, offset_m = ego.last_seen, ego.position * width
            self._keeping.update(self._time, offset_m, ego.speed * width, width, (ego.left.lane, ego.right.lane))
        else:
            self._lane_seen = self._time if self._lane_seen is None else self._lane_seen
            self._keeping.lose(self._lane_seen, self._time)
        # With a camera file and a width, one line gives an offset though no lane is followed.
        if self._smooth and road.in_metres and (ego or not (self._ruler and self._ruler.camera)):
            road = replace(road, offset_m=offset_m)
        return replace(road, in_video=True, departure=self._keeping.departure, event=self._keeping.event)


# Scene cuts, at which all tracks end


_TILES, _TILE = (6, 4), 8
_SAMPLES = 4
"""A thumbnail's pixel is the mean of this many samples in each direction."""
_MIN_CONTRAST = 1.0
# A change is 0 between equal images, about 0.02 between frames of a drive, and 0.9 between unrelated ones.
_MIN_CUT, _MIN_PLAIN_CUT = 0.22, 0.7
_TIMES_USUAL, _OVER_USUAL = 6, 0.45


class CutDetector:
    """Compares the pattern in each tile of a thumbnail, so neither exposure nor a passing lorry counts as a cut."""

    def __init__(self) -> None:
        self._before: np.ndarray | None = None
        self._usual: float | None = None
        self._seconds = self._step = 0.0

    def is_cut(self, image: np.ndarray, step: float) -> bool:
        """`image` is the frame `step` seconds after the last, in grey or in colour."""
        self._seconds += step
        if not (tiles := _tiles(detail := _detail(image))).any():
            return False  # A blank frame hides the road, and the next is compared with the one before it.
        before, self._before = self._before, detail
        seconds, self._seconds = self._seconds, 0.0
        if before is None:
            return False
        change = _change(_tiles(before), tiles)
        if self._usual is None:
            self._usual, self._step = change, seconds
            return False  # There is no usual change to compare with yet.
        # The usual change grows with the time between frames, as when some were dropped.
        usual = self._usual * max(seconds / self._step, 1)
        minimum = _MIN_CUT if _is_detailed(tiles) else _MIN_PLAIN_CUT
        limit = max(minimum, min(_TIMES_USUAL * usual, usual + _OVER_USUAL))
        self._usual += 0.25 * (min(change, limit) - self._usual)
        self._step += 0.25 * (seconds - self._step)
        # A bump shifts the whole image.
        shifts = itertools.product((0, -1, 1), repeat=2)
        return change > limit and all(_change(_tiles(np.roll(before, by, (0, 1))), tiles) > limit for by in shifts)


def _detail(image: np.ndarray) -> np.ndarray:
    """A high-pass thumbnail. All roads have a bright sky over dark ground, so only detail tells them apart."""
    width, height = _TILES[0] * _TILE, _TILES[1] * _TILE
    small = cv2.resize(image, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    grey = cv2.resize(grey.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    return grey - cv2.blur(grey, (5, 5))


def _tiles(detail: np.ndarray) -> np.ndarray:
    """Each tile as a unit vector, or as zeros where it has no pattern."""
    tiles = detail.reshape(_TILES[1], _TILE, _TILES[0], _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)
    norms = np.linalg.norm(tiles, axis=1, keepdims=True)
    return tiles / np.where(norms > _MIN_CONTRAST * _TILE, norms, np.inf)


def _is_detailed(tiles: np.ndarray) -> bool:
    """In a plain image, the few tiles with a pattern are those of the lines, which move."""
    return 3 * int(tiles.any(axis=1).sum()) >= 2 * len(tiles)


def _change(before: np.ndarray, after: np.ndarray) -> float:
    changes = np.sort(1 - (before * after).sum(axis=1)[before.any(axis=1) & after.any(axis=1)])
    return float(changes[(len(changes) - 1) // 2]) if len(changes) else 1.0
