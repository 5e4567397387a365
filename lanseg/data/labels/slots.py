"""The lanes of TuSimple, CULane and CurveLanes: one class for all, or a slot for each position across the road."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.discovery.source import Source
from lanseg.data.labels import shapes
from lanseg.data.labels.class_names import BINARY, declared_classes, fixed_classes
from lanseg.data.labels.shapes import Shape, paint, stroke
from lanseg.system.errors import LansegError

DEFAULT_WIDTH = 16
"""Pixels, as in CULane's own masks."""
MAX_LANES, MAX_POINTS, MAX_COORDINATE = 256, 10_000, 1_000_000
"""The public sets have at most 5 lanes an image, and about 60 points a lane."""


def check_lane_count(count: int, where: object) -> None:
    if count > MAX_LANES:
        raise LansegError(f"{where} has {count:,} lanes, over the limit of {MAX_LANES} an image.")


def check_lane(points: Any, where: object) -> None:
    if len(points) > MAX_POINTS:
        raise LansegError(f"{where} has a lane of {len(points):,} points, over the limit of {MAX_POINTS:,}.")
    if len(bad := np.extract(~(np.abs(points) <= MAX_COORDINATE), points)):
        raise LansegError(f"{where} has the coordinate {bad[0]!s:.20}. Write pixels, within ±{MAX_COORDINATE:,}.")


def line_width(config: DataConfig) -> int:
    """The width to draw lines at. Thinner lines than the benchmarks' train better: see benchmarks/lane_formats.py."""
    return config.line_width or (DEFAULT_WIDTH if config.slots == "fixed" else shapes.DEFAULT_WIDTH)


def wants_slots(config: DataConfig) -> bool:
    """Whether each lane position is a class. More than two names in `data.classes` imply that."""
    return bool(config.slots) or (config.slots is None and len(declared_classes(config) or BINARY) > 2)


def lane_classes(source: Source, usual: int, most_lanes: Callable[[], int]) -> tuple[Classes, tuple[int, ...]]:
    """The classes, and the class of each slot from the left. `usual` is the benchmark's own number of slots."""
    if not wants_slots(config := source.config):
        source.decisions["names"] = "one class for all lanes (data.slots=true gives each position its own)"
        return fixed_classes(source, Classes.from_names(BINARY))[0], (1, 1)
    named = len(declared_classes(config) or BINARY) - 1
    each_side = usual // 2 if config.slots == "fixed" else (max(usual, named, most_lanes()) + 1) // 2
    # left_1 and right_1 bound the car's lane.
    left = [f"left_{number}" for number in range(each_side, 0, -1)]
    right = [f"right_{number}" for number in range(1, each_side + 1)]
    own = Classes.from_names(["background", *left, *right], kinds=["background", *["slot"] * (2 * each_side)])
    classes, numbers = fixed_classes(source, own)
    source.decisions["names"] = "lane positions, counted outwards from the car"
    if len(classes) > 2:
        source.decisions["ignored"] = f"lanes beyond the {2 * each_side} slots"
    return classes, tuple(numbers[1:])


def draw_slots(lanes: Sequence[np.ndarray], frame: Size, width: int, slots: Sequence[int]) -> np.ndarray:
    """Draw each lane in its slot's class. `lanes` are in whole pixels, and `slots` has the classes from the left."""
    bottoms = sorted((_bottom_x(lane, frame[1]), index) for index, lane in enumerate(lanes) if len(lane))
    first = len(slots) // 2 - sum(x < frame[0] / 2 for x, _ in bottoms)
    # A side with too many lanes borrows the other's free slots. Lanes beyond that are ignored, not background.
    free = len(slots) - len(bottoms)
    first = min(max(first, min(free, 0)), max(free, 0))
    beyond = slots[0] if len(set(slots)) == 1 else IGNORE
    strokes = [
        Shape(slots[slot] if 0 <= slot < len(slots) else beyond, stroke(lanes[index] + 0.5, width, frame), slot)
        for slot, (_, index) in enumerate(bottoms, first)
    ]
    return paint(strokes, frame)


def _bottom_x(lane: np.ndarray, height: int) -> float:
    """The x at which the lane's nearer half, extended straight, meets the bottom row."""
    ordered = lane[np.argsort(lane[:, 1])]
    (far_x, far_y), (near_x, near_y) = ordered[(len(lane) - 1) // 2], ordered[-1]
    return float(near_x + (near_x - far_x) / (near_y - far_y) * (height - near_y) if near_y > far_y else near_x)
