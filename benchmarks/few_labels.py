"""Score against the number of labels: `lanelite` from the starter, for a fixed time, with the other frames unlabelled.

    python benchmarks/few_labels.py CAMVID --colors camvid [--labels 0 5 20 369] [--draws 3] [--minutes 3]

The set has a validation split, and each label is a file of its own. 0 labels is starter-paint itself.
"""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path

import numpy as np
from harness import print_table, scratch, train
from matplotlib.figure import Figure

import lanseg
from lanseg.data.dataset import Dataset


def subset(dataset: Dataset, count: int, seed: int, folder: Path) -> tuple[Path, Path]:
    """Links to the set without the training samples that were not drawn, and to those samples' images."""
    order = np.random.default_rng(seed).permutation(len(dataset.train))
    others = [dataset.train[index] for index in order[count:]]
    left_out = {Path(file) for sample in others for file in (sample.image, sample.label) if file}
    links = {folder / "data" / file.relative_to(dataset.root): file for file in dataset.root.rglob("*")}
    links = {link: file for link, file in links.items() if file.is_file() and file not in left_out}
    links |= {folder / "unlabelled" / sample.name: Path(sample.image) for sample in others}
    for link, file in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return folder / "data", folder / "unlabelled"


def draw_curve(scores: dict[int, list[float]], file: Path) -> None:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([statistics.fmean(each) for each in scores.values()])
    for place, each in enumerate(scores.values()):
        axes.scatter([place] * len(each), each, color="black", s=10)
    axes.set(xticks=range(len(scores)), xticklabels=list(scores), xlabel="Labelled frames", ylabel="IoU on val")
    figure.savefig(file, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--colors", help="the set's data.colors")
    parser.add_argument("--labels", type=int, nargs="+", default=[0, 5, 20, 369])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--no-unlabelled", action="store_true", help="leave the other frames out")
    parser.add_argument("--out", type=Path, default=Path("few_labels.png"))
    options = parser.parse_args()
    settings = [f"data.colors={options.colors}"] if options.colors else []
    dataset = lanseg.open_dataset(options.data.resolve(), colors=options.colors)

    def score(count: int, seed: int) -> float:
        if not count:
            return lanseg.evaluate("starter-paint", data=options.data, split="val", settings=settings)[
                "foreground_miou"
            ]
        with scratch() as folder:
            data, unlabelled = subset(dataset, count, seed, folder)
            flags = [word for setting in settings for word in ("--set", setting)]
            flags += ["--unlabelled", str(unlabelled)] if unlabelled.exists() and not options.no_unlabelled else []
            run = folder / "run"
            train(run, "--model", "lanelite", "--data", data, "--minutes", options.minutes, "--seed", seed, *flags)
            return lanseg.evaluate(run / "last")["foreground_miou"]

    scores = {count: [score(count, seed) for seed in range(options.draws if count else 1)] for count in options.labels}
    rows = [
        (count, f"{statistics.fmean(each):.3f}", ", ".join(f"{one:.3f}" for one in each))
        for count, each in scores.items()
    ]
    print_table(("Labels", "IoU", "Each draw"), rows)
    draw_curve(scores, options.out)


if __name__ == "__main__":
    main()
