"""A road's plan, and the paint on it, labelled with ApolloScape's ids."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lanseg.annotations.apollo import MARKINGS
from lanseg.scenes.canvas import NEAR, Canvas, Points, on_ground, strip

PAINTED_TO = 72.0
"""Metres ahead. It puts the topmost marking near row 730 of 1710, as in the competition's frames."""
_ID = {marking.name: marking.id for marking in MARKINGS}
_SIDE_WIDTH = 2.7
_STEM = [(-0.14, 0), (0.14, 0), (0.14, 2.9), (-0.14, 2.9)]
_STRAIGHT_ON = [(-0.55, 2.8), (0.55, 2.8), (0, 5)]
_TURN_RIGHT = [(0, 0.9), (0.6, 1.5), (0.6, 0.7), (1.15, 2.1), (0.6, 3.4), (0.6, 2.4), (0, 1.8)]
_TURN_LEFT = [(-across, ahead) for across, ahead in _TURN_RIGHT]
_SHORT_STEM = [(across, min(ahead, 1.7)) for across, ahead in _STEM]
ARROWS = {
    "a_w_t": (_STEM, _STRAIGHT_ON),
    "a_w_tl": (_STEM, _STRAIGHT_ON, _TURN_LEFT),
    "a_w_tr": (_STEM, _STRAIGHT_ON, _TURN_RIGHT),
    "a_w_l": (_SHORT_STEM, _TURN_LEFT),
    "a_w_r": (_SHORT_STEM, _TURN_RIGHT),
    "a_w_lr": (_SHORT_STEM, _TURN_LEFT, _TURN_RIGHT),
}


@dataclass(frozen=True)
class Plan:
    lines: np.ndarray
    """Where the lanes' boundaries are, across the road, from the left."""
    feature: str
    """What lies just ahead: `crossing`, `arrows` or `other`."""
    island: bool
    parking: bool

    @classmethod
    def choose(cls, seed: int, rng: np.random.Generator) -> Plan:
        """Features take turns by seed, so that any few scenes in a row hold every class."""
        island, parking = seed % 4 in (0, 3), seed % 4 in (0, 1)
        left = rng.integers(0, 2 if island else 3)
        right = rng.integers(0 if left else 1, 2 if parking else 3)
        lines = (np.arange(-left, right + 2) - 0.5) * rng.uniform(3.1, 3.6)
        return cls(lines, ("crossing", "arrows", "other")[seed % 3], island, parking)

    @property
    def centres(self) -> np.ndarray:
        return (self.lines[1:] + self.lines[:-1]) / 2

    @property
    def kerbs(self) -> tuple[float, float]:
        left, right = (_SIDE_WIDTH if is_there else 0 for is_there in (self.island, self.parking))
        return self.lines[0] - 0.7 - left, self.lines[-1] + 0.7 + right


class Painter:
    def __init__(self, canvas: Canvas, plan: Plan, rng: np.random.Generator) -> None:
        self._canvas, self._plan, self._rng = canvas, plan, rng
        self._white = rng.uniform(195, 240) * np.array([1, 1, 0.97])
        self._yellow = rng.uniform(0.85, 1.05) * np.array([232, rng.uniform(175, 200), rng.uniform(40, 85)])
        self._half_width = rng.uniform(0.085, 0.125)

    def paint(self) -> None:
        rng, plan = self._rng, self._plan
        near, stretches = rng.uniform(8, 11.5), [(NEAR, PAINTED_TO)]
        if plan.feature == "crossing":
            stretches = [(NEAR, near), (self._crossing(near), PAINTED_TO)]
        elif plan.feature == "arrows":
            self._arrows(near - 0.5)
        else:
            (self._keep_clear_box, self._speed_bars, self._keep_clear_box, self._diamonds)[rng.integers(4)](near)
        if plan.feature != "arrows" and rng.random() < 0.4:
            self._arrows(near + rng.uniform(9, 14))
        if plan.island:
            self._island(stretches)
        if plan.parking:
            self._parking_bays(stretches)
        self._lane_lines(stretches)

    def _band(self, left: float, right: float, near: float, far: float, name: str, yellow: bool = False) -> None:
        if far > (near := max(near, NEAR)):
            self._shape(strip(left, right, near, far), name, yellow)

    def _shape(self, points: Points, name: str, yellow: bool = False) -> None:
        wear = self._rng.uniform(0.9, 1)
        self._canvas.fill(points, (self._yellow if yellow else self._white) * wear, _ID[name])

    def _line(self, across: float, near: float, far: float, name: str, yellow: bool = False) -> None:
        self._band(across - self._half_width, across + self._half_width, near, far, name, yellow)

    def _lane_lines(self, stretches: list[tuple[float, float]]) -> None:
        rng, lines = self._rng, self._plan.lines
        median = rng.choice(["s_w_d", "s_y_d", "ds_y_dn", "b_y_g"], p=[0.25, 0.35, 0.25, 0.15])
        names = ["s_y_d" if self._plan.island else median, *["b_w_g"] * (len(lines) - 2), "s_w_d"]
        dash, gap = rng.uniform(2, 3.2), rng.uniform(2.6, 4)
        dashes = np.arange(NEAR - rng.uniform(0, dash + gap), PAINTED_TO, dash + gap)
        for across, name in zip(lines, names, strict=True):
            for near, far in stretches:
                pieces = [(max(start, near), min(start + dash, far)) for start in dashes]
                for piece in pieces if name.startswith("b_") else [(near, far)]:
                    for shift in (-0.2, 0.2) if name.startswith("ds_") else (0,):
                        self._line(across + shift, *piece, name, yellow="_y_" in name)

    def _crossing(self, near: float) -> float:
        """A stop line and a zebra. Returns where the lane lines start again."""
        lines, (left, right) = self._plan.lines, self._plan.kerbs
        self._band(lines[0], lines[-1], near, near + self._rng.uniform(0.55, 0.85), "s_w_s")
        start = near + self._rng.uniform(1.8, 2.6)
        end = start + self._rng.uniform(3.5, 5.5)
        for across in np.arange(left + 0.3, right - 0.6, 1.05):
            self._band(across, across + 0.52, start, end, "c_wy_z")
        return end + 2

    def _arrows(self, near: float) -> None:
        for centre in self._plan.centres:
            name = self._rng.choice(["a_w_t", "a_w_t", *ARROWS])
            for part in ARROWS[name]:
                self._shape(on_ground(np.add(part, (centre, near))), name)

    def _keep_clear_box(self, near: float) -> None:
        half, length = self._plan.lines[self._plan.lines > 0][0] - 0.4, self._rng.uniform(4, 6)
        far = near + length
        for ahead in (near, far):
            self._band(-half, half, ahead, ahead + 0.35, "r_wy_np", yellow=True)
        for side in (-half, half):
            self._line(side, near, far + 0.35, "r_wy_np", yellow=True)
            diagonal = [(side - 0.15, near), (side + 0.15, near), (0.15 - side, far), (-0.15 - side, far)]
            self._shape(on_ground(diagonal), "r_wy_np", yellow=True)

    def _speed_bars(self, near: float) -> None:
        for centre in self._plan.centres:
            for ahead in near + np.arange(3) * 1.3:
                self._band(centre - 1.1, centre + 1.1, ahead, ahead + 0.5, "b_n_sr", yellow=True)

    def _diamonds(self, near: float) -> None:
        corners = np.array([(0, -2), (0.8, 0), (0, 2), (-0.8, 0), (0, -2)])
        for centre in self._plan.centres:
            ring = np.vstack([corners, corners[::-1] * 0.58])
            self._shape(on_ground(np.add(ring, (centre, near + 2))), "d_wy_za")

    def _island(self, stretches: list[tuple[float, float]]) -> None:
        right = self._plan.lines[0] - 0.2
        left, pitch = right - _SIDE_WIDTH + 0.3, self._rng.uniform(2, 2.6)
        middle = (left + right) / 2
        for near, far in stretches:
            for ahead in np.arange(near, min(far, 45) - 2.4, pitch):
                edge = np.array([(left, ahead), (middle, ahead + 1.4), (right, ahead)])
                self._shape(on_ground(np.vstack([edge, np.add(edge[::-1], (0, 1))])), "s_w_c")
            self._line(left - 0.1, near, far, "s_y_d", yellow=True)

    def _parking_bays(self, stretches: list[tuple[float, float]]) -> None:
        left = self._plan.lines[-1] + 0.55
        right, length = left + _SIDE_WIDTH - 0.5, self._rng.uniform(4, 5)
        for near, far in stretches:
            starts = np.arange(near + self._rng.uniform(0, 3), min(far, 42) - length, length)
            for ahead in starts:
                for side in (left, right):
                    self._line(side, ahead, ahead + length + 0.35, "s_w_p")
                for end in (ahead, ahead + length):
                    self._band(left, right, end, end + 0.35, "s_w_p")
