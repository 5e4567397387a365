"""Where a run is, and what follows from that: the stage, the learning rate, and when to validate."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from lanseg.config.schema import Config, OptimizerConfig

HARMLESS_SKIPS = 2
"""Mixed precision overflows now and then by design. More skips in a row mean that the weights may be ruined."""
_VALIDATION_SPACING = 5
"""A timed run spaces its validations by at least this many times their length, so that most of it is training."""


def replaces_best(score: float, top: float | None, margin: float) -> bool:
    """Whether a score becomes best/. Within `margin` of the top score it is a tie, and the later model wins."""
    return top is None or score > top - margin


class Progress(BaseModel):
    """All that a resume needs besides tensors. There is no random state: all randomness comes from (seed, position)."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    """Rank 0's clock, which every rank follows."""
    step_seconds: float = 0.0
    closing_seconds: float = 0.0
    """The seconds that the last validation and save took. A timed run reserves that much at its end."""
    validation_due: bool = False
    validated_fraction: float = 0.0
    best_score: float | None = None
    best_step: int = 0
    """The score and the step of best/."""
    top_score: float | None = None
    """The highest score so far. That of best/ may be a little lower: see `replaces_best`."""
    validations_since_best: int = 0
    skipped_in_a_row: int = 0
    data_fingerprint: str = ""

    def record_validation(self, score: float, fraction: float, is_early: bool, margin: float = 0.0) -> None:
        """Update the best score. One from before the last stage (`is_early`) does not count towards early stopping."""
        top = self.top_score
        if replaces_best(score, top, margin):
            self.best_score, self.best_step = score, self.step
        self.top_score = score if top is None else max(score, top)
        self.validations_since_best = 0 if self.top_score != top or is_early else self.validations_since_best + 1
        self.validation_due, self.validated_fraction = False, fraction


@dataclass(frozen=True)
class Schedule:
    length: float
    unit: Literal["steps", "samples", "minutes"]
    stage_ends: tuple[float, ...]
    save_every: int
    """0 spaces the validations by the run's length."""
    optimizer: OptimizerConfig

    @classmethod
    def of(cls, config: Config, epoch_length: int) -> Schedule:
        train = config.train
        lengths = [stage.share for stage in config.stages] or [1.0]
        return cls(
            train.minutes or train.steps or train.samples or math.ceil((train.epochs or 1) * epoch_length),
            "minutes" if train.minutes else "steps" if train.steps else "samples",
            tuple(end / sum(lengths) for end in itertools.accumulate(lengths)),
            train.save_every or 0,
            config.optimizer,
        )

    def fraction_done(self, progress: Progress) -> float:
        return self._fraction(progress.step, progress.samples, progress.seconds, progress.closing_seconds)

    def stage_index(self, progress: Progress) -> int:
        return bisect.bisect_right(self.stage_ends[:-1], self.fraction_done(progress) + 1e-9)

    def stage_fraction(self, progress: Progress) -> float:
        return self._within_stage(progress, self.fraction_done(progress))

    def lr_factor(self, progress: Progress, batch: int) -> float:
        """The next step's learning-rate factor. Warm-up uses the step's end and decay its start, so it is never 0."""
        seconds = progress.seconds + progress.step_seconds
        after = self._fraction(progress.step + 1, progress.samples + batch, seconds, progress.closing_seconds)
        warmup, hold, floor = self.optimizer.warmup, self.optimizer.hold, self.optimizer.floor
        warm = min(self._within_stage(progress, after) / warmup, 1.0) if warmup else 1.0
        decayed = max(self.stage_fraction(progress) - hold, 0.0) / (1 - hold)
        return warm * (floor + (1 - floor) * self._height(decayed))

    def is_validation_due(self, progress: Progress, batch: int) -> bool:
        fraction, before = self.fraction_done(progress), progress.validated_fraction
        if fraction >= 1:
            return True
        if self.save_every:
            return progress.step % self.save_every == 0
        is_timed = self.unit == "minutes"
        if is_timed and (fraction - before) * self.length * 60 < _VALIDATION_SPACING * progress.closing_seconds:
            return False
        # A short run has no time for many validations.
        wanted = self.length if is_timed else self._steps(batch) / 100
        count = min(math.ceil(wanted), 5 if wanted < 30 else 20)
        return int(fraction * count + 1e-9) > int(before * count + 1e-9)

    def total_steps(self, batch: int) -> int | None:
        return None if self.unit == "minutes" else math.ceil(self._steps(batch))

    def seconds_left(self, progress: Progress, batch: int) -> float:
        if self.unit == "minutes":
            return max(self.length * 60 - progress.seconds, 0.0)
        return max(1 - self.fraction_done(progress), 0) * self._steps(batch) * progress.step_seconds

    def reserve(self, progress: Progress, seconds: float) -> None:
        """Reserve time for the final validation, but never so much that the run would end with no further step."""
        if self._fraction(progress.step, progress.samples, progress.seconds, seconds) < 1:
            progress.closing_seconds = seconds

    def _steps(self, batch: int) -> float:
        return self.length if self.unit == "steps" else self.length / batch

    def _fraction(self, step: int, samples: int, seconds: float, closing_seconds: float) -> float:
        if self.unit == "minutes":
            return seconds / max(self.length * 60 - closing_seconds, self.length * 30)
        return (step if self.unit == "steps" else samples) / self.length

    def _within_stage(self, progress: Progress, fraction: float) -> float:
        index, edges = self.stage_index(progress), [0.0, *self.stage_ends]
        return min(max((fraction - edges[index]) / (edges[index + 1] - edges[index]), 0.0), 1.0)

    def _height(self, fraction: float) -> float:
        if self.optimizer.schedule == "poly":
            return (1 - fraction) ** 0.9
        if self.optimizer.schedule == "cosine":
            return (1 + math.cos(math.pi * fraction)) / 2
        if self.optimizer.schedule == "cyclic":
            # Each cycle falls to the floor and climbs back, but the last ends at the bottom.
            return abs(1 - 2 * (fraction * (self.optimizer.cycles - 0.5) % 1))
        return 1.0
