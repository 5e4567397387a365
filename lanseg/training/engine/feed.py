"""From the reader to the device: one rank's micro-batches, their upload, and the time spent waiting for them."""

from __future__ import annotations

import ctypes
import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
import paddle
from numpy.typing import DTypeLike
from paddle import Tensor

from lanseg.checkpoint import Metadata, Normalisation
from lanseg.config.fields import Size
from lanseg.data.dataset import Sample
from lanseg.data.loader.batches import Batch, Stream
from lanseg.data.loader.compact import CompactBatch
from lanseg.models.on_device import augment, normalise
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.batch import StagePlan
from lanseg.training.plan.data import Data
from lanseg.training.plan.devices import default_workers
from lanseg.training.plan.run_plan import RunPlan

_UNLABELLED_SEEDS = 2**31
"""The seed offset of the unlabelled stream. It is above every user's seed, so the streams are independent."""


@dataclass(frozen=True)
class MicroBatch:
    """A micro-batch on the device. It stays uint8 until it is used, since with accumulation several wait at once."""

    images: Tensor
    labels: Tensor
    normalisation: Normalisation

    def inputs(self) -> Tensor:
        """Normalised, N×3×H×W."""
        return normalise(self.images, self.normalisation)

    def target(self) -> Tensor:
        """N×C×H×W: the fraction of each pixel that each class covers."""
        return self.labels.astype("float32").scale_(1 / 255)


def upload(
    batch: Batch | CompactBatch, metadata: Metadata, group: ProcessGroup, ring: PinnedRing | None = None
) -> MicroBatch:
    """Queue the copies, and for a compact batch its augmentation. The host waits for none of it."""
    tensors = list(map((ring or PinnedRing(group.gpu)).upload, batch))
    images, labels = (
        augment(CompactBatch(*tensors), len(metadata.classes)) if isinstance(batch, CompactBatch) else tensors
    )
    return MicroBatch(images, labels, metadata.normalisation)


def blank_batch(metadata: Metadata, size: Size, count: int) -> Batch:
    """A batch of noise, for dry runs that must not advance the sample stream."""
    images = np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], 3), np.uint8)
    labels = np.zeros((count, len(metadata.classes), size[1], size[0]), np.uint8)
    labels[:, 0, : size[1] // 2] = labels[:, 1, size[1] // 2 :] = 255
    return Batch(images, labels)


class Feed:
    """One rank's micro-batches for a stage, read ahead from stream position `first`. Close it to stop its threads."""

    def __init__(
        self, plan: RunPlan, stage: StagePlan, first: int, group: ProcessGroup, *, unlabelled: Data | None = None
    ) -> None:
        self._metadata, self._group, self._batch = plan.metadata, group, stage.batch
        self._ring, self._timer, self._notice = PinnedRing(group.gpu), WaitTimer(group.gpu), WaitNotice(plan)
        config, batch, geometry, seed = plan.config, stage.batch, plan.metadata.geometry, plan.config.train.seed
        dataset, sampler = plan.data.dataset, plan.sampler
        if unlabelled:
            geometry, seed = geometry.of_camera(unlabelled.set_stats[0].frame), seed + _UNLABELLED_SEEDS
            dataset, sampler = unlabelled.dataset, unlabelled.sampler(0.0, seed)
        # A later stage has a size of its own, for which the cache is filled again.
        self._left_of_first_pass = sampler.pass_length - (first if stage == plan.stages[0] else 0)

        def sample_at(position: int) -> Sample:
            self._timer.look()  # The reader asks for one more sample as each one is done.
            return dataset.train[sampler[position]]

        stream = Stream(
            dataset,
            sample_at,
            geometry.resized(stage.size),
            config.augment,
            seed,
            workers=plan.workers,
            ahead=max(2 * batch.per_device * batch.accumulation, 2 * plan.workers),
            cache=config.data.cache,
            notify=group.monitor.warn,
            allocate=self._ring.allocate,
        )
        read = stream.compact_batches if plan.pipeline == "device" else stream.batches
        starts = itertools.count(first, batch.global_batch)
        positions = (each for start in starts for each in batch.positions(start, group.rank))
        self._batches: Generator[Batch | CompactBatch, None, None] = read(positions)

    def take(self) -> list[MicroBatch]:
        """This rank's part of the next step."""
        batches = []
        for _ in range(self._batch.accumulation):
            self._group.monitor.enter("reading data")
            self._timer.start()
            batch = next(self._batches)
            self._timer.look()
            batches.append(upload(batch, self._metadata, self._group, self._ring))
        self._left_of_first_pass -= self._batch.global_batch
        return batches

    def lap(self, seconds: float) -> float:
        """The longest time that any rank waited for data, in the `seconds` since the last call. All ranks call it."""
        group = self._group
        own = [self._timer.lap() if rank == group.rank else 0 for rank in range(group.size)]
        waited = min(float(group.all_reduce_host(own, "the wait for data").max()), seconds)
        if notice := self._notice.add(waited, seconds, is_first_pass=self._left_of_first_pass > 0):
            group.warn(notice)
        return waited

    def close(self) -> None:
        self._batches.close()


# Uploading

_Kind = tuple[np.dtype, int]


def mark_queue(gpu: int | None) -> Callable[[], bool]:
    """Return a function that polls, without blocking, whether the device has finished all that is queued now."""
    if gpu is None:
        return lambda: True
    event = paddle.device.Event()
    event.record()
    return event.query


class PinnedRing:
    """Uploads from a ring of pinned buffers, which the reader fills in place. For one thread.

    A copy from pinned memory is queued behind the device's work, and the host goes on. So a buffer must not be written
    again until its copy is done. The ring never waits for that, but grows. CPU ranks use it too, in ordinary memory.
    """

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._lent: dict[int, tuple[_Kind, Tensor]] = {}
        self._sent: dict[_Kind, deque[tuple[Tensor, Callable[[], bool]]]] = defaultdict(deque)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        """A pinned array, which `upload` sends with no copy on the host. The caller owns it until then."""
        count = math.prod(shape)
        # In powers of two, so that labels of any length share a few buffers.
        kind = np.dtype(dtype), 1 << (count - 1).bit_length()
        if (sent := self._sent[kind]) and sent[0][1]():
            buffer = sent.popleft()[0]
        else:
            place = paddle.CPUPlace() if self._gpu is None else paddle.CUDAPinnedPlace()
            buffer = paddle.to_tensor(np.zeros(kind[1], dtype), place=place)
        self._lent[buffer.data_ptr()] = kind, buffer
        memory = (ctypes.c_byte * (count * kind[0].itemsize)).from_address(buffer.data_ptr())
        # A reader's thread may still be writing when the ring is dropped, so the array keeps its memory alive.
        memory.owner = buffer  # type: ignore[attr-defined]
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def upload(self, array: np.ndarray) -> Tensor:
        if not array.size:
            return paddle.to_tensor(array, place=paddle.CPUPlace())
        if array.ctypes.data not in self._lent:
            array, source = self.allocate(array.shape, array.dtype), array
            array[...] = source
        kind, buffer = self._lent.pop(array.ctypes.data)
        # `Tensor._slice` and an ordinary slice would both move it to the device, and wait for that.
        used = paddle.base.core.eager.Tensor(buffer.get_tensor()._slice(0, array.size), buffer.place)
        copy = used.clone() if self._gpu is None else used.cuda(self._gpu, blocking=False)
        self._sent[kind].append((buffer, mark_queue(self._gpu)))
        return copy.reshape(list(array.shape))


# Waiting for data

_TOO_LONG = 0.1
# Long enough that a slow start, or one slow read, causes no warning.
_JUDGED_SECONDS = 30.0


class WaitTimer:
    """Times the waits for the reader. A wait counts only once the device has run out of work."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._seconds = 0.0

    def start(self) -> None:
        self._is_idle, self._looked_at = mark_queue(self._gpu), time.monotonic()

    def look(self) -> None:
        """Add the time since the last call, if the device is idle. Call it for each sample, and when the wait ends."""
        now = time.monotonic()
        if self._is_idle():
            self._seconds += now - self._looked_at
        self._looked_at = now

    def lap(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class WaitNotice:
    """Warns of slow reading, at most once for the first pass, which fills the cache, and once for the rest."""

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._waited = self._seconds = 0.0
        self._filling = False
        self._told: set[bool] = set()

    def add(self, waited: float, seconds: float, is_first_pass: bool) -> str | None:
        filling = is_first_pass and self._plan.config.data.cache
        if filling != self._filling:
            self._waited, self._seconds, self._filling = 0.0, 0.0, filling
        self._waited, self._seconds = self._waited + waited, self._seconds + seconds
        if self._seconds < _JUDGED_SECONDS:
            return None
        fraction, self._waited, self._seconds = self._waited / self._seconds, 0.0, 0.0
        if fraction <= _TOO_LONG or filling in self._told:
            return None
        self._told.add(filling)
        return f"Training waits for data {fraction:.0%} of the time. {_advice(self._plan, filling)}"


def _advice(plan: RunPlan, filling: bool) -> str:
    changes, devices, cache, best_workers = [], plan.devices, plan.config.data.cache, default_workers(plan.devices)
    if not cache:
        changes.append("data.cache=true")
    if devices.on_gpu and plan.pipeline == "host":
        changes.append("data.pipeline=device")
    # Extra threads help to decode whole files. When reading from the cache, they only wait for the GIL.
    too_many = plan.workers > best_workers and devices.on_gpu and cache and not filling
    if too_many or plan.workers < best_workers:
        changes.append(f"data.workers={best_workers}")
    first = "This first pass fills the cache, so later ones should be faster. " if filling else ""
    if changes:
        return f"{first}To wait less, stop and resume with {' '.join(f'--set {change}' for change in changes)}."
    disk = "keep the data on a local SSD" if filling else "set LANSEG_CACHE to a folder on a local SSD"
    each = "GPU" if devices.on_gpu else "rank"
    return f"{first}To wait less, give each {each} more CPU cores than its {devices.cores_per_rank}, or {disk}."
