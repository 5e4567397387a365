"""From `--devices` to the ranks that this process starts, and how each of them reads data."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanseg.system import hardware
from lanseg.system.builds import CPU_BUILD, Gpu
from lanseg.system.errors import LansegError
from lanseg.system.pool import usable_cores
from lanseg.system.runtime import require_paddle

_MAX_CPU_RANKS = 64
# On the CPU, more ranks are faster than more threads, until batch norm is left with a single image.
_MOST_AUTOMATIC_CPU_RANKS = 4
_FEWEST_IMAGES_PER_RANK = 2


@dataclass(frozen=True)
class Devices:
    ranks: int
    """The number of ranks in the whole job, on all machines."""
    gpus: tuple[int, ...] = ()
    """The CUDA device of each rank that this process starts. Empty on the CPU."""
    launched_rank: int | None = None
    """Set under `paddle.distributed.launch`, which runs the command once for each rank."""
    threads: int | None = None
    """The threads of each CPU rank. By default the ranks divide the cores."""
    specs: tuple[Gpu, ...] = ()
    """The name, memory and capability of each of `gpus`. The oldest and the smallest set the defaults."""

    @property
    def on_gpu(self) -> bool:
        return bool(self.gpus)

    @property
    def own_ranks(self) -> Sequence[int]:
        return range(self.ranks) if self.launched_rank is None else [self.launched_rank]

    @property
    def cores_per_rank(self) -> int:
        here = self.ranks if self.launched_rank is None else int(os.environ.get("PADDLE_LOCAL_SIZE", "1"))
        return max(usable_cores() // here, 1)

    def first(self, ranks: int) -> Devices:
        return Devices(ranks, self.gpus[:ranks], specs=self.specs[:ranks])

    def __str__(self) -> str:
        return f"{self.ranks} {'GPU' if self.on_gpu else 'CPU rank'}{'s' if self.ranks > 1 else ''}"


def launched_rank() -> int | None:
    return int(os.environ["PADDLE_TRAINER_ID"]) if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1 else None


def choose_devices(request: str, global_batches: Sequence[int], warn: Callable[[str], None]) -> Devices:
    """Resolve `--devices`. An automatic number of CPU ranks must divide each of the user's `global_batches`."""
    require_paddle()
    match = re.fullmatch(
        r"auto|cpu(?::(?P<cpus>\d+))?|(?P<count>\d+)|(?P<list>\d+(?:,\d+)*,?)", request.replace(" ", "")
    )
    if not match or int(match["cpus"] or match["count"] or 1) == 0:
        raise LansegError(
            f"--devices {request} is not understood. Give auto, a number of GPUs (2), a list of GPUs "
            "(0,2; for GPU 0 alone, `0,`), cpu, or a number of CPU ranks (cpu:2)."
        )
    specs = [] if request.startswith("cpu") else hardware.cuda_gpus()
    if not (visible := len(specs)) and not request.startswith("cpu"):
        hardware.require_kernels()  # Paddle sees no GPU if the driver is too old for it.
    if match["count"] or match["list"]:
        wanted = [int(part) for part in match["list"].split(",") if part] if match["list"] else None
        if (max(wanted) + 1 if wanted else int(match["count"])) > visible:
            raise LansegError(f"--devices {request} asks for GPUs that are not there. {_gpu_situation(visible)}")
        if wanted and len(set(wanted)) != len(wanted):
            raise LansegError(f"--devices {request} names a GPU twice.")
        gpus = tuple(wanted or range(int(match["count"])))
    elif visible and "PADDLE_TRAINER_ID" in os.environ:
        gpus = (_launchers_gpu(),)
    else:
        gpus = tuple(range(visible))
    if gpus:
        hardware.require_kernels(gpus)
    if request == "auto" and not gpus and hardware.nvidia_gpus():
        warn(f"TRAINING ON THE CPU, although this machine has an NVIDIA GPU. {_gpu_situation(0)}")

    if (rank := launched_rank()) is not None:
        own = (_launchers_gpu(),) if gpus else ()
        devices = Devices(int(os.environ["PADDLE_TRAINERS_NUM"]), own, rank, specs=tuple(specs[gpu] for gpu in own))
    elif gpus:
        devices = Devices(len(gpus), gpus, specs=tuple(specs[gpu] for gpu in gpus))
    else:
        devices = Devices(_automatic_cpu_ranks(global_batches) if request == "auto" else int(match["cpus"] or 1))
        if devices.ranks > _MAX_CPU_RANKS:
            raise LansegError(f"--devices {request} is over the limit of {_MAX_CPU_RANKS} CPU ranks.")
    if devices.ranks > 1 and not _has_collectives():
        raise LansegError(
            f"Paddle can use several devices only on Linux, and this would use {devices}. "
            "Give --devices 1 for one GPU, or --devices cpu."
        )
    return devices


def _launchers_gpu() -> int:
    return int(os.environ.get("FLAGS_selected_gpus", "0").split(",")[0])  # noqa: SIM112 - Paddle's spelling


def _has_collectives() -> bool:
    return sys.platform == "linux"


def _automatic_cpu_ranks(global_batches: Sequence[int]) -> int:
    most = min(usable_cores(), _MOST_AUTOMATIC_CPU_RANKS) if _has_collectives() else 1
    return max(
        ranks
        for ranks in range(1, most + 1)
        if ranks == 1 or all(size % ranks == 0 and size >= ranks * _FEWEST_IMAGES_PER_RANK for size in global_batches)
    )


def _gpu_situation(visible: int) -> str:
    if visible:
        return f"Paddle sees {visible}, numbered from 0 within CUDA_VISIBLE_DEVICES."
    if not (specs := hardware.nvidia_gpus()):
        return "No NVIDIA GPU is visible. To train on the CPU, give --devices cpu or cpu:N."
    if CPU_BUILD in hardware.paddle_builds():
        return f"The CPU build of Paddle is installed. To use the {specs[0].name}:\n  {hardware.install_line(specs)}"
    return f"Paddle cannot see the {specs[0].name}. Check CUDA_VISIBLE_DEVICES, and run `lanseg doctor`."


# Reading a cached sample holds the GIL for about a sixth of its time, so more threads only slow the trainer.
_MOST_WORKERS = 8


def default_workers(devices: Devices) -> int:
    if devices.on_gpu:
        return min(devices.cores_per_rank, _MOST_WORKERS)
    # On the CPU, a reader thread with no free core only delays its rank, and so all the others.
    return min(devices.cores_per_rank - 1, 2)
