"""Scoring the EMA on the validation split, with the evaluator of `lanseg eval`. The ranks share the images."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.checkpoint import Metadata
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.dataset import Sample, evenly
from lanseg.data.loader.cache import SampleCache
from lanseg.data.loader.compact import CompactFrame, pack_frame, unpack_frame
from lanseg.evaluation.evaluator import Counts, Evaluator, has_lines, lane_benchmark
from lanseg.evaluation.metrics.lanes import LabelledFrame
from lanseg.evaluation.names import frame_names
from lanseg.media.images import image_size
from lanseg.models import on_device
from lanseg.predict.backends import PaddleBackend
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.report.history import mean_score
from lanseg.report.panels import Frame
from lanseg.system.errors import advice_on_memory
from lanseg.system.pool import ordered_map
from lanseg.training.engine.feed import PinnedRing
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import Forward
from lanseg.training.plan.run_plan import RunPlan

_WORST_FRAMES = 4
_PREVIEW_FRAMES = 3
_KEPT_SIDE = 960
_FRAMES_MEASURED = 2000


Scored = tuple[Sample, Counts]


@dataclass(frozen=True)
class Validation:
    confusion: np.ndarray
    worst: list[Frame]
    """The worst frames. Only rank 0 has them."""
    scores: dict[str, Any]
    """The scores, as they are logged."""
    score: float
    """The score that chooses best/."""
    margin: float
    """The smallest difference in `score` that this validation set can resolve."""


class Validator:
    def __init__(self, forward: Forward, plan: RunPlan, group: ProcessGroup) -> None:
        """`forward` may give logits in half precision. All that follows it is in float32."""
        dataset = plan.data.dataset
        self._samples, self._group, self._forward = dataset.val, group, forward
        self._names = dict(zip((each.name for each in dataset.val), frame_names(dataset, dataset.val), strict=True))
        lanes = plan.best_by != "foreground_miou" or has_lines(dataset, dataset.val)
        benchmark = lane_benchmark(dataset, dataset.val) if lanes else None
        self._evaluator = Evaluator.of(dataset, dataset.val, lanes=lanes, benchmark=benchmark)
        self._plan, self._ring = plan, PinnedRing(group.gpu)

    def run(self, metadata: Metadata) -> Validation | None:
        """Validate. Returns None if any rank was asked to stop meanwhile."""
        group, evaluator = self._group, self._evaluator
        group.monitor.enter("validating")
        by_set, ious = [evaluator.nothing() for _ in evaluator.dataset.parts], []
        own = range(group.rank, len(self._samples), group.size)
        for index, (sample, counts) in zip(own, self._score(metadata, [self._samples[at] for at in own]), strict=False):
            by_set[sample.set].add(counts)
            ious.append((self._iou(counts.confusion), sample.name, index))
        part = group.monitor.stop_requested, by_set, sorted(ious)[:_WORST_FRAMES]
        stopped, of_ranks, lowest = zip(*group.all_gather(part, "validation counts"), strict=True)
        if any(stopped):
            return None
        by_set = [evaluator.total(parts) for parts in zip(*of_ranks, strict=True)]
        scores = evaluator.result(by_set).scores
        worst = [self._samples[index] for *_, index in sorted(itertools.chain(*lowest))[:_WORST_FRAMES]]
        return Validation(
            evaluator.total(by_set).confusion,
            self._pictures(metadata, worst) if group.is_leader else [],
            scores,
            mean_score(scores, self._plan.best_by),
            standard_error(scores, self._plan.best_by),
        )

    def preview_frames(self, metadata: Metadata) -> list[Frame]:
        """The same few frames every time, spread over each data set's split."""
        sets = [list(each) for _, each in itertools.groupby(self._samples, lambda sample: sample.set)]
        count = max(_PREVIEW_FRAMES // len(sets), 1)
        picked = [each[at] for each in sets for at in sorted({part * len(each) // count for part in range(count)})]
        return self._pictures(metadata, picked[: 2 * _PREVIEW_FRAMES])

    def trial(self, metadata: Metadata) -> float:
        """Score the largest frame. Returns an estimate of the seconds that a whole validation takes."""
        samples = self._samples
        self._group.monitor.enter("trying a validation", slow=True)
        spread = evenly(samples, _FRAMES_MEASURED)
        with advice_on_memory("in the trial validation", "Give a smaller --size, or validate on smaller frames."):
            list(self._score(metadata, [max(spread, key=lambda sample: math.prod(image_size(sample.image)))]))
        started = time.monotonic()
        list(self._score(metadata, samples[:1]))
        estimate = (time.monotonic() - started) * math.ceil(len(samples) / self._group.size)
        return max(self._group.all_gather(estimate, "the end of the trials", slow=True))

    def _score(self, metadata: Metadata, samples: Sequence[Sample]) -> Iterator[Scored]:
        monitor = self._group.monitor
        score = self._score_on_device if self._plan.pipeline == "device" else self._score_on_host
        for own, of_set in _by_set(metadata, itertools.takewhile(lambda _: not monitor.stop_requested, samples)):
            for scored in score(own, of_set):
                monitor.beat()
                yield scored

    def _score_on_host(self, metadata: Metadata, samples: Iterable[Sample]) -> Iterator[Scored]:
        """Score on the CPU, as `lanseg eval` does."""
        return self._map(metadata, samples, lambda frame: (frame.sample, self._evaluator.count(frame)))

    def _map(self, metadata: Metadata, samples: Iterable[Sample], use: Callable[[LabelledFrame], Any]) -> Iterator[Any]:
        return self._evaluator.map(Predictor([PaddleBackend(self._forward, metadata)]), samples, use)

    def _score_on_device(self, metadata: Metadata, samples: Iterable[Sample]) -> Iterator[Scored]:
        """Count pixels on the device. The host reads frames from the cache, and traces lanes if they are scored."""
        evaluator, workers = self._evaluator, self._plan.workers
        dataset, geometry = evaluator.dataset, metadata.geometry
        cache = SampleCache(pack_frame, dataset, geometry, self._plan.config.data.cache, self._group.monitor.warn)

        def load(sample: Sample) -> tuple[Sample, CompactFrame]:
            return sample, unpack_frame(cache.load(sample), geometry.size)

        def count_pixels(sample: Sample, frame: CompactFrame) -> tuple[LabelledFrame, np.ndarray]:
            probabilities, confusion = self._count_on_device(metadata, frame)
            image = np.broadcast_to(np.uint8(0), (*frame.frame[::-1], 3))  # Scores need only its size.
            views = [(geometry, probabilities.numpy()[0])] if evaluator.lanes else []
            prediction = Prediction(image, views, metadata)
            return LabelledFrame(dataset, sample, prediction), confusion.numpy()

        def count_lanes(item: tuple[LabelledFrame, np.ndarray]) -> Scored:
            return item[0].sample, replace(evaluator.count_lanes(item[0]), confusion=item[1])

        with contextlib.closing(ordered_map(load, samples, workers)) as frames:
            counted = itertools.starmap(count_pixels, frames)
            yield from ordered_map(count_lanes, counted, workers if evaluator.lanes else 0, workers)

    @paddle.no_grad()
    def _count_on_device(self, metadata: Metadata, frame: CompactFrame) -> tuple[Tensor, Tensor]:
        """One frame's probabilities and confusion matrix. The batch is 1, so that cuDNN rounds as in `eval`."""
        arrays = frame.image[None], on_device.frame_sampling(metadata.geometry, frame.frame), *frame.truth
        image, sampling, starts, steps = map(self._ring.upload, arrays)
        logits = self._forward(on_device.normalise(image, metadata.normalisation))
        probabilities = F.softmax(logits.astype("float32"), axis=1)
        mask = on_device.source_mask(probabilities, sampling, metadata.geometry, frame.frame)
        return probabilities, on_device.confusion_matrix(starts, steps, mask, len(metadata.classes))

    def _pictures(self, metadata: Metadata, samples: Sequence[Sample]) -> list[Frame]:
        """The frames to draw. They are read at full size, even in the device pipeline."""

        def picture(labelled: LabelledFrame) -> Frame:
            frame = self._evaluator.picture(labelled)
            iou = self._iou(confusion_matrix(frame.truth, frame.predicted, len(metadata.classes)))
            frame = replace(frame, name=self._names[frame.name], score=iou)
            return frame.fitted(_KEPT_SIDE) if max(frame.truth.shape) > _KEPT_SIDE else frame

        self._group.monitor.beat()
        return [frame for own, of_set in _by_set(metadata, samples) for frame in self._map(own, of_set, picture)]

    def _iou(self, confusion: np.ndarray) -> float:
        """A frame's foreground mIoU, or 1 if both the truth and the prediction are empty."""
        is_empty = confusion.sum() == confusion[0, 0]
        return 1.0 if is_empty else PixelScores(confusion, self._evaluator.classes.names).foreground_miou


def standard_error(scores: dict[str, Any], key: str) -> float:
    """The binomial standard error of `mean_score`, over the true lanes. For pixels it is negligible."""
    if key == "foreground_miou":
        return 0.0
    variances = []
    for each in scores.get("by_data", {"": scores}).values():
        # One more hit and one more miss keep it above 0 where a few lanes are all found, or all missed.
        count = each["lane_tp"] + each["lane_fn"]
        fraction = ((each[key] or 0.0) * count + 1) / (count + 2)
        variances.append(fraction * (1 - fraction) / (count + 2))
    return math.sqrt(sum(variances)) / len(variances)


def _by_set(metadata: Metadata, samples: Iterable[Sample]) -> Iterator[tuple[Metadata, Iterator[Sample]]]:
    for index, of_set in itertools.groupby(samples, lambda sample: sample.set):
        yield metadata.model_copy(update={"geometry": metadata.geometry.of_set(index)}), of_set
