"""The three kinds of normalisation layer."""

from __future__ import annotations

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F
from paddle.nn.initializer import Constant

from lanseg.models.layout import MapLayer


class FrozenNorm(MapLayer):
    """Batch norm that keeps its statistics, and still learns its scale and shift.

    It has batch norm's state but not its type, because converting to SyncBatchNorm would thaw it.
    """

    def __init__(self, channels: int, weight_attr: paddle.ParamAttr) -> None:
        super().__init__()
        self.weight = self.create_parameter([channels], weight_attr)
        self.bias = self.create_parameter([channels], is_bias=True)
        self._mean = self.create_parameter([channels], paddle.ParamAttr(initializer=Constant(0), trainable=False))
        self._variance = self.create_parameter([channels], paddle.ParamAttr(initializer=Constant(1), trainable=False))

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(
            x,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            training=self.training,
            use_global_stats=True,
            data_format=self._data_format,
        )


class GroupNorm(nn.GroupNorm):
    """Spelt out for exports, because paddle2onnx 2.1 misreads the native operation's epsilon from Paddle 3.3."""

    channels_last = False

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_last:
            # The operation stays NCHW: Paddle's half-precision kernel for NHWC is another one, made for inference.
            return nn.GroupNorm.forward(self, x.transpose([0, 3, 1, 2])).transpose([0, 2, 3, 1])
        if paddle.in_dynamic_mode() or self.training:
            return nn.GroupNorm.forward(self, x)
        channels, rows, columns = x.shape[1], x.shape[2], x.shape[3]
        groups = x.astype("float32").reshape([-1, self._num_groups, channels // self._num_groups * rows * columns])
        centred = groups - groups.mean(axis=2, keepdim=True)
        scaled = centred / ((centred * centred).mean(axis=2, keepdim=True) + self._epsilon).sqrt()
        weight, bias = self.weight.reshape([1, channels, 1, 1]), self.bias.reshape([1, channels, 1, 1])
        return scaled.reshape([-1, channels, rows, columns]) * weight + bias


def make_norm(kind: str, channels: int, scale: float = 1.0) -> nn.Layer:
    weight = paddle.ParamAttr(initializer=Constant(scale))
    if kind == "group":
        groups = max((count for count in range(1, 33) if channels % count == 0 and channels >= 4 * count), default=1)
        return GroupNorm(groups, channels, weight_attr=weight)
    if kind == "frozen":
        return FrozenNorm(channels, weight)
    return nn.BatchNorm2D(channels, weight_attr=weight)
