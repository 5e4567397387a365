"""`lanseg eval` on one core and on several, side by side: the whole command's time, and whether the scores are equal.

    python benchmarks/eval_cores.py --data ../shared/data/dashcam

The data's labelled frames are listed again and again to make up --frames. With no --weights, a lanelite run of a few
steps is scored, so that the network runs in Paddle. `--weights starter` runs in ONNX Runtime.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
import time
from pathlib import Path

from harness import LANSEG, on_cores, print_table, scratch, train

from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.media.images import image_size
from lanseg.report import draw

_DISTINCT_FRAMES = 100


def write_frames(data: Path, folder: Path, count: int) -> None:
    """Links to the images, and their labels as masks."""
    dataset = open_dataset(DataConfig(path=str(data)))
    samples = [*dataset.val, *dataset.train][: min(count, _DISTINCT_FRAMES)]
    masks = [draw.encode_png(dataset.read_label(each, image_size(each.image))) for each in samples]
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for number, (sample, mask) in zip(range(count), itertools.cycle(zip(samples, masks, strict=True))):
        (folder / f"images/{number}{Path(sample.image).suffix}").symlink_to(Path(sample.image).resolve())
        (folder / f"masks/{number}.png").write_bytes(mask)
    (folder / "classes.txt").write_text("\n".join(dataset.classes.names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights")
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--out", action="store_true", help="also write the page and the table")
    arguments = parser.parse_args()
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    with scratch() as folder:
        write_frames(arguments.data, folder / "frames", arguments.frames)
        if not (weights := arguments.weights):
            tiny = "--model", "lanelite", "--size", "320x96", "--steps", 20, "--batch-size", 2, "--devices", "cpu"
            write_frames(arguments.data, folder / "few", 10)
            train(weights := folder / "run", "--data", folder / "few", "--overfit", 4, *tiny)
        words = ["eval", "--weights", weights, "--data", folder / "frames"]
        words += ["--split", "all", "--device", "cpu", "--json"]
        words += ["--out", folder / "review"] * arguments.out
        seconds, scores = {}, {}
        for cores in (1, arguments.cores):
            with on_cores(cores):
                started = time.monotonic()
                printed = subprocess.check_output([*LANSEG, *map(str, words)], env=environment)
                seconds[cores], scores[cores] = time.monotonic() - started, json.loads(printed)
    print_table(
        ("Cores", f"Seconds for {arguments.frames:,} frames", "Speed-up", "Foreground mIoU", "Same scores"),
        [
            (
                cores,
                f"{taken:.1f}",
                f"{seconds[1] / taken:.2f}×",
                scores[cores]["foreground_miou"],
                scores[cores] == scores[1],
            )
            for cores, taken in seconds.items()
        ],
    )


if __name__ == "__main__":
    main()
