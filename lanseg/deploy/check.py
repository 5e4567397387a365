"""Checks that an export agrees with its checkpoint, and finds the frames to check and calibrate it on."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.sets import join, open_sets, reading_of_path
from lanseg.geometry import size_of, source_mask
from lanseg.media.images import read_image
from lanseg.media.video import sample_frames
from lanseg.predict.backends import Backend
from lanseg.predict.inputs import find_inputs
from lanseg.scenes import render_scene
from lanseg.system.errors import LansegError

MAX_DIFFERENCE = 0.005
MIN_LANE_IOU = 0.995
_ROUNDING = 1e-5
_BATCH = 2  # With an odd number of frames, two batch sizes are tried.
_GENERATED = 64
_MAX_VIDEOS, _FRAMES_OF_A_VIDEO = 4, 24


@dataclass(frozen=True)
class Frames:
    """An item is a labelled sample, a file's name, a video's frame, or the seed of a generated scene."""

    metadata: Metadata
    source: object | None
    """None for generated scenes."""
    train: Sequence[Any] = field(repr=False)
    val: Sequence[Any] = field(repr=False)
    dataset: Dataset | None = None
    """Only if its labels are of the model's classes."""

    def to_check(self, count: int) -> list[Any]:
        return spread(self.val or self.train, count)

    def to_calibrate(self, count: int) -> list[Any]:
        return spread(self.train or self.val, count)

    def describe(self, count: int) -> str:
        frames = "frames" if count > 1 else "frame"
        return f"{count} generated {frames}" if self.source is None else f"{count} {frames} of {self.source}"

    def image(self, item: Any) -> np.ndarray:
        if isinstance(item, int):
            return render_scene(item, self.metadata.geometry.frame)[0]
        if isinstance(item, np.ndarray):
            return item
        return read_image(
            item.image if isinstance(item, Sample) else item, bit_depth=self.metadata.config.data.bit_depth
        )

    def truth(self, item: Any, frame: Size) -> np.ndarray | None:
        return self.dataset.read_label(item, frame) if self.dataset else None


def spread(items: Sequence[Any], count: int) -> list[Any]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def find_frames(metadata: Metadata, weights: Path, data: Path | None, *, need_real: bool = False) -> Frames:
    """From `data`, else the run's own, else generated. `need_real` allows generated ones only for a starter."""
    if data is not None:
        own = metadata.config.data
        own = reading_of_path(own, data, metadata.classes)[0] if len(own.paths) > 1 else own
        for config in (own.replace(path=str(data)), DataConfig(path=str(data))):
            with contextlib.suppress(LansegError):
                return _of_dataset(metadata, config)
        return _of_files(metadata, data)
    cause = "it names none"
    if metadata.config.data.path and not metadata.geometry.any_camera:
        try:
            return _of_dataset(metadata, metadata.config.data)
        except (LansegError, OSError) as error:
            cause = str(error).rstrip(".")
    if need_real and not metadata.geometry.any_camera:
        raise LansegError(
            f"--int8 is calibrated on the data of {weights}, which cannot be read: {cause}. "
            "Give --data a data set, or images or video from your camera."
        )
    return Frames(metadata, None, range(1, _GENERATED, 2), range(0, _GENERATED, 2))


def _of_dataset(metadata: Metadata, config: DataConfig) -> Frames:
    dataset = join(open_sets(config))
    if not (dataset.train or dataset.val):
        raise LansegError(f"{config.path} holds no image to check the export on.")
    is_same = (
        dataset.classes.names[1:] == metadata.classes.names[1:] or len(dataset.classes) == len(metadata.classes) == 2
    )
    return Frames(metadata, ", ".join(config.paths), dataset.train, dataset.val, dataset if is_same else None)


def _of_files(metadata: Metadata, data: Path) -> Frames:
    inputs = find_inputs([str(data)])
    items: list[Any] = [each.path for each in inputs if not each.is_video]
    for video in spread([each for each in inputs if each.is_video], _MAX_VIDEOS):
        items += sample_frames(Path(video.path), _FRAMES_OF_A_VIDEO)
    if not items:
        raise LansegError(f"--data {data} holds no image to check the export on.")
    return Frames(metadata, data, items[1::2], items[::2])


@dataclass(frozen=True)
class Agreement:
    difference: float
    """The largest difference between two probabilities. It tells models apart even where both masks are empty."""
    lane_iou: float | None
    """Of the pixels that either calls a marking, the fraction with one class in both. None if there is none."""

    @property
    def holds(self) -> bool:
        # A few lane pixels can flip on an exact tie, which says nothing against the export.
        masks_agree = self.lane_iou is None or self.lane_iou >= MIN_LANE_IOU or self.difference <= _ROUNDING
        return self.difference <= MAX_DIFFERENCE and masks_agree

    def __str__(self) -> str:
        masks = "neither finds a marking" if self.lane_iou is None else f"lane IoU {self.lane_iou:.4f}"
        return f"{masks}, probabilities within {self.difference:.1e}"


def compare(reference: Backend, other: Backend, frames: Iterable[np.ndarray]) -> Agreement:
    geometry, frames = reference.metadata.geometry, iter(frames)
    differences, same, either = [], 0, 0
    while batch := list(itertools.islice(frames, _BATCH)):
        inputs = np.stack([geometry.to_network(frame) for frame in batch])
        for frame, *scores in zip(batch, reference(inputs), other(inputs), strict=True):
            differences.append(np.abs(scores[0] - scores[1]).max())
            first, second = (source_mask([(geometry, each)], size_of(frame))[0] for each in scores)
            same += int(np.count_nonzero((first == second) & (first > 0)))
            either += int(np.count_nonzero(first | second))
    return Agreement(float(np.max(differences)), same / either if either else None)
