"""Checks the installation, compares the probes' results on 1 to N devices, and finds the fastest flags."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from lanseg.system import builds, hardware
from lanseg.system.errors import Interrupted, LansegError
from lanseg.system.pool import usable_cores
from lanseg.training.launch.supervisor import Supervisor
from lanseg.training.monitor import Display
from lanseg.training.plan.devices import Devices, choose_devices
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
    """Compare by relative error. NaN fails, and so does an expected value of all zeros, which would show nothing."""
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected))
    return Finding(
        name, "ok" if error <= tolerance else "FAILED", f"relative error {error:.1e} (limit {tolerance:.0e})"
    )


def check_machine(request: str) -> Iterator[Finding]:
    """`request` is the value of --devices."""
    yield from check_installation()
    build = builds.installed_gpu_build()
    # If the build is missing or wrong, the findings above already say what to do.
    is_wrong_build = build and request == "auto" and build.mismatch(hardware.nvidia_gpus(), hardware.driver_cuda())
    if hardware.paddle_builds() and not is_wrong_build:
        yield from check_devices(request)


# The installation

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


def check_installation() -> Iterator[Finding]:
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


# The devices

Settings = dict[str, Any]
# Timings of one program differ by a few percent.
_MIN_GAIN = 1.05
_STALL_SECONDS = 120.0


class Timing(NamedTuple):
    program: str
    """A description of the options that were in effect."""
    images_per_second: float
    passed: bool
    """False if an option failed its self-test."""


def alternatives(devices: Devices, has_cinn: bool) -> dict[str, Settings]:
    """The settings to time against the defaults, by flag. They change the results only by rounding."""
    if not devices.on_gpu:
        return {"--compile": {"train.compile": True}, "--layout nhwc": {"train.layout": "nhwc"}}
    capability = min(gpu.capability for gpu in devices.specs)
    options: list[tuple[str, Settings, bool]] = [
        ("--layout nchw", {"train.layout": "nchw"}, capability >= 7),
        ("--precision bfloat16", {"train.precision": "bfloat16"}, capability >= 8),
        ("--no-cudnn-search", {"train.cudnn_search": False}, True),
        ("--no-compile", {"train.compile": False}, True),
        ("--cinn", {"train.cinn": True}, has_cinn),
    ]
    return {flag: settings for flag, settings, applies in options if applies}


def find_best(options: dict[str, Settings], default: Timing, time: Callable[[Settings], Timing]) -> Iterator[Finding]:
    """Search greedily for the fastest flags: each option is tried on top of those that were kept before it."""
    best = default
    flags: list[str] = []
    kept: Settings = {}
    for flag, settings in options.items():
        finding, timing = _try_flags(" ".join([*flags, flag]), kept | settings, default, time)
        yield finding
        if timing and timing.images_per_second > best.images_per_second * _MIN_GAIN:
            best, flags, kept = timing, [*flags, flag], kept | settings
    gain = best.images_per_second / default.images_per_second
    advice = (
        f"{' '.join(flags)}, for {gain:.2f}× the default's speed" if flags else "none: the defaults are the fastest"
    )
    yield Finding("best flags for `lanseg train`", "info", advice)


def _try_flags(
    flags: str, settings: Settings, default: Timing, time: Callable[[Settings], Timing]
) -> tuple[Finding, Timing | None]:
    name = f"speed with {flags}"
    try:
        timing = time(settings)
    except Interrupted:
        raise
    except LansegError as error:
        return Finding(name, "info", f"it does not run here: {str(error).splitlines()[0]}"), None
    if not timing.passed:
        return Finding(name, "info", "it failed its self-test, as the warning above says"), None
    speed, ratio = timing.images_per_second, timing.images_per_second / default.images_per_second
    return Finding(name, "info", f"{speed:.1f} images/s, {ratio:.2f}× ({timing.program})"), timing


def check_devices(request: str) -> Iterator[Finding]:
    """A failure to run is itself a finding. Only a `request` that cannot be met raises."""
    devices = choose_devices(request, [], lambda _: None)
    if devices.launched_rank is not None:
        raise LansegError("Run `lanseg doctor` on each machine by itself, not under a launcher.")
    max_ranks, global_batch = devices.ranks, 2 * devices.ranks
    try:
        results = {max_ranks: _run("check_and_measure", devices, global_batch)}
        findings = [Finding(*fields) for fields in results[max_ranks]["findings"]]
        yield from findings
        for ranks in range(1, max_ranks):
            results[ranks] = _run("measure", devices.first(ranks), global_batch if ranks == 1 else 0)
    except Interrupted:
        raise
    except LansegError as error:
        yield Finding(f"training on {devices}", "FAILED", str(error))
        return
    for norm, update in results[max_ranks]["updates"].items() if max_ranks > 1 else ():
        name, tolerance = f"{devices} against one, {norm} norm", TOLERANCE["gpu" if devices.on_gpu else "cpu"]
        yield compare(name, np.array(update), np.array(results[1]["updates"][norm]), tolerance)
    timings = {ranks: Timing(*result["timing"]) for ranks, result in sorted(results.items())}
    if not timings[max_ranks].passed:
        yield Finding("the default program", "FAILED", "an option failed its self-test, as the warning above says")
    for ranks, (program, speed, _) in timings.items():
        detail = f"{speed:.1f} images/s, {speed / timings[1].images_per_second:.2f}× ({program})"
        yield Finding(f"speed on {devices.first(ranks)}", "info", detail)
    if any(finding.status == "FAILED" for finding in findings):
        return  # The speed of a device that computes wrongly means nothing.

    def time(settings: Settings) -> Timing:
        return Timing(*_run("time_program", devices, settings))

    if max_ranks > 1:
        # This changes the batch statistics, so it is timed but never advised.
        is_on = "synchronised" in timings[max_ranks].program
        flag = "--no-sync-norm" if is_on else "--sync-norm"
        yield _try_flags(flag, {"train.sync_norm": not is_on}, timings[max_ranks], time)[0]
    yield from find_best(alternatives(devices, results[max_ranks]["has_cinn"]), timings[max_ranks], time)


def _run(probe: str, devices: Devices, argument: object) -> Any:
    """Run a probe in new processes, so that a crash or a cache cannot affect the next one."""
    supervisor = Supervisor(dataclasses.replace(devices, threads=1), _STALL_SECONDS, Display(), None)
    result = supervisor.run(f"lanseg.doctor.probes:{probe}", argument)
    if supervisor.signals:
        raise Interrupted("Interrupted.", supervisor.signals[0])
    return result
