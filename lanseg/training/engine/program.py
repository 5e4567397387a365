"""The network as training runs it: synchronised, compiled, in mixed precision and data-parallel, as far as proved."""

from __future__ import annotations

import contextlib

import paddle
from paddle import Tensor, nn

from lanseg.training.engine.precision import autocast
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program_proof import available, settle
from lanseg.training.engine.sync_norm import layers_to_synchronise
from lanseg.training.engine.variants import forward
from lanseg.training.plan.program import ProgramPlan


class Program:
    def __init__(self, source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, shape: tuple[int, ...]) -> None:
        """Trains a copy of `source`, which is proved on inputs of `shape`. `self.plan` is what is in effect."""
        self._group = group
        plan = available(source, plan, group)
        self.plan, self.network = settle(source, plan, group, shape)
        self.lost_a_choice = self.plan != plan
        self.synchronised = self.plan.sync_norm != "off"
        self.scales_loss = self.plan.precision == "float16"  # bfloat16 has float32's range.
        self._parallel = self.network
        if group.size > 1:
            with group.monitor.exchanging("the starting weights", slow=True):
                # This way round: `to_static` cannot trace DataParallel.
                self._parallel = paddle.DataParallel(self.network)

    def __call__(self, inputs: Tensor) -> Tensor:
        return forward(self._parallel, self.plan, inputs)

    def autocast(self) -> contextlib.AbstractContextManager[None]:
        """For running another copy of the network in this program's precision."""
        return autocast(self.plan.precision)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Keep the gradients on this rank. It must enclose the forward pass too."""
        return self._parallel.no_sync() if self._group.size > 1 else contextlib.nullcontext()

    def __str__(self) -> str:
        plan, on_gpu = self.plan, self._group.devices.on_gpu
        has_own_statistics = self._group.size > 1 and not self.synchronised and layers_to_synchronise(self.network)
        features = {
            "compiled with CINN" if plan.cinn else "compiled" if plan.compile else "eager": True,
            "float32" if plan.precision == "float32" else f"mixed precision ({plan.precision})": on_gpu,
            "NHWC": plan.channels_last,
            "cuDNN search": plan.cudnn_search,
            "synchronised batch norm": self.synchronised,
            "batch norm on each card": on_gpu and has_own_statistics,
        }
        return ", ".join(name for name, is_on in features.items() if is_on)
