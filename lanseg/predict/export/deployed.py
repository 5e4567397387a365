"""The network as an export holds it: pixels in, probabilities out. Imports Paddle."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn

from lanseg.checkpoint import Normalisation


class Deployed(nn.Layer):
    def __init__(self, network: nn.Layer, normalisation: Normalisation) -> None:
        super().__init__()
        self.network = network
        # As buffers, they are saved with the weights.
        self.register_buffer("mean", paddle.to_tensor(normalisation.mean, "float32").reshape([1, 3, 1, 1]) * 255)
        self.register_buffer("std", paddle.to_tensor(normalisation.std, "float32").reshape([1, 3, 1, 1]) * 255)

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images.astype("float32").transpose([0, 3, 1, 2]) - self.mean) / self.std
        logits = self.network(inputs)
        # Written out, because ONNX Runtime's Softmax over a short inner axis takes as long as all of lanelite.
        odds = (logits - logits.max(axis=1, keepdim=True)).exp()
        return odds / odds.sum(axis=1, keepdim=True)
