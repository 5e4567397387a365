"""How wrong one frame is, and in what way.

IoU ranks frames badly: a thin line that is two pixels off loses more of it than one that is half missing. So a wrong
pixel counts here by how far it is from a right one, and by the model's confidence.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.geometry import runs_of

SUSPECT_LABEL = "label looks wrong"
BAD = 0.1
"""The error from which a frame is bad, and gets a cause."""

_MAX_WIDTH = 1280
# In frame widths.
_WHOLLY_WRONG = 1 / 160
_SHIFT_REACH = 1 / 16
_WIDEST_PAINT = 1 / 16
_UNCERTAIN_WEIGHT = 0.3
_LEAST_WEIGHT = 280
"""The least total weight: a third of a typical lane at width 1280. A speck on an empty road is then a small error."""


class Evidence(NamedTuple):
    """Means over a group of predicted pixels."""

    confidence: float
    contrast: float
    """How much brighter they are than the road on both sides, from 0 to 255."""


class Diagnosis(NamedTuple):
    error: float
    """0 where truth and prediction agree, and 1 where the model is confident and nothing agrees."""
    kind: str = ""
    """The largest part of the error: missed, extra, shifted or wrong class."""
    agreed: Evidence | None = None
    disputed: Evidence | None = None
    """For the pixels that the model marks and the label does not, if they are a large part of the error."""

    def score(self, is_suspect: bool = False) -> float:
        """The frame's score. A suspect label's is squared, which about doubles a small error, to list it first."""
        return (1 - self.error) ** (2 if is_suspect else 1)


def diagnose(image: np.ndarray, truth: np.ndarray, mask: np.ndarray, confidence: np.ndarray | None = None) -> Diagnosis:
    step = math.ceil(truth.shape[1] / _MAX_WIDTH)
    truth, mask = truth[::step, ::step].copy(), mask[::step, ::step].copy()
    ignored = truth == IGNORE
    truth[ignored] = mask[ignored] = 0
    if not len(rows := np.flatnonzero((truth | mask).any(axis=1))):
        return Diagnosis(0.0)
    band, width = slice(rows[0], rows[-1] + 1), truth.shape[1]
    truth, mask = truth[band], mask[band]
    confident = np.ones(truth.shape, np.float32) if confidence is None else confidence[::step, ::step][band]
    true, found = _Side(truth, mask, confident), _Side(mask, truth, confident)

    wrong_class = true.wrong_class + found.wrong_class
    # A half-erased line also has errors close to it, but only a shift has them in both masks.
    shift = min(true.near, found.near)
    parts = {
        "missed": true.error.sum() - true.wrong_class - shift,
        "extra": found.error.sum() - found.wrong_class - shift,
        "shifted": 2 * shift,
        "wrong class": wrong_class,
    }
    total = sum(parts.values())
    error = total / max(true.weight + found.weight, _LEAST_WEIGHT * (width / _MAX_WIDTH) ** 1.5)

    # Red, because yellow and white paint are both bright in it.
    red = cv2.blur(np.ascontiguousarray(image[::step, ::step][band, :, 0]), (3, 3))
    contrast = cv2.morphologyEx(red, cv2.MORPH_TOPHAT, np.ones((1, round(width * _WIDEST_PAINT) | 1), np.uint8))

    def evidence(chosen: np.ndarray) -> Evidence | None:
        places = found.places[chosen]
        return (
            Evidence(float(found.confidence[chosen].mean()), float(contrast.take(places).mean()))
            if len(places)
            else None
        )

    # The image can show that there is paint, but not its class.
    is_unlabelled = (found.distance > found.reach / 2) & ~found.is_wrong_class
    disputed = evidence(is_unlabelled) if found.error.sum() - found.wrong_class > total / 4 else None
    return Diagnosis(float(error), max(parts, key=parts.__getitem__), evidence(found.distance == 0), disputed)


class _Side:
    """The foreground pixels of one mask, each with its distance from the other mask and its error."""

    def __init__(self, own: np.ndarray, other: np.ndarray, confidence: np.ndarray) -> None:
        width = own.shape[1]
        self.reach = max(width * _WHOLLY_WRONG, 2)
        self.places = np.flatnonzero(own > 0)
        self.confidence = confidence[np.divmod(self.places, width)]
        values, present = own.take(self.places), np.unique(runs_of(other)[0])
        self.distance = np.full(len(values), np.inf)
        to_other_class = self.distance.copy()
        for value in present[present > 0].tolist():
            distance = cv2.distanceTransform((other != value).view(np.uint8), cv2.DIST_L2, 3).take(self.places)
            self.distance[values == value] = distance[values == value]
            np.minimum(to_other_class, distance, out=to_other_class, where=values != value)

        # Weight a run by the square root of its length, so that near, wide paint does not outweigh far, thin paint.
        run_values, lengths = runs_of(np.pad(own, ((0, 0), (0, 1))))
        lengths = lengths[run_values > 0]
        weights = np.repeat(lengths**-0.5, lengths)
        # Outside the crop the confidence is 0, and the miss is certain.
        certainty = np.where(self.confidence > 0, np.maximum(2 * self.confidence - 1, 0), 1)
        self.weight = weights.sum()
        self.error = weights * np.minimum(self.distance / self.reach, 1)
        self.error *= _UNCERTAIN_WEIGHT + (1 - _UNCERTAIN_WEIGHT) * certainty
        self.is_wrong_class = to_other_class < np.minimum(self.distance, self.reach)
        self.wrong_class = self.error[self.is_wrong_class].sum()
        self.near = self.error[~self.is_wrong_class & (self.distance < width * _SHIFT_REACH)].sum()


def causes(diagnoses: Sequence[Diagnosis], usual_error: float | None = None) -> list[str]:
    """Each frame's cause: its kind of error, or SUSPECT_LABEL, or "" for a good frame.

    A label is suspect if the error is far above the usual one, and the unlabelled predictions are about as confident
    and as bright as the labelled ones. By default, `usual_error` is the median over the frames with markings.
    """
    agreed = [each.agreed for each in diagnoses if each.agreed]
    if usual_error is None:
        usual_error = median([each.error for each in diagnoses if each.kind] or [0.0])
    confidence, contrast = np.median(agreed, axis=0) if agreed else (math.inf, math.inf)
    suspect_from = max(1.5 * BAD, 2.5 * usual_error)

    def cause(frame: Diagnosis) -> str:
        if frame.error < BAD:
            return ""
        if not frame.disputed or frame.error < suspect_from:
            return frame.kind
        is_paint = frame.disputed.confidence >= 0.88 * confidence and frame.disputed.contrast >= 0.3 * contrast
        return SUSPECT_LABEL if is_paint else frame.kind

    return list(map(cause, diagnoses))
