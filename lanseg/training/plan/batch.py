"""How many images a step takes, how many steps a run takes, and the learning rate that goes with them.

benchmarks/large_batch.py measures the rules for the defaults.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from lanseg.config.fields import Size
from lanseg.config.schema import LENGTH_KEYS, Config, ModelConfig, OptimizerConfig, Stage
from lanseg.models import catalog
from lanseg.system.errors import LansegError
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.program import MIN_BATCH_FOR_LOCAL_NORM

_REFERENCE_BATCH = 8
"""The global batch that the default length and learning rates were tuned at."""
_DEFAULT_LENGTH = {"gpu": (50, 16_000), "cpu": (10, 3000)}
"""The default epochs, and the fewest samples. A few epochs of twenty frames would be too short to learn from."""
_STEPS_FOR_A_LARGER_BATCH = 500
"""The default batch grows with the GPUs only while the run's samples fill this many steps."""
_ENOUGH_STEPS = 2000
"""A run is never lengthened past this, which is the shortest default run on GPUs at the reference batch."""
_OVERFIT_STEPS = 300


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
        accumulated = f" × {self.accumulation} accumulated" if self.accumulation > 1 else ""
        return f"{self.per_device} per device × {_devices(self.ranks)}{accumulated} = {self.global_batch}"


@dataclass(frozen=True)
class StagePlan:
    size: Size
    batch: BatchPlan
    lr: float
    lr_formula: str


def stages_of(config: Config) -> list[Stage]:
    """The run's stages. `geometry.size` is the last one's size, and the others are scaled in proportion."""
    final = config.geometry.size
    assert final is not None, "a planned config has a size"
    stages = config.stages or [Stage(size=final)]

    def scaled(size: Size) -> Size:
        width, height = (max(round(size[axis] * final[axis] / stages[-1].size[axis]), 16) for axis in (0, 1))
        return width, height

    batch = config.train.batch_size
    return [Stage(size=scaled(stage.size), share=stage.share, batch_size=batch or stage.batch_size) for stage in stages]


def _with_global_batch(config: Config, batch: int) -> Config:
    """Fill in `batch` wherever the config sets none, so that a resume on other devices keeps it."""
    if config.train.batch_size or not config.stages:
        return config.replace(train=config.train.replace(batch_size=config.train.batch_size or batch))
    return config.replace(stages=[stage.replace(batch_size=stage.batch_size or batch) for stage in config.stages])


def plan_stages(config: Config, ranks: int, capacity: Mapping[Size, int]) -> tuple[StagePlan, ...]:
    """The batch and learning rate of each stage. `capacity` has the most images of each size on one device."""
    plans = []
    for stage in stages_of(config):
        assert stage.batch_size, "with_batch_and_length has chosen it"
        batch = plan_batch(stage.batch_size, ranks, capacity[stage.size])
        plans.append(StagePlan(stage.size, batch, *peak_lr(config.optimizer, stage.batch_size)))
    return tuple(plans)


def plan_batch(global_batch: int, ranks: int, capacity: int) -> BatchPlan:
    own = global_batch // ranks
    per_device = max(count for count in range(1, min(capacity, own) + 1) if own % count == 0)
    return BatchPlan(per_device, ranks, own // per_device)


def fixed_batches(config: Config) -> list[int]:
    """The global batches that the user fixed."""
    stages = [stage.batch_size for stage in config.stages if stage.batch_size]
    return [config.train.batch_size] if config.train.batch_size else stages


def refuse_uneven(global_batch: int, ranks: int, *, resumed: bool) -> None:
    own, left_over = divmod(global_batch, ranks)
    if left_over:
        batches = " or ".join(str(count * ranks) for count in (own, own + 1) if count)
        fewer = max(count for count in range(1, ranks) if global_batch % count == 0)
        advice = "A resume keeps its batch, so" if resumed else f"Give --batch-size {batches}, or"
        raise LansegError(
            f"A global batch of {global_batch} cannot be divided among {ranks} devices. {advice} use {_devices(fewer)}."
        )


def _devices(count: int) -> str:
    return f"{count} devices" if count > 1 else "1 device"


# The defaults


def with_batch_and_length(
    config: Config, devices: Devices, capacity: int, epoch_length: int
) -> tuple[Config, dict[str, str]]:
    """Fill in the global batch and the length, where the user gave none. A device takes `capacity` images at once.

    Also returns the reason for a "Batch" or a "Length" that is not the usual one.
    """
    train, reasons = config.train, {}
    epochs = default_epochs(config, devices.on_gpu, epoch_length)
    per_device = capacity
    if not isinstance(train.batch_per_device, int) and not train.steps:
        samples = train.samples or (train.epochs or epochs) * epoch_length
        supported = max(int(samples / _STEPS_FOR_A_LARGER_BATCH / devices.ranks), MIN_BATCH_FOR_LOCAL_NORM)
        per_device = min(capacity, 2 ** int(math.log2(supported)))
    if per_device < capacity and not all(stage.batch_size for stage in stages_of(config)):
        reasons["Batch"] = f"{capacity} per device would fit, but would leave too few steps on this little data"
    config = _with_global_batch(config, per_device * devices.ranks)
    if any(getattr(train, key) for key in LENGTH_KEYS):
        return config, reasons
    if train.overfit:
        return config.replace(train=config.train.replace(steps=_OVERFIT_STEPS)), reasons
    batch = max(stage.batch_size or 1 for stage in stages_of(config))
    if (longer := epochs_for_batch(epochs, epoch_length, batch)) > epochs:
        reasons["Length"] = f"more than the usual {epochs}, because a batch of {batch} means fewer steps per epoch"
    return config.replace(train=config.train.replace(epochs=longer)), reasons


def default_epochs(config: Config, on_gpu: bool, epoch_length: int) -> int:
    """The default length at the reference batch."""
    epochs, fewest_samples = _DEFAULT_LENGTH["gpu" if on_gpu else "cpu"]
    return max(epochs, math.ceil(fewest_samples / epoch_length)) if config.data.path else epochs


def epochs_for_batch(epochs: int, epoch_length: int, batch: int) -> int:
    """The epochs for a larger batch. In a short run, four times the batch needs twice the samples to score the same."""
    matching = min(epochs * math.sqrt(batch / _REFERENCE_BATCH), _ENOUGH_STEPS * batch / epoch_length)
    return max(epochs, math.ceil(matching))


def resolve_optimizer(config: OptimizerConfig, model: ModelConfig) -> OptimizerConfig:
    """Fill in the defaults that depend on the optimizer. A run stores the result, so a resume keeps its own."""
    name = config.name or catalog.find_entry(model.name).recipe["optimizer"]["name"]
    weight_decay = 1e-4 if name == "sgd" else 0.05
    return config.replace(
        name=name,
        lr=config.lr or catalog.default_lr(model, name),
        reference_batch=config.reference_batch or (None if config.lr else _REFERENCE_BATCH),
        weight_decay=weight_decay if config.weight_decay is None else config.weight_decay,
    )


def peak_lr(optimizer: OptimizerConfig, global_batch: int) -> tuple[float, str]:
    """The learning rate and its formula: in proportion to the batch for SGD, and to its square root otherwise."""
    assert optimizer.lr is not None
    if optimizer.reference_batch in (None, global_batch):
        return optimizer.lr, f"{optimizer.lr:.3g}"
    assert optimizer.reference_batch
    ratio, written = global_batch / optimizer.reference_batch, f"({global_batch}/{optimizer.reference_batch})"
    lr = optimizer.lr * (ratio if optimizer.name == "sgd" else math.sqrt(ratio))
    return lr, f"{optimizer.lr:.3g} × {'' if optimizer.name == 'sgd' else '√'}{written} = {lr:.3g}"
