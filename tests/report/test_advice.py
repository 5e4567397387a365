import shlex

import numpy as np
import pytest

from lanseg.confusion import PixelScores
from lanseg.geometry import Geometry
from lanseg.report.advice import advise, frame_causes
from lanseg.report.history import History
from lanseg.report.panels import Frame
from tests.evaluation.frames import LEFT, RIGHT, SIZE, drawn, labelled
from tests.predict.models import LANE, metadata

BOTH, THIN = drawn(LEFT, RIGHT), drawn(LEFT, RIGHT, width=0.002)
LEVEL = (0.6, 0.78, 0.8, 0.8, 0.8)


def advice(curve=LEVEL, training=0.8, last_loss=0.2, truth=BOTH, predicted=BOTH, size=(320, 96), crop_top=150):
    history = History(last={"step": 500})
    for step, value in zip(range(100, 501, 100), curve, strict=True):
        history.foreground_miou.add(step, value)
        history.train_iou.add(step, training)
        history.loss.add(step, last_loss if step == 500 else 0.2)
    hits = round(100 * curve[-1])
    scores = PixelScores(np.array([[1000, 0], [100 - hits, hits]]), LANE.names)
    worst = [Frame("a.png", labelled(predicted, predicted).prediction.image, truth, predicted)]
    model = metadata(geometry=Geometry(size=size, frame=SIZE, crop_top=crop_top))
    return advise(model, history, scores, worst, frame_causes(worst, scores))


@pytest.mark.parametrize(
    ("run", "action"),
    [
        ({}, "Look at the worst frames."),
        ({"curve": (0.4, 0.6, 0.7, 0.76, 0.8)}, "Train for more steps."),
        ({"curve": (0, 0, 0, 0, 0), "training": 0}, "Train for more steps."),
        ({"curve": (0.2,) * 5, "training": 0.25}, "Train for more steps."),
        ({"training": 0.75, "last_loss": 0.17}, "Train for more steps."),
        ({"training": 0.95, "last_loss": 0.17}, "Label more frames."),
        ({"curve": (0.6, 0.86, 0.84, 0.82, 0.8)}, "Label more frames."),
        ({"truth": THIN, "predicted": THIN, "size": (96, 32)}, "Use a larger size."),
        ({"crop_top": 220}, "Crop less."),
        ({"truth": drawn(LEFT)}, "Fix labels."),
        ({"predicted": drawn(LEFT)}, "Look at the worst frames."),
    ],
)
def test_each_sign_gives_its_advice_and_no_other(run, action):
    assert [each.action for each in advice(**run)] == [action]


def test_a_command_holds_no_path():
    (found,) = advice(curve=(0.4, 0.6, 0.7, 0.76, 0.8))
    assert shlex.split(found.command) == ["lanseg", "train", "--resume", "--out", "RUN", "--steps", "1000"]
