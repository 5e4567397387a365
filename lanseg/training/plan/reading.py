"""Where samples are augmented, and how many threads read them."""

from __future__ import annotations

from typing import Literal

from lanseg.config.data import DataConfig
from lanseg.training.plan.devices import Devices

# A cached sample holds the GIL for about a sixth of its time, so more threads only queue for it and slow the trainer.
_MOST_WORKERS = 8


def choose_pipeline(config: DataConfig, devices: Devices) -> Literal["host", "device"]:
    if config.pipeline == "auto":
        return "device" if devices.on_gpu else "host"
    return config.pipeline


def choose_workers(config: DataConfig, devices: Devices) -> int:
    return default_workers(devices) if config.workers is None else config.workers


def default_workers(devices: Devices) -> int:
    if devices.on_gpu:
        return min(devices.cores_per_rank, _MOST_WORKERS)
    # On the CPU, a reader with no core to spare only makes its rank late for the others.
    return min(devices.cores_per_rank - 1, 2)
