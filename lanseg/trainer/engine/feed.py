"""From the reader to the device: one rank's micro-batches, step after step."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import Tensor

from lanseg.checkpoint import ModelCard, Normalisation
from lanseg.config.fields import Size
from lanseg.model.inputs import normalise
from lanseg.reader.loader.batches import Batch, Stream
from lanseg.trainer.engine.process_group import ProcessGroup
from lanseg.trainer.plan.batch import StagePlan
from lanseg.trainer.plan.run_plan import RunPlan


@dataclass(frozen=True)
class MicroBatch:
    """On the device, as bytes until the step asks: with accumulation, several wait there at once."""

    images: Tensor
    labels: Tensor
    normalisation: Normalisation

    def inputs(self) -> Tensor:
        """Normalised, N×3×H×W."""
        return normalise(self.images, self.normalisation)

    def target(self) -> Tensor:
        """N×C×H×W: the share of each pixel that each class covers."""
        return self.labels.astype("float32").scale_(1 / 255)


def upload(batch: Batch, card: ModelCard, group: ProcessGroup) -> MicroBatch:
    def queue(array: np.ndarray) -> Tensor:
        if group.gpu is None:
            return paddle.to_tensor(array)
        # From pinned memory, the copy does not wait for the work that is queued before it.
        return paddle.to_tensor(array, place=paddle.CUDAPinnedPlace()).cuda(group.gpu, blocking=False)

    return MicroBatch(queue(batch.images), queue(batch.labels), card.normalisation)


def blank_batch(card: ModelCard, size: Size, count: int) -> Batch:
    """Noise on a background, for dry runs that must not touch the stream."""
    images = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    labels = np.zeros((count, len(card.classes), size[1], size[0]), np.uint8)
    labels[:, 0, : size[1] // 2] = labels[:, 1, size[1] // 2 :] = 255
    return Batch(images, labels)


class Feed:
    """Reads ahead through a stage, from stream position `first` on. Close it to stop its threads."""

    def __init__(self, plan: RunPlan, stage: StagePlan, first: int, group: ProcessGroup) -> None:
        self._card, self._group, self._accumulation = plan.card, group, stage.batch.accumulation
        self.waited = 0.0
        """Seconds spent waiting for the reader, since the trainer last set it to 0."""
        dataset, sampler, batch = plan.data.dataset, plan.sampler(), stage.batch
        geometry = plan.card.geometry.resized(stage.size)
        stream = Stream(dataset, lambda position: dataset.train[sampler[position]], geometry, plan.augment, plan.seed)
        self._batches = stream.batches(
            (
                each
                for start in itertools.count(first, batch.global_batch)
                for each in batch.positions(start, group.rank)
            ),
            workers=plan.workers,
            ahead=max(2 * batch.per_device * batch.accumulation, 2 * plan.workers),
            cache=plan.cache,
            notify=group.monitor.warn,
        )

    def take(self) -> list[MicroBatch]:
        """This rank's share of the next step."""
        started, batches = time.monotonic(), []
        for _ in range(self._accumulation):
            self._group.monitor.enter("reading data")
            batches.append(next(self._batches))
        self.waited += time.monotonic() - started
        return [upload(batch, self._card, self._group) for batch in batches]

    def close(self) -> None:
        self._batches.close()
