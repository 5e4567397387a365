"""What stands on and beside the road: sprites, set upright in the world."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import size_of
from lanseg.scenes.varied import sprites
from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance
from lanseg.scenes.varied.road import Road
from lanseg.scenes.varied.shapes import STATIONS, bars

Spot = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    pixels: np.ndarray
    """RGBA, with the colours multiplied by alpha."""
    start: Spot
    end: Spot
    height: float

    def draw(self, camera: Camera, image: np.ndarray, mask: np.ndarray) -> None:
        """It hides the paint behind it, in the mask too."""
        top = self.height
        corners = camera.project([(*self.start, top), (*self.end, top), (*self.end, 0), (*self.start, 0)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        (left, top), (right, bottom) = np.clip([low, high + 1], 0, camera.size).astype(int).tolist()
        if right - left < 2 or bottom - top < 2 or abs(corners[0, 0] - corners[1, 0]) < 1:
            return
        pixels = self.pixels
        while min(np.divide(size_of(pixels), high - low)) > 1.5:
            pixels = cv2.pyrDown(pixels)
        width, height = size_of(pixels)
        source = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32) - 0.5
        matrix = cv2.getPerspectiveTransform(source, corners - np.array([left + 0.5, top + 0.5], np.float32))
        seen = cv2.warpPerspective(pixels, matrix, (right - left, bottom - top))
        clear, box = 255 - cv2.extractChannel(seen, 3), np.s_[top:bottom, left:right]
        behind = cv2.multiply(image[box], cv2.cvtColor(clear, cv2.COLOR_GRAY2RGB), scale=1 / 255)
        image[box] = cv2.add(behind, cv2.cvtColor(seen, cv2.COLOR_RGBA2RGB))
        mask[box] &= clear > 127


def cut_scenery(photos: Sequence[np.ndarray], size: Size, chance: Chance) -> np.ndarray:
    """A piece of one of the photographs, or blotches if there is none."""
    if not photos:
        blotches = chance.clouds((24, 12), size)[..., None] * 35 + np.array(chance.color(50, 160), np.float32)
        return cv2.convertScaleAbs(blotches)
    photo = photos[chance.count(0, len(photos) - 1)]
    width, height = (
        max(round(min(have, want) * chance.between(0.6, 1)), 1) for have, want in zip(size_of(photo), size, strict=True)
    )
    left, top = chance.count(0, photo.shape[1] - width), chance.count(0, photo.shape[0] - height)
    piece = cv2.resize(photo[top : top + height, left : left + width], size)
    return cv2.flip(piece, 1) if chance.of(0.5) else piece


class Things:
    """`panels` are in the order to draw them in. `footprints` are the polygons of ground under vehicles."""

    def __init__(self, road: Road, photos: Sequence[np.ndarray], chance: Chance) -> None:
        self._road, self._photos, self._chance = road, photos, chance
        self.footprints: list[np.ndarray] = []
        self.panels: list[Panel] = []
        self._loose: list[list[Panel]] = []
        for side, edge, verge in zip((-1, 1), road.edges, road.verges, strict=True):
            if chance.of(0.8 if road.kind == "street" else 0.5):
                self._frontage(edge + side * verge)
            if chance.of(0.7 if road.kind == "highway" else 0.25):
                self._barrier(edge + side * chance.between(0.1, 0.6))
            self._roadside(edge, side, verge)
        for _ in range(chance.pick(0, 1, 2, 3, 5)):
            self._traffic()
        for panels in sorted(self._loose, key=lambda panels: -panels[-1].start[1]):
            self.panels += panels

    def _finish(self, sprite: sprites.Sprite, strength: float) -> np.ndarray:
        return sprite.weathered(cut_scenery(self._photos, sprite.size, self._chance), self._chance.between(0, strength))

    def _frontage(self, line: np.ndarray) -> None:
        chance = self._chance
        built = chance.pick(0.5, 1) if self._road.has_kerbs else 0.1
        path = _path(line, np.geomspace(90, 2.5, 7))
        for far, near in itertools.pairwise(path):
            if chance.of(built):
                pixels = self._finish(sprites.facade(chance), 1)
            else:
                pixels = cv2.cvtColor(cut_scenery(self._photos, (200, 128), chance), cv2.COLOR_RGB2RGBA)
            self.panels.append(Panel(pixels, near, far, chance.between(2.5, 4) + far[1] / 12))

    def _barrier(self, line: np.ndarray) -> None:
        chance = self._chance
        pixels, height = self._finish(sprites.barrier(chance), 0.5), chance.between(0.55, 1.15)
        path = _path(line, np.array([70, 40, 26, 18, 13, 9.5, 6.5, 4, 2]) * chance.between(0.85, 1.2))
        self.panels += [Panel(pixels, near, far, height) for far, near in itertools.pairwise(path)]

    def _roadside(self, edge: np.ndarray, side: int, verge: float) -> None:
        chance, busy = self._chance, self._road.has_kerbs
        for _ in range(chance.count(0, 7 if busy else 2)):
            across, ahead = _path(edge + side * chance.between(0.2, verge), [chance.log_between(4, 35)])[0]
            sprite, width, height = chance.pick(
                (sprites.post, chance.between(0.07, 0.25), chance.pick(0.9, 1.1, 3, 5)),
                (sprites.post, chance.between(0.07, 0.4), chance.between(0.6, 1.2)),
                (sprites.person, 0.85, 1.75),
                (sprites.tangle, chance.between(1, 2.5), 1.1),
                (sprites.facade, chance.between(0.4, 1.5), chance.between(0.6, 2)),
            )
            self._stand(sprite(chance), (across, ahead), width, height)
        if busy and chance.of(0.3):  # Parked cars.
            inset, angle = chance.between(-0.9, 1), chance.pick(0, 0, 0, side * 1.4)
            for ahead in chance.between(2.5, 12) + np.arange(chance.count(1, 5)) * (2.6 if angle else 5.5):
                self._vehicle(_path(edge + side * inset, [ahead])[0], angle)

    def _traffic(self) -> None:
        chance, road = self._chance, self._road
        lane = chance.count(1, len(road.lines) - 1)
        across = (road.lines[lane - 1] + road.lines[lane]) / 2 + chance.around(0, 0.3)
        ahead = chance.log_between(6.5 if abs(across) < 1.5 else 2.5, 60)
        if road.has_kerbs and chance.of(0.25):
            self._stand(sprites.person(chance), road.spot(chance, 4, 25), 0.85, 1.75)
        else:
            self._vehicle((across, ahead), chance.around(0, 0.9 if road.kind == "square" else 0.03))

    def _stand(self, sprite: sprites.Sprite, at: Spot, width: float, height: float) -> None:
        ends = (at[0] - width / 2, at[1]), (at[0] + width / 2, at[1])
        self._loose.append([Panel(self._finish(sprite, 0.7), *ends, height)])

    def _vehicle(self, at: Spot, angle: float) -> None:
        chance = self._chance
        body = chance.pick(chance.color(), chance.color(10, 80), chance.tinted(chance.between(150, 255)))
        width, length, height, waist = chance.pick(*[(1.75, 4.2, 1.45, 0.62)] * 4, (1.9, 5, 2, 0.6), (2.4, 8, 3, 0.85))
        footprint = bars(at, np.add(at, (length * np.sin(angle), length * np.cos(angle))), width)[0]
        if footprint[:, 1].min() < 1.5:
            return
        self.footprints.append(footprint)
        near_left, far_left, far_right, near_right = (tuple(corner) for corner in footprint.tolist())
        flank = (near_left, far_left) if at[0] / at[1] > np.tan(angle) else (near_right, far_right)
        side = Panel(self._finish(sprites.vehicle_side(body, waist, chance), 0.9), flank[0], flank[1], height)
        end = Panel(self._finish(sprites.vehicle_end(body, waist, chance), 0.9), near_left, near_right, height)
        self._loose.append([side, end])


def _path(line: np.ndarray, distances: Sequence[float] | np.ndarray) -> list[Spot]:
    return list(zip(np.interp(distances, STATIONS, line).tolist(), map(float, distances), strict=True))
