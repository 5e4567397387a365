"""ResNet (arXiv 1512.03385) and DeepLab's Xception (arXiv 1802.02611), with the last stage dilated, not strided."""

from __future__ import annotations

from paddle import Tensor, nn

from lanseg.models.blocks import RESIDUAL_SCALE, ConvNorm, MapLayer, Residual, basic_block, separable

_RESNET_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}


class Encoder(MapLayer):
    """Gives five maps: the stem's at stride 2, and those of four stages at strides 4, 8, 16 and 16."""

    def __init__(self, stem: nn.Layer, stages: list[nn.Layer], channels: list[int], *, pool_stem: bool) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.LayerList(stages)
        self.channels = channels
        self.pool_stem = pool_stem

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        features = [x]
        if self.pool_stem:
            x = self.max_pool(x, 3, stride=2, padding=1)
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


def build_encoder(name: str, norm: str) -> Encoder:
    if name == "xception65":
        return xception(norm)
    if name == "xception_slim":
        return xception(norm, entry=(64, 128, 256), middle_blocks=8, exit_widths=(512, 512, 768))
    return _resnet(name, norm)


def _resnet(name: str, norm: str) -> Encoder:
    depths, bottleneck = _RESNET_DEPTHS[name], name == "resnet50"
    block = _bottleneck_block if bottleneck else basic_block
    channels = [64, 256, 512, 1024, 2048] if bottleneck else [64, 64, 128, 256, 512]
    stem = ConvNorm(3, channels[0], 7, norm, stride=2)
    stages = []
    for level, (stride, dilation) in enumerate([(1, 1), (2, 1), (2, 1), (1, 2)]):
        inputs, outputs = channels[level : level + 2]
        # Dilation starts after the convolution that lost its stride, so ImageNet's filters keep their spacing.
        first = block(inputs, outputs, norm, stride=stride, dilations=(1, dilation))
        rest = [block(outputs, outputs, norm, dilations=(dilation, dilation)) for _ in range(depths[level] - 1)]
        stages.append(nn.Sequential(first, *rest))
    return Encoder(stem, stages, channels, pool_stem=True)


def _bottleneck_block(inputs: int, outputs: int, norm: str, *, stride: int = 1, dilations: tuple[int, int]) -> Residual:
    width = outputs // 4
    branch = [
        ConvNorm(inputs, width, 1, norm),
        ConvNorm(width, width, 3, norm, stride=stride, dilation=dilations[0]),
        ConvNorm(width, outputs, 1, norm, relu=False, scale=RESIDUAL_SCALE),
    ]
    return Residual(branch, inputs, outputs, norm, stride)


def xception(
    norm: str,
    *,
    entry: tuple[int, int, int] = (128, 256, 728),
    middle_blocks: int = 16,
    middle_convs: int = 3,
    exit_widths: tuple[int, int, int] = (1024, 1536, 2048),
) -> Encoder:
    """Xception-65 by default. The entry flow's blocks are three stages; the middle and exit flows are the fourth."""
    stem = nn.Sequential(ConvNorm(3, 32, 3, norm, stride=2), ConvNorm(32, 64, 3, norm))
    channels = [64, *entry, exit_widths[2]]
    stages = [_xception_block([channels[level], *[entry[level]] * 3], norm, stride=2) for level in range(3)]
    width = entry[2]
    deep = nn.Sequential(
        *[_xception_block([width] * (middle_convs + 1), norm) for _ in range(middle_blocks)],
        _xception_block([width, width, exit_widths[0], exit_widths[0]], norm),
        separable(exit_widths[0], exit_widths[1], norm, dilation=2),
        separable(exit_widths[1], exit_widths[1], norm, dilation=2),
        separable(exit_widths[1], exit_widths[2], norm, dilation=2),
    )
    return Encoder(stem, [*stages, deep], channels, pool_stem=False)


def _xception_block(widths: list[int], norm: str, stride: int = 1) -> Residual:
    """Separable convolutions from each width to the next. The last one has the stride."""
    branch = [separable(widths[index], widths[index + 1], norm) for index in range(len(widths) - 2)]
    branch.append(separable(widths[-2], widths[-1], norm, stride=stride, relu=False, scale=RESIDUAL_SCALE))
    return Residual(branch, widths[0], widths[-1], norm, stride)
