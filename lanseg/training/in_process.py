"""Training in the caller's process, where a breakpoint, a profiler or a notebook can reach the loop."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2

from lanseg.config.request import Request
from lanseg.models.custom import BoundLossTerm
from lanseg.system.runtime import import_paddle
from lanseg.training.monitor import Monitor
from lanseg.training.outputs.console import Display
from lanseg.training.run import conclude, open_run


def fit(
    request: Request,
    out: Path | None,
    *,
    resume: bool,
    trust_code: bool,
    losses: Mapping[str, Callable[..., Any]],
    callbacks: Sequence[object],
    verbose: bool,
) -> dict[str, Any]:
    """`losses` are the objects that stand behind some of the config's loss names."""
    monitor = Display() if verbose else Monitor()
    with contextlib.ExitStack() as stack:
        stack.enter_context(monitor.showing_progress())
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "When training, we now always track")  # Paddle says it of every batch norm.
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        plan = stack.enter_context(open_run(request, out, resume, trust_code, monitor, one_process=True))
        os.environ.setdefault("OMP_NUM_THREADS", str(plan.devices.cores_per_rank))
        import_paddle()
        from lanseg.training.engine.process_group import ProcessGroup
        from lanseg.training.engine.trainer import Trainer

        loss = tuple(BoundLossTerm(**dict(t), function=losses[t.name]) if t.name in losses else t for t in plan.loss)
        plan = dataclasses.replace(plan, loss=loss)
        outcome = dataclasses.asdict(Trainer(plan, ProcessGroup(plan.devices, 0, monitor), callbacks).fit())
    conclude(plan, outcome, monitor)
    return {"run": plan.run, **outcome}
