"""Light on the ground, weather, and what a cheap camera behind a windscreen makes of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lanseg.geometry import size_of
from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance, shade
from lanseg.scenes.varied.road import ASPHALT, Road
from lanseg.scenes.varied.shapes import band, bars, dashes


def light_ground(
    image: np.ndarray, camera: Camera, road: Road, footprints: Sequence[np.ndarray], sunny: bool, chance: Chance
) -> np.ndarray:
    """Stains and shadows lie over asphalt and paint alike."""
    (across, ahead), size = camera.ground, camera.size
    fading = np.minimum(10 / ahead, 1)
    scale = chance.log_between(8, 50)
    gain = 1 + chance.noise(across * scale, ahead * (scale / 2)) * (fading * chance.log_between(0.015, 0.1))
    tracks = chance.noise(across * chance.log_between(4, 30), ahead * chance.log_between(0.05, 1))
    gain += tracks * (fading * chance.log_between(0.015, 0.1))
    coarse = chance.between(1, 2.5)
    stones = cv2.resize(chance.grain((round(size[0] / coarse / 1.3), round(size[1] / coarse))), size)
    gain += stones * (camera.near / ahead * chance.log_between(0.01, 0.14))
    gain *= 1 + chance.clouds((4, 3), size) * chance.between(0.02, 0.16)
    under = np.ones(size[::-1], np.float32)
    for footprint in footprints:
        camera.fill(under, footprint, chance.between(0.15, 0.45))
    gain *= cv2.blur(under, (chance.count(3, 15), chance.count(2, 5)))
    if not sunny:
        return _times(image, [gain] * 3)
    shadow, depth = _shadows(camera, road, chance), chance.between(0.25, 0.7)
    gain *= 1 + depth * chance.between(0, 0.8)
    blue = chance.between(0, 0.14)  # Only the sky lights a shadow.
    return _times(image, [gain * (1 - shadow * (depth * tint)) for tint in (1 + blue / 2, 1, 1 - blue)])


def _shadows(camera: Camera, road: Road, chance: Chance) -> np.ndarray:
    """From 0 in the sun to 1. The strips of sun between shadows look much like paint."""
    across, ahead = camera.ground
    shadow, angle = np.zeros(camera.size[::-1], np.float32), chance.between(-1.7, 1.7)
    if chance.of(0.55):
        # A low sun draws the gaps between leaves out into streaks.
        scale, turn = chance.log_between(4, 25), chance.pick(0, angle)
        cos, sin = math.cos(turn) * scale, math.sin(turn) * scale
        leaves = chance.noise(across * cos - ahead * sin, (across * sin + ahead * cos) * chance.log_between(0.15, 1))
        leaves += chance.clouds((4, 3), camera.size)
        shadow = np.clip(leaves * chance.between(1, 4) + chance.between(-2, 3), 0, 1)
    if chance.of(0.35):
        camera.fill(shadow, band(road.spot(chance, 1, 2)[0], chance.pick(-60, 60), far=chance.log_between(8, 150)), 1)
    for _ in range(chance.count(0, 5)):
        start = np.array(road.spot(chance, camera.near, 25))
        step = np.array([np.sin(angle), np.cos(angle)]) * chance.between(1, 6)
        if chance.of(0.12):
            path = np.array([start * (1, 0.3), start * (1, 2)])
            camera.fill(shadow, dashes(path, chance.between(1, 3), 0.08, chance.between(0.1, 0.4), 0), 1)
        else:
            camera.fill(shadow, bars(start - step, start + step, chance.log_between(0.1, 5)), 1)
    return cv2.GaussianBlur(shadow, (0, 0), (soft := chance.log_between(0.6, 3)), sigmaY=soft / 2)


def _times(image: np.ndarray, gains: Sequence[np.ndarray]) -> np.ndarray:
    return cv2.multiply(image, cv2.merge(list(gains)), dtype=cv2.CV_8U)


def wet(image: np.ndarray, camera: Camera, skyline: np.ndarray, chance: Chance) -> np.ndarray:
    """A wet road mirrors what is ahead in upright smears, most of all in its puddles."""
    across, ahead = camera.ground
    smears = cv2.resize(cv2.resize(skyline, (chance.count(15, 70), 3), interpolation=cv2.INTER_AREA), camera.size)
    puddles = chance.noise(across * 12, ahead * chance.log_between(1, 12)) * chance.between(0.03, 0.2)
    share = np.clip(puddles + chance.between(0.1, 0.4), 0, 0.6)
    return cv2.blendLinear(cv2.convertScaleAbs(smears, alpha=chance.between(0.8, 1.6)), image, share, 1 - share)


def night(image: np.ndarray, camera: Camera, chance: Chance) -> np.ndarray:
    """Headlights, pools of street light, and lamps that glare and shine off the road."""
    (across, ahead), (width, height) = camera.ground, camera.size
    beam = ((across - camera.offset) / (1 + ahead * chance.between(0.1, 0.4))) ** 2
    beam += ((ahead - chance.between(4, 9)) / chance.between(5, 20)) ** 2
    pools = np.exp(chance.clouds((5, 4), camera.size) * 0.4) * chance.between(0.12, 0.6)
    headlights = chance.between(0.1, 1.2) / (1 + beam * beam)
    lamp = chance.pick((1, 1, 1), (1.2, 0.9, 0.45), (1.1, 1, 0.3), (0.9, 1, 1.1))
    image = _times(image, [pools * tint + headlights for tint in lamp])
    glow = np.zeros((height // 4, width // 4, 3), np.uint8)
    for _ in range(chance.count(2, 12)):
        x, y = chance.count(0, width), round(camera.centre[1] + chance.around(0, height / 14))
        color = chance.pick((255, 255, 255), (255, 215, 130), (255, 50, 35), chance.color(200, 255))
        cv2.circle(image, (x, y), radius := chance.count(1, 5), color, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(glow, (x // 4, y // 4), radius, shade(color, 0.5), cv2.FILLED)
        if chance.of(0.4):
            foot = x // 4, chance.count(height // 12, height // 4)
            cv2.line(glow, (x // 4, y // 4), foot, shade(color, chance.between(0.1, 0.6)), chance.count(1, 3))
    return cv2.add(image, cv2.resize(cv2.GaussianBlur(glow, (0, 0), chance.between(0.8, 2)), camera.size))


def add_bonnet(image: np.ndarray, mask: np.ndarray, scenery: np.ndarray, chance: Chance) -> None:
    """A bonnet or a dashboard, with its highlights, wipers and time stamp."""
    width, height = size_of(image)
    across = np.linspace(0, 1, 24)
    edge = chance.between(0.62, 0.96) + chance.between(0, 0.8) * (across - chance.between(0.3, 0.7)) ** 2
    edge = np.column_stack([across * width, edge * height]).astype(np.int32)
    gloss, body = chance.between(0.05, 0.6), chance.color(5, chance.pick(70, 200))
    bonnet = cv2.add(cv2.convertScaleAbs(cv2.blur(scenery, (chance.count(1, 25), 2)), alpha=gloss), (*body, 0))
    for _ in range(chance.count(1, 5)):
        piece = edge[chance.count(0, 10) : chance.count(13, 24)] + np.array([0, chance.count(0, height // 4)], np.int32)
        cv2.polylines(bonnet, [piece], False, chance.color(5, 220), chance.count(1, 5), cv2.LINE_AA)
    if chance.of(0.3):
        at = chance.count(0, width), height - chance.count(2, 12)
        stamp = f"{chance.count(0, 10**6)} {chance.count(0, 130)}km/h"
        cv2.putText(bonnet, stamp, at, cv2.FONT_HERSHEY_SIMPLEX, chance.between(0.3, 0.6), (240, 240, 240))
    covered = np.zeros_like(mask)
    cv2.fillPoly(covered, [np.vstack([edge, [(width, 2 * height), (0, 2 * height)]]).astype(np.int32)], 1)
    cv2.copyTo(bonnet, covered, image)
    mask[covered > 0] = 0


def photograph(image: np.ndarray, dark: bool, chance: Chance) -> np.ndarray:
    """Exposure, white balance, flare, focus, sharpening and noise."""
    size = size_of(image)
    saturation = chance.between(0.45, 1.3)
    mixing = np.eye(3) * saturation + (1 - saturation) / 3
    image = cv2.transform(image, np.diag(chance.tinted(1, 0.05)) @ mixing)
    road = chance.between(55, 130) if dark else chance.pick(chance.log_between(28, 110), chance.between(70, 165))
    levels = road * (np.arange(256) / ASPHALT) ** chance.between(0.7, 1.3)
    levels = np.where(levels > 200, 200 + 55 * np.tanh((levels - 200) / 55), levels)
    image = cv2.LUT(image, levels.astype(np.uint8))
    if chance.of(0.04):  # The sun smears down a sensor's columns.
        left = chance.count(0, size[0] - 1)
        streak = image[:, left : left + chance.count(2, 10)]
        streak[:] = cv2.add(streak, (*chance.tinted(chance.between(30, 150), 0.1), 0))
    if chance.of(0.3):  # Mist, flare, or the dashboard's reflection in the windscreen.
        veil = np.clip(
            chance.clouds((chance.count(2, 6), chance.count(2, 12)), size) * 0.08 + chance.between(0, 0.35), 0, 1
        )
        mist = cv2.add(np.zeros_like(image), (*chance.tinted(road * chance.between(0.8, 1.8), 0.06), 0))
        image = cv2.blendLinear(mist, image, veil, 1 - veil)
    soft = cv2.GaussianBlur(image, (5, 5), chance.between(0.6, 1.4))
    sharpness = chance.between(0, 2)
    image = cv2.addWeighted(image, sharpness, soft, 1 - sharpness, 0)
    grain = cv2.cvtColor(chance.grain(size) * chance.log_between(0.4, 5 if dark else 3), cv2.COLOR_GRAY2RGB)
    return cv2.add(image, grain, dtype=cv2.CV_8U)
