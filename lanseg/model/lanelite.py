"""A small, fast network for CPUs and edge devices.

Nothing is computed at full resolution and nothing is interpolated: pixels move into channels on the way down and
back out of them on the way up, which loses no detail and costs almost nothing.
"""

from __future__ import annotations

from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.model.blocks import ConvNorm, Network, basic_block, make_classifier
from lanseg.model.ops import pixel_unshuffle

PATCH = 4
WIDTHS = (24, 40, 64)
"""Channels at strides 4, 8 and 16."""
DILATIONS = (((1, 1),), ((1, 1),), ((1, 2), (4, 8)))
"""For each level, the dilations of each residual block's two convolutions."""


class _Up(nn.Layer):
    def __init__(self, inputs: int, outputs: int, norm: str) -> None:
        super().__init__()
        self.expand = ConvNorm(inputs, 4 * outputs, 1, norm)
        self.refine = ConvNorm(outputs, outputs, 3, norm)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.refine(F.pixel_shuffle(self.expand(x), 2) + skip)


class LaneLite(Network):
    stride = PATCH * 2 ** (len(WIDTHS) - 1)

    def __init__(self, class_count: int, norm: str) -> None:
        super().__init__()
        self.stages = nn.LayerList()
        inputs = 3 * PATCH**2
        for level, (width, dilations) in enumerate(zip(WIDTHS, DILATIONS, strict=True)):
            entry = ConvNorm(inputs, width, 3, norm, stride=2) if level else ConvNorm(inputs, width, 1, norm)
            blocks = [basic_block(width, width, norm, dilations=pair) for pair in dilations]
            self.stages.append(nn.Sequential(entry, *blocks))
            inputs = width
        self.decoder = nn.LayerList([_Up(WIDTHS[i], WIDTHS[i - 1], norm) for i in range(len(WIDTHS) - 1, 0, -1)])
        self.classifier = make_classifier(WIDTHS[0], class_count, upscale=PATCH)

    def segment(self, images: Tensor) -> Tensor:
        x = pixel_unshuffle(images, PATCH)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        for index, up in enumerate(self.decoder):
            x = up(x, skips[-2 - index])
        return F.pixel_shuffle(self.classifier(x), PATCH)
