"""What a file of lanes may hold. The public sets have at most 5 lanes an image and about 60 points a lane."""

from __future__ import annotations

import numpy as np

from lanseg.system.errors import LansegError

MAX_LANES = 256
MAX_POINTS = 10_000
MAX_COORDINATE = 1_000_000


def check_lane_count(count: int, where: str) -> None:
    if count > MAX_LANES:
        raise LansegError(f"{where} has {count:,} lanes, over the limit of {MAX_LANES} an image.")


def check_point_count(count: int, where: str) -> None:
    if count > MAX_POINTS:
        raise LansegError(f"{where} has a lane of {count:,} points, over the limit of {MAX_POINTS:,}. Keep fewer.")


def check_coordinates(values: np.ndarray, where: str) -> None:
    if len(bad := values[~(np.abs(values) <= MAX_COORDINATE)]):
        raise LansegError(
            f"{where} has the coordinate {bad[0]:g}. Coordinates are pixels: finite, and within ±{MAX_COORDINATE:,}."
        )
