"""The network as an export holds it: pixels in, probabilities out. Imports Paddle."""

from __future__ import annotations

import functools

import paddle
from paddle import Tensor, nn

from lanseg.checkpoint import Normalisation


class Deployed(nn.Layer):
    def __init__(self, network: nn.Layer, normalisation: Normalisation, *, any_size: bool = False) -> None:
        """With `any_size`, the caller pads the images to the network's stride, which a traced graph cannot do."""
        super().__init__()
        self.network, self.any_size = network, any_size
        # As buffers, they are saved with the weights.
        self.register_buffer("mean", paddle.to_tensor(normalisation.mean, "float32").reshape([1, 3, 1, 1]) * 255)
        self.register_buffer("std", paddle.to_tensor(normalisation.std, "float32").reshape([1, 3, 1, 1]) * 255)

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images.astype("float32").transpose([0, 3, 1, 2]) - self.mean) / self.std
        logits = self.network.segment(inputs) if self.any_size else self.network(inputs)
        # Plane by plane, because ONNX Runtime's Softmax and reductions are slow over a short inner axis.
        planes = logits.split(logits.shape[1], axis=1)
        highest = functools.reduce(paddle.maximum, planes)
        odds = [(plane - highest).exp() for plane in planes]
        return paddle.concat(odds, axis=1) / functools.reduce(paddle.add, odds)
