"""Everything that a step changes: the weights, the optimizer (AdamW, Muon or SGD), the EMA and the loss scale.

A network's tensors lie end to end in one flat buffer, so an update is a few operations on whole buffers.

Paddle's optimizers key their state by generated names, which change when a model is built twice. They and its
`GradScaler` also cannot cancel a step without telling the host. Here a step with `is_finite` 0 changes nothing, and
the state is keyed by parameter name.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor, nn

from lanseg.config.schema import OptimizerConfig
from lanseg.training.engine.process_group import ProcessGroup

_CUDA_ALIGNMENT = 64
"""The alignment of CUDA's allocator, in floats. Vectorised kernels rely on it."""


@dataclass(frozen=True)
class FlatBuffer:
    """Named tensors, end to end."""

    data: Tensor
    shapes: Mapping[str, tuple[int, ...]]
    spans: Mapping[str, tuple[int, int]]
    padding: Mapping[str, Tensor]
    """The zeros that follow a tensor to align the next one."""

    @classmethod
    def adopt(cls, tensors: Mapping[str, Tensor]) -> FlatBuffer:
        """Gather the tensors in a new buffer, and make each of them a view of it."""
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        spans, padding, start = {}, {}, 0
        for name, tensor in tensors.items():
            end = start + int(np.prod(shapes[name]))
            spans[name], gap = (start, end), -end % _alignment(tensor)
            if gap:
                padding[name] = paddle.zeros([gap])
            start = end + gap
        data = _join(((name, tensor.detach()) for name, tensor in tensors.items()), padding)
        for name, span in spans.items():
            view = data._slice(*span)
            view.get_tensor()._set_dims(list(shapes[name]))
            view._share_buffer_to(tensors[name])
        return cls(data, shapes, spans, padding)

    def zeros_like(self) -> FlatBuffer:
        return FlatBuffer(paddle.zeros_like(self.data), self.shapes, self.spans, self.padding)

    def split(self) -> dict[str, np.ndarray]:
        values = self.data.numpy()
        return {name: values[start:end].reshape(self.shapes[name]) for name, (start, end) in self.spans.items()}

    def load(self, named: Mapping[str, np.ndarray]) -> None:
        values = np.zeros(self.data.shape, np.float32)
        for name, (start, end) in self.spans.items():
            values[start:end] = named[name].ravel()
        overwrite(self.data, paddle.to_tensor(values))


class FlatNetwork:
    """A network in two buffers: the trainable `weights`, kernels first, and the other state in `statistics`."""

    def __init__(self, network: nn.Layer) -> None:
        tensors = network.state_dict().items()
        learnt = dict(
            sorted((item for item in tensors if not item[1].stop_gradient), key=lambda item: item[1].ndim <= 1)
        )
        self._parameters = learnt
        self.weights = FlatBuffer.adopt(learnt)
        self.statistics = FlatBuffer.adopt({name: tensor for name, tensor in tensors if name not in learnt})

    def take_gradient(self) -> Tensor:
        """The gradient as one flat tensor, laid out like `weights`. The parameters' own gradients are cleared."""
        gradient = _join(((name, each.grad) for name, each in self._parameters.items()), self.weights.padding)
        for parameter in self._parameters.values():
            parameter.clear_gradient(False)
        return gradient


def _alignment(tensor: Tensor) -> int:
    """A tensor's alignment, in floats. The CPU gains nothing from padding, which would change how sums round."""
    return _CUDA_ALIGNMENT if tensor.place.is_gpu_place() else 1


def _join(tensors: Iterable[tuple[str, Tensor]], padding: Mapping[str, Tensor]) -> Tensor:
    parts = []
    for name, tensor in tensors:
        parts += [tensor.flatten(), padding[name]] if name in padding else [tensor.flatten()]
    # The extra element keeps the buffer from being empty, which collectives refuse.
    return paddle.concat([*parts, paddle.zeros([1])])


def overwrite(target: Tensor, value: Tensor) -> None:
    """Copy into the target's own memory, of which other tensors are views."""
    paddle.assign(value, output=target)


_EPSILON = 1e-8
_ENCODER, _HEAD = "encoder.", "classifier."


class Optimizer:
    """AdamW, Muon or SGD on a flat buffer. `config` has its defaults filled in."""

    def __init__(self, weights: FlatBuffer, config: OptimizerConfig, group: ProcessGroup | None = None) -> None:
        self._config, self._weights = config, weights.data
        self.updates = paddle.zeros([1])
        self.exp_avg = weights.zeros_like()
        self.exp_avg_sq = None if config.name == "sgd" else weights.zeros_like()
        self._zeros = paddle.zeros_like(weights.data)
        # Only kernels decay. Every view is made here, because Paddle 3.3 leaks a little memory for each one.
        kernel_count = max(
            (weights.spans[name][1] for name, shape in weights.shapes.items() if len(shape) > 1), default=0
        )
        self._kernels = weights.data._slice(0, kernel_count)
        self._zeros_after_kernels = self._zeros._slice(kernel_count, self._zeros.shape[0])
        self._matrices = MuonMatrices(weights, config.muon_rows or 0, group) if config.name == "muon" else None
        self._lr_scales = _lr_scales(weights, config)

    def step(self, gradient: Tensor, lr: float, loss: Tensor, loss_scale: Tensor) -> Tensor:
        """Unscale, clip and apply the gradient, unless it or `loss` is not finite. Returns `is_finite`, 1 or 0."""
        # Not paddle.dot: from Paddle 3.3 it calls cuBLAS in the mode that makes the host wait for the result.
        norm = gradient.square().sum().sqrt().reshape([1]) / loss_scale
        condition = paddle.isfinite(norm + loss)
        is_finite, factor = condition.astype("float32"), 1 / loss_scale
        if self._config.clip_norm:
            factor = factor * (self._config.clip_norm / (norm + 1e-6)).clip(max=1.0)
        gradient = paddle.where(condition, gradient.multiply_(factor), self._zeros)
        self.updates.add_(is_finite)
        if self.exp_avg_sq:
            self._adamw(gradient, lr, is_finite, self.exp_avg_sq.data)
        else:
            self._sgd(gradient, lr, is_finite)
        return is_finite

    def _adamw(self, gradient: Tensor, lr: float, is_finite: Tensor, exp_avg_sq: Tensor) -> None:
        beta1, beta2 = self._config.momentum, self._config.beta2
        updates, exp_avg = self.updates.clip(min=1.0), self.exp_avg.data
        exp_avg.lerp_(gradient, is_finite * (1 - beta1))
        exp_avg_sq.lerp_(gradient.square(), is_finite * (1 - beta2))
        first_bias, second_bias = (1 - paddle.full([1], beta).pow(updates) for beta in (beta1, beta2))
        if self._config.weight_decay:
            self._kernels.multiply_(1 - is_finite * (lr * self._config.weight_decay))
        direction = exp_avg / exp_avg_sq.sqrt().add_(_EPSILON * second_bias.sqrt())
        correction = second_bias.sqrt() / first_bias
        if self._matrices:
            nesterov = self._matrices.orthogonalize(paddle.lerp(gradient, exp_avg, paddle.full([1], beta1)))
            direction = paddle.where(self._matrices.mask, nesterov / correction, direction)
        self._apply(direction.multiply_(is_finite * lr * correction))

    def _sgd(self, gradient: Tensor, lr: float, is_finite: Tensor) -> None:
        if self._config.weight_decay:
            decay = self._kernels * (is_finite * self._config.weight_decay)
            gradient.add_(paddle.concat([decay, self._zeros_after_kernels]))
        self.exp_avg.data.multiply_(1 - is_finite * (1 - self._config.momentum)).add_(gradient)
        self._apply(self.exp_avg.data * (is_finite * lr))

    def _apply(self, update: Tensor) -> None:
        self._weights.subtract_(update if self._lr_scales is None else update.multiply_(self._lr_scales))


def _lr_scales(weights: FlatBuffer, config: OptimizerConfig) -> Tensor | None:
    """A factor for each weight, or None if all are 1."""
    scales = np.ones(weights.data.shape, np.float32)
    for name, shape in weights.shapes.items():
        if name.startswith(_HEAD):
            scales[slice(*weights.spans[name])] = config.head_lr_scale
        elif name.startswith(_ENCODER) and len(shape) > 1:
            scales[slice(*weights.spans[name])] = config.encoder_lr_scale
    return paddle.to_tensor(scales, place=weights.data.place) if (scales != 1).any() else None


_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 4
_ADAMW_UPDATE_SIZE = 0.2
_WORTH_SHARING = 2e8
"""CPU ranks divide Muon's work if multiplying every matrix by its transpose takes this many multiplications."""


class MuonMatrices:
    """Muon (arXiv 2502.16982) updates the kernels that mix channels. AdamW takes the rest, and the last layer."""

    def __init__(self, weights: FlatBuffer, block_rows: int, group: ProcessGroup | None) -> None:
        shapes = {
            name: _as_matrices(shape, block_rows)
            for name, shape in weights.shapes.items()
            if len(shape) > 1 and min(shape[:2]) > 1 and not name.startswith(_HEAD)
        }
        costs = {name: math.prod(shape) * min(shape[-2:]) for name, shape in shapes.items()}
        is_worth_it = group and group.size > 1 and not group.devices.on_gpu and sum(costs.values()) >= _WORTH_SHARING
        self._group = group if is_worth_it else None
        own = _matrices_of(self._group.rank, self._group.size, costs) if self._group else set(shapes)
        self._buffer = paddle.zeros_like(weights.data)
        views = {name: self._buffer._slice(*weights.spans[name]) for name in shapes}
        self._own = [(view, shapes[name]) for name, view in views.items() if name in own]
        self._others = [view for name, view in views.items() if name not in own]
        mask = np.zeros(weights.data.shape, bool)
        for name in shapes:
            mask[slice(*weights.spans[name])] = True
        self.mask = paddle.to_tensor(mask, place=weights.data.place)

    def orthogonalize(self, values: Tensor) -> Tensor:
        """Orthogonalise each matrix in `values`. The result is valid only under `mask`, until the next call."""
        overwrite(self._buffer, values)
        for view, shape in self._own:
            method = orthogonalize if len(shape) == 2 else orthogonalize_blocks
            overwrite(view, method(view.reshape(shape)).flatten())
        if self._group:
            # Adding zeros is exact, so dividing the work does not change the result.
            for view in self._others:
                view.scale_(0.0)
            self._group.all_reduce(self._buffer, "Muon's updates")
        return self._buffer


def _as_matrices(kernel: tuple[int, ...], block_rows: int) -> list[int]:
    rows, columns = kernel[0], math.prod(kernel[1:])
    if block_rows and rows > block_rows and rows % block_rows == 0:
        return [rows // block_rows, block_rows, columns]
    return [rows, columns]


def _matrices_of(rank: int, ranks: int, costs: dict[str, int]) -> set[str]:
    """The matrices that this rank handles. They are assigned by falling cost, each to the least loaded rank."""
    loads, own = [0] * ranks, set()
    for name in sorted(costs, key=lambda name: -costs[name]):
        idlest = loads.index(min(loads))
        loads[idlest] += costs[name]
        if idlest == rank:
            own.add(name)
    return own


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values close together by Newton-Schulz iteration, and scale to the size of AdamW's update."""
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


_FIRST_SCALE = 2.0**12
_SCALE_RANGE = 2.0**-10, 2.0**24
_GROWTH_INTERVAL = 1000


class LossScaler:
    """Dynamic loss scaling for float16."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.scale = paddle.full([1], _FIRST_SCALE if enabled else 1.0)
        self.finite_steps = paddle.zeros([1])

    def update(self, is_finite: Tensor) -> None:
        """Halve the scale on an overflow, and double it after a long run without one."""
        if self.enabled:
            steps = (self.finite_steps + 1) * is_finite
            doubles = (steps >= _GROWTH_INTERVAL).astype("float32")
            overwrite(self.finite_steps, steps * (1 - doubles))
            overwrite(self.scale, (self.scale * (0.5 + 0.5 * is_finite + doubles)).clip(*_SCALE_RANGE))


class TrainState:
    """The weights, optimizer, EMA and loss scale, named as in checkpoints. The EMA is what is validated and saved."""

    def __init__(
        self,
        network: nn.Layer,
        ema_network: nn.Layer,
        config: OptimizerConfig,
        scale_loss: bool,
        group: ProcessGroup | None = None,
    ) -> None:
        self.flat = FlatNetwork(network)
        self.optimizer = Optimizer(self.flat.weights, config, group)
        self.ema, self._ema_decay = FlatNetwork(ema_network), config.ema
        self.scaler = LossScaler(scale_loss)
        self._buffers = {
            "weights": self.flat.weights,
            "statistics": self.flat.statistics,
            "momentum": self.optimizer.exp_avg,
        }
        if self.optimizer.exp_avg_sq:
            self._buffers["square"] = self.optimizer.exp_avg_sq
        self._scalars = {
            "loss_scale": self.scaler.scale,
            "updates": self.optimizer.updates,
            "finite_steps": self.scaler.finite_steps,
        }

    @paddle.no_grad()
    def update(self, lr: float, loss: Tensor, statistics: Tensor, old_statistics: Tensor) -> Tensor:
        """Every input is the same on all ranks, so all of them skip a step together. Returns `is_finite`, 1 or 0."""
        is_finite = self.optimizer.step(self.flat.take_gradient(), lr, loss, self.scaler.scale)
        overwrite(self.flat.statistics.data, paddle.where(is_finite > 0, statistics, old_statistics))
        # The decay starts low, so that the starting weights never dominate the average.
        weight = (9 / (self.optimizer.updates + 9)).clip(min=1 - self._ema_decay) * is_finite
        self.ema.weights.data.lerp_(self.flat.weights.data, weight)
        self.ema.statistics.data.lerp_(self.flat.statistics.data, weight)
        self.scaler.update(is_finite)
        return is_finite

    def tensors(self) -> list[Tensor]:
        """All state tensors, in the same order on every rank."""
        buffers = *self._buffers.values(), self.ema.weights, self.ema.statistics
        return [*(buffer.data for buffer in buffers), *self._scalars.values()]

    def averaged_weights(self) -> dict[str, np.ndarray]:
        """The EMA's state dict, in two copies from the device instead of one for each tensor."""
        return self.ema.weights.split() | self.ema.statistics.split()

    def state_dict(self) -> dict[str, np.ndarray]:
        """The training state without the EMA, which is stored as the checkpoint's weights."""
        state = {name: tensor.numpy() for name, tensor in self._scalars.items()}
        for kind, buffer in self._buffers.items():
            state |= {f"{kind}/{name}": value for name, value in buffer.split().items()}
        return state

    def load(self, state: Mapping[str, np.ndarray], ema: Mapping[str, np.ndarray]) -> None:
        for kind, buffer in self._buffers.items():
            buffer.load({name: state[f"{kind}/{name}"] for name in buffer.spans})
        self.ema.weights.load(ema)
        self.ema.statistics.load(ema)
        for name, tensor in self._scalars.items():
            # A loss scale of 1 comes from a run in full precision, and means nothing to one in mixed precision.
            if name != "loss_scale" or (self.scaler.enabled and state[name][0] != 1):
                overwrite(tensor, paddle.to_tensor(state[name]))
