"""Parameters, FLOPs, training step time and peak memory of each network, as a Markdown table.

    python benchmarks/networks.py [--size 512x128] [--batch 2] [--networks lanelite deeplabv3p:resnet50 ...]

It uses a GPU, in mixed precision, if Paddle has one, and otherwise one CPU thread. Run it on idle cores.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lanseg.config.schema import Config
from lanseg.models import build_model
from lanseg.models.catalog import NETWORKS
from lanseg.system.process import keep_freed_memory
from lanseg.system.runtime import import_paddle

BASELINE = "deeplabv3p"
VARIANTS = [*NETWORKS, *(f"{BASELINE}:{encoder}" for encoder in ("resnet34", "resnet50", "xception_slim"))]
CLASSES = 9
MIN_STEPS = 2


class Measurement(NamedTuple):
    device: str
    parameters: int
    flops: int
    step_seconds: float
    peak_bytes: int


def count_flops(network: Any, image: Any) -> int:
    """Two for each multiply-add of the convolutions, in a forward pass of one image."""
    paddle = import_paddle()
    counts = []

    def count(layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        grid = inputs[0] if isinstance(layer, paddle.nn.Conv2DTranspose) else output
        counts.append(2 * math.prod(layer.weight.shape) * math.prod(grid.shape[2:]))

    kinds = (paddle.nn.Conv2D, paddle.nn.Conv2DTranspose)
    hooks = [layer.register_forward_post_hook(count) for layer in network.sublayers() if isinstance(layer, kinds)]
    with paddle.no_grad():
        network(image)
    for hook in hooks:
        hook.remove()
    return sum(counts)


def measure(variant: str, size: tuple[int, int], batch: int, seconds: float) -> Measurement:
    paddle = import_paddle()
    from lanseg.models.losses import Loss

    warnings.filterwarnings("ignore", "When training, we now always track")
    keep_freed_memory()
    on_gpu = paddle.get_device().startswith("gpu")
    name, _, encoder = variant.partition(":")
    network = build_model(name, CLASSES, encoder=encoder or None)
    images = paddle.randn([batch, 3, size[1], size[0]])
    target = paddle.nn.functional.softmax(5 * paddle.randn([batch, CLASSES, size[1], size[0]]), axis=1)
    loss = Loss(Config().loss, np.ones(CLASSES))
    optimizer = paddle.optimizer.AdamW(1e-4, parameters=network.parameters())

    def step() -> float:
        start = time.perf_counter()
        with paddle.amp.auto_cast(enable=on_gpu):
            logits = network(images)
        loss(logits, target, loss.counts(target), 0).backward()
        optimizer.step()
        optimizer.clear_grad()
        if on_gpu:
            paddle.device.synchronize()
        return time.perf_counter() - start

    flops = count_flops(network, images[:1])
    step()  # The first one allocates, and chooses algorithms.
    times: list[float] = []
    while len(times) < MIN_STEPS or sum(times) < seconds:
        times.append(step())
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(
        device=f"Paddle {paddle.__version__}, {paddle.device.cuda.get_device_name() if on_gpu else 'one CPU thread'}",
        parameters=sum(math.prod(tensor.shape) for tensor in network.parameters() if tensor.trainable),
        flops=flops,
        step_seconds=statistics.median(times),
        peak_bytes=paddle.device.cuda.max_memory_allocated() if on_gpu else resident,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", default="512x128", type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--batch", default=2, type=int)
    parser.add_argument("--seconds", default=2.0, type=float, help="time each network for at least this long")
    parser.add_argument("--networks", nargs="+", default=VARIANTS, metavar="NAME[:ENCODER]")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"

    print(f"| Network | Parameters (M) | GFLOPs an image | Step (ms) | Step ÷ `{BASELINE}`'s | Peak memory (MB) |")
    print("|---|---:|---:|---:|---:|---:|")
    results: dict[str, Measurement] = {}
    for variant in dict.fromkeys([BASELINE, *args.networks]):
        # A process's peak memory never falls, so each network needs its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            results[variant] = row = fresh.submit(measure, variant, args.size, args.batch, args.seconds).result()
        print(
            f"| `{variant}` | {row.parameters / 1e6:.2f} | {row.flops / 1e9:.2f} | {row.step_seconds * 1e3:.0f} "
            f"| {row.step_seconds / results[BASELINE].step_seconds:.2f} | {row.peak_bytes / 1e6:.0f} |",
            flush=True,
        )
    print(
        f"\n{results[BASELINE].device}, {args.size[0]}×{args.size[1]}, batch {args.batch}, {CLASSES} classes, eager. "
        "A step is forward, loss, backward and AdamW. FLOPs are the convolutions' in a forward pass, two a "
        "multiply-add. Memory is the whole process's on the CPU, and the tensors' on a GPU."
    )


if __name__ == "__main__":
    main()
