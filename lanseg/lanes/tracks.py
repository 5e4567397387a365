"""Follows lanes from frame to frame, with no look at a later one."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from lanseg.config.fields import Size
from lanseg.lanes.curves import columns_at, evenly, fit_cubic, fit_line, without_hooks
from lanseg.lanes.cuts import CutDetector
from lanseg.lanes.metres import Ruler
from lanseg.lanes.road import Lane, Road, place_car

# Times are in seconds.
_DEFAULT_STEP = 1 / 25
_MEMORY = 2.0
"""How long a lane may be out of sight and keep its track."""
_CARRY = 0.5
"""How long smoothing goes on reporting a lane that is out of sight."""
_SMOOTHING = 0.1
_MOMENTUM = 1.0
"""How long the sideways motion of a lane that is out of sight is trusted."""
_GATES = (0.5, 0.9)
"""How far a lane may be from its track, in camera heights: at once, and at most. Lines are 1.5 to 3 apart."""
_ROWS = np.linspace(0, 1, 8)


@dataclass(eq=False)
class _Track:
    number: int
    lane: Lane
    """As it was last seen."""
    points: np.ndarray
    """Where it is thought to be now."""
    speeds: np.ndarray
    """Of each point along its row, in pixels a second."""
    first_seen: float
    last_seen: float
    sightings: int = 1


class Tracker:
    """Gives each lane of a sequence of frames a `track`. With `smooth`, also steadies the lanes and bridges gaps."""

    def __init__(self, smooth: bool = False, ruler: Ruler | None = None) -> None:
        self._smooth, self._ruler = smooth, ruler
        self._numbers = itertools.count(1)
        self._time = -_DEFAULT_STEP
        self._frame = (0, 0)
        self.reset()

    def reset(self) -> None:
        """Forget every track. No number is used twice."""
        self._tracks: list[_Track] = []
        self._cuts = CutDetector()

    def update(self, road: Road, picture: np.ndarray | None = None, time: float | None = None) -> Road:
        """The next frame's road, with tracks. Without the frame's `picture`, a cut is not looked for."""
        time = self._time + _DEFAULT_STEP if time is None else float(time)
        if road.frame != self._frame or time < self._time:
            self.reset()
        step, self._time, self._frame = max(time - self._time, 1e-3), time, road.frame
        if picture is not None and self._cuts.is_cut(picture, step):
            self._tracks = []
        self._tracks = [track for track in self._tracks if time - track.last_seen <= _MEMORY]
        for track in self._tracks:
            track.points[:, 0] += track.speeds * min(step, _MOMENTUM)

        horizon = self._horizon(road)
        pairs = self._match(road.lanes, horizon)
        for lane, track in pairs.items():
            self._correct(track, lane)
        self._coast([track for track in self._tracks if track not in pairs.values()], list(pairs.values()), step)
        for lane in road.lanes:
            if lane not in pairs:
                speeds = np.zeros(len(lane.points))
                pairs[lane] = _Track(next(self._numbers), lane, lane.points.copy(), speeds, time, time)
                self._tracks.append(pairs[lane])

        if self._smooth:
            road = place_car(self._steadied(horizon), road.frame)
        else:
            road = replace(road, lanes=[replace(lane, track=pairs[lane].number) for lane in road.lanes])
        return self._ruler.measure(road) if self._ruler and (self._smooth or not road.in_metres) else road

    def _horizon(self, road: Road) -> float:
        """Roughly: a little above the lanes."""
        tops = [lane.points[-1, 1] for lane in road.lanes] + [track.points[-1, 1] for track in self._tracks]
        return min(tops, default=0.0) - 0.02 * max(road.frame)

    def _match(self, lanes: list[Lane], horizon: float) -> dict[Lane, _Track]:
        """Nearest first. Classes play no part: a slot changes in a lane change, and paint changes its type."""
        offers = []
        for track in self._tracks:
            unseen = self._time - track.last_seen
            gate = min(_GATES[0] + unseen, _GATES[1])
            # A track that has lasted is not robbed by one that a stray lane began beside it.
            handicap = 0.3 / math.sqrt(track.sightings) + 0.1 * unseen
            for lane in lanes:
                if (distance := _apart(track.points, lane.points, horizon)) < gate:
                    offers.append((distance + handicap, lane, track))
        pairs: dict[Lane, _Track] = {}
        for _, lane, track in sorted(offers, key=lambda offer: offer[0]):
            if lane not in pairs and track not in pairs.values():
                pairs[lane] = track
        return pairs

    def _correct(self, track: _Track, lane: Lane) -> None:
        """An alpha-beta filter, which follows a steady drift with no lag."""
        elapsed = max(self._time - track.last_seen, 1e-3)
        track.sightings += 1
        alpha = max(1 - math.exp(-elapsed / _SMOOTHING), 1 / track.sightings)
        beta = alpha**2 / (2 - alpha) * 0.6
        known = track.points[::-1, 1]
        rows = track.points[:, 1] + alpha * (lane.points[:, 1] - track.points[:, 1])
        expected = columns_at(track.points, rows)
        error = columns_at(lane.points, rows) - expected
        # Past the ends of what this frame shows, its straight continuation would undo the bend.
        is_shown = (rows >= lane.points[-1, 1] - 1) & (rows <= lane.points[0, 1] + 1)
        if is_shown.any():
            error = np.interp(rows, rows[is_shown][::-1], error[is_shown][::-1])
        track.speeds = np.interp(rows, known, track.speeds[::-1]) + beta * error / max(elapsed, _DEFAULT_STEP / 4)
        track.points = np.column_stack([expected + alpha * error, rows])
        track.lane, track.last_seen = lane, self._time

    def _coast(self, hidden: list[_Track], seen: list[_Track], step: float) -> None:
        """When the car moves sideways or turns, all lines move alike along each row. Hidden ones follow the rest."""
        guides = [track for track in seen if track.sightings > 3]
        if hidden and guides:
            rows = np.concatenate([track.points[:, 1] for track in guides])
            slope, intercept = fit_line(rows, np.concatenate([track.speeds for track in guides]))
        for track in hidden:
            fading = math.exp(-step / _MOMENTUM)
            track.speeds = slope * track.points[:, 1] + intercept if guides else track.speeds * fading

    def _steadied(self, horizon: float) -> list[Lane]:
        shown = [track for track in self._tracks if track.last_seen == self._time]
        for track in self._tracks:
            # A lane is carried for no longer than it was seen, so a flicker is not drawn out.
            is_due = 0 < self._time - track.last_seen <= min(_CARRY, track.last_seen - track.first_seen + 1e-6)
            if is_due and all(_apart(track.points, other.points, horizon) > _GATES[1] for other in shown):
                shown.append(track)
        lanes = []
        for track in shown:
            if (points := _inside(track.points, self._frame)) is not None:
                lanes.append(
                    replace(_moved(track.lane, points), track=track.number, seen=track.last_seen == self._time)
                )
        return lanes


def _moved(lane: Lane, points: np.ndarray) -> Lane:
    centres = lane.centres
    if centres is not None:
        x, y = centres.T
        centres = np.column_stack([x + columns_at(points, y) - columns_at(lane.points, y), y])
    return replace(lane, points=points, curve=fit_cubic(points), centres=centres)


def _apart(first: np.ndarray, second: np.ndarray, horizon: float) -> float:
    """In camera heights across the road, over the rows that both lanes have, or else those between them."""
    top, bottom = max(first[-1, 1], second[-1, 1]), min(first[0, 1], second[0, 1])
    rows = top + (bottom - top) * _ROWS
    return float(np.abs(columns_at(first, rows) - columns_at(second, rows)).sum() / (rows - horizon).sum())


def _inside(points: np.ndarray, frame: Size) -> np.ndarray | None:
    """The part of the lane that is in the frame."""
    dense = evenly(points, 400)
    inside = np.flatnonzero((dense[:, 0] >= 0) & (dense[:, 0] <= frame[0]))
    return without_hooks(evenly(dense[inside[0] : inside[-1] + 1].clip(0, frame))) if len(inside) > 20 else None
