"""CurveLanes' official score.

The rule is that of the authors' evaluator, `LaneMetricCore` in Huawei's Vega. It takes the canvas and the line width as
parameters. These are the values with which papers report CurveLanes, since CondLaneNet.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Sample
from lanseg.data.formats.curvelanes import SUFFIX, read_knots
from lanseg.evaluation.metrics.lanes import LabelledFrame, LaneCounts, Result, match, pooled
from lanseg.media.images import image_size, images_named
from lanseg.system.errors import LansegError

_CANVAS, _LINE_WIDTH = (224, 224), 5
_MAX_SAMPLES = 100_000


class CurveLanesMetric:
    def __init__(self) -> None:
        self.per_image: dict[str, LaneCounts] = {}
        self.notes: list[str] = []

    def add(self, frame: LabelledFrame) -> None:
        truth, size = read_knots(Path(str(frame.sample.label)))[0], frame.prediction.frame
        # Our pixel centres are at +0.5, and the data set counts whole pixels.
        found = [lane.points - 0.5 for lane in frame.prediction.lanes]
        self.per_image[frame.sample.name] = score_image(truth, size, found, size)

    def merge(self, other: CurveLanesMetric) -> None:
        self.per_image |= other.per_image

    def result(self) -> Result:
        return Result(pooled(self.per_image.values()), self.notes)


def score_image(
    truth: Sequence[np.ndarray], frame: Size, predicted: Sequence[np.ndarray], predicted_frame: Size
) -> LaneCounts:
    """Each side's points are in pixels of its own frame."""
    on_canvas = (
        [knots / np.divide(size, _CANVAS) for knots in lanes]
        for lanes, size in ((truth, frame), (predicted, predicted_frame))
    )
    hits = len(match(next(on_canvas), next(on_canvas), draw_lane))
    return LaneCounts(hits, len(predicted) - hits, len(truth) - hits)


def draw_lane(knots: np.ndarray) -> np.ndarray:
    """A natural cubic spline over chord length, sampled at each pixel's length from each knot, and truncated."""
    from scipy.interpolate import CubicSpline

    canvas = np.zeros(_CANVAS[::-1], np.uint8)
    along = np.append(0, np.cumsum(np.hypot(*np.diff(knots, axis=0).T)))
    # A repeated point makes the official program divide by zero.
    along, distinct = np.unique(along, return_index=True)
    if len(along) > 1:
        step = max(along[-1] / _MAX_SAMPLES, 1)
        samples = np.concatenate([np.arange(start, end, step) for start, end in itertools.pairwise(along)])
        curve = np.vstack([CubicSpline(along, knots[distinct], bc_type="natural")(samples), knots[-1]])
        cv2.polylines(canvas, [curve.astype(np.int32)], False, 1, _LINE_WIDTH)
    return canvas


def check(samples: Sequence[Sample]) -> None:
    if other := next((each for each in samples if not str(each.label).lower().endswith(SUFFIX)), None):
        raise LansegError(f"{other.image} has no CurveLanes label. Give --data that data set, or leave out --format.")


def score_files(truth: Path, pred: Path, list_file: Path | None = None) -> CurveLanesMetric:
    """Files are paired by name."""
    truths, predictions = _by_name(truth), _by_name(pred)
    missing = sorted(truths.keys() - predictions.keys())
    if len(missing) == len(truths):
        raise LansegError(
            f"{pred} has a prediction for none of the {len(truths):,} images, such as {missing[0]}. "
            f"Its files need the same names as those in {truth}."
        )
    total = CurveLanesMetric()
    for name, file in truths.items():
        lanes, frame = read_knots(file)
        found, predicted_frame = read_knots(predictions[name]) if name in predictions else ([], _CANVAS)
        if not (frame := frame or _size_of_image(file) or predicted_frame):
            raise LansegError(
                f"The frame's size is not known for {file}. Keep the images in images/ beside its folder, or add "
                f'"Shape": {{"width": 2560, "height": 1440}} to {predictions[name]}.'
            )
        total.per_image[name] = score_image(lanes, frame, found, predicted_frame or frame)
    if missing:
        total.notes.append(
            f"{len(missing):,} of {len(truths):,} images have no prediction file and count as having no lanes, "
            f"first {missing[0]}."
        )
    return total


def _by_name(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(folder.rglob(f"[!.]*{SUFFIX}")):
        if (first := files.setdefault(file.name, file)) != file:
            raise LansegError(f"{first} and {file} have the same name. Give the folder of one split.")
    if not files:
        raise LansegError(f"{folder} has no {SUFFIX} file. CurveLanes' score compares two folders of them.")
    return files


def _size_of_image(label: Path) -> Size | None:
    stem = label.name.removesuffix(SUFFIX)
    for image in (*images_named(label.parent.parent / "images" / stem), *images_named(label.parent / stem)):
        with contextlib.suppress(LansegError):
            return image_size(image)
    return None
