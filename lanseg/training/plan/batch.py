"""The stages of a run, and how each one's global batch is split over ranks and accumulation steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanseg.config.fields import Size
from lanseg.config.schema import Config, Stage
from lanseg.system.errors import LansegError
from lanseg.training.plan.recipe import peak_lr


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
            f"{self.per_device} per device × {_devices(self.ranks)} × {self.accumulation} accumulated "
            f"= {self.global_batch}"
        )


@dataclass(frozen=True)
class StagePlan:
    size: Size
    batch: BatchPlan
    lr: float
    lr_arithmetic: str


def stages_of(config: Config) -> list[Stage]:
    """`geometry.size` is the last stage's, and the others keep in proportion. A card has that of its own stage."""
    final = config.geometry.size
    assert final is not None, "a planned config has a size"
    stages = config.stages or [Stage(size=final)]

    def scaled(size: Size) -> Size:
        width, height = (max(round(size[axis] * final[axis] / stages[-1].size[axis]), 16) for axis in (0, 1))
        return width, height

    batch = config.train.batch_size
    return [Stage(size=scaled(stage.size), share=stage.share, batch_size=batch or stage.batch_size) for stage in stages]


def with_global_batch(config: Config, batch: int) -> Config:
    """Fill in `batch` wherever the config states none, so that a resume on other devices keeps it."""
    if config.train.batch_size or not config.stages:
        return config.replace(train=config.train.replace(batch_size=config.train.batch_size or batch))
    return config.replace(stages=[stage.replace(batch_size=stage.batch_size or batch) for stage in config.stages])


def plan_stages(
    config: Config, ranks: int, capacity: Callable[[Size], int], *, resumed: bool = False
) -> tuple[StagePlan, ...]:
    """`capacity` gives the most images of a size that one device takes at once."""
    plans = []
    for stage in stages_of(config):
        batch = plan_batch(stage.batch_size or ranks, ranks, capacity(stage.size), resumed=resumed)
        plans.append(StagePlan(stage.size, batch, *peak_lr(config.optimizer, batch.global_batch)))
    return tuple(plans)


def plan_batch(global_batch: int, ranks: int, capacity: int, *, resumed: bool = False) -> BatchPlan:
    share, left_over = divmod(global_batch, ranks)
    if left_over:
        batches = " or ".join(str(count * ranks) for count in (share, share + 1) if count)
        fewer = max(count for count in range(1, ranks) if global_batch % count == 0)
        advice = "A resume keeps its batch, so" if resumed else f"Give --batch-size {batches}, or"
        raise LansegError(
            f"A global batch of {global_batch} cannot be divided among {ranks} devices. {advice} use {_devices(fewer)}."
        )
    per_device = max(count for count in range(1, min(capacity, share) + 1) if share % count == 0)
    return BatchPlan(per_device, ranks, share // per_device)


def _devices(count: int) -> str:
    return f"{count} devices" if count > 1 else "1 device"
