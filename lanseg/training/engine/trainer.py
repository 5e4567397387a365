"""The training loop. Every rank runs it, and every decision in it rests on values that all ranks share."""

from __future__ import annotations

import contextlib
import functools
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import paddle
from paddle import nn

from lanseg.checkpoint import Checkpoint, read_checkpoint
from lanseg.config.schema import LENGTH_KEYS
from lanseg.confusion import PixelScores
from lanseg.data.discovery.source import some_of
from lanseg.geometry import Geometry
from lanseg.models import build_model, catalog
from lanseg.models.losses import Loss
from lanseg.models.weights import load_encoder, load_for_fine_tuning
from lanseg.report.panels import Frame
from lanseg.system.errors import TrainingError
from lanseg.training.engine.feed import Feed, blank_batch, upload
from lanseg.training.engine.mean_teacher import MeanTeacher
from lanseg.training.engine.memory import advice_on_memory, fit_to_memory
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.self_test import check_network, check_pipeline
from lanseg.training.engine.step import StepResult, TrainStep, new_network
from lanseg.training.engine.validation import Validation, Validator
from lanseg.training.monitor import Monitor
from lanseg.training.outputs.callbacks import standard_callbacks, user_callbacks
from lanseg.training.outputs.meter import Meter
from lanseg.training.plan.batch import StagePlan
from lanseg.training.plan.run_plan import RunPlan
from lanseg.training.plan.schedule import HARMLESS_SKIPS, Progress
from lanseg.training.run_folder import RunFolder

Ending = Literal["finished", "stopped", "interrupted", "no progress"]
"""A callback stops a run, and a signal interrupts it."""

_MOST_SAMPLES_NAMED = 12


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    steps: int
    seconds: float
    best_score: float | None
    best_step: int
    iou: dict[str, float | None]
    """By class, at the last validation."""


class Trainer:
    """Trains in the caller's process. With several ranks, each one's process has a Trainer and they share `group`."""

    def __init__(self, plan: RunPlan, group: ProcessGroup | None = None, callbacks: Sequence[object] = ()) -> None:
        self._group = group = group or ProcessGroup(plan.devices, 0, Monitor())
        self.plan = plan = check_pipeline(fit_to_memory(plan, group), group)
        self.monitor, self.metadata = group.monitor, plan.metadata
        self.train_step, self.progress = prepare(plan, group)
        self.network = self.train_step.state.ema.network
        self._validator = Validator(self.network, plan, group, self.train_step.autocast)
        validation_seconds = self._validator.trial(self.metadata)
        if not self.progress.step:
            plan.schedule.reserve(self.progress, validation_seconds)
        self.run, self._was_told_to_stop = plan.run, False
        self.validation: Validation | None = None
        self.facts, self.meter = describe(plan, self.train_step), Meter(self.metadata.classes.names)
        self._callbacks = (
            [*standard_callbacks(self), *user_callbacks(plan.callbacks, callbacks)] if group.is_leader else []
        )

    def fit(self) -> Outcome:
        progress, schedule = self.progress, self.plan.schedule
        self._call("on_start")
        self._clock = Clock(progress, self._group)
        with advice_on_memory("during training", f"Continue with: {self.plan.resume_command} --batch-per-device auto"):
            self._catch_up()
            while not (self.is_over or self.stopping):
                self._train_stage(schedule.stage_index(progress))
        self._call("on_end")
        iou = PixelScores(self.validation.confusion, self.metadata.classes.names).iou if self.validation else {}
        return Outcome(self.ending, progress.step, self._clock.seconds, progress.best_score, progress.best_step, iou)

    def _train_stage(self, index: int) -> None:
        progress, schedule, stage = self.progress, self.plan.schedule, self.plan.stages[index]
        self.metadata = self.metadata.model_copy(update={"geometry": self.metadata.geometry.resized(stage.size)})
        if len(self.plan.stages) > 1:
            self._group.say(f"Stage {index + 1} of {len(self.plan.stages)}, at {stage.size[0]}×{stage.size[1]}")
        teacher = MeanTeacher(self.network, self.train_step.autocast, self.plan, stage, self._group)
        feed, first_step = Feed(self.plan, stage, progress.samples, self._group), progress.step
        with contextlib.closing(feed), contextlib.closing(teacher):
            while schedule.stage_index(progress) == index and not (self.is_over or self.stopping):
                # A new size may be compiled in its first step.
                self._take_step(stage, feed, teacher, slow=progress.step == first_step)
                if progress.validation_due and not self.stopping:
                    self._validate()

    def _take_step(self, stage: StagePlan, feed: Feed, teacher: MeanTeacher, *, slow: bool) -> None:
        """The step's logits and target are freed as this returns. They can take a gigabyte of the device's memory."""
        progress, schedule, batch = self.progress, self.plan.schedule, stage.batch.global_batch
        self.monitor.step = progress.step + 1
        if self.plan.runs_user_code:
            seed_step(self.plan.seed, progress.step, self._group.rank)
        lr = stage.lr * schedule.lr_factor(progress, batch)
        labelled = feed.take()
        batches = [*teacher.batches(labelled, progress.samples, schedule.fraction_done(progress)), *labelled]
        result = self.train_step(batches, lr, schedule.stage_fraction(progress), slow=slow)
        self._clock.tick(batch, lr, result.loss)
        if self._clock.is_sync_due or self.is_preview_due or schedule.is_validation_due(progress, batch):
            self._synchronise(result, feed, batch)

    def stop(self) -> None:
        """For a callback: save, and end the run, once the ranks have next agreed on it."""
        self.monitor.stop_requested = self._was_told_to_stop = True

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def stopping(self) -> bool:
        return self._clock.stopping

    @property
    def ending(self) -> Ending:
        is_done = self.plan.schedule.fraction_done(self.progress) >= 1
        if self.stopping and (self.progress.validation_due or not is_done):
            return "stopped" if self._was_told_to_stop else "interrupted"
        return "finished" if is_done else "no progress"

    @property
    def is_over(self) -> bool:
        has_stopped_improving = 0 < self.plan.patience <= self.progress.validations_since_best
        return has_stopped_improving or self.plan.schedule.fraction_done(self.progress) >= 1

    @property
    def is_preview_due(self) -> bool:
        return bool(self.plan.preview_every) and self.progress.step % self.plan.preview_every == 0

    def checkpoint(self, score: float | None) -> Checkpoint:
        metadata = self.metadata.model_copy(update={"step": self.progress.step, "score": score})
        state = self.train_step.state
        return Checkpoint(metadata, state.averaged_weights(), state.state_dict(), self.progress.model_dump())

    def preview_frames(self) -> list[Frame]:
        return self._validator.preview_frames(self.metadata)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(self, *arguments)

    def _catch_up(self) -> None:
        """A resumed run may owe a validation, and may have been lengthened or shortened."""
        progress, fraction = self.progress, self.plan.schedule.fraction_done(self.progress)
        progress.validated_fraction = min(progress.validated_fraction, fraction)
        if fraction >= 1 and not progress.validation_due:
            self._group.say("The run has already reached this length, which counts from its start. Give a longer one.")
            progress.validation_due = progress.validated_fraction < 1
        if progress.validation_due:
            self._validate()

    def _synchronise(self, latest: StepResult, feed: Feed, batch: int) -> None:
        progress, schedule, rows = self.progress, self.plan.schedule, self._clock.synchronise()
        seconds = progress.step_seconds * len(rows)
        waited = feed.lap(seconds)
        if self._group.is_leader:
            self.meter.add(rows, seconds, batch * len(rows), waited)
            self.meter.add_image(latest.target[0], latest.logits[0])
            rows[-1] |= self.meter.row_fields()
            fraction, left = schedule.fraction_done(progress), schedule.seconds_left(progress, batch)
            self.monitor.training({"step": progress.step, "fraction": fraction, "left": left, **self.meter.readings()})
        for row in rows:
            self._call("on_step", row)
        limit = self.plan.max_skipped_steps
        if progress.skipped_in_a_row >= (min(limit, HARMLESS_SKIPS + 1) if self.is_over else limit):
            raise self._diverged(batch)
        progress.validation_due = schedule.is_validation_due(progress, batch)
        self._call("on_sync")

    def _validate(self) -> None:
        progress, schedule = self.progress, self.plan.schedule
        if (validation := self._validator.run(self.metadata)) is None:
            self._clock.stopping = True
            self._call("on_sync")  # This saves with `validation_due` still set, so a resume begins with it.
            return
        self.validation = validation
        # A larger stage is still to come, and may well do better.
        is_early = schedule.stage_index(progress) < len(self.plan.stages) - 1
        progress.record_validation(validation.score, schedule.fraction_done(progress), is_early, validation.margin)
        self._call("on_validation", validation.scores)
        if progress.validated_fraction < 1:
            schedule.reserve(progress, self._clock.lap())  # A stop that this finds has just been saved.

    def _diverged(self, batch: int) -> TrainingError:
        progress, samples, sampler = self.progress, self.plan.data.dataset.train, self.plan.sampler()
        positions = range(max(progress.samples - progress.skipped_in_a_row * batch, 0), progress.samples)
        names = list(dict.fromkeys(samples[sampler[position]].name for position in positions))
        more = f" and {len(names) - _MOST_SAMPLES_NAMED} more" if len(names) > _MOST_SAMPLES_NAMED else ""
        precision = ", or resume with --precision float32" if self.plan.devices.on_gpu else ""
        return TrainingError(
            f"The loss or its gradient was not finite for {progress.skipped_in_a_row} steps in a row, from step "
            f"{progress.step - progress.skipped_in_a_row + 1}. All ranks skipped them, and earlier checkpoints are "
            f"untouched. Start a new run with a lower --lr{precision}. "
            f"The samples were {', '.join(names[:_MOST_SAMPLES_NAMED])}{more}."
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
        """Whether any rank had been asked to stop when they last agreed."""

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
        """Rank 0's seconds since the last lap. A request to stop travels with them."""
        now = self._group.monitor.now()
        times = (now - self._zero, now - self._synced_at) if self._group.is_leader else (0, 0)
        own = [self._group.monitor.stop_requested, *times]
        stopping, self._progress.seconds, elapsed = self._group.all_reduce_host(own, "the clock").tolist()
        self.stopping, self._synced_at = bool(stopping), now
        return elapsed


# Before step 1: build the network, give it its starting state, and try a step.


def prepare(plan: RunPlan, group: ProcessGroup) -> tuple[TrainStep, Progress]:
    group.monitor.enter("building the network", slow=True)
    largest = max(plan.stages, key=lambda stage: stage.size[0] * stage.size[1] * stage.batch.per_device)
    advice = (
        f"Give --batch-per-device auto, or a number below {largest.batch.per_device}, together with --batch-size "
        f"{largest.batch.global_batch} to keep the global batch; or a smaller --size or --model."
    )
    with advice_on_memory("in the trial step", advice):
        trial = upload(blank_batch(plan.metadata, largest.size, largest.batch.per_device), plan.metadata, group)
        loss = Loss(plan.loss, plan.data.survey.class_pixels)
        network = _starting_network(plan, group)
        if plan.runs_user_code:
            check_network(network, plan.metadata.config.model.name, trial.inputs()[:2], len(plan.metadata.classes))
        step = TrainStep(network, loss, plan.program, plan.optimizer, group, trial)
        progress = _restore(plan, step, group)
    # The batch may have been sized for an option that is now off.
    with advice_on_memory("in the trial step", " ".join([*step.failures, advice])):
        started = time.monotonic()
        step.trial(trial)
    progress.step_seconds = float(group.all_reduce_host(time.monotonic() - started, "the trial's time")) / group.size
    return step, progress


def _starting_network(plan: RunPlan, group: ProcessGroup) -> nn.Layer:
    network = new_network(plan.metadata, plan.seed)
    if group.is_leader and plan.start == "weights":
        source, model = read_checkpoint(plan.start_file), plan.metadata.config.model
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


def describe(plan: RunPlan, step: TrainStep) -> dict[str, str]:
    """What is in effect, for the start-up lines and the report. The report gets shared, so this holds no path."""
    geometry, stages, model, train = (
        plan.metadata.geometry,
        plan.stages,
        plan.metadata.config.model,
        plan.metadata.config.train,
    )
    count = sum(map(math.prod, step.state.flat.weights.shapes.values()))
    starter = "from the starter" if model.encoder == "deep" else "from starter-paint"
    pretrained = starter if catalog.fits_starter(model) else "from ImageNet weights"
    start = "from --weights" if train.weights else pretrained if model.pretrained else "from random weights"
    sets, total = list(plan.data.dataset.sets), sum(plan.data.weights)
    view = "; ".join(f"{name} {_view(geometry.of_set(index))}" for index, name in enumerate(sets)) or _view(geometry)
    mix = ", ".join(f"{name} {weight / total:.0%}" for name, weight in zip(sets, plan.data.weights, strict=False))
    unit = next(key for key in LENGTH_KEYS if getattr(train, key))
    length = f"{getattr(train, unit):,.10g} {unit[:-1] if getattr(train, unit) == 1 else unit}"
    if len(stages) == 1 and not train.steps and (steps := plan.schedule.total_steps(stages[0].batch.global_batch)):
        length += f" = {steps:,} steps"
    sizes = ", then ".join(f"{stage.size[0]}×{stage.size[1]}" for stage in stages)
    rates = ", then ".join(dict.fromkeys(stage.lr_formula for stage in stages))
    loss = " + ".join(term.name for term in plan.loss)
    facts = {
        "Model": f"{' on '.join(filter(None, (model.name, model.encoder)))}, {count / 1e6:.2f} M parameters, {start}",
        "Input": f"{view}{'; all' if sets else ','} resized to {sizes}",
        **({"Samples": mix} if sets else {}),
        "Devices": f"{plan.devices}, {step}{', augmentation on the device' if plan.pipeline == 'device' else ''}",
        "Batch": ", then ".join(dict.fromkeys(str(stage.batch) for stage in stages)),
        "Length": length,
        "Training": f"{loss} loss, {plan.optimizer.name} at learning rate {rates}, {plan.schedule.decay} schedule",
    }
    return {name: f"{fact} ({plan.reasons[name]})" if name in plan.reasons else fact for name, fact in facts.items()}


def _view(geometry: Geometry) -> str:
    bottom = f" and bottom {geometry.crop_bottom}" if geometry.crop_bottom else ""
    view = "bird's-eye view" if geometry.birds_eye else f"top {geometry.crop_top}{bottom} rows cropped"
    return f"{geometry.frame[0]}×{geometry.frame[1]}, {view}"


def seed_step(seed: int, step: int, rank: int) -> None:
    """What dropout and its like draw then depends on the step alone, so a resume needs no stored random state."""
    number = int(np.random.SeedSequence([seed, 2, step, rank]).generate_state(1)[0]) % 2**31
    paddle.seed(number)
    np.random.seed(number)
    random.seed(number)
