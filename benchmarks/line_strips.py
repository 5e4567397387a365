"""Lane F1 after 900 steps on line strips, with default settings: python benchmarks/line_strips.py SEAME CURVELANES

SEAME is the indoor track of SEAME-pt/Team02-Dataset. The first frames by name train, and the rest are scored.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from harness import print_table, scratch, train
from new_cameras import hits, labelled_frames

import lanseg
from lanseg.lanes.polylines import resample

Frames = list[tuple[Path, list[list[list[float]]]]]


def model_car(folder: Path) -> Frames:
    rows = map(json.loads, (folder / "lane_annotations.json").read_text().splitlines())
    return sorted((folder / "frames" / row["raw_file"], row["original_lanes"]) for row in rows)


def curvelanes(folder: Path) -> Frames:
    frames = sorted([*labelled_frames(folder, 0), *labelled_frames(folder, 1)], key=lambda frame: frame[0].name)
    return [(image, [lane.tolist() for lane in lanes]) for image, lanes in frames]


def write_labelme(frames: Frames, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for image, lanes in frames:
        shapes = [{"label": "lane", "shape_type": "linestrip", "points": lane} for lane in lanes if len(lane) > 1]
        (folder / image.name).unlink(missing_ok=True)
        (folder / image.name).symlink_to(image.resolve())
        (folder / f"{image.stem}.json").write_text(json.dumps({"shapes": shapes, "imagePath": image.name}))
    return folder


def f1_at_culane_size(predictor: lanseg.Predictor, frames: Frames) -> float:
    right = counted = 0
    for image, lanes in frames:
        found, truth = predictor(image), [resample(np.array(lane, float), 200) for lane in lanes if len(lane) > 1]
        right += len(hits(truth, [lane.points for lane in found.lanes], found.frame))
        counted += len(truth) + len(found.lanes)
    return 2 * right / counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seame", type=Path)
    parser.add_argument("curvelanes", type=Path)
    arguments, rows = parser.parse_args(), []
    sets = {"Model car": (model_car(arguments.seame), 400), "CurveLanes": (curvelanes(arguments.curvelanes), 52)}
    for name, (frames, count) in sets.items():
        with scratch() as folder:
            data = write_labelme(frames[:count], folder / "first")
            train(folder / "run", "--model", "lanelite", "--data", data, "--steps", 900)
            scores = lanseg.evaluate(folder / "run", write_labelme(frames[count:], folder / "rest"), split="all")
            squeezed = f1_at_culane_size(lanseg.Predictor(folder / "run"), frames[count:])
        figures = scores["lane_f1"], scores["lane_precision"], scores["lane_recall"], squeezed
        rows.append([name, count, len(frames) - count, *(f"{figure:.3f}" for figure in figures)])
    print_table(["Set", "Trained on", "Scored", "Lane F1", "Precision", "Recall", "Lane F1 at 1640×590"], rows)


if __name__ == "__main__":
    main()
