"""One optimizer step over a global batch. The same code runs on CPU ranks and on GPUs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor, nn

from lanseg.checkpoint import ModelCard
from lanseg.models import build_model
from lanseg.models.losses import Loss
from lanseg.training.engine.feed import MicroBatch
from lanseg.training.engine.optimizer import TrainState, overwrite
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import autocast, forward, layers_to_synchronise
from lanseg.training.engine.self_test import Forward, available, settle
from lanseg.training.plan.batch import OptimizerPlan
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


class StepResult(NamedTuple):
    """Still on the device: reading it makes the host wait."""

    loss: Tensor
    """NaN for a step that was skipped."""
    logits: Tensor
    target: Tensor
    """Both are of this rank's last micro-batch."""


def new_network(card: ModelCard, seed: int = 0) -> nn.Layer:
    paddle.seed(seed)
    model = card.config.model
    return build_model(model.name, len(card.classes), encoder=model.encoder, norm=model.norm)


def dry_run(forward: Forward, loss: Loss, batch: MicroBatch) -> None:
    """Both passes, with no exchange and no update."""
    target = batch.target()
    loss(forward(batch.inputs()), target, loss.counts(target), 1.0).backward()
    target.sum().numpy()  # A device reports its errors only when it is waited for.


class TrainStep:
    def __init__(
        self,
        network: nn.Layer,
        loss: Loss,
        program: ProgramPlan,
        optimizer: OptimizerPlan,
        group: ProcessGroup,
        trial: MicroBatch,
    ) -> None:
        """`network` becomes the EMA, and a copy of it is trained."""
        self._loss, self._group = loss, group
        self.program = Program(network, program, group, tuple(trial.inputs().shape))
        self.state = TrainState(self.program.network, network, optimizer, self.program.scales_loss, group)

    def __call__(
        self, batches: Sequence[MicroBatch], lr: float, stage_share: float, *, slow: bool = False
    ) -> StepResult:
        group, program, state, monitor = self._group, self.program, self.state, self._group.monitor
        # Without accumulation, making the target once is enough.
        only = batches[0].target() if len(batches) == 1 else None
        totals = paddle.add_n([self._loss.counts(batch.target() if only is None else only) for batch in batches])
        group.all_reduce(totals, "label counts")

        old_statistics, losses = state.flat.statistics.data.clone(), []
        for batch in batches:
            is_last = batch is batches[-1]
            with contextlib.nullcontext() if is_last else program.no_sync():
                monitor.enter("in the forward pass", waiting=program.synchronised, slow=slow)
                logits, target = program(batch.inputs()), batch.target() if only is None else only
                loss = self._loss(logits, target, totals, stage_share)
                monitor.enter(
                    "in the backward pass", waiting=(is_last and group.size > 1) or program.synchronised, slow=slow
                )
                # DataParallel averages the gradients, and each loss is already a share of the global one.
                (loss * (state.scaler.scale * group.size)).backward()
            losses.append(loss.detach().reshape([1]))

        # Averaging the batch statistics every step keeps the ranks identical, whenever a save comes.
        shared = paddle.concat([paddle.add_n(losses), state.flat.statistics.data / group.size])
        group.all_reduce(shared, "the loss")
        monitor.enter("updating the weights")
        is_finite = state.update(lr, shared.sum(), shared[1:], old_statistics)
        return StepResult(shared[:1] * is_finite / is_finite, logits.detach(), target)

    def trial(self, batch: MicroBatch) -> None:
        """A whole step that leaves no trace."""
        gpu = self._group.gpu
        saved = [tensor.clone() if gpu is None else tensor.cpu() for tensor in self.state.tensors()]
        self([batch], 0.0, 1.0, slow=True).loss.numpy()
        for tensor, value in zip(self.state.tensors(), saved, strict=True):
            overwrite(tensor, value if gpu is None else value.cuda(gpu))
