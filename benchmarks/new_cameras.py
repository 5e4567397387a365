"""How well a model finds lanes on cameras that it never saw, with no flag.

    python benchmarks/new_cameras.py CULANE CURVELANES [--photos FOLDER] [--weights MODEL] [--half 1]

Each folder is searched for images with a .lines.txt or .lines.json label. Half 0 is for choosing among models, and
half 1 for reporting. FOLDER holds the six photos of udacity/CarND-LaneLines-P1.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
from harness import print_table
from PIL import Image

import lanseg
from lanseg.data.formats.culane import draw_lane
from lanseg.evaluation.metrics.lanes import match
from lanseg.lanes import Lane
from lanseg.lanes.polylines import resample
from lanseg.lanes.road import place_car
from lanseg.scenes.render import Setting, render

CULANE_FRAME = (1640, 590)
CLIP_BLOCK = 15
"""A clip is halved in blocks of this many frames, since neighbours are alike."""
UNSEEN_SEEDS = range(2 * 10**9, 2 * 10**9 + 200)
SOLID_WHITE, DASHED_WHITE, SOLID_YELLOW = ("solid", "white"), ("dashed", "white"), ("solid", "yellow")
PHOTO_TYPES = {  # Model-labelled: the left and right line of the car's lane.
    "solidWhiteCurve": (DASHED_WHITE, SOLID_WHITE),
    "solidWhiteRight": (DASHED_WHITE, SOLID_WHITE),
    "solidYellowCurve": (SOLID_YELLOW, DASHED_WHITE),
    "solidYellowCurve2": (SOLID_YELLOW, DASHED_WHITE),
    "solidYellowLeft": (SOLID_YELLOW, DASHED_WHITE),
    "whiteCarLaneSwitch": (SOLID_YELLOW, DASHED_WHITE),
}


def labelled_frames(folder: Path, half: int) -> list[tuple[Path, list[np.ndarray]]]:
    frames, block = [], 1
    for image in sorted(folder.rglob("*.jpg"), key=lambda file: file.name):
        if (file := image.with_suffix(".lines.txt")).exists():
            lanes, block = (
                [np.array(row.split(), float).reshape(-1, 2) for row in file.read_text().splitlines()],
                CLIP_BLOCK,
            )
        elif (file := image.parent.with_name("labels") / f"{image.stem}.lines.json").exists():
            lanes = [
                np.array([(at["x"], at["y"]) for at in line], float) for line in json.loads(file.read_text())["Lines"]
            ]
        else:
            continue
        frames.append((image, [lane if lane[0, 1] > lane[-1, 1] else lane[::-1] for lane in lanes if len(lane) > 1]))
    block = block if len(frames) > 4 * block else 1
    return [frame for index, frame in enumerate(frames) if index // block % 2 == half]


def hits(truth: list[np.ndarray], found: list[np.ndarray], frame: tuple[int, int]) -> list[int]:
    scale = np.divide(CULANE_FRAME, frame)
    return list(match(truth, found, lambda points: draw_lane(points * scale, frame=CULANE_FRAME)))


def lane_scores(predictor: lanseg.Predictor, folder: Path, half: int, counts: Counter[str]) -> list[object]:
    """Also counts what is found in the part of each frame that lies well above its lanes."""
    frames, own = labelled_frames(folder, half), Counter[str]()
    for image, truth in frames:
        found = predictor(image)
        own["right"] += len(hits(truth, [lane.points for lane in found.lanes], found.frame))
        own.update(true=len(truth), found=len(found.lanes))
        for line in place_car([Lane(resample(each), 1, "", 1) for each in truth], found.frame).lanes:
            mine = [lane.points for lane in found.lanes if line.ego and lane.ego == line.ego]
            own.update({"ego": bool(line.ego), "ego right": len(hits([line.points], mine, found.frame))})
        if truth and (top := int(min(each[:, 1].min() for each in truth) - 0.08 * found.frame[1])) > 100:
            above = predictor(Image.open(image).crop((0, 0, found.frame[0], top)))
            counts.update({"no road": 1, "no lane": not above.lanes, "no offset": above.offset is None})
    ratios = (2 * own["right"], own["true"] + own["found"]), (own["right"], own["found"]), (own["right"], own["true"])
    scores = [f"{part / max(whole, 1):.2f}" for part, whole in (*ratios, (own["ego right"], own["ego"]))]
    return [folder.name, len(frames), *scores]


def count_types(lane: Lane, true: tuple[str, str], source: str, counts: Counter[str]) -> None:
    counts.update({source: 1, f"{source} style": lane.style == true[0], f"{source} colour": lane.color == true[1]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--weights")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    arguments = parser.parse_args()
    predictor, counts = lanseg.Predictor(arguments.weights), Counter[str]()
    rows = [lane_scores(predictor, folder, arguments.half, counts) for folder in arguments.sets]
    print_table(["Set", "Frames", "Lane F1", "Precision", "Recall", "Ego lines found"], rows)
    print(
        f"Of {counts['no road']} pictures with no road, "
        f"{counts['no lane']} get no lane, {counts['no offset']} no offset"
    )

    for name, types in PHOTO_TYPES.items() if arguments.photos else ():
        for lane, true in zip(predictor(arguments.photos / f"{name}.jpg").road.ego_lines or (), types, strict=False):
            count_types(lane, true, "photos", counts)
    for seed in UNSEEN_SEEDS:
        image, _, truth = render(Setting.choose(seed, (640, 352)))
        lanes = predictor(image).lanes
        for true in truth:
            for index in hits([true.points[::4]], [lane.points for lane in lanes], (640, 352)):
                count_types(lanes[index], (true.style, true.color), "generated scenes", counts)
    for source in ("photos", "generated scenes"):
        style, color = counts[f"{source} style"], counts[f"{source} colour"]
        print(
            f"Of {counts[source]} lanes found in the {source}, {style} have the right style, {color} the right colour"
        )


if __name__ == "__main__":
    main()
