"""CurveLanes' .lines.json files."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from lanseg.annotations.culane import spline
from lanseg.annotations.limits import check_coordinates, check_lane_count, check_point_count
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

SUFFIX = ".lines.json"
MAX_FILE_BYTES = 4 << 20

_POINTS_A_LANE = 400


def read_lanes(path: Path) -> list[np.ndarray]:
    """The curve through each lane's knots, N×2, in the file's whole-pixel coordinates."""
    try:
        lines = json.loads(read_text(path, MAX_FILE_BYTES))["Lines"]
        check_lane_count(len(lines), str(path))
        lanes = [np.array([[point["x"], point["y"]] for point in line], float) for line in lines if line]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise LansegError(
            f'{path} is not {{"Lines": [[{{"x": "1.5", "y": "2.5"}}, ...], ...]}} ({error!s:.80}). Unpack it again.'
        ) from None
    for knots in lanes:
        check_point_count(len(knots), str(path))
        check_coordinates(knots, str(path))
    return [_thinned(spline(knots.astype(np.float32)).astype(float)) for knots in lanes]


def _thinned(curve: np.ndarray) -> np.ndarray:
    return curve[np.linspace(0, len(curve) - 1, min(len(curve), _POINTS_A_LANE), dtype=int)]
