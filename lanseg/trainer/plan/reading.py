"""Where samples are augmented, and how many threads read them."""

from __future__ import annotations

from typing import Literal

from lanseg.config.data import DataConfig
from lanseg.trainer.plan.devices import Devices

# Past these, threads queue for the GIL and slow the one that trains. docs/pipeline.md has the figures.
_MOST_WORKERS = {"host": 8, "device": 12}


def choose_pipeline(config: DataConfig, devices: Devices) -> Literal["host", "device"]:
    if config.pipeline == "auto":
        return "device" if devices.on_gpu else "host"
    return config.pipeline


def choose_workers(config: DataConfig, devices: Devices) -> int:
    return default_workers(devices, choose_pipeline(config, devices)) if config.workers is None else config.workers


def default_workers(devices: Devices, pipeline: str) -> int:
    if devices.on_gpu:
        return min(devices.cores_per_rank, _MOST_WORKERS[pipeline])
    # On the CPU, a reader with no core to spare only makes its rank late for the others.
    return min(devices.cores_per_rank - 1, 2)
