"""The stages of a run, each with its batch and learning rate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from lanseg.config.fields import Size
from lanseg.config.schema import Config, LossTerm, ModelConfig, OptimizerConfig, Stage
from lanseg.models import catalog
from lanseg.system.errors import LansegError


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


_REFERENCE_BATCH = 8
_SGD_LR = 0.02
_MUON_GAIN = 4
"""Its updates are orthogonal, and stay stable at this many times AdamW's rate."""


@dataclass(frozen=True)
class OptimizerPlan:
    name: str
    momentum: float
    beta2: float
    encoder_lr_scale: float
    head_lr_scale: float
    muon_rows: int
    """0 keeps each kernel whole."""
    weight_decay: float
    clip_norm: float
    ema: float

    @classmethod
    def of(cls, settled: OptimizerConfig) -> OptimizerPlan:
        values = {field.name: getattr(settled, field.name) for field in fields(cls)}
        values["muon_rows"] = settled.muon_rows or 0
        return cls(**values)


def settle_optimizer(config: OptimizerConfig, model: ModelConfig) -> OptimizerConfig:
    """Fill in what was left open. A run stores the result, so a resume keeps its own recipe."""
    # Tuned values belong together, so naming an optimizer sets them all aside. So does a rate, which has always been
    # that of the network's plain optimizer.
    named = config.name or (catalog.find_entry(model.name).optimizer if config.lr else None)
    recipe = {"name": named} if named else catalog.default_recipe(model)
    name = recipe["name"]
    lr = _SGD_LR if name == "sgd" else catalog.default_lr(model) * (_MUON_GAIN if name == "muon" else 1)
    weight_decay = 1e-4 if name == "sgd" else 0.05
    left_open = {key: value for key, value in recipe.items() if key not in config.model_fields_set}
    return config.replace(**left_open).replace(
        name=name,
        lr=config.lr or recipe.get("lr", lr),
        reference_batch=config.reference_batch or (None if config.lr else _REFERENCE_BATCH),
        weight_decay=weight_decay if config.weight_decay is None else config.weight_decay,
    )


def settle_loss(config: Config, model: ModelConfig) -> list[LossTerm]:
    """The recipe's loss goes with its optimizer, so whatever sets that aside, or any key of `loss`, does this too."""
    is_own = "loss" in config.model_fields_set or config.optimizer.name or config.optimizer.lr
    return config.loss if is_own else list(catalog.recipe_loss(model)) or config.loss


def peak_lr(settled: OptimizerConfig, global_batch: int) -> tuple[float, str]:
    """The rate and its arithmetic: in proportion to the batch for SGD, and to its square root otherwise."""
    assert settled.lr is not None
    if settled.reference_batch is None:
        return settled.lr, f"{settled.lr:.3g} as given"
    ratio, written = global_batch / settled.reference_batch, f"({global_batch}/{settled.reference_batch})"
    lr = settled.lr * (ratio if settled.name == "sgd" else math.sqrt(ratio))
    return lr, f"{settled.lr:.3g} × {'' if settled.name == 'sgd' else '√'}{written} = {lr:.3g}"
