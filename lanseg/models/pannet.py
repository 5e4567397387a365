"""Pyramid attention network (arXiv 1805.10180)."""

from __future__ import annotations

from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.models.blocks import ConvNorm, GlobalContext, MapLayer, Network, make_classifier
from lanseg.models.encoders import build_encoder

WIDTH = 128


class FeaturePyramidAttention(MapLayer):
    """A small U of 7×7, 5×5 and 3×3 convolutions weighs each pixel of the features; the image's mean is added."""

    def __init__(self, inputs: int, norm: str) -> None:
        super().__init__()
        kernels = (7, 5, 3)
        self.features = ConvNorm(inputs, WIDTH, 1, norm)
        self.narrow = ConvNorm(inputs, WIDTH, 1, norm)
        # The pyramid reaches stride 128, where an image may be one pixel: too few for batch statistics.
        self.down = nn.LayerList([ConvNorm(WIDTH, WIDTH, kernel, "group", stride=2) for kernel in kernels])
        self.across = nn.LayerList([ConvNorm(WIDTH, WIDTH, kernel, "group") for kernel in kernels])
        self.image_pooling = GlobalContext(inputs, WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        level = self.narrow(x)
        levels = []
        for index, down in enumerate(self.down):
            level = down(level)
            levels.append(self.across[index](level))
        attention = levels[-1]
        for finer in levels[-2::-1]:
            attention = finer + self.resize_like(attention, finer)
        return F.relu(self.features(x) * self.resize_like(attention, x) + self.image_pooling(x))


class GlobalAttentionUpsample(MapLayer):
    """The coarse map's mean weighs the channels of a finer one, and the two are added."""

    def __init__(self, skip_inputs: int, norm: str) -> None:
        super().__init__()
        self.narrow = ConvNorm(skip_inputs, WIDTH, 3, norm)
        self.gate = GlobalContext(WIDTH, WIDTH, WIDTH)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.resize_like(x, skip) + self.narrow(skip) * F.sigmoid(self.gate(x))


class PyramidAttentionNetwork(Network):
    stride = 16

    def __init__(self, class_count: int, norm: str, encoder: str) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, norm)
        self.attention = FeaturePyramidAttention(self.encoder.channels[-1], norm)
        self.decoder = nn.LayerList([GlobalAttentionUpsample(skip, norm) for skip in self.encoder.channels[-2:0:-1]])
        self.classifier = make_classifier(WIDTH, class_count)

    def segment(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        x = self.attention(features[-1])
        for index, step in enumerate(self.decoder):
            x = step(x, features[-2 - index])
        return self.resize_like(self.classifier(x), images)
