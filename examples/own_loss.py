"""Add your own loss to one of lanseg's.

    python examples/own_loss.py [DATA]

For several devices, name it in the config instead: `loss: [{name: dice}, {name: "own_loss:far_rows_first"}]`.
"""

import sys

import paddle
from paddle.nn import functional as F

import lanseg


def far_rows_first(logits, target):
    """Cross-entropy that counts the top row three times as much as the bottom one. One value for each image.

    Both are N×C×H×W. `target` is the fraction of each pixel that each class covers, and all 0 where it is ignored.
    """
    row_weights = paddle.linspace(1.5, 0.5, logits.shape[2]).reshape([1, -1, 1])
    pixel_losses = -(target * F.log_softmax(logits, axis=1)).sum(axis=1)
    return (pixel_losses * row_weights).mean(axis=[1, 2])


if __name__ == "__main__":
    data = sys.argv[1] if len(sys.argv) > 1 else None
    result = lanseg.Trainer(model="lanelite", data=data, size=(128, 64), steps=60, loss=["dice", far_rows_first]).fit()
    print("Foreground mIoU:", result["best_score"])
