"""Events on generated drives, and steadiness on real ones: python benchmarks/drives.py [VIDEO ...]

A VIDEO must hold no lane change.
"""

from __future__ import annotations

import argparse
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lanseg
from lanseg.lanes import Event, Road
from lanseg.scenes.drive import Drive

SIZE, FPS, SECONDS = (640, 360), 10, 60
TOLERANCE = 0.5
FIRST_SEED = 110
"""The tracker was tuned on drives before this one."""


def events_of(roads: Sequence[Road]) -> list[Event]:
    return list({road.event.start: road.event for road in roads if road.event}.values())


def score_events(truth: list[Event], found: list[Event]) -> Counter[str]:
    """An event is found if its kind and side are right, and its start and end are each within the tolerance."""
    counts = Counter({"true": len(truth), "false": 0})
    for event in found:
        true = next((each for each in truth if each.start < event.end and event.start < each.end), None)
        if true is None or (true.kind, true.side) != (event.kind, event.side):
            counts["false"] += 1
        elif max(abs(true.start - event.start), abs(true.end - event.end)) <= TOLERANCE:
            counts.update(found=1, typed=(true.style, true.color) == (event.style, event.color))
    return counts


def print_steadiness(predictor: lanseg.Predictor, video: Path) -> None:
    roads = [prediction.road for prediction in predictor.track(video)]
    tracks = [[lane.track for road in roads for lane in road.lanes if lane.ego == side] for side in ("left", "right")]
    changes = sum(one != other for each in tracks for one, other in itertools.pairwise(each))
    offsets = np.array([road.offset_m for road in roads if road.offset_m is not None])
    steps = np.abs(np.diff(offsets))
    print(
        f"{video.name}: an offset in {len(offsets)} of {len(roads)} frames, {changes} changes of an ego track, "
        f"{(steps > 0.3).sum()} jumps over 0.3 m (largest step {steps.max(initial=0):.3f}), "
        f"{len(events_of(roads))} events"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--weights")
    arguments = parser.parse_args()
    for video in arguments.videos:
        print_steadiness(lanseg.Predictor(arguments.weights, lane_width=3.7), video)
    predictor, counts = lanseg.Predictor(arguments.weights), Counter[str]()
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.minutes):
        drive = Drive(seed, SIZE, SECONDS)
        frames = (drive.frame(number / FPS).image for number in range(SECONDS * FPS))
        own = score_events(drive.events, events_of([each.road for each in predictor.track(frames, fps=FPS)]))
        print(f"drive {seed}: {own['found']} of {own['true']} events, {own['false']} false", flush=True)
        counts.update(own)
    print(
        f"{arguments.minutes} minutes: {counts['found']} of {counts['true']} events within {TOLERANCE} s, "
        f"{counts['typed']} of them with the line's type right; {counts['false']} false"
    )


if __name__ == "__main__":
    main()
