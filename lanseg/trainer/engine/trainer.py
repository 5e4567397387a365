"""The training loop. Every rank runs it, and every decision in it rests on values that all ranks share."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import paddle

from lanseg.checkpoint import ModelCard
from lanseg.confusion import PixelScores
from lanseg.reader.loader.batches import Batch, Stream
from lanseg.system.errors import TrainingError
from lanseg.trainer.engine.process_group import Group
from lanseg.trainer.engine.step import Learner, StepResult
from lanseg.trainer.engine.validation import Validator
from lanseg.trainer.outputs.meter import Meter
from lanseg.trainer.outputs.recorder import Recorder
from lanseg.trainer.plan.batch import StagePlan
from lanseg.trainer.plan.job import changed
from lanseg.trainer.plan.schedule import Progress, Schedule

Ending = Literal["finished", "stopped", "no progress"]

# The host waits for the device, and ranks compare clocks, only this often.
_SYNC_SECONDS = 0.5
_SAFETY_SAVE_SECONDS = 600.0
# More unsaved training than this is saved before a validation, which reads other files and may fail.
_MOST_RISKED_IN_VALIDATION = 120.0
# Mixed precision overflows now and then by design. More skips than this mean that the weights may be ruined.
_HARMLESS_SKIPS = 2
_MOST_SAMPLES_NAMED = 12


@dataclass
class Loop:
    card: ModelCard
    stream: Stream
    schedule: Schedule
    stages: Sequence[StagePlan]
    progress: Progress
    learner: Learner
    validator: Validator
    group: Group
    recorder: Recorder | None
    """Only rank 0 has one."""
    scores: PixelScores | None = None
    _unread: list[tuple[dict[str, Any], paddle.Tensor]] = field(default_factory=list)
    _waited: float = 0.0
    _stopping: bool = False

    def run(self) -> Ending:
        at = self.progress
        self._meter = Meter(self.card.classes.names)
        self._synced_at = time.monotonic()
        self._clock_zero, self._saved_seconds = self._synced_at - at.seconds, at.seconds
        at.validated_share = min(at.validated_share, self.schedule.share_done(at))  # The run may have been lengthened.
        if self.schedule.share_done(at) >= 1 and not at.validation_due:
            self.group.say("The run has already reached this length, which counts from its start. Give a longer one.")
            at.validation_due = at.validated_share < 1
        if at.validation_due:
            self._validate()
        while self.schedule.share_done(at) < 1 and not (self._stopping or self._has_stagnated):
            self._train_stage(self.schedule.stage_index(at))
        if self._stopping and (at.validation_due or self.schedule.share_done(at) < 1):
            return "stopped"
        return "finished" if self.schedule.share_done(at) >= 1 else "no progress"

    @property
    def seconds(self) -> float:
        """Unlike the progress, this includes the last validation."""
        return time.monotonic() - self._clock_zero

    def _train_stage(self, index: int) -> None:
        at, schedule, stage, train = self.progress, self.schedule, self.stages[index], self.card.config.train
        batch = stage.batch.global_batch
        self._enter_stage(index)
        first_step = at.step  # A new size may be compiled in it.
        with contextlib.closing(self._read_ahead(stage)) as reader:
            while schedule.stage_index(at) == index and schedule.share_done(at) < 1:
                self.group.channel.step = at.step + 1
                batches = self._take(reader, stage.batch.accumulation)
                rate = stage.rate * schedule.rate_factor(at, batch)
                result = self.learner.step(batches, rate, schedule.stage_share(at), slow=at.step == first_step)
                at.step, at.samples, at.seconds = at.step + 1, at.samples + batch, at.seconds + at.step_seconds
                row = {"step": at.step, "samples": at.samples, "lr": rate}
                self._unread.append((row, result.loss))

                preview_due = bool(train.preview_every and at.step % train.preview_every == 0)
                may_be_due = preview_due or schedule.is_validation_due(at, batch)
                if not may_be_due and len(self._unread) * at.step_seconds < _SYNC_SECONDS:
                    continue
                self._synchronise(batches[-1], result, batch)
                at.validation_due = schedule.is_validation_due(at, batch)
                if at.validation_due and not self._stopping:
                    self._validate()
                elif self._stopping or at.seconds - self._saved_seconds > _SAFETY_SAVE_SECONDS:
                    self._save(self.card)
                if preview_due and not self._stopping and schedule.share_done(at) < 1:
                    self._draw()
                if self._stopping or self._has_stagnated:
                    return

    def _enter_stage(self, index: int) -> None:
        stage = self.stages[index]
        self.card = changed(self.card, geometry=self.card.geometry.resized(stage.size))
        if len(self.stages) > 1:
            self.group.say(f"Stage {index + 1} of {len(self.stages)}, at {stage.size[0]}×{stage.size[1]}")

    def _read_ahead(self, stage: StagePlan) -> Generator[Batch, None, None]:
        data, devices, plan = self.card.config.data, self.group.devices, stage.batch
        firsts = itertools.count(self.progress.samples, plan.global_batch)
        positions = (group for first in firsts for group in plan.positions(first, self.group.rank))
        workers = data.workers
        if workers is None:
            # On the CPU, a reader with no core to spare only makes its rank late for the others.
            workers = min(devices.cores_per_rank, 12) if devices.on_gpu else min(devices.cores_per_rank - 1, 2)
        return dataclasses.replace(self.stream, geometry=self.card.geometry).batches(
            positions,
            workers=workers,
            ahead=max(2 * plan.per_device * plan.accumulation, 2 * workers),
            cache=data.cache,
            notify=self.group.channel.warn,
        )

    def _take(self, reader: Iterator[Batch], count: int) -> list[Batch]:
        started, batches = time.monotonic(), []
        for _ in range(count):
            self.group.channel.enter("reading data")
            batches.append(next(reader))
        self._waited += time.monotonic() - started
        return batches

    def _synchronise(self, last_batch: Batch, last_result: StepResult, batch: int) -> None:
        """Read the losses since last time, and agree on the clock and on whether to stop."""
        at, group = self.progress, self.group
        group.channel.enter("waiting for the device", waiting=group.devices.on_gpu and group.size > 1)
        losses = paddle.concat([loss for _, loss in self._unread]).numpy().tolist()
        rows, self._unread = [row for row, _ in self._unread], []
        now = time.monotonic()
        at.seconds, elapsed = self._agree(now - self._clock_zero, now - self._synced_at)
        at.step_seconds = elapsed / len(rows)
        self._meter.add_time(elapsed, batch * len(rows), self._waited)
        self._synced_at, self._waited = now, 0.0
        for row, loss in zip(rows, losses, strict=True):
            row["loss"] = loss if math.isfinite(loss) else None
            row["seconds"] = round(at.seconds - (at.step - row["step"]) * at.step_seconds, 3)
            at.skipped_in_a_row = 0 if math.isfinite(loss) else at.skipped_in_a_row + 1
            self._meter.add_loss(loss)
        if self.recorder:
            self._meter.add_image(last_batch.labels[0], last_result.logits[0])
            rows[-1]["train_iou"] = round(self._meter.iou, 4)
            self.recorder.log(rows)
            share, left = self.schedule.share_done(at), self.schedule.seconds_left(at, batch)
            group.channel.send("status", step=at.step, share=share, left=left, **self._meter.readings())
        limit = self.card.config.train.max_skipped_steps
        if at.skipped_in_a_row >= (min(limit, _HARMLESS_SKIPS + 1) if self.schedule.share_done(at) >= 1 else limit):
            raise self._diverged(batch)

    def _agree(self, *times: float) -> list[float]:
        """Rank 0's times. A request to stop travels with them."""
        own = [self.group.channel.stop_requested, *(each * self.group.is_leader for each in times)]
        stopping, *agreed = self.group.total(own, "the clock").tolist()
        self._stopping = bool(stopping)
        return agreed

    def _diverged(self, batch: int) -> TrainingError:
        at = self.progress
        first = max(at.samples - at.skipped_in_a_row * batch, 0)
        names = list(dict.fromkeys(self.stream.sample_at(position).name for position in range(first, at.samples)))
        more = f" and {len(names) - _MOST_SAMPLES_NAMED} more" * (len(names) > _MOST_SAMPLES_NAMED)
        return TrainingError(
            f"The loss or its gradient was not finite for {at.skipped_in_a_row} steps in a row, from step "
            f"{at.step - at.skipped_in_a_row + 1}. All ranks skipped them, and earlier checkpoints are untouched. "
            f"Start a new run with a lower --lr{', or resume with --set train.amp=false' * self.group.devices.on_gpu}. "
            f"The samples were {', '.join(names[:_MOST_SAMPLES_NAMED])}{more}."
        )

    @property
    def _has_stagnated(self) -> bool:
        patience = self.card.config.train.patience
        return patience is not None and self.progress.validations_since_best >= patience

    def _validate(self) -> None:
        at, started = self.progress, time.monotonic()
        if at.seconds - self._saved_seconds > _MOST_RISKED_IN_VALIDATION:
            self._save(self.card)
        validation = self.validator.run(self.card)
        if validation is None:
            self._stopping = True
            self._save(self.card)  # With `validation_due` still set, so a resume begins with it.
            return
        self.scores = PixelScores(validation.confusion, self.card.classes.names)
        score = self.scores.foreground_miou
        is_best = at.best_score is None or score > at.best_score
        if is_best:
            at.best_score, at.best_step = score, at.step
        # A larger stage is still to come, and may well do better.
        is_early = self.schedule.stage_index(at) < len(self.stages) - 1
        at.validations_since_best = 0 if is_best or is_early else at.validations_since_best + 1
        at.validation_due, at.validated_share = False, self.schedule.share_done(at)
        if self.recorder:
            self.recorder.log_validation(validation, self.scores, at.step, is_best)
            if at.validated_share > 0.3 and not validation.confusion[:, 1:].any():
                self.group.warn(
                    "The model predicts only background. Train for longer, raise --size so that markings cover more "
                    "pixels, or --set loss.0.class_weights=auto. `--overfit 4` tells a data problem from a model's."
                )
        self._save(changed(self.card, score=score))
        if not self.card.config.train.preview_every or at.validated_share >= 1 or self._has_stagnated:
            self._draw()
        elif self.recorder:
            self.recorder.draw(self.card, at.step, [])
        self._synced_at = time.monotonic()
        if at.validated_share < 1:
            (closing,) = self._agree(self._synced_at - started)
            self.schedule.keep_back(at, closing)

    def _save(self, card: ModelCard) -> None:
        self._saved_seconds = self.progress.seconds
        if self.recorder and self.progress.skipped_in_a_row <= _HARMLESS_SKIPS:
            self.recorder.save(card, self.learner, self.progress)

    def _draw(self) -> None:
        if self.recorder:
            self.recorder.draw(self.card, self.progress.step, self.validator.preview_frames(self.card))
