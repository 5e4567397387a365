"""Running the probes on 1 to N devices, and comparing what they return."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanseg.doctor.choices import Timing, alternatives, find_best
from lanseg.doctor.findings import TOLERANCE, Finding, compare
from lanseg.system.errors import LansegError
from lanseg.training.launch.ranks import Task
from lanseg.training.launch.supervisor import Stopped, Supervisor
from lanseg.training.outputs.console import Display
from lanseg.training.plan.devices import Devices, choose_devices

_STALL_SECONDS = 120.0


def prove(request: str = "auto") -> Iterator[Finding]:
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
    except Stopped:
        raise
    except LansegError as error:
        yield Finding(f"training on {devices}", "FAILED", str(error))
        return
    for norm, update in results[most]["updates"].items() if most > 1 else ():
        name, tolerance = f"{devices} against one, {norm} norm", TOLERANCE["gpu" if devices.on_gpu else "cpu"]
        yield compare(name, np.array(update), np.array(results[1]["updates"][norm]), tolerance)
    timings = {ranks: Timing(*result["timing"]) for ranks, result in sorted(results.items())}
    if not timings[most].is_whole:
        yield Finding("the default program", "FAILED", "a choice failed its proof, as the warning above says")
    for ranks, (program, speed, _) in timings.items():
        detail = f"{speed:.1f} images/s, {speed / timings[1].images_per_second:.2f}× ({program})"
        yield Finding(f"speed on {_first(ranks, devices)}", "info", detail)
    # The best flags would mean nothing on a device that computes wrongly.
    if all(finding.status != "FAILED" for finding in findings):
        offers = alternatives(devices, results[most]["has_cinn"])
        yield from find_best(offers, timings[most], lambda settings: Timing(*_run("time_program", devices, settings)))


def _first(ranks: int, devices: Devices) -> Devices:
    return Devices(ranks, devices.gpus[:ranks], cards=devices.cards[:ranks])


def _run(probe: str, devices: Devices, argument: object) -> Any:
    """In new ranks each time, so that a crash or a cache of one trial cannot touch the next."""
    supervisor = Supervisor(dataclasses.replace(devices, threads=1), _STALL_SECONDS, Display(), None)
    result = supervisor.run(Task(f"lanseg.doctor.probes:{probe}", argument))
    if supervisor.signals:
        raise Stopped("Stopped.", supervisor.signals[0])
    return result
