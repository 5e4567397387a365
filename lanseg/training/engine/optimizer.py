"""AdamW, Muon and SGD on one flat buffer.

Paddle's optimizers key their state by generated names, which change when a model is built twice, and cannot cancel a
step without telling the host. Here a step with `is_finite` 0 changes nothing, and the state is keyed by parameter name.
"""

from __future__ import annotations

import numpy as np
import paddle
from paddle import Tensor

from lanseg.training.engine.flat import FlatBuffer
from lanseg.training.engine.muon import HEAD, Matrices
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.recipe import OptimizerPlan

_EPSILON = 1e-8
_ENCODER = "encoder."


class Optimizer:
    def __init__(self, weights: FlatBuffer, plan: OptimizerPlan, group: ProcessGroup | None = None) -> None:
        self._plan, self._weights = plan, weights.data
        self.updates = paddle.zeros([1])
        self.exp_avg = weights.zeros_like()
        self.exp_avg_sq = None if plan.name == "sgd" else weights.zeros_like()
        self._zeros = paddle.zeros_like(weights.data)
        # Only kernels decay. Every view is made here, because Paddle 3.3 leaks a little memory for each one.
        kernel_count = max(
            (weights.spans[name][1] for name, shape in weights.shapes.items() if len(shape) > 1), default=0
        )
        self._kernels = weights.data._slice(0, kernel_count)
        self._zeros_after_kernels = self._zeros._slice(kernel_count, self._zeros.shape[0])
        self._matrices = Matrices(weights, plan.muon_rows, group) if plan.name == "muon" else None
        self._lr_scales = _lr_scales(weights, plan)

    def step(self, gradient: Tensor, lr: float, loss: Tensor, loss_scale: Tensor) -> Tensor:
        """Unscale, clip and apply the gradient, unless it or `loss` is not finite. Returns `is_finite`, 1 or 0."""
        norm = paddle.dot(gradient, gradient).sqrt().reshape([1]) / loss_scale
        condition = paddle.isfinite(norm + loss)
        is_finite, factor = condition.astype("float32"), 1 / loss_scale
        if self._plan.clip_norm:
            factor = factor * (self._plan.clip_norm / (norm + 1e-6)).clip(max=1.0)
        gradient = paddle.where(condition, gradient.multiply_(factor), self._zeros)
        self.updates.add_(is_finite)
        if self.exp_avg_sq:
            self._adamw(gradient, lr, is_finite, self.exp_avg_sq.data)
        else:
            self._sgd(gradient, lr, is_finite)
        return is_finite

    def _adamw(self, gradient: Tensor, lr: float, is_finite: Tensor, exp_avg_sq: Tensor) -> None:
        beta1, beta2 = self._plan.momentum, self._plan.beta2
        updates, exp_avg = self.updates.clip(min=1.0), self.exp_avg.data
        exp_avg.lerp_(gradient, is_finite * (1 - beta1))
        exp_avg_sq.lerp_(gradient.square(), is_finite * (1 - beta2))
        first_bias, second_bias = (1 - paddle.full([1], beta).pow(updates) for beta in (beta1, beta2))
        if self._plan.weight_decay:
            self._kernels.multiply_(1 - is_finite * (lr * self._plan.weight_decay))
        direction = exp_avg / exp_avg_sq.sqrt().add_(_EPSILON * second_bias.sqrt())
        correction = second_bias.sqrt() / first_bias
        if self._matrices:
            nesterov = self._matrices.orthogonalize(paddle.lerp(gradient, exp_avg, paddle.full([1], beta1)))
            direction = paddle.where(self._matrices.mask, nesterov / correction, direction)
        self._apply(direction.multiply_(is_finite * lr * correction))

    def _sgd(self, gradient: Tensor, lr: float, is_finite: Tensor) -> None:
        if self._plan.weight_decay:
            decay = self._kernels * (is_finite * self._plan.weight_decay)
            gradient.add_(paddle.concat([decay, self._zeros_after_kernels]))
        self.exp_avg.data.multiply_(1 - is_finite * (1 - self._plan.momentum)).add_(gradient)
        self._apply(self.exp_avg.data * (is_finite * lr))

    def _apply(self, update: Tensor) -> None:
        self._weights.subtract_(update if self._lr_scales is None else update.multiply_(self._lr_scales))


def _lr_scales(weights: FlatBuffer, plan: OptimizerPlan) -> Tensor | None:
    """A factor for each weight, or None if all are 1."""
    scales = np.ones(weights.data.shape, np.float32)
    for name, shape in weights.shapes.items():
        if name.startswith(HEAD):
            scales[slice(*weights.spans[name])] = plan.head_lr_scale
        elif name.startswith(_ENCODER) and len(shape) > 1:
            scales[slice(*weights.spans[name])] = plan.encoder_lr_scale
    return paddle.to_tensor(scales, place=weights.data.place) if (scales != 1).any() else None
