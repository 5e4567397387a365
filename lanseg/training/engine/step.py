"""One optimizer step over a global batch. The same code runs on CPU ranks and on GPUs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor, nn

from lanseg.checkpoint import Metadata
from lanseg.config.schema import OptimizerConfig
from lanseg.models import build_model
from lanseg.models.losses import Loss
from lanseg.training.engine.feed import MicroBatch
from lanseg.training.engine.optimizer import TrainState, overwrite
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import forward, layers_to_synchronise
from lanseg.training.engine.self_test import check_program
from lanseg.training.plan.program import ProgramPlan


class StepResult(NamedTuple):
    """A step's tensors, still on the device. Reading them makes the host wait."""

    loss: Tensor
    """NaN for a step that was skipped."""
    logits: Tensor
    target: Tensor
    """`logits` and `target` are those of this rank's last micro-batch."""


class TrainStep:
    def __init__(
        self,
        network: nn.Layer,
        loss: Loss,
        program: ProgramPlan,
        optimizer: OptimizerConfig,
        group: ProcessGroup,
        trial: MicroBatch,
    ) -> None:
        """`network` becomes the EMA, and a copy of it is trained. `self.program` is what passed the self-test."""
        self._loss, self._group = loss, group
        self.program, self.network, self.failures = check_program(network, program, group, tuple(trial.inputs().shape))
        self._parallel = self.network
        if group.size > 1:
            with group.monitor.exchanging("the starting weights", slow=True):
                # Compile first and wrap second: `to_static` cannot trace DataParallel.
                self._parallel = paddle.DataParallel(self.network)
        self.ema_network = network
        network.eval()
        # bfloat16 has float32's range, and needs no loss scale.
        self.state = TrainState(self.network, network, optimizer, self.program.precision == "float16", group)

    def __call__(
        self, batches: Sequence[MicroBatch], lr: float, stage_fraction: float, *, slow: bool = False
    ) -> StepResult:
        """Take one step. The host only queues work and reads nothing back, so it never waits for the device."""
        group, state, monitor = self._group, self.state, self._group.monitor
        syncs_norm = self.program.sync_norm != "off"
        # Without accumulation, making the target once is enough.
        only = batches[0].target() if len(batches) == 1 else None
        totals = paddle.add_n([self._loss.counts(batch.target() if only is None else only) for batch in batches])
        group.all_reduce(totals, "label counts")

        old_statistics, losses = state.flat.statistics.data.clone(), []
        for batch in batches:
            exchanges = group.size > 1 and batch is batches[-1]
            # `no_sync` keeps the gradients on this rank. It must enclose the forward pass too.
            with contextlib.nullcontext() if exchanges or group.size == 1 else self._parallel.no_sync():
                monitor.enter("in the forward pass", waiting=syncs_norm, slow=slow)
                logits = forward(self._parallel, self.program, batch.inputs())
                target = batch.target() if only is None else only
                loss = self._loss(logits, target, totals, stage_fraction)
                monitor.enter("in the backward pass", waiting=exchanges or syncs_norm, slow=slow)
                # DataParallel averages the gradients, and each loss is already its part of the global one.
                (loss * (state.scaler.scale * group.size)).backward()
            losses.append(loss.detach().reshape([1]))

        # Averaging the batch statistics every step keeps the ranks identical, whenever a save comes.
        shared = paddle.concat([paddle.add_n(losses), state.flat.statistics.data / group.size])
        group.all_reduce(shared, "the loss")
        monitor.enter("updating the weights")
        is_finite = state.update(lr, shared.sum(), shared[1:], old_statistics)
        return StepResult(shared[:1] * is_finite / is_finite, logits.detach(), target)

    def trial(self, batch: MicroBatch) -> None:
        """Take a whole step, and then restore the state."""
        gpu = self._group.gpu
        saved = [tensor.clone() if gpu is None else tensor.cpu() for tensor in self.state.tensors()]
        self([batch], 0.0, 1.0, slow=True).loss.numpy()
        for tensor, value in zip(self.state.tensors(), saved, strict=True):
            overwrite(tensor, value if gpu is None else value.cuda(gpu))

    def predict(self, inputs: Tensor) -> Tensor:
        """The logits of the EMA, in the precision of training."""
        return forward(self.ema_network, self.program, inputs)

    def __str__(self) -> str:
        plan, on_gpu = self.program, self._group.devices.on_gpu
        has_own_statistics = self._group.size > 1 and plan.sync_norm == "off" and layers_to_synchronise(self.network)
        features = {
            "compiled with CINN" if plan.cinn else "compiled" if plan.compile else "eager": True,
            "float32" if plan.precision == "float32" else f"mixed precision ({plan.precision})": on_gpu,
            "NHWC": plan.channels_last,
            "cuDNN search": plan.cudnn_search,
            "synchronised batch norm": plan.sync_norm != "off",
            "batch norm on each GPU": on_gpu and has_own_statistics,
        }
        return ", ".join(name for name, is_on in features.items() if is_on)


def new_network(metadata: Metadata, seed: int = 0) -> nn.Layer:
    paddle.seed(seed)
    model = metadata.config.model
    return build_model(model.name, len(metadata.classes), encoder=model.encoder, norm=model.norm)
