"""A run's metrics.jsonl as curves, in bounded memory."""

from __future__ import annotations

import contextlib
import json
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

MAX_POINTS = 1000
OFFICIAL_SCORES = {"tusimple": "tusimple_accuracy", "culane": "culane_f1", "curvelanes": "curvelanes_f1"}
"""The key of each lane benchmark's main score, by the format of the data."""
SCORE_TITLES = {
    "tusimple_accuracy": "TuSimple accuracy",
    "culane_f1": "CULane F1",
    "curvelanes_f1": "CurveLanes F1",
    "lane_f1": "lane F1",
    "foreground_miou": "foreground mIoU",
}
"""The scores that can choose best/, in the order in which they are shown."""


class Series:
    """A curve of at most MAX_POINTS points, however many are added: as it grows, neighbours are averaged."""

    def __init__(self) -> None:
        self._sums: list[list[float]] = []  # count, step, value
        self._span = 1

    def add(self, step: int, value: float | None) -> None:
        if value is None or not math.isfinite(value):
            return
        if self._sums and (last := self._sums[-1])[0] < self._span:
            last[:] = last[0] + 1, last[1] + step, last[2] + value
        elif len(self._sums) < MAX_POINTS:
            self._sums.append([1, step, value])
        else:
            self._sums = [*np.reshape(self._sums, (-1, 2, 3)).sum(axis=1).tolist(), [1, step, value]]
            self._span *= 2

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        counts, steps, values = np.reshape(self._sums, (-1, 3)).T
        return steps / counts, values / counts


@dataclass
class History:
    loss: Series = field(default_factory=Series)
    lr: Series = field(default_factory=Series)
    train_iou: Series = field(default_factory=Series)
    miou: Series = field(default_factory=Series)
    foreground_miou: Series = field(default_factory=Series)
    lanes: dict[str, Series] = field(default_factory=dict)
    """Lane F1 and the official score, by key, if they were measured."""
    iou: dict[str, Series] = field(default_factory=dict)
    last: dict[str, Any] | None = None
    best: dict[str, Any] | None = None
    """The last row, and the validated row of best/."""


def mean_score(scores: Mapping[str, Any], key: str) -> float:
    """A validation's score, averaged over the data sets with equal weight, whatever their sizes."""
    return statistics.fmean(each[key] or 0.0 for each in scores.get("by_data", {"": scores}).values())


def read_history(log: Path, along: str = "step", best_step: int | None = None) -> History:
    """Read a run's log. `along` is the key of the x axis: step, samples or seconds."""
    history = History()
    for row in log_rows(log):
        step, history.last = row[along], row
        history.loss.add(step, row.get("loss"))
        history.lr.add(step, row.get("lr"))
        history.train_iou.add(step, row.get("train_iou"))
        if scores := row.get("val"):
            history.miou.add(step, scores["miou"])
            history.foreground_miou.add(step, scores["foreground_miou"])
            for key in SCORE_TITLES:
                if key in scores and key != "foreground_miou":
                    history.lanes.setdefault(key, Series()).add(step, scores[key])
            for name, value in scores["iou"].items():
                history.iou.setdefault(name, Series()).add(step, value)
            if row["step"] == best_step:
                history.best = row
    return history


def smoothed(values: np.ndarray) -> np.ndarray:
    """A centred moving average, which does not lag behind the curve. Its window narrows at the start."""
    index = np.arange(len(values))
    reach = np.minimum(index, max(len(values) // 40, 2))
    first, end = index - reach, np.minimum(index + reach + 1, len(values))
    totals = np.concatenate([[0], np.cumsum(values)])
    return (totals[end] - totals[first]) / (end - first)


def log_rows(log: Path) -> Iterator[dict[str, Any]]:
    if log.is_file():
        with log.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # A run that was killed can leave half a line.
                    if isinstance(row := json.loads(line), dict) and "step" in row:
                        yield row
