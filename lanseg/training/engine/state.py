"""Everything that a step changes, and the names under which checkpoints store it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import paddle
from paddle import Tensor, nn

from lanseg.training.engine.ema import Ema
from lanseg.training.engine.flat import FlatNetwork, overwrite
from lanseg.training.engine.loss_scaler import LossScaler
from lanseg.training.engine.optimizer import Optimizer
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.recipe import OptimizerPlan


class TrainState:
    def __init__(
        self,
        network: nn.Layer,
        ema_network: nn.Layer,
        plan: OptimizerPlan,
        scale_loss: bool,
        group: ProcessGroup | None = None,
    ) -> None:
        self.flat = FlatNetwork(network)
        self.optimizer = Optimizer(self.flat.weights, plan, group)
        self.ema = Ema(ema_network, plan.ema)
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
            "sound_run": self.scaler.finite_steps,
        }

    @paddle.no_grad()
    def update(self, lr: float, loss: Tensor, statistics: Tensor, old_statistics: Tensor) -> Tensor:
        """Every input is the same on all ranks, so all of them skip a step together. Returns `is_finite`, 1 or 0."""
        is_finite = self.optimizer.step(self.flat.take_gradient(), lr, loss, self.scaler.scale)
        overwrite(self.flat.statistics.data, paddle.where(is_finite > 0, statistics, old_statistics))
        self.ema.update(self.flat, self.optimizer.updates, is_finite)
        self.scaler.update(is_finite)
        return is_finite

    def tensors(self) -> list[Tensor]:
        """In the same order on every rank."""
        buffers = *self._buffers.values(), self.ema.flat.weights, self.ema.flat.statistics
        return [*(buffer.data for buffer in buffers), *self._scalars.values()]

    def state_dict(self) -> dict[str, np.ndarray]:
        """Without the EMA, which is the checkpoint's own weights."""
        state = {name: tensor.numpy() for name, tensor in self._scalars.items()}
        for kind, buffer in self._buffers.items():
            state |= {f"{kind}/{name}": value for name, value in buffer.split().items()}
        return state

    def load(self, state: Mapping[str, np.ndarray], ema: Mapping[str, np.ndarray]) -> None:
        for kind, buffer in self._buffers.items():
            buffer.load({name: state[f"{kind}/{name}"] for name in buffer.spans})
        self.ema.flat.weights.load(ema)
        self.ema.flat.statistics.load(ema)
        for name, tensor in self._scalars.items():
            if name != "loss_scale" or self.scaler.accepts(state[name][0]):
                overwrite(tensor, paddle.to_tensor(state[name]))
