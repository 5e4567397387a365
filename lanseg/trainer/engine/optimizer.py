"""AdamW, Muon and SGD with clipping, loss scaling and weight averaging, on one flat buffer.

Paddle's optimizers and `GradScaler` copy an overflow flag to the host every step, and key their state by generated
names that change when a model is built twice. Here a step is a few whole-buffer operations, a bad step is cancelled
on the device, and the state is keyed by parameter name.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import paddle
from paddle import nn

from lanseg.config.optimizer import OptimizerConfig

_BETA2 = 0.999
_EPSILON = 1e-8
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 4
_ADAMW_UPDATE_SIZE = 0.2
_FIRST_LOSS_SCALE = 2.0**12
_LARGEST_LOSS_SCALE = 2.0**24
_STEPS_BEFORE_DOUBLING = 1000


class FlatLayout:
    """Named tensors laid end to end."""

    def __init__(self, tensors: Sequence[tuple[str, paddle.Tensor]]) -> None:
        self._shapes = {name: tuple(tensor.shape) for name, tensor in tensors}
        edges = [0, *itertools.accumulate(int(np.prod(shape)) for shape in self._shapes.values())]
        self.spans = dict(zip(self._shapes, itertools.pairwise(edges), strict=True))

    def adopt(self, network: nn.Layer) -> paddle.Tensor:
        """Gather the network's tensors in a new buffer, and make each of them a view of it."""
        tensors = network.state_dict()
        # The spare element keeps the buffer from being empty, which collectives refuse.
        buffer = paddle.concat([*(tensors[name].detach().flatten() for name in self.spans), paddle.zeros([1])])
        for name, (start, end) in self.spans.items():
            view = buffer._slice(start, end)
            view.get_tensor()._set_dims(list(self._shapes[name]))
            view._share_buffer_to(tensors[name])
        return buffer

    def split(self, buffer: paddle.Tensor) -> dict[str, np.ndarray]:
        values = buffer.numpy()
        return {name: values[start:end].reshape(self._shapes[name]) for name, (start, end) in self.spans.items()}

    def join(self, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([*(named[name].ravel() for name in self.spans), np.zeros(1, np.float32)])


class Matrices:
    """The stretches of a flat buffer that Muon treats as matrices, of `rows` rows each."""

    def __init__(self, layout: FlatLayout, like: paddle.Tensor, rows: Mapping[str, int]) -> None:
        self._buffer = paddle.zeros_like(like)
        self._views = [(self._buffer._slice(*layout.spans[name]), count) for name, count in rows.items()]
        mask = np.zeros(like.shape, bool)
        for name in rows:
            mask[slice(*layout.spans[name])] = True
        self.mask = paddle.to_tensor(mask, place=like.place)

    def turned(self, values: paddle.Tensor) -> paddle.Tensor:
        """The values with each matrix orthogonalised. The next call overwrites the result."""
        overwrite(self._buffer, values)
        for view, rows in self._views:
            overwrite(view, orthogonalised(view.reshape([rows, -1])).flatten())
        return self._buffer


class Optimizer:
    """Updates `network`, and keeps `averaged`, its twin, at the moving average of its weights and statistics."""

    def __init__(self, network: nn.Layer, averaged: nn.Layer, config: OptimizerConfig, scale_loss: bool) -> None:
        self._config, self._scale_loss = config, scale_loss
        tensors = list(network.state_dict().items())
        # Only kernels decay, and they come first so that they are one slice.
        learnt = sorted((item for item in tensors if not item[1].stop_gradient), key=lambda item: item[1].ndim <= 1)
        self._parameters = [tensor for _, tensor in learnt]
        self._learnt, self._measured = (
            FlatLayout(learnt),
            FlatLayout([item for item in tensors if item[1].stop_gradient]),
        )
        self._weights, self.statistics = self._learnt.adopt(network), self._measured.adopt(network)
        self._spare = paddle.zeros([1])
        self._zeros = paddle.zeros_like(self._weights)
        # Every view is made here, because Paddle 3.3 leaks a little memory for each one.
        kernel_count = sum(int(np.prod(tensor.shape)) for tensor in self._parameters if tensor.ndim > 1)
        self._kernels = self._weights._slice(0, kernel_count)
        self._zeros_after_kernels = self._zeros._slice(kernel_count, self._zeros.shape[0])
        # Muon turns the kernels that mix channels, and leaves the rest, and the last layer, to AdamW.
        rows = {
            name: tensor.shape[0]
            for name, tensor in learnt
            if tensor.ndim > 1 and min(tensor.shape[:2]) > 1 and not name.startswith("classifier.")
        }
        self._matrices = Matrices(self._learnt, self._weights, rows) if config.name == "muon" else None
        self._buffers = {
            "weights": (self._learnt, self._weights),
            "statistics": (self._measured, self.statistics),
            "average_weights": (self._learnt, self._learnt.adopt(averaged)),
            "average_statistics": (self._measured, self._measured.adopt(averaged)),
            "momentum": (self._learnt, paddle.zeros_like(self._weights)),
        }
        if config.name != "sgd":
            self._buffers["square"] = (self._learnt, paddle.zeros_like(self._weights))
        self.loss_scale = paddle.full([1], _FIRST_LOSS_SCALE if scale_loss else 1.0)
        self._updates, self._sound_run = paddle.zeros([1]), paddle.zeros([1])
        self._scalars = {"loss_scale": self.loss_scale, "updates": self._updates, "sound_run": self._sound_run}

    def tensors(self) -> list[paddle.Tensor]:
        """All the state, in the same order on every rank."""
        return [*(buffer for _, buffer in self._buffers.values()), *self._scalars.values()]

    def state(self) -> dict[str, np.ndarray]:
        state = {name: tensor.numpy() for name, tensor in self._scalars.items()}
        for kind, (layout, buffer) in self._buffers.items():
            if not kind.startswith("average"):  # The averages are the checkpoint's own weights.
                state |= {f"{kind}/{name}": value for name, value in layout.split(buffer).items()}
        return state

    def load(self, state: Mapping[str, np.ndarray], averages: Mapping[str, np.ndarray]) -> None:
        for kind, (layout, buffer) in self._buffers.items():
            named = {key.removeprefix(f"{kind}/"): value for key, value in state.items() if key.startswith(f"{kind}/")}
            overwrite(buffer, paddle.to_tensor(layout.join(averages if kind.startswith("average") else named)))
        for name, tensor in self._scalars.items():
            # A scale of 1 comes from a run in full precision, and means nothing to one in mixed precision.
            if name != "loss_scale" or (self._scale_loss and state[name][0] != 1):
                overwrite(tensor, paddle.to_tensor(state[name]))

    @paddle.no_grad()
    def step(
        self, rate: float, witness: paddle.Tensor, statistics: paddle.Tensor, before: paddle.Tensor
    ) -> paddle.Tensor:
        """Apply the gradients and the new `statistics`, unless they or `witness` hold a value that is not finite.

        Every input is the same on all ranks, so all of them skip together. Returns 1 for a step taken, else 0.
        """
        gradient = paddle.concat([*(parameter.grad.flatten() for parameter in self._parameters), self._spare])
        for parameter in self._parameters:
            parameter.clear_gradient(False)
        norm = paddle.dot(gradient, gradient).sqrt().reshape([1]) / self.loss_scale
        sound = paddle.isfinite(norm + witness)
        taken = sound.astype("float32")
        factor = 1 / self.loss_scale
        if self._config.clip_norm:
            factor = factor * (self._config.clip_norm / (norm + 1e-6)).clip(max=1.0)
        gradient = paddle.where(sound, gradient.multiply_(factor), self._zeros)
        overwrite(self.statistics, paddle.where(sound, statistics, before))

        self._updates.add_(taken)
        (self._sgd if self._config.name == "sgd" else self._adamw)(gradient, rate, taken)
        # A short memory at first, so that the average is never dominated by the starting weights.
        pull = (9 / (self._updates + 9)).clip(min=1 - self._config.ema) * taken
        self._buffers["average_weights"][1].lerp_(self._weights, pull)
        self._buffers["average_statistics"][1].lerp_(self.statistics, pull)
        if self._scale_loss:
            self._adapt_loss_scale(taken)
        return taken

    def _adamw(self, gradient: paddle.Tensor, rate: float, taken: paddle.Tensor) -> None:
        beta1, updates = self._config.momentum, self._updates.clip(min=1.0)
        momentum, square = self._buffers["momentum"][1], self._buffers["square"][1]
        momentum.lerp_(gradient, taken * (1 - beta1))
        square.lerp_(gradient.square(), taken * (1 - _BETA2))
        first_bias, second_bias = (1 - paddle.full([1], beta).pow(updates) for beta in (beta1, _BETA2))
        if self._config.weight_decay:
            self._kernels.multiply_(1 - taken * (rate * self._config.weight_decay))
        direction = momentum / square.sqrt().add_(_EPSILON * second_bias.sqrt())
        correction = second_bias.sqrt() / first_bias
        if self._matrices:
            ahead = self._matrices.turned(paddle.lerp(gradient, momentum, paddle.full([1], beta1)))
            direction = paddle.where(self._matrices.mask, ahead / correction, direction)
        self._weights.subtract_(direction.multiply_(taken * rate * correction))

    def _sgd(self, gradient: paddle.Tensor, rate: float, taken: paddle.Tensor) -> None:
        momentum = self._buffers["momentum"][1]
        if self._config.weight_decay:
            decay = self._kernels * (taken * self._config.weight_decay)
            gradient.add_(paddle.concat([decay, self._zeros_after_kernels]))
        momentum.multiply_(1 - taken * (1 - self._config.momentum)).add_(gradient)
        self._weights.subtract_(momentum * (taken * rate))

    def _adapt_loss_scale(self, taken: paddle.Tensor) -> None:
        """Halve it on an overflow, and double it after a long run without one."""
        run = (self._sound_run + 1) * taken
        doubles = (run >= _STEPS_BEFORE_DOUBLING).astype("float32")
        overwrite(self._sound_run, run * (1 - doubles))
        overwrite(
            self.loss_scale, (self.loss_scale * (0.5 + 0.5 * taken + doubles)).clip(2.0**-10, _LARGEST_LOSS_SCALE)
        )


def orthogonalised(matrix: paddle.Tensor) -> paddle.Tensor:
    """Muon's update (arXiv 2502.16982): all singular values brought near one another, at the size of AdamW's."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.t() if is_tall else matrix
    x = x / (x.square().sum().sqrt() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.addmm(x, paddle.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.t() if is_tall else x) * (_ADAMW_UPDATE_SIZE * max(matrix.shape) ** 0.5)


def overwrite(target: paddle.Tensor, value: paddle.Tensor) -> None:
    """Copy into the target's own memory, of which other tensors are views."""
    paddle.assign(value, output=target)
