"""CULane's lists and .lines.txt files, and its official score."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.errors import LansegError
from lanseg.files import read_text
from lanseg.metrics.limits import check_coordinates, check_lane_count, check_point_count

FRAME_SIZE = (1640, 590)
SUFFIX = ".lines.txt"
MAX_LANES_FILE_BYTES = 4 << 20
MAX_LIST_BYTES = 256 << 20

_LINE_WIDTH = 30
_MATCH_IOU = 0.5
_SAMPLES_A_SEGMENT = 50
_LISTED_IMAGE = re.compile(r"""[\s"']*(.+?\.(?:jpe?g|png|bmp|webp|lines\.txt))(?:[\s,;|"']|$)""", re.IGNORECASE)


class Counts(NamedTuple):
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True)
class Scores:
    per_image: dict[str, Counts]
    notes: tuple[str, ...] = ()
    """Warnings for the user: why the score may be lower than the lanes deserve."""

    def as_json(self) -> dict[str, float]:
        tp, fp, fn = (sum(counts[field] for counts in self.per_image.values()) for field in range(3))
        return {
            "tp": tp,
            "fp": fp,
            "fn": fn,
            "precision": tp / max(tp + fp, 1),
            "recall": tp / max(tp + fn, 1),
            "f1": 2 * tp / max(2 * tp + fp + fn, 1),
        }

    def subset(self, images: Iterable[str]) -> Scores:
        """The scores of those `images` that were scored, such as one scene's."""
        return Scores({name: self.per_image[name] for name in images if name in self.per_image})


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


def draw_lane(points: np.ndarray, width: int = _LINE_WIDTH) -> np.ndarray:
    """The 0/1 picture of a lane that the score compares."""
    canvas = np.zeros(FRAME_SIZE[::-1], np.uint8)
    if len(points) >= 2:
        corners = np.rint(_spline(points.astype(np.float32))).astype(np.int32)
        # Most samples round to the pixel before, and would only draw its disc again.
        moved = np.r_[True, (corners[1:-1] != corners[:-2]).any(axis=1), True]
        cv2.polylines(canvas, [corners[moved]], False, 1, width)
    return canvas


def score_image(truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray]) -> Counts:
    from scipy.optimize import linear_sum_assignment

    hits = 0
    if len(truth) and len(predicted):
        guesses = [draw_lane(points) for points in predicted]
        iou = np.array([[_iou(lane, guess) for guess in guesses] for lane in map(draw_lane, truth)])
        hits = int((iou[linear_sum_assignment(iou, maximize=True)] > _MATCH_IOU).sum())
    return Counts(hits, len(predicted) - hits, len(truth) - hits)


def score_folders(truth: Path, pred: Path, list_file: Path | None = None) -> Scores:
    """Score the listed images, or with no list every .lines.txt under `truth`."""
    for folder in (truth, pred):
        if not folder.is_dir():
            raise LansegError(f"{folder} is not a folder. CULane's score compares two folders of {SUFFIX} files.")
    images = _unique(list_file) if list_file else _images_under(truth)
    if unlabelled := [image for image in images if not lanes_path(truth, image).is_file()]:
        raise LansegError(
            f"{truth} has no lanes file for {len(unlabelled)} of the {len(images)} images in {list_file}, first "
            f"{lanes_path(truth, unlabelled[0])}. Give the folder that the list's paths start from."
        )
    missing = {image for image in images if not lanes_path(pred, image).is_file()}
    if len(missing) == len(images):
        raise LansegError(
            f"{pred} has a prediction for none of the {len(images)} images, such as {lanes_path(pred, images[0])}. "
            f"It needs the same sub-folders as {truth}."
        )
    per_image = {
        image: score_image(
            read_lanes(lanes_path(truth, image)), [] if image in missing else read_lanes(lanes_path(pred, image))
        )
        for image in images
    }
    return Scores(per_image, _notes(per_image, missing))


def _notes(per_image: dict[str, Counts], missing: set[str]) -> tuple[str, ...]:
    notes = []
    if missing:
        notes.append(
            f"{len(missing)} of {len(per_image)} images have no prediction file and count as having no lanes, "
            f"first {min(missing)}."
        )
    total = Scores(per_image).as_json()
    if total["fn"] and not total["tp"]:
        notes.append("No predicted lane matches a true one. Points must be x y in pixels of the 1640×590 frame.")
    return tuple(notes)


def _unique(list_file: Path) -> list[str]:
    images = read_list(list_file)
    [(image, count)] = Counter(images).most_common(1)
    if count > 1:
        raise LansegError(f"{list_file} names {image} {count} times. List each image once.")
    return images


def _images_under(folder: Path) -> list[str]:
    files = sorted(file for file in folder.rglob(f"*{SUFFIX}") if not file.name.startswith("."))
    if not files:
        raise LansegError(f"{folder} has no {SUFFIX} file. Give the folder that holds the true lanes.")
    return [file.relative_to(folder).as_posix().removesuffix(SUFFIX) + ".jpg" for file in files]


def _rows(path: Path, max_bytes: int) -> list[str]:
    """Every line, with comments and empty spreadsheet rows as empty strings."""
    rows = (row.strip().strip("\ufeff\x1a,; \t") for row in read_text(path, max_bytes).split("\n"))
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


def _spline(points: np.ndarray) -> np.ndarray:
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


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.countNonZero(first & second) / max(cv2.countNonZero(first | second), 1)
