"""A road's plan, and its bare surface, with all that is bright or thin on the ground and is no marking."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance, Color, shade
from lanseg.scenes.varied.shapes import STATIONS, along, arc, band, bars, dashes, disc, placed, stroke

ASPHALT = 95.0
"""The road's grey level before light and exposure. Other levels are set against it."""


@dataclass(frozen=True)
class Road:
    kind: str
    """`street`, `highway`, `country`, or `square`: a junction or a car park."""
    lines: list[float]
    """Where the lanes' boundaries are, from the left."""
    edges: tuple[np.ndarray, np.ndarray]
    """Where the asphalt ends on the left and right, at each of STATIONS."""
    verges: tuple[float, float]
    """Metres from each edge to what stands beside the road."""

    @classmethod
    def choose(cls, chance: Chance) -> Road:
        kind = chance.pick(*["street"] * 5, "highway", "highway", "country", "square", "square")
        most = {"street": 1, "highway": 3, "country": 1, "square": 2}[kind]
        width = chance.between(2.6, 3.8)
        lines = [(index - 0.5) * width for index in range(-chance.count(0, most), chance.count(0, most) + 2)]
        edges = []
        for side, line in ((-1, lines[0]), (1, lines[-1])):
            margin = chance.between(0.1, {"street": 0.4, "highway": 2.5, "country": 0.8, "square": 6}[kind])
            edge = np.full_like(STATIONS, line + side * margin)
            if kind in ("street", "square") and chance.of(0.4):  # A side road, a lay-by or a narrowing.
                start, length = chance.log_between(4, 25), chance.between(3, 10)
                flare = np.clip((STATIONS - start) / length, 0, 1) ** 2
                flare *= start + length + chance.between(5, 40) > STATIONS
                edge += side * flare * chance.pick(-1, 2, 2, 12)
            edges.append(edge)
        return cls(kind, lines, (edges[0], edges[1]), (chance.log_between(0.8, 5), chance.log_between(0.8, 5)))

    @property
    def has_kerbs(self) -> bool:
        return self.kind in ("street", "square")

    def spot(self, chance: Chance, near: float, far: float) -> tuple[float, float]:
        """Somewhere on the road, and likely to be in view."""
        reach = chance.pick(2, 5)
        across = chance.between(max(self.lines[0], -reach), min(self.lines[-1], reach))
        return across, chance.log_between(near, far)


def render_surface(camera: Camera, road: Road, scenery: np.ndarray, chance: Chance) -> np.ndarray:
    """RGB. `scenery`, of the frame's size, gives the verges their texture."""
    fine = np.empty((camera.size[1] * 2, camera.size[0] * 2, 3), np.uint8)
    asphalt = chance.tinted(ASPHALT)
    cv2.rectangle(fine, (0, 0), fine.shape[1::-1], asphalt, cv2.FILLED)
    _repairs(fine, camera, road, asphalt, chance)
    _blemishes(fine, camera, road, asphalt, chance)
    rough = np.zeros(camera.size[::-1], np.uint8)
    for side, edge, verge in zip((-1, 1), road.edges, road.verges, strict=True):
        earth = chance.pick((80, 105, 50), (150, 130, 90), (120, 110, 95), chance.color(40, 190))
        camera.fill(fine, band(edge, side * 400), shade(earth, chance.between(0.6, 1.3)))
        paved = verge * chance.between(0.6, 2) if road.has_kerbs and chance.of(0.85) else 0.1
        if paved > 0.1:
            _pavement(fine, camera, edge, side, paved, chance)
        if road.has_kerbs or chance.of(0.25):
            _kerb(fine, camera, edge, side, chance)
        camera.fill(rough, band(edge + side * paved, side * 400), 255)
    image = cv2.resize(fine, camera.size, interpolation=cv2.INTER_AREA)
    share = chance.between(0.2, 0.9)
    cv2.copyTo(cv2.addWeighted(image, 1 - share, scenery, share, 0), rough, image)
    return image


def _repairs(fine: np.ndarray, camera: Camera, road: Road, asphalt: Color, chance: Chance) -> None:
    for _ in range(chance.count(0, 4)):
        across, ahead = road.spot(chance, 2, 25)
        color = chance.tinted(ASPHALT * chance.around(1, 0.16), 0.04)
        if chance.of(0.12):  # A cycle or bus lane.
            color = shade(chance.pick((125, 85, 80), (150, 80, 70), (80, 110, 90)), chance.between(0.8, 1.2))
        if chance.of(0.45):
            patch = band(across, across + chance.pick(-1, 1) * chance.log_between(0.5, 6))
        else:
            patch = band(across, across + chance.around(0, 2), ahead, ahead + chance.log_between(0.5, 10))
        camera.fill(fine, patch + chance.arrays.normal(0, chance.pick(0, 0.02), patch.shape), color)
    for _ in range(chance.pick(0, 0, 1, 3, 6)):  # Tar seams and cracks. Against the sun, tar shines.
        heading = chance.pick(0, 0, np.pi / 2, chance.around(0, 1))
        path = arc(road.spot(chance, 1.5, 12), heading, chance.around(0, 0.01), chance.log_between(2, 25))
        path += chance.arrays.normal(0, chance.pick(0, 0.015, 0.04), path.shape).cumsum(axis=0)
        gain = chance.between(1.1, 1.3) if chance.of(0.12) else chance.between(0.35, 0.85)
        camera.fill(fine, stroke(path, chance.log_between(0.008, 0.09 if gain < 1 else 0.03)), shade(asphalt, gain))


def _blemishes(fine: np.ndarray, camera: Camera, road: Road, asphalt: Color, chance: Chance) -> None:
    for _ in range(chance.pick(0, 0, 1, 2)):  # Manholes.
        at, half = road.spot(chance, camera.near, 15), chance.between(0.12, 0.4)
        square = placed(bars((0, -half), (0, half), 2 * half)[0], at, chance.pick(0, chance.around(0, 0.5)))
        cover = chance.pick(square, disc(at, half))
        camera.fill(fine, (cover - at) * 1.2 + at, shade(asphalt, chance.between(0.5, 1.3)))
        camera.fill(fine, cover, chance.tinted(ASPHALT * chance.between(0.5, 1.6)))
        ribs = dashes(np.add([(0, -half * 0.7), (0, half * 0.7)], at), 1.3 * half, 0.02, 0.08, 0)
        camera.fill(fine, ribs, shade(asphalt, chance.between(0.5, 1)))
    if chance.of(0.3):  # Leaves and litter.
        count = chance.count(3, 60)
        across = chance.pick(road.edges[0][0], road.edges[1][0], 0) + chance.arrays.normal(0, 0.7, count)
        specks = np.column_stack([across, chance.arrays.uniform(camera.near, 16, count)])[:, None]
        color = chance.pick((170, 140, 70), chance.color(40, 220))
        camera.fill(fine, specks + chance.arrays.normal(0, 0.025, (count, 4, 2)), color)


def _pavement(fine: np.ndarray, camera: Camera, edge: np.ndarray, side: int, width: float, chance: Chance) -> None:
    red = chance.between(1, 1.2)
    color = shade((red, 1, red**-0.8), ASPHALT * chance.log_between(0.85, 1.7))
    camera.fill(fine, band(edge, edge + side * width), color)
    for _ in range(chance.count(0, 3)):
        start, ahead = chance.between(0, width), chance.log_between(2, 20)
        slab = band(edge + side * start, edge + side * chance.between(0, width), ahead, ahead * chance.between(1.1, 3))
        camera.fill(fine, slab, shade(color, chance.between(0.7, 1.35)))
    if chance.of(0.6):
        pitch, joint = chance.between(0.3, 0.9), shade(color, chance.pick(0.6, 0.75, 0.85, 1.2))
        camera.fill(fine, dashes(along(edge + side * width / 2, far=16), width, 0.01, pitch, 0), joint)
        for aside in np.arange(pitch, min(width, 3), pitch):
            camera.fill(fine, band(edge + side * aside, edge + side * (aside + 0.005), far=20), joint)


def _kerb(fine: np.ndarray, camera: Camera, edge: np.ndarray, side: int, chance: Chance) -> None:
    """A gutter, a face and a top. The top is as bright and narrow as a line; only its neighbours tell them apart."""
    stone = chance.tinted(ASPHALT * chance.log_between(1, 1.9), 0.05)
    gutter, face, top = chance.between(0, 0.25), chance.between(0.04, 0.25), chance.between(0.1, 0.3)
    strips = (
        (-gutter, 0, chance.tinted(ASPHALT * chance.between(0.65, 1.25), 0.06)),
        (0, face, shade(stone, chance.between(0.35, 1.05))),
        (-0.02, 0.015, shade(stone, chance.between(0.25, 0.6))),
        (face, face + top, stone),
        (face + top, face + top + 0.015, shade(stone, chance.between(0.45, 0.9))),
    )
    for inner, outer, color in strips:
        camera.fill(fine, band(edge + side * inner, edge + side * outer), color)
    middle = along(edge + side * (face + top) / 2, far=25)
    if chance.of(0.7):
        camera.fill(fine, dashes(middle, face + top, 0.025, chance.between(0.5, 1.2), 0), shade(stone, 0.6))
