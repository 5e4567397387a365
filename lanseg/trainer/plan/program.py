"""How the network runs on these devices, and how many images one of them takes by default."""

from __future__ import annotations

from dataclasses import dataclass

from lanseg.config.fields import Size
from lanseg.config.schema import Config
from lanseg.trainer.plan.devices import Devices

_GPU_BATCH_PIXELS = 4 * 1536 * 512
_MOST_ON_A_CPU_RANK = 8


@dataclass(frozen=True)
class ProgramPlan:
    compile: bool
    mixed_precision: bool
    sync_norm: bool
    compile_over_sync: bool
    """Which of the two to keep where both cannot be had."""


def choose_program(config: Config, devices: Devices) -> ProgramPlan:
    train = config.train
    return ProgramPlan(
        compile=devices.on_gpu if train.compile is None else train.compile,
        mixed_precision=devices.on_gpu and train.amp,
        sync_norm=config.model.norm == "batch",
        compile_over_sync=bool(train.compile),
    )


def device_capacity(size: Size, config: Config, devices: Devices) -> int:
    """The most images that a device takes at once when the user has not said."""
    return min(max(_GPU_BATCH_PIXELS // (size[0] * size[1]), 2), 16) if devices.on_gpu else _MOST_ON_A_CPU_RANK


def default_global_batch(size: Size, config: Config, devices: Devices) -> int:
    # A CPU gains little from a large batch, and learns sooner from many small steps.
    return devices.ranks * device_capacity(size, config, devices) if devices.on_gpu else max(4, 2 * devices.ranks)
