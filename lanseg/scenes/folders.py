"""Generated scenes on disk, laid out as the Baidu competition's and ApolloScape's archives unpack."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lanseg.annotations.apollo import BY_ID
from lanseg.config.fields import Size
from lanseg.report import draw
from lanseg.scenes.render import BONNET_ID, render_scene
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.files import PARTIAL_PREFIX, cache_folder, write_whole

_GREY_LABELS = "Gray_Label/Label_road{0}/Label"
LAYOUTS = {  # The folder of a road's images, then those of its labels.
    "competition": ("Road{0}/ColorImage_road{0}/ColorImage", _GREY_LABELS, "Road{0}/Labels_road{0}/Label"),
    "apolloscape": ("ColorImage_road{0}/ColorImage", "Labels_road{0}/Label"),
    "repacked": ("Image_Data/Road{0}", _GREY_LABELS),
    "repacked_nested": ("Image_Data/ColorImage_road{0}/ColorImage", _GREY_LABELS),
}
_DEMO_FOLDER = "generated-scenes-1"
"""Raise the number when the scenes change, or caches keep the old ones."""
_DEMO_SIZE = (768, 388)
_PALETTE = np.array([BY_ID[raw].color if raw in BY_ID else (0, 0, 0) for raw in range(256)], np.uint8)


def generated_folder() -> Path:
    """The demo's 200 labelled scenes, and 6 more in TestSet/ColorImage. They are written on first use."""
    try:
        return _write_demo_once(cache_folder() / _DEMO_FOLDER)
    except OSError:
        pass
    try:
        return _write_demo_once(Path(tempfile.mkdtemp(prefix="lanseg-")) / _DEMO_FOLDER)
    except OSError as error:
        raise LansegError(
            f"Cannot write the generated scenes to {cache_folder()} or a temporary folder: {error.strerror}. "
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
    """Write `frames` scenes in each of `records` records of each road, with palette and grey labels by turns."""
    if layout not in LAYOUTS:
        raise unknown_name("layout", layout, LAYOUTS)
    places = list(itertools.product(roads, range(1, records + 1), range(frames)))

    for seed, (road, record, _) in enumerate(places):
        image, ids = render_scene(seed, size)
        images, *labels = (root / folder.format(f"{road:02d}") / f"Record{record:03d}" for folder in LAYOUTS[layout])
        camera, name = _camera_and_name(seed)
        draw.save_image(images / camera / f"{name}.jpg", image)
        ids[ids == BONNET_ID] = bonnet_id
        for turn, folder in enumerate(labels, seed):
            write_whole(folder / camera / f"{name}_bin.png", draw.encode_png(ids, _PALETTE if turn % 2 else None))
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
    scratch = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=folder.parent))
    try:
        # A model may answer anything where pixels are ignored, so the demo's bonnet is labelled as background.
        write_competition(
            scratch / "scenes",
            layout="apolloscape",
            size=_DEMO_SIZE,
            roads=(2, 4),
            records=10,
            frames=10,
            test_frames=6,
            bonnet_id=0,
        ).rename(folder)
    except OSError:
        if not folder.is_dir():  # Otherwise another process finished the same scenes first.
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return folder
