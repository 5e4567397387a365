"""CULane's official score."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from lanseg.annotations.culane import SUFFIX, draw_lane, lanes_path, read_lanes, read_list, scene_lists
from lanseg.evaluation.evaluator import LabelledFrame, Result, Scope
from lanseg.predict.writers.submissions import CULANE_MOST_LANES, surest_lanes
from lanseg.reader.dataset import Sample
from lanseg.system.errors import LansegError

_MATCH_IOU = 0.5


class Counts(NamedTuple):
    tp: int
    fp: int
    fn: int


def pooled(per_image: Iterable[Counts]) -> dict[str, Any]:
    tp, fp, fn = map(sum, zip(Counts(0, 0, 0), *per_image, strict=True))
    shares = {"precision": tp / max(tp + fp, 1), "recall": tp / max(tp + fn, 1)}
    return {"tp": tp, "fp": fp, "fn": fn, **shares, "f1": 2 * tp / max(2 * tp + fp + fn, 1)}


class CULaneEvaluator:
    def __init__(self, scope: Scope | None = None) -> None:
        self.folders = scope.folders if scope else ()
        self.per_image: dict[str, Counts] = {}
        self.notes: list[str] = []

    def add(self, frame: LabelledFrame) -> None:
        # Our pixel centres are at +0.5, and the data set counts whole pixels.
        found = [points - 0.5 for points in surest_lanes(frame.prediction, CULANE_MOST_LANES)]
        self.per_image[frame.sample.name] = score_image(read_lanes(_lanes_file(frame.sample)), found)

    def merge(self, other: CULaneEvaluator) -> None:
        self.per_image |= other.per_image

    def result(self) -> Result:
        """With the scores of each scene that has scored images, by the first folder that has lists of scenes."""
        scenes = {}
        for scene, file in next(filter(None, map(scene_lists, self.folders)), dict[str, Path]()).items():
            if names := self.per_image.keys() & read_list(file):
                scenes[scene] = pooled(self.per_image[name] for name in names)
        return Result(pooled(self.per_image.values()) | ({"scenes": scenes} if scenes else {}), self.notes)


def score_image(truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray]) -> Counts:
    from scipy.optimize import linear_sum_assignment

    hits = 0
    if len(truth) and len(predicted):
        guesses = [draw_lane(points) for points in predicted]
        iou = np.array([[_iou(lane, guess) for guess in guesses] for lane in map(draw_lane, truth)])
        hits = int((iou[linear_sum_assignment(iou, maximize=True)] > _MATCH_IOU).sum())
    return Counts(hits, len(predicted) - hits, len(truth) - hits)


def check(samples: Sequence[Sample]) -> None:
    if missing := [file for file in map(_lanes_file, samples) if not file.is_file()]:
        raise LansegError(
            f"{len(missing):,} of {len(samples):,} images have no CULane label, first {missing[0]}. "
            "Unpack the annotations beside the images, or leave out --format."
        )


def score_files(truth: Path, pred: Path, list_file: Path | None = None) -> CULaneEvaluator:
    """Score the listed images, or with no list every .lines.txt under `truth`."""
    for folder in (truth, pred):
        if not folder.is_dir():
            raise LansegError(f"{folder} is not a folder. CULane's score compares two folders of {SUFFIX} files.")
    images = listed_images(list_file) if list_file else _images_under(truth)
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
    total = CULaneEvaluator()
    total.folders = [truth, list_file.parent] if list_file else [truth]
    for image in images:
        found = [] if image in missing else read_lanes(lanes_path(pred, image))
        total.per_image[image] = score_image(read_lanes(lanes_path(truth, image)), found)
    if missing:
        total.notes.append(
            f"{len(missing)} of {len(images)} images have no prediction file and count as having no lanes, "
            f"first {min(missing)}."
        )
    if (counts := pooled(total.per_image.values()))["fn"] and not counts["tp"]:
        total.notes.append("No predicted lane matches a true one. Points must be x y in pixels of the 1640×590 frame.")
    return total


def listed_images(list_file: Path) -> list[str]:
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


def _lanes_file(sample: Sample) -> Path:
    return Path(sample.image).with_suffix(SUFFIX)


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.countNonZero(first & second) / max(cv2.countNonZero(first | second), 1)
