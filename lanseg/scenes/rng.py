"""Random numbers, colours and noise, cheap enough to draw by the thousand for each scene."""

from __future__ import annotations

import functools
import random
from collections.abc import Mapping
from typing import TypeVar

import cv2
import numpy as np

from lanseg.config.fields import Size

Option = TypeVar("Option")
Color = tuple[float, ...]
_TILE = 256


class Rng:
    def __init__(self, seed: int | str) -> None:
        # For single numbers, Python's generator is ten times quicker than NumPy's.
        self._random = random.Random(seed)

    def fork(self) -> Rng:
        """A generator for one part of a scene, so that what it draws does not change the other parts."""
        return Rng(self._random.getrandbits(64))

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self._random.random()

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self._random.random()

    def normal(self, mean: float, deviation: float) -> float:
        return self._random.gauss(mean, deviation)

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + int((high - low + 1) * self._random.random())

    def choice(self, *options: Option) -> Option:
        return options[int(len(options) * self._random.random())]

    def weighted(self, options: Mapping[Option, float]) -> Option:
        return self._random.choices(list(options), list(options.values()))[0]

    def grey(self, level: float, tint: float = 0.03) -> Color:
        """A grey that is warmer or cooler by about `tint`."""
        warmth = self.normal(0, tint)
        return level * (1 + warmth), level * self.normal(1, tint / 3), level * (1 - warmth)

    def color(self, low: float = 10, high: float = 250) -> Color:
        """A random colour. Most are nearly grey, as in a street."""
        level = self.uniform(low, high)
        if self.chance(0.75):
            return self.grey(level, 0.08)
        return tuple(level * self.uniform(0.15, 1) for _ in range(3))

    def noise(self, x: np.ndarray, y: np.ndarray, tile: np.ndarray | None = None) -> np.ndarray:
        """`tile`, repeated by mirroring, sampled at these coordinates. The default tile is fractal noise."""
        tile = _fractal_noise() if tile is None else tile
        # OpenCV wraps a far coordinate slowly.
        x, y = (
            np.abs(each - np.rint(each / period) * period).astype(np.float32, copy=False)
            for each, period in (
                (x + self.uniform(0, _TILE), 2 * tile.shape[1] - 2),
                (y + self.uniform(0, _TILE), 2 * tile.shape[0] - 2),
            )
        )
        x, y = map(np.ascontiguousarray, np.broadcast_arrays(x, y))
        return cv2.remap(tile, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def clouds(self, cells: Size, size: Size) -> np.ndarray:
        """Smooth noise, with a standard deviation a little under 1."""
        return cv2.resize(self.grain(cells), size, interpolation=cv2.INTER_CUBIC)

    def grain(self, size: Size) -> np.ndarray:
        """Read-only white noise, height×width, with a standard deviation of 1."""
        length = size[0] * size[1]
        pool = _white_noise() if 2 * length <= len(_white_noise()) else np.resize(_white_noise(), 2 * length)
        start = self.integer(0, len(pool) - length)
        return pool[start : start + length].reshape(size[::-1])


def shade(color: Color, gain: float) -> Color:
    return tuple(channel * gain for channel in color)


@functools.cache
def _white_noise() -> np.ndarray:
    pool = np.random.default_rng(0).standard_normal(2**20, np.float32)
    pool.flags.writeable = False
    return pool


@functools.cache
def _fractal_noise() -> np.ndarray:
    rng = Rng(0)
    tile = np.sum([rng.clouds((cells, cells), (_TILE, _TILE)) for cells in (8, 16, 32, 64, 128, 256)], axis=0)
    return (tile - tile.mean()) / tile.std()
