"""What the plain program (eager, float32, NCHW) computes on trial images, and whether another program agrees."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import paddle
from paddle import Tensor, nn

from lanseg.training.engine.memory import is_out_of_memory

Forward = Callable[[Tensor], Tensor]

# The largest gradient is scaled to this, which leaves float16 room above and below.
_SCALED_GRADIENT = 1024.0


class _Outcome(NamedTuple):
    logits: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray
    """How the norms' running means moved."""


# With rounding simulated in every layer, six networks strayed up to 1.9, 1.3 and 1.1 times as far as they did when
# only the weights and the input were rounded.
_MARGINS = {"logits": 5.0, "gradients": 2.5, "statistics": 5.0}
# One ReLU that falls the other way moves a gradient by more than any rounding does.
_FLOORS = {"logits": 1e-3, "gradients": 2e-2, "statistics": 1e-3}
_GRADIENT_NORM_RATIO = 1.7


class Reference:
    """Every rank takes the same images, so a synchronised norm must give what the plain one does.

    The batch is a few images repeated, which has their statistics. So the other program runs at the shape that it will
    train on, while the float32 one needs only a part of the memory.
    """

    def __init__(self, source: nn.Layer, shape: tuple[int, ...]) -> None:
        count, _, height, width = shape
        # Not one image if that can be helped: batch norm passes a single pooled value through unchanged.
        fewest = next((each for each in range(2, count) if count % each == 0), count)
        self._source = source
        for distinct in (fewest, 1):
            self._images, self._copies = _trial_images(distinct, height, width), count // distinct
            try:
                self._expected = self._run_plain(rounding=0.0)
                break
            except Exception as error:
                if distinct == 1 or not is_out_of_memory(error):
                    raise
        self._stray = functools.cache(lambda rounding: _distances(self._run_plain(rounding), self._expected))

    def disagreement(self, network: nn.Layer, forward: Forward, rounding: float) -> str | None:
        """`forward` runs `network`, a copy of the source, with a relative error of `rounding` in each number.

        How far rounding moves the result varies a hundredfold between networks, and dropout moves it too. So the limit
        is measured on this network.
        """
        scale = _SCALED_GRADIENT / max(float(np.abs(self._expected.gradients).max(initial=0)), 1e-6)
        found = _run(network, forward, self._images, self._copies, scale)
        for name, distance in _distances(found, self._expected).items():
            if distance <= _FLOORS[name]:
                continue
            limit = max(_MARGINS[name] * self._stray(rounding)[name], _FLOORS[name])
            if not distance <= limit:
                return f"its {name} differ from the plain program's by {distance:.1e}, and the limit is {limit:.1e}"
        # In a deep untrained network rounding can turn the gradient anywhere, but it hardly changes its length.
        ours, theirs = (max(float(np.linalg.norm(each.gradients)), 1e-12) for each in (found, self._expected))
        if not 1 / _GRADIENT_NORM_RATIO < ours / theirs < _GRADIENT_NORM_RATIO:
            return f"its gradient is {ours / theirs:.2g} times as long as the plain program's"
        return None

    def _run_plain(self, rounding: float) -> _Outcome:
        network, images, random = copy.deepcopy(self._source), self._images, np.random.default_rng(1)
        if rounding:

            def rounded(values: np.ndarray) -> np.ndarray:
                return values * (1 + rounding * (2 * random.random(values.shape, np.float32) - 1))

            images = rounded(images)
            for weight in _trained(network):
                weight.set_value(rounded(weight.numpy()))
        return _run(network, network, images, copies=1, scale=1.0)


def _trial_images(count: int, height: int, width: int) -> np.ndarray:
    """Shapes of several sizes. White noise would be averaged away before the deep layers."""
    random = np.random.default_rng(0)

    def shapes(cells: int) -> np.ndarray:
        return cv2.resize(random.standard_normal((cells, 2 * cells, 3), np.float32), (width, height))

    images = [0.7 * sum(map(shapes, (2, 8, 32))) for _ in range(count)]
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2), np.float32)


def _run(network: nn.Layer, forward: Forward, images: np.ndarray, copies: int, scale: float) -> _Outcome:
    before = _running_means(network)
    inputs = paddle.concat([paddle.to_tensor(images)] * copies)
    logits = forward(inputs).astype("float32")
    # The classifier's bias is most of an untrained logit, and would hide an error in the rest.
    centred = logits - logits.detach().mean(axis=[0, 2, 3], keepdim=True)
    ((centred - inputs[:, :1]).square().mean() * scale).backward()
    gradients = [
        np.zeros(weight.shape, np.float32) if weight.grad is None else weight.grad.numpy()
        for weight in _trained(network)
    ]
    return _Outcome(
        centred.detach()[-len(images) :].numpy(), _joined(gradients) / scale, _running_means(network) - before
    )


def _trained(network: nn.Layer) -> list[Tensor]:
    return [weight for weight in network.parameters() if not weight.stop_gradient]


def _running_means(network: nn.Layer) -> np.ndarray:
    return _joined([tensor.numpy() for name, tensor in network.named_parameters() if name.endswith("._mean")])


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.float32), *map(np.ravel, arrays)])


def _distances(found: _Outcome, expected: _Outcome) -> dict[str, float]:
    """Relative to what is expected. NaN if anything is not finite."""
    with np.errstate(all="ignore"):
        return {
            name: float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-12))
            for name, ours, theirs in zip(_Outcome._fields, found, expected, strict=True)
        }
