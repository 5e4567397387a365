"""lanseg and PaddleSeg side by side, on a data set with one lane class.

    python benchmarks/against_paddleseg.py --data PATH [--parts reader loop accuracy]

All of it takes about 80 minutes. Run it on idle cores. It uses the GPUs if Paddle sees any.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from harness import images_per_second, log_rows, on_cores, print_table, run_peer, scratch, train
from large_frames import LARGE, large_frames

import lanseg
from lanseg.config.schema import AugmentConfig, Config
from lanseg.data.dataset import Dataset
from lanseg.data.examine import examine_dataset
from lanseg.data.loader.batches import Stream
from lanseg.data.view import choose_geometry
from lanseg.geometry import Geometry, size_of
from lanseg.media.images import read_image
from lanseg.system.process import keep_freed_memory
from lanseg.training.plan.devices import Devices, choose_devices
from lanseg.training.plan.program import default_per_device

Peer = Callable[..., dict[str, Any]]

PARTS = ("reader", "loop", "accuracy")
PEER_NETWORKS = ("Fast-SCNN", "BiSeNetV2", "PP-LiteSeg", "DeepLabV3+")
PEER_LRS = (2e-3, 6e-3, 2e-2)
READER_FRAMES, READER_ROUNDS = 24, 3


def reader(dataset: Dataset, folder: Path) -> None:
    frames = large_frames(dataset, folder, READER_FRAMES)
    samples = [*frames.train, *frames.val]
    stream = Stream(frames, lambda position: samples[position % len(samples)], LARGE, AugmentConfig(), seed=0)
    (folder / "list.txt").write_text("".join(f"{sample.image}\t{sample.label}\n" for sample in samples))
    task = {"train": str(folder / "list.txt"), "size": LARGE.size, "crop": LARGE.crop_top, "passes": 2}

    def one_pass(number: int) -> float:
        started, positions = time.perf_counter(), range(number * len(samples), (number + 1) * len(samples))
        for _ in stream.batches([position] for position in positions):
            pass
        return (time.perf_counter() - started) / len(samples)

    cv2.setNumThreads(0)
    keep_freed_memory()
    first, later, peers = [], [], []
    with on_cores(1):
        for round_ in range(READER_ROUNDS):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            with mock.patch.dict(os.environ, LANSEG_CACHE=str(folder / "cache")):
                first.append(one_pass(2 * round_))
                later.append(one_pass(2 * round_ + 1))
            peers.append(run_peer(Devices(1, threads=1), kind="read", **task)["passes"][-1])
    passes, theirs = {"first": statistics.median(first), "later": statistics.median(later)}, statistics.median(peers)
    print_table(
        ("Pass", "lanseg, ms", "PaddleSeg, ms", "Ratio"),
        [(name, f"{t * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / t:.2f}×") for name, t in passes.items()],
    )
    largest = max(file.stat().st_size for file in (folder / "cache" / "samples").rglob("*") if file.is_file())
    print(f"Largest cache entry: {largest / 1e6:.2f} MB\n")


def prepare_peer(dataset: Dataset, geometry: Geometry, folder: Path) -> dict[str, Any]:
    """Crop and resize PaddleSeg's copy beforehand, untimed. Validation masks stay at source size."""
    for split in ("train", "val"):
        lines = []
        for index, sample in enumerate(getattr(dataset, split)):
            image, files = read_image(sample.image), [f"{folder}/{split}-{index}.{kind}" for kind in ("bmp", "png")]
            mask = dataset.read_label(sample, size_of(image))
            if split == "train":
                mask = (geometry.coverage(mask, 2).get(1, np.zeros(geometry.size[::-1])) > 127).astype(np.uint8)
            cv2.imwrite(files[0], geometry.to_network(image)[..., ::-1])
            cv2.imwrite(files[1], mask)
            lines.append("\t".join(files))
        (folder / f"{split}.txt").write_text("\n".join(lines))
    return {
        "train": f"{folder}/train.txt",
        "val": f"{folder}/val.txt",
        "size": geometry.size,
        "crop": geometry.crop_top,
    }


def layouts(devices: Devices) -> list[Devices]:
    """PaddleSeg may use the cores as ranks, as lanseg does, or as threads."""
    return [devices] if devices.on_gpu or devices.ranks == 1 else [devices, Devices(1)]


def loop(data: Path, peer: Peer, devices: Devices, folder: Path) -> None:
    deeplab = functools.partial(peer, network="DeepLabV3+", lr=1e-3, seconds=25)
    speeds = {str(each): deeplab(each)["images_per_second"] for each in layouts(devices)}
    speeds["without our MKL and allocator settings"] = deeplab(layouts(devices)[-1], as_installed=True)[
        "images_per_second"
    ]
    flags = ["--no-pretrained", "--set", "optimizer.name=adamw", "--save-every", 10**6]
    train(folder / "loop", "--data", data, "--steps", 300 if devices.on_gpu else 24, *flags)
    ours = images_per_second(folder / "loop", warm_up=4)
    print_table(
        ("DeepLabV3+ ResNet-18", "images/s", "lanseg's ratio"),
        [
            (f"lanseg, {devices}", f"{ours:.2f}", ""),
            *((f"PaddleSeg, {k}", f"{v:.2f}", f"{ours / v:.2f}×") for k, v in speeds.items()),
        ],
    )


def tuned_peer_runs(peer: Peer, devices: Devices, seconds: float, seeds: range) -> tuple[str, list[dict[str, Any]]]:
    """PaddleSeg's best settings, and their run for each seed.

    Networks and learning rates are compared at full length, because short runs favour the quick networks.
    """

    @functools.cache
    def run(network: str, lr: float, seed: int) -> dict[str, Any]:
        result = peer(layout, network=network, lr=lr, seconds=seconds, seed=seed)
        print(f"  {network}, lr {lr:g}, seed {seed}: {result['steps']} steps, IoU {result['iou']:.3f}", flush=True)
        return result

    trial = functools.partial(peer, network=PEER_NETWORKS[0], lr=PEER_LRS[1], seconds=seconds / 10)
    layout = max(layouts(devices), key=lambda each: trial(each)["images_per_second"])
    finalists = sorted(PEER_NETWORKS, key=lambda each: run(each, PEER_LRS[1], 0)["iou"])[-2:]
    network, lr = max(itertools.product(finalists, PEER_LRS), key=lambda each: run(*each, 0)["iou"])
    return f"PaddleSeg {network}, lr {lr:g}, {layout}", [run(network, lr, seed) for seed in seeds]


def accuracy(data: Path, peer: Peer, devices: Devices, folder: Path, options: argparse.Namespace) -> None:
    def ours(minutes: float, seed: int) -> dict[str, float]:
        run = folder / f"lanelite-{minutes}-{seed}"
        wall = train(
            run, "--model", "lanelite", "--no-pretrained", "--data", data, "--minutes", minutes, "--seed", seed
        )
        last = log_rows(run)[-1]  # Not the best of the validations, which would be chosen on the split that it reports.
        print(
            f"  lanelite, {minutes:g} minutes: {last['step']} steps, IoU {last['val']['foreground_miou']:.3f}",
            flush=True,
        )
        return {"iou": last["val"]["foreground_miou"], "steps": last["step"], "wall": wall}

    def summary(name: str, runs: list[dict[str, Any]]) -> tuple[str, ...]:
        iou, steps, wall = (statistics.mean(run[key] for run in runs) for key in ("iou", "steps", "wall"))
        return name, f"{iou:.3f}", ", ".join(f"{run['iou']:.3f}" for run in runs), f"{steps:.0f}", f"{wall:.0f}"

    seeds = range(options.seeds)
    table = [summary(f"lanelite, --minutes {options.minutes:g}", [ours(options.minutes, seed) for seed in seeds])]
    name, theirs = tuned_peer_runs(peer, devices, options.minutes * 60, seeds)
    table.append(summary(name, theirs))
    print(" ", *table[-1], flush=True)
    verdict = "lanelite did not reach PaddleSeg's IoU in the shorter runs."
    for fraction in (0.05, 0.075, 0.12, 0.2, 0.4):
        runs = [ours(options.minutes * fraction, seed) for seed in seeds]
        table.append(summary(f"lanelite, --minutes {options.minutes * fraction:g}", runs))
        if statistics.mean(run["iou"] for run in runs) >= statistics.mean(run["iou"] for run in theirs):
            sooner = sum(run["wall"] for run in theirs) / sum(run["wall"] for run in runs)
            verdict = (
                f"lanelite reaches PaddleSeg's IoU {sooner:.1f}× sooner, start-up and scoring included on both sides."
            )
            break
    print_table(("Run", "Lane IoU", "Each seed", "Steps", "Whole command, s"), table)
    print(verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    dataset = lanseg.open_dataset(options.data)
    if len(dataset.classes) != 2:
        raise SystemExit(f"{options.data} has {len(dataset.classes)} classes. This compares on background and lane.")
    devices = choose_devices("auto", [], print)
    geometry = choose_geometry(Config(), dataset, [examine_dataset(dataset).stats()], devices.on_gpu)
    with scratch() as folder:
        if "reader" in options.parts:
            reader(dataset, folder / "reader")
        task = {
            **prepare_peer(dataset, geometry, folder),
            "batch": default_per_device(geometry.size, Config(), devices) * devices.ranks,
            "workers": min(devices.cores_per_rank, 8) if devices.on_gpu else 0,
        }
        peer = functools.partial(run_peer, kind="train", seed=0, **task)
        if "loop" in options.parts:
            loop(options.data, peer, devices, folder)
        if "accuracy" in options.parts:
            accuracy(options.data, peer, devices, folder, options)


if __name__ == "__main__":
    main()
