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
from lanseg.evaluation.metrics.lanes import LabelledFrame, Result, count_matches, lane_scores, notes_on_missing
from lanseg.media.images import image_size, images_named
from lanseg.system.errors import LansegError

_CANVAS, _LINE_WIDTH = (224, 224), 5
_MAX_SAMPLES = 100_000


def has_label(sample: Sample) -> bool:
    return str(sample.label).lower().endswith(SUFFIX)


def count(frame: LabelledFrame) -> np.ndarray:
    truth, size = read_knots(Path(str(frame.sample.label)))[0], frame.prediction.frame
    # Our pixel centres are at +0.5, and the data set counts whole pixels.
    return score_image(truth, size, [lane.points - 0.5 for lane in frame.prediction.lanes], size)


def result(counts: np.ndarray) -> Result:
    return Result(lane_scores(counts))


def score_image(
    truth: Sequence[np.ndarray], frame: Size, predicted: Sequence[np.ndarray], predicted_frame: Size
) -> np.ndarray:
    """The TP, FP and FN of one image. Truth and prediction are each in pixels of their own frame."""
    truth = [knots / np.divide(frame, _CANVAS) for knots in truth]
    return count_matches(truth, [knots / np.divide(predicted_frame, _CANVAS) for knots in predicted], draw_lane)


def draw_lane(knots: np.ndarray) -> np.ndarray:
    """Draw a lane as the evaluator does: a natural cubic spline over chord length, sampled at 1 px steps."""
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


def score_files(truth: Path, pred: Path) -> Result:
    """Score two folders, whose files are paired by name."""
    truths, predictions = _by_name(truth), _by_name(pred)
    notes, total = notes_on_missing(truths.keys() - predictions.keys(), len(truths), truth, pred), np.zeros(3, int)
    for name, file in truths.items():
        lanes, frame = read_knots(file)
        found, predicted_frame = read_knots(predictions[name]) if name in predictions else ([], _CANVAS)
        if not (frame := frame or _size_of_image(file) or predicted_frame):
            raise LansegError(
                f"The frame's size is not known for {file}. Keep the images in images/ beside its folder, or add "
                f'"Shape": {{"width": 2560, "height": 1440}} to {predictions[name]}.'
            )
        total += score_image(lanes, frame, found, predicted_frame or frame)
    return Result(lane_scores(total), notes)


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
