"""The starter's loss."""

from __future__ import annotations

from paddle import Tensor
from paddle.nn import functional as F

from lanseg.models.ops import log_softmax

_CROSS_ENTROPY_WEIGHT = 3


def lanes_and_types(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy for a lane's type, plus Dice for all types together: a lane of doubtful type is still a lane."""
    log_probability = log_softmax(logits)
    valid = target.sum(axis=1)
    cross_entropy = -(target * log_probability).sum(axis=[1, 2, 3]) / valid.sum(axis=[1, 2]).clip(min=1)
    lanes, predicted = valid - target[:, 0], (1 - log_probability[:, 0].exp()) * valid
    area = lanes.sum(axis=[1, 2])
    hits = area - F.relu(lanes - predicted).sum(axis=[1, 2])
    # The constant keeps a picture with no lane from swamping the rest, and still makes a false lane on it cost.
    dice = 1 - (2 * hits + 200) / (area + predicted.sum(axis=[1, 2]) + 200)
    return _CROSS_ENTROPY_WEIGHT * cross_entropy + dice
