"""Learns from a model's validation frames how its probabilities become lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lanseg.checkpoint import LaneRules, ModelCard
from lanseg.data.dataset import Dataset
from lanseg.geometry import size_of
from lanseg.lanes import trace_scores
from lanseg.lanes.canvas import Canvas
from lanseg.lanes.rules import Example, apply_rules, learn_rules, match, visible
from lanseg.lanes.tracing import whole_lanes
from lanseg.media.images import read_image

MAX_FRAMES = 64
_CLEARLY_WORSE = 0.05


def fit_lane_rules(card: ModelCard, predict: Callable[[np.ndarray], np.ndarray], dataset: Dataset) -> LaneRules | None:
    """None unless the labels are whole lanes, given as lines. `predict` takes a uint8 batch to probabilities."""
    examples, as_paint = [], []
    has_slots = "slot" in card.classes.kinds
    for sample in dataset.val[:: math.ceil(len(dataset.val) / MAX_FRAMES) or 1]:
        if (lines := dataset.lanes(sample)) is None:
            continue
        image = read_image(sample.image, bit_depth=dataset.bit_depth)
        frame = size_of(image)
        geometry = card.geometry.of_set(sample.set)
        views = [(geometry, predict(geometry.to_network(image)[None])[0])]
        examples.append(Example(whole_lanes(Canvas(views, frame), card.classes), visible(lines, frame), frame))
        as_paint.append([] if has_slots else [lane.points for lane in trace_scores(views, frame, card.classes).lanes])
    if not any(example.truth for example in examples):
        return None
    rules = learn_rules(examples, card.classes)
    whole = [[lane.points for lane in apply_rules(each.ridges, each.frame, card.classes, rules)] for each in examples]
    # Lines may also mark single dashes, or a road that is not seen from a car.
    return rules if has_slots or _f1(whole, examples) + _CLEARLY_WORSE > _f1(as_paint, examples) else None


def _f1(found: Sequence[Sequence[np.ndarray]], examples: Sequence[Example]) -> float:
    pairs = list(zip(found, examples, strict=True))
    hits = sum(len(match(lines, each.truth, each.frame)) for lines, each in pairs)
    return 2 * hits / sum(len(lines) + len(each.truth) for lines, each in pairs)
