"""A network's tensors laid end to end, so that an update is a few whole-buffer operations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor, nn

_CUDA_ALIGNMENT = 64
"""In floats. CUDA's allocator aligns its tensors so, and vectorised kernels count on it."""


@dataclass(frozen=True)
class FlatBuffer:
    data: Tensor
    shapes: Mapping[str, tuple[int, ...]]
    spans: Mapping[str, tuple[int, int]]
    padding: Mapping[str, Tensor]
    """The zeros that follow a tensor, where any do."""

    @classmethod
    def adopt(cls, tensors: Mapping[str, Tensor]) -> FlatBuffer:
        """Gather the tensors in a new buffer, and make each of them a view of it."""
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        spans, padding, start = {}, {}, 0
        for name, tensor in tensors.items():
            end = start + int(np.prod(shapes[name]))
            spans[name], gap = (start, end), -end % _alignment(tensor)
            if gap:
                padding[name] = paddle.zeros([gap])
            start = end + gap
        data = _join(((name, tensor.detach()) for name, tensor in tensors.items()), padding)
        for name, span in spans.items():
            view = data._slice(*span)
            view.get_tensor()._set_dims(list(shapes[name]))
            view._share_buffer_to(tensors[name])
        return cls(data, shapes, spans, padding)

    def zeros_like(self) -> FlatBuffer:
        return FlatBuffer(paddle.zeros_like(self.data), self.shapes, self.spans, self.padding)

    def split(self) -> dict[str, np.ndarray]:
        values = self.data.numpy()
        return {name: values[start:end].reshape(self.shapes[name]) for name, (start, end) in self.spans.items()}

    def load(self, named: Mapping[str, np.ndarray]) -> None:
        values = np.zeros(self.data.shape, np.float32)
        for name, (start, end) in self.spans.items():
            values[start:end] = named[name].ravel()
        overwrite(self.data, paddle.to_tensor(values))


class FlatNetwork:
    """`weights` are what is learnt, with the kernels first so that they are one slice. `statistics` are the rest."""

    def __init__(self, network: nn.Layer) -> None:
        tensors = network.state_dict().items()
        learnt = dict(
            sorted((item for item in tensors if not item[1].stop_gradient), key=lambda item: item[1].ndim <= 1)
        )
        self._parameters = learnt
        self.weights = FlatBuffer.adopt(learnt)
        self.statistics = FlatBuffer.adopt({name: tensor for name, tensor in tensors if name not in learnt})

    def take_gradient(self) -> Tensor:
        """Laid out as `weights` are. The parameters' own gradients are cleared."""
        gradient = _join(((name, each.grad) for name, each in self._parameters.items()), self.weights.padding)
        for parameter in self._parameters.values():
            parameter.clear_gradient(False)
        return gradient


def _alignment(tensor: Tensor) -> int:
    """The CPU gains nothing from padding, which would change the rounding of sums over the buffer."""
    return _CUDA_ALIGNMENT if tensor.place.is_gpu_place() else 1


def _join(tensors: Iterable[tuple[str, Tensor]], padding: Mapping[str, Tensor]) -> Tensor:
    parts = []
    for name, tensor in tensors:
        parts += [tensor.flatten(), padding[name]] if name in padding else [tensor.flatten()]
    # The spare element keeps the buffer from being empty, which collectives refuse.
    return paddle.concat([*parts, paddle.zeros([1])])


def overwrite(target: Tensor, value: Tensor) -> None:
    """Copy into the target's own memory, of which other tensors are views."""
    paddle.assign(value, output=target)
