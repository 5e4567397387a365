"""The training loop. Every rank runs it, and every decision in it rests on values that all ranks share."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lanseg.checkpoint import Checkpoint
from lanseg.confusion import PixelScores
from lanseg.models.weights import weights_of
from lanseg.system.errors import TrainingError
from lanseg.training.engine.batch_search import fit_to_memory
from lanseg.training.engine.clock import Clock
from lanseg.training.engine.contract import seed_step
from lanseg.training.engine.feed import Feed
from lanseg.training.engine.mean_teacher import MeanTeacher
from lanseg.training.engine.memory import advice_on_memory
from lanseg.training.engine.pipeline_proof import prove_pipeline
from lanseg.training.engine.prepare import describe, prepare
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.step import StepResult
from lanseg.training.engine.validation import Validation, Validator
from lanseg.training.monitor import Monitor
from lanseg.training.outputs.callbacks import standard_callbacks, user_callbacks
from lanseg.training.outputs.meter import Meter
from lanseg.training.outputs.previews import Frame
from lanseg.training.plan.run_plan import RunPlan
from lanseg.training.plan.schedule import HARMLESS_SKIPS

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
        self.plan = plan = prove_pipeline(fit_to_memory(plan, group), group)
        self.monitor, self.card = group.monitor, plan.card
        self.train_step, self.progress = prepare(plan, group)
        self.network = self.train_step.state.ema.network
        self._validator = Validator(self.network, plan, group, self.train_step.program.autocast)
        validation_seconds = self._validator.trial(self.card)
        if not self.progress.step:
            plan.schedule.keep_back(self.progress, validation_seconds)
        self.run, self._was_told_to_stop = plan.run, False
        self.validation: Validation | None = None
        self.facts, self.meter = describe(plan, self.train_step), Meter(self.card.classes.names)
        self._callbacks = (
            [*standard_callbacks(self), *user_callbacks(plan.callbacks, callbacks)] if group.is_leader else []
        )

    def fit(self) -> Outcome:
        progress, schedule = self.progress, self.plan.schedule
        self._call("on_start")
        self._clock = Clock(progress, self._group)
        with advice_on_memory("during training", f"Go on with {self.plan.resume_flags} --batch-per-device auto."):
            self._catch_up()
            while not (self.is_over or self.stopping):
                self._train_stage(schedule.stage_index(progress))
        self._call("on_end")
        iou = PixelScores(self.validation.confusion, self.card.classes.names).iou if self.validation else {}
        return Outcome(self.ending, progress.step, self._clock.seconds, progress.best_score, progress.best_step, iou)

    def _train_stage(self, index: int) -> None:
        progress, schedule, stage = self.progress, self.plan.schedule, self.plan.stages[index]
        batch, first_step = stage.batch.global_batch, progress.step
        self.card = self.card.model_copy(update={"geometry": self.card.geometry.resized(stage.size)})
        if len(self.plan.stages) > 1:
            self._group.say(f"Stage {index + 1} of {len(self.plan.stages)}, at {stage.size[0]}×{stage.size[1]}")
        teacher = MeanTeacher(self.network, self.train_step.program.autocast, self.plan, stage, self._group)
        with (
            contextlib.closing(Feed(self.plan, stage, progress.samples, self._group)) as feed,
            contextlib.closing(teacher),
        ):
            while schedule.stage_index(progress) == index and not (self.is_over or self.stopping):
                self.monitor.step = progress.step + 1
                if self.plan.runs_user_code:
                    seed_step(self.plan.seed, progress.step, self._group.rank)
                lr = stage.lr * schedule.lr_factor(progress, batch)
                batches = feed.take()
                batches = [*teacher.batches(batches, progress.samples, schedule.share_done(progress)), *batches]
                # A new size may be compiled in its first step.
                result = self.train_step(batches, lr, schedule.stage_share(progress), slow=progress.step == first_step)
                self._clock.tick(batch, lr, result.loss)
                if self._clock.is_sync_due or self.is_preview_due or schedule.is_validation_due(progress, batch):
                    self._synchronise(result, feed, batch)
                    if progress.validation_due and not self.stopping:
                        self._validate()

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
        is_done = self.plan.schedule.share_done(self.progress) >= 1
        if self.stopping and (self.progress.validation_due or not is_done):
            return "stopped" if self._was_told_to_stop else "interrupted"
        return "finished" if is_done else "no progress"

    @property
    def is_over(self) -> bool:
        has_stagnated = 0 < self.plan.patience <= self.progress.validations_since_best
        return has_stagnated or self.plan.schedule.share_done(self.progress) >= 1

    @property
    def is_preview_due(self) -> bool:
        return bool(self.plan.preview_every) and self.progress.step % self.plan.preview_every == 0

    def checkpoint(self, score: float | None) -> Checkpoint:
        card = self.card.model_copy(update={"step": self.progress.step, "score": score})
        return Checkpoint(
            card, weights_of(self.network), self.train_step.state.state_dict(), self.progress.model_dump()
        )

    def preview_frames(self) -> list[Frame]:
        return self._validator.preview_frames(self.card)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(self, *arguments)

    def _catch_up(self) -> None:
        """A resumed run may owe a validation, and may have been lengthened or shortened."""
        progress, share = self.progress, self.plan.schedule.share_done(self.progress)
        progress.validated_share = min(progress.validated_share, share)
        if share >= 1 and not progress.validation_due:
            self._group.say("The run has already reached this length, which counts from its start. Give a longer one.")
            progress.validation_due = progress.validated_share < 1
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
            share, left = schedule.share_done(progress), schedule.seconds_left(progress, batch)
            self.monitor.training({"step": progress.step, "share": share, "left": left, **self.meter.readings()})
        for row in rows:
            self._call("on_step", row)
        limit = self.plan.max_skipped_steps
        if progress.skipped_in_a_row >= (min(limit, HARMLESS_SKIPS + 1) if self.is_over else limit):
            raise self._diverged(batch)
        progress.validation_due = schedule.is_validation_due(progress, batch)
        self._call("on_sync")

    def _validate(self) -> None:
        progress, schedule = self.progress, self.plan.schedule
        if (validation := self._validator.run(self.card)) is None:
            self._clock.stopping = True
            self._call("on_sync")  # This saves with `validation_due` still set, so a resume begins with it.
            return
        self.validation = validation
        # A larger stage is still to come, and may well do better.
        is_early = schedule.stage_index(progress) < len(self.plan.stages) - 1
        progress.record_validation(validation.score, schedule.share_done(progress), is_early)
        self._call("on_validation", validation.scores)
        if progress.validated_share < 1:
            schedule.keep_back(progress, self._clock.lap())  # A stop that this finds has just been saved.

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
