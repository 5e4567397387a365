"""AdamW, Muon and SGD on one flat buffer.

Paddle's optimizers key their state by generated names, which change when a model is built twice, and cannot cancel a
step without telling the host. Here a step with `is_finite` 0 changes nothing, and the state is keyed by parameter name.
"""

from __future__ import annotations

import numpy as np
import paddle
from paddle import Tensor

from lanseg.trainer.engine.flat import FlatBuffer, overwrite
from lanseg.trainer.plan.recipe import OptimizerPlan

_EPSILON = 1e-8
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 4
_ADAMW_UPDATE_SIZE = 0.2
_ENCODER, _HEAD = "encoder.", "classifier."


class Optimizer:
    def __init__(self, weights: FlatBuffer, plan: OptimizerPlan) -> None:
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
        self._matrices = _Matrices(weights, plan.muon_rows) if plan.name == "muon" else None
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
        if name.startswith(_HEAD):
            scales[slice(*weights.spans[name])] = plan.head_lr_scale
        elif name.startswith(_ENCODER) and len(shape) > 1:
            scales[slice(*weights.spans[name])] = plan.encoder_lr_scale
    return paddle.to_tensor(scales, place=weights.data.place) if (scales != 1).any() else None


class _Matrices:
    """The kernels that mix channels, which Muon takes. It leaves the rest, and the last layer, to AdamW."""

    def __init__(self, weights: FlatBuffer, block_rows: int | None) -> None:
        self._buffer, self._views = paddle.zeros_like(weights.data), []
        mask = np.zeros(weights.data.shape, bool)
        for name, shape in weights.shapes.items():
            if len(shape) > 1 and min(shape[:2]) > 1 and not name.startswith(_HEAD):
                in_blocks = block_rows and shape[0] > block_rows and shape[0] % block_rows == 0
                matrices = [shape[0] // block_rows, block_rows, -1] if block_rows and in_blocks else [shape[0], -1]
                self._views.append((self._buffer._slice(*weights.spans[name]), matrices))
                mask[slice(*weights.spans[name])] = True
        self.mask = paddle.to_tensor(mask, place=weights.data.place)

    def orthogonalize(self, values: Tensor) -> Tensor:
        """The next call overwrites the result."""
        overwrite(self._buffer, values)
        for view, shape in self._views:
            method = orthogonalize if len(shape) == 2 else orthogonalize_blocks
            overwrite(view, method(view.reshape(shape)).flatten())
        return self._buffer


def orthogonalize(matrix: Tensor) -> Tensor:
    """Muon's update (arXiv 2502.16982): all singular values brought near one another, at the size of AdamW's."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.t() if is_tall else matrix
    x = x / (x.square().sum().sqrt() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.addmm(x, paddle.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.t() if is_tall else x) * (_ADAMW_UPDATE_SIZE * max(matrix.shape) ** 0.5)


def orthogonalize_blocks(blocks: Tensor) -> Tensor:
    """`orthogonalize` for each of a stack of matrices. A wide matrix cut into n blocks of rows costs 1/n as much."""
    x = blocks / (blocks.square().sum(axis=[1, 2], keepdim=True).sqrt() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    identity = paddle.eye(blocks.shape[1]) * linear
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.matmul(paddle.matmul(gram, gram) * quintic + gram * cubic + identity, x)
    return x * (_ADAMW_UPDATE_SIZE * max(blocks.shape[1:]) ** 0.5)
