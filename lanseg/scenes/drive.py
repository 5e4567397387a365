"""Whole drives with ground truth: weaving, lane changes, departures, bends, gaps in the paint and passing cars."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from lanseg.config.fields import Size
from lanseg.lanes.events import CAR_WIDTH
from lanseg.lanes.road import Event
from lanseg.scenes.camera import Camera
from lanseg.scenes.render import Scene, Setting, render
from lanseg.scenes.rng import Rng
from lanseg.scenes.road import plain_road

_TICKS_PER_SECOND = 100


class Drive:
    """Three lanes of a highway, by day or night, seen by a dashcam."""

    def __init__(self, seed: int, size: Size, seconds: float) -> None:
        rng = Rng(f"drive {seed}")
        focal = size[0] / 2 / math.tan(math.radians(rng.uniform(55, 95)) / 2)
        horizon, height = size[1] * rng.uniform(0.42, 0.58), rng.uniform(1.15, 1.55)
        camera = Camera(size, (focal, focal), (size[0] / 2, horizon), height)
        road = plain_road("highway", 1, 1, rng)
        while sum(line.is_lane for line in road.lines) < 4:
            road = plain_road("highway", 1, 1, rng)
        self._road = replace(road, lines=[replace(line, worn=(0.0, 0.0)) for line in road.lines])
        is_night = rng.chance(0.2)
        weather = rng.weighted({"sun": 0 if is_night else 5, "cloud": 4, "rain": 1})
        bonnet = size[1] * rng.uniform(0.85, 0.95) if rng.chance(0.5) else None
        self._setting = Setting(seed, camera, road, (), weather, is_night, bonnet, rng.uniform(1.7, 2.5), 0.3)
        self._speed, self._bends = rng.uniform(18, 32), (rng.uniform(0.0005, 0.002), rng.uniform(30, 60))
        self._gaps = [(rng.integer(0, 3), at + rng.uniform(0, 200), rng.uniform(10, 45)) for at in range(0, 10**5, 250)]
        self._cars = [(lane, rng.uniform(0, 160), rng.choice(-1, 1) * rng.uniform(2, 7)) for lane in (0, 1, 2, 0, 2)]
        self._times = np.arange(round(seconds * _TICKS_PER_SECOND) + 1) / _TICKS_PER_SECOND
        self._across = self._steer(rng)

    def _steer(self, rng: Rng) -> np.ndarray:
        """The car's distance from the middle lane's centre at each tick."""
        times, centres, lane = self._times, self._road.centres, 1
        across = sum(
            rng.uniform(0.05, 0.15) * np.sin(times / rng.uniform(0.7, 2) + rng.uniform(0, 7)) for _ in range(2)
        )
        start = rng.uniform(3, 6)
        while start + (duration := rng.uniform(3.5, 6)) + 2 < times[-1]:
            side, phase = rng.choice(-1, 1), np.clip((times - start) / duration, 0, 1)
            if 0 <= lane + side <= 2 and rng.chance(0.6):
                across = across + (centres[lane + side] - centres[lane]) * (1 - np.cos(np.pi * phase)) / 2
                lane += side
            else:
                across = across + side * rng.uniform(1.35, 1.5) * np.sin(np.pi * phase) ** 2
            start += duration + rng.uniform(3, 9)
        return np.asarray(across)

    def offset(self, time: float) -> float:
        """Metres to the right of the centre of the lane that the camera is in."""
        across = float(np.interp(time, self._times, self._across))
        return min((across - centre for centre in self._road.centres), key=abs)

    @property
    def events(self) -> list[Event]:
        """The true events. Each lasts while a side of the car is over the middle of a line."""
        events = []
        for line in (line for line in self._road.lines if line.is_lane):
            apart = self._across - line.across[0]
            edges = np.flatnonzero(np.diff(np.abs(apart) < CAR_WIDTH / 2, prepend=False, append=False))
            for first, end in edges.reshape(-1, 2).tolist():
                start, finish = self._times[[first, end - 1]].tolist()
                is_change, is_right = apart[first] * apart[end - 1] < 0, apart[first] < 0
                event = Event("departure", start, finish, "right" if is_right else "left", line.style, line.color)
                events.append(event._replace(kind="lane_change") if is_change else event)
        return sorted(events, key=lambda event: event.start)

    def frame(self, time: float) -> Scene:
        before, across, after = np.interp([time - 0.05, time, time + 0.05], self._times, self._across).tolist()
        travelled, (sharpest, period) = 1 + self._speed * time, self._bends
        camera = self._setting.camera
        camera = replace(
            camera,
            centre=(camera.centre[0], camera.centre[1] + camera.focal[1] * 0.002 * math.sin(7 * time)),
            offset=across,
            heading=-(after - before) / 0.1 / self._speed,
            curvature=sharpest * math.sin(2 * math.pi * time / period),
            travelled=travelled,
        )
        lines = list(self._road.lines)
        for index, start, length in itertools.takewhile(lambda gap: gap[1] < travelled + 100, self._gaps):
            lines[index] = replace(lines[index], worn=(start - travelled, start + length - travelled))
        traffic = []
        for lane, start, speed in self._cars:
            centre, ahead = self._road.centres[lane], (start + speed * time) % 160 - 12
            # Other vehicles keep their distance when the car enters their lane.
            closeness = np.clip((3.2 - abs(centre - across)) / 0.8, 0, 1)
            traffic.append((centre, ahead + closeness * max(22 - ahead, 0)))
        return render(replace(self._setting, camera=camera, road=replace(self._road, lines=lines), traffic=traffic))
