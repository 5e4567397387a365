"""Scoring the EMA on the validation split. The ranks share the images, and none is counted twice."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from lanseg.checkpoint import Metadata, leads_outside
from lanseg.confusion import PixelScores
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.cache import SampleCache
from lanseg.data.loader.compact import CompactFrame, pack_frame, unpack_frame
from lanseg.evaluation.evaluate import score_frames
from lanseg.evaluation.evaluator import Evaluator, Joint, LabelledFrame, Scope
from lanseg.evaluation.metrics.lanes import LaneEvaluator
from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.geometry import size_of
from lanseg.media.images import image_size, read_image
from lanseg.models import scoring
from lanseg.models.inputs import normalise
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


@dataclass(frozen=True)
class Validation:
    confusion: np.ndarray
    worst: list[Frame]
    scores: dict[str, Any]
    """As the log records them."""
    score: float
    """The one that chooses best/."""


class _Totals(NamedTuple):
    confusions: np.ndarray
    lanes: np.ndarray
    """A confusion matrix, and LaneEvaluator's counts, for each data set."""
    worst: list[tuple[float, Scored]]


class Validator:
    def __init__(
        self,
        network: nn.Layer,
        plan: RunPlan,
        group: ProcessGroup,
        autocast: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """The network runs inside `autocast`, and all that follows it in float32."""

        def forward(inputs: Tensor) -> Tensor:
            with autocast():
                return network(inputs)

        self._dataset, self._group, self._by_lanes = plan.data.dataset, group, plan.best_by == "lane_f1"
        self._scorer: HostScorer | DeviceScorer = HostScorer(forward)
        if plan.pipeline == "device":
            self._scorer = DeviceScorer(forward, PinnedRing(group.gpu), plan.workers, plan.cache, group.monitor.warn)

    def run(self, metadata: Metadata) -> Validation | None:
        """None if any rank was asked to stop meanwhile."""
        group = self._group
        group.monitor.enter("validating")
        confusions, lanes, worst = self._score(metadata, self._dataset.val[group.rank :: group.size], self._by_lanes)
        own = [group.monitor.stop_requested, *lanes.ravel(), *confusions.ravel()]
        counts = group.all_reduce_host(own, "validation counts").astype(np.int64)
        stopped, lane_cells, cells = np.split(counts, [1, 1 + lanes.size])
        confusions, lanes = cells.reshape(confusions.shape), lane_cells.reshape(lanes.shape)
        if stopped[0]:
            return None
        gathered = group.all_gather([self._picture(*each) for each in worst], "the worst frames")
        frames = sorted(itertools.chain.from_iterable(gathered), key=lambda frame: (frame.score, frame.name))
        scores = self._scores(metadata, confusions.sum(axis=0), lanes.sum(axis=0))
        if self._dataset.sets:
            sets = zip(self._dataset.sets, confusions, lanes, strict=True)
            scores["by_data"] = {name: self._scores(metadata, *counted) for name, *counted in sets if counted[0].any()}
        score = mean_score(scores, "lane_f1" if self._by_lanes else "foreground_miou")
        return Validation(confusions.sum(axis=0), frames[:_WORST_FRAMES], scores, score)

    def _scores(self, metadata: Metadata, confusion: np.ndarray, lane_counts: np.ndarray) -> dict[str, Any]:
        lanes = LaneEvaluator()
        lanes.counts = lane_counts
        return PixelScores(confusion, metadata.classes.names).as_json() | (
            lanes.result().scores if self._by_lanes else {}
        )

    def preview_frames(self, metadata: Metadata) -> list[Frame]:
        """The same few frames every time, spread over each data set's split."""
        sets = [list(each) for _, each in itertools.groupby(self._dataset.val, lambda sample: sample.set)]
        count = max(_PREVIEW_FRAMES // len(sets), 1)
        picked = [each[at] for each in sets for at in sorted({part * len(each) // count for part in range(count)})]
        del picked[2 * _PREVIEW_FRAMES :]
        return [self._picture(*each) for sample in picked for each in self._score(metadata, [sample]).worst]

    def trial(self, metadata: Metadata) -> float:
        """Score the largest frame. Returns an estimate of the seconds that a whole validation takes."""
        samples = self._dataset.val
        self._group.monitor.enter("trying a validation", slow=True)
        spread = samples[:: len(samples) // _FRAMES_MEASURED + 1]
        with advice_on_memory("in the trial validation", "Give a smaller --size, or validate on smaller frames."):
            self._score(metadata, [max(spread, key=lambda sample: math.prod(image_size(sample.image)))], self._by_lanes)
        started = time.monotonic()
        self._score(metadata, samples[:1], self._by_lanes)
        estimate = (time.monotonic() - started) * math.ceil(len(samples) / self._group.size)
        return max(self._group.all_gather(estimate, "the end of the trials", slow=True))

    def _score(self, metadata: Metadata, samples: Sequence[Sample], lanes: bool = False) -> _Totals:
        monitor, names = self._group.monitor, metadata.classes.names
        sets = len(self._dataset.parts)
        totals = _Totals(np.zeros((sets, len(names), len(names)), np.int64), np.zeros((sets, 3), np.int64), [])
        wanted = itertools.takewhile(lambda _: not monitor.stop_requested, samples)
        for scored in self._each(metadata, wanted, lanes):
            monitor.beat()
            totals.confusions[scored.sample.set] += scored.confusion
            if scored.lanes:
                totals.lanes[scored.sample.set] += scored.lanes.counts
            # An empty road that is predicted empty is right, though it has no IoU.
            is_empty = scored.confusion.sum() == scored.confusion[0, 0]
            totals.worst.append((1.0 if is_empty else PixelScores(scored.confusion, names).foreground_miou, scored))
            totals.worst.sort(key=lambda each: (each[0], each[1].sample.name))
            del totals.worst[_WORST_FRAMES:]
        return totals

    def _each(self, metadata: Metadata, samples: Iterable[Sample], lanes: bool) -> Iterator[Scored]:
        for index, of_set in itertools.groupby(samples, lambda sample: sample.set):
            own = metadata.model_copy(update={"geometry": metadata.geometry.of_set(index)})
            yield from self._scorer(own, self._dataset, of_set, lanes)

    def _picture(self, score: float, scored: Scored) -> Frame:
        """Only the few frames that are drawn are read at full size. They are made small enough to send to rank 0."""
        image = read_image(scored.sample.image, bit_depth=self._dataset.bit_depth)
        truth = self._dataset.read_label(scored.sample, size_of(image))
        mask = scored.mask if isinstance(scored.mask, np.ndarray) else scored.mask.astype("uint8").numpy()
        # Pictures and the report get shared, and a list file may give absolute paths.
        name = Path(scored.sample.name).name if leads_outside(scored.sample.name) else scored.sample.name
        frame = Frame(name, image, truth, mask, score, scored.sample.set)
        return frame.fitted(_KEPT_SIDE) if max(truth.shape) > _KEPT_SIDE else frame


class Scored(NamedTuple):
    sample: Sample
    confusion: np.ndarray
    mask: np.ndarray | Tensor
    """A tensor stays on the device unless the frame is drawn."""
    lanes: LaneEvaluator | None = None


@dataclass(frozen=True)
class HostScorer:
    """As `lanseg eval` does it."""

    forward: Forward

    def __call__(
        self, metadata: Metadata, dataset: Dataset, samples: Iterable[Sample], lanes: bool
    ) -> Generator[Scored, None, None]:
        predictor = Predictor.from_backends([PaddleBackend(self.forward, metadata)])
        kinds: list[Callable[[Scope], Evaluator]] = [PixelEvaluator, LaneEvaluator] if lanes else [PixelEvaluator]
        new = functools.partial(Joint, kinds, Scope(dataset.classes))
        for frame, part in score_frames(predictor, dataset, samples, new):
            confusion = part.member(PixelEvaluator).confusion
            yield Scored(frame.sample, confusion, frame.mask, part.member(LaneEvaluator) if lanes else None)


@dataclass(frozen=True)
class DeviceScorer:
    """The host fetches each frame from the cache, and reads back its counts."""

    forward: Forward
    ring: PinnedRing
    workers: int
    cache: bool
    notify: Callable[[str], None]

    def __call__(
        self, metadata: Metadata, dataset: Dataset, samples: Iterable[Sample], lanes: bool
    ) -> Generator[Scored, None, None]:
        cache = SampleCache(pack_frame, dataset, metadata.geometry, self.cache, self.notify)

        def load(sample: Sample) -> tuple[Sample, CompactFrame]:
            return sample, unpack_frame(cache.load(sample), metadata.geometry.size)

        def counted(frames: Iterable[tuple[Sample, CompactFrame]]) -> Iterator[tuple[Scored, Prediction | None]]:
            for sample, frame in frames:
                probabilities, mask, confusion = self._count(metadata, frame)
                prediction = None
                if lanes:
                    image = functools.partial(read_image, sample.image, bit_depth=dataset.bit_depth)
                    views = [(metadata.geometry, probabilities.numpy()[0])]
                    prediction = Prediction.from_scores(image, views, metadata, frame=frame.frame)
                yield Scored(sample, confusion.numpy(), mask), prediction

        def trace(item: tuple[Scored, Prediction | None]) -> Scored:
            scored, prediction = item
            if prediction is None:
                return scored
            evaluator = LaneEvaluator()
            evaluator.add(LabelledFrame(dataset, scored.sample, prediction))
            return scored._replace(lanes=evaluator)

        with contextlib.closing(ordered_map(load, samples, self.workers)) as frames:
            yield from ordered_map(trace, counted(frames), self.workers if lanes else 0, self.workers)

    @paddle.no_grad()
    def _count(self, metadata: Metadata, frame: CompactFrame) -> tuple[Tensor, Tensor, Tensor]:
        """One frame a batch, as `lanseg eval` takes them: cuDNN's rounding follows the batch's shape."""
        arrays = frame.image[None], scoring.frame_sampling(metadata.geometry, frame.frame), *frame.truth
        image, sampling, starts, steps = map(self.ring.upload, arrays)
        probabilities = F.softmax(self.forward(normalise(image, metadata.normalisation)).astype("float32"), axis=1)
        mask = scoring.source_mask(probabilities, sampling, metadata.geometry, frame.frame)
        return probabilities, mask, scoring.confusion_matrix(starts, steps, mask, len(metadata.classes))
