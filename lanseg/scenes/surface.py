"""The ground without its markings. It has joints, cracks and kerbs, which a network could take for lines."""

from __future__ import annotations

import itertools

import cv2
import numpy as np

from lanseg.scenes.camera import Camera, along, arc, band, bars, dashes, disc, placed, stroke
from lanseg.scenes.rng import Color, Rng, shade
from lanseg.scenes.road import Road

ASPHALT = 95.0
"""The road's grey level before light and exposure. Other levels are set against it."""


def render_surface(camera: Camera, road: Road, texture: np.ndarray, rng: Rng) -> np.ndarray:
    """The ground as RGB. `texture` covers the verges. Both have the camera's `ground_size`."""
    width, height = camera.ground_size
    fine = np.empty((height * 2, width * 2, 3), np.uint8)
    asphalt = rng.grey(ASPHALT)
    cv2.rectangle(fine, (0, 0), fine.shape[1::-1], asphalt, cv2.FILLED)
    for draw in (_lanes, _repairs, _blemishes):
        draw(fine, camera, road, asphalt, rng.fork())
    rough = np.zeros((height, width), np.uint8)
    for side, edge, verge in zip((-1, 1), road.edges, road.verges, strict=True):
        earth = rng.choice((80, 105, 50), (150, 130, 90), (120, 110, 95), rng.color(40, 190))
        beyond = edge - rng.uniform(0.8, 1.3) if side < 0 and road.is_divided else side * 400
        camera.fill(fine, band(edge, beyond), shade(earth, rng.uniform(0.6, 1.3)))
        paved = verge * rng.uniform(0.6, 2) if road.has_kerbs and np.ndim(beyond) == 0 and rng.chance(0.8) else 0.1
        if paved > 0.1:
            _pavement(fine, camera, edge, side, paved, rng)
        if road.has_kerbs or rng.chance(0.25):
            _kerb(fine, camera, edge, side, rng)
        camera.fill(rough, band(edge + side * paved, beyond), 255)
    image = cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
    strength = rng.uniform(0.2, 0.9)
    cv2.copyTo(cv2.addWeighted(image, 1 - strength, texture, strength, 0), rough, image)
    return image


def _lanes(fine: np.ndarray, camera: Camera, road: Road, asphalt: Color, rng: Rng) -> None:
    """Lanes and shoulders are laid one by one, so their tones and joints run beside the lines, but not on them."""
    shift, spread = rng.choice(-1, 1) * rng.uniform(0.05, 0.45), rng.choice(0.01, 0.04, 0.12)
    joints = [road.boundaries[0] - 30, *(each + shift for each in road.boundaries), road.boundaries[-1] + 30]
    for index, (left, right) in enumerate(itertools.pairwise(joints)):
        tone = rng.normal(1, spread)
        if index in (0, len(joints) - 2) and rng.chance(0.5):
            tone = rng.uniform(0.5, 0.95) if road.is_concrete else rng.uniform(0.75, 1.35)
        camera.fill(fine, band(left, right), shade(asphalt, tone))
    if rng.chance(0.85 if road.is_concrete else 0.12):
        for joint in joints[1:-1]:
            width = rng.log_uniform(0.004, 0.06)
            camera.fill(
                fine, band(joint, joint + width, far=rng.uniform(20, 70)), shade(asphalt, rng.uniform(0.4, 0.9))
            )
    if road.is_concrete and rng.chance(0.5):
        slabs = dashes(along(0.0, camera.distance_to(rng.uniform(0, 4.5), 4.5), 25), 20, 0.005, 4.5)
        camera.fill(fine, slabs, shade(asphalt, rng.uniform(0.7, 0.92)))
    if road.kind == "highway" and rng.chance(0.15):  # A rumble strip.
        across = rng.choice(road.boundaries[0] - 0.5, road.boundaries[-1] + 0.5)
        camera.fill(fine, dashes(along(across, far=30), 0.35, 0.1, 0.25), shade(asphalt, rng.uniform(0.6, 0.85)))


def _repairs(fine: np.ndarray, camera: Camera, road: Road, asphalt: Color, rng: Rng) -> None:
    for _ in range(rng.choice(0, 0, 1, 2, 4)):
        across, ahead = road.spot(rng, 2, 25)
        ahead, color = camera.distance_to(ahead), rng.grey(ASPHALT * rng.normal(1, 0.16), 0.04)
        if rng.chance(0.1):  # A cycle or bus lane.
            color = shade(rng.choice((125, 85, 80), (150, 80, 70), (80, 110, 90)), rng.uniform(0.8, 1.2))
        if rng.chance(0.35):
            patch = band(across, across + rng.choice(-1, 1) * rng.log_uniform(0.6, 6))
        else:
            patch = band(across, across + rng.normal(0, 2), ahead, ahead + rng.log_uniform(0.5, 10))
        camera.fill(fine, patch + rng.grain(patch.shape[::-1]) * rng.choice(0, 0.02), color)
    for _ in range(rng.choice(0, 0, 1, 3, 7)):  # Tar seams and cracks. Against the sun, tar shines.
        heading, (across, ahead) = rng.choice(0, 0, np.pi / 2, rng.normal(0, 1)), road.spot(rng, 1.5, 14)
        path = arc((across, camera.distance_to(ahead)), heading, rng.normal(0, 0.005), rng.log_uniform(2, 35))
        path += (rng.grain(path.shape[::-1]) * rng.choice(0, 0.015, 0.04)).cumsum(axis=0)
        gain = rng.uniform(1.05, 1.25) if rng.chance(0.12) else rng.uniform(0.35, 0.85)
        camera.fill(fine, stroke(path, rng.log_uniform(0.008, 0.09 if gain < 1 else 0.02)), shade(asphalt, gain))


def _blemishes(fine: np.ndarray, camera: Camera, road: Road, asphalt: Color, rng: Rng) -> None:
    for _ in range(rng.choice(0, 0, 1, 2) if road.has_kerbs else 0):  # Manholes.
        (across, ahead), half = road.spot(rng, camera.near, 18), rng.uniform(0.12, 0.4)
        at = across, camera.distance_to(ahead)
        cover = rng.choice(placed(bars((0, -half), (0, half), 2 * half)[0], at, 0), disc(at, half))
        camera.fill(fine, (cover - at) * 1.2 + at, shade(asphalt, rng.uniform(0.5, 1.3)))
        camera.fill(fine, cover, rng.grey(ASPHALT * rng.uniform(0.5, 1.6)))
    if rng.chance(0.2):  # Leaves and litter.
        count = rng.integer(3, 60)
        across = rng.choice(road.edges[0][0], road.edges[1][0], 0) + rng.grain((count, 1))[0] * 0.7
        distances = [camera.distance_to(rng.uniform(camera.near, 16)) for _ in range(count)]
        specks = np.column_stack([across, distances])[:, None] + rng.grain((8, count)).reshape(-1, 4, 2) * 0.02
        camera.fill(fine, specks, rng.choice((170, 140, 70), rng.color(40, 200)))


def _pavement(fine: np.ndarray, camera: Camera, edge: np.ndarray, side: int, width: float, rng: Rng) -> None:
    red = rng.uniform(1, 1.2)
    color = shade((red, 1, red**-0.8), ASPHALT * rng.log_uniform(0.85, 1.7))
    camera.fill(fine, band(edge, edge + side * width), color)
    for _ in range(rng.integer(0, 3)):
        start, ahead = rng.uniform(0, width), rng.log_uniform(2, 20)
        slab = band(edge + side * start, edge + side * rng.uniform(0, width), ahead, ahead * rng.uniform(1.1, 3))
        camera.fill(fine, slab, shade(color, rng.uniform(0.7, 1.35)))
    if rng.chance(0.5):
        pitch, joint = rng.uniform(0.3, 0.9), shade(color, rng.choice(0.6, 0.75, 0.85, 1.2))
        camera.fill(fine, dashes(along(edge + side * width / 2, far=16), width, 0.01, pitch), joint)
        for aside in np.arange(pitch, min(width, 3), pitch):
            camera.fill(fine, band(edge + side * aside, edge + side * (aside + 0.005), far=20), joint)


def _kerb(fine: np.ndarray, camera: Camera, edge: np.ndarray, side: int, rng: Rng) -> None:
    """A gutter, a face and a top. The top is as bright and narrow as a line; only its neighbours tell them apart."""
    stone = rng.grey(ASPHALT * rng.log_uniform(1, 1.9), 0.05)
    gutter, face, top = rng.uniform(0, 0.25), rng.uniform(0.08, 0.45), rng.uniform(0.1, 0.3)
    strips = (
        (-gutter, 0, rng.grey(ASPHALT * rng.uniform(0.65, 1.25), 0.06)),
        (0, face, shade(stone, rng.uniform(0.35, 1.05))),
        (-0.02, 0.015, shade(stone, rng.uniform(0.25, 0.6))),
        (face, face + top, stone),
        (face + top, face + top + 0.015, shade(stone, rng.uniform(0.45, 0.9))),
    )
    for inner, outer, color in strips:
        camera.fill(fine, band(edge + side * inner, edge + side * outer), color)
    if rng.chance(0.6):
        middle = along(edge + side * (face + top) / 2, far=25)
        camera.fill(fine, dashes(middle, face + top, 0.025, rng.uniform(0.5, 1.2)), shade(stone, 0.6))
