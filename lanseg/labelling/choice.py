"""Picking frames from images and videos. Each pick represents many uncertain frames, and is unlike the others."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from lanseg.data.fingerprint import fingerprint_of
from lanseg.media.video import Video
from lanseg.predict.inputs import FileLoop, Input
from lanseg.predict.prediction import Prediction
from lanseg.system.names import printable
from lanseg.system.progress import progress

THUMBNAIL = (16, 12)
SAME = 1.0
"""Thumbnails whose RMS difference is under this are the same frame. Saving a frame again changes half as much."""
MAX_POOL = 2000

_LEAST_PAINT = 0.01
"""The least union, as a fraction of the pixels, so that a speck on an empty road is not wholly uncertain."""
_LEAST_UNCERTAINTY = 0.05
"""Added to every uncertainty, since a model can be confident and wrong, as at night after training by day."""

_FRAMES_A_PICK = 10
"""The candidates wanted for each pick. A short video is sampled more often than once a second to get them."""


@dataclass(frozen=True, eq=False)
class Candidate:
    place: Any
    """Where to find the frame again."""
    thumbnail: np.ndarray
    uncertainty: float
    fingerprint: np.ndarray | None = None
    weight: float = 1.0
    """How much footage it represents. A photo counts as much as one second of video."""


def thumbnail_of(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()


def uncertainty_of(prediction: Prediction) -> float:
    """The IoU that the model expects to lose on this frame, from 0 to 1, by its own probabilities."""
    mask, confidence = prediction.mask[::2, ::2], prediction.confidence[::2, ::2]
    is_seen = confidence > 0
    wrong = np.maximum(1 - confidence[is_seen], 0)
    union = np.count_nonzero(mask) + wrong[mask[is_seen] == 0].sum()
    return float(wrong.sum() / (union + _LEAST_PAINT * max(len(wrong), 1)))


def shortlist(candidates: Sequence[Candidate], limit: int = MAX_POOL) -> list[Candidate]:
    """The most uncertain candidate of each of at most `limit` equal chunks, since `choose` compares every pair."""
    step = math.ceil(len(candidates) / limit) or 1
    stretches = (candidates[start : start + step] for start in range(0, len(candidates), step))
    return [max(stretch, key=lambda each: each.uncertainty) for stretch in stretches]


def choose(candidates: Sequence[Candidate], count: int, labelled: Sequence[np.ndarray] = ()) -> list[Candidate]:
    """Pick up to `count` candidates, the most useful first. None repeats another, or a `labelled` thumbnail.

    This is greedy facility location. Taking the farthest frame instead would fill the set with glare and tunnels.
    """
    if not candidates:
        return []
    thumbnails = np.array([each.thumbnail for each in candidates])
    uncertainties = np.array([each.uncertainty for each in candidates]) + _LEAST_UNCERTAINTY
    weights = uncertainties * [each.weight for each in candidates]
    between = _distances(thumbnails, thumbnails)
    nearest = np.full(len(candidates), between.max() + SAME)
    for start in range(0, len(labelled), MAX_POOL):
        nearest = np.minimum(nearest, _distances(np.array(labelled[start : start + MAX_POOL]), thumbnails).min(axis=0))
    chosen: list[Candidate] = []
    while len(chosen) < count and (is_new := nearest >= SAME).any():
        gains = np.maximum(nearest - between, 0) @ weights
        best = int(np.where(is_new, gains * uncertainties, -1).argmax())
        chosen.append(candidates[best])
        nearest = np.minimum(nearest, between[best])
    return chosen


def _distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows, columns = rows.astype(np.float64), columns.astype(np.float64)
    squares = (rows**2).sum(axis=1)[:, None] + (columns**2).sum(axis=1) - 2 * rows @ columns.T
    return np.sqrt(squares / rows.shape[1])


class Place(NamedTuple):
    source: Input
    frame: int | None = None
    """Its number in a video, from 0."""

    @property
    def name(self) -> str:
        return self.source.name if self.frame is None else f"{self.source.name}_{self.frame:06d}"


class Footage(FileLoop):
    def candidates(self, inputs: Sequence[Input], count: int) -> list[Candidate]:
        found = list(self.images(inputs, lambda source, prediction: _candidate(Place(source), prediction)))

        def scan(source: Input, video: Video) -> None:
            step = frame_step(video.expected_length, float(video.rate), count)
            with progress(printable(source.name)) as report:
                keep = _reporting(lambda number: number % step == 0, report, video.expected_length or None)
                for each in self.predictor.scan(video, keep):
                    found.append(_candidate(Place(source, each.number), each, weight=float(step / video.rate)))

        self.videos(inputs, scan)
        return found

    def predictions(self, places: Sequence[Place]) -> Iterator[tuple[Place, Prediction]]:
        """Predict the chosen frames, file by file. A video is decoded from its start, since seeking is not exact."""
        numbers = defaultdict(set)
        for place in places:
            if place.frame is None:
                yield place, self.predictor(place.source.path)
            else:
                numbers[place.source].add(place.frame)
        for source, wanted in numbers.items():
            with progress(f"Saving from {printable(source.name)}") as report:
                found = self.predictor.scan(source.path, _reporting(wanted.__contains__, report, max(wanted) + 1))
                with contextlib.closing(found):
                    yield from ((Place(source, each.number), each) for each in itertools.islice(found, len(wanted)))


def frame_step(length: int, rate: float, count: int) -> int:
    """How many frames apart to sample a video. `length` is 0 if it is unknown."""
    return max(min(length // (_FRAMES_A_PICK * count), round(rate)) if length else round(rate / 5), 1)


def _candidate(place: Place, prediction: Prediction, weight: float = 1.0) -> Candidate:
    image = prediction.image
    return Candidate(place, thumbnail_of(image), uncertainty_of(prediction), fingerprint_of(image), weight)


def _reporting(
    keep: Callable[[int], bool], report: Callable[[int, int | None], None], total: int | None
) -> Callable[[int], bool]:
    def reported(number: int) -> bool:
        report(number + 1, total)
        return keep(number)

    return reported
