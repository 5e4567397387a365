"""A small, fast network for CPUs and edge devices.

Nothing is computed at full resolution and nothing is interpolated: the first layer takes whole patches, and on the way
up channels are shuffled back into pixels. Most of the depth is at the coarsest level, where it is cheap, and
where dilations see far enough along a line to bridge the gaps between dashes.
"""

from __future__ import annotations

from paddle import Tensor, nn

from lanseg.models.blocks import ConvNorm, MapLayer, Network, basic_block, make_classifier
from lanseg.models.ops import biased_pointwise

PATCH = 4
ENCODERS = {
    "shallow": {16: [(1, 1)], 32: [(1, 1)], 64: [(1, 2), (4, 8)]},
    "deep": {16: [], 32: [(1, 1)], 64: [(1, 2)], 128: [(1, 2), (2, 4)]},
}
"""From stride 4 on, each level's channels, and the dilations of each of its residual blocks' two convolutions.

`deep` trades the block at stride 4 for a level at stride 32, which sees the whole road at little cost.
"""


class _Up(MapLayer):
    def __init__(self, inputs: int, outputs: int, norm: str) -> None:
        super().__init__()
        self.expand = ConvNorm(inputs, 4 * outputs, 1, norm)
        self.refine = ConvNorm(outputs, outputs, 3, norm)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.pixel_shuffle(self.expand(x), 2) + skip
        return x + self.refine(x)


class LaneLite(Network):
    def __init__(self, class_count: int, norm: str, encoder: str) -> None:
        super().__init__()
        widths = list(ENCODERS[encoder])
        self.stride = PATCH * 2 ** (len(widths) - 1)
        self.stages = nn.LayerList()
        for level, (width, dilations) in enumerate(ENCODERS[encoder].items()):
            if level:
                entry = ConvNorm(widths[level - 1], width, 3, norm, stride=2)
            else:
                entry = ConvNorm(3, width, PATCH, norm, stride=PATCH)
            blocks = [basic_block(width, width, norm, dilations=pair) for pair in dilations]
            self.stages.append(nn.Sequential(entry, *blocks))
        self.decoder = nn.LayerList([_Up(widths[i], widths[i - 1], norm) for i in range(len(widths) - 1, 0, -1)])
        self.classifier = make_classifier(widths[0], class_count, upscale=PATCH)

    def segment(self, images: Tensor) -> Tensor:
        x, skips = images, []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        for index, up in enumerate(self.decoder):
            x = up(x, skips[-2 - index])
        logits = biased_pointwise(x, self.classifier.weight, self.classifier.bias, self._data_format)
        return self.pixel_shuffle(logits, PATCH)
