"""Frames with a known truth and a known prediction."""

from pathlib import Path

import cv2
import numpy as np

from lanseg.data.dataset import Dataset, Sample
from lanseg.evaluation.metrics.lanes import LabelledFrame
from tests.predict.models import LANE, prediction_of

SIZE = (640, 360)
LEFT, RIGHT = np.array([[0.2, 1], [0.44, 0.45]]), np.array([[0.8, 1], [0.56, 0.45]])


def drawn(*lines, size=SIZE, width=0.012, value=1):
    """Points and width are fractions of the frame."""
    mask = np.zeros(size[::-1], np.uint8)
    for line in lines:
        cv2.polylines(mask, [np.rint(line * size).astype(np.int32)], False, value, round(width * size[0]))
    return mask


def labelled(truth, predicted, *, paint=None, confidence=0.95, classes=LANE, name="a.png", reader=None):
    """The picture shows `paint`, or else the truth."""
    image = np.repeat(np.where((truth if paint is None else paint) > 0, 220, 70).astype(np.uint8)[..., None], 3, axis=2)
    dataset = Dataset(Path(), "folders", classes, reader or (lambda *_: truth), ())
    prediction = prediction_of(image, predicted, classes, confidence)
    return LabelledFrame(dataset, Sample(name, name), prediction)
