"""Finds the cuts in a video."""

from __future__ import annotations

import cv2
import numpy as np

_TILES, _TILE = (6, 4), 8
_SAMPLES = 4
"""Pixels each way that are averaged into one of the thumbnail's."""
_MIN_CONTRAST = 1.0
_ALIKE = 0.7
_CUT = 0.35
"""The share of the usual number of tiles that stay alike, under which the picture is another."""


class CutDetector:
    """Compares the pattern in each tile of a thumbnail, so neither exposure nor a passing lorry counts as a cut."""

    def __init__(self) -> None:
        self._before: np.ndarray | None = None
        self._usual = 0.7

    def is_cut(self, picture: np.ndarray) -> bool:
        """`picture` is the next frame, in grey or in colour."""
        tiles = _tiles(picture)
        if not tiles.any():
            return False  # A blank frame hides the road, and the next is compared with the one before it.
        before, self._before = self._before, tiles
        if before is None:
            return False
        has_pattern = min(np.count_nonzero(each.any(axis=1)) for each in (before, tiles))
        alike = np.count_nonzero((before * tiles).sum(axis=1) > _ALIKE) / has_pattern
        is_cut = bool(alike < _CUT * self._usual)
        # Where every frame differs much from the last, as at one frame a second, that becomes the usual.
        self._usual += 0.25 * (alike - self._usual)
        return is_cut


def _tiles(picture: np.ndarray) -> np.ndarray:
    """Each tile's detail as a unit vector, or zeros where it has none."""
    width, height = _TILES[0] * _TILE, _TILES[1] * _TILE
    small = cv2.resize(picture, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    grey = cv2.resize(grey.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    # Any two roads share a bright sky over dark ground, so only the finer detail tells them apart.
    detail = grey - cv2.blur(grey, (5, 5))
    tiles = detail.reshape(_TILES[1], _TILE, _TILES[0], _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)
    norms = np.linalg.norm(tiles, axis=1, keepdims=True)
    return tiles / np.where(norms > _MIN_CONTRAST * _TILE, norms, np.inf)
