"""The ranks' shared clock. The host waits for the device only here, about twice a second."""

from __future__ import annotations

import math
from typing import Any

import paddle

from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.schedule import Progress

_SYNC_SECONDS = 0.5


class Clock:
    """Advances `progress`, by estimate after each step and by rank 0's clock at each `synchronise`."""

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
