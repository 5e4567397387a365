"""Charts of a run, from its metrics.jsonl."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lanseg.classes import Classes
from lanseg.report.charts import BLUE, GREY, ORANGE, Sheet, name_lines, plot, quarters, style
from lanseg.report.history import SCORE_TITLES, History, Series, smoothed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_TITLES = ("Loss", "Scores", "Validation IoU by class", "Learning rate")
_MAX_NAMED_CLASSES = 12


def draw_curves(history: History, classes: Classes) -> np.ndarray:
    sheet = Sheet()
    loss, means, by_class, rate = sheet.charts
    _plot_loss(loss, history.loss)
    _plot_means(means, history)
    _plot_classes(by_class, history, classes)
    plot(rate, history.lr, color=BLUE)
    rate.set_ylim(bottom=0)
    rate.yaxis.set_major_formatter("{x:.2g}")
    for chart, title in zip(sheet.charts, CHART_TITLES, strict=True):
        style(chart, title, history.last["step"] if history.last else 1)
    return sheet.picture()


def split_charts(picture: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(CHART_TITLES, quarters(picture), strict=True))


def _plot_loss(chart: Axes, loss: Series) -> None:
    steps, values = loss.points()
    if len(steps):
        chart.plot(steps, values, color=BLUE, alpha=0.22, linewidth=0.8)
        chart.plot(steps, smoothed(values), color=BLUE, linewidth=1.8, marker="o" if len(steps) == 1 else "")
        # The first few steps would otherwise flatten all the rest.
        chart.set_ylim(0, 1.15 * max(min(values.max(), 2 * np.percentile(values, 90)), 1e-6))


def _plot_means(chart: Axes, history: History) -> None:
    plot(chart, history.train_iou, color=GREY, alpha=0.7, label="training IoU")
    plot(chart, history.miou, color=BLUE, label="validation mIoU")
    plot(chart, history.foreground_miou, color=ORANGE, label="foreground mIoU")
    for key, series in history.lanes.items():
        plot(chart, series, color="#16a34a" if key == "lane_f1" else "#9333ea", label=SCORE_TITLES[key])
    chart.set_ylim(-0.02, 1.02)
    if chart.lines:
        chart.legend(fontsize=8, framealpha=0.7, edgecolor="none")


def _plot_classes(chart: Axes, history: History, classes: Classes) -> None:
    names: list[str] = []
    for name, color in zip(classes.names[1:], classes.colors[1:], strict=True):
        # Class colours are chosen for asphalt, and the palest would vanish on white.
        shade = np.divide(color, 255) * min(1, 450 / max(sum(color), 1))
        plot(chart, history.iou.get(name, Series()), color=shade)
        if len(chart.lines) > len(names):
            names.append(name)
    chart.set_ylim(-0.02, 1.02)
    if 0 < len(names) <= _MAX_NAMED_CLASSES:
        name_lines(chart, names)
