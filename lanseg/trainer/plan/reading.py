"""Where samples are augmented, and how many threads read them."""

from __future__ import annotations

from typing import Literal

from lanseg.config.data import DataConfig
from lanseg.trainer.plan.devices import Devices


def choose_pipeline(config: DataConfig, devices: Devices) -> Literal["host", "device"]:
    if config.pipeline == "auto":
        return "device" if devices.on_gpu else "host"
    return config.pipeline


def choose_workers(config: DataConfig, devices: Devices) -> int:
    if config.workers is not None:
        return config.workers
    # On the CPU, a reader with no core to spare only makes its rank late for the others.
    return min(devices.cores_per_rank, 12) if devices.on_gpu else min(devices.cores_per_rank - 1, 2)
