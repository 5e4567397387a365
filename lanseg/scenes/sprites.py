"""Flat RGBA images of the objects that stand on and beside a road."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.scenes.rng import Color, Rng, shade

_DARK = (14.0, 14.0, 16.0)
_WAIST = 0.62
"""The fraction of a car's height that is below its windows."""


class Sprite:
    """Coordinates are fractions of the width, and of the height from the bottom up."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.pixels = np.zeros((size[1], size[0], 4), np.uint8)

    def box(self, left: float, right: float, bottom: float, top: float, color: Color) -> None:
        cv2.rectangle(self.pixels, self._at(left, top), self._at(right, bottom), (*color, 255), cv2.FILLED)

    def polygon(self, corners: Sequence[tuple[float, float]], color: Color) -> None:
        cv2.fillPoly(self.pixels, [np.array([self._at(*corner) for corner in corners])], (*color, 255), cv2.LINE_AA)

    def line(self, start: tuple[float, float], end: tuple[float, float], color: Color, pixels: int = 1) -> None:
        cv2.line(self.pixels, self._at(*start), self._at(*end), (*color, 255), pixels, cv2.LINE_AA)

    def oval(self, x: float, y: float, across: float, up: float, color: Color, pixels: int = cv2.FILLED) -> None:
        radii = round(across * self.size[0]), round(up * self.size[1])
        cv2.ellipse(self.pixels, self._at(x, y), radii, 0, 0, 360, (*color, 255), pixels, cv2.LINE_AA)

    def text(self, x: float, y: float, scale: float, color: Color, rng: Rng) -> None:
        letters = "".join(chr(rng.integer(48, 90)) for _ in range(6))
        ink = np.zeros(self.size[::-1], np.uint8)  # Written straight onto RGBA, letters would be see-through.
        cv2.putText(ink, letters, self._at(x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, 255)
        self.pixels[ink > 100] = (*(min(channel, 255) for channel in color), 255)

    def weathered(self, texture: np.ndarray, strength: float) -> np.ndarray:
        """The pixels, with a photograph's light and dark laid over them as dirt or reflections."""
        texture = cv2.resize(texture, self.size)
        gain = cv2.addWeighted(texture, strength, texture, 0, 128 - strength * cv2.mean(texture)[1])
        gain = cv2.cvtColor(gain, cv2.COLOR_RGB2RGBA)
        gain[..., 3] = 128
        return cv2.multiply(self.pixels, gain, scale=1 / 128)

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(x * self.size[0]), round((1 - y) * self.size[1])


def vehicle_end(body: Color, rng: Rng) -> Sprite:
    """A car from behind or in front."""
    sprite, taper = Sprite((112, 96)), rng.uniform(0.03, 0.16)
    for left in (0.03, 0.82):
        sprite.box(left, left + 0.15, 0, 0.3, _DARK)
    lower = [(0.04, 0.13), (0, 0.25), (0.01, _WAIST), (taper, 0.96), (0.3, 1)]
    sprite.polygon(lower + [(1 - x, y) for x, y in reversed(lower)], body)
    glass = [(0.09, _WAIST + 0.03), (taper + 0.05, 0.92), (0.95 - taper, 0.92), (0.91, _WAIST + 0.03)]
    sprite.polygon(glass, rng.color(15, 130))
    for _ in range(rng.integer(2, 6)):  # Bumpers, grilles and chrome.
        inset, bottom = rng.choice(0.02, rng.uniform(0, 0.3)), rng.uniform(0.13, _WAIST)
        color = rng.choice(_DARK, shade(body, rng.uniform(0.4, 1.5)), rng.grey(rng.uniform(120, 255)))
        sprite.box(inset, 1 - inset, bottom, bottom + rng.log_uniform(0.005, 0.1), color)
    sprite.box(0.05, 0.95, 0.05, 0.16, _DARK)
    lamp, up = rng.choice((190, 30, 25), (190, 30, 25), (240, 240, 230)), _WAIST * rng.uniform(0.7, 0.9)
    for x in (0.13, 0.87):
        sprite.oval(x, up, 0.1, 0.05, lamp)
    up = rng.uniform(0.2, 0.45)
    sprite.box(0.34, 0.66, up, up + 0.09, rng.choice((235, 235, 230), (225, 190, 50), (40, 70, 170)))
    sprite.text(0.35, up + 0.01, 0.27, _DARK, rng)
    return sprite


def vehicle_side(body: Color, rng: Rng) -> Sprite:
    """A car from the side, with its near end on the left."""
    sprite, nose = Sprite((192, 80)), rng.uniform(0.65, 0.9)
    sprite.polygon([(0, 0.13), (0, _WAIST), (0.06, 0.97), (nose - 0.15, 1), (nose, _WAIST), (1, 0.5), (1, 0.13)], body)
    glass = [(0.07, _WAIST + 0.03), (0.12, 0.92), (nose - 0.18, 0.92), (nose - 0.05, _WAIST + 0.03)]
    sprite.polygon(glass, rng.color(15, 120))
    for _ in range(rng.integer(2, 5)):
        bottom = rng.uniform(0.13, _WAIST)
        color = rng.choice(_DARK, shade(body, rng.uniform(0.5, 1.5)), rng.grey(rng.uniform(100, 250)))
        sprite.box(rng.uniform(0, 0.3), rng.uniform(0.7, 1), bottom, bottom + rng.log_uniform(0.005, 0.1), color)
    sprite.box(0.38, 0.4, _WAIST, 0.95, body)
    sprite.line((0.39, 0.15), (0.39, _WAIST), shade(body, 0.4))
    hub = rng.grey(rng.uniform(70, 230))
    for x in (0.18, 0.8):
        sprite.oval(x, 0.22, 0.088, 0.24, _DARK)
        sprite.oval(x, 0.2, 0.05, 0.135, hub)
        for angle in np.arange(6) * 1.047:
            sprite.oval(x + 0.031 * np.cos(angle), 0.2 + 0.085 * np.sin(angle), 0.006, 0.02, _DARK)
    return sprite


def lorry(body: Color, is_side: bool, rng: Rng) -> Sprite:
    """A lorry or a bus. The stripes along its side run to the vanishing point, as lines do."""
    sprite, floor = Sprite((192, 80) if is_side else (96, 112)), rng.uniform(0.1, 0.3)
    sprite.box(0.04, 0.96, 0.05, floor, _DARK)
    sprite.box(0, 1, floor, 1, body)
    for _ in range(rng.integer(1, 5)):
        bottom = rng.choice(floor, rng.uniform(0.1, 0.9))
        sprite.box(0, 1, bottom, bottom + rng.log_uniform(0.01, 0.3), rng.choice(_DARK, rng.color(), rng.grey(235)))
    for left in np.linspace(0, 1, rng.choice(0, 3, 8, 20)):
        sprite.box(left, left + 0.008, floor, 1, shade(body, 0.6))
    sprite.text(rng.uniform(0, 0.4), rng.uniform(0.4, 0.7), rng.uniform(0.3, 0.9), rng.color(), rng)
    for x in (0.12, 0.24, 0.85) if is_side else (0.1, 0.9):
        sprite.oval(x, 0.13, 0.05 if is_side else 0.09, 0.14, _DARK)
        sprite.oval(x, 0.13 if is_side else floor, 0.025, 0.06, rng.grey(120) if is_side else (190, 30, 25))
    return sprite


def tree(rng: Rng) -> Sprite:
    sprite, is_bare = Sprite((72, 112)), rng.chance(0.3)
    bark, leaves = rng.grey(rng.uniform(25, 110), 0.1), shade((rng.uniform(50, 110), 95, 45), rng.uniform(0.3, 1.3))
    sprite.line((0.5, 0), (0.5, 0.6), bark, 3)
    if rng.chance(0.2):  # Whitewash.
        sprite.line((0.5, 0), (0.5, 0.13), rng.grey(220), 3)
    for _ in range(26):
        x, y = rng.normal(0.5, 0.17), rng.uniform(0.35, 0.9)
        if is_bare:
            sprite.line((0.5, y * rng.uniform(0.4, 0.8)), (x, y + 0.08), bark)
        else:
            sprite.oval(x, y, rng.uniform(0.04, 0.17), rng.uniform(0.03, 0.1), shade(leaves, rng.uniform(0.6, 1.4)))
    return sprite


def tower(rng: Rng) -> Sprite:
    sprite, wall, pane = Sprite((72, 112)), rng.color(60, 230), rng.color(15, 150)
    sprite.box(0, 1, 0, 1, wall)
    rows, columns = rng.integer(4, 18), rng.integer(1, 8)
    for row in range(rows):
        sprite.box(0.03, 0.97, (row + 0.3) / rows, (row + 0.75) / rows, pane)
    for column in range(columns):
        sprite.box(column / columns, (column + 0.25) / columns, 0, 1, wall)
    return sprite


def sign(rng: Rng) -> Sprite:
    """A sign on its pole."""
    sprite, bottom = Sprite((72, 112)), rng.uniform(0.55, 0.8)
    sprite.line((pole := rng.choice(0.05, 0.5, 0.95), 0), (pole, 0.95), rng.grey(rng.uniform(40, 200)), 2)
    sprite.box(0.05, 0.95, bottom, 0.98, rng.choice((20, 70, 160), (20, 110, 70), rng.color()))
    sprite.text(0.1, bottom + 0.05, 0.4, rng.grey(240), rng)
    return sprite


def person(rng: Rng) -> Sprite:
    """A pedestrian or a cyclist."""
    sprite = Sprite((56, 112))
    if rng.chance(0.35):
        across = rng.uniform(0.03, 0.24)
        for x in (0.5 - across, 0.5 + across):
            sprite.oval(x, 0.19, across, 0.18, rng.choice(_DARK, rng.color()), 2)
        sprite.line((0.5 - across, 0.2), (0.5 + across, 0.5), rng.color(), 2)
    legs, coat = rng.color(10, rng.choice(80, 240)), rng.color(10, rng.choice(100, 255))
    for side in (-1, 1):
        foot = 0.5 + side * rng.uniform(0.04, 0.22), rng.uniform(0.03, 0.12)
        sprite.line((0.5 + side * 0.07, 0.5), foot, legs, 7)
        sprite.oval(*foot, 0.08, 0.02, rng.color())
        sprite.line((0.5 + side * 0.17, 0.8), (0.5 + side * rng.uniform(0.2, 0.33), 0.5), coat, 5)
    sprite.oval(0.5, 0.66, 0.21, 0.2, coat)
    sprite.oval(0.5, 0.92, 0.1, 0.065, shade((200, 150, 125), rng.uniform(0.2, 1)))
    return sprite


def post(rng: Rng) -> Sprite:
    sprite = Sprite((12, 64))
    sprite.box(0.1, 0.9, 0, 1, color := rng.choice(rng.color(), rng.grey(230), _DARK))
    sprite.box(0.6, 0.9, 0, 1, shade(color, rng.uniform(0.4, 1)))
    stripe = rng.choice(rng.color(), (240, 240, 240), (230, 190, 40), (220, 70, 30))
    for _ in range(rng.integer(0, 3)):
        sprite.box(0.1, 0.9, bottom := rng.uniform(0, 0.9), bottom + rng.uniform(0.03, 0.25), stripe)
    return sprite


def facade(rng: Rng) -> Sprite:
    """Walls, doors, windows and signs. It also serves for any boxy clutter."""
    sprite, wall = Sprite((160, 96)), rng.color(25, 240)
    sprite.box(0, 1, 0, 1, wall)
    for _ in range(rng.integer(0, 3)):
        bottom = rng.choice(0, rng.uniform(0, 0.7))
        sprite.box(0, 1, bottom, bottom + rng.log_uniform(0.01, 0.2), rng.color())
    for _ in range(rng.integer(0, 9)):
        left, bottom = rng.uniform(-0.1, 1), rng.uniform(-0.1, 0.6)
        width, height, frame = rng.log_uniform(0.02, 0.3), rng.log_uniform(0.05, 0.6), rng.uniform(0, 0.025)
        rim, pane = rng.choice(rng.color(), rng.grey(235)), rng.color(8, rng.choice(70, 250))
        for index in range(rng.choice(1, 1, 3, 5)):
            x = left + index * width * 1.4
            sprite.box(x - frame, x + width + frame, bottom - frame, bottom + height + frame, rim)
            sprite.box(x, x + width, bottom, bottom + height, pane)
    for _ in range(rng.integer(0, 2)):
        sprite.text(rng.uniform(0, 0.7), rng.uniform(0.1, 0.8), rng.uniform(0.25, 0.7), rng.color(), rng)
    return sprite


def barrier(rng: Rng) -> Sprite:
    """A stretch of guard rail, railing or concrete. All of them run to the vanishing point, as lines do."""
    sprite, color = Sprite((160, 48)), rng.choice(rng.grey(rng.uniform(90, 245), 0.06), rng.color(40, 200))
    kind = rng.choice("rail", "railing", "concrete", "concrete")
    if kind == "concrete":
        sprite.box(0, 1, 0, 1, color)
        sprite.box(0, 1, 0, rng.uniform(0.1, 0.4), shade(color, rng.uniform(0.6, 1.25)))
        sprite.box(0, 1, rng.uniform(0.8, 0.95), 1, shade(color, rng.uniform(0.8, 1.9)))
        sprite.box(0, 0.005, 0, 1, shade(color, rng.uniform(0.5, 1)))
        if rng.chance(0.25):
            sprite.box(0, 1, bottom := rng.uniform(0.2, 0.9), bottom + 0.1, rng.choice(rng.color(), (220, 180, 50)))
        return sprite
    for x in np.linspace(0, 1, 2 if kind == "rail" else rng.integer(4, 24), endpoint=False):
        sprite.box(x, x + (0.03 if kind == "rail" else 0.008), 0, 0.95, shade(color, 0.6 if kind == "rail" else 1))
    if kind == "rail":
        for bottom in (0.55, 0.66, 0.77, 0.88):
            sprite.box(0, 1, bottom, bottom + 0.11, shade(color, rng.uniform(0.5, 1.2)))
    else:
        for bottom in (rng.uniform(0.05, 0.25), rng.uniform(0.4, 0.9), 0.94):
            sprite.box(0, 1, bottom, bottom + 0.05, color)
    return sprite


def tangle(rng: Rng) -> Sprite:
    """Parked bicycles, street furniture and branches."""
    sprite = Sprite((96, 64))
    for _ in range(rng.integer(6, 24)):
        x, y, color = rng.uniform(0.15, 0.85), rng.uniform(0.1, 0.8), rng.choice(_DARK, rng.color())
        if rng.chance(0.3):
            sprite.oval(x, 0.3, rng.uniform(0.03, 0.15), 0.28, color, 1)
        else:
            sprite.line((x, y), (rng.normal(x, 0.1), rng.normal(y, 0.3)), color, rng.integer(1, 3))
    return sprite
