"""Each pipeline's way from validation samples to their confusion matrices in the source frame."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.checkpoint import ModelCard
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.cache import SampleCache
from lanseg.data.loader.compact import CompactFrame, pack_frame, unpack_frame
from lanseg.evaluation.evaluate import score_frames
from lanseg.evaluation.evaluator import Evaluator, Joint, LabelledFrame, Scope
from lanseg.evaluation.metrics.lanes import LaneEvaluator
from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.media.images import read_image
from lanseg.models import scoring
from lanseg.models.inputs import normalise
from lanseg.predict.backends import PaddleBackend
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.system.pool import ordered_map
from lanseg.training.engine.pinned import PinnedRing
from lanseg.training.engine.reference import Forward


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
        self, card: ModelCard, dataset: Dataset, samples: Iterable[Sample], lanes: bool
    ) -> Generator[Scored, None, None]:
        predictor = Predictor.from_backends([PaddleBackend(self.forward, card)])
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
        self, card: ModelCard, dataset: Dataset, samples: Iterable[Sample], lanes: bool
    ) -> Generator[Scored, None, None]:
        cache = SampleCache(pack_frame, dataset, card.geometry, self.cache, self.notify)

        def load(sample: Sample) -> tuple[Sample, CompactFrame]:
            return sample, unpack_frame(cache.load(sample), card.geometry.size)

        def counted(frames: Iterable[tuple[Sample, CompactFrame]]) -> Iterator[tuple[Scored, Prediction | None]]:
            for sample, frame in frames:
                probabilities, mask, confusion = self._count(card, frame)
                prediction = None
                if lanes:
                    image = functools.partial(read_image, sample.image, bit_depth=dataset.bit_depth)
                    views = [(card.geometry, probabilities.numpy()[0])]
                    prediction = Prediction.from_scores(image, views, card, frame=frame.frame)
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
    def _count(self, card: ModelCard, frame: CompactFrame) -> tuple[Tensor, Tensor, Tensor]:
        """One frame a batch, as `lanseg eval` takes them: cuDNN's rounding follows the batch's shape."""
        arrays = frame.image[None], scoring.frame_sampling(card.geometry, frame.frame), *frame.truth
        image, sampling, starts, steps = map(self.ring.upload, arrays)
        probabilities = F.softmax(self.forward(normalise(image, card.normalisation)).astype("float32"), axis=1)
        mask = scoring.source_mask(probabilities, sampling, card.geometry, frame.frame)
        return probabilities, mask, scoring.confusion_matrix(starts, steps, mask, len(card.classes))
