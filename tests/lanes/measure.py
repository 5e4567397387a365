"""How well lanes are found in masks whose lanes are known. The tests and benchmarks/lanes.py share this."""

from pathlib import Path

import numpy as np
from PIL import Image

from lanseg.data.formats.culane import FRAME_SIZE, draw_lane, read_lanes
from lanseg.evaluation.metrics import culane
from lanseg.lanes import Ruler, Tracker, find_lanes
from tests.lanes.drives import Shot, random_shot
from tests.lanes.roads import BINARY, SLOTS, TYPED, binary, random_road, roughened

CULANE_TRUTH = Path(__file__).parents[1] / "evaluation" / "official" / "culane" / "truth"


def dashcam_counts(data, split):
    """For each frame, whether its mask gives as many lanes as its label has polygons."""
    labels = {file.stem: file for file in (data / "dashcam").rglob("*.txt")}
    return [
        len(find_lanes(np.array(Image.open(file)), BINARY, whole_lanes=True).lanes)
        == len(labels[file.stem].read_text().strip().splitlines())
        for file in sorted((data / "dashcam-masks" / split).glob("*.png"))
    ]


def redrawn_culane_f1(width, as_slots):
    per_image = {}
    for file in CULANE_TRUTH.rglob("*.lines.txt"):
        truth = read_lanes(file)
        mask = np.zeros(FRAME_SIZE[::-1], np.uint8)
        for slot, points in enumerate(truth, 1):
            mask[draw_lane(points, width) > 0] = slot if as_slots else 1
        lanes = find_lanes(mask, SLOTS if as_slots else BINARY, whole_lanes=True).lanes
        per_image[file.name] = culane.score_image(truth, [lane.points - 0.5 for lane in lanes])
    return culane.result(sum(per_image.values())).scores["f1"]


def random_roads_f1(style, seeds, size=(960, 540)):
    """`style` is "typed" (symbols have a class of their own), "binary" or "ragged"."""
    right = total = 0
    for seed in seeds:
        road = random_road(seed, size)
        if style == "typed":
            lanes = find_lanes(road.mask, TYPED).lanes
        else:
            lanes = find_lanes(binary(road.mask) if style == "binary" else roughened(road.mask, seed), BINARY).lanes
        right += road.count_right(lanes)
        total += len(lanes) + len(road.lines)
    return 2 * right / total


def sharpest_turn(points):
    """In degrees, between two neighbouring segments."""
    across, down = np.diff(points, axis=0).T
    return np.degrees(np.abs(np.diff(np.arctan2(across, -down)))).max()


def metre_errors(seeds):
    """Each random bend's errors: offset, offset by the lane's width alone, heading, and relative curvature."""
    rows = []
    for shot in map(random_shot, seeds):
        road = shot.road()
        measured, by_width = Ruler(shot.camera()).measure(road), Ruler(None, shot.lane_width).measure(road)
        found = [measured.offset_m, by_width.offset_m, measured.heading_deg, measured.curvature_per_m]
        errors = np.array(found, float) - [shot.offset, shot.offset, shot.heading, shot.curvature]
        rows.append(np.abs(errors / [1, 1, 1, shot.curvature]))
    return np.array(rows)


def tracked_offsets(roads, smooth):
    tracker = Tracker(smooth)
    return np.array([tracker.update(road).offset for road in roads], float)


def jitter(offsets):
    """The deviation of the second difference, scaled to be that of white noise. A steady drift adds nothing."""
    return np.nanstd(np.diff(offsets, 2)) / 6**0.5


def lag(offsets, truth):
    """In frames: the delay that best explains what the offsets differ from the truth by."""
    speed = np.gradient(truth)
    return -np.nansum((offsets - truth) * speed) / (speed @ speed)


def weave(frames=100, noise=0.03):
    """Roads at 25 a second of a car that weaves by a metre every 4 s, with lines that shake, and the true offsets."""
    random = np.random.default_rng(0)
    offsets = 0.5 * np.sin(np.arange(frames) * np.pi / 50)
    roads = [Shot(offset=each, lines=np.array([-0.5, 0.5]) + random.normal(0, noise / 3.7, 2)) for each in offsets]
    return [shot.exact_road() for shot in roads], offsets / 3.7
