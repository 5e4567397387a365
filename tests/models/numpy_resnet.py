"""ResNet as timm publishes it, at stride 32, in NumPy. It shares nothing with the encoder that it checks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def random_weights(depths, bottleneck):
    rng = np.random.default_rng(0)
    weights = {"fc.weight": np.zeros((10, 512), np.float32), "fc.bias": np.zeros(10, np.float32)}

    def add(conv, norm, inputs, outputs, kernel):
        filters = rng.standard_normal((outputs, inputs, kernel, kernel), dtype=np.float32)
        weights[f"{conv}.weight"] = filters / (inputs**0.5 * kernel)
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{name}"] = rng.uniform(centre - 0.3, centre + 0.3, outputs).astype(np.float32)
        weights[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", 3, 64, 7)
    inputs = 64
    for layer, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512), strict=True), 1):
        convs = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3), (width, 3)]
        for block in (f"layer{layer}.{index}" for index in range(depth)):
            if inputs != convs[-1][0]:
                add(f"{block}.downsample.0", f"{block}.downsample.1", inputs, convs[-1][0], 1)
            for number, (outputs, kernel) in enumerate(convs, 1):
                add(f"{block}.conv{number}", f"{block}.bn{number}", inputs, outputs, kernel)
                inputs = outputs
    return weights


def windows(x, kernel, stride):
    padded = np.pad(x, [(0, 0), (kernel // 2,) * 2, (kernel // 2,) * 2])
    return sliding_window_view(padded, (kernel, kernel), axis=(1, 2))[:, ::stride, ::stride]


def features(weights, image):
    """The last stage's C×H/32×W/32 map for one 3×H×W image."""

    def layer(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        y = np.tensordot(filters, windows(x, filters.shape[-1], stride), axes=([1, 2, 3], [0, 3, 4]))
        scale, shift, mean, variance = (
            weights[f"{norm}.{name}"][:, None, None] for name in ("weight", "bias", "running_mean", "running_var")
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = windows(layer(image, "conv1", "bn1", 2).clip(0), 3, 2).max(axis=(3, 4))
    for block in sorted(name.removesuffix(".conv2.weight") for name in weights if name.endswith(".conv2.weight")):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in weights else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = layer(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", step)
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x
