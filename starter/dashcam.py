"""Paint labels for the dashcam's frames, whose own labels mark two lines only, through the gaps between dashes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.media.images import read_image
from lanseg.scenes.varied.chance import Chance

TOP_ROW = 360
ROAD_ROW, BONNET_ROW = 420 - TOP_ROW, 688 - TOP_ROW


def boundaries(label_file: Path, shape: tuple[int, int]) -> np.ndarray:
    """The labelled boundaries of the car's lane, from a YOLO polygon file."""
    mask = np.zeros(shape, np.uint8)
    for line in label_file.read_text().splitlines():
        corners = np.array(line.split()[1:], float).reshape(-1, 2) * shape[::-1]
        cv2.fillPoly(mask, [corners.astype(np.int32)], 1)
    return mask


def paint_mask(image: np.ndarray, lines: np.ndarray, is_mountain_road: bool) -> np.ndarray:
    """Paint is what stands out on a labelled line. Whatever may be paint elsewhere is ignored."""
    red, green, blue = cv2.split(cv2.GaussianBlur(image, (3, 3), 0).astype(np.float32))
    light = (red + green) / 2
    light += np.maximum(light - blue, 0) / 2  # Yellow is no brighter than concrete.
    road = cv2.morphologyEx(light, cv2.MORPH_OPEN, np.ones((1, 61), np.uint8))
    ridge = light - road
    near_line = _grown(lines, 11, 3)
    peak = cv2.dilate(ridge * near_line, np.ones((3, 31), np.uint8))
    stands_out = peak > 0.3 * road + 12
    paint = (ridge > 0.45 * peak) & stands_out & near_line
    doubtful = _grown(lines, 15, 5) & ~stands_out

    # On the mountain road no paint lies in the car's lane or right of it. On the highways it may lie anywhere.
    unlabelled = ~near_line
    if is_mountain_road:
        unlabelled &= lines.cumsum(axis=1) == 0
    unlabelled[:ROAD_ROW] = False
    doubtful |= unlabelled & _grown(ridge > 0.15 * road + 6, 7, 5)
    doubtful[BONNET_ROW:] = False
    return np.where(paint, 1, np.where(doubtful, IGNORE, 0)).astype(np.uint8)


def windows(frame: Path, size: Size, count: int, chance: Chance) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of a frame and of its paint mask, from near the horizon down, stretched as a network's view may be."""
    image = read_image(frame)[TOP_ROW:]
    lines = boundaries(frame.parents[1] / "labels" / f"{frame.stem}.txt", (720, 1280))[TOP_ROW:]
    mask = paint_mask(image, lines, is_mountain_road=frame.name.startswith("harder"))
    for _ in range(count):
        width, top, bottom = chance.count(600, 1280), chance.count(0, 70), chance.count(290, 360)
        left = chance.count(0, 1280 - width)
        box = np.s_[top:bottom, left : left + width]
        piece, paint, ignored = (
            cv2.resize(plane[box], size, interpolation=cv2.INTER_AREA)
            for plane in (image, cv2.inRange(mask, 1, 1), cv2.inRange(mask, IGNORE, IGNORE))
        )
        yield piece, np.where(paint > 100, 1, np.where(ignored > 127, IGNORE, 0)).astype(np.uint8)


def _grown(mask: np.ndarray, across: int, down: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((down, across), np.uint8)) > 0
