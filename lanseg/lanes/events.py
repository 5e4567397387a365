"""Lane departures and lane changes, from the car's offset in its lane. It uses no future frames."""

from __future__ import annotations

from lanseg.lanes.road import Event, Lane, Side

CAR_WIDTH = 1.8
LANE_WIDTH = 3.6
"""The defaults, in metres."""
_WARNING_SECONDS = (1.0, 1.6)
"""Time to line crossing: a warning starts below the first value, and ends above the second."""
_MIN_SPEED = 0.2
_CLEARANCE = 0.08
"""Metres by which the car must be back inside its lane. A wheel that runs along the line is one event."""
_MIN_OVERLAP = 0.06
_MIN_LOST_SECONDS = 1.0


class LaneKeeping:
    """The current warning and event. It assumes that the camera is on the car's centre line."""

    def __init__(self, car_width: float) -> None:
        self._car_width = car_width
        self.departure: Side | None = None
        self._event: Event | None = None
        self._is_confirmed = False
        self._lanes_moved = 0

    @property
    def event(self) -> Event | None:
        return self._event if self._is_confirmed else None

    def lose(self, since: float, time: float) -> None:
        """The car's lane is unknown, and was last seen at `since`."""
        self.departure, self._lanes_moved = None, 0
        self._event, self._is_confirmed = Event("no_lane", since, time), time - since >= _MIN_LOST_SECONDS

    def change_lane(self, direction: int) -> None:
        """The camera has crossed a line: 1 to the right, or -1 to the left."""
        self._lanes_moved += direction

    def update(self, time: float, offset: float, speed: float, lane_width: float, lines: tuple[Lane, Lane]) -> None:
        """`offset` from the lane's centre and `speed` across it are in metres, and positive to the right."""
        side: Side = "right" if offset > 0 else "left"
        # In a lane no wider than the car, it would always be over a line.
        gap = max(lane_width - self._car_width, 0.2 * lane_width) / 2 - abs(offset)
        event = self._event if self._event and self._event.kind != "no_lane" else None
        if event is None and gap <= 0:
            line = lines[offset > 0]
            event, self._is_confirmed = Event("departure", time, time, side, line.style, line.color), False
        if event and gap < _CLEARANCE:
            event = event._replace(kind="lane_change" if self._lanes_moved else "departure")
            self._event = event._replace(end=time) if gap <= 0 else event
            self._is_confirmed |= gap < -_MIN_OVERLAP
            self.departure = event.side
            return
        self._event, self._lanes_moved = None, 0
        heading: Side = "right" if speed > 0 else "left"
        ahead = gap if heading == side else gap + 2 * abs(offset)
        is_warning = self.departure == heading
        is_due = abs(speed) > _MIN_SPEED / (1 + is_warning) and ahead < abs(speed) * _WARNING_SECONDS[is_warning]
        self.departure = heading if is_due else None
