"""The sky, and what stands on and beside the road: sprites, set upright in the world."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import size_of
from lanseg.scenes import sprites
from lanseg.scenes.camera import STATIONS, Camera, bars
from lanseg.scenes.rng import Rng, shade
from lanseg.scenes.road import Road

Spot = tuple[float, float]
_VEHICLES = {(1.78, 4.4, 1.45): 10, (1.9, 4.7, 1.75): 5, (1.9, 5, 2.1): 1.5, (2.5, 11, 3.3): 1.7}
"""Width, length and height."""


@dataclass(frozen=True)
class Panel:
    pixels: np.ndarray
    """RGBA, with the colours multiplied by alpha."""
    start: Spot
    end: Spot
    height: float
    bottom: float = 0.0

    def draw(self, camera: Camera, image: np.ndarray, in_view: np.ndarray) -> None:
        """Draw it on `image`, and set `in_view` to 0 where it hides the ground."""
        top, foot = self.height, self.bottom
        corners = camera.project([(*self.start, top), (*self.end, top), (*self.end, foot), (*self.start, foot)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        (left, top), (right, bottom) = np.clip([low, high + 1], 0, camera.size).astype(int).tolist()
        if right - left < 2 or bottom - top < 2 or abs(corners[0, 0] - corners[1, 0]) < 1:
            return
        pixels = self.pixels
        while min(np.divide(size_of(pixels), high - low)) > 1.5:
            pixels = cv2.pyrDown(pixels)
        width, height = size_of(pixels)
        source = np.array([(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)], np.float32)
        matrix = cv2.getPerspectiveTransform(source, corners - np.array([left + 0.5, top + 0.5], np.float32))
        seen = cv2.warpPerspective(pixels, matrix, (right - left, bottom - top))
        clear, box = 255 - cv2.extractChannel(seen, 3), np.s_[top:bottom, left:right]
        behind = cv2.multiply(image[box], cv2.cvtColor(clear, cv2.COLOR_GRAY2RGB), scale=1 / 255)
        image[box] = cv2.add(behind, cv2.cvtColor(seen, cv2.COLOR_RGBA2RGB))
        in_view[box] *= clear > 127


def cut_scenery(photos: Sequence[np.ndarray], size: Size, rng: Rng) -> np.ndarray:
    """A piece of one of the photographs, or blotches if there is none."""
    if not photos:
        blotches = (
            np.sum([rng.clouds((cells, cells // 2), size) for cells in (12, 40, 90)], axis=0)[..., None] * 0.16 + 1
        )
        return cv2.convertScaleAbs(blotches * np.array(rng.choice((75, 100, 50), rng.color(50, 160)), np.float32))
    photo = photos[rng.integer(0, len(photos) - 1)]
    width, height = (
        max(round(min(have, want) * rng.uniform(0.6, 1)), 1) for have, want in zip(size_of(photo), size, strict=True)
    )
    left, top = rng.integer(0, photo.shape[1] - width), rng.integer(0, photo.shape[0] - height)
    piece = cv2.resize(photo[top : top + height, left : left + width], size)
    return cv2.flip(piece, 1) if rng.chance(0.5) else piece


def render_sky(camera: Camera, photos: Sequence[np.ndarray], is_sunny: bool, rng: Rng) -> np.ndarray:
    """A whole frame, of which the ground will cover the lower part."""
    size, horizon = camera.size, max(camera.top + 2, 2)
    image = np.zeros((size[1], size[0], 3), np.uint8)
    if photos and rng.chance(0.45):
        sky = cv2.resize(photos[rng.integer(0, len(photos) - 1)], (size[0], horizon), interpolation=cv2.INTER_AREA)
        sky = cv2.flip(sky, 1) if rng.chance(0.5) else sky
    else:
        haze = np.array(rng.grey(rng.uniform(130, 255), 0.05))
        zenith = np.array((70, 130, 215)) * rng.uniform(0.7, 1.2) if is_sunny else haze * rng.uniform(0.6, 1)
        down = np.linspace(0, 1, 40)[:, None, None] ** 1.6
        billows = sum(rng.clouds((5 * scale, 4 * scale), (120, 40)) / scale for scale in (1, 2, 4, 8))
        cloud = np.clip((billows - rng.uniform(0, 2.5)) / 1.5, 0, 0.9)[..., None]
        sky = (zenith * (1 - down) + haze * down) * (1 - cloud) + rng.uniform(110, 255) * cloud
        sky = cv2.resize(cv2.convertScaleAbs(sky), (size[0], horizon))
        # Hills and woods on the horizon.
        ridge = 1 + 0.5 * rng.clouds((7, 1), (size[0], 1)) + 0.12 * rng.clouds((90, 1), (size[0], 1))
        is_land = np.arange(horizon, 0, -1)[:, None] < ridge * size[1] * rng.log_uniform(0.015, 0.15)
        land = cv2.addWeighted(cut_scenery(photos, size_of(sky), rng), clear := rng.uniform(0.4, 1), sky, 1 - clear, 0)
        cv2.copyTo(land, is_land.view(np.uint8), sky)
    image[:horizon] = sky[: size[1]]
    return image


class Objects:
    """A scene's upright objects. `panels` are in drawing order, and `vehicles` are the vehicles' footprints."""

    def __init__(self, camera: Camera, road: Road, traffic: Sequence[Spot], photos: Sequence[np.ndarray], rng: Rng):
        self._camera, self._road, self._photos = camera, road, photos
        self.vehicles: list[np.ndarray] = []
        self.panels: list[Panel] = []
        self._unsorted: list[list[Panel]] = []
        self._skyline(rng.fork())
        walls = []
        for side, edge, verge in zip((-1, 1), road.edges, road.verges, strict=True):
            is_median = side < 0 and road.is_divided
            if rng.chance(0.75 if road.has_kerbs else 0.45):
                self._frontage(edge + side * (verge + 12 * is_median), rng.fork())
            if rng.chance(0.15):
                self._overhead(edge + side * rng.uniform(-2, 8), rng.fork())
            self._roadside(edge, side, verge, rng.fork())
            if is_median or rng.chance(0.7 if road.kind == "highway" else 0.35):
                walls.append(edge + side * rng.uniform(0.05, 0.6))
        self._append_far_to_near()
        for line in walls:
            self._barrier(line, rng.fork())
        if rng.chance(0.1):
            self._bridge(rng.fork())
        for at in traffic:
            self._vehicle(at, rng.normal(0, 0.02), rng.fork())
        if road.has_kerbs and rng.chance(0.25):
            for _ in range(rng.integer(1, 3)):
                self._place(sprites.person(rng), road.spot(rng, 6, 30), 0.85, 1.75, rng)
        if road.junction and road.junction[0] > -2:
            for _ in range(rng.integer(0, 2)):
                self._vehicle((rng.normal(0, 7), road.junction[0] + rng.uniform(8, 14)), rng.normal(1.5, 0.4), rng)
        self._append_far_to_near()

    def _append_far_to_near(self) -> None:
        self._unsorted.sort(key=lambda panels: -np.hypot(2 * panels[-1].start[0], panels[-1].start[1]))
        for panels in self._unsorted:
            self.panels += panels
        self._unsorted = []

    def _weathered(self, sprite: sprites.Sprite, strength: float, rng: Rng) -> np.ndarray:
        return sprite.weathered(cut_scenery(self._photos, sprite.size, rng), rng.uniform(0, strength))

    def _skyline(self, rng: Rng) -> None:
        for _ in range(rng.choice(0, 0, 3, 9)):
            across, ahead = rng.choice(-1, 1) * rng.uniform(12, 130), min(rng.uniform(70, 140), self._camera.far)
            ends = (across, ahead), (across + np.sign(across) * rng.uniform(8, 30), ahead)
            self.panels.append(Panel(sprites.tower(rng).pixels, *ends, rng.log_uniform(8, 60)))

    def _frontage(self, line: np.ndarray, rng: Rng) -> None:
        built, height = rng.choice(0.4, 1) if self._road.has_kerbs else 0.08, rng.log_uniform(2, 12)
        for far, near in itertools.pairwise(_path(line, np.geomspace(min(100, self._camera.far), 2.5, 8))):
            if rng.chance(built):
                pixels = self._weathered(rng.choice(sprites.facade, sprites.facade, sprites.tower)(rng), 1, rng)
            else:
                pixels = cv2.cvtColor(cut_scenery(self._photos, (200, 128), rng), cv2.COLOR_RGB2RGBA)
                pixels[np.arange(128)[:, None] < 22 + 14 * rng.clouds((14, 1), (200, 1))] = 0
            self.panels.append(Panel(pixels, near, far, height * rng.uniform(0.7, 1.3)))

    def _overhead(self, line: np.ndarray, rng: Rng) -> None:
        """Wires, or a viaduct. They meet at the vanishing point, but above it."""
        pixels, bottom = self._weathered(sprites.barrier(rng), 0.5, rng), rng.uniform(4, 9)
        depth, count = rng.choice((0.04, 4), (rng.uniform(1, 4), 1))
        for index in range(count):
            path = _path(line + index * 0.6, np.geomspace(self._camera.far, 3, 7))
            self.panels += [Panel(pixels, near, far, bottom + depth, bottom) for far, near in itertools.pairwise(path)]

    def _bridge(self, rng: Rng) -> None:
        ahead = self._camera.distance_to(rng.log_uniform(10, 70), 400)
        pixels = self._weathered(sprites.barrier(rng), 0.5, rng)
        self._unsorted.append([Panel(pixels, (-50, ahead), (50, ahead + rng.normal(0, 3)), rng.uniform(6.5, 9), 5)])

    def _barrier(self, line: np.ndarray, rng: Rng) -> None:
        pixels, height = self._weathered(sprites.barrier(rng), 0.5, rng), rng.uniform(0.55, 1.2)
        if rng.chance(0.12):  # A hedge.
            pixels = cv2.cvtColor(cut_scenery(self._photos, (160, 48), rng), cv2.COLOR_RGB2RGBA)
        elif rng.chance(0.12):  # A noise barrier, or a tunnel's wall.
            height = rng.uniform(2, 6)
        distances = np.array([110, 70, 50, 36, 26, 18, 13, 9.5, 6.5, 4, 2, 0.9]) * rng.uniform(0.85, 1.2)
        for far, near in itertools.pairwise(_path(line, distances[distances < self._camera.far])):
            if abs(far[0] - near[0]) < 6:  # It does not cross a junction.
                self.panels.append(Panel(pixels, near, far, height))

    def _roadside(self, edge: np.ndarray, side: int, verge: float, rng: Rng) -> None:
        busy = self._road.has_kerbs
        if rng.chance(0.45):  # A row of trees or lamp posts.
            sprite, width, height = rng.choice((sprites.tree(rng), 5, 8.0), (sprites.post(rng), 0.18, 9.0))
            aside, scale, pitch = rng.uniform(0.8, 4), rng.uniform(0.6, 1.4), rng.uniform(6, 25)
            first = self._camera.distance_to(rng.uniform(3, 9), pitch)
            for at in _path(edge + side * aside, np.arange(first, 80, pitch)):
                self._place(sprite, at, width * scale, height * scale, rng.fork())
        for _ in range(rng.integer(0, 7 if busy else 3)):
            at = _path(edge + side * rng.uniform(0.5, verge), [self._camera.distance_to(rng.log_uniform(4, 45))])[0]
            draw, width, height = rng.choice(
                (sprites.post, rng.uniform(0.07, 0.25), rng.choice(0.9, 1.1, 3, 5)),
                (sprites.sign, *rng.choice((1, 2.8), (3.5, 7))),
                (sprites.person, 0.85, 1.75),
                (sprites.tangle, rng.uniform(1, 2.5), 1.1),
                (sprites.facade, rng.uniform(0.4, 1.5), rng.uniform(0.6, 2)),
            )
            self._place(draw(rng), at, width, height, rng)
        if busy and rng.chance(0.25):  # Parked cars.
            inset, angle = rng.uniform(-0.7, 1), rng.choice(0, 0, 0, side * 1.4)
            for ahead in rng.uniform(2.5, 12) + np.arange(rng.integer(1, 5)) * (2.6 if angle else 5.5):
                self._vehicle(_path(edge + side * inset, [ahead])[0], angle, rng.fork())

    def _place(self, sprite: sprites.Sprite, at: Spot, width: float, height: float, rng: Rng) -> None:
        pixels, ends = self._weathered(sprite, 0.7, rng), ((at[0] - width / 2, at[1]), (at[0] + width / 2, at[1]))
        if 2 < at[1] < self._camera.far:
            self._unsorted.append([Panel(pixels, *ends, height)])

    def _vehicle(self, at: Spot, angle: float, rng: Rng) -> None:
        body = rng.choice(rng.color(), rng.color(10, 80), rng.grey(rng.uniform(150, 255)))
        width, length, height = rng.weighted(_VEHICLES)
        footprint = bars(at, np.add(at, (length * np.sin(angle), length * np.cos(angle))), width)[0]
        if footprint[:, 1].max() < 2 or at[1] > self._camera.far:
            return
        footprint[:, 1] = footprint[:, 1].clip(1)
        self.vehicles.append(footprint)
        near_left, far_left, far_right, near_right = (tuple(corner) for corner in footprint.tolist())
        columns = self._camera.project(footprint)[:, 0]
        flank = (near_left, far_left) if columns[1] < columns[0] else (near_right, far_right)
        if height > 3:
            side, end = (sprites.lorry(body, is_side, rng) for is_side in (True, False))
        else:
            side, end = sprites.vehicle_side(shade(body, 0.9), rng), sprites.vehicle_end(body, rng)
        self._unsorted.append(
            [
                Panel(self._weathered(side, 0.9, rng), flank[0], flank[1], height),
                Panel(self._weathered(end, 0.9, rng), near_left, near_right, height),
            ]
        )


def choose_traffic(camera: Camera, road: Road, rng: Rng) -> list[Spot]:
    """The position of each vehicle's near end. The density ranges from an empty road to a jam."""
    spacing, traffic = rng.weighted({1000: 2.5, 150: 3.5, 50: 2.5, 14: 0.8}), []
    for centre in road.centres:
        ahead = 6.0 if abs(centre - camera.offset) < 2.3 else -2.0
        while (ahead := ahead + spacing * rng.uniform(0, 1) * rng.uniform(0, 2)) < 80:
            traffic.append((centre + rng.normal(0, 0.3), ahead))
            ahead += 7
    return sorted(traffic, key=lambda spot: spot[1])[:12]


def _path(line: np.ndarray, distances: Sequence[float] | np.ndarray) -> list[Spot]:
    return list(zip(np.interp(distances, STATIONS, line).tolist(), map(float, distances), strict=True))
