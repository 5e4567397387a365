"""The look of every chart."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanseg.report import draw
from lanseg.report.history import Series
from lanseg.system.names import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2563eb", "#ea580c", "#8b93a1"
_CHART_INCHES = (4.8, 3.2)
_DPI = 140


class Sheet:
    """A figure of four charts, each within its own quarter, so that a page can cut them apart."""

    def __init__(self) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(figsize=(2 * _CHART_INCHES[0], 2 * _CHART_INCHES[1]), dpi=_DPI, facecolor="white")
        self._canvas = FigureCanvasAgg(figure)
        # Placing the axes by hand halves the time: a layout engine draws everything twice.
        corners = [(left, bottom) for bottom in (0.5, 0) for left in (0, 0.5)]
        self.charts = [figure.add_axes((left + 0.068, bottom + 0.07, 0.41, 0.375)) for left, bottom in corners]

    def picture(self) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # A script with no font.
            self._canvas.draw()
        return np.asarray(self._canvas.buffer_rgba())[..., :3].copy()


def quarters(picture: np.ndarray) -> list[np.ndarray]:
    return [chart for row in np.array_split(picture, 2) for chart in np.array_split(row, 2, axis=1)]


def plot(chart: Axes, series: Series, **style: Any) -> None:
    steps, values = series.points()
    if len(steps):
        chart.plot(steps, values, marker="o" if len(steps) <= 30 else "", markersize=3, linewidth=1.6, **style)


def name_lines(chart: Axes, names: Sequence[str]) -> None:
    names = [printable(name)[:24] for name in names]
    font = {"fname": draw.font_file("".join(names)), "size": 8}
    key = chart.legend(chart.lines, ["."] * len(names), prop=font, ncols=2, framealpha=0.7, edgecolor="none")
    # Matplotlib would drop a name that starts with _ and typeset one with $.
    for text, name in zip(key.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def style(chart: Axes, title: str, end: float, along: str = "step") -> None:
    chart.set_title(title, loc="left", y=1.02, fontsize=11, fontweight="bold", color="#1f2430")
    chart.set_xlabel(along, fontsize=9, color="#5b6472", labelpad=2)
    chart.set_xlim(0, 1.02 * max(end, 1))
    chart.locator_params(axis="x", nbins=5, integer=True)
    chart.locator_params(axis="y", nbins=5)
    chart.tick_params(labelsize=9, length=0, labelcolor="#5b6472")
    chart.grid(color="#e5e8ee")
    chart.spines[:].set_visible(False)
    if not chart.lines:
        chart.text(0.5, 0.5, "nothing measured yet", ha="center", color=GREY, transform=chart.transAxes)
