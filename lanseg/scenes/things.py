"""What stands on and beside the road."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lanseg.scenes.canvas import NEAR, Canvas, Points, on_ground, strip, wall
from lanseg.scenes.markings import Plan

_CAR_COLORS = ((228, 228, 232), (165, 170, 178), (38, 40, 46), (158, 32, 36), (36, 70, 140), (214, 170, 40))
_WALL_COLORS = ((196, 186, 170), (160, 112, 92), (170, 178, 188), (212, 208, 200), (120, 132, 146))
_TURN = np.linspace(0, 2 * np.pi, 11, endpoint=False)
_HAZE_DISTANCE = 330.0


@dataclass(frozen=True)
class Weather:
    haze: np.ndarray
    sun: float
    """How far a shadow falls to the right for each metre of height."""
    shade: float
    """The share of light that a shadow keeps."""


@dataclass(frozen=True)
class Thing(ABC):
    across: float
    ahead: float
    width: float
    height: float
    color: np.ndarray

    @abstractmethod
    def draw(self, canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None: ...

    def shadows(self, weather: Weather, rng: np.random.Generator) -> list[Points]:
        return []

    def _fill(self, canvas: Canvas, weather: Weather, points: Points, color: ArrayLike) -> None:
        clear = math.exp(-self.ahead / _HAZE_DISTANCE)
        canvas.fill(points, np.multiply(color, clear) + weather.haze * (1 - clear))


class Tree(Thing):
    def draw(self, canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None:
        trunk = wall(self.across - 0.16, self.across + 0.16, self.ahead, 0, 0.6 * self.height)
        self._fill(canvas, weather, trunk, (66, 54, 44))
        lights = np.linspace(0.55, 1.2, round(min(max(500 / self.ahead, 4), 22)))[:, None]
        across, up = rng.uniform(-0.36, 0.36, (2, len(lights), 1))
        radii = self.width * rng.uniform(0.55, 1, (len(lights), len(_TURN))) * (0.52 - 0.3 * lights)
        xs = self.across + across * self.width + radii * np.cos(_TURN)
        ys = (0.62 + 0.6 * up * (1 - abs(across))) * self.height + radii * np.sin(_TURN)
        clumps = np.dstack([xs, np.full_like(xs, self.ahead), ys]).tolist()
        for leaves, color in zip(clumps, self.color * (lights + 0.4 * up), strict=True):
            self._fill(canvas, weather, leaves, color)

    def shadows(self, weather: Weather, rng: np.random.Generator) -> list[Points]:
        centre = np.array([self.across + weather.sun * 0.65 * self.height, self.ahead])
        circle = np.column_stack([np.cos(_TURN), np.sin(_TURN)])
        return [
            on_ground(
                centre + self.width * (rng.uniform(-0.4, 0.4, 2) + circle * rng.uniform(0.1, 0.26, (len(_TURN), 1)))
            )
            for _ in range(7 if self.ahead < 45 else 1)
        ]


class Lamp(Thing):
    def draw(self, canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None:
        tip = self.across - np.sign(self.across) * self.width
        for part in (
            wall(self.across - 0.07, self.across + 0.07, self.ahead, 0, self.height),
            wall(self.across, tip, self.ahead, self.height - 0.08, self.height),
            wall(tip - 0.35, tip + 0.35, self.ahead, self.height - 0.2, self.height),
        ):
            self._fill(canvas, weather, part, self.color)

    def shadows(self, weather: Weather, rng: np.random.Generator) -> list[Points]:
        return [strip(self.across, self.across + weather.sun * self.height, self.ahead, self.ahead + 0.2)]


class Building(Thing):
    def draw(self, canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None:
        outer = self.across + np.sign(self.across) * self.width
        street = strip(self.across, self.across, self.ahead, self.ahead + 16, (0, self.height))
        self._fill(canvas, weather, street, self.color * 0.72)
        self._fill(canvas, weather, wall(self.across, outer, self.ahead, 0, self.height), self.color)
        columns = np.linspace(self.across, outer, 6)[1:-1]
        for up in np.arange(1.5, self.height - 2, 3.2):
            glass = np.multiply((62, 78, 96), rng.uniform(0.8, 1.3))
            windows = strip(self.across, self.across, self.ahead + 1, self.ahead + 15, (up, up + 1.5))
            self._fill(canvas, weather, windows, glass * 0.8)
            for across in columns if self.ahead < 90 else ():
                self._fill(canvas, weather, wall(across - 0.7, across + 0.7, self.ahead, up, up + 1.5), glass)


class Vehicle(Thing):
    def draw(self, canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None:
        def part(left: float, right: float, bottom: float, top: float, color: ArrayLike, taper: float = 0) -> None:
            """A panel of the rear, in shares of the half width and in metres up."""
            corners = (left, bottom), (right, bottom), (right - taper, top), (left + taper, top)
            self._fill(canvas, weather, [(self.across + share * half, self.ahead, up) for share, up in corners], color)

        is_car, half = self.height < 2, self.width / 2
        waist, front = (0.98, self.ahead + 4.3) if is_car else (self.height, self.ahead + 7)
        inward = -1 if self.across > canvas.camera.offset else 1
        flank, roof_edge = self.across + inward * half, self.across + inward * half * 0.74
        dark, glass = (20, 20, 22), (40, 52, 64)
        self._fill(canvas, weather, strip(flank, flank, front - 1.2, front - 0.4, (0, 0.5)), dark)
        self._fill(canvas, weather, strip(flank, flank, self.ahead, front, (0.28, waist)), self.color * 0.7)
        if is_car:
            top = strip(self.across - half, self.across + half, self.ahead, front, (waist, waist))
            self._fill(canvas, weather, top, self.color * 0.95)
            self._fill(canvas, weather, strip(flank, roof_edge, self.ahead, front - 1.4, (waist, self.height)), glass)
            roof = strip(2 * self.across - roof_edge, roof_edge, self.ahead, front - 1.4, (self.height, self.height))
            self._fill(canvas, weather, roof, self.color * 1.1)
            part(-0.97, 0.97, waist, self.height, self.color * 0.9, taper=0.23)
            part(-0.84, 0.84, waist + 0.06, self.height - 0.07, glass, taper=0.17)
        part(-1, 1, 0.3, waist, self.color * 0.88, taper=0.03 if is_car else 0)
        part(-1, 1, 0.24, 0.48, self.color * 0.3 + 15)
        part(-0.24, 0.24, 0.55, 0.7, (40, 80, 170) if is_car else (215, 180, 50))
        for left, right in ((-0.95, -0.62), (0.62, 0.95)):
            part(left, right, 0, 0.26, dark)
            part(left, right, 0.74, 0.89, (190, 28, 24))
        if not is_car:
            part(-0.012, 0.012, 0.95, self.height - 0.1, self.color * 0.5)

    def shadows(self, weather: Weather, rng: np.random.Generator) -> list[Points]:
        left, right, cast = self.across - self.width / 2, self.across + self.width / 2, weather.sun * self.height / 2
        return [strip(left - 0.1 + min(cast, 0), right + 0.1 + max(cast, 0), self.ahead - 0.2, self.ahead + 4.5)]


def place_things(plan: Plan, rng: np.random.Generator) -> list[Thing]:
    """Farthest first, which is the order to draw them in."""
    scenery: list[Thing] = []
    buildings: list[Thing] = []
    for side, kerb in zip((-1, 1), plan.kerbs, strict=True):
        if rng.random() < 0.55:
            for ahead in np.arange(rng.uniform(18, 40), 140, 24):
                color = np.multiply(_WALL_COLORS[rng.integers(len(_WALL_COLORS))], rng.uniform(0.85, 1.05))
                buildings.append(Building(kerb + side * rng.uniform(9, 14), ahead, 14, rng.uniform(7, 22), color))
        foliage = rng.uniform((48, 84, 36), (92, 118, 58))
        for ahead in np.geomspace(rng.uniform(NEAR + 6, 18), 190, rng.integers(5, 14)):
            width, height = rng.uniform(3.6, 5.5), rng.uniform(5.5, 9)
            scenery.append(Tree(kerb + side * rng.uniform(2.6, 5), ahead, width, height, foliage))
        if rng.random() < 0.6:
            posts = np.arange(rng.uniform(10, 30), 130, 28)
            scenery += [Lamp(kerb + side * 0.6, ahead, 1.8, 8, np.array([150, 154, 160])) for ahead in posts]
    for centre in plan.centres:
        if rng.random() < 0.55:
            ahead = rng.uniform(19, 55) if abs(centre) < 1 else rng.uniform(9, 40)
            width, height = (2.3, rng.uniform(2.6, 3.3)) if rng.random() < 0.18 else (1.8, rng.uniform(1.4, 1.7))
            color = np.array(_CAR_COLORS[rng.integers(len(_CAR_COLORS))])
            scenery.append(Vehicle(centre + rng.uniform(-0.4, 0.4), ahead, width, height, color))
    return [thing for layer in (buildings, scenery) for thing in sorted(layer, key=lambda thing: -thing.ahead)]
