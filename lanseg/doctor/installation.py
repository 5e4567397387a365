"""What is installed, and whether it fits the GPUs."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from lanseg.system import builds, hardware
from lanseg.system.errors import LansegError
from lanseg.system.pool import usable_cores
from lanseg.version import __version__

# A healthy GPU multiplies with a 10-bit mantissa, in float32 too (TF32). A broken pass is off by a half or more.
TOLERANCE = {"cpu": 2e-3, "gpu": 2e-1}


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "FAILED", "skipped", "info"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<8}{self.name}: {self.detail}"


def compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> Finding:
    """By relative distance. NaN fails, and so does an expected value of all zeros, which would show nothing."""
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected))
    return Finding(
        name, "ok" if error <= tolerance else "FAILED", f"relative error {error:.1e} (limit {tolerance:.0e})"
    )


_LIBRARIES = ("numpy", "opencv-python-headless", "onnxruntime", "onnxruntime-gpu", "paddle2onnx", "av")


def describe() -> list[str]:
    gpus, cuda = hardware.nvidia_gpus(), hardware.driver_cuda()
    installed = {**hardware.paddle_builds(), **hardware.installed_versions(_LIBRARIES)}
    lines = [
        f"lanseg {__version__}, Python {platform.python_version()}, {platform.platform()}, {usable_cores()} cores",
        ", ".join(f"{name} {version}" for name, version in installed.items()),
    ]
    if cuda or gpus:
        visible, newest = os.environ.get("CUDA_VISIBLE_DEVICES", "not set"), ".".join(map(str, cuda or "?"))
        lines.append(f"Driver {hardware.driver_version()} for CUDA {newest}, CUDA_VISIBLE_DEVICES {visible}")
    rows = [
        f"GPU {index}: {gpu.name}, {gpu.memory >> 20 or '?'} MiB, capability {gpu.capability or '?'}"
        for index, gpu in enumerate(gpus)
    ]
    return lines + (rows or ["No NVIDIA GPU"])


def check() -> Iterator[Finding]:
    if fault := hardware.driver_fault():
        yield Finding("NVIDIA driver", "FAILED", f"nvidia-smi says: {fault}. Restart, or install the driver again.")
    yield check_build()
    if set(hardware.paddle_builds()) == {builds.GPU_BUILD}:
        yield check_libraries()


def check_build() -> Finding:
    installed, gpus = hardware.paddle_builds(), hardware.nvidia_gpus()
    problem = None
    if not installed:
        problem = "Paddle is not installed"
    elif len(installed) > 1:
        problem = "both builds are installed, and one has overwritten the other"
    elif gpus and builds.CPU_BUILD in installed:
        problem = f"the CPU build cannot use the {gpus[0].name}"
    elif build := builds.installed_gpu_build():
        problem = build.mismatch(gpus, hardware.driver_cuda())
    elif gpus:
        return Finding("Paddle build", "info", "it does not say which GPUs it has kernels for")
    if problem:
        return Finding("Paddle build", "FAILED", f"{problem}.\n  {hardware.install_line(gpus)}")
    return Finding("Paddle build", "ok", "fits this machine")


def check_libraries() -> Finding:
    try:
        versions = hardware.cuda_library_versions()
    except LansegError as error:
        return Finding("CUDA libraries", "FAILED", str(error).partition("\n")[0])
    detail = ", ".join(f"{name} {version or 'not found'}" for name, version in versions.items())
    if all(versions.values()):
        return Finding("CUDA libraries", "ok", detail)
    # One GPU trains without NCCL, and the CPU without any of them.
    gpus = len(hardware.nvidia_gpus())
    is_needed = any(gpus >= (2 if name == "NCCL" else 1) for name, version in versions.items() if not version)
    return Finding("CUDA libraries", "FAILED" if is_needed else "info", f"{detail}.\n  {hardware.LIBRARIES_FIX}")
