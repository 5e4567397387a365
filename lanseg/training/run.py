"""A training command from start to end: plan, lock the run folder, train, and print the result."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from lanseg.config.request import Request
from lanseg.config.schema import Config
from lanseg.data.decisions import decision_lines
from lanseg.evaluation.selection import as_line
from lanseg.models.catalog import is_custom
from lanseg.models.custom import LossObjects, refuse_untrusted
from lanseg.predict.backends import thread_count
from lanseg.report.history import SCORE_TITLES
from lanseg.system.errors import Interrupted, LansegError, command
from lanseg.system.files import write_whole
from lanseg.system.progress import duration
from lanseg.system.runtime import import_paddle, require_paddle
from lanseg.training.launch.supervisor import RankFailure, Supervisor, lacks_shared_memory
from lanseg.training.monitor import Display, Monitor
from lanseg.training.plan.batch import fixed_batches
from lanseg.training.plan.data import locate_data
from lanseg.training.plan.devices import Devices, choose_devices, launched_rank
from lanseg.training.plan.program import LEAST_CAPABILITY, choose_precision
from lanseg.training.plan.resume import ResumePoint, find_resume_point
from lanseg.training.plan.run_plan import RunPlan, make_plan
from lanseg.training.plan.start import new_run_config
from lanseg.training.run_folder import RunFolder

_FITTED_IOU = 0.75
_WORKER = "lanseg.training.launch.rank:work"


def train(request: Request, out: Path | None = None, resume: bool = False, trust_code: bool = False) -> Path:
    """Run to the end, with a supervised process for each rank, and return the run folder."""
    display = Display()
    if launched_rank():
        _follow_rank_0(request(), display)
        return out or Path()
    with contextlib.closing(display), open_run(request, out, resume, trust_code, display) as plan:
        _print_result(plan, _supervise(plan, display), display)
    return plan.run


def train_in_process(
    request: Request,
    out: Path | None,
    *,
    resume: bool,
    trust_code: bool,
    losses: LossObjects,
    callbacks: Sequence[object],
    verbose: bool,
) -> dict[str, Any]:
    """Train in this process on one device, where a debugger or a notebook can reach the loop."""
    monitor = Display() if verbose else Monitor()
    with contextlib.ExitStack() as stack:
        stack.callback(monitor.close)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "When training, we now always track")  # Every batch norm warns of this.
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        plan = stack.enter_context(open_run(request, out, resume, trust_code, monitor, one_process=True))
        # The number of threads changes the rounding, so it must not depend on what this process did before.
        import_paddle().base.core.set_num_threads(thread_count())
        from lanseg.training.engine.process_group import ProcessGroup
        from lanseg.training.engine.trainer import Trainer

        outcome = Trainer(plan, ProcessGroup(plan.devices, 0, monitor), callbacks, losses).fit()
    _print_result(plan, outcome, monitor)
    return {"run": plan.run, **outcome}


@contextlib.contextmanager
def open_run(
    request: Request, out: Path | None, resume: bool, trust_code: bool, monitor: Monitor, *, one_process: bool = False
) -> Iterator[RunPlan]:
    """Plan a run, and hold the lock on its folder."""
    if resume and out is None:
        raise LansegError("--resume needs --out, the folder of the run to continue.")
    require_paddle()
    run = RunFolder(out) if out else None
    with contextlib.ExitStack() as stack:
        if run and resume and run.is_run():
            stack.enter_context(run.locked())
            point = find_resume_point(run, request)
            # A user who names the module again trusts it.
            refuse_untrusted(point.config.code - request().code, run.path, trust_code)
        else:
            resume, point = False, ResumePoint(_first_config(request, run, resume))
        plan = make_plan(point, out or Path(), _devices(point.config, monitor, one_process), monitor, trust_code)
        dataset, config = plan.data.dataset, plan.config
        request.warn_unused(dataset.unused_keys)
        run = run or RunFolder.new(config.model.name)
        if not resume:
            # Only now, so that a command with a mistake in it leaves nothing behind.
            stack.enter_context(run.locked())
            run.refuse_if_used()
            run.failure_log.unlink(missing_ok=True)
        run.write_config(config, decision_lines(dataset))
        write_whole(run.val_list, "".join(f"{as_line(sample.name)}\n" for sample in dataset.val))
        if point.file and point.metadata and not (run.last.exists() and point.file.samefile(run.last)):
            run.rewind_to(point.file, point.metadata.step)
        monitor.say(
            f"{'Run:':<10}{run.path}" + (f", resumed after step {point.metadata.step}" if point.metadata else "")
        )
        yield dataclasses.replace(plan, run=run.path)


def _first_config(request: Request, run: RunFolder | None, resume: bool) -> Config:
    config = new_run_config(request)
    # A scheduler repeats one command, with --resume even at the first start. So --resume with --data starts a new run.
    if run and resume and config.data.path is None:
        raise LansegError(f"{run.path} holds no run to resume. Check --out, or give --data to start one there.")
    if run:
        run.refuse_if_used()
    return config


def _devices(config: Config, monitor: Monitor, one_process: bool) -> Devices:
    train = config.train
    devices = choose_devices(train.devices, fixed_batches(config), monitor.warn)
    if one_process and train.devices == "auto" and devices.launched_rank is None:
        devices = devices.first(1)
    if one_process and devices.ranks > 1:
        raise LansegError(f"lanseg.Trainer runs in this process, on one device. For {devices}, call lanseg.train.")
    if not one_process and (script := [name for name in config.code if name.startswith("__main__:")]):
        raise LansegError(f"Ranks cannot import {script[0]!r} from the running script. Move it to a module.")
    if lacks_shared_memory(devices):
        monitor.warn(
            "/dev/shm is too small for NCCL, so the GPUs will communicate without it, which can be slower. "
            "In Docker, add --shm-size=1g."
        )
    if devices.on_gpu and train.precision not in ("auto", used := choose_precision(train, devices)):
        monitor.warn(f"{train.precision} needs capability {LEAST_CAPABILITY[train.precision]}, so {used} is used.")
    if train.restarts and devices.launched_rank is not None:
        raise LansegError("train.restarts cannot restart a launcher's ranks. Let the scheduler repeat the command.")
    return devices


def _supervise(plan: RunPlan, display: Display) -> dict[str, Any]:
    run, train, resume_command = RunFolder(plan.run), plan.config.train, plan.resume_command
    for restart in range(1, train.restarts + 2):
        supervisor = Supervisor(plan.devices, train.stall_seconds, display, run.failure_log)
        try:
            outcome = supervisor.run(_WORKER, plan)
            break
        except RankFailure as failure:
            if restart > train.restarts or supervisor.signals:
                raise RankFailure(f"{failure}\nContinue with: {resume_command}") from None
            display.warn(f"{str(failure).splitlines()[0]}\nRestart {restart} of {train.restarts} begins.")
            # Plan from the folder, as a resume does, since the ranks may have chosen the global batch.
            plan = make_plan(find_resume_point(run, Request()), run.path, plan.devices, Monitor(), True)
    if outcome["ending"] == "interrupted":
        saved = "Nothing was saved yet" if (step := run.last_step()) is None else f"Saved step {step}"
        signal_number = supervisor.signals[0] if supervisor.signals else signal.SIGTERM
        raise Interrupted(f"Interrupted. {saved}; continue with: {resume_command}", signal_number)
    return outcome


def _follow_rank_0(config: Config, display: Display) -> None:
    """Under a launcher, the ranks after the first get the plan from rank 0, and write nothing."""
    devices = choose_devices(config.train.devices, [], display.warn)
    data_path = locate_data(config.data).path if config.data.path else None
    display.say("Waiting for rank 0, which checks the data and then sends the plan. Its log shows the progress.")
    Supervisor(devices, config.train.stall_seconds, display, None).run(_WORKER, data_path)


def _print_result(plan: RunPlan, outcome: dict[str, Any], display: Monitor) -> None:
    score = SCORE_TITLES[plan.best_by]
    score = f"mean of the sets' {score}" if plan.data.dataset.sets else score
    run, config, best = plan.run, plan.config, outcome["best_score"] or 0.0
    if outcome["ending"] == "no progress":
        patience = config.train.patience
        display.say(f"Early stopping ended the run: no better score in {patience} validations (train.patience).")
    if outcome["ending"] == "stopped":
        display.say("A callback stopped the run.")
    if len(outcome["iou"]) > 2:
        cells = (f"{name} {'n/a' if iou is None else f'{iou:.3f}'}" for name, iou in outcome["iou"].items())
        display.say(f"IoU by class: {', '.join(cells)}")
    if config.train.overfit and best >= _FITTED_IOU:
        display.say(f"The network CAN fit these samples (IoU {best:.3f}), so the labels and the model work together.")
    elif config.train.overfit:
        display.warn(
            f"The network could NOT fit these samples (IoU {best:.3f}, below {_FITTED_IOU}). Look in "
            f"{run / 'previews'} for labels that miss the markings. `lanseg check` says whether --size is too small. "
            "If both are fine, try more --steps."
        )
    trust = ["--trust-code"] if is_custom(config.model.name) else []
    display.say(
        f"Done: {outcome['steps']:,} steps in {duration(outcome['seconds'])}. "
        f"Best {score} {best:.3f}, at step {outcome['best_step']}.\n"
        f"Report:   {run / 'report.html'}, {run / 'curves.png'}, {run / 'previews'}\n"
        f"Next:     {command('infer', 'IMAGES', '--weights', run, '--out', run / 'predictions', *trust)}",
        "bold",
    )
