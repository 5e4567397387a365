"""Losses that do not depend on how a batch is split among micro-batches and ranks.

Each term is a sum over images, divided by a count that depends on the labels alone. So whatever compares pixels with
each other (Dice, Tversky, Lovász, OHEM) does so within one image.

Targets are coverage: the fraction of each pixel that each class covers. The rest of the pixel is ignored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.config.schema import LossTerm
from lanseg.models.custom import LossObjects, import_callable
from lanseg.models.ops import log_softmax, spread
from lanseg.system.errors import LansegError

_EPSILON = 1e-6
_SMOOTHING = 1.0
_MIN_AREA = 0.5
"""A class that covers fewer pixels of an image than this is absent from it."""


class _Labels:
    """What the terms need from the labels, each computed at most once. P is the number of pixels in an image."""

    def __init__(self, target: Tensor) -> None:
        self.shape, self.target = target.shape, target.flatten(2)
        self.images, self.classes, self.pixels = self.target.shape

    @cached_property
    def area(self) -> Tensor:
        """N×C: the pixels of each class in each image."""
        return self.target.sum(axis=2)

    @cached_property
    def valid(self) -> Tensor:
        """The fraction of each pixel that is not ignored. It broadcasts to N×C×P."""
        return spread(self.target.sum(axis=1, keepdim=True), self.classes)

    @cached_property
    def present(self) -> Tensor:
        """N×C: 1 for each foreground class that an image has."""
        is_foreground = paddle.arange(self.classes) > 0
        return (self.area > _MIN_AREA).astype("float32") * is_foreground.astype("float32")

    def ohem_quota(self, keep: float) -> Tensor:
        """N×1: how many pixels OHEM keeps of each image."""
        return self.area.sum(axis=1, keepdim=True).clip(max=self.pixels) * keep


class _Batch(_Labels):
    def __init__(self, logits: Tensor, target: Tensor) -> None:
        super().__init__(target)
        self.logits = logits.astype("float32").flatten(2)

    @cached_property
    def log_probability(self) -> Tensor:
        return log_softmax(self.logits)

    @cached_property
    def probability(self) -> Tensor:
        return self.log_probability.exp()


def _cross_entropy(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    return -(batch.target * batch.log_probability).sum(axis=2) * weights


def _focal(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    # Clipped, because a power below 1 has an infinite gradient at 0.
    miss = (1 - batch.probability).clip(min=_EPSILON) ** term.gamma
    return -(batch.target * miss * batch.log_probability).sum(axis=2) * weights


def _bce(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    return (batch.valid * F.softplus(batch.logits) - batch.target * batch.logits).sum(axis=2) * weights


def _ohem(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    pixel_losses = -(batch.target * batch.log_probability * weights.unsqueeze(1)).sum(axis=1)
    # How many to keep is known only on the device, so take the most that it can be and mask the rest.
    most = math.ceil(term.keep * batch.pixels)
    kept = (batch.ohem_quota(term.keep) - paddle.arange(most, dtype="float32")).clip(0, 1)
    return pixel_losses.topk(most, axis=1)[0] * kept


def _overlap_loss(batch: _Batch, alpha: float, beta: float) -> Tensor:
    predicted = batch.probability * batch.valid
    # Hits are min(predicted, target). On whole pixels that is the usual product; on partly covered ones the product
    # would reward predicting 0 or 1, and lose where in the pixel the edge lies.
    missed = F.relu(batch.target - predicted).sum(axis=2)
    hits = batch.area - missed
    errors = alpha * (predicted.sum(axis=2) - hits) + beta * missed
    return errors / (hits + errors + _SMOOTHING) * batch.present


def _dice(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    return _overlap_loss(batch, 0.5, 0.5) * weights


def _tversky(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    return _overlap_loss(batch, term.alpha, term.beta) * weights


def _lovasz(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
    """Lovász-softmax (arXiv 1705.08790). A pixel is two items: the part that a class covers, and the rest."""

    def rows(covered: Tensor, rest: Tensor) -> Tensor:
        return paddle.concat([covered, rest], axis=2)[:, 1:].flatten(0, 1)

    nothing = paddle.zeros_like(batch.target)
    errors = rows(1 - batch.probability, batch.probability)
    order = errors.detach().argsort(axis=1, descending=True)
    missed = rows(batch.target, nothing).index_sample(order).cumsum(axis=1)
    added = rows(nothing, batch.valid - batch.target).index_sample(order).cumsum(axis=1)
    jaccard_loss = (missed + added) / (missed[:, -1:] + added).clip(min=_EPSILON)
    steps = paddle.concat([jaccard_loss[:, :1], jaccard_loss[:, 1:] - jaccard_loss[:, :-1]], axis=1)
    losses = (errors.index_sample(order) * steps).sum(axis=1).reshape([batch.images, batch.classes - 1])
    return losses * (batch.present * weights)[:, 1:]


def _labelled_pixels(labels: _Labels, term: LossTerm, weights: Tensor) -> Tensor:
    return labels.area * weights


def _binary_decisions(labels: _Labels, term: LossTerm, weights: Tensor) -> Tensor:
    return labels.area.sum() * weights


def _present_classes(labels: _Labels, term: LossTerm, weights: Tensor) -> Tensor:
    return labels.present * weights


def _kept_pixels(labels: _Labels, term: LossTerm, weights: Tensor) -> Tensor:
    return labels.ohem_quota(term.keep)


class _Term(NamedTuple):
    """A loss term's numerator and denominator. Each returns a tensor of any shape, to be summed."""

    losses: Callable[[_Batch, LossTerm, Tensor], Tensor]
    counts: Callable[[_Labels, LossTerm, Tensor], Tensor]


_TERMS = {
    "cross_entropy": _Term(_cross_entropy, _labelled_pixels),
    "bce": _Term(_bce, _binary_decisions),
    "focal": _Term(_focal, _labelled_pixels),
    "dice": _Term(_dice, _present_classes),
    "tversky": _Term(_tversky, _present_classes),
    "lovasz": _Term(_lovasz, _present_classes),
    "ohem": _Term(_ohem, _kept_pixels),
}


def _custom_term(name: str, given: Callable[..., Any] | None) -> _Term:
    """The mean over images of the user's `function(logits, target)`. A class is called first, with no arguments."""
    function = import_callable(name, "loss") if given is None else given
    function = function() if isinstance(function, type) else function

    def losses(batch: _Batch, term: LossTerm, weights: Tensor) -> Tensor:
        value = function(batch.logits.reshape(batch.shape), batch.target.reshape(batch.shape))
        shape = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        if shape not in ([], [1], [batch.images]) or (value.stop_gradient and not batch.logits.stop_gradient):
            raise LansegError(
                f"The loss {term.name!r} must return a tensor that has a gradient from the logits, with one value "
                f"for each of the {batch.images} images, or their mean. It returned {shape}."
            )
        return value.mean() * batch.images

    return _Term(losses, lambda labels, *_: paddle.full([1], float(labels.images)))


def class_weights(term: LossTerm, class_pixels: np.ndarray) -> np.ndarray:
    if term.class_weights is None:
        return np.ones(len(class_pixels))
    if term.class_weights == "auto":
        # ENet's rule (arXiv 1606.02147), which stays bounded however rare a class is.
        weights = 1 / np.log(1.02 + class_pixels / max(class_pixels.sum(), 1))
        return weights / weights.min()
    return np.array(term.class_weights)


class Loss:
    """A weighted sum of terms. Make it after choosing the device. It never waits for the device."""

    def __init__(self, terms: Sequence[LossTerm], class_pixels: np.ndarray, objects: LossObjects | None = None) -> None:
        self._terms = [
            (
                term,
                _TERMS.get(term.name) or _custom_term(term.name, (objects or {}).get(term.name)),
                paddle.to_tensor(class_weights(term, class_pixels).astype(np.float32)),
            )
            for term in terms
        ]

    def counts(self, target: Tensor) -> Tensor:
        """Each term's denominator for these labels. Their sum over the global batch is `totals`."""
        labels = _Labels(target)
        with paddle.amp.auto_cast(enable=False):
            return paddle.stack([parts.counts(labels, term, weights).sum() for term, parts, weights in self._terms])

    def __call__(self, logits: Tensor, target: Tensor, totals: Tensor, progress: float) -> Tensor:
        """These images' part of the global batch's loss. `progress` runs from 0 to 1, and turns on late terms."""
        with paddle.amp.auto_cast(enable=False):
            batch = _Batch(logits, target)
            divisors = totals.astype("float32").clip(min=_EPSILON).unbind()
            return sum(
                parts.losses(batch, term, weights).sum() * term.weight / divisor
                for (term, parts, weights), divisor in zip(self._terms, divisors, strict=True)
                if progress >= term.start
            )
