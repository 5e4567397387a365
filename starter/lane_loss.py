"""The starter's loss."""

from __future__ import annotations

import paddle
from paddle import Tensor
from paddle.nn import functional as F

_CROSS_ENTROPY_WEIGHT, _TYPE_WEIGHT = 4, 0.35
_EMPTY_AREA = 300
"""Pixels added to each picture's lanes, so that one with none does not swamp the rest, and a false lane still costs."""


def lanes_and_types(logits: Tensor, target: Tensor) -> Tensor:
    """Dice for all types together, since a lane of doubtful type is still a lane, and cross-entropy for its type."""
    logits, target = logits.flatten(2), target.flatten(2)
    # On the CPU, a product with a row of ones and zeros sums over classes far quicker than slicing does.
    every, types = paddle.ones([1, 5]), paddle.to_tensor([[0.0, 1, 1, 1, 1]])
    scores = logits.exp()
    total, lane_total = (paddle.matmul(row, scores).flatten(1) + 1e-20 for row in (every, types))
    valid, lanes = (paddle.matmul(row, target).flatten(1) for row in (every, types))
    area, true_logits = lanes.sum(axis=1), (target * logits).sum(axis=2)

    cross_entropy = ((valid * total.log()).sum(axis=1) - true_logits.sum(axis=1)) / valid.sum(axis=1).clip(min=1)
    type_entropy = ((lanes * lane_total.log()).sum(axis=1) - (true_logits * types).sum(axis=1)) / (area + _EMPTY_AREA)
    predicted = lane_total / total * valid
    hits = area - F.relu(lanes - predicted).sum(axis=1)
    dice = 1 - (2 * hits + _EMPTY_AREA) / (area + predicted.sum(axis=1) + _EMPTY_AREA)
    return _CROSS_ENTROPY_WEIGHT * cross_entropy + _TYPE_WEIGHT * type_entropy + dice
