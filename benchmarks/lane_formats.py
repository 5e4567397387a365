"""What matters when training on TuSimple's format: python benchmarks/lane_formats.py FRAMES... [--steps N] [--seeds N]

FRAMES is one drive: a folder in CULane's format, or VIL-100's `JPEGImages` and `Annotations`. It is written in
TuSimple's format and as LabelMe line strips. The last part of the drive is scored by TuSimple's official score, and no
run sees it. Steps are counted, so the scores do not depend on the machine.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from harness import print_table, scratch, train

import lanseg
from lanseg.data.formats.tusimple import at_rows
from lanseg.data.labels.masks import read_raw_mask
from lanseg.media.images import image_size

SCORED = 0.35
SLOTS = "data.slots=true", "data.line_width=16"
VARIANTS = {
    # The data's form, a factor on the steps, and settings.
    "default": ("tusimple", 1),
    "line strips": ("labelme", 1),
    "one class, 6 px": ("tusimple", 1, "data.line_width=6"),
    "one class, 10 px": ("tusimple", 1, "data.line_width=10"),
    "one class, 16 px": ("tusimple", 1, "data.line_width=16"),
    "slots, 10 px": ("tusimple", 1, "data.slots=true", "data.line_width=10"),
    "slots, 16 px": ("tusimple", 1, *SLOTS),
    "slots, 16 px, half held out": ("tusimple", 1, *SLOTS, "data.val_share=0.5"),
    "slots, 16 px, twice the steps": ("tusimple", 2, *SLOTS),
    "one class, 10 px, twice the steps": ("tusimple", 2, "data.line_width=10"),
}


def lanes_of_mask(path: str) -> list[np.ndarray]:
    """VIL-100 gives each lane a value. Its line is the middle of each row."""
    mask, lanes = read_raw_mask(path), []
    for value in np.unique(mask)[1:]:
        rows, columns = np.nonzero(mask == value)
        counts = np.bincount(rows)
        filled = np.flatnonzero(counts)
        lanes.append(np.column_stack([np.bincount(rows, columns)[filled] / counts[filled], filled]) + 0.5)
    return lanes


def write_forms(source: Path, root: Path) -> None:
    dataset = lanseg.open_dataset(source, classes=["background", "lane"], split_by="name", keep_copies=True)
    samples = sorted([*dataset.train, *dataset.val], key=lambda sample: sample.name)
    for index, sample in enumerate(samples):
        (width, height), lanes = image_size(sample.image), dataset.lanes(sample)
        rows = list(range(height // 3 // 10 * 10, height, 10))
        columns = at_rows(lanes_of_mask(str(sample.label)) if lanes is None else lanes, rows, width)
        folder, name = root / ("scored" if index >= (1 - SCORED) * len(samples) else "tusimple"), f"{index:05d}.jpg"
        (folder / "clips").mkdir(parents=True, exist_ok=True)
        (folder / "clips" / name).symlink_to(sample.image)
        with (folder / "label_data_0.json").open("a") as file:
            print(json.dumps({"raw_file": f"clips/{name}", "h_samples": rows, "lanes": columns}), file=file)
        if folder.name == "tusimple":
            strips = [[[x + 0.5, y + 0.5] for x, y in zip(lane, rows, strict=True) if x >= 0] for lane in columns]
            shapes = [{"label": "lane", "shape_type": "linestrip", "points": points} for points in strips]
            (root / "labelme").mkdir(exist_ok=True)
            (root / "labelme" / name).symlink_to(sample.image)
            (root / "labelme" / name).with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": name}))


def score(root: Path, variant: str, seed: int, steps: int, size: str) -> list[float]:
    form, factor, *settings = VARIANTS[variant]
    run = root / f"{variant}-{seed}"
    flags = ["--model", "lanelite", "--devices", "cpu:1", "--size", size, "--batch-size", 4, "--seed", seed]
    train(run, "--data", root / form, "--steps", steps * factor, *flags, *(f"--set={each}" for each in settings))
    scores = lanseg.evaluate(run, root / "scored", split="all", format="tusimple")
    return [scores[key] for key in ("accuracy", "fp", "fn")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--size", default="448x160")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="VARIANT")
    arguments = parser.parse_args()
    for frames in arguments.frames:
        with scratch() as folder:
            write_forms(frames, folder)
            table = []
            for name in arguments.only:
                runs = [score(folder, name, seed, arguments.steps, arguments.size) for seed in range(arguments.seeds)]
                print(f"{frames}, {name}: {np.round(runs, 3).tolist()}", flush=True)
                table.append([name, *(f"{value:.3f}" for value in np.mean(runs, axis=0))])
            print_table([str(frames), "Accuracy", "FP", "FN"], table)
