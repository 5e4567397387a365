"""Making the copy of a network that a `ProgramPlan` describes, and running it."""

from __future__ import annotations

import copy

import paddle
from paddle import Tensor, nn

from lanseg.models.layout import put_channels_last
from lanseg.training.engine import sync_norm
from lanseg.training.engine.precision import autocast
from lanseg.training.plan.program import ProgramPlan


def make_variant(source: nn.Layer, plan: ProgramPlan, *, exchanges: bool = True) -> nn.Layer:
    """Its tensors have the source's names, order and values. Without `exchanges` it runs on this rank alone."""
    network = copy.deepcopy(source)
    if plan.channels_last:
        put_channels_last(network)
    if plan.sync_norm != "off":
        sync_norm.synchronise(network, plan.sync_norm, exchanges=exchanges)
    if plan.compile:
        # With no backend, Paddle 3 runs the same kernels as eager mode.
        return paddle.jit.to_static(network, full_graph=True, backend="CINN" if plan.cinn else None)
    return network


def configure_cudnn(plan: ProgramPlan) -> None:
    """These switches are the process's, and the backward pass reads them too, so they stay until the next call."""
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
