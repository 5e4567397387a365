"""Scoring the averaged weights on the validation split, which the ranks share with no image counted twice."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from paddle import nn

from lanseg.checkpoint import ModelCard
from lanseg.confusion import PixelScores
from lanseg.evaluation.evaluate import evaluate
from lanseg.predict.backends import PaddleBackend
from lanseg.predict.predictor import Predictor
from lanseg.reader.dataset import Sample
from lanseg.reader.images import image_size
from lanseg.trainer.engine.memory import advice_on_memory
from lanseg.trainer.engine.process_group import ProcessGroup
from lanseg.trainer.outputs.previews import Frame
from lanseg.trainer.plan.run_plan import RunPlan

_WORST_FRAMES = 4
_PREVIEW_FRAMES = 3
_KEPT_SIDE = 960
_FRAMES_MEASURED = 2000


@dataclass(frozen=True)
class Validation:
    confusion: np.ndarray
    worst: list[Frame]
    scores: dict[str, Any]
    """As the log records them."""
    score: float
    """The one that chooses best/."""


class Validator:
    def __init__(self, network: nn.Layer, plan: RunPlan, group: ProcessGroup) -> None:
        self._network, self._dataset, self._group = network, plan.data.dataset, group

    def run(self, card: ModelCard) -> Validation | None:
        """None if any rank was asked to stop meanwhile."""
        group = self._group
        group.monitor.enter("validating")
        shard = self._dataset.val[group.rank :: group.size]
        confusion, worst = self._score(card, shard, keep=_WORST_FRAMES)
        stopped, *counts = group.all_reduce_host(
            [group.monitor.stop_requested, *confusion.ravel()], "validation counts"
        )
        if stopped:
            return None
        frames = itertools.chain.from_iterable(group.all_gather(worst, "the worst frames"))
        scores = PixelScores(np.array(counts, np.int64).reshape(confusion.shape), card.classes.names)
        return Validation(
            scores.confusion, _lowest(list(frames), _WORST_FRAMES), scores.as_json(), scores.foreground_miou
        )

    def preview_frames(self, card: ModelCard) -> list[Frame]:
        """The same few frames every time, spread over the split."""
        samples = self._dataset.val
        picks = sorted({index * len(samples) // _PREVIEW_FRAMES for index in range(_PREVIEW_FRAMES)})
        return [frame for index in picks for frame in self._score(card, [samples[index]], keep=1)[1]]

    def trial(self, card: ModelCard) -> float:
        """Score the largest frame. Returns an estimate of the seconds that a whole validation takes."""
        samples = self._dataset.val
        self._group.monitor.enter("trying a validation", slow=True)
        spread = samples[:: len(samples) // _FRAMES_MEASURED + 1]
        with advice_on_memory("in the trial validation", "Give a smaller --size, or validate on smaller frames."):
            self._score(card, [max(spread, key=lambda sample: math.prod(image_size(sample.image)))], keep=0)
        started = time.monotonic()
        self._score(card, samples[:1], keep=0)
        estimate = (time.monotonic() - started) * math.ceil(len(samples) / self._group.size)
        return max(self._group.all_gather(estimate, "the end of the trials", slow=True))

    def _score(self, card: ModelCard, samples: Sequence[Sample], keep: int) -> tuple[np.ndarray, list[Frame]]:
        monitor = self._group.monitor
        kept: list[Frame] = []

        def on_frame(
            sample: Sample, image: np.ndarray, truth: np.ndarray, mask: np.ndarray, counts: np.ndarray
        ) -> None:
            monitor.beat()
            # An empty road that is predicted empty is right, though it has no IoU.
            is_empty = counts.sum() == counts[0, 0]
            score = 1.0 if is_empty else PixelScores(counts, card.classes.names).foreground_miou
            kept[:] = _lowest([*kept, Frame(sample.name, image, truth, mask, score)], keep)

        predictor = Predictor.from_backends([PaddleBackend(self._network, card)])
        wanted = itertools.takewhile(lambda _: not monitor.stop_requested, samples)
        return evaluate(predictor, self._dataset, wanted, on_frame), [_small(frame) for frame in kept]


def _lowest(frames: list[Frame], count: int) -> list[Frame]:
    return sorted(frames, key=lambda frame: (frame.score, frame.name))[:count]


def _small(frame: Frame) -> Frame:
    """Large enough for a picture, and small enough to send to rank 0."""
    scale = _KEPT_SIDE / max(frame.truth.shape)
    if scale >= 1:
        return frame
    size = max(round(frame.truth.shape[1] * scale), 1), max(round(frame.truth.shape[0] * scale), 1)
    truth, predicted = (
        cv2.resize(m, size, interpolation=cv2.INTER_NEAREST_EXACT) for m in (frame.truth, frame.predicted)
    )
    return Frame(frame.name, cv2.resize(frame.image, size), truth, predicted, frame.score)
