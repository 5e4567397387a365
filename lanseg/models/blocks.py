"""The parts that the networks share: the base classes, the norms and the convolution blocks."""

from __future__ import annotations

import math

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F
from paddle.nn.initializer import Assign, Constant, Uniform

from lanseg.models import ops

RESIDUAL_SCALE = 0.25
"""A residual branch starts this small, so that a deep stack begins near the identity, even with frozen norms."""


class MapLayer(nn.Layer):
    """A layer with feature-map operations that follow its layout, NCHW or NHWC."""

    _data_format = "NCHW"
    """Paddle's own layers have the same attribute."""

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
    """Switch to NHWC in place, for a GPU's tensor cores. The weights, the input and the logits keep their layout.

    Only for lanseg's own networks: other code may take axis 1 for the channels anywhere.
    """
    for layer in network.sublayers(include_self=True):
        if isinstance(layer, (nn.Conv2D, nn.Conv2DTranspose)):
            layer._channel_dim = 3
        if isinstance(layer, nn.GroupNorm):
            layer.channels_last = True
        elif hasattr(layer, "_data_format"):
            layer._data_format = "NHWC"


class Network(MapLayer):
    """A network implements `segment` for sizes that divide by its `stride`, and names its last layer `classifier`."""

    stride: int

    def segment(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2], images.shape[3]
        # At least 2×2 at the coarsest level, because batch norm of one or two values passes back no gradient.
        right = max(-width % self.stride, 2 * self.stride - width)
        below = max(-height % self.stride, 2 * self.stride - height)
        if right == 0 and below == 0:
            return self._segment_in_layout(images)
        # Not zeros: paddle2onnx 2.1 misreads a constant pad's value from Paddle 3.3, and exports garbage.
        return self._segment_in_layout(F.pad(images, [0, right, 0, below], mode="replicate"))[:, :, :height, :width]

    def _segment_in_layout(self, images: Tensor) -> Tensor:
        if self._data_format == "NCHW":
            return self.segment(images)
        return self.segment(images.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])


class FrozenNorm(MapLayer):
    """Batch norm that keeps its statistics, and still learns its scale and shift.

    It has batch norm's state but not its type, because converting to SyncBatchNorm would unfreeze it.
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
    """Exported as basic operations, because paddle2onnx 2.1 misreads the native one's epsilon from Paddle 3.3."""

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


def he_uniform(fan_in: int, gain: float = 1.0) -> paddle.ParamAttr:
    """He initialisation. Paddle's default ignores groups, and would start a depthwise filter far too small."""
    limit = gain * math.sqrt(6 / fan_in)
    return paddle.ParamAttr(initializer=Uniform(-limit, limit))


def pointwise(inputs: int, outputs: int, gain: float = 1.0) -> nn.Conv2D:
    """A 1×1 convolution with a bias and no norm."""
    return nn.Conv2D(inputs, outputs, 1, weight_attr=he_uniform(inputs, gain))


def make_classifier(inputs: int, class_count: int, *, upscale: int = 1, kernel: int = 1) -> nn.Conv2D:
    """The last layer. With `upscale`, it gives logits for a pixel shuffle by that factor.

    It starts with 98% confidence in background, which would otherwise take the first steps to learn.
    """
    prior = np.array([2.0] + [-2.0 - math.log(class_count - 1)] * (class_count - 1), dtype=np.float32)
    return nn.Conv2D(
        inputs,
        class_count * upscale**2,
        kernel,
        padding=kernel // 2,
        weight_attr=he_uniform(inputs * kernel**2, gain=0.1),
        bias_attr=paddle.ParamAttr(initializer=Assign(prior.repeat(upscale**2))),
    )


class ConvNorm(nn.Layer):
    """Convolution, norm and ReLU. `scale` is the norm's initial weight. An even kernel is not padded."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        norm: str,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        relu: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2D(
            inputs,
            outputs,
            kernel,
            stride=stride,
            padding=dilation * (kernel // 2) if kernel % 2 else 0,
            dilation=dilation,
            groups=groups,
            weight_attr=he_uniform(inputs // groups * kernel**2),
            bias_attr=False,
        )
        self.norm = make_norm(norm, outputs, scale)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.relu(x) if self.relu else x


def separable(
    inputs: int, outputs: int, norm: str, *, stride: int = 1, dilation: int = 1, relu: bool = True, scale: float = 1.0
) -> nn.Sequential:
    """A depthwise 3×3 and then a 1×1, each with its norm."""
    return nn.Sequential(
        ConvNorm(inputs, inputs, 3, norm, stride=stride, dilation=dilation, groups=inputs),
        ConvNorm(inputs, outputs, 1, norm, relu=relu, scale=scale),
    )


def double_conv(inputs: int, outputs: int, norm: str) -> nn.Sequential:
    return nn.Sequential(ConvNorm(inputs, outputs, 3, norm), ConvNorm(outputs, outputs, 3, norm))


class Residual(nn.Layer):
    """ReLU of the branch plus the input, which a 1×1 convolution projects if the branch changes its shape."""

    def __init__(self, branch: list[nn.Layer], inputs: int, outputs: int, norm: str, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        same_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same_shape else ConvNorm(inputs, outputs, 1, norm, stride=stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.shortcut(x))


def basic_block(
    inputs: int, outputs: int, norm: str, *, stride: int = 1, dilations: tuple[int, int] = (1, 1), first_kernel: int = 3
) -> Residual:
    """ResNet's block of two convolutions."""
    branch = [
        ConvNorm(inputs, outputs, first_kernel, norm, stride=stride, dilation=dilations[0]),
        ConvNorm(outputs, outputs, 3, norm, dilation=dilations[1], relu=False, scale=RESIDUAL_SCALE),
    ]
    return Residual(branch, inputs, outputs, norm, stride)


class GlobalContext(MapLayer):
    """Two 1×1 convolutions on the mean of the whole map, giving N×C×1×1.

    There is no norm, because one image gives batch norm only one value. For the same reason the result must not be
    added just before a batch norm, which at a batch of one would subtract it again and leave it untrained.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.squeeze = pointwise(inputs, hidden)
        self.expand = pointwise(hidden, outputs, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(F.relu(self.squeeze(self.mean_pool(x))))


class SCSE(nn.Layer):
    """Concurrent spatial and channel squeeze and excitation (arXiv 1803.02579)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel_gate = GlobalContext(channels, channels // 2, channels)
        self.pixel_gate = pointwise(channels, 1, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return x * (F.sigmoid(self.channel_gate(x)) + F.sigmoid(self.pixel_gate(x)))
