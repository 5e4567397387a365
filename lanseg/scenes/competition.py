"""Generated data with the Baidu competition's camera, ids and folders. The real data may not be redistributed."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.labels.schemes import BY_ID
from lanseg.report import draw
from lanseg.scenes.camera import Camera
from lanseg.scenes.render import BONNET_ID, Setting, render
from lanseg.scenes.rng import Rng
from lanseg.scenes.road import plain_road, with_fork
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.files import cache_folder, remove_leftovers, scratch_folder, write_whole

_GREY_LABELS = "Gray_Label/Label_road{0}/Label"
LAYOUTS = {  # The folder of a road's images, then those of its labels.
    "competition": ("Road{0}/ColorImage_road{0}/ColorImage", _GREY_LABELS, "Road{0}/Labels_road{0}/Label"),
    "apolloscape": ("ColorImage_road{0}/ColorImage", "Labels_road{0}/Label"),
    "repacked": ("Image_Data/Road{0}", _GREY_LABELS),
    "repacked_nested": ("Image_Data/ColorImage_road{0}/ColorImage", _GREY_LABELS),
}
_DEMO_FOLDER = "generated-scenes-2"
"""Raise the number when the scenes change, or caches keep the old ones."""
_DEMO_SIZE = (768, 388)
_PALETTE = np.array([BY_ID[raw].color if raw in BY_ID else (0, 0, 0) for raw in range(256)], np.uint8)


def render_scene(seed: int, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image of a clean road by day, and its mask of raw ApolloScape ids."""
    rng = Rng(f"competition {seed}")
    camera = Camera(
        size,
        focal=(0.68 * size[0], 1.35 * size[1]),
        centre=(size[0] / 2, size[1] * rng.uniform(0.375, 0.395)),
        height=rng.uniform(2.15, 2.35),
        offset=rng.uniform(-0.6, 0.6),
        heading=rng.uniform(-0.035, 0.035),
        curvature=rng.uniform(-0.008, 0.008),
    )
    road = plain_road("highway", rng.integer(0, 1), 1, rng)
    lines = [
        replace(line, stripes=(line.style,), width=0.22, dash=(2.5, 3), worn=(0.0, 0.0))
        for line in road.lines
        if line.is_lane
    ]
    road = replace(road, lines=lines, is_concrete=False, is_divided=False)
    # Features take turns, so that any few scenes in a row hold every class.
    features = (("stop", "zebra"), ("arrows",), (rng.choice("box", "bars", "diamonds"),))[seed % 3]
    if seed % 2:
        road = replace(with_fork(road, -1, -14, 45, is_merge=False, has_gore=True, rng=rng), features=features)
    else:
        edges = road.edges[0], np.full_like(road.edges[1], road.boundaries[-1] + 2.7)
        road = replace(road, kind="avenue", edges=edges, features=(*features, "parking"))
    traffic = [(centre, rng.uniform(22, 70)) for centre in road.centres if rng.chance(0.5)]
    image, ids, _ = render(Setting(seed, camera, road, traffic, rng.choice("sun", "cloud"), bonnet=0.8 * size[1]))
    return image, ids


def generated_folder() -> Path:
    """The demo's 200 labelled scenes, and 6 more in TestSet/ColorImage. They are written on first use."""
    try:
        return _write_demo_once(cache_folder() / _DEMO_FOLDER)
    except OSError as error:
        raise LansegError(
            f"Cannot write the generated scenes to {cache_folder()}: {error.strerror}. "
            "Set LANSEG_CACHE to a folder with 20 MB free."
        ) from None


def write_competition(
    root: Path,
    *,
    layout: str = "competition",
    size: Size = (3384, 1710),
    roads: Sequence[int] = (2, 3, 4),
    records: int = 2,
    frames: int = 2,
    test_frames: int = 2,
    bonnet_id: int = BONNET_ID,
) -> Path:
    """Write `frames` scenes in each of `records` records of each road, alternating palette and grey labels."""
    if layout not in LAYOUTS:
        raise unknown_name("layout", layout, LAYOUTS)
    places = list(itertools.product(roads, range(1, records + 1), range(frames)))

    for seed, (road, record, _) in enumerate(places):
        image, ids = render_scene(seed, size)
        images, *labels = (root / folder.format(f"{road:02d}") / f"Record{record:03d}" for folder in LAYOUTS[layout])
        camera, name = _camera_and_name(seed)
        draw.save_image(images / camera / f"{name}.jpg", image)
        ids[ids == BONNET_ID] = bonnet_id
        for index, folder in enumerate(labels, seed):
            write_whole(folder / camera / f"{name}_bin.png", draw.encode_png(ids, _PALETTE if index % 2 else None))
    for seed in range(len(places), len(places) + test_frames):
        _, name = _camera_and_name(seed)
        draw.save_image(root / "TestSet" / "ColorImage" / f"{name}.jpg", render_scene(seed, size)[0])
    return root


def _camera_and_name(seed: int) -> tuple[str, str]:
    camera = 5 + seed % 2
    return f"Camera {camera}", f"171206_{seed:09d}_Camera_{camera}"


def _write_demo_once(folder: Path) -> Path:
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(folder.parent, recursive=False)
    with scratch_folder(folder.parent) as scratch:
        # A model may predict anything where pixels are ignored, so the demo's bonnet is labelled as background.
        write_competition(
            scratch / "scenes",
            layout="apolloscape",
            size=_DEMO_SIZE,
            roads=(2, 4),
            records=10,
            frames=10,
            test_frames=6,
            bonnet_id=0,
        )
        try:
            (scratch / "scenes").rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process finished the same scenes first.
                raise
    return folder
