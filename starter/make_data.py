"""Writes the starter's training set: varied scenes, and windows on the dashcam's training frames."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np
from dashcam import windows

from lanseg.config.fields import Size, parse_size
from lanseg.media.images import read_image
from lanseg.scenes.varied import render_varied
from lanseg.scenes.varied.chance import Chance

SCENERY_ROWS = 400
"""The dashcam's frames hold no road above this row."""
VAL_SCENES = 40
VAL_SEED = 10**9


def write_sample(folder: Path, name: str, image: np.ndarray, mask: np.ndarray, quality: int) -> None:
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(folder / "images" / f"{name}.jpg"), image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    cv2.imwrite(str(folder / "masks" / f"{name}.png"), mask)


def write_scenes(folder: Path, seeds: range, size: Size, photos: list[np.ndarray]) -> None:
    for seed in seeds:
        scene = render_varied(seed, size, photos)
        write_sample(folder, f"scene_{seed}", scene.image, scene.mask, quality=(70, 85, 92, 95)[seed % 4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dashcam", type=Path, help="the dashcam set; only train/ is read")
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenes", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=10000)
    parser.add_argument("--size", type=parse_size, default=(384, 160))
    parser.add_argument("--windows", type=int, default=1, help="samples cut from each real frame")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    frames = sorted((arguments.dashcam / "train" / "images").glob("*.jpg"))
    photos = [read_image(frame, 2)[: SCENERY_ROWS // 2].copy() for frame in frames]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.scenes)
    write_scenes(arguments.out / "train", seeds, arguments.size, photos)
    chance = Chance(arguments.first_seed)
    for frame in frames if arguments.windows else ():
        for index, (image, mask) in enumerate(windows(frame, arguments.size, arguments.windows, chance)):
            write_sample(arguments.out / "train", f"{frame.stem}_{index}", image, mask, quality=92)
    write_scenes(arguments.out / "val", range(VAL_SEED, VAL_SEED + VAL_SCENES), arguments.size, photos)


if __name__ == "__main__":
    main()
