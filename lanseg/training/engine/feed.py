"""From the reader to the device: one rank's micro-batches, step after step."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from paddle import Tensor

from lanseg.checkpoint import ModelCard, Normalisation
from lanseg.config.fields import Size
from lanseg.data.dataset import Sample
from lanseg.data.loader.batches import Batch, Stream
from lanseg.data.loader.compact import CompactBatch
from lanseg.models.augment import augment
from lanseg.models.inputs import normalise
from lanseg.training.engine.data_wait import Reading, WaitNotice, WaitTimer
from lanseg.training.engine.pinned import PinnedRing
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.batch import StagePlan
from lanseg.training.plan.reading import default_workers
from lanseg.training.plan.run_plan import RunPlan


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


def upload(
    batch: Batch | CompactBatch, card: ModelCard, group: ProcessGroup, ring: PinnedRing | None = None
) -> MicroBatch:
    """Queue the copies, and for a compact batch its augmentation. The host waits for none of it."""
    tensors = list(map((ring or PinnedRing(group.gpu)).upload, batch))
    images, labels = augment(CompactBatch(*tensors), len(card.classes)) if isinstance(batch, CompactBatch) else tensors
    return MicroBatch(images, labels, card.normalisation)


def blank_batch(card: ModelCard, size: Size, count: int) -> Batch:
    """Noise on a background, for dry runs that must not touch the stream."""
    images = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    labels = np.zeros((count, len(card.classes), size[1], size[0]), np.uint8)
    labels[:, 0, : size[1] // 2] = labels[:, 1, size[1] // 2 :] = 255
    return Batch(images, labels)


class Feed:
    """Reads ahead through a stage, from stream position `first` on. Close it to stop its threads."""

    def __init__(self, plan: RunPlan, stage: StagePlan, first: int, group: ProcessGroup) -> None:
        self._card, self._group, self._batch = plan.card, group, stage.batch
        self._ring, self._timer = PinnedRing(group.gpu), WaitTimer(group.gpu)
        dataset, sampler, batch, devices = plan.data.dataset, plan.sampler(), stage.batch, plan.devices
        best_workers = default_workers(devices)
        self._notice = WaitNotice(
            Reading(devices.on_gpu, plan.pipeline, plan.cache, plan.workers, best_workers, devices.cores_per_rank)
        )
        # A later stage has a size of its own, for which the cache is filled again.
        self._left_of_first_pass = sampler.pass_length - (first if stage == plan.stages[0] else 0)

        def sample_at(position: int) -> Sample:
            self._timer.look()  # The reader asks for one more sample as each one is done.
            return dataset.train[sampler[position]]

        stream = Stream(dataset, sample_at, plan.card.geometry.resized(stage.size), plan.augment, plan.seed)
        read = stream.compact_batches if plan.pipeline == "device" else stream.batches
        starts = itertools.count(first, batch.global_batch)
        self._batches: Generator[Batch | CompactBatch, None, None] = read(
            (each for start in starts for each in batch.positions(start, group.rank)),
            workers=plan.workers,
            ahead=max(2 * batch.per_device * batch.accumulation, 2 * plan.workers),
            cache=plan.cache,
            notify=group.monitor.warn,
            allocate=self._ring.allocate,
        )

    def take(self) -> list[MicroBatch]:
        """This rank's share of the next step."""
        batches = []
        for _ in range(self._batch.accumulation):
            self._group.monitor.enter("reading data")
            self._timer.start()
            batch = next(self._batches)
            self._timer.look()
            batches.append(upload(batch, self._card, self._group, self._ring))
        self._left_of_first_pass -= self._batch.global_batch
        return batches

    def lap(self, seconds: float) -> float:
        """Of the `seconds` since the last lap, how many the worst-fed rank waited for data. All ranks call it."""
        group = self._group
        own = [self._timer.lap() if rank == group.rank else 0 for rank in range(group.size)]
        waited = min(float(group.all_reduce_host(own, "the wait for data").max()), seconds)
        if notice := self._notice.add(waited, seconds, is_first_pass=self._left_of_first_pass > 0):
            group.warn(notice)
        return waited

    def close(self) -> None:
        self._batches.close()
