"""Shadows, rain and night, and the effects of a cheap camera behind a windscreen."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import size_of, warp
from lanseg.scenes.camera import Camera, band, bars, dashes
from lanseg.scenes.rng import Color, Rng, shade
from lanseg.scenes.road import Road
from lanseg.scenes.surface import ASPHALT

_LAMPS = ((1, 1, 1), (1.2, 0.9, 0.45), (1.1, 1, 0.35), (1.1, 1, 0.7), (0.9, 1, 1.1), (1.25, 0.8, 0.5))


def light_ground(
    ground: np.ndarray,
    camera: Camera,
    road: Road,
    vehicles: Sequence[np.ndarray],
    textures: Sequence[np.ndarray],
    is_sunny: bool,
    rng: Rng,
) -> np.ndarray:
    """The ground with stains and shadows, over both asphalt and paint. `textures` are as in `Photos.asphalt`."""
    (across, distance), size = camera.ground, camera.ground_size
    ahead, fading = distance + camera.travelled, np.minimum(10 / distance, 1)
    if textures and rng.chance(0.6):
        texture = rng.noise(across * rng.uniform(25, 50), ahead * rng.uniform(5, 20), rng.choice(*textures))
        gain = 1 + (texture - 1) * (np.sqrt(fading) * rng.uniform(0.5, 1.3))
    else:
        scale = rng.log_uniform(8, 50)
        gain = 1 + rng.noise(across * scale, ahead * (scale / 2)) * (fading * rng.log_uniform(0.01, 0.08))
    gain += rng.noise(across * rng.log_uniform(4, 30), ahead * rng.log_uniform(0.03, 1)) * (
        np.sqrt(fading) * rng.log_uniform(0.01, 0.08)
    )
    # Tyres polish two tracks in each lane, and oil drips between them.
    lane = np.arange(-20, 20, 0.05) - np.array(road.centres)[:, None]
    wheels, oil = np.exp(-(((np.abs(lane) - 0.85) / 0.3) ** 2)), np.exp(-((lane / 0.35) ** 2))
    profile = (wheels * rng.normal(0, 0.06) - oil * rng.choice(0, rng.uniform(0, 0.2))).sum(axis=0)
    gain += profile.astype(np.float32)[((across + 20) * 20).clip(0, len(profile) - 1).astype(np.int16)]
    gain += rng.grain(size) * (camera.near / distance * rng.log_uniform(0.005, 0.07))
    gain *= 1 + rng.clouds((4, 3), size) * rng.uniform(0.02, 0.14)
    under, darkness = np.ones(size[::-1], np.float32), rng.uniform(0.15, 0.45)
    sun = np.array([rng.normal(0, 1), rng.normal(0, 1)]) * is_sunny
    for footprint in vehicles:
        camera.fill(under, cv2.convexHull(np.vstack([footprint, footprint + sun]).astype(np.float32))[:, 0], darkness)
    gain *= cv2.blur(under, (rng.integer(3, 9), rng.integer(1, 3)))
    if not is_sunny or rng.chance(0.25):
        return _multiply(ground, [gain] * 3)
    shadow, depth = _shadows(camera, road, rng), rng.uniform(0.25, 0.78)
    gain *= 1 + depth * rng.uniform(0, 0.7)
    blue = rng.uniform(0, 0.14)  # Only the sky lights a shadow.
    return _multiply(ground, [gain * (1 - shadow * (depth * tint)) for tint in (1 + blue / 2, 1, 1 - blue)])


def _shadows(camera: Camera, road: Road, rng: Rng) -> np.ndarray:
    """A shadow map, 0 in the sun and 1 in the shade. The strips of sun between shadows look much like paint."""
    across, ahead = camera.ground[0], camera.ground[1] + camera.travelled
    shadow, angle = np.zeros(camera.ground_size[::-1], np.float32), rng.uniform(-1.7, 1.7)
    if rng.chance(0.5):
        # A low sun draws the gaps between leaves out into streaks.
        scale, turn = rng.log_uniform(3, 20), rng.choice(0, angle)
        cos, sin = math.cos(turn) * scale, math.sin(turn) * scale
        leaves = rng.noise(across * cos - ahead * sin, (across * sin + ahead * cos) * rng.log_uniform(0.15, 1))
        leaves += (across * rng.normal(0, 0.4)).clip(-3, 3)
        shadow = np.clip(leaves * rng.uniform(1, 4) + rng.uniform(-3, 2), 0, 1)
    if rng.chance(0.3):
        camera.fill(shadow, band(road.spot(rng, 1, 2)[0], rng.choice(-60, 60), far=rng.log_uniform(8, 150)), 1)
    if rng.chance(0.3):  # The shadow of a barrier or a guard rail.
        side = rng.choice(-1, 1)
        outer = road.edges[side > 0] - side * rng.choice(0, rng.uniform(0, 1))
        camera.fill(shadow, band(outer, outer - side * rng.uniform(0.3, 1.5)), 1)
    for _ in range(rng.choice(0, 0, 1, 3, 5)):
        lateral, distance = road.spot(rng, camera.near, 30)
        start = np.array([lateral, camera.distance_to(distance)])
        step = np.array([np.sin(angle), np.cos(angle)]) * rng.uniform(1, 8)
        if rng.chance(0.12):
            camera.fill(shadow, dashes(np.array([start * (1, 0.3), start * (1, 2)]), 2, 0.08, rng.uniform(0.1, 0.4)), 1)
        else:
            camera.fill(shadow, bars(start - step, start + step, rng.log_uniform(0.1, 6)), 1)
    return cv2.GaussianBlur(shadow, (0, 0), (soft := rng.log_uniform(0.6, 3)), sigmaY=soft / 2)


def _multiply(image: np.ndarray, gains: Sequence[np.ndarray]) -> np.ndarray:
    return cv2.multiply(image, cv2.merge(list(gains)), dtype=cv2.CV_8U)


def make_wet(image: np.ndarray, camera: Camera, rng: Rng) -> None:
    """Add a wet road's reflections: vertical smears, strongest in puddles and tyre tracks."""
    (across, ahead), ground = camera.ground, image[camera.top :]
    above = cv2.resize(image[camera.top :: -1], (rng.integer(20, 90), 5), interpolation=cv2.INTER_AREA)
    smears = cv2.convertScaleAbs(cv2.resize(above, camera.ground_size), alpha=rng.uniform(0.6, 1.2))
    puddles = rng.noise(across * rng.uniform(6, 16), (ahead + camera.travelled) * rng.log_uniform(0.3, 8))
    gloss = np.clip(puddles * rng.uniform(0.02, 0.15) + rng.uniform(0.1, 0.4), 0, 0.6)
    ground[:] = cv2.blendLinear(smears, ground, gloss, 1 - gloss)


def make_night(image: np.ndarray, camera: Camera, vehicles: Sequence[np.ndarray], is_wet: bool, rng: Rng) -> np.ndarray:
    """The image at night: headlights, pools of street light, and lamps that glare and reflect off the road."""
    (across, ahead), (width, height), top = camera.ground, camera.size, camera.top
    beam = ((across - camera.offset) / (1 + ahead * rng.uniform(0.1, 0.4))) ** 2
    beam += ((ahead - rng.uniform(5, 11)) / rng.uniform(6, 25)) ** 2
    street, lamp = rng.choice(rng.uniform(0.12, 0.3), rng.uniform(0.3, 0.9), rng.uniform(0.5, 1)), rng.choice(*_LAMPS)
    pools = np.exp(rng.clouds((5, 6), camera.size) * 0.35) * street
    pools[:top] *= np.linspace(rng.uniform(0.1, 0.5), 1, top, dtype=np.float32)[:, None] ** 3
    headlights = np.zeros_like(pools)
    headlights[top:] = rng.uniform(0.3 if street < 0.3 else 0, 1.2) / (1 + beam * beam)
    image = _multiply(image, [pools * tint + headlights for tint in lamp])

    lights: list[tuple[np.ndarray, Color, float]] = []
    for _ in range(rng.integer(2, 25)):
        at = np.array([rng.uniform(0, width), top - abs(rng.normal(0, height / 12))])
        lights.append((at, rng.choice((255, 255, 255), (255, 215, 130), rng.color(200, 255)), rng.log_uniform(0.5, 3)))
    for side in (-1, 1):  # A row of street lamps points at the vanishing point.
        lateral, up = side * rng.uniform(3, 12), rng.uniform(6, 11)
        for distance in np.arange(rng.uniform(8, 30), 140, rng.uniform(15, 35)) if rng.chance(0.6) else ():
            lights.append((camera.project((lateral, distance, up)), shade(lamp, 300), 1 + 70 / distance))
    for footprint in vehicles:
        color = rng.choice((255, 40, 30), (255, 40, 30), (255, 255, 240))
        corners = footprint[[0, 3]] * 0.8 + footprint[[3, 0]] * 0.2
        lights += [(camera.project((*corner, 0.85)), color, 0.7 + 25 / max(corner[1], 5)) for corner in corners]
    image = _add_lamps(image, lights, top, rng.uniform(0.5, 1) if is_wet else rng.uniform(0, 0.35), rng)
    return _zoom_blur(image, camera, rng.uniform(0.01, 0.06)) if rng.chance(0.5) else image


def _zoom_blur(image: np.ndarray, camera: Camera, zoom: float) -> np.ndarray:
    """The motion blur of a long exposure. It runs away from the vanishing point, as lanes do."""
    for step in (zoom / 2, zoom / 4):
        matrix = cv2.getRotationMatrix2D(camera.centre, 0, 1 + step)
        image = cv2.addWeighted(image, 0.5, cv2.warpAffine(image, matrix, camera.size), 0.5, 0)
    return image


def _add_lamps(
    image: np.ndarray, lights: list[tuple[np.ndarray, Color, float]], top: int, gloss: float, rng: Rng
) -> np.ndarray:
    width, height = size_of(image)
    glow, scale = np.zeros((height // 4 + 1, width // 4 + 1, 3), np.uint8), width / 640
    mirrored = glow.copy()
    for at, color, radius in lights:
        (x, y), radius = at.clip(-1e4, 1e4).astype(int).tolist(), max(round(radius * scale), 1)
        cv2.circle(image, (x, y), radius, [min(channel + 60, 255) for channel in color], cv2.FILLED, cv2.LINE_AA)
        cv2.circle(glow, (x // 4, y // 4), radius, shade(color, 0.55), cv2.FILLED)
        start = max(y, top) + 4
        foot = x // 4, (start + round((height - top) * rng.uniform(0.1, 0.9))) // 4
        cv2.line(mirrored, (x // 4, start // 4), foot, shade(color, gloss * rng.uniform(0.1, 0.7)), 1 + radius // 2)
    glow = cv2.add(cv2.GaussianBlur(glow, (0, 0), rng.uniform(1, 3)), cv2.GaussianBlur(mirrored, (0, 0), 1, sigmaY=2.5))
    return cv2.add(image, cv2.resize(glow, (width, height)))


# The camera


def add_bonnet(image: np.ndarray, top: float, is_dark: bool, rng: Rng) -> np.ndarray:
    """Draw a bonnet that reflects the sky, and a dashboard. Returns the mask of the pixels that they cover."""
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
    """Roll, barrel distortion and black borders. It applies to both images and points."""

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

    def warp_image(self, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        step, (width, height) = 8, self._size
        columns, rows = (np.arange(-step, side + 2 * step, step) + step / 2 for side in self._size)
        coarse = (self._source(np.stack(np.meshgrid(columns, rows), axis=-1)) - 0.5).astype(np.float32)
        source = cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]
        return cv2.remap(image, source, None, interpolation)

    def warp_points(self, points: np.ndarray) -> np.ndarray:
        """Where `warp_image` moves these points, which must be inside the image."""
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
    """Apply exposure, white balance, flare, focus, sharpening and noise. Lit asphalt gets the grey level `road`."""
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
