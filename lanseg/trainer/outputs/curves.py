"""Charts of a run, from its metrics.jsonl."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lanseg import draw
from lanseg.classes import Classes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 1000
CHART_TITLES = ("Loss", "Mean IoU", "Validation IoU by class", "Learning rate")
_CHART_INCHES = (4.8, 3.2)
_DPI = 140
_MAX_NAMED_CLASSES = 12
_BLUE, _ORANGE, _GREY = "#2563eb", "#ea580c", "#8b93a1"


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
    iou: dict[str, Series] = field(default_factory=dict)
    last: dict[str, Any] | None = None
    best: dict[str, Any] | None = None
    """The last row, and the validated row with the highest foreground mIoU."""


def read_history(log: Path) -> History:
    history = History()
    for row in _rows(log):
        step, history.last = row["step"], row
        history.loss.add(step, row.get("loss"))
        history.lr.add(step, row.get("lr"))
        history.train_iou.add(step, row.get("train_iou"))
        if scores := row.get("val"):
            history.miou.add(step, scores["miou"])
            history.foreground_miou.add(step, scores["foreground_miou"])
            for name, value in scores["iou"].items():
                history.iou.setdefault(name, Series()).add(step, value)
            if history.best is None or scores["foreground_miou"] > history.best["val"]["foreground_miou"]:
                history.best = row
    return history


def smoothed(values: np.ndarray) -> np.ndarray:
    """A centred moving average, which does not lag behind the curve. Its window narrows at the start."""
    index = np.arange(len(values))
    reach = np.minimum(index, max(len(values) // 40, 2))
    first, end = index - reach, np.minimum(index + reach + 1, len(values))
    totals = np.concatenate([[0], np.cumsum(values)])
    return (totals[end] - totals[first]) / (end - first)


def draw_curves(history: History, classes: Classes) -> np.ndarray:
    """The charts of CHART_TITLES, each wholly within its quarter of the picture, so that a page can rearrange them."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2 * _CHART_INCHES[0], 2 * _CHART_INCHES[1]), dpi=_DPI, facecolor="white")
    canvas = FigureCanvasAgg(figure)
    # Placing the axes by hand halves the time: a layout engine draws everything twice.
    corners = [(left, bottom) for bottom in (0.5, 0) for left in (0, 0.5)]
    charts = [figure.add_axes((left + 0.068, bottom + 0.07, 0.41, 0.375)) for left, bottom in corners]
    loss, means, by_class, rate = charts
    _plot_loss(loss, history.loss)
    _plot_means(means, history)
    _plot_classes(by_class, history, classes)
    _plot(rate, history.lr, color=_BLUE)
    rate.set_ylim(bottom=0)
    rate.yaxis.set_major_formatter("{x:.2g}")
    for chart, title in zip(charts, CHART_TITLES, strict=True):
        _style(chart, title, history.last["step"] if history.last else 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # A script with no font.
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


def split_charts(picture: np.ndarray) -> dict[str, np.ndarray]:
    quarters = [chart for row in np.array_split(picture, 2) for chart in np.array_split(row, 2, axis=1)]
    return dict(zip(CHART_TITLES, quarters, strict=True))


def _rows(log: Path) -> Iterator[dict[str, Any]]:
    if not log.is_file():
        return
    with log.open(encoding="utf-8") as lines:
        for line in lines:
            try:
                yield json.loads(line)
            except ValueError:
                continue  # A run that was killed can leave half a line.


def _plot(chart: Axes, series: Series, **style: Any) -> None:
    steps, values = series.points()
    if len(steps):
        chart.plot(steps, values, marker="o" if len(steps) <= 30 else "", markersize=3, linewidth=1.6, **style)


def _plot_loss(chart: Axes, loss: Series) -> None:
    steps, values = loss.points()
    if len(steps):
        chart.plot(steps, values, color=_BLUE, alpha=0.22, linewidth=0.8)
        chart.plot(steps, smoothed(values), color=_BLUE, linewidth=1.8, marker="o" if len(steps) == 1 else "")
        # The first few steps would otherwise flatten all the rest.
        chart.set_ylim(0, 1.15 * max(min(values.max(), 2 * np.percentile(values, 90)), 1e-6))


def _plot_means(chart: Axes, history: History) -> None:
    _plot(chart, history.train_iou, color=_GREY, alpha=0.7, label="training")
    _plot(chart, history.miou, color=_BLUE, label="validation")
    _plot(chart, history.foreground_miou, color=_ORANGE, label="validation, foreground")
    chart.set_ylim(-0.02, 1.02)
    if chart.lines:
        chart.legend(fontsize=8, framealpha=0.7, edgecolor="none")


def _plot_classes(chart: Axes, history: History, classes: Classes) -> None:
    names: list[str] = []
    for name, color in zip(classes.names[1:], classes.colors[1:], strict=True):
        # Class colours are chosen for asphalt, and the palest would vanish on white.
        shade = np.divide(color, 255) * min(1, 450 / max(sum(color), 1))
        _plot(chart, history.iou.get(name, Series()), color=shade)
        if len(chart.lines) > len(names):
            names.append(draw.printable(name)[:24])
    chart.set_ylim(-0.02, 1.02)
    if 0 < len(names) <= _MAX_NAMED_CLASSES:
        font = {"fname": draw.font_file("".join(names)), "size": 8}
        key = chart.legend(chart.lines, ["."] * len(names), prop=font, ncols=2, framealpha=0.7, edgecolor="none")
        # Matplotlib would drop a name that starts with _ and typeset one with $.
        for text, name in zip(key.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)


def _style(chart: Axes, title: str, last_step: int) -> None:
    chart.set_title(title, loc="left", y=1.02, fontsize=11, fontweight="bold", color="#1f2430")
    chart.set_xlabel("step", fontsize=9, color="#5b6472", labelpad=2)
    chart.set_xlim(0, 1.02 * max(last_step, 1))
    chart.locator_params(axis="x", nbins=5, integer=True)
    chart.locator_params(axis="y", nbins=5)
    chart.tick_params(labelsize=9, length=0, labelcolor="#5b6472")
    chart.grid(color="#e5e8ee")
    chart.spines[:].set_visible(False)
    if not chart.lines:
        chart.text(0.5, 0.5, "nothing measured yet", ha="center", color=_GREY, transform=chart.transAxes)
