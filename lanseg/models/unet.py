"""The U-Nets."""

from __future__ import annotations

from collections.abc import Callable

from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.models.blocks import (
    SCSE,
    ConvNorm,
    MapLayer,
    Network,
    Residual,
    basic_block,
    double_conv,
    he_uniform,
    make_classifier,
)


class _UNetTemplate(Network):
    """Five levels, with pooling down and transposed convolutions up. Subclasses choose the blocks and the skips."""

    stride = 16

    def __init__(
        self,
        class_count: int,
        norm: str,
        widths: tuple[int, ...],
        block: Callable[[int, int, str], nn.Layer],
        skips: list[nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        inputs = (3, *widths)
        upwards = range(len(widths) - 2, -1, -1)
        self.down = nn.LayerList([block(inputs[level], width, norm) for level, width in enumerate(widths)])
        self.skips = nn.LayerList(skips or [nn.Identity() for _ in upwards])
        self.enlarge = nn.LayerList([_transposed(widths[level + 1], widths[level]) for level in upwards])
        self.up = nn.LayerList([block(2 * widths[level], widths[level], norm) for level in upwards])
        self.classifier = make_classifier(widths[0], class_count)

    def segment(self, images: Tensor) -> Tensor:
        x = self.down[0](images)
        skipped = []
        for level, skip in enumerate(self.skips):
            skipped.append(skip(x))
            x = self.down[level + 1](self.max_pool(x, 2, stride=2))
        for index, block in enumerate(self.up):
            x = block(self.concat([self.enlarge[index](x), skipped[-1 - index]]))
        return self.classifier(x)


def _transposed(inputs: int, outputs: int) -> nn.Layer:
    return nn.Conv2DTranspose(inputs, outputs, 2, stride=2, weight_attr=he_uniform(inputs, gain=0.5), bias_attr=False)


class UNet(_UNetTemplate):
    """arXiv 1505.04597, with padding and norms."""

    def __init__(self, class_count: int, norm: str) -> None:
        super().__init__(class_count, norm, (64, 128, 256, 512, 1024), double_conv)


class _MultiResChain(MapLayer):
    """Three 3×3 convolutions in a row, all kept: fields of 3, 5 and 7 pixels, with 1/6, 1/3 and 1/2 of the width."""

    def __init__(self, inputs: int, outputs: int, norm: str) -> None:
        super().__init__()
        small, medium = outputs // 6, outputs // 3
        self.first = ConvNorm(inputs, small, 3, norm)
        self.second = ConvNorm(small, medium, 3, norm)
        self.third = ConvNorm(medium, outputs - small - medium, 3, norm)

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        second = self.second(first)
        return self.concat([first, second, self.third(second)])


def _multires_block(inputs: int, outputs: int, norm: str) -> nn.Layer:
    return nn.Sequential(Residual([_MultiResChain(inputs, outputs, norm)], inputs, outputs, norm), SCSE(outputs))


class _ResPathStep(nn.Layer):
    def __init__(self, width: int, norm: str) -> None:
        super().__init__()
        self.wide = ConvNorm(width, width, 3, norm, relu=False, scale=0.5)
        self.shortcut = ConvNorm(width, width, 1, norm, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.wide(x) + self.shortcut(x))


class MultiResUNet(_UNetTemplate):
    """arXiv 1902.04049, with scSE after each block."""

    def __init__(self, class_count: int, norm: str) -> None:
        widths = (48, 96, 192, 384, 768)
        paths = [
            nn.Sequential(*[_ResPathStep(width, norm) for _ in range(depth)])
            for width, depth in zip(widths[:-1], (4, 3, 2, 1), strict=True)
        ]
        super().__init__(class_count, norm, widths, _multires_block, paths)


class _DenseBlock(MapLayer):
    """Four layers that each see the input and all earlier layers (arXiv 1608.06993), then a transition and scSE."""

    def __init__(self, inputs: int, outputs: int, norm: str) -> None:
        super().__init__()
        depth, growth = 4, outputs // 4
        self.layers = nn.LayerList([ConvNorm(inputs + index * growth, growth, 3, norm) for index in range(depth)])
        self.transition = nn.Sequential(ConvNorm(inputs + depth * growth, outputs, 1, norm), SCSE(outputs))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = self.concat([x, layer(x)])
        return self.transition(x)


class DenseUNet(_UNetTemplate):
    def __init__(self, class_count: int, norm: str) -> None:
        super().__init__(class_count, norm, (32, 64, 128, 256, 512), _DenseBlock)


# The U-Nets of the Baidu competition's winner: residual stages down to stride 32, and a bilinear decoder.

DOWN_WIDTHS = (32, 64, 128, 256, 512)
"""At strides 2 (the stem), 4, 8, 16 and 32."""
UP_WIDTHS = (256, 128, 64, 32)
LAST_WIDTH = 16


class ResidualUNet(Network):
    stride = 32

    def __init__(self, class_count: int, norm: str, depths: tuple[int, ...], first_kernel: int) -> None:
        super().__init__()
        stem = DOWN_WIDTHS[0]
        self.down = nn.LayerList([nn.Sequential(ConvNorm(3, stem, 3, norm, stride=2), ConvNorm(stem, stem, 3, norm))])
        for level, depth in enumerate(depths):
            inputs, width = DOWN_WIDTHS[level : level + 2]
            first = basic_block(inputs, width, norm, stride=2, first_kernel=first_kernel)
            rest = [basic_block(width, width, norm, first_kernel=first_kernel) for _ in range(depth - 1)]
            self.down.append(nn.Sequential(first, *rest))
        below = (DOWN_WIDTHS[-1], *UP_WIDTHS)
        self.up = nn.LayerList(
            [double_conv(below[i] + DOWN_WIDTHS[-2 - i], width, norm) for i, width in enumerate(UP_WIDTHS)]
        )
        self.last = ConvNorm(UP_WIDTHS[-1], LAST_WIDTH, 3, norm)
        # With so few channels, a 1×1 has too few weights to pull the logits away from background quickly.
        self.classifier = make_classifier(LAST_WIDTH, class_count, kernel=3)

    def segment(self, images: Tensor) -> Tensor:
        x = images
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for index, block in enumerate(self.up):
            skip = skips[-2 - index]
            x = block(self.concat([self.resize_like(x, skip), skip]))
        return self.classifier(self.last(self.resize_like(x, images)))


def unet_base(class_count: int, norm: str) -> ResidualUNet:
    return ResidualUNet(class_count, norm, depths=(3, 4, 6, 4), first_kernel=1)


def unet_simple(class_count: int, norm: str) -> ResidualUNet:
    return ResidualUNet(class_count, norm, depths=(3, 4, 5, 3), first_kernel=3)
