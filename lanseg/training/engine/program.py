"""The ways to run a network: in mixed precision, compiled, with channels last, and with synchronised batch norm."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import paddle
import paddle.distributed as dist
from paddle import Tensor, nn
from paddle.nn import functional as F
from paddle.static.amp import fp16_lists, fp16_utils

from lanseg.models.blocks import put_channels_last
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.program import ProgramPlan

Forward = Callable[[Tensor], Tensor]


def make_variant(source: nn.Layer, plan: ProgramPlan, *, exchanges: bool = True) -> nn.Layer:
    """A copy of the network that runs as `plan` says. With `exchanges` false, it needs no other rank."""
    network = copy.deepcopy(source)
    if plan.precision == "float16":
        _give_depthwise_to_cudnn(network)
    if plan.channels_last:
        put_channels_last(network)
    if plan.sync_norm != "off":
        synchronise(network, plan.sync_norm, exchanges=exchanges)
    if plan.compile:
        # With no backend, Paddle 3 runs the same kernels as eager mode.
        return paddle.jit.to_static(network, full_graph=True, backend="CINN" if plan.cinn else None)
    return network


def configure_cudnn(plan: ProgramPlan) -> None:
    """Set cuDNN's flags for the whole process. They are not restored, since the backward pass reads them too."""
    if not paddle.get_device().startswith("gpu"):
        return
    # This empties Paddle's cache of cuDNN's algorithms, which would outlive the search that chose them.
    paddle.base.core.disable_autotune()
    paddle.set_flags(
        {
            "FLAGS_cudnn_exhaustive_search": plan.cudnn_search,
            # Without it, Paddle transposes every map to NCHW and back around batch norm.
            "FLAGS_cudnn_batchnorm_spatial_persistent": plan.channels_last and plan.precision == "float16",
        }
    )


def forward(network: nn.Layer, plan: ProgramPlan, inputs: Tensor) -> Tensor:
    with autocast(plan.precision):
        return network(inputs)


# Mixed precision. The weights stay in float32 (Paddle's level O1).

# Paddle would leave these in float32, with a float32 copy of each map that they read and write.
_ALSO_HALF = frozenset({"conv2d_transpose", "group_norm"})
# These let a norm after a float32 layer read half precision too. Not for bfloat16, where older versions of Paddle do
# not keep a norm's weights in float32.
_ALSO_FLOAT16 = frozenset({"batch_norm", "sync_batch_norm"})
# Paddle's own depthwise kernels add up the weights' gradient in the input's type, and float16 loses most of such a sum.
_ALWAYS_FLOAT32 = frozenset({"depthwise_conv2d"})


def autocast(precision: str) -> contextlib.AbstractContextManager[None]:
    """The autocast context for a forward pass, compiled or eager, in training or evaluation."""
    if precision == "float32":
        return contextlib.nullcontext()
    if is_paddle_2():
        _extend_static_rules()
    half = _ALSO_HALF | _ALSO_FLOAT16 if precision == "float16" else _ALSO_HALF
    return paddle.amp.auto_cast(
        custom_white_list=set(half), custom_black_list=set(_ALWAYS_FLOAT32), level="O1", dtype=precision
    )


def _give_depthwise_to_cudnn(network: nn.Layer) -> None:
    """Run depthwise convolutions in cuDNN where Paddle 3.3 would. It sums in float32, so they can stay in float16."""
    for layer in network.sublayers():
        is_depthwise = isinstance(layer, nn.Conv2D) and layer._op_type == "depthwise_conv2d"
        if is_depthwise and {*layer._stride, *layer._dilation} == {1}:
            layer._op_type, layer._use_cudnn = "conv2d", True


def is_paddle_2() -> bool:
    return paddle.__version__.startswith("2.")


@functools.cache
def _extend_static_rules() -> None:
    """Extend Paddle 2.6's autocast lists, since compiling puts every unlisted operation in float32.

    On the grey list, one follows its input's type. A synchronised norm in float16 must keep its weights and
    statistics in float32, as its kernel expects, and Paddle makes that exception for the plain norm only.
    """
    fp16_lists.gray_list.add("pixel_shuffle")
    keeps_input, keeps_output = fp16_utils._keep_fp32_input, fp16_utils._keep_fp32_output
    fp16_utils._keep_fp32_input = lambda op, name: (
        name != "X" if op.type == "sync_batch_norm" else keeps_input(op, name)
    )
    fp16_utils._keep_fp32_output = lambda op, name: (
        name != "Y" if op.type in ("sync_batch_norm", "group_norm") else keeps_output(op, name)
    )


# Batch norm over all ranks. Paddle's SyncBatchNorm has no CPU kernel, and on 3.x it silently skips its exchange when
# the device context has no communicator. So it is used only after it has been seen to synchronise.


def native_sync_works(group: ProcessGroup) -> bool:
    layer = nn.SyncBatchNorm(1)
    with group.monitor.exchanging("a test of batch norm", slow=True), paddle.no_grad():
        layer(paddle.full([2, 1, 2, 2], float(group.rank)))
    means = group.all_gather(layer._mean.item(), "the test's result")
    return all(math.isclose(mean, means[0], rel_tol=1e-3) for mean in means)


def layers_to_synchronise(network: nn.Layer) -> list[nn.BatchNorm2D]:
    """The batch norms that are not frozen. Paddle's own conversion would also unfreeze those that a user froze."""
    plain = [layer for layer in network.sublayers() if type(layer) is nn.BatchNorm2D and layer.training]
    return [each for each in plain if not (each._use_global_stats or each.weight is None or each.bias is None)]


def synchronise(network: nn.Layer, kind: str, *, exchanges: bool = True) -> None:
    """Synchronise the batch norms in place. Without `exchanges` they take the same memory, and need no other rank."""
    if kind == "native" and not exchanges:
        return  # Paddle's two layers keep the same tensors.
    for layer in layers_to_synchronise(network):
        # This keeps the tensors, their names and their order.
        layer.__class__ = nn.SyncBatchNorm if kind == "native" else _PortableSyncNorm
        layer.exchanges = exchanges


class _PortableSyncNorm(nn.BatchNorm2D):
    """Synchronised batch norm for any device. It is for eager training only: `to_static` cannot trace collectives."""

    exchanges: bool

    @property
    def pixel_axes(self) -> list[int]:
        return [axis for axis, name in enumerate(self._data_format) if name != "C"]

    def by_channel(self, values: Tensor) -> Tensor:
        return values.reshape([-1 if name == "C" else 1 for name in self._data_format])

    def average_over_ranks(self, *rows: Tensor) -> list[Tensor]:
        """Every rank holds the same number of pixels, so a plain mean is the global one."""
        if not self.exchanges:
            return list(rows)
        stacked = paddle.stack(rows)
        dist.all_reduce(stacked)
        return (stacked / dist.get_world_size()).unbind()

    def forward(self, x: Tensor) -> Tensor:
        with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
            values = x.astype("float32")
            own_mean = values.mean(self.pixel_axes)
            own_variance = (values - self.by_channel(own_mean)).square().mean(self.pixel_axes)
            mean, spread, mean_square = self.average_over_ranks(own_mean, own_variance, own_mean.square())
            variance = spread + (mean_square - mean.square()).clip(min=0.0)
            self._mean.add_((mean - self._mean) * (1 - self._momentum))
            self._variance.add_((variance - self._variance) * (1 - self._momentum))
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, self)


class _Normalise(paddle.autograd.PyLayer):
    """Batch norm whose backward pass saves only the input. Autograd would save several float32 copies."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, layer: _PortableSyncNorm
    ) -> Tensor:
        context.layer, epsilon = layer, layer._epsilon
        context.save_for_backward(x, weight, mean, (variance + epsilon).rsqrt())
        return F.batch_norm(x, mean, variance, weight, bias, epsilon=epsilon, data_format=layer._data_format)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_deviation = context.saved_tensor()
        layer = context.layer
        axes, by_channel = layer.pixel_axes, layer.by_channel
        with paddle.amp.auto_cast(enable=False):
            grad_output = grad_output.astype("float32")
            normal = (x.astype("float32") - by_channel(mean)) * by_channel(inverse_deviation)
            grad_bias, grad_weight = grad_output.sum(axes), (grad_output * normal).sum(axes)
            count = math.prod(x.shape[axis] for axis in axes)
            shift, stretch = (by_channel(each / count) for each in layer.average_over_ranks(grad_bias, grad_weight))
            grad_input = (grad_output - shift - normal * stretch) * by_channel(weight * inverse_deviation)
        return grad_input.astype(x.dtype), grad_weight, grad_bias, None, None
