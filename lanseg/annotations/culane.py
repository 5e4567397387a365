"""CULane's lists and .lines.txt files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from lanseg.annotations.limits import check_coordinates, check_lane_count, check_point_count
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

FRAME_SIZE = (1640, 590)
SUFFIX = ".lines.txt"
MAX_LANES_FILE_BYTES = 4 << 20
MAX_LIST_BYTES = 256 << 20

_LINE_WIDTH = 30
_SAMPLES_A_SEGMENT = 50
_LISTED_IMAGE = re.compile(r"""[\s"']*(.+?\.(?:jpe?g|png|bmp|webp|lines\.txt))(?:[\s,;|"']|$)""", re.IGNORECASE)


def lanes_path(root: Path, image: str) -> Path:
    """The file that holds a listed image's lanes."""
    return root / (image if image.endswith(SUFFIX) else image.rpartition(".")[0] + SUFFIX)


def read_lanes(path: Path) -> list[np.ndarray]:
    """Each lane's points, N×2."""
    rows = [(number, row) for number, row in enumerate(_rows(path, MAX_LANES_FILE_BYTES), 1) if row]
    check_lane_count(len(rows), str(path))
    return [_parse_lane(row, f"{path}, line {number}") for number, row in rows]


def format_lanes(polylines: Iterable[np.ndarray]) -> str:
    """The text of a .lines.txt file. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lanes = (points.ravel() - 0.5 for points in polylines if len(points))
    return "".join(" ".join(f"{value:.3f}" for value in lane) + "\n" for lane in lanes)


def read_list(path: Path) -> list[str]:
    """The image at the start of each line, relative to the data set. Rows above the first image are a header."""
    images = []
    for number, row in enumerate(_rows(path, MAX_LIST_BYTES), 1):
        if found := _LISTED_IMAGE.match(row[:4096]):
            images.append(found[1].replace("\\", "/").removeprefix("./").lstrip("/"))
        elif row and images:
            raise LansegError(f"{path}, line {number} names no image: {row!r:.60}. Write /folder/00000.jpg.")
    if not images:
        raise LansegError(f"{path} names no image. Write one on each line, such as /folder/00000.jpg.")
    return images


def scene_lists(root: Path) -> dict[str, Path]:
    """The test set's lists by scene (normal, crowd, night...), given the data set's folder or its `list` folder."""
    files = sorted([*root.glob("list/test_split/*.txt"), *root.glob("test_split/*.txt")])
    return {re.sub(r"^test\d+_", "", file.stem): file for file in files if not file.name.startswith(".")}


def draw_lane(points: np.ndarray, width: int = _LINE_WIDTH, frame: tuple[int, int] = FRAME_SIZE) -> np.ndarray:
    """The 0/1 picture of a lane that the score compares."""
    canvas = np.zeros(frame[::-1], np.uint8)
    if len(points) >= 2:
        corners = np.rint(spline(points.astype(np.float32))).astype(np.int32)
        # Most samples round to the pixel before, and would only draw its disc again.
        moved = np.r_[True, (corners[1:-1] != corners[:-2]).any(axis=1), True]
        cv2.polylines(canvas, [corners[moved]], False, 1, width)
    return canvas


def _rows(path: Path, max_bytes: int) -> list[str]:
    """Every line, with comments and empty spreadsheet rows as empty strings."""
    rows = (row.strip().strip("\x1a,; \t") for row in read_text(path, max_bytes).split("\n"))
    return ["" if row.startswith("#") else row for row in rows]


def _parse_lane(row: str, where: str) -> np.ndarray:
    words = re.split(r"[\s,;]+", row)
    check_point_count(len(words) // 2, where)
    if "." not in row and re.search(r"\d,\d", row) and re.search(r"[\s;]", row):
        raise LansegError(f"{where} has commas that may be decimal marks. Write x y x y ..., such as 532.5 590.")
    try:
        values = np.array(words, float)
    except ValueError as error:
        raise LansegError(f"{where}: {error!s:.80}. Write a lane as x y x y ... in pixels.") from None
    if len(values) % 2:
        raise LansegError(f"{where} has {len(values)} numbers, so one point lacks its y. Write x y x y ...")
    check_coordinates(values, where)
    return values.reshape(-1, 2)


def spline(points: np.ndarray) -> np.ndarray:
    """As the official program has it, the points and their differences are float32, and the rest float64."""
    from scipy.linalg import solve_banded

    # A repeated point makes the official program divide by zero.
    distinct = points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]]
    if len(distinct) < 3:
        return distinct[[0, -1]]
    steps = np.diff(distinct, axis=0).astype(float)
    chords = np.hypot(*steps.T)[:, None]
    bands = np.hstack([chords[:-1], 2 * (chords[:-1] + chords[1:]), chords[1:]]).T
    bends = np.zeros((len(distinct), 2))
    bends[1:-1] = solve_banded((1, 1), bands, 6 * np.diff(steps / chords, axis=0))
    slopes = steps / chords - chords * (2 * bends[:-1] + bends[1:]) / 6
    t = chords / _SAMPLES_A_SEGMENT * np.arange(_SAMPLES_A_SEGMENT)[:, None, None]
    samples = distinct[:-1] + slopes * t + bends[:-1] / 2 * t**2 + np.diff(bends, axis=0) / (6 * chords) * t**3
    return np.vstack([samples.swapaxes(0, 1).reshape(-1, 2), distinct[-1]]).astype(np.float32)
