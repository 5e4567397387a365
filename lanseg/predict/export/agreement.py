"""Compares two forms of one model, such as a checkpoint and its export."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.checkpoint import ModelCard
from lanseg.geometry import size_of, source_mask
from lanseg.predict.backends import Backend
from lanseg.predict.sources.files import find_inputs
from lanseg.reader.formats import open_dataset
from lanseg.reader.images import read_image
from lanseg.reader.scenes import render_scene
from lanseg.system.errors import LansegError

MAX_DIFFERENCE = 0.005
MIN_LANE_IOU = 0.995
_ROUNDING = 1e-5
_CHECK_FRAMES = 5
_BATCH = 2  # With an odd number of frames, two batch sizes are tried.


@dataclass(frozen=True)
class Agreement:
    difference: float
    """The largest difference between two probabilities. It tells models apart even where both masks are empty."""
    lane_iou: float | None
    """Of the pixels that either calls a marking, the share that both give the same class. None with no such pixel."""

    @property
    def holds(self) -> bool:
        # A few lane pixels can flip on an exact tie, which says nothing against the export.
        masks_agree = self.lane_iou is None or self.lane_iou >= MIN_LANE_IOU or self.difference <= _ROUNDING
        return self.difference <= MAX_DIFFERENCE and masks_agree

    def __str__(self) -> str:
        masks = "neither finds a marking" if self.lane_iou is None else f"lane IoU {self.lane_iou:.4f}"
        return f"{masks}, probabilities within {self.difference:.1e}"


def compare(reference: Backend, other: Backend, frames: Iterable[np.ndarray]) -> Agreement:
    geometry, frames = reference.card.geometry, iter(frames)
    differences, same, either = [], 0, 0
    while batch := list(itertools.islice(frames, _BATCH)):
        inputs = np.stack([geometry.to_network(frame) for frame in batch])
        for frame, *scores in zip(batch, reference(inputs), other(inputs), strict=True):
            differences.append(np.abs(scores[0] - scores[1]).max())
            first, second = (source_mask([(geometry, each)], size_of(frame))[0] for each in scores)
            same += int(np.count_nonzero((first == second) & (first > 0)))
            either += int(np.count_nonzero(first | second))
    return Agreement(float(np.max(differences)), same / either if either else None)


def check_frames(card: ModelCard, data: Path | None) -> tuple[list[np.ndarray], str]:
    """Frames to check an export on, and words for where they are from."""
    if data is not None:
        try:
            return _dataset_frames(card, str(data))
        except LansegError:
            images = [each.path for each in find_inputs([str(data)]) if not each.is_video]
            return _spread(images, data)
    if card.config.data.path:
        with contextlib.suppress(LansegError, OSError):
            return _dataset_frames(card, card.config.data.path)
    frames = [render_scene(seed, card.geometry.frame)[0] for seed in range(_CHECK_FRAMES)]
    return frames, f"{len(frames)} generated frames"


def _dataset_frames(card: ModelCard, path: str) -> tuple[list[np.ndarray], str]:
    dataset = open_dataset(card.config.data.model_copy(update={"path": path}))
    return _spread([sample.image for sample in dataset.val or dataset.train], path)


def _spread(images: list[str], source: object) -> tuple[list[np.ndarray], str]:
    if not images:
        raise LansegError(f"--data {source} holds no image to check the export on.")
    chosen = images[:: max(len(images) // _CHECK_FRAMES, 1)][:_CHECK_FRAMES]
    return [read_image(image) for image in chosen], f"{len(chosen)} frames of {source}"
