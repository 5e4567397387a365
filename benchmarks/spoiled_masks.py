"""Shows that `lanseg eval --out` puts wrong labels first.

    python benchmarks/spoiled_masks.py [--shared ../shared/data] [--minutes 2] [--seed 0] [--draws 200] [--keep DIR]

It spoils 10 of the dashcam's 390 training masks, trains on that set, scores it with `--split all`, and counts the
spoiled masks in the first 20 rows of images.csv. Exit status 1 means fewer than 9.

Then it spoils 10 other masks, `--draws` times, and ranks them with the same model. That model was trained on those
frames' right labels, so the draws show how the ranking varies with the frames and not what training on them does.
"""

from __future__ import annotations

import argparse
import csv
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from harness import print_table, scratch, train

from lanseg import Predictor
from lanseg.evaluation.score import evaluate
from lanseg.report.diagnosis import SUSPECT_LABEL, Diagnosis, causes, diagnose

SPOILED, ROWS, TARGET = 10, 20, 9
KINDS = ("shifted", "half erased", "mirrored", "emptied")


def spoil(mask: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    """A shift is 15 to 60 pixels either way. The erased half is the left, right, far or near one."""
    mask = mask.copy()
    if kind == "shifted":
        shift = random.integers(15, 61) * random.choice([-1, 1])
        return cv2.warpAffine(mask, np.array([[1.0, 0, shift], [0, 1, 0]]), mask.shape[::-1])
    if kind == "half erased":
        rows = np.flatnonzero(mask.any(axis=1))
        row, column = (rows[0] + rows[-1]) // 2, mask.shape[1] // 2
        mask[[np.s_[:, :column], np.s_[:, column:], np.s_[:row], np.s_[row:]][random.integers(4)]] = 0
        return mask
    return mask[:, ::-1] if kind == "mirrored" else np.zeros_like(mask)


def write_spoiled(shared: Path, data: Path, random: np.random.Generator) -> dict[str, str]:
    """Returns the kind of each spoiled frame, by its name in images.csv."""
    for split in ("train", "val"):
        for source, folder in ((f"dashcam/{split}/images", "images"), (f"dashcam-masks/{split}", "masks")):
            (target := data / folder / split).mkdir(parents=True)
            for file in (shared / source).iterdir():
                shutil.copyfile(file, target / file.name)
    masks, spoiled = sorted((data / "masks/train").iterdir()), {}
    for number, index in enumerate(random.choice(len(masks), SPOILED, replace=False)):
        file, kind = masks[index], KINDS[number % len(KINDS)]
        cv2.imwrite(str(file), spoil(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), kind, random))
        spoiled[f"images/train/{file.stem}.jpg"] = kind
    return spoiled


def other_draws(shared: Path, run: Path, spoiled: dict[str, str], draws: int, random: np.random.Generator) -> None:
    images = sorted((shared / "dashcam").glob("*/images/*.jpg"))
    clean: list[tuple[Diagnosis, float]] = []
    pool: dict[str, dict[int, tuple[Diagnosis, float]]] = {kind: {} for kind in KINDS}
    for index, (image, found) in enumerate(zip(images, Predictor(run).stream(images), strict=True)):
        split, kind = image.parents[1].name, KINDS[index % len(KINDS)]
        truth = cv2.imread(str(shared / "dashcam-masks" / split / f"{image.stem}.png"), cv2.IMREAD_GRAYSCALE)
        right, wrong = (
            (diagnose(found.image, mask, found.mask, found.confidence), iou(mask, found.mask))
            for mask in (truth, spoil(truth, kind, random))
        )
        clean.append(right)
        if split == "train" and f"images/train/{image.name}" not in spoiled:
            pool[kind][index] = wrong

    counts = []
    for _ in range(draws):
        frames, chosen = list(clean), set()
        for number, kind in enumerate(KINDS):
            for index in random.choice(list(pool[kind]), len(range(number, SPOILED, len(KINDS))), replace=False):
                frames[index] = pool[kind][index]
                chosen.add(index)
        suspect = [cause == SUSPECT_LABEL for cause in causes([diagnosis for diagnosis, _ in frames])]
        scores = [diagnosis.score(is_suspect) for (diagnosis, _), is_suspect in zip(frames, suspect, strict=True)]
        named = sum(suspect[index] for index in chosen)
        counts.append([first(scores, chosen), first([each for _, each in frames], chosen), named, sum(suspect) - named])
    by_score, by_iou, named, blamed = np.array(counts).T
    rows = [
        [name, f"{found.mean():.2f}", found.min(), f"{np.mean(found >= TARGET):.1%}"]
        for name, found in (("score", by_score), ("IoU", by_iou))
    ]
    print_table([f"{draws} other draws, ranked by", f"Mean in the first {ROWS}", "Fewest", f"{TARGET} or more"], rows)
    print(f'On average, "{SUSPECT_LABEL}" names {named.mean():.1f} of the spoiled and {blamed.mean():.1f} others.')


def iou(truth: np.ndarray, predicted: np.ndarray) -> float:
    return np.count_nonzero(truth & predicted) / max(np.count_nonzero(truth | predicted), 1)


def first(scores: Sequence[float], chosen: set[int]) -> int:
    return len(chosen & set(np.argsort(scores, kind="stable")[:ROWS]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="work in this folder. A run that is already there is scored again")
    parser.add_argument("--train-only", action="store_true", help="stop after the part that needs a quiet machine")
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    with scratch() as temporary:
        folder = arguments.keep or temporary
        run = folder / "run"
        spoiled = write_spoiled(arguments.shared, (temporary if run.exists() else folder) / "data", random)
        if not run.exists():
            train(run, "--model", "lanelite", "--data", folder / "data", "--minutes", arguments.minutes)
        if arguments.train_only:
            return 0
        evaluate(run, split="all", out=folder / "review")
        with (folder / "review" / "images.csv").open(encoding="utf-8", newline="") as file:
            rows = list(enumerate(csv.DictReader(file), 1))
        found = [[at, spoiled[row["name"]], row["score"], row["cause"]] for at, row in rows if row["name"] in spoiled]
        print_table(["Row", "Mask", "Score", "Cause"], found)
        count = sum(at <= ROWS for at, *_ in found)
        blamed = sum(row["cause"] == SUSPECT_LABEL for _, row in rows if row["name"] not in spoiled)
        print(f'{count} of {SPOILED} are in the first {ROWS} rows. "{SUSPECT_LABEL}" also names {blamed} others.\n')
        if arguments.draws:
            other_draws(arguments.shared, run, spoiled, arguments.draws, random)
    return 0 if count >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
