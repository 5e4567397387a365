"""How well, and how quickly, known lanes are found, followed and measured: python benchmarks/lanes.py [FOLDER]"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from lanseg.lanes import find_lanes  # noqa: E402
from tests.lanes import measure  # noqa: E402
from tests.lanes.roads import BINARY, Painter, binary, random_road, roughened  # noqa: E402

# The thresholds were chosen on seeds below 1000.
SEEDS = range(1000, 1200)


def print_accuracy(data: Path) -> None:
    for split in ("val", "train"):
        right = measure.dashcam_counts(data, split)
        result = f"right number of lanes in {sum(right)} of {len(right)}" if right else f"skipped, not under {data}"
        print(f"dashcam {split} masks: {result}")
    for width in (16, 30):
        binary_f1, slot_f1 = (measure.redrawn_culane_f1(width, as_slots) for as_slots in (False, True))
        print(f"CULane-style lanes drawn {width} px wide: F1 {binary_f1:.3f} binary, {slot_f1:.3f} as slots")
    for style in ("typed", "binary", "ragged"):
        print(f"{len(SEEDS)} random roads, {style} masks: F1 {measure.random_roads_f1(style, SEEDS):.3f}")


def print_metres() -> None:
    errors = measure.metre_errors(SEEDS)
    names = ("offset, m", "offset by the lane's width alone, m", "heading, degrees", "curvature, relative")
    for name, column, target in zip(names, errors.T, (0.1, 0.1, 0.5, 0.2), strict=True):
        median, worst = np.nanmedian(column), np.nanmax(column)
        within = f"{np.count_nonzero(column < target)} of {len(column)} within {target}, {np.isnan(column).sum()} null"
        print(f"error in {name}: median {median:.3f}, worst {worst:.3f}; {within}")


def print_smoothing() -> None:
    roads, truth = measure.weave(400)
    for smooth in (False, True):
        offsets = measure.tracked_offsets(roads, smooth)
        jitter, lag = measure.jitter(offsets), measure.lag(offsets, truth)
        print(f"a weaving car, smooth={smooth}: jitter {jitter:.4f} of a lane, lag {lag:.2f} frames")


def print_speed() -> None:
    for size in ((960, 540), (3384, 1710)):
        roads = [binary(random_road(seed, size).mask) for seed in SEEDS[:20]]
        cases = {
            "two solid lines": [binary(Painter(size).line(-1.7).line(1.7).mask)] * 20,
            "random roads": roads,
            "ragged roads": [roughened(mask, seed) for seed, mask in enumerate(roads)],
            "30% noise": [binary(np.random.default_rng(0).random(size[::-1]) < 0.3)] * 3,
        }
        for name, masks in cases.items():
            ours = milliseconds(lambda mask: find_lanes(mask, BINARY), masks)
            blobs = milliseconds(cv2.connectedComponentsWithStats, masks)
            print(f"{size[0]}×{size[1]}, {name}: {ours:.1f} ms of CPU, {ours / blobs:.1f}× OpenCV's blob labelling")


def milliseconds(function: Callable[[np.ndarray], object], masks: Sequence[np.ndarray]) -> float:
    function(masks[0])
    start = time.process_time()
    for mask in masks:
        function(mask)
    return (time.process_time() - start) * 1000 / len(masks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=ROOT.parent / "shared" / "data", help="holds dashcam and dashcam-masks"
    )
    cv2.setNumThreads(1)
    print_accuracy(parser.parse_args().folder)
    print_metres()
    print_smoothing()
    print_speed()
