"""Probabilities as the camera would see them, at about the network's resolution: all that tracing needs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import Geometry, warp
from lanseg.lanes.extract import unit_of

Views = Sequence[tuple[Geometry, np.ndarray]]
"""Class probabilities, C×H×W, each with the geometry of its grid. They are averaged."""

_DETAIL = 1.5
"""Pixels for each of the grid's, so that an edge falls between the grid's own."""
_SIDES = (640, 2048)


class Canvas:
    """The rows of the frame that the network saw, scaled down."""

    def __init__(self, views: Views, frame: Size) -> None:
        self._views, self.frame = views, frame
        top = min(geometry.first_row(frame) for geometry, _ in views)
        rows = max(geometry.end_row(frame) for geometry, _ in views) - top
        densest = max(
            math.inf if geometry.birds_eye else math.sqrt(math.prod(geometry.size) / (frame[0] * rows))
            for geometry, _ in views
        )
        scale = min(np.clip(_DETAIL * densest * max(frame), *_SIDES) / max(frame), 1)
        self.size = max(round(frame[0] * scale), 1), max(round(rows * scale), 1)
        self.unit = unit_of((round(frame[0] * scale), round(frame[1] * scale)))
        self._step, self._origin = np.divide((frame[0], rows), self.size), np.array([0, top])
        self._rows = top, top + rows

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        return points * self._step + self._origin

    def plane(self, indices: Sequence[int]) -> np.ndarray:
        """The probability that a pixel is in any of these classes."""
        planes = [self._placed(geometry, _sum(scores, indices)) for geometry, scores in self._views]
        if len(planes) == 1:
            return planes[0]
        if all(self._fills(geometry) for geometry, _ in self._views):
            return np.mean(planes, axis=0)
        seen = [self._placed(geometry, np.ones(scores.shape[1:], np.float32)) for geometry, scores in self._views]
        return np.sum(planes, axis=0) / np.maximum(np.sum(seen, axis=0), 1)

    def mean_scores(self, points: np.ndarray, indices: Sequence[int]) -> dict[int, float]:
        """Each of these classes' mean probability at points of the canvas."""
        totals = np.zeros(len(indices))
        for geometry, scores in self._views:
            on_grid = cv2.perspectiveTransform(self.to_frame(points)[None], geometry.matrix(self.frame))[0]
            columns, rows = on_grid.clip(0, np.subtract(scores.shape[:0:-1], 1)).astype(int).T
            totals += scores[:, rows, columns][list(indices)].mean(axis=1)
        return dict(zip(indices, (totals / len(self._views)).tolist(), strict=True))

    def peak(self, index: int) -> float:
        return max(float(scores[index].max()) for _, scores in self._views)

    def _fills(self, geometry: Geometry) -> bool:
        return not geometry.birds_eye and (geometry.first_row(self.frame), geometry.end_row(self.frame)) == self._rows

    def _placed(self, geometry: Geometry, plane: np.ndarray) -> np.ndarray:
        if self._fills(geometry):
            return cv2.resize(plane, self.size, interpolation=cv2.INTER_LINEAR)
        to_frame = np.array([[self._step[0], 0, 0], [0, self._step[1], self._origin[1]], [0, 0, 1]])
        return warp(plane, np.linalg.inv(geometry.matrix(self.frame) @ to_frame), self.size)


def _sum(scores: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    return sum((scores[index] for index in indices[1:]), scores[indices[0]])


def sample(plane: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A plane's values at N×2 or N×M×2 points, and 0 outside it."""
    x, y = np.moveaxis((points - 0.5).clip(-2, 1e4).reshape(len(points), -1, 2), 2, 0).astype(np.float32, order="C")
    return cv2.remap(plane, x, y, cv2.INTER_LINEAR).reshape(points.shape[:-1])
