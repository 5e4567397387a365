"""Runs the probes on 1 to N devices, compares their results, and finds the fastest flags."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lanseg.doctor.installation import TOLERANCE, Finding, compare
from lanseg.system.errors import Interrupted, LansegError
from lanseg.training.launch.supervisor import Supervisor, Task
from lanseg.training.monitor import Display
from lanseg.training.plan.devices import Devices, choose_devices

Settings = dict[str, Any]
# Timings of one program differ by a few percent.
_REAL_GAIN = 1.05
_STALL_SECONDS = 120.0


class Timing(NamedTuple):
    program: str
    """What was in effect."""
    images_per_second: float
    passed: bool
    """False if an option failed its self-test."""


def alternatives(devices: Devices, has_cinn: bool) -> dict[str, Settings]:
    """The other ways to run, by flag. None of them changes more than the rounding."""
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
    """Each option is tried on top of those that were kept before it."""
    best = default
    flags: list[str] = []
    kept: Settings = {}
    for flag, settings in options.items():
        finding, timing = _timed(" ".join([*flags, flag]), kept | settings, default, time)
        yield finding
        if timing and timing.images_per_second > best.images_per_second * _REAL_GAIN:
            best, flags, kept = timing, [*flags, flag], kept | settings
    gain = best.images_per_second / default.images_per_second
    advice = (
        f"{' '.join(flags)}, for {gain:.2f}× the default's speed" if flags else "none: the defaults are the fastest"
    )
    yield Finding("best flags for `lanseg train`", "info", advice)


def _timed(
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


def check_devices(request: str = "auto") -> Iterator[Finding]:
    """A failure to run is itself a finding. Only a `request` that cannot be met raises."""
    devices = choose_devices(request, [], lambda _: None)
    if devices.launched_rank is not None:
        raise LansegError("Run `lanseg doctor` on each machine by itself, not under a launcher.")
    most, global_batch = devices.ranks, 2 * devices.ranks
    try:
        results = {most: _run("examine_devices", devices, global_batch)}
        findings = [Finding(*fields) for fields in results[most]["findings"]]
        yield from findings
        for ranks in range(1, most):
            results[ranks] = _run("examine", _first(ranks, devices), global_batch if ranks == 1 else 0)
    except Interrupted:
        raise
    except LansegError as error:
        yield Finding(f"training on {devices}", "FAILED", str(error))
        return
    for norm, update in results[most]["updates"].items() if most > 1 else ():
        name, tolerance = f"{devices} against one, {norm} norm", TOLERANCE["gpu" if devices.on_gpu else "cpu"]
        yield compare(name, np.array(update), np.array(results[1]["updates"][norm]), tolerance)
    timings = {ranks: Timing(*result["timing"]) for ranks, result in sorted(results.items())}
    if not timings[most].passed:
        yield Finding("the default program", "FAILED", "an option failed its self-test, as the warning above says")
    for ranks, (program, speed, _) in timings.items():
        detail = f"{speed:.1f} images/s, {speed / timings[1].images_per_second:.2f}× ({program})"
        yield Finding(f"speed on {_first(ranks, devices)}", "info", detail)
    if any(finding.status == "FAILED" for finding in findings):
        return  # The speed of a device that computes wrongly means nothing.

    def time(settings: Settings) -> Timing:
        return Timing(*_run("time_program", devices, settings))

    if most > 1:
        # This changes the batch statistics, so it is timed but never advised.
        is_on = "synchronised" in timings[most].program
        flag = "--no-sync-norm" if is_on else "--sync-norm"
        yield _timed(flag, {"train.sync_norm": not is_on}, timings[most], time)[0]
    yield from find_best(alternatives(devices, results[most]["has_cinn"]), timings[most], time)


def _first(ranks: int, devices: Devices) -> Devices:
    return Devices(ranks, devices.gpus[:ranks], specs=devices.specs[:ranks])


def _run(probe: str, devices: Devices, argument: object) -> Any:
    """In new ranks each time, so that a crash or a cache of one test cannot touch the next."""
    supervisor = Supervisor(dataclasses.replace(devices, threads=1), _STALL_SECONDS, Display(), None)
    result = supervisor.run(Task(f"lanseg.doctor.probes:{probe}", argument))
    if supervisor.signals:
        raise Interrupted("Interrupted.", supervisor.signals[0])
    return result
