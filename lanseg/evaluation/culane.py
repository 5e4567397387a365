"""CULane's official score."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.annotations.culane import (
    SUFFIX,
    draw_lane,
    lanes_path,
    read_lanes,
    read_list,
)
from lanseg.system.errors import LansegError

_MATCH_IOU = 0.5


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


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.countNonZero(first & second) / max(cv2.countNonZero(first | second), 1)
