"""How long the device stands idle for want of data, and what to change when that is too long."""

from __future__ import annotations

import time
from typing import NamedTuple

from lanseg.training.engine.pinned import mark_queue

TOO_LONG = 0.1
# Long enough that a slow start, or one slow read, draws no notice.
_JUDGED_SECONDS = 30.0


class WaitTimer:
    """Counts a wait for the reader only once the device has run out of work. Until then it costs nothing."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._seconds = 0.0

    def start(self) -> None:
        self._is_idle, self._looked_at = mark_queue(self._gpu), time.monotonic()

    def look(self) -> None:
        """Call it as each sample arrives, and at the end of the wait."""
        now = time.monotonic()
        if self._is_idle():
            self._seconds += now - self._looked_at
        self._looked_at = now

    def lap(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class Reading(NamedTuple):
    """What decides the reader's speed, for one rank."""

    on_gpu: bool
    pipeline: str
    cache: bool
    workers: int
    best_workers: int
    cores: int


class WaitNotice:
    """The pass that fills the cache is slower than the rest, so it is judged apart. Each gets one notice at most."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._waited = self._seconds = 0.0
        self._filling = False
        self._told: set[bool] = set()

    def add(self, waited: float, seconds: float, is_first_pass: bool) -> str | None:
        filling = is_first_pass and self._reading.cache
        if filling != self._filling:
            self._waited, self._seconds, self._filling = 0.0, 0.0, filling
        self._waited, self._seconds = self._waited + waited, self._seconds + seconds
        if self._seconds < _JUDGED_SECONDS:
            return None
        share, self._waited, self._seconds = self._waited / self._seconds, 0.0, 0.0
        if share <= TOO_LONG or filling in self._told:
            return None
        self._told.add(filling)
        return f"Training waits for data {share:.0%} of the time. {_advice(self._reading, filling)}"


def _advice(reading: Reading, filling: bool) -> str:
    changes = []
    if not reading.cache:
        changes.append("data.cache=true")
    if reading.on_gpu and reading.pipeline == "host":
        changes.append("data.pipeline=device")
    # Whole files take so long to decode that extra threads help. From the cache they queue for the GIL.
    too_many = reading.workers > reading.best_workers and reading.on_gpu and reading.cache and not filling
    if too_many or reading.workers < reading.best_workers:
        changes.append(f"data.workers={reading.best_workers}")
    first = "This first pass fills the cache, so later ones should be quicker. " if filling else ""
    if changes:
        return f"{first}To wait less, stop and resume with {' '.join(f'--set {change}' for change in changes)}."
    disk = "keep the data on a local SSD" if filling else "set LANSEG_CACHE to a folder on a local SSD"
    each = "card" if reading.on_gpu else "rank"
    return f"{first}To wait less, give each {each} more CPU cores than its {reading.cores}, or {disk}."
