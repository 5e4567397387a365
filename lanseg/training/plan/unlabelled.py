"""The frames of `--unlabelled`, as a data set whose labels say only which pixels lie inside the frame."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.check.duplicates import NEAR, nearest_within
from lanseg.data.check.survey import examine_dataset
from lanseg.data.dataset import Dataset, Sample, Survey
from lanseg.data.memo import file_version, memo_file
from lanseg.media.video import VideoFile, sample_frames
from lanseg.predict.sources.files import Input, find_inputs
from lanseg.report import draw
from lanseg.system.errors import LansegError

_VIDEO_STRIDE = 5
_MOST_FRAMES_OF_A_VIDEO = 1000


@dataclass(frozen=True)
class _Blank:
    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return np.zeros(frame[::-1], np.uint8)


def open_unlabelled(
    paths: Sequence[str], labelled: Dataset, skip_bad: bool, progress: Callable[[int, int], None]
) -> tuple[Dataset, Survey]:
    """Validation images and their near copies are left out, and so are label files. The notes say how many."""
    notes: list[str] = []
    labels = {os.path.realpath(sample.label) for sample in (*labelled.train, *labelled.val) if sample.label}
    inputs = find_inputs(paths, skip=lambda file: os.path.realpath(file) in labels, note=notes.append)
    samples = [sample for each in inputs for sample in _samples(each)]
    if not samples:
        raise LansegError(f"--unlabelled {', '.join(paths)} holds no frame but label files.")
    val = [Sample(sample.name, sample.image) for sample in labelled.val]
    dataset = Dataset(
        Path(paths[0]), "unlabelled", labelled.classes, _Blank(), samples, val, bit_depth=labelled.bit_depth
    )
    findings = examine_dataset(dataset, progress)
    if len(findings.bad) and not skip_bad:
        problems = "".join(f"\n  {problem}" for problem in findings.problems(5))
        raise LansegError(f"{len(findings.bad):,} unlabelled frames cannot be read:{problems}\nOr give --skip-bad.")
    good = findings.good["train"]
    thumbnails = findings.facts.of("thumbnail", findings.good["val"]), findings.facts.of("thumbnail", good)
    kept = good[nearest_within(*thumbnails, NEAR) < 0] if len(good) else good
    if not len(kept):
        raise LansegError("Every readable frame of --unlabelled is a validation image, or nearly. Give other frames.")
    notes.append(
        f"{len(kept):,} unlabelled frames are used. Left out: {len(good) - len(kept):,} that are, or are nearly, "
        f"validation images, and {len(findings.bad):,} that cannot be read."
    )
    survey = dataclasses.replace(findings, good={**findings.good, "train": kept}).survey()
    return dataclasses.replace(dataset, train=[samples[index] for index in kept], val=(), notes=tuple(notes)), survey


def _samples(source: Input) -> Iterator[Sample]:
    if not source.is_video:
        yield Sample(source.name, os.path.realpath(source.path))
        return
    # Frames are read in a shuffled order, which a video cannot serve, so they are saved once as pictures.
    folder = memo_file("", "frames", os.path.realpath(source.path), file_version(source.path))
    if not (done := folder / "done").exists():
        with VideoFile(Path(source.path)) as video:
            count = min(-(-(video.length or 10**6) // _VIDEO_STRIDE), _MOST_FRAMES_OF_A_VIDEO)
        for index, frame in enumerate(sample_frames(Path(source.path), count)):
            draw.save_image(folder / f"{index:06d}.jpg", frame)
        if not folder.is_dir():
            raise LansegError(f"{source.path} holds no frame. Check that it plays, or copy it again.")
        done.touch()
    yield from (Sample(f"{source.name}#{file.stem}", str(file)) for file in sorted(folder.glob("[0-9]*.jpg")))
