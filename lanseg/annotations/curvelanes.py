"""CurveLanes' .lines.json files."""

from __future__ import annotations

import json
from collections.abc import Iterable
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
    return [_thinned(spline(knots.astype(np.float32)).astype(float)) for knots in read_knots(path)[0]]


def format_lanes(polylines: Iterable[np.ndarray], frame: tuple[int, int]) -> str:
    """A prediction as the evaluator reads it. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lines = [[{"x": f"{x:.3f}", "y": f"{y:.3f}"} for x, y in points - 0.5] for points in polylines]
    return json.dumps({"Lines": lines, "Shape": {"width": frame[0], "height": frame[1]}})


def read_knots(path: Path) -> tuple[list[np.ndarray], tuple[int, int] | None]:
    """Each lane's points as they are written, and the frame's size if the file gives it, as predictions do."""
    try:
        whole = json.loads(read_text(path, MAX_FILE_BYTES))
        check_lane_count(len(whole["Lines"]), str(path))
        lanes = [np.array([[point["x"], point["y"]] for point in line], float) for line in whole["Lines"] if line]
        frame = (int(whole["Shape"]["width"]), int(whole["Shape"]["height"])) if whole.get("Shape") else None
        if frame and min(frame) < 1:
            raise ValueError("Shape has a side under 1")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise LansegError(
            f'{path} is not {{"Lines": [[{{"x": "1.5", "y": "2.5"}}, ...], ...]}} ({error!s:.80}). Replace the file.'
        ) from None
    for knots in lanes:
        check_point_count(len(knots), str(path))
        check_coordinates(knots, str(path))
    return lanes, frame


def _thinned(curve: np.ndarray) -> np.ndarray:
    return curve[np.linspace(0, len(curve) - 1, min(len(curve), _POINTS_A_LANE), dtype=int)]
