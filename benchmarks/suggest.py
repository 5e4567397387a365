"""Are the frames that `lanseg suggest` picks better to label than random or evenly spaced ones?

    python benchmarks/suggest.py CAMVID [--count 20] [--steps 160] [--seeds 3]

Each seed draws four fifths of the training frames, from which each rule picks. `lanelite` is fine-tuned from the
starter on the picks' true labels, and scored once, at the end, on the validation frames. All frames are halved first.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from harness import log_rows, print_table, scratch

import lanseg
from lanseg.geometry import size_of
from lanseg.labelling.choice import Candidate, choose, thumbnail_of, uncertainty_of
from lanseg.media.images import read_image
from lanseg.models.starter import STARTER
from lanseg.report.draw import save_image, save_mask

POOL_FRACTION = 0.8
RECIPE = {"model": "lanelite", "size": "384x160", "crop_top": 160, "batch_size": 4}


def halve(camvid: Path, root: Path) -> None:
    dataset = lanseg.open_dataset(camvid, colors="camvid")
    for split, samples in (("train", dataset.train), ("val", dataset.val)):
        for sample in samples:
            image, name = read_image(sample.image), Path(sample.name).with_suffix(".png").name
            half = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            save_image(root / split / "images" / name, half)
            mask = dataset.read_label(sample, size_of(image))[::2, ::2]
            save_mask(root / split / "masks" / name, mask, dataset.classes)


def picks(frames: Sequence[Candidate], count: int, seed: int) -> dict[str, list[Candidate]]:
    rng = np.random.default_rng(seed)
    pool = [frames[index] for index in sorted(rng.permutation(len(frames))[: round(POOL_FRACTION * len(frames))])]
    return {
        "suggested": choose(pool, count),
        "random": [pool[index] for index in rng.permutation(len(pool))[:count]],
        "evenly spaced": [pool[int(at * len(pool) / count)] for at in np.arange(count) + rng.random()],
    }


def fine_tune(root: Path, name: str, images: Sequence[Path], steps: int, seed: int) -> float:
    data = root / name
    for kind in ("images", "masks"):
        (data / "train" / kind).mkdir(parents=True)
        for image in images:
            (data / "train" / kind / image.name).symlink_to(root / "train" / kind / image.name)
    (data / "val").symlink_to(root / "val")
    length = {"steps": steps, "save_every": steps, "preview_every": steps}
    trainer = lanseg.Trainer(data=data, out=root / f"{name}-run", weights=STARTER, seed=seed, **length, **RECIPE)
    return log_rows(Path(trainer.fit()["run"]))[-1]["val"]["foreground_miou"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("camvid", type=Path)
    parser.add_argument("--count", default=20, type=int)
    parser.add_argument("--steps", default=160, type=int)
    parser.add_argument("--seeds", default=3, type=int)
    args = parser.parse_args()
    scores: dict[str, list[float]] = {}
    with scratch() as root:
        halve(args.camvid, root)
        files = sorted((root / "train" / "images").iterdir())
        frames = [
            Candidate(file, thumbnail_of(prediction.image), uncertainty_of(prediction))
            for file, prediction in zip(files, lanseg.Predictor().stream(files), strict=True)
        ]
        for seed in range(args.seeds):
            for number, (rule, picked) in enumerate(picks(frames, args.count, seed).items()):
                started = time.process_time()
                score = fine_tune(root, f"{seed}-{number}", [each.place for each in picked], args.steps, seed)
                scores.setdefault(rule, []).append(score)
                print(f"Seed {seed}, {rule}: {score:.3f} in {time.process_time() - started:.0f} core-s", flush=True)
    rows = [[rule, *(f"{score:.3f}" for score in (*each, np.mean(each)))] for rule, each in scores.items()]
    print_table(["Frames", *(f"Seed {seed}" for seed in range(args.seeds)), "Mean"], rows)


if __name__ == "__main__":
    main()
