"""Batch norm over all ranks.

Paddle's SyncBatchNorm has no CPU kernel, and on 3.x it silently skips its exchange when the device context has no
communicator. So it is used only after it has been seen to synchronise. Otherwise our own layer stands in.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import paddle
import paddle.distributed as dist
from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.trainer.engine.process_group import ProcessGroup

Kind = Literal["native", "portable"]
_PIXEL_AXES = [0, 2, 3]


def available_kind(group: ProcessGroup) -> Kind | None:
    """None on CPU ranks, where an exchange in every layer would cost more than it gives."""
    if not group.devices.on_gpu or group.size == 1:
        return None
    layer = nn.SyncBatchNorm(1)
    with group.monitor.exchanging("a test of batch norm", slow=True), paddle.no_grad():
        layer(paddle.full([2, 1, 2, 2], float(group.rank)))
    means = group.all_gather(layer._mean.item(), "the test's result")
    return "native" if all(math.isclose(mean, means[0], rel_tol=1e-3) for mean in means) else "portable"


def synchronise(network: nn.Layer, kind: Kind) -> nn.Layer:
    if kind == "native":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for layer in network.sublayers():
        if type(layer) is nn.BatchNorm2D:
            layer.__class__ = _PortableSyncNorm  # Keeps the tensors, their names and their order.
    return network


class _PortableSyncNorm(nn.BatchNorm2D):
    """For training only, and eager only: `to_static` cannot trace its exchanges."""

    def forward(self, x: Tensor) -> Tensor:
        with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
            values = x.astype("float32")
            own_mean = values.mean(_PIXEL_AXES)
            own_variance = (values - _by_channel(own_mean)).square().mean(_PIXEL_AXES)
            mean, spread, mean_square = _average_over_ranks(own_mean, own_variance, own_mean.square())
            variance = spread + (mean_square - mean.square()).clip(min=0.0)
            self._mean.add_((mean - self._mean) * (1 - self._momentum))
            self._variance.add_((variance - self._variance) * (1 - self._momentum))
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, self._epsilon)


class _Normalise(paddle.autograd.PyLayer):
    """Its own backward pass keeps only the input, where automatic differentiation would keep several float32 copies."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
    ) -> Tensor:
        context.save_for_backward(x, weight, mean, (variance + epsilon).rsqrt())
        return F.batch_norm(x, mean, variance, weight, bias, training=False, epsilon=epsilon)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_deviation = context.saved_tensor()
        with paddle.amp.auto_cast(enable=False):
            grad_output = grad_output.astype("float32")
            normal = (x.astype("float32") - _by_channel(mean)) * _by_channel(inverse_deviation)
            grad_bias, grad_weight = grad_output.sum(_PIXEL_AXES), (grad_output * normal).sum(_PIXEL_AXES)
            count = x.shape[0] * x.shape[2] * x.shape[3]
            shift, stretch = (_by_channel(each / count) for each in _average_over_ranks(grad_bias, grad_weight))
            grad_input = (grad_output - shift - normal * stretch) * _by_channel(weight * inverse_deviation)
        return grad_input.astype(x.dtype), grad_weight, grad_bias, None, None


def _by_channel(values: Tensor) -> Tensor:
    return values.reshape([1, -1, 1, 1])


def _average_over_ranks(*rows: Tensor) -> list[Tensor]:
    """Every rank holds the same number of pixels, so a plain mean is the global one."""
    stacked = paddle.stack(rows)
    dist.all_reduce(stacked)
    return (stacked / dist.get_world_size()).unbind()
