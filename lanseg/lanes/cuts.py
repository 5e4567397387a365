"""Finds the cuts in a video."""

from __future__ import annotations

import itertools

import cv2
import numpy as np

_TILES, _TILE = (6, 4), 8
_SAMPLES = 4
"""Pixels each way that are averaged into one of the thumbnail's."""
_MIN_CONTRAST = 1.0
# A change is 0 between equal pictures, about 0.02 between frames of a drive, and 0.9 between unrelated ones.
_LEAST_CUT, _LEAST_PLAIN_CUT = 0.22, 0.7
_TIMES_USUAL, _OVER_USUAL = 6, 0.45


class CutDetector:
    """Compares the pattern in each tile of a thumbnail, so neither exposure nor a passing lorry counts as a cut."""

    def __init__(self) -> None:
        self._before: np.ndarray | None = None
        self._usual: float | None = None
        self._seconds = self._step = 0.0

    def is_cut(self, picture: np.ndarray, step: float) -> bool:
        """`picture` is the frame `step` seconds after the last, in grey or in colour."""
        self._seconds += step
        if not (tiles := _tiles(detail := _detail(picture))).any():
            return False  # A blank frame hides the road, and the next is compared with the one before it.
        before, self._before = self._before, detail
        seconds, self._seconds = self._seconds, 0.0
        if before is None:
            return False
        change = _change(_tiles(before), tiles)
        if self._usual is None:
            self._usual, self._step = change, seconds
            return False  # Nothing says yet what is usual.
        # More changes over frames that were dropped, and at one frame a second nearly all does.
        usual = self._usual * max(seconds / self._step, 1)
        least = _LEAST_CUT if _is_detailed(tiles) else _LEAST_PLAIN_CUT
        limit = max(least, min(_TIMES_USUAL * usual, usual + _OVER_USUAL))
        self._usual += 0.25 * (min(change, limit) - self._usual)
        self._step += 0.25 * (seconds - self._step)
        # A bump shifts the whole picture.
        shifts = itertools.product((0, -1, 1), repeat=2)
        return change > limit and all(_change(_tiles(np.roll(before, by, (0, 1))), tiles) > limit for by in shifts)


def _detail(picture: np.ndarray) -> np.ndarray:
    """Any two roads share a bright sky over dark ground, so only the finer detail tells them apart."""
    width, height = _TILES[0] * _TILE, _TILES[1] * _TILE
    small = cv2.resize(picture, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    grey = cv2.resize(grey.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    return grey - cv2.blur(grey, (5, 5))


def _tiles(detail: np.ndarray) -> np.ndarray:
    """Each as a unit vector, or as zeros where it has no pattern."""
    tiles = detail.reshape(_TILES[1], _TILE, _TILES[0], _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)
    norms = np.linalg.norm(tiles, axis=1, keepdims=True)
    return tiles / np.where(norms > _MIN_CONTRAST * _TILE, norms, np.inf)


def _is_detailed(tiles: np.ndarray) -> bool:
    """In a plain picture, the few tiles with a pattern are those of the lines, which move."""
    return 3 * int(tiles.any(axis=1).sum()) >= 2 * len(tiles)


def _change(before: np.ndarray, after: np.ndarray) -> float:
    changes = np.sort(1 - (before * after).sum(axis=1)[before.any(axis=1) & after.any(axis=1)])
    return float(changes[(len(changes) - 1) // 2]) if len(changes) else 1.0
