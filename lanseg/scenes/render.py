"""One scene from one seed.

Scenes aim to hold whatever a network could take for a lane, and need not look real to a person.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.lanes.polylines import resample
from lanseg.scenes import effects, sprites
from lanseg.scenes.camera import STATIONS, Camera
from lanseg.scenes.objects import Objects, Panel, Spot, choose_traffic, cut_scenery, render_sky
from lanseg.scenes.paint import Painter
from lanseg.scenes.rng import Rng
from lanseg.scenes.road import Line, Road, choose_road
from lanseg.scenes.surface import render_surface

BONNET_ID = 255
_HORIZON_MARGIN = 0.012
"""A lane ends this fraction of the frame's height below the horizon, where its neighbours are a few pixels away."""


class Photos(NamedTuple):
    """Real pictures that make scenes less artificial. Both are optional."""

    scenery: Sequence[np.ndarray] = ()
    """RGB, from the horizon up, with no road."""
    asphalt: Sequence[np.ndarray] = ()
    """Bare road seen from above, as float32 gains around 1."""


NO_PHOTOS = Photos()


class TrueLane(NamedTuple):
    points: np.ndarray
    """N×2 pixels from near to far, unbroken through gaps, wear, vehicles and the bonnet."""
    style: str
    color: str
    is_hidden: bool = False
    """Hardly any of its paint can be seen."""


class Scene(NamedTuple):
    image: np.ndarray
    """RGB."""
    ids: np.ndarray
    """ApolloScape's id of the paint in each pixel."""
    lanes: list[TrueLane]


@dataclass(frozen=True)
class Setting:
    """What a scene shows. The rest follows from `seed`."""

    seed: int
    camera: Camera
    road: Road
    traffic: Sequence[Spot] = ()
    weather: str = "sun"
    """`sun`, `cloud` or `rain`."""
    is_night: bool = False
    bonnet: float | None = None
    """The bonnet's top row."""
    contrast: float = 2.3
    wear: float = 0.1
    exposure: float = 105.0
    is_pinhole: bool = True

    @classmethod
    def choose(cls, seed: int, size: Size) -> Setting:
        rng = Rng(f"setting {seed}")
        camera, road, is_night = Camera.choose(size, rng), choose_road(rng), rng.chance(0.2)
        bonnet = float(camera.project((0, rng.uniform(3, 6.5)))[1])
        contrast = rng.log_uniform(1.35, 2.1) if road.is_concrete else rng.uniform(1.45, 2.8)
        daylight = rng.choice(rng.log_uniform(40, 110), rng.uniform(70, 150))
        return cls(
            seed,
            camera,
            road,
            choose_traffic(camera, road, rng),
            weather=rng.weighted({"sun": 0 if is_night else 5, "cloud": 4, "rain": 0.8}),
            is_night=is_night,
            bonnet=np.clip(bonnet, size[1] * rng.uniform(0.62, 0.85), size[1] * rng.uniform(0.88, 0.98))
            if rng.chance(0.6)
            else None,
            contrast=contrast * (rng.uniform(1, 1.3) if is_night else 1),  # Paint is retroreflective.
            wear=rng.choice(0.1, 0.1, 0.2, 0.3, 0.5, 0.8),
            exposure=rng.uniform(55, 130) if is_night else rng.uniform(100, 175) if road.is_concrete else daylight,
            is_pinhole=rng.chance(0.3),
        )


def render(setting: Setting, photos: Photos = NO_PHOTOS) -> Scene:
    camera, road, rng = setting.camera, setting.road, Rng(setting.seed)
    is_sunny, is_wet = setting.weather == "sun", setting.weather == "rain"
    objects = Objects(camera, road, setting.traffic, photos.scenery, rng.fork())
    image = render_sky(camera, photos.scenery, is_sunny, rng.fork())
    ids = np.zeros(image.shape[:2], np.uint8)

    ground = render_surface(camera, road, cut_scenery(photos.scenery, camera.ground_size, rng), rng.fork())
    ground, ids[camera.top :] = Painter(camera, road, setting.contrast, setting.wear, rng.fork()).paint(ground)
    image[camera.top :] = effects.light_ground(
        ground, camera, road, objects.vehicles, photos.asphalt, is_sunny, rng.fork()
    )
    in_view = np.ones_like(ids)
    for panel in objects.panels:
        panel.draw(camera, image, in_view)
    if is_wet:
        effects.make_wet(image, camera, rng.fork())
    if setting.is_night:
        image = effects.make_night(image, camera, objects.vehicles, is_wet, rng.fork())
    ids *= in_view
    if setting.bonnet is not None:
        covered = effects.add_bonnet(image, setting.bonnet, setting.is_night, rng.fork()) > 0
        ids[covered], in_view[covered] = BONNET_ID, 0
    if is_wet and rng.chance(0.6):
        image = effects.add_raindrops(image, rng.fork())
    image = effects.photograph(image, setting.exposure, setting.is_night, rng.fork())

    brightness = np.where(in_view, cv2.max(image[..., 0], image[..., 1]), np.float32(np.nan))
    lanes = [lane for line in road.lines if line.is_lane and (lane := _true_lane(camera, line, brightness))]
    if not setting.is_pinhole:
        lens = effects.Lens(camera.size, rng)
        image, ids = lens.warp_image(image), lens.warp_image(ids, cv2.INTER_NEAREST)
        lanes = [lane._replace(points=lens.warp_points(lane.points)) for lane in lanes]
    return Scene(image, ids, lanes)


def _true_lane(camera: Camera, line: Line, brightness: np.ndarray) -> TrueLane | None:
    far = min(line.far, camera.far, camera.focal[1] * camera.height / (_HORIZON_MARGIN * camera.size[1]), 110)
    near = max(line.near, camera.near * 0.9)
    if far <= near:
        return None
    ahead = 1 / np.linspace(1 / near, 1 / far, 160)
    points = camera.project(np.column_stack([np.interp(ahead, STATIONS, line.across), ahead]))
    inside = np.flatnonzero(((points > -2) & (points < np.add(camera.size, 2))).all(axis=1))
    if len(inside) < 2:
        return None
    points = points[max(inside[0] - 1, 0) : inside[-1] + 1]
    return TrueLane(points, line.style, line.color, _visible_length(points, brightness) < 0.012 * camera.size[0])


def _visible_length(points: np.ndarray, brightness: np.ndarray) -> float:
    """The length in pixels that is brighter than the road on both sides. Hidden ground has a `brightness` of NaN."""
    points = resample(points, 400)
    steps = np.gradient(points, axis=0)
    spacing = float(np.hypot(*steps[0]))
    aside = steps[:, ::-1] * (1, -1) / (spacing + 1e-6) * np.linspace(12, 3, 400)[:, None] * len(brightness) / 352
    across = points[:, None] + aside[:, None] * np.array([-1, 1, -0.4, 0, 0.4])[:, None]
    columns, rows = across.clip(0, np.subtract(brightness.shape[::-1], 1)).astype(int).T
    levels = brightness[rows, columns]
    return spacing * np.count_nonzero(levels[2:].max(axis=0) > 1.08 * levels[:2].max(axis=0) + 4)


def render_no_road(seed: int, size: Size, photos: Photos = NO_PHOTOS) -> np.ndarray:
    """An image with no road: trees, walls, rooms, pages and patterns, from any side."""
    rng = Rng(f"no road {seed}")
    if rng.chance(0.35):  # What a camera sees when it is tipped up.
        setting = Setting.choose(seed, size)
        image = render(setting, photos).image[: max(setting.camera.top - 8, 8)]
        image = cv2.resize(image, size)
    else:
        image = cut_scenery(photos.scenery if rng.chance(0.7) else (), size, rng)
        if rng.chance(0.3):
            image[:] = np.clip(rng.color(), 0, 255)
        camera, in_view = Camera.choose(size, rng), np.zeros(size[::-1], np.uint8)
        for _ in range(rng.choice(0, 2, 6, 20)):
            draw = rng.choice(sprites.facade, sprites.tower, sprites.tangle, sprites.person, sprites.tree, sprites.sign)
            start = rng.normal(0, 4), rng.uniform(2, 12)
            end = start[0] + rng.normal(0, 3), max(start[1] + rng.normal(0, 3), 1)
            Panel(draw(rng).pixels, start, end, rng.uniform(1, 7), rng.uniform(-2, 0.5)).draw(camera, image, in_view)
        for _ in range(rng.choice(0, 0, 3, 12)):
            ends = [(rng.integer(0, size[0]), rng.integer(0, size[1])) for _ in range(2)]
            cv2.line(image, *ends, rng.color(), rng.integer(1, 8), cv2.LINE_AA)
        image = effects.photograph(image, rng.uniform(50, 140), False, rng)
    return np.ascontiguousarray(image[::-1]) if rng.chance(0.25) else image
