"""Markings of many countries, new and worn."""

from __future__ import annotations

import functools
import string

import cv2
import numpy as np

from lanseg.scenes.markings import ARROWS
from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance, shade
from lanseg.scenes.varied.road import ASPHALT, Road
from lanseg.scenes.varied.shapes import along, arc, band, bars, dashes, disc, placed, stroke

_PAINTED_TO = 70.0
_LABEL_COVERAGE = 90
"""Of 255. People label a thin line a little wider than it is."""


class Painter:
    def __init__(self, camera: Camera, road: Road, chance: Chance) -> None:
        self._camera, self._road, self._chance = camera, road, chance
        self._layer = np.zeros((camera.size[1] * 2, camera.size[0] * 2, 4), np.uint8)
        self._contrast = chance.log_between(1.35, 2.6)
        self._width = chance.between(0.07, 0.13) if road.has_kerbs else chance.between(0.1, 0.2)

    def paint(self, surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The surface with paint on it, and the paint's mask."""
        chance, road = self._chance, self._road
        if chance.of(0.5 if road.kind == "square" else 0.95):
            self._lane_lines()
        features = (self._arrows, self._arrows, self._word, self._bicycle, self._zebra, self._across, self._across)
        for _ in range({"street": chance.count(0, 3), "square": chance.count(1, 3)}.get(road.kind, chance.of(0.5))):
            chance.pick(*features, self._hatching, self._grid, self._curve, self._curve)()
        for side, edge in zip((-1, 1), road.edges, strict=True):
            if road.has_kerbs:
                self._camera.fill(self._layer, band(edge, side * 400), (0, 0, 0, 0))
                self._kerbside_lines(edge, side)
        layer = cv2.resize(self._layer, self._camera.size, interpolation=cv2.INTER_AREA)
        coverage, left = cv2.extractChannel(layer, 3), self._what_wear_leaves()
        bare = cv2.multiply(surface, cv2.cvtColor(255 - coverage, cv2.COLOR_GRAY2RGB), scale=1 / 255)
        fresh = cv2.add(bare, cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
        return cv2.blendLinear(fresh, surface, left, 1 - left), (coverage > _LABEL_COVERAGE).astype(np.uint8)

    def _what_wear_leaves(self) -> np.ndarray:
        chance, (across, ahead) = self._chance, self._camera.ground
        scale, wear = chance.log_between(25, 120), chance.pick(0.1, 0.3, 0.6, 0.9)
        flakes = chance.noise(across * scale, ahead * (scale / 3)) * np.minimum(8 / ahead, 1)
        flakes += chance.clouds((6, 4), self._camera.size) * 0.6
        return 1 - wear * np.clip(flakes * chance.between(0.3, 1) + chance.between(-0.3, 0.3), 0, 1)

    def _color(self, yellow: float = 0.07) -> tuple[float, ...]:
        chance = self._chance
        level = min(ASPHALT * (1 + (self._contrast - 1) * chance.between(0.6, 1.15)), 255)
        if chance.of(yellow):
            depth = chance.between(0.2, 0.75)
            return (*shade((1, 1 - depth * chance.between(0.1, 0.4), 1 - depth), level * chance.between(0.85, 1)), 255)
        return (*chance.tinted(level, 0.02), 255)

    def _fill(self, polygons: np.ndarray, color: tuple[float, ...]) -> None:
        self._camera.fill(self._layer, polygons, color)

    def _line(self, path: np.ndarray, width: float, color: tuple[float, ...], dashed: bool) -> None:
        chance = self._chance
        if not dashed:
            self._fill(stroke(path, width), color)
            return
        dash, gap = chance.pick((3, 9), (3, 6), (6, 9), (4, 2), (2, 4), (1, 1), (1, 3), (0.6, 0.4))
        self._fill(dashes(path, width, dash, gap, chance.between(0, 1)), color)

    def _lane_lines(self) -> None:
        chance, road = self._chance, self._road
        near, far = 0.0, _PAINTED_TO
        if road.has_kerbs and chance.of(0.3):
            near, far = chance.pick((chance.between(5, 15), far), (near, chance.between(7, 25)))
        for index, across in enumerate(road.lines):
            outer = index in (0, len(road.lines) - 1)
            if outer and road.has_kerbs:
                if chance.of(0.65):
                    continue
                across -= np.sign(across) * chance.between(0.2, 1.2)
            color, width = self._color(0.2), self._width * chance.pick(1, 1, 1, 1.2, 1.8)
            if road.kind == "street" and chance.of(0.1):  # A zigzag.
                ahead = np.arange(chance.between(0, 2), 30, chance.between(1.5, 2.2))
                path = np.column_stack([across + 0.16 * (-1) ** np.arange(len(ahead)), ahead])
                self._fill(stroke(path, width), color)
                continue
            apart = self._width * chance.between(0.85, 1.4)
            for shift in (-apart, apart) if chance.of(0.15) else (0,):
                path = along(across + shift, near, far)
                self._line(path, self._width if shift else width, color, chance.of(0.2 if outer or shift else 0.75))

    def _kerbside_lines(self, edge: np.ndarray, side: int) -> None:
        chance = self._chance
        if chance.of(0.55):
            color, width, inset = self._color(0.9), chance.between(0.045, 0.1), chance.between(0.15, 0.35)
            color = tuple(
                np.add(shade(color, fade := chance.between(0.5, 1)), shade((ASPHALT,) * 3 + (255,), 1 - fade))
            )
            for index in range(chance.pick(1, 2, 2)):
                middle = edge - side * (inset + index * width * 2)
                self._fill(band(middle - width / 2, middle + width / 2, far=45), color)

    def _place(self) -> tuple[tuple[float, float], float]:
        """A point and an angle. In a square, markings serve traffic from every side."""
        chance, road = self._chance, self._road
        across, ahead = road.spot(chance, self._camera.near * 0.8, self._camera.near * chance.pick(2, 4))
        if road.kind == "square":
            return (across, ahead), chance.around(0, 0.7)
        return (chance.pick(across, chance.around(0, 0.3)), ahead), chance.around(0, 0.04)

    def _arrows(self) -> None:
        chance, color = self._chance, self._color()
        (across, ahead), angle = self._place()
        scale = np.array([chance.between(0.45, 1), chance.between(0.5, 1.2) * chance.pick(1, 1, 1, -1)])
        for lane in range(chance.count(-1, 0), chance.count(1, 2)):
            for part in chance.pick(*ARROWS.values()):
                self._fill(placed((np.array(part) - (0, 1.5)) * scale, (across + 3.2 * lane, ahead), angle), color)

    def _word(self) -> None:
        chance, color, (at, angle) = self._chance, self._color(0.15), self._place()
        letters, scale = chance.count(2, 5), (chance.between(0.35, 0.6), chance.between(1.2, 3))
        for index in range(letters):
            glyph = _glyph(chance.pick(*string.ascii_uppercase, *string.digits))
            self._fill(placed((glyph + np.array([index - letters / 2, 0])) * scale, at, angle), color)

    def _bicycle(self) -> None:
        chance, color, (at, angle) = self._chance, self._color(), self._place()
        scale = chance.between(0.6, 1.2) * np.array([chance.pick(-1, 1), chance.between(1.2, 2.2)])
        frame = np.array(
            [(-0.4, 0), (-0.2, 0.45), (0.3, 0.45), (0, 0), (-0.25, 0.6), (0.4, 0), (0.25, 0.7), (0.1, 0.7)]
        )
        for bar in bars(frame[:-1], frame[1:], 0.07):
            self._fill(placed(bar * scale, at, angle), color)
        for hub in ((-0.4, 0), (0.4, 0)):
            self._fill(placed(np.array([disc(hub, 0.28), disc(hub, 0.22)]) * scale, at, angle), color)

    def _zebra(self) -> None:
        chance, (at, angle) = self._chance, self._place()
        width, length = chance.between(0.35, 0.6), chance.between(2, 5)
        stripes = dashes(np.array([(-7, 0), (7, 0)]), length, width, width * chance.between(0.9, 1.5), 0)
        self._fill(placed(stripes, (at[0], at[1] + length / 2), angle), self._color())

    def _across(self) -> None:
        """Stop and give-way lines."""
        chance, color, (at, angle) = self._chance, self._color(), self._place()
        left, right = -chance.between(1, 6), chance.between(1, 6)
        width, dashed, apart = chance.between(0.12, 0.45), chance.of(0.35), chance.pick(0.6, chance.between(2, 5))
        dash, gap = chance.pick((0.6, 0.3), (0.2, 0.4), (0.5, 0.5))
        for row in range(chance.count(1, 2)):
            path = placed(np.linspace((left, row * apart), (right, row * apart), 12), at, angle)
            self._fill(dashes(path, width, dash, gap, 0) if dashed else stroke(path, width), color)

    def _hatching(self) -> None:
        chance, color, ((across, ahead), angle) = self._chance, self._color(0.2), self._place()
        at, length = (across + chance.pick(-1.5, 1.5), ahead * 0.6), chance.between(6, 25)
        steps = np.arange(0, length, chance.between(0.8, 2.5))
        half = np.linspace(chance.between(0.1, 1), chance.between(0.3, 1.5), len(steps))
        left, right = np.column_stack([-half, steps]), np.column_stack([half, steps])
        for border in (left, right):
            self._line(placed(border, at, angle), self._width, color, chance.of(0.3))
        starts, ends = chance.pick((left[:-1], right[1:]), (right[:-1], left[1:]))
        self._fill(placed(bars(starts, ends, chance.between(0.1, 0.4)), at, angle), color)

    def _grid(self) -> None:
        """A box junction, or parking bays."""
        chance, (at, angle) = self._chance, self._place()
        is_box = chance.of(0.5)
        color, pitch = self._color(0.8 if is_box else 0.1), chance.between(1.5, 2.6)
        for turn in (-np.pi / 4, np.pi / 4) if is_box else (np.pi / 2,):
            for across in np.arange(-2, 3) * pitch:
                path = np.linspace((across, -5 if is_box else 1), (across, 5), 12)
                self._fill(stroke(placed(path, (at[0], at[1] + 3), angle + turn), self._width), color)

    def _curve(self) -> None:
        chance, ((across, ahead), angle) = self._chance, self._place()
        path = arc((across, ahead * 0.6), angle + chance.around(0, 0.3), chance.around(0, 0.07), chance.between(5, 25))
        self._line(path, self._width * chance.between(1, 1.8), self._color(), chance.of(0.5))


@functools.cache
def _glyph(letter: str) -> np.ndarray:
    """A letter's outlines within a unit square, each padded to as many corners as the longest."""
    bitmap = np.zeros((64, 64), np.uint8)
    cv2.putText(bitmap, letter, (6, 56), cv2.FONT_HERSHEY_SIMPLEX, 2.2, 255, 8)
    outlines = cv2.findContours(cv2.inRange(bitmap, 128, 255), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    longest = max(len(outline) for outline in outlines)
    padded = np.array([np.pad(outline[:, 0], ((0, longest - len(outline)), (0, 0)), "edge") for outline in outlines])
    return padded * (1 / 56, -1 / 56) + (0, 1)
