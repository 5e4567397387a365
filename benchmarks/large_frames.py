"""Frames like ApolloScape's, for timing the reader where that set is not at hand."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

import lanseg
from lanseg.data.dataset import Dataset
from lanseg.geometry import Geometry
from lanseg.scenes import render_scene

LARGE = Geometry(size=(1536, 512), frame=(3384, 1710), crop_top=690)


def large_frames(dataset: Dataset, folder: Path, count: int) -> Dataset:
    """Real frames, enlarged and given grain, with the nine-class labels of generated scenes."""
    if not (folder / "train").exists():
        random = np.random.default_rng(0)
        for kind in ("images", "masks"):
            (folder / "train" / kind).mkdir(parents=True)
        for index in range(count):
            image = cv2.imread(dataset.train[index * len(dataset.train) // count].image)
            image = cv2.resize(image, LARGE.frame, interpolation=cv2.INTER_CUBIC)
            image = (image + random.normal(0, 4, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)
            cv2.imwrite(f"{folder}/train/images/{index}.jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])
            mask = render_scene(index, LARGE.frame)[1]
            cv2.imwrite(f"{folder}/train/masks/{index}.png", mask, [cv2.IMWRITE_PNG_COMPRESSION, 6])
    # A split by content would leave out the frames next to the validation ones.
    return lanseg.open_dataset(folder / "train", classes="baidu9", split_by="name")
