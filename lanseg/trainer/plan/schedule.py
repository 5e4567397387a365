"""Where a run is, and what follows from that: the stage, the learning rate, and when to validate."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import dataclass

from pydantic import BaseModel

from lanseg.config.fields import Size
from lanseg.config.optimizer import OptimizerConfig
from lanseg.config.schema import Config, Stage

_VALIDATION_SPACING = 5
"""A timed run spaces its validations by at least this many times their length, so that most of it is training."""


class Progress(BaseModel):
    """All that a resume needs besides tensors. There is no random state: chance is drawn from (seed, position)."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    """Rank 0's clock, which every rank follows."""
    step_seconds: float = 0.0
    closing_seconds: float = 0.0
    """What the last validation and save took. A timed run keeps that much back for the final ones."""
    validation_due: bool = False
    validated_share: float = 0.0
    best_score: float | None = None
    best_step: int = 0
    validations_since_best: int = 0
    skipped_in_a_row: int = 0
    data_fingerprint: str = ""


def stages_of(config: Config) -> list[Stage]:
    """The stages of a prepared config. `geometry.size` is the last one's size, and the others keep in proportion."""
    final = config.geometry.size
    assert final is not None, "a prepared config has a size"
    stages = config.stages or [Stage(size=final)]

    def scaled(size: Size) -> Size:
        width, height = (max(round(size[axis] * final[axis] / stages[-1].size[axis]), 16) for axis in (0, 1))
        return width, height

    batch = config.train.batch_size
    return [Stage(size=scaled(stage.size), share=stage.share, batch_size=batch or stage.batch_size) for stage in stages]


@dataclass(frozen=True)
class Schedule:
    config: Config
    epoch_length: int

    @property
    def total_samples(self) -> int | None:
        train = self.config.train
        return math.ceil(train.epochs * self.epoch_length) if train.epochs else train.samples

    def share_done(self, at: Progress) -> float:
        return self._share(at, at.step, at.samples, at.seconds)

    def stage_index(self, at: Progress) -> int:
        return bisect.bisect_right(self._stage_ends()[:-1], self.share_done(at) + 1e-9)

    def stage_share(self, at: Progress) -> float:
        return self._within_stage(at, self.share_done(at))

    def rate_factor(self, at: Progress, batch: int) -> float:
        """For the next step. Warm-up looks at where it ends and decay at where it starts, so no step has rate 0."""
        after = self._share(at, at.step + 1, at.samples + batch, at.seconds + at.step_seconds)
        warmup = self.config.optimizer.warmup
        warm = min(self._within_stage(at, after) / warmup, 1.0) if warmup else 1.0
        return warm * _decay(self.config.optimizer, self.stage_share(at))

    def is_validation_due(self, at: Progress, batch: int) -> bool:
        train, share = self.config.train, self.share_done(at)
        if share >= 1:
            return True
        if train.save_every:
            return at.step % train.save_every == 0
        if (
            train.minutes
            and (share - at.validated_share) * train.minutes * 60 < _VALIDATION_SPACING * at.closing_seconds
        ):
            return False
        # Short runs cannot spare the time for many.
        wanted = train.minutes or (train.steps or (self.total_samples or 0) / batch) / 100
        count = min(math.ceil(wanted), 5 if wanted < 30 else 20)
        return int(share * count + 1e-9) > int(at.validated_share * count + 1e-9)

    def seconds_left(self, at: Progress, batch: int) -> float:
        train = self.config.train
        if train.minutes:
            return max(train.minutes * 60 - at.seconds, 0.0)
        steps = train.steps - at.step if train.steps else ((self.total_samples or 0) - at.samples) / batch
        return max(steps, 0) * at.step_seconds

    def keep_back(self, at: Progress, seconds: float) -> None:
        """Reserve time for the final validation, but never so much that the run would end with no further step."""
        if self._share(at.model_copy(update={"closing_seconds": seconds}), at.step, at.samples, at.seconds) < 1:
            at.closing_seconds = seconds

    def _share(self, at: Progress, step: int, samples: int, seconds: float) -> float:
        train = self.config.train
        if train.minutes:
            allowed = train.minutes * 60
            return seconds / max(allowed - at.closing_seconds, allowed / 2)
        return step / train.steps if train.steps else samples / (self.total_samples or 1)

    def _stage_ends(self) -> list[float]:
        shares = [stage.share for stage in self.config.stages] or [1.0]
        return [end / sum(shares) for end in itertools.accumulate(shares)]

    def _within_stage(self, at: Progress, share: float) -> float:
        index, edges = self.stage_index(at), [0.0, *self._stage_ends()]
        return min(max((share - edges[index]) / (edges[index + 1] - edges[index]), 0.0), 1.0)


def _decay(config: OptimizerConfig, share: float) -> float:
    if config.schedule == "poly":
        height = (1 - share) ** 0.9
    elif config.schedule == "cosine":
        height = (1 + math.cos(math.pi * share)) / 2
    elif config.schedule == "cyclic":
        # Each cycle falls to the floor and climbs back, but the last ends at the bottom.
        height = abs(1 - 2 * (share * (config.cycles - 0.5) % 1))
    else:
        height = 1.0
    return config.floor + (1 - config.floor) * height
