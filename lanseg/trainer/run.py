"""A training command from start to end, as seen by the process that the user started. It never imports Paddle."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import signal
from pathlib import Path
from typing import Any

from lanseg.config.load import dump_config
from lanseg.config.schema import Config
from lanseg.system.errors import LansegError
from lanseg.system.files import write_whole
from lanseg.trainer.launch.ranks import Task, lacks_shared_memory
from lanseg.trainer.launch.supervisor import RankFailure, Stopped, Supervisor
from lanseg.trainer.outputs.console import Display, duration
from lanseg.trainer.outputs.run_folder import RunFolder
from lanseg.trainer.plan.batch import plan_batch
from lanseg.trainer.plan.devices import Devices, choose_devices, launched_rank
from lanseg.trainer.plan.job import Assignment, Data, Job, changed, describe_model, load_data, locate_data, settle_model
from lanseg.trainer.plan.resume import Request, ResumePoint, find_resume_point
from lanseg.trainer.plan.schedule import Progress, stages_of

_FITTED_IOU = 0.75


def train(request: Request, out: Path | None = None, resume: bool = False) -> Path:
    """Run to the end, and return the run folder."""
    display = Display()
    if launched_rank():
        _follow(request(None), display)
        return out or Path()
    if resume and out is None:
        raise LansegError("--resume needs --out, the run folder to go on with.")
    run = RunFolder(out) if out else None
    with contextlib.ExitStack() as stack:
        if run and resume and (run.config_file.exists() or run.last.exists()):
            stack.enter_context(run.locked())
            point = find_resume_point(run, request)
        else:
            resume, point = False, ResumePoint(_first_config(request, run, resume))
        devices, job, data = _prepare(point, run.path if run else Path(), display)
        if not resume:
            # Only now, so that a command with a mistake in it leaves nothing behind.
            run = run or RunFolder.new(job.config.model.name)
            stack.enter_context(run.locked())
            run.refuse_if_used()
            run.failure_log.unlink(missing_ok=True)
        assert run is not None
        _record_start(run, point, job, data)
        display.say(f"{'Run:':<10}{run.path}" + (f", resumed after step {point.card.step}" if point.card else ""))
        _supervise(dataclasses.replace(job, run=run.path), data, devices, display)
    return run.path


def _first_config(request: Request, run: RunFolder | None, resume: bool) -> Config:
    config = request(None)
    # A scheduler repeats one command, --resume and all, from the first start on. That command names its data.
    if run and resume and config.data.path is None:
        raise LansegError(f"{run.path} holds no run to resume. Check --out, or give --data to start one there.")
    if run:
        run.refuse_if_used()
    return config


def _follow(config: Config, display: Display) -> None:
    """Under a launcher, the ranks after the first get the job from rank 0, and write nothing."""
    devices = choose_devices(config.train.devices, [], display.warn)
    assignment = Assignment(data_path=locate_data(config.data).path if config.data.path else None)
    display.say("Waiting for rank 0, which checks the data and then sends the job. Its log shows the progress.")
    Supervisor(devices, config.train.stall_seconds, display, None).run(_task(assignment))


def _task(assignment: Assignment) -> Task:
    return Task("lanseg.trainer.launch.worker", "work", assignment)


def _prepare(point: ResumePoint, run: Path, display: Display) -> tuple[Devices, Job, Data]:
    config = point.config
    batches = [config.train.batch_size] if config.train.batch_size else [s.batch_size for s in config.stages]
    devices = choose_devices(config.train.devices, [size for size in batches if size], display.warn)
    if lacks_shared_memory(devices):
        display.warn(
            "/dev/shm is too small for NCCL, so the cards will exchange without it, which can be slower. "
            "In Docker, add --shm-size=1g."
        )
    if config.train.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise LansegError("train.tensorboard needs tensorboardX: pip install tensorboardX")
    if config.train.restarts and devices.launched_rank is not None:
        raise LansegError("train.restarts cannot restart a launcher's ranks. Let the scheduler repeat the command.")
    if config.data.path is not None or point.card is None:
        config = changed(config, data=locate_data(config.data))
    if config.data.path is None:
        display.warn(
            "No --data was given and data/ is empty, so this trains on GENERATED road scenes. "
            "data/README.md says how to bring real ones."
        )
    config, start_file, start_card = (config, None, None) if point.card else settle_model(config)
    with display.showing_progress():
        data = load_data(config, display.checking)
    _describe_data(data, display)

    if point.card and point.progress:
        if point.progress.data_fingerprint != data.fingerprint():
            raise LansegError(
                f"{data.dataset.root} no longer holds the samples that {run} was trained on, so it cannot be resumed "
                f"exactly. Restore them, or start a new run from it with --weights {run}."
            )
        card = changed(point.card, config=config, score=None)
    else:
        card = describe_model(config, data, devices, start_card)
    for stage in stages_of(card.config):
        plan_batch(stage.batch_size or devices.ranks, devices.ranks, 1, resumed=point.card is not None)
    encoder_file, weights_file = (None, start_file) if start_card else (start_file, None)
    return devices, Job(card, run, data.fingerprint(), encoder_file, weights_file), data


def _describe_data(data: Data, display: Display) -> None:
    dataset = data.dataset
    names = dataset.classes.names
    shown = ", ".join(names if len(names) <= 12 else [*names[:10], "..."])
    display.say(
        f"{'Data:':<10}{dataset.root} ({dataset.format}): {len(dataset.train):,} training and {len(dataset.val):,} "
        f"validation images\n{'Classes:':<10}{len(names)}: {shown}"
    )
    for note in dataset.notes:
        display.say(f"{'Note:':<10}{note}", "yellow")


def _record_start(run: RunFolder, point: ResumePoint, job: Job, data: Data) -> None:
    write_whole(run.config_file, dump_config(job.config), durable=True)
    write_whole(run.val_list, "".join(f"{sample.name}\n" for sample in data.dataset.val))
    if point.file and point.card and not (run.last.exists() and point.file.samefile(run.last)):
        run.rewind_to(point.file, point.card.step)


def _supervise(job: Job, data: Data, devices: Devices, display: Display) -> None:
    run, train = RunFolder(job.run), job.config.train
    for restarts_left in range(train.restarts, -1, -1):
        supervisor = Supervisor(devices, train.stall_seconds, display, run.failure_log)
        try:
            job = dataclasses.replace(job, resume_file=run.last if run.last.exists() else None)
            outcome = supervisor.run(_task(Assignment(job, data)))
            break
        except RankFailure as failure:
            if not restarts_left or supervisor.signals:
                raise RankFailure(f"{failure}\nTo go on: --resume --out {run.path}") from None
            headline = str(failure).splitlines()[0]
            display.warn(f"{headline}\nRestart {train.restarts - restarts_left + 1} of {train.restarts} begins.")
    if outcome["ending"] == "stopped":
        message = f"Stopped and saved up to step {outcome['saved_step'] or 0}. To go on: --resume --out {run.path}"
        raise Stopped(message, supervisor.signals[0] if supervisor.signals else signal.SIGTERM)
    _conclude(job, outcome, display)


def _conclude(job: Job, outcome: dict[str, Any], display: Display) -> None:
    at, train, run = Progress.model_validate(outcome["progress"]), job.config.train, job.run
    if outcome["ending"] == "no progress":
        display.say(f"Early stopping ended the run: no better score in {train.patience} validations (train.patience).")
    if len(job.card.classes) > 2 and outcome["iou"]:
        cells = (f"{name} {'n/a' if iou is None else f'{iou:.3f}'}" for name, iou in outcome["iou"].items())
        display.say(f"IoU by class: {', '.join(cells)}")
    best, taken = at.best_score or 0.0, duration(outcome["seconds"])
    if train.overfit and best >= _FITTED_IOU:
        display.say(f"The network CAN fit these samples (IoU {best:.3f}), so the labels and the model work together.")
    elif train.overfit:
        display.warn(
            f"The network could NOT fit these samples (IoU {best:.3f}, below {_FITTED_IOU}). Look in "
            f"{run / 'previews'} for labels that miss the markings. `lanseg check` says whether --size is too small. "
            "If both are fine, try more --steps."
        )
    display.say(
        f"Done: {at.step:,} steps in {taken}. Best foreground mIoU {best:.3f}, at step {at.best_step}.\n"
        f"Pictures: {run / 'report.html'}, {run / 'curves.png'}, {run / 'previews'}\n"
        f"Next:     lanseg infer IMAGES --weights {run} --out {run / 'predictions'}",
        "bold",
    )
