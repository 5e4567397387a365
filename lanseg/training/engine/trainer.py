"""The training loop. Every rank runs it, and every decision in it rests on values that all ranks share."""

from __future__ import annotations

import contextlib
import functools
import math
import random
import time
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import paddle
from paddle import nn

from lanseg.checkpoint import read_checkpoint
from lanseg.config.schema import Config
from lanseg.models import build_model
from lanseg.models.custom import LossObjects, import_callable
from lanseg.models.losses import Loss
from lanseg.models.weights import load_encoder, load_for_fine_tuning
from lanseg.system.errors import LansegError, TrainingError, advice_on_memory
from lanseg.system.names import some_of
from lanseg.training.engine.feed import Feed, blank_batch, upload
from lanseg.training.engine.mean_teacher import MeanTeacher
from lanseg.training.engine.memory import fit_to_memory
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.recorder import Recorder
from lanseg.training.engine.self_test import check_network, check_pipeline
from lanseg.training.engine.step import StepResult, TrainStep, new_network
from lanseg.training.engine.validation import Validator
from lanseg.training.plan.batch import StagePlan
from lanseg.training.plan.run_plan import RunPlan
from lanseg.training.plan.schedule import HARMLESS_SKIPS, Progress
from lanseg.training.run_folder import RunFolder

_HOOKS = ("on_start", "on_step", "on_validation", "on_end")


class Trainer:
    """One rank's training loop. Callbacks get it, and may use `run`, `step`, `network` and `stop`."""

    def __init__(
        self, plan: RunPlan, group: ProcessGroup, callbacks: Sequence[object] = (), losses: LossObjects | None = None
    ) -> None:
        """Everything that can fail is tried here, before step 1."""
        self._callbacks = _make_callbacks(plan.config.callbacks, callbacks) if group.is_leader else []
        loss = Loss(plan.config.loss, plan.data.class_pixels, losses)
        self.plan = plan = check_pipeline(fit_to_memory(plan, loss, group), group)
        self._group, self._monitor, self._metadata = group, group.monitor, plan.metadata
        self._train_step, self._progress = _prepare(plan, loss, group)
        self.run, self.network = plan.run, self._train_step.ema_network
        self._validator = Validator(self._train_step.predict, plan, group)
        validation_seconds = self._validator.trial(plan.metadata)
        if not self.step:
            plan.schedule.reserve(self._progress, validation_seconds)
        self._iou: dict[str, float | None] = {}
        self._was_told_to_stop = False
        self._recorder = None
        if group.is_leader:
            self._recorder = Recorder(plan, self._train_step, self._validator, self._progress, group.monitor)

    def fit(self) -> dict[str, Any]:
        """Train to the end, and return the result that `lanseg.Trainer.fit` describes."""
        progress = self._progress
        self._call("on_start")
        self._clock = Clock(progress, self._group)
        with advice_on_memory("during training", f"Continue with: {self.plan.resume_command} --batch-per-device auto"):
            self._catch_up()
            while not (self._is_over or self._clock.stopping):
                self._train_stage(self.plan.schedule.stage_index(progress))
        if self._recorder:
            self._recorder.close()
            if self._ending != "interrupted":
                self._recorder.draw_report(self._metadata)
        self._call("on_end")
        best = {"best_score": progress.best_score, "best_step": progress.best_step}
        return {"ending": self._ending, "steps": self.step, "seconds": self._clock.seconds, **best, "iou": self._iou}

    def stop(self) -> None:
        """Save and end the run, when the ranks next synchronise."""
        self._monitor.stop_requested = self._was_told_to_stop = True

    @property
    def step(self) -> int:
        return self._progress.step

    def _train_stage(self, index: int) -> None:
        progress, schedule, stage = self._progress, self.plan.schedule, self.plan.stages[index]
        self._metadata = self._metadata.model_copy(update={"geometry": self._metadata.geometry.resized(stage.size)})
        if len(self.plan.stages) > 1:
            self._group.say(f"Stage {index + 1} of {len(self.plan.stages)}, at {stage.size[0]}×{stage.size[1]}")
        teacher = MeanTeacher(self._train_step.predict, self.plan, stage, self._group)
        feed, first_step = Feed(self.plan, stage, progress.samples, self._group), progress.step
        with contextlib.closing(feed), contextlib.closing(teacher):
            while schedule.stage_index(progress) == index and not (self._is_over or self._clock.stopping):
                # A new size may be compiled in its first step.
                self._take_step(stage, feed, teacher, slow=progress.step == first_step)
                if progress.validation_due and not self._clock.stopping:
                    self._validate()

    def _take_step(self, stage: StagePlan, feed: Feed, teacher: MeanTeacher, *, slow: bool) -> None:
        """Take one step. Its logits and target, up to a gigabyte of device memory, are freed on return."""
        plan, progress, schedule, batch = self.plan, self._progress, self.plan.schedule, stage.batch.global_batch
        self._monitor.step = progress.step + 1
        if _runs_user_code(plan.config):
            _seed_step(plan.config.train.seed, progress.step, self._group.rank)
        lr = stage.lr * schedule.lr_factor(progress, batch)
        labelled = feed.take()
        batches = [*teacher.batches(labelled, progress.samples, schedule.fraction_done(progress)), *labelled]
        result = self._train_step(batches, lr, schedule.stage_fraction(progress), slow=slow)
        self._clock.tick(batch, lr, result.loss)
        if self._clock.is_sync_due or plan.is_preview_due(self.step) or schedule.is_validation_due(progress, batch):
            self._synchronise(result, feed, batch)

    def _synchronise(self, latest: StepResult, feed: Feed, batch: int) -> None:
        progress, rows = self._progress, self._clock.synchronise()
        waited = feed.lap(progress.step_seconds * len(rows))
        if self._recorder:
            self._recorder.log_steps(rows, latest, batch, waited)
        for row in rows:
            self._call("on_step", row)
        limit = self.plan.config.train.max_skipped_steps
        if progress.skipped_in_a_row >= (min(limit, HARMLESS_SKIPS + 1) if self._is_over else limit):
            raise self._diverged(batch)
        progress.validation_due = self.plan.schedule.is_validation_due(progress, batch)
        if self._recorder:
            self._recorder.after_steps(self._metadata, is_stopping=self._clock.stopping)

    def _validate(self) -> None:
        progress, schedule = self._progress, self.plan.schedule
        if (validation := self._validator.run(self._metadata)) is None:
            self._clock.stopping = True
            if self._recorder:  # This saves with `validation_due` still set, so a resume begins with it.
                self._recorder.after_steps(self._metadata, is_stopping=True)
            return
        self._iou = validation.scores["iou"]
        # A larger stage is still to come, and may well do better.
        is_early = schedule.stage_index(progress) < len(self.plan.stages) - 1
        progress.record_validation(validation.score, schedule.fraction_done(progress), is_early, validation.margin)
        if self._recorder:
            self._recorder.after_validation(self._metadata, validation, is_last=self._is_over)
        self._call("on_validation", validation.scores)
        if progress.validated_fraction < 1:
            schedule.reserve(progress, self._clock.lap())  # If this sees a stop request, everything is saved already.

    def _catch_up(self) -> None:
        """After a resume, run any validation that is due, and allow for a changed length."""
        progress, fraction = self._progress, self.plan.schedule.fraction_done(self._progress)
        progress.validated_fraction = min(progress.validated_fraction, fraction)
        if fraction >= 1 and not progress.validation_due:
            self._group.say("The run has already reached this length, which counts from its start. Give a longer one.")
            progress.validation_due = progress.validated_fraction < 1
        if progress.validation_due:
            self._validate()

    @property
    def _is_over(self) -> bool:
        has_stopped_improving = self._progress.validations_since_best >= (self.plan.config.train.patience or math.inf)
        return has_stopped_improving or self.plan.schedule.fraction_done(self._progress) >= 1

    @property
    def _ending(self) -> Literal["finished", "stopped", "interrupted", "no progress"]:
        """How the run ended: "stopped" is by a callback, and "interrupted" by a signal."""
        is_done = self.plan.schedule.fraction_done(self._progress) >= 1
        if self._clock.stopping and (self._progress.validation_due or not is_done):
            return "stopped" if self._was_told_to_stop else "interrupted"
        return "finished" if is_done else "no progress"

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(self, *arguments)

    def _diverged(self, batch: int) -> TrainingError:
        progress, samples = self._progress, self.plan.data.dataset.train
        positions = range(max(progress.samples - progress.skipped_in_a_row * batch, 0), progress.samples)
        names = list(dict.fromkeys(samples[self.plan.sampler[position]].name for position in positions))
        precision = ", or resume with --precision float32" if self.plan.devices.on_gpu else ""
        return TrainingError(
            f"The loss or its gradient was not finite for {progress.skipped_in_a_row} steps in a row, from step "
            f"{progress.step - progress.skipped_in_a_row + 1}. All ranks skipped them, and earlier checkpoints are "
            f"untouched. Start a new run with a lower --lr{precision}. The samples were {some_of(names, 12)}."
        )


_SYNC_SECONDS = 0.5


class Clock:
    """Advances `progress`, by estimate after each step and by rank 0's clock at each `synchronise`.

    The host waits for the device only then, about twice a second.
    """

    def __init__(self, progress: Progress, group: ProcessGroup) -> None:
        self._progress, self._group = progress, group
        self._synced_at = group.monitor.now()
        self._zero = self._synced_at - progress.seconds
        self._unread: list[tuple[dict[str, Any], paddle.Tensor]] = []
        self.stopping = False
        """Whether any rank had been asked to stop, at the last synchronisation."""

    @property
    def seconds(self) -> float:
        return self._group.monitor.now() - self._zero

    @property
    def is_sync_due(self) -> bool:
        return len(self._unread) * self._progress.step_seconds >= _SYNC_SECONDS

    def tick(self, samples: int, lr: float, loss: paddle.Tensor) -> None:
        progress = self._progress
        progress.step += 1
        progress.samples += samples
        progress.seconds += progress.step_seconds
        self._unread.append(({"step": progress.step, "samples": progress.samples, "lr": lr}, loss))

    def synchronise(self) -> list[dict[str, Any]]:
        """Agree on the time and on whether to stop. Returns a row of the log for each step since last time."""
        progress, group = self._progress, self._group
        group.monitor.enter("waiting for the device", waiting=group.devices.on_gpu and group.size > 1)
        losses = paddle.concat([loss for _, loss in self._unread]).numpy().tolist()
        rows, self._unread = [row for row, _ in self._unread], []
        progress.step_seconds = self.lap() / len(rows)
        for row, loss in zip(rows, losses, strict=True):
            row["loss"] = loss if math.isfinite(loss) else None
            row["seconds"] = round(progress.seconds - (progress.step - row["step"]) * progress.step_seconds, 3)
            progress.skipped_in_a_row = 0 if math.isfinite(loss) else progress.skipped_in_a_row + 1
        return rows

    def lap(self) -> float:
        """Share rank 0's clock and any stop request. Returns rank 0's seconds since the last call."""
        now = self._group.monitor.now()
        times = (now - self._zero, now - self._synced_at) if self._group.is_leader else (0, 0)
        own = [self._group.monitor.stop_requested, *times]
        stopping, self._progress.seconds, elapsed = self._group.all_reduce_host(own, "the clock").tolist()
        self.stopping, self._synced_at = bool(stopping), now
        return elapsed


# Before step 1: build the network, give it its starting state, and try a step.


def _make_callbacks(names: Sequence[str], objects: Sequence[object]) -> list[object]:
    """The callback objects. Each name is a class or function that makes one with no arguments."""
    callbacks = [*(import_callable(name, "callback")() for name in names), *objects]
    for callback in callbacks:
        if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in _HOOKS):
            raise LansegError(f"The callback {callback!r} must be an object with any of {', '.join(_HOOKS)}.")
    return callbacks


def _runs_user_code(config: Config) -> bool:
    """Whether a step runs the user's code: their network or their loss."""
    return bool(config.code - {*config.callbacks})


def _prepare(plan: RunPlan, loss: Loss, group: ProcessGroup) -> tuple[TrainStep, Progress]:
    group.monitor.enter("building the network", slow=True)
    largest = max(plan.stages, key=lambda stage: stage.size[0] * stage.size[1] * stage.batch.per_device)
    advice = (
        f"Give --batch-per-device auto, or a number below {largest.batch.per_device}, together with --batch-size "
        f"{largest.batch.global_batch} to keep the global batch; or a smaller --size or --model."
    )
    with advice_on_memory("in the trial step", advice):
        trial = upload(blank_batch(plan.metadata, largest.size, largest.batch.per_device), plan.metadata, group)
        network = _starting_network(plan, group)
        if _runs_user_code(plan.config):
            check_network(network, plan.config.model.name, trial.inputs()[:2], len(plan.metadata.classes))
        step = TrainStep(network, loss, plan.program, plan.config.optimizer, group, trial)
        progress = _restore(plan, step, group)
    # The batch may have been sized for an option that is now off.
    with advice_on_memory("in the trial step", " ".join([*step.failures, advice])):
        started = time.monotonic()
        step.trial(trial)
    progress.step_seconds = float(group.all_reduce_host(time.monotonic() - started, "the trial's time")) / group.size
    return step, progress


def _starting_network(plan: RunPlan, group: ProcessGroup) -> nn.Layer:
    network = new_network(plan.metadata, plan.config.train.seed)
    if group.is_leader and plan.start == "weights":
        source, model = read_checkpoint(plan.start_file), plan.config.model
        build = functools.partial(build_model, model.name, encoder=model.encoder, norm=model.norm)
        if new := load_for_fine_tuning(
            network, source.weights, source.metadata.classes.names, plan.metadata.classes.names, build
        ):
            group.say(f"New classes, whose part of the last layer starts from random weights: {some_of(new, 8)}.")
    elif group.is_leader and plan.start == "encoder":
        load_encoder(network, plan.start_file)
    return network


def _restore(plan: RunPlan, step: TrainStep, group: ProcessGroup) -> Progress:
    """Rank 0 reads the checkpoint, if there is one, and every rank takes its state from rank 0."""
    progress = Progress()
    if group.is_leader and plan.start == "resume":
        group.monitor.beat("reading the checkpoint")
        run = RunFolder(plan.run)
        checkpoint = run.read_resume_point(run.last)
        step.state.load(checkpoint.state or {}, checkpoint.weights)
        progress = Progress.model_validate(checkpoint.progress)
    progress.data_fingerprint = plan.data.fingerprint()
    for tensor in step.state.tensors():
        group.broadcast(tensor, "the starting state")
    return group.all_gather(progress, "the starting step")[0]


def _seed_step(seed: int, step: int, rank: int) -> None:
    """Seed the generators from the step, so that dropout resumes exactly with no stored random state."""
    number = int(np.random.SeedSequence([seed, 2, step, rank]).generate_state(1)[0]) % 2**31
    paddle.seed(number)
    np.random.seed(number)
    random.seed(number)
