"""Shows that each network can learn: from random weights it fits a few close-ups of generated road scenes.

    python benchmarks/fit_few.py [--steps 60] [--networks lanelite deeplabv3p:xception_slim ...]

The IoU is of all markings against the road, on the same samples, in evaluation mode. Exit status 1 means that a
network stayed under --least.
"""

from __future__ import annotations

import argparse
import sys

import cv2
import numpy as np

from lanseg.checkpoint import IMAGENET
from lanseg.classes import IGNORE
from lanseg.config.schema import Config, ModelConfig
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.labels.schemes import SCHEMES
from lanseg.models import build_model
from lanseg.models.catalog import NETWORKS, default_lr
from lanseg.scenes import render_scene
from lanseg.system.runtime import import_paddle

SAMPLES, WIDTH, HEIGHT = 3, 64, 32
SCENE_SIZE = (640, 360)
PAINTED_FRACTION = 0.15
WARMUP_STEPS = 3


def close_up(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The window near the car whose fraction of paint is nearest PAINTED_FRACTION, and its 0/1 mask."""
    image, ids = render_scene(seed, SCENE_SIZE)
    near = SCENE_SIZE[1] * 2 // 3
    image, classes = image[near:], SCHEMES["baidu9"].lookup[ids[near:]]
    mask = ((classes > 0) & (classes != IGNORE)).astype(np.uint8)
    fractions = cv2.matchTemplate(mask, np.ones((HEIGHT, WIDTH), np.uint8), cv2.TM_CCORR) / (HEIGHT * WIDTH)
    top, left = np.unravel_index(np.abs(fractions - PAINTED_FRACTION).argmin(), fractions.shape)
    window = np.s_[top : top + HEIGHT, left : left + WIDTH]
    return image[window], mask[window]


def fit(variant: str, images: np.ndarray, masks: np.ndarray, steps: int) -> float:
    paddle = import_paddle()
    from lanseg.models.losses import Loss
    from lanseg.models.on_device import normalise

    paddle.seed(0)
    name, _, encoder = variant.partition(":")
    network = build_model(name, 2, encoder=encoder or None)
    inputs = normalise(paddle.to_tensor(images), IMAGENET)
    target = paddle.to_tensor(np.stack([1 - masks, masks], axis=1).astype(np.float32))
    loss = Loss(Config().loss, np.bincount(masks.ravel()))
    optimizer = paddle.optimizer.AdamW(parameters=network.parameters())
    peak = default_lr(ModelConfig(name=name, pretrained=False), "adamw")
    for step in range(steps):
        optimizer.set_lr(peak * min((step + 1) / WARMUP_STEPS, 1, 3 * (1 - step / steps)))
        loss(network(inputs), target, loss.counts(target), step / steps).backward()
        optimizer.step()
        optimizer.clear_grad()
    network.eval()
    predicted = network(inputs).numpy().argmax(axis=1).astype(np.uint8)
    confusion = confusion_matrix(np.vstack(masks), np.vstack(predicted), 2)
    return PixelScores(confusion, ["road", "marking"]).foreground_miou


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", default=60, type=int)
    parser.add_argument("--least", default=0.8, type=float)
    parser.add_argument("--networks", nargs="+", default=[*NETWORKS, "deeplabv3p:xception_slim"])
    args = parser.parse_args()
    images, masks = map(np.stack, zip(*map(close_up, range(SAMPLES)), strict=True))
    print(f"| Network | IoU after {args.steps} steps |\n|---|---:|")
    scores = []
    for variant in args.networks:
        scores.append(fit(variant, images, masks, args.steps))
        print(f"| `{variant}` | {scores[-1]:.3f} |", flush=True)
    return int(min(scores) < args.least)


if __name__ == "__main__":
    sys.exit(main())
