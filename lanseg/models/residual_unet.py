"""The U-Nets of the Baidu competition's winner: residual stages down to stride 32, and a bilinear decoder."""

from __future__ import annotations

from paddle import Tensor, nn

from lanseg.models.blocks import ConvNorm, Network, basic_block, double_conv, make_classifier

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
