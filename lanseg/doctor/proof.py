"""Running the probes on 1 to N devices, and comparing what they return."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanseg.doctor.findings import TOLERANCE, Finding, compare
from lanseg.system.errors import LansegError
from lanseg.trainer.launch.ranks import Task
from lanseg.trainer.launch.supervisor import Stopped, Supervisor
from lanseg.trainer.outputs.console import Display
from lanseg.trainer.plan.devices import Devices, choose_devices

_STALL_SECONDS = 120.0


def prove(request: str = "auto") -> Iterator[Finding]:
    """A failure to run is itself a finding. Only a `request` that cannot be met raises."""
    display = Display()
    devices = choose_devices(request, [], lambda _: None)
    if devices.launched_rank is not None:
        raise LansegError("Run `lanseg doctor` on each machine by itself, not under a launcher.")
    global_batch = 2 * devices.ranks

    def run(function: str, ranks: int) -> Any:
        batch = global_batch if ranks in (1, devices.ranks) else 0
        supervisor = Supervisor(Devices(ranks, devices.gpus[:ranks], threads=1), _STALL_SECONDS, display, None)
        result = supervisor.run(Task(f"lanseg.doctor.probes:{function}", batch))
        if supervisor.signals:
            raise Stopped("Stopped.", supervisor.signals[0])
        return result

    try:
        results = {devices.ranks: run("examine_devices", devices.ranks)}
        yield from (Finding(*fields) for fields in results[devices.ranks]["findings"])
        results |= {ranks: run("examine", ranks) for ranks in range(1, devices.ranks)}
    except Stopped:
        raise
    except LansegError as error:
        yield Finding(f"training on {devices}", "FAILED", str(error))
        return
    for norm, update in results[devices.ranks]["updates"].items() if devices.ranks > 1 else ():
        name, tolerance = f"{devices} against one, {norm} norm", TOLERANCE["gpu" if devices.on_gpu else "cpu"]
        yield compare(name, np.array(update), np.array(results[1]["updates"][norm]), tolerance)
    for ranks, result in sorted(results.items()):
        speed, base = result["images_per_second"], results[1]["images_per_second"]
        yield Finding(
            f"speed on {Devices(ranks, devices.gpus[:ranks])}", "info", f"{speed:.1f} images/s, {speed / base:.2f}×"
        )
