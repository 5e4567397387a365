"""One varied scene from one seed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.scenes.varied import light
from lanseg.scenes.varied.camera import Camera
from lanseg.scenes.varied.chance import Chance
from lanseg.scenes.varied.paint import Painter
from lanseg.scenes.varied.road import Road, render_surface
from lanseg.scenes.varied.things import Things, cut_scenery


@dataclass(frozen=True)
class Scene:
    image: np.ndarray
    """RGB."""
    mask: np.ndarray
    """1 on paint, else 0."""
    camera: Camera
    road: Road


def render_varied(seed: int, size: Size, photos: Sequence[np.ndarray] = ()) -> Scene:
    """A view from a little above the horizon down. `photos` (RGB) must hold no paint: they become the scenery."""
    chance = Chance(seed)
    camera, road = Camera.choose(size, chance), Road.choose(chance)
    things = Things(road, photos, chance)
    weather = chance.pick(*["sun"] * 7, *["cloud"] * 8, "rain", "rain", "night", "night", "night")
    scenery = cut_scenery(photos, size, chance)

    image, mask = Painter(camera, road, chance).paint(render_surface(camera, road, scenery, chance))
    image = light.light_ground(image, camera, road, things.footprints, weather == "sun", chance)
    if weather == "rain":
        image = light.wet(image, camera, scenery, chance)
    # A road ends at a crest, a bend or a junction, well short of the horizon.
    end = max(round(float(camera.project((0, chance.log_between(25, 150)))[1])), 0)
    image[:end], mask[:end] = scenery[len(scenery) - end :], 0
    for panel in things.panels:
        panel.draw(camera, image, mask)
    if chance.of(0.2):
        _scatter(image, mask, cut_scenery(photos, size, chance), chance)
    if chance.of(0.25):
        light.add_bonnet(image, mask, scenery, chance)
    if weather == "night":
        image = light.night(image, camera, chance)
    return Scene(light.photograph(image, weather == "night", chance), mask, camera, road)


def _scatter(image: np.ndarray, mask: np.ndarray, scenery: np.ndarray, chance: Chance) -> None:
    """Blobs of real scenery, anywhere. They stand for all that no sprite shows."""
    blobs = cv2.compare(chance.clouds((6, 3), mask.shape[::-1]), chance.between(0.5, 1.2), cv2.CMP_GT)
    cv2.copyTo(scenery, blobs, image)
    mask[blobs > 0] = 0
