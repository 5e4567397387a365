"""What to try next, from a run's curves and its latest validation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.classes import IGNORE
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.geometry import round_trip, size_of
from lanseg.report.diagnosis import SUSPECT_LABEL, causes, diagnose
from lanseg.report.history import History, Series
from lanseg.report.panels import Frame
from lanseg.system.errors import quoted

RUN = "RUN"
"""Stands for the run folder in commands. The report gets shared, so it holds no path."""

# Differences of foreground mIoU.
_STILL_RISING = 0.01
_FALLEN = 0.03
_OVERFIT_GAP = 0.08
_POOR = 0.4
_LOW_CEILING = 0.9
# Fractions.
_MUCH_HIDDEN = 0.05
_LOSS_FALLING = 0.05


class Advice(NamedTuple):
    action: str
    reason: str
    command: str = ""


def frame_causes(worst: Sequence[Frame], scores: PixelScores) -> list[str]:
    """The cause of each worst frame. The usual error is estimated from the whole split's IoU."""
    diagnoses = [diagnose(frame.image, frame.truth, frame.predicted) for frame in worst]
    return causes(diagnoses, usual_error=(1 - scores.foreground_miou) / 2)


def advise(
    metadata: Metadata, history: History, scores: PixelScores, worst: Sequence[Frame], why: Sequence[str]
) -> list[Advice]:
    """The advice for a run. `why` has the cause of each of the `worst` frames."""
    review = quoted("lanseg", "eval", "--weights", RUN, "--split", "all", "--out", f"{RUN}/review")
    found = [
        *_labels_to_fix(worst, why, review),
        *_more_steps(history, scores),
        *_larger_size(metadata, worst),
        *_more_labels(history, scores),
    ]
    reason = (
        "The curves have levelled off, and the input size is large enough. Look for wrong labels and for "
        "the kinds of scene that fail, and label more of those."
    )
    return found or [Advice("Look at the worst frames.", reason, review)]


def _labels_to_fix(worst: Sequence[Frame], why: Sequence[str], review: str) -> Iterator[Advice]:
    if names := [frame.name for frame, cause in zip(worst, why, strict=True) if cause == SUSPECT_LABEL]:
        reason = (
            f"In {', '.join(names)}, the model finds what looks like a lane marking, and the label has none. "
            "If those labels are wrong, some of the training labels may be too. This ranks every frame:"
        )
        yield Advice("Fix labels.", reason, review)


def _more_steps(history: History, scores: PixelScores) -> Iterator[Advice]:
    if not history.last:
        return
    steps, values = history.foreground_miou.points()
    last, now = history.last["step"], scores.foreground_miou
    earlier = np.flatnonzero(steps <= 0.6 * last)
    command = quoted("lanseg", "train", "--resume", "--out", RUN, "--steps", 2 * last)
    if not scores.confusion[:, 1:].any():
        reason = "The model predicts only background. If that lasts, `lanseg check` shows how the labels were read."
    elif len(earlier) and now - (before := values[earlier].max()) >= _STILL_RISING:
        reason = (
            f"The validation score is still rising: {before:.3f} by step {steps[earlier[-1]]:,.0f}, and {now:.3f} now."
        )
    elif max(training := _training_iou(history) or 0, now) < _POOR:
        reason = f"The model does not yet fit its training frames: their IoU is {training:.2f}."
    elif training < now + _STILL_RISING and (fall := _late_fall(history.loss)) > _LOSS_FALLING:
        # A decaying learning rate flattens the end of every validation curve, however short the run.
        reason = (
            f"The loss fell by {fall:.0%} in the second half, and the model does no better on training frames (IoU "
            f"{training:.2f}) than on new ones ({now:.2f}), so it has more to learn from them."
        )
    elif not len(earlier):
        reason = "The run is too short to show whether the score has levelled off."
    else:
        return
    yield Advice("Train for more steps.", reason, command)


def _larger_size(metadata: Metadata, worst: Sequence[Frame]) -> Iterator[Advice]:
    """Advise a smaller crop or a larger size, if even a perfect network would score badly at the current ones."""
    count = len(metadata.classes)
    confusion, hidden, marked = np.zeros((count, count), np.int64), 0, 0
    for frame in worst:
        geometry = metadata.geometry.of_set(frame.set)
        seen = slice(geometry.first_row(size_of(frame.truth)), geometry.end_row(size_of(frame.truth)))
        confusion += confusion_matrix(frame.truth[seen], round_trip(geometry, frame.truth, count)[seen], count)
        by_row = np.count_nonzero((frame.truth > 0) & (frame.truth != IGNORE), axis=1)
        hidden, marked = hidden + by_row.sum() - by_row[seen].sum(), marked + by_row.sum()
    if hidden > _MUCH_HIDDEN * marked:
        reason = (
            f"The crop hides {hidden / marked:.0%} of the worst frames' labels. "
            "Start a run with a smaller --crop-top or --crop-bottom."
        )
        yield Advice("Crop less.", reason)
    ceiling, (width, height) = PixelScores(confusion, metadata.classes.names).foreground_miou, metadata.geometry.size
    if confusion[1:].any() and ceiling < _LOW_CEILING and not metadata.geometry.birds_eye:
        reason = (
            f"At {width}×{height} the lines are too thin: even a perfect network would reach an IoU of only "
            f"{ceiling:.2f} on the worst frames. Start a run with:"
        )
        yield Advice("Use a larger size.", reason, f"--size {2 * width}x{2 * height}")


def _more_labels(history: History, scores: PixelScores) -> Iterator[Advice]:
    now, training = scores.foreground_miou, _training_iou(history)
    best = history.foreground_miou.points()[1].max(initial=now)
    ious = {name: iou for name, iou in list(scores.iou.items())[1:] if iou is not None}
    top = max(ious.values(), default=0)
    if training is not None and training - now > _OVERFIT_GAP:
        reason = f"The model does better on training frames (IoU {training:.2f}) than on new ones ({now:.2f})."
    elif best - now > _FALLEN:
        reason = f"The validation score has fallen from {best:.3f} to {now:.3f}, so longer training will not help."
    elif top > _POOR and (weak := [name for name, iou in ious.items() if iou < top / 2]):
        reason = f"These classes are far behind the others, and need frames that show them: {', '.join(weak[:8])}."
    else:
        return
    command = quoted("lanseg", "suggest", "VIDEOS", "--weights", RUN, "--count", 20, "--out", "to-label")
    yield Advice("Label more frames.", reason, command)


def _late_fall(loss: Series) -> float:
    """The relative fall of the loss, from the middle fifth of the run to the last fifth."""
    values = loss.points()[1]
    if len(values) < 5:
        return 0.0
    middle, last = (float(fifth.mean()) for fifth in np.array_split(values, 5)[2::2])
    return 1 - last / middle if middle > 0 else 0.0


def _training_iou(history: History) -> float | None:
    """The mean training IoU of the last fifth of the run, since single readings are noisy."""
    values = history.train_iou.points()[1]
    return float(values[len(values) * 4 // 5 :].mean()) if len(values) else None
