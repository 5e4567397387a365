"""DeepLabV3+ (arXiv 1802.02611) at output stride 16, and a variant with a deeper decoder."""

from __future__ import annotations

from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.models.blocks import ConvNorm, GlobalContext, MapLayer, Network, make_classifier, separable
from lanseg.models.encoders import build_encoder, xception

WIDTH, SKIP_WIDTH = 256, 48
ATROUS_RATES = (6, 12, 18)


class ASPP(MapLayer):
    """Atrous spatial pyramid pooling, with image pooling."""

    def __init__(self, inputs: int, norm: str) -> None:
        super().__init__()
        atrous = [separable(inputs, WIDTH, norm, dilation=rate) for rate in ATROUS_RATES]
        self.branches = nn.LayerList([ConvNorm(inputs, WIDTH, 1, norm), *atrous])
        self.project = ConvNorm(WIDTH * len(self.branches), WIDTH, 1, norm, relu=False)
        self.image_pooling = GlobalContext(inputs, WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        local = self.concat([branch(x) for branch in self.branches])
        # The projection is linear, so adding the pooled branch's part of it is the paper's concatenation.
        return F.relu(self.project(local) + self.image_pooling(x))


class DecoderStep(MapLayer):
    """Upsample a coarse map, concatenate it with a projected skip connection, and refine the result."""

    def __init__(self, inputs: int, skip_inputs: int, outputs: int, norm: str) -> None:
        super().__init__()
        self.narrow = ConvNorm(skip_inputs, SKIP_WIDTH, 1, norm)
        self.refine = nn.Sequential(separable(inputs + SKIP_WIDTH, outputs, norm), separable(outputs, outputs, norm))

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.refine(self.concat([self.resize_like(x, skip), self.narrow(skip)]))


class DeepLabV3Plus(Network):
    stride = 16

    def __init__(self, class_count: int, norm: str, encoder: str) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, norm)
        self.aspp = ASPP(self.encoder.channels[-1], norm)
        self.decoder = DecoderStep(WIDTH, self.encoder.channels[1], WIDTH, norm)
        self.classifier = make_classifier(WIDTH, class_count)

    def segment(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        return self.resize_like(self.classifier(self.decoder(self.aspp(features[-1]), features[1])), images)


class StepwiseDeepLab(Network):
    """`deeplabv3p_ours`: a lighter middle flow, a shallow side branch, and a decoder that climbs to stride 2."""

    stride = 16

    def __init__(self, class_count: int, norm: str) -> None:
        super().__init__()
        self.encoder = xception(norm, middle_convs=2)
        self.aspp = ASPP(self.encoder.channels[-1], norm)
        self.side = nn.Sequential(
            ConvNorm(3, 32, 3, norm, stride=2),
            separable(32, 64, norm, stride=2),
            separable(64, 128, norm, stride=2),
            separable(128, WIDTH, norm, stride=2),
        )
        self.join = ConvNorm(2 * WIDTH, WIDTH, 1, norm)
        widths = (WIDTH, 256, 192, 128, 64)
        skips = self.encoder.channels[-2::-1]
        self.decoder = nn.LayerList([DecoderStep(widths[i], skip, widths[i + 1], norm) for i, skip in enumerate(skips)])
        self.classifier = make_classifier(widths[-1], class_count)

    def segment(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        x = self.join(self.concat([self.aspp(features[-1]), self.side(images)]))
        for index, step in enumerate(self.decoder):
            x = step(x, features[-2 - index])
        return self.resize_like(self.classifier(x), images)
