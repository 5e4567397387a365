"""Train your own network on every visible device.

    python examples/own_network.py [DATA]

From the shell, in this folder, the same is `lanseg train --model own_network:TinyNet`.
"""

import sys

from paddle import nn

import lanseg


class TinyNet(nn.Sequential):
    """From normalised N×3×H×W to logits N×class_count×H×W."""

    def __init__(self, class_count):
        super().__init__(
            nn.Conv2D(3, 16, 5, padding=2, bias_attr=False),
            nn.BatchNorm2D(16),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv2D(16, class_count, 3, padding=2, dilation=2),
        )


if __name__ == "__main__":
    data = sys.argv[1] if len(sys.argv) > 1 else None
    # Each rank imports the network by this name.
    run = lanseg.train(model="own_network:TinyNet", data=data, size=(128, 64), steps=60, lr=0.02)
    # The checkpoint names this module, so opening it needs your consent.
    print("Foreground mIoU:", lanseg.evaluate(run, trust_code=True)["foreground_miou"])
