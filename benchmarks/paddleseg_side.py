"""PaddleSeg's half of the comparisons, with its own data set, transforms, networks and training loop.

It runs in PaddleSeg's environment, takes its task as JSON, and prints a line that starts with RESULT.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

# On Paddle 2.6 these crash in zlib if they are loaded after it.
for name in ("zlib", "sklearn.metrics", "scipy.ndimage", "PIL.Image"):
    importlib.import_module(name)
paddle = importlib.import_module("paddle")
seg = importlib.import_module("paddleseg")
T, models = seg.transforms, seg.models
_WARM_UP_STEPS = 3

NETWORKS = {
    "Fast-SCNN": lambda: models.FastSCNN(2, enable_auxiliary_loss=False),
    "BiSeNetV2": lambda: models.BiSeNetV2(2),
    "PP-LiteSeg": lambda: models.PPLiteSeg(2, models.backbones.STDC1()),
    "DeepLabV3+": lambda: models.DeepLabV3P(2, models.backbones.ResNet18_vd(output_stride=16)),
}


class CropTop:
    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "img": data["img"][self.rows :], "label": data["label"][self.rows :]}


class TimeUp(Exception):
    pass


class TimedDecay(paddle.optimizer.lr.LRScheduler):
    """Warm-up and polynomial decay on rank 0's clock, so that the schedule fits the time as lanseg's does."""

    def __init__(self, peak: float, seconds: float) -> None:
        self.seconds, self.times = seconds, []
        super().__init__(peak)

    def get_lr(self) -> float:
        if self.last_epoch < 1:
            return self.base_lr / 10
        self.times.append(time.monotonic())
        elapsed = paddle.to_tensor([self.times[-1] - self.times[0]])
        if paddle.distributed.get_world_size() > 1:
            paddle.distributed.broadcast(elapsed, 0)
        if (progress := float(elapsed.numpy()[0]) / self.seconds) >= 1:
            raise TimeUp
        return self.base_lr * min(0.1 + progress / 0.03, 1) * (1 - progress) ** 0.9


def dataset(list_file: str, size: list[int], first: list[Any]) -> Any:
    """The nearest that PaddleSeg's transforms come to lanseg's default augmentation."""
    changes = [
        T.RandomHorizontalFlip(),
        T.RandomAffine(size, round(math.sqrt(size[0] * size[1]) * 0.06), 3, 0.8, 1.25),
        T.RandomDistort(brightness_range=0.25, contrast_range=0.25, saturation_prob=0, hue_range=6),
        T.RandomBlur(0.1),
        T.Normalize(),
    ]
    return seg.datasets.Dataset("train", "/", [*first, *changes], 2, train_path=list_file, separator="\t")


def train(task: dict[str, Any]) -> dict[str, Any]:
    paddle.seed(task["seed"])
    np.random.seed(task["seed"] * 100 + paddle.distributed.get_rank())
    network = NETWORKS[task["network"]]()
    outputs = len(network(paddle.zeros([2, 3, *task["size"][::-1]])))
    loss = models.losses.MixedLoss([models.losses.CrossEntropyLoss(), models.losses.DiceLoss()], [1, 1])
    schedule = TimedDecay(task["lr"], task["seconds"])
    optimizer = paddle.optimizer.AdamW(schedule, parameters=network.parameters(), weight_decay=0.05)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(TimeUp):
        seg.core.train(
            network,
            dataset(task["train"], task["size"], []),
            optimizer=optimizer,
            save_dir=folder,
            iters=10**8,
            save_interval=10**8,
            log_iters=10**8,  # Its log line raises on Paddle 2.6.
            batch_size=task["batch"] // paddle.distributed.get_world_size(),
            num_workers=task["workers"],
            losses={"types": [loss] * outputs, "coef": [1] * outputs},
            precision="fp16" if paddle.is_compiled_with_cuda() else "fp32",
        )
    times = schedule.times[_WARM_UP_STEPS:]
    speed = (len(times) - 1) * task["batch"] / (times[-1] - times[0])
    return {"steps": len(schedule.times), "images_per_second": speed, "iou": lane_iou(network, task)}


def lane_iou(network: Any, task: dict[str, Any]) -> float:
    """Scored as lanseg is: probabilities go back to the source frame, and the argmax is taken there."""
    network.eval()
    shared = either = 0
    for line in Path(task["val"]).read_text().splitlines() if paddle.distributed.get_rank() == 0 else ():
        image_file, mask_file = line.split("\t")
        image = T.Compose([T.Normalize()])({"img": image_file})["img"]
        with paddle.no_grad():
            lane = paddle.nn.functional.softmax(network(paddle.to_tensor(image[None]))[0], axis=1).numpy()[0, 1]
        truth = cv2.imread(mask_file, cv2.IMREAD_GRAYSCALE) == 1
        found = np.zeros_like(truth)
        found[task["crop"] :] = cv2.resize(lane, (truth.shape[1], truth.shape[0] - task["crop"])) > 0.5
        shared, either = shared + int((found & truth).sum()), either + int((found | truth).sum())
    return shared / max(either, 1)


def read(task: dict[str, Any]) -> dict[str, Any]:
    cv2.setNumThreads(0)
    samples = dataset(task["train"], task["size"], [CropTop(task["crop"]), T.Resize(task["size"])])
    passes = []
    for _ in range(task["passes"]):
        started = time.perf_counter()
        for index in range(len(samples)):
            samples[index]
        passes.append((time.perf_counter() - started) / len(samples))
    return {"passes": passes}


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    result = {"train": train, "read": read}[given["kind"]](given)
    if paddle.distributed.get_rank() == 0:
        print("RESULT", json.dumps(result), flush=True)
