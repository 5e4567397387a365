"""Two passes over a user's images and videos: one to weigh the frames, and one to fetch those that were picked."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.labelling.choice import Candidate, thumbnail_of, uncertainty_of
from lanseg.media.images import read_image
from lanseg.media.video import Frame, VideoFile, sample_frames
from lanseg.predict.crops import SAMPLE_FRAMES, Mount
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.infer import bit_depths, folder_of
from lanseg.predict.prediction import Prediction
from lanseg.predict.sources.files import Input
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

    def __init__(self, ensemble: Ensemble, inputs: Sequence[Input]) -> None:
        self.ensemble = ensemble
        self._images = [each for each in inputs if not each.is_video]
        self._videos = [each for each in inputs if each.is_video]
        self._depths = bit_depths(self._images, ensemble.bit_depth)
        self._image_mount = ensemble.cropper.for_items(self._images, self._read, folder_of)
        self._video_mounts: dict[Input, Mount] = {}
        self.failed: list[Input] = []

    def candidates(self, count: int) -> Iterator[Candidate[Place]]:
        def weigh(source: Input, prediction: Prediction) -> Candidate[Place]:
            return _candidate(Place(source), prediction)

        weighed = self.ensemble.run(self._images, self._read, weigh, mount=self._image_mount, failed=self._fail)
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
                image = self._read(place.source)
                yield place, self.ensemble.predict(image, self._image_mount(place.source, image))
            else:
                numbers[place.source].add(place.frame)
        for source, wanted in numbers.items():
            with VideoFile(Path(source.path)) as video, progress(f"Saving from {printable(source.name)}") as report:
                frames = video.frames(_reporting(wanted.__contains__, report, max(wanted) + 1))
                for frame in itertools.islice(frames, len(wanted)):
                    yield Place(source, frame.number), self.ensemble.predict(frame.image, self._video_mounts[source])

    def _candidates_in(self, source: Input, count: int) -> Iterator[Candidate[Place]]:
        def weigh(frame: Frame, prediction: Prediction) -> Candidate[Place]:
            return _candidate(Place(source, frame.number), prediction)

        path = Path(source.path)
        mounts = self.ensemble.cropper.look(sample_frames(path, SAMPLE_FRAMES), path)
        mount = self._video_mounts[source] = next(iter(mounts.values()), Mount())
        with VideoFile(path) as video, progress(printable(source.name)) as report:
            step = frame_step(video.expected_length, float(video.rate), count)
            frames = video.frames(_reporting(lambda number: number % step == 0, report, video.expected_length or None))
            yield from self.ensemble.run(frames, lambda frame: frame.image, weigh, mount=lambda *_: mount)

    def _read(self, source: Input) -> np.ndarray:
        return read_image(source.path, bit_depth=self._depths[folder_of(source)])

    def _fail(self, source: Input, error: LansegError) -> None:
        self.failed.append(source)
        named = "" if Path(source.path).name in str(error) else f"{source.path}: "
        sys.stderr.write(f"error: {named}{error}\n")  # In one piece, since several threads read.


def frame_step(length: int, rate: float, count: int) -> int:
    """`length` is 0 if the video states none."""
    return max(min(length // (_FRAMES_A_PICK * count), round(rate)) if length else round(rate / 5), 1)


def _candidate(place: Place, prediction: Prediction) -> Candidate[Place]:
    return Candidate(place, thumbnail_of(prediction.image), uncertainty_of(prediction))


def _reporting(
    keep: Callable[[int], bool], report: Callable[[int, int | None], None], total: int | None
) -> Callable[[int], bool]:
    def reported(number: int) -> bool:
        report(number + 1, total)
        return keep(number)

    return reported
