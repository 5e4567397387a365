"""Tracing and tracking on a model's real predictions: python benchmarks/real_lanes.py RUN [--data DATA] [--video FILE]

DATA is in TuSimple's format. Rules are learnt on its validation split, and its test split is scored.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lanseg
from lanseg.annotations.culane import FRAME_SIZE
from lanseg.annotations.tusimple import Record
from lanseg.evaluation.lane_rules import fit_lane_rules
from lanseg.evaluation.metrics import culane, tusimple
from lanseg.geometry import size_of
from lanseg.lanes import Tracker
from lanseg.media.images import read_image
from lanseg.predict.backends import Backend, load_backend
from lanseg.predict.prediction import Prediction
from lanseg.predict.writers.submissions import tusimple_lanes
from tests.lanes import measure


def views_of(backend: Backend, image: np.ndarray) -> list:
    geometry = backend.card.geometry
    return [(geometry, backend(geometry.to_network(image)[None])[0])]


def print_scores(backend: Backend, data: Path) -> None:
    dataset = lanseg.open_dataset(data)
    plain = backend.card.model_copy(update={"lanes": None})
    learnt = plain.model_copy(update={"lanes": fit_lane_rules(plain, backend, dataset)})
    counts, scores, seconds = defaultdict(list), defaultdict(list), defaultdict(float)
    for sample in dataset.test:
        image = read_image(sample.image)
        views, (width, height), record = views_of(backend, image), size_of(image), sample.shapes
        scale = FRAME_SIZE[0] / width
        truth = [line * scale - 0.5 for line in dataset.lanes(sample)]
        for name, card in {"the mask": plain, "probabilities": plain, "with learnt rules": learnt}.items():
            start = time.process_time()
            found = Prediction.from_scores(image, views, card)
            if name == "the mask":
                found = Prediction(image, found.mask, found.confidence, card.classes)
            lines = [lane.points * scale - 0.5 for lane in found.lanes]
            seconds[name] += time.process_time() - start
            counts[name].append(culane.score_image(truth, lines, (FRAME_SIZE[0], round(height * scale))))
            scores[name].append(tusimple.score_image(record, Record("", [], tusimple_lanes(found, record.h_samples))))
    print(f"{data}: rules from {len(dataset.val)} frames, scored on {len(dataset.test)}")
    for name in counts:
        f1, (accuracy, fp, fn) = culane.pooled(counts[name])["f1"], np.mean(scores[name], axis=0)
        cost = seconds[name] / seconds["the mask"]
        print(f"  {name:18} F1 {f1:.3f}  accuracy {accuracy:.3f}  FP {fp:.3f}  FN {fn:.3f}  CPU time {cost:.2f}×")


def print_steadiness(backend: Backend, file: Path) -> None:
    video, trackers = cv2.VideoCapture(str(file)), {smooth: Tracker(smooth) for smooth in (False, True)}
    roads = defaultdict(list)
    while (frame := video.read()[1]) is not None:
        image = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        road = Prediction.from_scores(image, views_of(backend, image), backend.card).road
        for smooth, tracker in trackers.items():
            roads[smooth].append(tracker.update(road, image, len(roads[smooth]) / video.get(cv2.CAP_PROP_FPS)))
    offsets = {smooth: np.array([road.offset for road in each], float) for smooth, each in roads.items()}
    # With no truth, the reference is the unsmoothed offset averaged over earlier and later frames alike.
    known = np.flatnonzero(~np.isnan(offsets[False]))
    reference = cv2.GaussianBlur(np.interp(range(len(offsets[False])), known, offsets[False][known]), (0, 0), 4).ravel()
    for smooth, each in offsets.items():
        tracks = Counter(f"{lane.ego} {lane.track}" for road in roads[smooth] for lane in road.lanes if lane.ego)
        jitter, lag = measure.jitter(each), measure.lag(each, reference)
        print(f"smooth={smooth}: jitter {jitter:.4f} of a lane, lag {lag:.2f} frames; of {len(each)}, {dict(tracks)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--video", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    model = load_backend(arguments.run, "cpu")
    if arguments.data:
        print_scores(model, arguments.data)
    if arguments.video:
        print_steadiness(model, arguments.video)
