"""The network as training runs it: synchronised, compiled, in mixed precision and data-parallel, as planned."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable

import paddle
from paddle import Tensor, nn

from lanseg.trainer.engine import sync_norm
from lanseg.trainer.engine.memory import is_out_of_memory
from lanseg.trainer.engine.process_group import ProcessGroup
from lanseg.trainer.plan.program import ProgramPlan

Forward = Callable[[Tensor], Tensor]


def compile_network(network: nn.Layer) -> nn.Layer:
    # Paddle 3 would generate CUDA kernels with CINN. With no backend it runs the same kernels as eager mode.
    return paddle.jit.to_static(network, full_graph=True, backend=None)


def forward(network: nn.Layer, plan: ProgramPlan, inputs: Tensor) -> Tensor:
    # O1 keeps the weights in float32, so there is nothing for `amp.decorate` to do.
    with paddle.amp.auto_cast(level="O1") if plan.mixed_precision else contextlib.nullcontext():
        return network(inputs)


class Program:
    def __init__(
        self, source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, dry_run: Callable[[Forward], None]
    ) -> None:
        """Trains a copy of `source`. `dry_run` takes a forward function through both passes, on this rank alone."""
        self._plan, self._group = plan, group
        self._sync_kind = sync_norm.available_kind(group) if plan.sync_norm else None
        wants_compile = plan.compile
        if self._sync_kind == "portable" and wants_compile:
            wants_compile = plan.compile_over_sync
            self._sync_kind = None if wants_compile else "portable"
            group.warn(
                "This Paddle's SyncBatchNorm does not synchronise, and lanseg's own cannot be compiled. The default "
                "is to run eagerly with synchronised batch norm; --compile compiles, with batch norm on each device."
            )
        self.synchronised, self.scales_loss = self._sync_kind is not None, plan.mixed_precision
        compiled = self._compiled_copy(source, dry_run) if wants_compile else None
        self.compiled = compiled is not None
        self.network = self._parallel = self._copy(source) if compiled is None else compiled
        if group.size > 1:
            with group.monitor.exchanging("the starting weights", slow=True):
                # This way round: `to_static` cannot trace DataParallel.
                self._parallel = paddle.DataParallel(self.network)

    def __call__(self, inputs: Tensor) -> Tensor:
        return forward(self._parallel, self._plan, inputs)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Keep the gradients on this rank. It must enclose the forward pass too."""
        return self._parallel.no_sync() if self._group.size > 1 else contextlib.nullcontext()

    def __str__(self) -> str:
        features = {"mixed precision": self._plan.mixed_precision, "synchronised batch norm": self.synchronised}
        return ", ".join(["compiled" if self.compiled else "eager", *filter(features.get, features)])

    def _copy(self, source: nn.Layer) -> nn.Layer:
        network = copy.deepcopy(source)
        return sync_norm.synchronise(network, self._sync_kind) if self._sync_kind else network

    def _compiled_copy(self, source: nn.Layer, dry_run: Callable[[Forward], None]) -> nn.Layer | None:
        """None if compiling fails on any rank."""
        self._group.monitor.enter("compiling", slow=True, waiting=self.synchronised)
        network, cause = self._copy(source), None
        try:
            network = compile_network(network)
            dry_run(lambda inputs: forward(network, self._plan, inputs))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
        for rank, each in enumerate(self._group.all_gather(cause, "the result of compiling", slow=True)):
            if each:
                self._group.warn(f"Compiling failed on rank {rank}, so all ranks go on eagerly. ({each})")
                return None
        # The dry run left gradients, and moved the batch statistics.
        network.clear_gradients()
        network.set_state_dict(source.state_dict())
        return network
