"""The exponential moving average of a network's weights and statistics, which is what is validated and saved."""

from __future__ import annotations

from paddle import Tensor, nn

from lanseg.training.engine.flat import FlatNetwork


class Ema:
    def __init__(self, network: nn.Layer, decay: float) -> None:
        """`network` holds the average. It stays eager, unsynchronised and in evaluation mode."""
        network.eval()
        self.network, self.flat, self._decay = network, FlatNetwork(network), decay

    def update(self, trained: FlatNetwork, updates: Tensor, is_finite: Tensor) -> None:
        # A short memory at first, so that the average is never dominated by the starting weights.
        weight = (9 / (updates + 9)).clip(min=1 - self._decay) * is_finite
        self.flat.weights.data.lerp_(trained.weights.data, weight)
        self.flat.statistics.data.lerp_(trained.statistics.data, weight)
