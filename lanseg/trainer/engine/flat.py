"""A network's tensors laid end to end, so that an update is a few whole-buffer operations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor, nn


@dataclass(frozen=True)
class FlatBuffer:
    data: Tensor
    shapes: Mapping[str, tuple[int, ...]]
    spans: Mapping[str, tuple[int, int]]

    @classmethod
    def adopt(cls, tensors: Mapping[str, Tensor]) -> FlatBuffer:
        """Gather the tensors in a new buffer, and make each of them a view of it."""
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        edges = [0, *itertools.accumulate(int(np.prod(shape)) for shape in shapes.values())]
        spans = dict(zip(shapes, itertools.pairwise(edges), strict=True))
        # The spare element keeps the buffer from being empty, which collectives refuse.
        data = paddle.concat([*(tensor.detach().flatten() for tensor in tensors.values()), paddle.zeros([1])])
        for name, span in spans.items():
            view = data._slice(*span)
            view.get_tensor()._set_dims(list(shapes[name]))
            view._share_buffer_to(tensors[name])
        return cls(data, shapes, spans)

    def zeros_like(self) -> FlatBuffer:
        return FlatBuffer(paddle.zeros_like(self.data), self.shapes, self.spans)

    def split(self) -> dict[str, np.ndarray]:
        values = self.data.numpy()
        return {name: values[start:end].reshape(self.shapes[name]) for name, (start, end) in self.spans.items()}

    def load(self, named: Mapping[str, np.ndarray]) -> None:
        values = [*(named[name].ravel() for name in self.spans), np.zeros(1, np.float32)]
        overwrite(self.data, paddle.to_tensor(np.concatenate(values)))


class FlatNetwork:
    """`weights` are what is learnt, with the kernels first so that they are one slice. `statistics` are the rest."""

    def __init__(self, network: nn.Layer) -> None:
        tensors = network.state_dict().items()
        learnt = dict(
            sorted((item for item in tensors if not item[1].stop_gradient), key=lambda item: item[1].ndim <= 1)
        )
        self._parameters, self._spare = list(learnt.values()), paddle.zeros([1])
        self.weights = FlatBuffer.adopt(learnt)
        self.statistics = FlatBuffer.adopt({name: tensor for name, tensor in tensors if name not in learnt})

    def take_gradient(self) -> Tensor:
        """Laid out as `weights` are. The parameters' own gradients are cleared."""
        gradient = paddle.concat([*(parameter.grad.flatten() for parameter in self._parameters), self._spare])
        for parameter in self._parameters:
            parameter.clear_gradient(False)
        return gradient


def overwrite(target: Tensor, value: Tensor) -> None:
    """Copy into the target's own memory, of which other tensors are views."""
    paddle.assign(value, output=target)
