"""Checks that an export agrees with its checkpoint, and finds the frames to check and calibrate it on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.request import Request
from lanseg.data.dataset import evenly
from lanseg.data.examine import examine_dataset
from lanseg.evaluation.evaluator import Evaluator
from lanseg.evaluation.labels import has_classes
from lanseg.evaluation.selection import Model, select
from lanseg.geometry import size_of, source_mask
from lanseg.media.images import read_image
from lanseg.media.video import sample_frames
from lanseg.predict.backends import Backend
from lanseg.predict.inputs import find_inputs
from lanseg.scenes import render_scene
from lanseg.system.errors import LansegError
from lanseg.system.names import as_paths
from lanseg.system.progress import quiet

MAX_DIFFERENCE = 0.005
MIN_LANE_IOU = 0.995
CHECKED_FRAMES, CALIBRATION_FRAMES, SCORED_FRAMES = 5, 48, 100
_ROUNDING = 1e-5
_BATCH = 2  # With an odd number of frames, two batch sizes are tried.
_GENERATED = 64
_MAX_VIDEOS, _FRAMES_OF_A_VIDEO = 4, 24


@dataclass(frozen=True)
class Frames:
    source: object | None
    """Where the frames are from. None for generated scenes."""
    read: Callable[[Any], np.ndarray]
    """Reads the image of an item of `for_calibration` or `for_scoring`."""
    for_calibration: Sequence[Any]
    for_scoring: Sequence[Any]
    evaluator: Evaluator | None = None
    """None unless the items are samples that are labelled with the model's classes, and were not trained on."""

    def describe(self, count: int) -> str:
        frames = "frames" if count > 1 else "frame"
        return f"{count} generated {frames}" if self.source is None else f"{count} {frames} of {self.source}"


def find_frames(model: Model, data: Path | None, *, for_int8: bool) -> Frames:
    """Frames from `data`, else from the run's data, else generated. Only a starter may calibrate on generated ones."""
    metadata, cause = model.metadata, "it names none"
    # Only int8 needs held-out frames. Agreement can be checked on any, which avoids fingerprinting them.
    for split in ("val", None, "all") if for_int8 else ("all",):
        try:
            if data or metadata.config.data.path:
                return _of_dataset(model, data, split, for_int8)
        except (LansegError, OSError) as error:
            cause = str(error).partition(". ")[0].rstrip(".")
    if data:
        return _of_files(data, metadata.config.data.bit_depth)
    if for_int8 and not metadata.geometry.any_camera:
        raise LansegError(
            f"--int8 is calibrated on the data of {model.path}, which cannot be read: {cause}. "
            "Give --data a data set, or images or video from your camera."
        )
    seeds = range(_GENERATED)
    return Frames(None, lambda seed: render_scene(seed, metadata.geometry.frame)[0], seeds[1::2], seeds[::2])


def _of_dataset(model: Model, data: Path | None, split: str | None, for_int8: bool) -> Frames:
    """A few of the frames that `lanseg eval` would score, and others for calibration. Bad samples are skipped."""
    with quiet():
        selection = select([model], as_paths(data), split, Request(), same_classes=False)
    dataset, samples, config = selection.dataset, selection.samples, model.metadata.config.data
    scored = {sample.image for sample in samples}
    if not (others := [sample for sample in dataset.train if sample.image not in scored]):
        others, samples = list(samples[1::2]), samples[::2]
    train = evenly(others, CALIBRATION_FRAMES if for_int8 else 0)
    val = evenly(samples, SCORED_FRAMES if for_int8 else CHECKED_FRAMES)
    if not (few := examine_dataset(replace(dataset, train=train, val=val, test=())).usable()).val:
        raise LansegError(f"{dataset.root} has no usable sample.")
    evaluator = None
    if split != "all" and has_classes(dataset, model.metadata.classes):
        evaluator = Evaluator.of(few, few.val, lanes=False, benchmark=None, keep_crop=selection.keep_crop[0])
    return Frames(
        data or ", ".join(config.paths),
        lambda sample: read_image(sample.image, bit_depth=config.bit_depth or dataset.bit_depth),
        few.train or few.val,
        few.val,
        evaluator,
    )


def _of_files(data: Path, bit_depth: int | None) -> Frames:
    inputs = find_inputs([str(data)])
    items: list[Any] = [each.path for each in inputs if not each.is_video]
    for video in evenly([each for each in inputs if each.is_video], _MAX_VIDEOS):
        items += sample_frames(Path(video.path), _FRAMES_OF_A_VIDEO)
    if not items:
        raise LansegError(f"--data {data} holds no image to check the export on.")

    def read(item: str | np.ndarray) -> np.ndarray:
        return read_image(item, bit_depth=bit_depth) if isinstance(item, str) else item

    return Frames(data, read, items[1::2] or items, items[::2])


@dataclass(frozen=True)
class Agreement:
    difference: float
    """The largest difference between two probabilities. It tells models apart even where both masks are empty."""
    lane_iou: float | None
    """The foreground IoU between the two masks. None if neither has a marking."""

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
