"""Which ridges are lanes and where those end, and how that is learnt from labelled frames."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanseg.checkpoint import LaneRules
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.lanes.curves import columns_at, evenly, fit_cubic, without_hooks
from lanseg.lanes.extract import unit_of
from lanseg.lanes.ridges import Ridge
from lanseg.lanes.road import Lane

_USUAL_CONFIDENCE = 0.45
_THRESHOLDS = np.linspace(0.1, 0.9, 81)
_DOUBT = 0.1
"""Over how much confidence a ridge goes from likely false to likely true."""
_MODEL_SPREAD, _CLASS_SPREAD = 0.08, 0.12
"""How far a model's threshold is expected from the usual one, and a class's from its model's."""
_MARGIN = 0.06
"""Below even odds: a missed lane costs more than a false one."""
_MATCH = 30
"""In thousandths of the frame's longer side, across the line."""
_OVERSHOOT = 0.005
"""In frame heights. Labels are sampled every few rows, and their last row should be on the lane."""
_FEW = 4
"""With this many lanes to learn from, a shift is trusted by half."""


@dataclass(frozen=True)
class Example:
    """In the frame's pixels."""

    ridges: Sequence[Ridge]
    truth: Sequence[np.ndarray]
    """Each from the bottom up."""
    frame: Size


def apply_rules(ridges: Sequence[Ridge], frame: Size, classes: Classes, rules: LaneRules) -> list[Lane]:
    """`ridges` are in the frame's pixels, the surest first."""
    thresholds = [rules.min_confidence.get(name, _USUAL_CONFIDENCE) for name in classes.names]
    sure = [ridge for ridge in ridges if ridge.confidence >= thresholds[ridge.class_index]]
    fars = [_far_end(ridge, ridges, rules.far_pull) + rules.far_shift * frame[1] for ridge in sure]
    for (first, one), (second, other) in itertools.combinations(enumerate(sure), 2):
        meeting = _meeting_row(one, other, max(fars[first], fars[second]), 3 * unit_of(frame))
        fars[first], fars[second] = max(fars[first], meeting), max(fars[second], meeting)
    lanes = []
    for ridge, far in zip(sure, fars, strict=True):
        near = ridge.near if rules.near_end is None else rules.near_end * frame[1]
        if len(points := _in_frame(ridge, near, far, frame)) > 1:
            points, name = without_hooks(evenly(points)), classes.names[ridge.class_index]
            lanes.append(Lane(points, ridge.class_index, name, ridge.confidence, fit_cubic(points)))
    return lanes


def _far_end(ridge: Ridge, ridges: Sequence[Ridge], pull: float) -> float:
    """Labellers tend to end a frame's lanes at one distance, which its surest ridges show best."""
    surest = sorted(each.far for each in ridges[:3])
    return ridge.far + pull * ((surest[len(surest) // 2] + surest[(len(surest) - 1) // 2]) / 2 - ridge.far)


def _meeting_row(one: Ridge, other: Ridge, far: float, gap: float) -> float:
    """The row above which two converging lanes would touch or cross, or 0. A fork lower down is left as it is."""
    rows = np.linspace(far + max(min(one.near, other.near) - far, 0) / 3, far, 16)
    apart = columns_at(one.points, rows) - columns_at(other.points, rows)
    first = int((apart * np.sign(apart[0]) < gap).argmax())
    return rows[first - 1] if first else 0.0


def _in_frame(ridge: Ridge, near: float, far: float, frame: Size) -> np.ndarray:
    if near - max(far, 0) < 3:
        return np.empty((0, 2))
    rows = np.linspace(min(near, frame[1]), max(far, 0), 400)
    x = columns_at(ridge.points, rows)
    inside = np.flatnonzero((x >= 0) & (x <= frame[0]))
    return np.column_stack([x.clip(0, frame[0]), rows])[inside[0] : inside[-1] + 1] if len(inside) else np.empty((0, 2))


def match(found: Sequence[np.ndarray], truth: Sequence[np.ndarray], frame: Size) -> dict[int, np.ndarray]:
    """For each found line that lies along a true one, that one. Ends play no part, since they are yet to be learnt."""
    offers = []
    for (index, line), (other, true) in itertools.product(enumerate(found), enumerate(truth)):
        upright = np.ptp(true[:, 1]) / np.hypot(*np.ptp(true, axis=0))
        offers.append((np.abs(columns_at(line, true[:, 1]) - true[:, 0]).mean() * upright, index, other))
    pairs: dict[int, int] = {}
    for distance, index, other in sorted(offers):
        if distance < _MATCH * unit_of(frame) and index not in pairs and other not in pairs.values():
            pairs[index] = other
    return {index: truth[other] for index, other in pairs.items()}


def visible(lines: Sequence[np.ndarray], frame: Size) -> list[np.ndarray]:
    """The parts of labelled lines that are in the frame, from the bottom up."""
    dense = [evenly(line if line[0, 1] >= line[-1, 1] else line[::-1], 100) for line in lines if len(line) > 1]
    inside = [line[((line >= 0) & (line <= frame)).all(axis=1)] for line in dense]
    return [line for line in inside if len(line) > 1 and line[0, 1] - line[-1, 1] >= 3]


def learn_rules(examples: Sequence[Example], classes: Classes) -> LaneRules:
    """Each rule starts from the usual one, and moves as far as the examples bear out. A handful may be all there is."""
    matches = [match([ridge.points for ridge in each.ridges], each.truth, each.frame) for each in examples]
    pairs = [
        (each, each.ridges[index], true)
        for each, matched in zip(examples, matches, strict=True)
        for index, true in matched.items()
    ]
    if not pairs:
        return LaneRules()
    verdicts = [
        (ridge.class_index, ridge.confidence, index in matched)
        for each, matched in zip(examples, matches, strict=True)
        for index, ridge in enumerate(each.ridges)
    ]
    pull, shift = _learn_far_end(pairs)
    thresholds = _learn_thresholds(np.array(verdicts), classes)
    return LaneRules(min_confidence=thresholds, near_end=_learn_near_end(pairs), far_pull=pull, far_shift=shift)


_Pairs = Sequence[tuple[Example, Ridge, np.ndarray]]


def _learn_far_end(pairs: _Pairs) -> tuple[float, float]:
    trials = []
    for pull in (0.5, 0.0, 1.0):
        errors = np.array(
            [(true[-1, 1] - _far_end(ridge, each.ridges, pull)) / each.frame[1] for each, ridge, true in pairs]
        )
        shift = float(np.clip(np.median(errors) * len(pairs) / (len(pairs) + _FEW), -0.4, 0.4))
        trials.append((np.abs(errors - shift).mean(), pull, round(shift - _OVERSHOOT, 4)))
    return min(trials, key=lambda trial: trial[0])[1:]


def _learn_near_end(pairs: _Pairs) -> float | None:
    """The frame's bottom, the row at which labels stop short of it, or neither."""

    def error(near_end: float | None) -> float:
        total = 0.0
        for each, ridge, true in pairs:
            points = _in_frame(ridge, ridge.near if near_end is None else near_end * each.frame[1], 0, each.frame)
            total += abs(points[0, 1] - true[0, 1]) / each.frame[1] if len(points) else 1
        return total

    # A lane that leaves by the side says nothing of where labels stop.
    feet = [true[0, 1] / each.frame[1] for each, _, true in pairs if abs(true[0, 0] / each.frame[0] - 0.5) < 0.45]
    usual = [min(round(float(np.median(feet)) + _OVERSHOOT, 4), 1.0)] if feet else []
    return min([*usual, 1.0, None], key=error)


def _learn_thresholds(verdicts: np.ndarray, classes: Classes) -> dict[str, float]:
    """By logistic regression with a prior: for the model, then for each class together with its mirror image."""
    indices, confidences, is_true = verdicts.T
    surprise = np.logaddexp(0, (_THRESHOLDS[:, None] - confidences) / _DOUBT * (2 * is_true - 1))

    def likeliest(chosen: np.ndarray, expected: float, spread: float) -> float:
        costs = surprise[:, chosen].sum(axis=1) + ((_THRESHOLDS - expected) / spread) ** 2 / 2
        return float(_THRESHOLDS[costs.argmin()])

    overall = likeliest(indices > 0, _USUAL_CONFIDENCE + _MARGIN, _MODEL_SPREAD)
    return {
        classes.names[index]: round(likeliest(np.isin(indices, (index, twin)), overall, _CLASS_SPREAD) - _MARGIN, 2)
        for index, twin in enumerate(classes.mirror_order)
        if classes.kinds[index] in ("line", "slot")
    }
