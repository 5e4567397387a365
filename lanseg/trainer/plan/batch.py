"""How a global batch is split over ranks and accumulation steps, and the learning rate that goes with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from lanseg.config.fields import Size
from lanseg.config.optimizer import OptimizerConfig
from lanseg.config.schema import Config
from lanseg.system.errors import LansegError
from lanseg.trainer.plan.schedule import stages_of

_GPU_BATCH_PIXELS = 4 * 1536 * 512
_MOST_ON_A_CPU_RANK = 8


@dataclass(frozen=True)
class BatchPlan:
    per_device: int
    ranks: int
    accumulation: int

    @property
    def global_batch(self) -> int:
        return self.per_device * self.ranks * self.accumulation

    def positions(self, first: int, rank: int) -> list[range]:
        """The stream positions of one rank's micro-batches, for the step that starts at position `first`."""
        starts = (first + (turn * self.ranks + rank) * self.per_device for turn in range(self.accumulation))
        return [range(start, start + self.per_device) for start in starts]

    def __str__(self) -> str:
        return (
            f"{self.per_device} per device × {self.ranks} device{'s' * (self.ranks > 1)} "
            f"× {self.accumulation} accumulated = {self.global_batch}"
        )


@dataclass(frozen=True)
class StagePlan:
    size: Size
    batch: BatchPlan
    rate: float
    rate_arithmetic: str


def plan_stages(config: Config, ranks: int, capacity: Callable[[Size], int]) -> list[StagePlan]:
    """`capacity` gives the most images of a size that one device takes at once."""
    plans = []
    for stage in stages_of(config):
        assert stage.batch_size is not None, "a prepared config has a batch"
        batch = plan_batch(stage.batch_size, ranks, capacity(stage.size))
        plans.append(StagePlan(stage.size, batch, *peak_rate(config.optimizer, stage.batch_size)))
    return plans


def device_capacity(size: Size, on_gpu: bool) -> int:
    """The most images that a device takes at once when the user has not said."""
    return min(max(_GPU_BATCH_PIXELS // (size[0] * size[1]), 2), 16) if on_gpu else _MOST_ON_A_CPU_RANK


def default_global_batch(size: Size, ranks: int, on_gpu: bool) -> int:
    # A CPU gains little from a large batch, and learns sooner from many small steps.
    return ranks * device_capacity(size, on_gpu) if on_gpu else max(4, 2 * ranks)


def plan_batch(global_batch: int, ranks: int, capacity: int, *, resumed: bool = False) -> BatchPlan:
    share, left_over = divmod(global_batch, ranks)
    if left_over:
        batches = " or ".join(str(count * ranks) for count in (share, share + 1) if count)
        fewer = max(count for count in range(1, ranks) if global_batch % count == 0)
        advice = "A resume keeps its batch, so" if resumed else f"Give --batch-size {batches}, or"
        raise LansegError(
            f"A global batch of {global_batch} cannot be divided among {ranks} devices. "
            f"{advice} use {fewer} device{'s' * (fewer > 1)}."
        )
    per_device = max(count for count in range(1, min(capacity, share) + 1) if share % count == 0)
    return BatchPlan(per_device, ranks, share // per_device)


def peak_rate(config: OptimizerConfig, global_batch: int) -> tuple[float, str]:
    """The rate and its arithmetic: in proportion to the batch for SGD, and to its square root otherwise."""
    assert config.lr is not None, "a prepared config has a rate"
    if config.reference_batch is None:
        return config.lr, f"{config.lr:.3g} as given"
    ratio, written = global_batch / config.reference_batch, f"({global_batch}/{config.reference_batch})"
    rate = config.lr * (ratio if config.name == "sgd" else math.sqrt(ratio))
    return rate, f"{config.lr:.3g} × {'' if config.name == 'sgd' else '√'}{written} = {rate:.3g}"
