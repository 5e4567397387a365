"""One optimizer step over a global batch, the same on CPU ranks and on GPUs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import nn

from lanseg.checkpoint import ModelCard
from lanseg.model import build_model
from lanseg.model.inputs import normalise
from lanseg.model.losses import Loss
from lanseg.reader.loader.batches import Batch
from lanseg.trainer.engine import sync_norm
from lanseg.trainer.engine.memory import is_out_of_memory
from lanseg.trainer.engine.optimizer import Optimizer, overwrite
from lanseg.trainer.engine.process_group import Group


class StepResult(NamedTuple):
    """Still on the device: reading it makes the host wait."""

    loss: paddle.Tensor
    """NaN for a step that was skipped."""
    logits: paddle.Tensor
    """Of this rank's last micro-batch."""


def new_network(card: ModelCard) -> nn.Layer:
    paddle.seed(card.config.train.seed)
    model = card.config.model
    return build_model(model.name, len(card.classes), encoder=model.encoder, norm=model.norm)


def compile_network(network: nn.Layer) -> nn.Layer:
    # Paddle 3 would generate CUDA kernels with CINN. With no backend it runs the same kernels as eager mode.
    return paddle.jit.to_static(network, full_graph=True, backend=None)


def blank_batch(card: ModelCard, size: tuple[int, int], count: int) -> Batch:
    """Noise on a background, for trials that must not touch the stream."""
    images = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    labels = np.zeros((count, len(card.classes), size[1], size[0]), np.uint8)
    labels[:, 0, : size[1] // 2] = labels[:, 1, size[1] // 2 :] = 255
    return Batch(images, labels)


class Gradients:
    """The forward and backward pass of one micro-batch."""

    def __init__(self, card: ModelCard, class_pixels: np.ndarray, group: Group) -> None:
        self.loss = Loss(card.config.loss, class_pixels)
        self.mixed_precision = group.devices.on_gpu and card.config.train.amp
        self._normalisation, self._group = card.normalisation, group

    def upload(self, batch: Batch) -> tuple[paddle.Tensor, paddle.Tensor]:
        return self._group.upload(batch.images), self._group.upload(batch.labels)

    def forward(self, program: nn.Layer, images: paddle.Tensor) -> paddle.Tensor:
        inputs = normalise(images, self._normalisation)
        # O1 keeps the weights in float32, so there is nothing for `amp.decorate` to do.
        with paddle.amp.auto_cast(level="O1") if self.mixed_precision else contextlib.nullcontext():
            return program(inputs)

    def rehearse(self, network: nn.Layer, batch: Batch) -> None:
        """Both passes on this rank alone, with the gradients thrown away."""
        images, labels = self.upload(batch)
        target = coverage(labels)
        self.loss(self.forward(network, images), target, self.loss.counts(target), 1.0).backward()
        network.parameters()[0].sum().numpy()  # A device reports its errors only when it is waited for.
        network.clear_gradients()


def coverage(labels: paddle.Tensor) -> paddle.Tensor:
    return labels.astype("float32").scale_(1 / 255)


class Learner:
    def __init__(self, network: nn.Layer, card: ModelCard, gradients: Gradients, group: Group, trial: Batch) -> None:
        self._gradients, self._group = gradients, group
        self.averaged = network
        """Eager, unsynchronised and always in evaluation mode: what is validated and saved."""
        self.compiled = False
        self._sync_kind = sync_norm.available_kind(group) if card.config.model.norm == "batch" else None
        wants_compile = group.devices.on_gpu if card.config.train.compile is None else card.config.train.compile
        if self._sync_kind == "portable" and wants_compile:
            wants_compile = bool(card.config.train.compile)
            self._sync_kind = None if wants_compile else "portable"
            group.warn(
                "This Paddle's SyncBatchNorm does not synchronise, and lanseg's own cannot be compiled. The default "
                "is to run eagerly with synchronised batch norm; --compile compiles, with batch norm on each device."
            )
        self.synchronised = self._sync_kind is not None
        self.network = (self._compiled_twin(trial) if wants_compile else None) or self._twin()
        self.averaged.eval()
        self._program = self.network
        if group.size > 1:
            with group.channel.exchanging("the starting weights", slow=True):
                # This way round: `to_static` cannot trace DataParallel.
                self._program = paddle.DataParallel(self.network)
        self.optimizer = Optimizer(self.network, self.averaged, card.config.optimizer, gradients.mixed_precision)

    def _twin(self) -> nn.Layer:
        network = copy.deepcopy(self.averaged)
        return sync_norm.synchronise(network, self._sync_kind) if self._sync_kind else network

    def _compiled_twin(self, trial: Batch) -> nn.Layer | None:
        """None if compiling fails on any rank."""
        self._group.channel.enter("compiling", slow=True, waiting=self.synchronised)
        network, cause = self._twin(), None
        try:
            network = compile_network(network)
            self._gradients.rehearse(network, trial)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
        causes = self._group.gather(cause, "the result of compiling", slow=True)
        if failed := [(rank, cause) for rank, cause in enumerate(causes) if cause]:
            rank, cause = failed[0]
            self._group.warn(f"Compiling failed on rank {rank}, so all ranks go on eagerly. ({cause})")
            return None
        # The rehearsal moved the batch statistics.
        network.set_state_dict(self.averaged.state_dict())
        self.compiled = True
        return network

    def step(self, batches: Sequence[Batch], rate: float, stage_share: float, *, slow: bool = False) -> StepResult:
        group, gradients, optimizer = self._group, self._gradients, self.optimizer
        uploaded = [gradients.upload(batch) for batch in batches]
        # With accumulation the labels wait as bytes. Without it, converting them once is enough.
        only = coverage(uploaded[0][1]) if len(uploaded) == 1 else None
        target_of: Callable[[paddle.Tensor], paddle.Tensor] = coverage if only is None else lambda _: only
        totals = paddle.add_n([gradients.loss.counts(target_of(labels)) for _, labels in uploaded])
        group.add_up(totals, "label counts")

        before, losses = optimizer.statistics.clone(), []
        for index, (images, labels) in enumerate(uploaded):
            exchanges = group.size > 1 and index == len(uploaded) - 1
            with self._program.no_sync() if group.size > 1 and not exchanges else contextlib.nullcontext():
                group.channel.enter("in the forward pass", waiting=self.synchronised, slow=slow)
                logits = gradients.forward(self._program, images)
                loss = gradients.loss(logits, target_of(labels), totals, stage_share)
                group.channel.enter("in the backward pass", waiting=exchanges or self.synchronised, slow=slow)
                # DataParallel averages the gradients, and each loss is already a share of the global one.
                (loss * (optimizer.loss_scale * group.size)).backward()
            losses.append(loss.detach().reshape([1]))

        # Averaging the batch statistics every step keeps the ranks identical, whenever a save comes.
        shared = paddle.concat([paddle.add_n(losses), optimizer.statistics / group.size])
        group.add_up(shared, "the loss")
        group.channel.enter("updating the weights")
        taken = optimizer.step(rate, shared.sum(), shared[1:], before)
        return StepResult(shared[:1] * taken / taken, logits.detach())

    def trial_step(self, batch: Batch) -> None:
        """A whole step that leaves no trace."""
        saved = [tensor.cpu() if self._group.devices.on_gpu else tensor.clone() for tensor in self.optimizer.tensors()]
        self.step([batch], 0.0, 1.0, slow=True).loss.numpy()
        for tensor, value in zip(self.optimizer.tensors(), saved, strict=True):
            overwrite(tensor, paddle.to_tensor(value, place=tensor.place))
