"""Markings of many countries, new and worn, each labelled with ApolloScape's id."""

from __future__ import annotations

import functools
import string

import cv2
import numpy as np

from lanseg.data.labels.schemes import MARKINGS
from lanseg.scenes.camera import STATIONS, Camera, along, bars, dashes, disc, placed, stroke
from lanseg.scenes.rng import Color, Rng, shade
from lanseg.scenes.road import Line, Road
from lanseg.scenes.surface import ASPHALT

_ID = {marking.name: marking.id for marking in MARKINGS}
_LINE_IDS = {"solid white": "s_w_d", "solid yellow": "s_y_d", "dashed white": "b_w_g", "dashed yellow": "b_y_g"}
_LABELLED_TO = 72.0
"""Metres ahead, as in the competition's frames."""
_STEM = [(-0.1, 0), (0.1, 0), (0.1, 2.9), (-0.1, 2.9)]
_STRAIGHT_ON = [(-0.45, 2.8), (0.45, 2.8), (0, 5)]
_TURN_RIGHT = [(0, 0.9), (0.5, 1.5), (0.5, 0.7), (0.95, 2.1), (0.5, 3.4), (0.5, 2.4), (0, 1.8)]
_TURN_LEFT = [(-across, ahead) for across, ahead in _TURN_RIGHT]
_SHORT_STEM = [(across, min(ahead, 1.7)) for across, ahead in _STEM]
_ARROWS = {
    "a_w_t": (_STEM, _STRAIGHT_ON),
    "a_w_tl": (_STEM, _STRAIGHT_ON, _TURN_LEFT),
    "a_w_tr": (_STEM, _STRAIGHT_ON, _TURN_RIGHT),
    "a_w_l": (_SHORT_STEM, _TURN_LEFT),
    "a_w_r": (_SHORT_STEM, _TURN_RIGHT),
    "a_w_lr": (_SHORT_STEM, _TURN_LEFT, _TURN_RIGHT),
}


class Painter:
    """Draws the markings. `contrast` is new paint's brightness over the road's, and `wear` the most that is lost."""

    def __init__(self, camera: Camera, road: Road, contrast: float, wear: float, rng: Rng) -> None:
        self._camera, self._road, self._contrast, self._wear, self._rng = camera, road, contrast, wear, rng
        width, height = camera.ground_size
        self._layer = np.zeros((height * 2, width * 2, 4), np.uint8)
        self._ids = np.zeros((height, width), np.uint8)
        self._yellow_depth, self._orange = rng.uniform(0.38, 0.85), rng.uniform(0.12, 0.45)

    def paint(self, surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The surface with paint on it, and the paint's ids."""
        road = self._road
        for feature in road.features:
            getattr(self, f"_{feature}")(self._rng.fork())  # Each feature has a method below, such as _arrows.
        if road.gore:
            self._chevrons(*road.gore, self._rng.fork())
        if road.junction:
            self._crossings(*road.junction, self._rng.fork())
        layer = cv2.resize(self._layer, self._camera.ground_size, interpolation=cv2.INTER_AREA)
        bare = cv2.multiply(surface, cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2RGB), scale=1 / 255)
        fresh = cv2.add(bare, cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB))
        has_reflectors, has_border = self._rng.chance(0.3), road.is_concrete and self._rng.chance(0.25)
        for line in road.lines:
            self._line(fresh, line, has_reflectors, has_border, self._rng.fork())
        remaining = self._remaining_paint()
        return cv2.blendLinear(fresh, surface, remaining, 1 - remaining), self._ids

    def _remaining_paint(self) -> np.ndarray:
        rng, (across, ahead) = self._rng, self._camera.ground
        scale, road = rng.log_uniform(15, 120), ahead + self._camera.travelled
        flakes = rng.noise(across * scale, road * (scale / 4)) * np.minimum(8 / ahead, 1)
        flakes += rng.noise(across * 6, road * 2) * 0.7
        return 1 - self._wear * np.clip(flakes * rng.uniform(0.3, 1) + rng.uniform(-0.3, 0.4), 0, 1)

    def _color(self, rng: Rng, is_yellow: bool = False) -> Color:
        level = min(ASPHALT * (1 + (self._contrast - 1) * rng.uniform(0.65, 1.15)), 255)
        if is_yellow:
            depth = self._yellow_depth
            return shade((1, 1 - depth * self._orange, 1 - depth), max(level * rng.uniform(0.85, 1), ASPHALT * 1.25))
        return rng.grey(level, 0.015)

    def _line(self, image: np.ndarray, line: Line, has_reflectors: bool, has_border: bool, rng: Rng) -> None:
        color, phase = self._color(rng, line.color == "yellow"), rng.uniform(0, 100)
        apart = line.width * rng.uniform(0.85, 1.4) * (len(line.stripes) - 1)
        for side, kind in zip((-1, 1), line.stripes, strict=False):
            stripe = functools.partial(self._stripe, image, line, side * apart)
            if kind == "dots":
                # Four or five dots stand for a dash, and a reflector sits in the gap. Old paint may lie under them.
                pitch, period = rng.uniform(0.9, 1.3), rng.choice(7.3, 14.6, 14.6)
                dash = (phase, 3.7 * pitch, period)
                stripe(line.width * 0.8, color, [dash], strength=rng.choice(0, 0, 0.15, 0.4))
                stripe(
                    0.12,
                    shade(color, max(1.1, 1.7 * ASPHALT / color[0])),
                    [dash, (phase, rng.uniform(0.2, 0.4), pitch)],
                )
                stripe(0.11, rng.grey(rng.choice(45, 200)), [(phase + period * 0.4, 0.3, period)])
                continue
            pattern = [(phase, line.dash[0], sum(line.dash))] if kind == "dashed" else []
            if pattern and has_border:  # On pale concrete, black makes a white dash stand out.
                after = (phase - line.dash[0] * rng.choice(0, 1), *pattern[0][1:])
                stripe(line.width * (2 if after[0] == phase else 1), rng.grey(45), [after])
            stripe(line.width, color, pattern, label=_ID[_LINE_IDS[f"{kind} {line.color}"]])
            if pattern and has_reflectors:
                stripe(0.1, shade(color, 1.1), [(phase + line.dash[1] / 2, 0.25, sum(line.dash))])

    def _stripe(
        self,
        image: np.ndarray,
        line: Line,
        shift: float,
        width: float,
        color: Color,
        patterns: list[tuple[float, float, float]],
        strength: float = 1.0,
        label: int = 0,
    ) -> None:
        """Draw a stripe along the line, wherever every (phase, length, period) pattern is on.

        Each pixel's coverage is computed. A far line is thinner than a pixel, and a polygon would make it too visible.
        """
        camera = self._camera
        edges = camera.ahead_at(np.arange(camera.top, camera.size[1] + 1)).astype(float)
        ahead, depth = camera.ground[1][:, 0], np.maximum(edges[:-1] - edges[1:], 1e-6)
        rows = strength * (
            (line.near < ahead) & (ahead < line.far) & ~((line.worn[0] < ahead) & (ahead < line.worn[1]))
        )
        for phase, length, period in patterns:
            whole, part = np.divmod(edges + camera.travelled + phase, period)
            rows = rows * -np.diff(whole * length + np.minimum(part, length)) / depth
        x = camera.project(np.column_stack([np.interp(edges, STATIONS, line.across) + shift, edges]))[:, 0]
        middle, blur = (x[:-1] + x[1:]) / 2, np.hypot(np.diff(x), 1)
        pixels = width * camera.focal[0] / ahead
        reach = (pixels + blur) / 2
        first, last = (np.clip(each, 0, camera.size[0]).astype(int) for each in (middle - reach, middle + reach + 1))
        counts = (last - first) * (rows > 0)
        y = np.repeat(np.arange(len(rows)), counts)
        columns = np.arange(len(y)) + np.repeat(first - (counts.cumsum() - counts), counts)
        cover = np.clip((reach[y] - np.abs(columns + 0.5 - middle[y])) / blur[y], 0, np.minimum(pixels / blur, 1)[y])
        cover *= rows[y]
        image[y, columns] = image[y, columns] * (1 - cover[:, None]) + np.minimum(color, 255) * cover[:, None] + 0.5
        if label:
            is_labelled = (cover > 0.35) & (ahead[y] < _LABELLED_TO)
            self._ids[y[is_labelled], columns[is_labelled]] = label

    def _fill(self, polygons: np.ndarray, color: Color, name: str) -> None:
        self._camera.fill(self._layer, polygons, (*color, 255))
        self._camera.fill(self._ids, polygons, _ID[name])

    def _distance(self, rng: Rng) -> float:
        return self._camera.distance_to(self._camera.near * rng.log_uniform(0.8, 2) + rng.log_uniform(1, 12), 150)

    def _arrows(self, rng: Rng) -> None:
        color, ahead = self._color(rng), self._distance(rng)
        scale = np.array([rng.uniform(0.7, 1.2), rng.uniform(0.6, 1.8) * rng.choice(1, 1, 1, 1, -1)])
        for row in range(rng.choice(1, 1, 2)):
            for centre in self._road.centres:
                name = rng.choice("a_w_t", "a_w_t", "a_w_t", *_ARROWS)
                for part in _ARROWS[name]:
                    self._fill(placed((np.array(part) - (0, 1.5)) * scale, (centre, ahead + 22 * row), 0), color, name)

    def _word(self, rng: Rng) -> None:
        color, ahead, letters = self._color(rng, rng.chance(0.2)), self._distance(rng), rng.integer(1, 4)
        scale, across = (rng.uniform(1.2, 2.4) / letters, rng.uniform(1.5, 4)), rng.choice(0, *self._road.centres)
        for row in range(rng.integer(1, 3)):
            for index in range(letters):
                glyph = _glyph(rng.choice(*string.ascii_uppercase, *string.digits)) + np.array([index - letters / 2, 0])
                self._fill(placed(glyph * scale, (across, ahead + row * scale[1] * 1.5), 0), color, "om_n_n")

    def _bicycle(self, rng: Rng) -> None:
        color, at = self._color(rng), (rng.choice(*self._road.centres), self._distance(rng))
        scale = rng.uniform(0.6, 1.2) * np.array([rng.choice(-1, 1), rng.uniform(1.2, 2.2)])
        frame = np.array([(-0.4, 0), (-0.2, 0.45), (0.3, 0.45), (0, 0), (-0.25, 0.6), (0.4, 0), (0.25, 0.7)])
        for bar in bars(frame[:-1], frame[1:], 0.07):
            self._fill(placed(bar * scale, at, 0), color, "om_n_n")
        for hub in ((-0.4, 0), (0.4, 0)):
            self._fill(placed(np.array([disc(hub, 0.28), disc(hub, 0.22)]) * scale, at, 0), color, "om_n_n")

    def _diamonds(self, rng: Rng) -> None:
        color, ahead = self._color(rng), self._distance(rng)
        corners = np.array([(0, -1.6), (0.7, 0), (0, 1.6), (-0.7, 0)])
        for centre in self._road.centres:
            self._fill(placed(np.array([corners, corners * 0.62]), (centre, ahead), 0), color, "d_wy_za")

    def _bars(self, rng: Rng) -> None:
        """Bars across the lane, which warn of a bend or a toll."""
        color, ahead = self._color(rng, rng.chance(0.5)), self._distance(rng)
        for centre in self._road.centres:
            self._fill(dashes(along(centre, ahead, ahead + 3), 2.3, 0.45, 0.6), color, "b_n_sr")

    def _zebra(self, rng: Rng, ahead: float | None = None) -> None:
        ahead, width, length = ahead or self._distance(rng), rng.uniform(0.35, 0.6), rng.uniform(2.5, 6)
        left, right = self._road.boundaries[0] - rng.uniform(0, 1), self._road.boundaries[-1]
        for across in np.arange(left, right, width * rng.uniform(1.9, 2.6)):
            self._fill(bars((across, ahead), (across, ahead + length), width), self._color(rng), "c_wy_z")

    def _stop(self, rng: Rng, ahead: float | None = None) -> None:
        ahead, width = ahead or self._distance(rng), rng.uniform(0.25, 0.6)
        path = np.linspace((self._road.boundaries[0], ahead), (self._road.boundaries[-1], ahead), 12)
        self._fill(
            dashes(path, width, 0.6, 0.3) if rng.chance(0.15) else stroke(path, width), self._color(rng), "s_w_s"
        )

    def _crossings(self, start: float, end: float, rng: Rng) -> None:
        if start > 1:
            self._stop(rng, start)
        for ahead in (start + 2, end - 7):
            if rng.chance(0.75) and ahead > -2:
                self._zebra(rng, ahead)
        if rng.chance(0.2):  # A guide line for turning traffic.
            turn = np.linspace(0, 1.3, 20)
            path = np.column_stack(
                [rng.choice(-14, 14) * (1 - np.cos(turn)) - 1.6, max(start, 0) + 6 + 14 * np.sin(turn)]
            )
            self._fill(dashes(path, 0.15, 0.8, 1), self._color(rng), "om_n_n")

    def _box(self, rng: Rng) -> None:
        """A box junction."""
        color, ahead, length = self._color(rng, rng.chance(0.85)), self._distance(rng), rng.uniform(4, 10)
        left, right = self._road.boundaries[0] + 0.3, self._road.boundaries[-1] - 0.3
        steps = np.linspace(left, right, max(round((right - left) / 2.5), 1) + 1)
        near, far = (np.column_stack([steps, np.full_like(steps, at)]) for at in (ahead, ahead + length))
        for starts, ends in ((near[:-1], far[1:]), (near[1:], far[:-1]), (near[:1], near[-1:]), (far[:1], far[-1:])):
            for bar in bars(starts, ends, 0.15):
                self._fill(bar, color, "r_wy_np")

    def _chevrons(self, one: np.ndarray, other: np.ndarray, rng: Rng) -> None:
        color, depth = self._color(rng), rng.uniform(0.4, 1)
        for ahead in np.arange(rng.uniform(1, 3), 50, rng.uniform(1.5, 4)) if rng.chance(0.8) else ():
            left, right = (float(np.interp(ahead, STATIONS, each)) for each in (one, other))
            if 0.4 < (width := abs(right - left)) < 7:
                edge = np.array([(left, ahead), ((left + right) / 2, ahead - width / 2), (right, ahead)])
                self._fill(np.vstack([edge, np.add(edge[::-1], (0, depth))]), color, "s_w_c")

    def _parking(self, rng: Rng) -> None:
        color, right, length = self._color(rng), self._road.edges[1][0] - 0.15, rng.uniform(4.5, 6)
        left = max(right - 2.2, self._road.boundaries[-1] + 0.3)
        if right - left > 1:
            rungs = dashes(along((left + right) / 2, self._distance(rng) % length, 40), right - left, 0.25, length)
            self._fill(rungs, color, "s_w_p")
            self._fill(stroke(along(right, far=40), 0.12), color, "s_w_p")


@functools.cache
def _glyph(letter: str) -> np.ndarray:
    """A letter's outlines within a unit square, each padded to as many corners as the longest."""
    bitmap = np.zeros((64, 64), np.uint8)
    cv2.putText(bitmap, letter, (6, 56), cv2.FONT_HERSHEY_SIMPLEX, 2.2, 255, 8)
    outlines = cv2.findContours(cv2.inRange(bitmap, 128, 255), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    longest = max(len(outline) for outline in outlines)
    padded = np.array([np.pad(outline[:, 0], ((0, longest - len(outline)), (0, 0)), "edge") for outline in outlines])
    return padded * (1 / 56, -1 / 56) + (0, 1)
