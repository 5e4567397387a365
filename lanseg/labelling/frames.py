"""Two passes over a user's images and videos: one to weigh the frames, and one to fetch those that were picked."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.data.fingerprint import fingerprint_of
from lanseg.labelling.choice import Candidate, thumbnail_of, uncertainty_of
from lanseg.media.video import open_video
from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.report.draw import printable
from lanseg.system.errors import LansegError
from lanseg.system.progress import progress

_FRAMES_A_PICK = 10
"""A short video is looked at more often than once a second, to have this many frames to choose each pick from."""


class Place(NamedTuple):
    source: Input
    frame: int | None = None
    """Its number in a video, from 0."""

    @property
    def name(self) -> str:
        return self.source.name if self.frame is None else f"{self.source.name}_{self.frame:06d}"


class Footage:
    """A file that cannot be read is reported and listed in `failed`, and the rest go on."""

    def __init__(self, predictor: Predictor, inputs: Sequence[Input]) -> None:
        self.predictor = predictor
        self._images = [each for each in inputs if not each.is_video]
        self._videos = [each for each in inputs if each.is_video]
        self.failed: list[Input] = []

    def candidates(self, count: int) -> Iterator[Candidate[Place]]:
        def weigh(source: Input, prediction: Prediction) -> Candidate[Place]:
            return _candidate(Place(source), prediction)

        weighed = self.predictor.map(self._images, weigh, read=lambda each: each.path, failed=self._fail)
        with progress("Images") as report:
            for done, candidate in enumerate(weighed, 1):
                report(done + len(self.failed), len(self._images))
                yield candidate
        for video in self._videos:
            try:
                yield from self._candidates_in(video, count)
            except LansegError as error:
                self._fail(video, error)

    def predictions(self, places: Sequence[Place]) -> Iterator[tuple[Place, Prediction]]:
        """File by file. A video is decoded again from its start, since seeking does not land on a frame by number."""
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

    def _candidates_in(self, source: Input, count: int) -> Iterator[Candidate[Place]]:
        with open_video(Path(source.path)) as video, progress(printable(source.name)) as report:
            step = frame_step(video.expected_length, float(video.rate), count)
            keep = _reporting(lambda number: number % step == 0, report, video.expected_length or None)
            yield from (_candidate(Place(source, each.number), each) for each in self.predictor.scan(video, keep))

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        named = "" if Path(source.path).name in str(error) else f"{source.path}: "
        sys.stderr.write(f"error: {named}{error}\n")  # In one piece, since several threads read.


def frame_step(length: int, rate: float, count: int) -> int:
    """`length` is 0 if the video states none."""
    return max(min(length // (_FRAMES_A_PICK * count), round(rate)) if length else round(rate / 5), 1)


def _candidate(place: Place, prediction: Prediction) -> Candidate[Place]:
    return Candidate(
        place, thumbnail_of(prediction.image), uncertainty_of(prediction), fingerprint_of(prediction.image)
    )


def _reporting(
    keep: Callable[[int], bool], report: Callable[[int, int | None], None], total: int | None
) -> Callable[[int], bool]:
    def reported(number: int) -> bool:
        report(number + 1, total)
        return keep(number)

    return reported
