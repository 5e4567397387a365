"""One road scene from one seed."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.geometry import size_of, warp
from lanseg.scenes.canvas import FAR, NEAR, Camera, Canvas, fill_polygon, noise, strip
from lanseg.scenes.markings import Painter, Plan
from lanseg.scenes.things import Thing, Weather, place_things

BONNET_ID = 255
_SKIES = (  # zenith, horizon, the light's tint, the share of light in a shadow
    ((66, 126, 206), (196, 216, 234), (1.02, 1.0, 0.97), 0.55),
    ((96, 148, 210), (220, 226, 230), (1.0, 1.0, 1.0), 0.62),
    ((146, 154, 166), (208, 211, 214), (0.92, 0.94, 0.97), 0.84),
    ((84, 112, 168), (244, 204, 160), (1.0, 0.9, 0.8), 0.62),
)
_GAIN_OF_ONE = 128
_TEXELS_A_METRE = 12
_LIGHT_SIZE = (512, 192)


def render_scene(seed: int, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image and its mask of raw ApolloScape ids. A seed shows the same road at every size."""
    rng = np.random.default_rng(seed)
    camera = Camera(
        horizon=rng.uniform(0.375, 0.395),
        height=rng.uniform(2.15, 2.35),
        offset=rng.uniform(-0.6, 0.6),
        yaw=rng.uniform(-0.035, 0.035),
        curvature=rng.uniform(-0.011, 0.011) * (1 if rng.random() < 0.7 else 0),
    )
    zenith, haze, tint, shade = _SKIES[rng.integers(len(_SKIES))]
    weather = Weather(np.array(haze), sun=rng.uniform(-1.2, 1.2), shade=shade)
    canvas, plan = Canvas(camera, size), Plan.choose(seed, rng)
    things = place_things(plan, rng)
    _paint_sky(canvas, np.array(zenith), weather, rng)
    _paint_ground(canvas, plan, rng)
    Painter(canvas, plan, rng).paint()
    _light_ground(canvas, things, weather, rng)
    for thing in things:
        thing.draw(canvas, weather, rng)
    _paint_bonnet(canvas, weather, rng)
    image, ids = canvas.finish()
    return _photograph(image, np.multiply(tint, rng.uniform(0.8, 1.12)), rng), ids


def _paint_sky(canvas: Canvas, zenith: np.ndarray, weather: Weather, rng: np.random.Generator) -> None:
    coarse = width, height = 160, 48
    down = np.linspace(0, 1, height)[:, None, None] ** 1.6
    billows = np.sum([noise(rng, (5 * scale, 4 * scale), coarse) / scale for scale in (1, 2, 4, 8)], axis=0)
    cloud = np.clip((billows - rng.uniform(0, 1.4)) / 2.2, 0, 0.85)[..., None] * (1 - down)
    sky = (zenith * (1 - down) + weather.haze * down) * (1 - cloud) + 244 * cloud
    above = canvas.image[: canvas.horizon + 1]
    cv2.resize(sky.astype(np.uint8), size_of(above), dst=above)
    for clear, rise in ((0.22, 0.075), (0.45, 0.03)):
        ridge = 1 + 0.4 * noise(rng, (7, 1), (width, 1))[0] + 0.07 * noise(rng, (40, 1), (width, 1))[0]
        ridge = np.concatenate([[0], np.maximum(ridge, 0.1), [0]]) * rise * canvas.size[1]
        across = np.linspace(-0.02, 1.02, len(ridge)) * canvas.size[0]
        color = np.multiply((58, 84, 84), clear) + weather.haze * (1 - clear)
        canvas.fill_pixels(np.column_stack([across, canvas.horizon + 1 - ridge]).tolist(), color)


def _paint_ground(canvas: Canvas, plan: Plan, rng: np.random.Generator) -> None:
    dry = rng.random() ** 2
    verge = np.multiply((82, 110, 58), 1 - dry) + np.multiply((148, 134, 92), dry)
    cv2.rectangle(canvas.image, (0, canvas.horizon), canvas.size, verge.tolist(), cv2.FILLED)
    left, right = plan.kerbs
    asphalt, pavement = rng.uniform(68, 122) * np.array([1, 1.01, 1.05]), rng.uniform(0, 2.4)
    canvas.fill(strip(left - pavement, right + pavement, NEAR, FAR), rng.uniform((142, 136, 128), (160, 142, 134)))
    canvas.fill(strip(left - 0.25, right + 0.25, NEAR, FAR), (150, 150, 146))
    canvas.fill(strip(left - 0.06, right + 0.06, NEAR, FAR), asphalt * 0.6)
    canvas.fill(strip(left + 0.06, right - 0.06, NEAR, FAR), asphalt)
    for centre in plan.centres:
        lane = asphalt * rng.uniform(0.95, 1.06)
        canvas.fill(strip(centre - 1.55, centre + 1.55, NEAR, FAR), lane)
        for half_width, polish in ((0.4, 0.975), (0.24, 0.95)):
            for wheel in (centre - 0.8, centre + 0.8):
                canvas.fill(strip(wheel - half_width, wheel + half_width, NEAR, FAR), lane * polish)
    for _ in range(rng.integers(3)):  # Repairs: edges on the road that are not markings.
        across, ahead = rng.uniform(left, right - 2), rng.uniform(7, 30)
        repair = strip(across, across + rng.uniform(0.6, 2), ahead, ahead + rng.uniform(1, 6))
        canvas.fill(repair, asphalt * rng.uniform(0.78, 1.14))


def _light_ground(canvas: Canvas, things: list[Thing], weather: Weather, rng: np.random.Generator) -> None:
    """Stains, shadows and haze lie over asphalt and paint alike. They are smooth, so are worked out on a small grid."""
    camera, (width, height) = canvas.camera, _LIGHT_SIZE
    frame = width, round(height / (1 - camera.horizon))
    top = frame[1] - height
    to_grid = np.array([[width, 0, 0], [0, frame[1], -top], [0, 0, 1]]) @ camera.ground_matrix()
    stains = np.sum([noise(rng, cells, (128, 128)) for cells in ((6, 3), (25, 8), (100, 64))], axis=0)
    texture = warp(stains, to_grid / (_TEXELS_A_METRE, _TEXELS_A_METRE, 1), _LIGHT_SIZE, border=cv2.BORDER_WRAP)
    # Stains fade with distance, where they would flicker from pixel to pixel.
    contrast = rng.uniform(0.02, 0.045) * np.minimum(np.linspace(0, 4, height, dtype=np.float32), 1)[:, None]
    sunlit = np.ones(frame[::-1], np.float32)
    for thing in things:
        for shadow in thing.shadows(weather, rng):
            fill_polygon(sunlit, camera.project(shadow, frame), weather.shade)
    gain = cv2.convertScaleAbs((1 + texture * contrast) * cv2.blur(sunlit[top:], (3, 2)), alpha=_GAIN_OF_ONE)
    ground = canvas.image[canvas.horizon :]
    gain = cv2.cvtColor(cv2.resize(gain, size_of(ground)), cv2.COLOR_GRAY2RGB)
    cv2.multiply(ground, gain, dst=ground, scale=1 / _GAIN_OF_ONE)
    mist = np.tile(weather.haze.astype(np.uint8), (ground.shape[1], 1))
    for row, density in zip(ground, np.linspace(0.8, 0, len(ground) // 8) ** 3, strict=False):
        cv2.addWeighted(row, 1 - density, mist, density, 0, dst=row)


def _paint_bonnet(canvas: Canvas, weather: Weather, rng: np.random.Generator) -> None:
    """It covers about 18% of the frame, as in the competition's."""
    across = np.linspace(-0.01, 1.01, 30)
    paint = rng.uniform(22, 40) * np.array([1, 1.08, 1.25])
    for depth in np.linspace(0, 1, 10) ** 1.5:
        edge = 0.795 + 0.3 * (across - 0.5) ** 2 + 0.17 * depth
        outline = np.vstack([np.column_stack([across, edge]), [(1.01, 1.1), (-0.01, 1.1)]])
        canvas.fill_pixels((outline * canvas.size).tolist(), paint + weather.haze * 0.16 * (1 - depth), BONNET_ID)


def _photograph(image: np.ndarray, exposure: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A lens's softness, the light's colour and a sensor's grain."""
    height, width = image.shape[:2]
    image = cv2.transform(cv2.GaussianBlur(image, (3, 3), max(width / 3000, 0.4)), np.diag(exposure))
    strength = rng.uniform(0.02, 0.045)
    grain = cv2.cvtColor(rng.integers(0, 256, (height, width), np.uint8), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, 1, grain, strength, -127.5 * strength)
