"""From the reader's bytes to the network's input."""

from __future__ import annotations

import paddle
from paddle import Tensor

from lanseg.checkpoint import Normalisation


def normalise(images: Tensor, normalisation: Normalisation) -> Tensor:
    """uint8 N×H×W×3 to float32 N×3×H×W, on the images' device."""
    planes = images.astype("float32").transpose([0, 3, 1, 2]).split(3, axis=1)
    # Scalars travel as kernel arguments, so unlike a tensor of means they need no copy to the device.
    scaled = [
        paddle.scale(plane, 1 / (255 * std), -mean / std)
        for plane, mean, std in zip(planes, normalisation.mean, normalisation.std, strict=True)
    ]
    return paddle.concat(scaled, axis=1)
