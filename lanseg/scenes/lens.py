"""What a cheap camera behind a windscreen makes of a scene."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import size_of, warp
from lanseg.scenes.rng import Rng, shade
from lanseg.scenes.surface import ASPHALT


def add_bonnet(image: np.ndarray, top: float, is_dark: bool, rng: Rng) -> np.ndarray:
    """A bonnet that mirrors the sky, and a dashboard with its vents and wipers. Returns the pixels that they cover."""
    width, height = size_of(image)
    across, depth = np.linspace(0, 1, 24), height - top
    edge = top + rng.log_uniform(0.03, 0.7) * height * (across - rng.normal(0.5, 0.07)) ** 2

    def curve(down: float, first: int = 0, last: int = 24) -> np.ndarray:
        return np.column_stack([across * width, edge + down * depth])[first:last].astype(np.int32)

    def below(down: float) -> list[np.ndarray]:
        return [np.vstack([curve(down), [(width, 3 * height), (0, 3 * height)]]).astype(np.int32)]

    light, body = 0.3 if is_dark else 1, rng.color(5, rng.choice(50, 90, 200))
    squeeze = rng.uniform(1, 4)
    mirrored = warp(
        image, np.array([[1, 0, 0], [0, -1 / squeeze, top * (1 + 1 / squeeze)], [0, 0, 1]]), (width, height)
    )
    mirrored = cv2.convertScaleAbs(cv2.blur(mirrored, (rng.integer(1, 25), 2)), alpha=rng.uniform(0.05, 0.6))
    bonnet = cv2.add(mirrored, (*shade(body, light), 0))
    if rng.chance(0.7):
        cv2.fillPoly(bonnet, below(rng.choice(0, rng.uniform(0.1, 0.8))), rng.grey(rng.log_uniform(8, 110) * light))
    for _ in range(rng.integer(1, 8)):
        piece = curve(rng.uniform(0, 1), rng.choice(0, rng.integer(0, 10)), rng.choice(24, rng.integer(13, 24)))
        piece[:, 1] += np.linspace(0, rng.choice(0, 0, rng.normal(0, depth / 5)), len(piece)).astype(np.int32)
        color = rng.grey(rng.log_uniform(5, 200) * light)
        cv2.polylines(bonnet, [piece], False, color, max(round(rng.log_uniform(1, 7) * width / 640), 1), cv2.LINE_AA)
    bonnet = cv2.blur(bonnet, (rng.integer(1, 4),) * 2)
    bonnet = cv2.multiply(bonnet, cv2.merge([1 + 0.2 * rng.clouds((6, 8), (width, height))] * 3), dtype=cv2.CV_8U)
    covered = np.zeros((height, width), np.uint8)
    cv2.fillPoly(covered, below(0), 1)
    cv2.copyTo(bonnet, covered, image)
    if rng.chance(0.25):  # The windscreen mirrors the dashboard over the road.
        ghost = warp(bonnet * covered[..., None], np.array([[1, 0, 0], [0, -1, 2 * top], [0, 0, 1]]), (width, height))
        cv2.addWeighted(image, 1, cv2.blur(ghost, (7, 3)), rng.uniform(0.05, 0.35), 0, dst=image)
    return covered


class Lens:
    """Roll, barrel distortion and black borders. It moves pictures and points alike."""

    def __init__(self, size: Size, rng: Rng) -> None:
        self._size, self._roll = size, rng.normal(0, rng.choice(0.008, 0.02, 0.05))
        self._barrel = rng.choice(0, 0, rng.uniform(0, 0.1), rng.uniform(0, 0.25))
        self._scale = np.ones(2)
        if rng.chance(0.07):
            self._scale[rng.integer(0, 1)] = rng.uniform(1.08, 1.45)
        self._has_borders = self._scale.max() > 1 or rng.chance(0.12)

    def _source(self, points: np.ndarray) -> np.ndarray:
        half, cos, sin = np.divide(self._size, 2), np.cos(self._roll), np.sin(self._roll)
        centred = (points - half) * self._scale @ np.array([[cos, -sin], [sin, cos]])
        radius = (centred**2).sum(axis=-1, keepdims=True) / half[0] ** 2
        zoom = 1 if self._has_borders else (1 + 1.3 * self._barrel) * (1 + 1.8 * abs(self._roll))
        return half + centred * (1 + self._barrel * np.minimum(radius, 3)) / zoom

    def picture(self, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        step, (width, height) = 8, self._size
        columns, rows = (np.arange(-step, side + 2 * step, step) + step / 2 for side in self._size)
        coarse = (self._source(np.stack(np.meshgrid(columns, rows), axis=-1)) - 0.5).astype(np.float32)
        source = cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]
        return cv2.remap(image, source, None, interpolation)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Of those that are in the picture before it is moved."""
        moved = points.astype(float)
        for _ in range(30):
            moved += 0.5 * (points - self._source(moved)) / self._scale
        return moved


def add_raindrops(image: np.ndarray, rng: Rng) -> np.ndarray:
    width, height = size_of(image)
    drops = np.zeros((height, width), np.float32)
    for _ in range(rng.integer(5, 120)):
        at, radius = (rng.integer(0, width), rng.integer(0, height)), rng.log_uniform(1, 14) * width / 640
        cv2.circle(drops, at, round(radius), rng.uniform(0.4, 1), cv2.FILLED)
    drops = cv2.blur(drops, (5, 5))
    refracted = cv2.blur(np.roll(image, rng.integer(5, 30), axis=0), (13, 13))
    return cv2.blendLinear(refracted, image, drops, 1 - drops)


def photograph(image: np.ndarray, road: float, is_dark: bool, rng: Rng) -> np.ndarray:
    """Exposure, white balance, flare, focus, sharpening and noise. Lit asphalt gets the grey level `road`."""
    size = width, height = size_of(image)
    saturation = rng.uniform(0.6, 1.35)
    mixing = np.eye(3) * saturation + (1 - saturation) / 3
    image = cv2.transform(image, np.diag(rng.grey(1, 0.05)) @ mixing)
    levels = road * (np.arange(256) / ASPHALT) ** rng.uniform(0.7, 1.3)
    knee = max(road, rng.uniform(110, 200))
    levels = np.where(levels > knee, knee + (255 - knee) * np.tanh((levels - knee) / (270 - knee)), levels)
    image = cv2.LUT(image, levels.astype(np.uint8))
    if rng.chance(0.03):  # The sun smears down a sensor's columns.
        left = rng.integer(0, width - 1)
        streak = image[:, left : left + rng.integer(2, 10)]
        streak[:] = cv2.add(streak, (*rng.grey(rng.uniform(30, 150), 0.1), 0))
    if rng.chance(0.3):  # Mist, flare, or a dirty windscreen.
        veil = np.clip(rng.clouds((rng.integer(2, 6), rng.integer(2, 12)), size) * 0.08 + rng.uniform(0, 0.35), 0, 1)
        mist = cv2.add(np.zeros_like(image), (*rng.grey(road * rng.uniform(0.3 if is_dark else 0.8, 1.6), 0.06), 0))
        image = cv2.blendLinear(mist, image, veil, 1 - veil)
    soft = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.6, 1.4))
    sharpness = rng.uniform(0, 1.1) if is_dark else rng.uniform(0.3, 1.8)
    image = cv2.addWeighted(image, sharpness, soft, 1 - sharpness, 0)
    if rng.chance(0.2):
        at, stamp = (rng.integer(0, width), height - rng.integer(2, 20)), f"{rng.integer(0, 10**8)} 80km/h"
        ink = rng.choice((240, 240, 240), (240, 220, 40))
        cv2.putText(image, stamp, at, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.6) * width / 640, ink)
    grain = cv2.cvtColor(rng.grain(size) * rng.log_uniform(0.3, 4 if is_dark else 2.5), cv2.COLOR_GRAY2RGB)
    return cv2.add(image, grain, dtype=cv2.CV_8U)
