"""Running a network with its channels last, which is what a GPU's tensor cores read.

Only the maps inside change. The weights, the input and the logits stay as they are, so a checkpoint has no layout.
"""

from __future__ import annotations

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.models import ops


class MapLayer(nn.Layer):
    """A layer that handles maps outside its sublayers. It does so through these methods, which know the layout."""

    _data_format = "NCHW"
    """Paddle's own layers keep theirs under the same name."""

    def concat(self, maps: list[Tensor]) -> Tensor:
        return paddle.concat(maps, axis=self._data_format.index("C"))

    def resize_like(self, x: Tensor, other: Tensor) -> Tensor:
        rows = self._data_format.index("H")
        return ops.resize(x, other.shape[rows], other.shape[rows + 1], self._data_format)

    def max_pool(self, x: Tensor, kernel: int, stride: int, padding: int = 0) -> Tensor:
        return F.max_pool2d(x, kernel, stride, padding, data_format=self._data_format)

    def mean_pool(self, x: Tensor) -> Tensor:
        # With channels last, Paddle's adaptive pooling would leave each whole plane to one thread.
        return F.adaptive_avg_pool2d(x, 1) if self._data_format == "NCHW" else x.mean(axis=[1, 2], keepdim=True)

    def pixel_shuffle(self, x: Tensor, factor: int) -> Tensor:
        return F.pixel_shuffle(x, factor, self._data_format)


def put_channels_last(network: nn.Layer) -> None:
    """In place. Only for lanseg's own networks: another's code may take axis 1 for the channels anywhere."""
    for layer in network.sublayers(include_self=True):
        if isinstance(layer, (nn.Conv2D, nn.Conv2DTranspose)):
            layer._channel_dim = 3
        if isinstance(layer, nn.GroupNorm):
            layer.channels_last = True
        elif hasattr(layer, "_data_format"):
            layer._data_format = "NHWC"
