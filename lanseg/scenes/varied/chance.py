"""Random numbers, colours and noise, cheap enough to draw by the thousand for each scene."""

from __future__ import annotations

import functools
import random
from typing import TypeVar

import cv2
import numpy as np

from lanseg.config.fields import Size

Option = TypeVar("Option")
Color = tuple[float, ...]
_TILE = 256


class Chance:
    def __init__(self, seed: int) -> None:
        # For single numbers, Python's generator is ten times quicker than NumPy's.
        self._random = random.Random(seed)
        self.arrays = np.random.default_rng(seed)

    def of(self, probability: float) -> bool:
        return self._random.random() < probability

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self._random.random()

    def log_between(self, low: float, high: float) -> float:
        return low * (high / low) ** self._random.random()

    def around(self, mean: float, deviation: float) -> float:
        return self._random.gauss(mean, deviation)

    def count(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + int((high - low + 1) * self._random.random())

    def pick(self, *options: Option) -> Option:
        return options[int(len(options) * self._random.random())]

    def tinted(self, level: float, tint: float = 0.03) -> Color:
        """Grey, warmer or cooler by about `tint`."""
        warmth = self.around(0, tint)
        return level * (1 + warmth), level * self.around(1, tint / 3), level * (1 - warmth)

    def color(self, low: float = 10, high: float = 250) -> Color:
        """As in a street, where most things are nearly grey."""
        level = self.between(low, high)
        if self.of(0.75):
            return self.tinted(level, 0.08)
        return tuple(level * self.between(0.15, 1) for _ in range(3))

    def noise(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Noise of unit deviation at these coordinates, with detail from one unit up to dozens."""
        x, y = np.broadcast_arrays(x + self.between(0, _TILE), y + self.between(0, _TILE))
        # OpenCV wraps a far coordinate slowly.
        x, y = (np.abs(each - np.rint(each / (2 * _TILE - 2)) * (2 * _TILE - 2)) for each in (x, y))
        return cv2.remap(_fractal(), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def clouds(self, cells: Size, size: Size) -> np.ndarray:
        """Smooth noise of a little under unit deviation."""
        return cv2.resize(self.grain(cells), size, interpolation=cv2.INTER_CUBIC)

    def grain(self, size: Size) -> np.ndarray:
        """White noise of unit deviation. It is read-only."""
        pool, length = _white(), size[0] * size[1]
        if length > len(pool):
            return self.arrays.standard_normal(size[::-1], np.float32)
        start = self.count(0, len(pool) - length)
        return pool[start : start + length].reshape(size[::-1])


def shade(color: Color, gain: float) -> Color:
    return tuple(channel * gain for channel in color)


@functools.cache
def _white() -> np.ndarray:
    pool = np.random.default_rng(0).standard_normal(2**19, np.float32)
    pool.flags.writeable = False
    return pool


@functools.cache
def _fractal() -> np.ndarray:
    chance = Chance(0)
    tile = np.sum([chance.clouds((cells, cells), (_TILE, _TILE)) for cells in (8, 16, 32, 64, 128, 256)], axis=0)
    return (tile - tile.mean()) / tile.std()
