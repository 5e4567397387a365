"""A run's report.html, which needs no server and no network, and its curves.png and previews."""

from __future__ import annotations

import gc
import html
import platform
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lanseg.checkpoint import Metadata, without_paths
from lanseg.classes import Classes, Color
from lanseg.config.load import dump_config
from lanseg.confusion import PixelScores
from lanseg.report import draw, markup, sections
from lanseg.report.advice import RUN, Advice, advise, frame_causes
from lanseg.report.charts import BLUE, GREY, ORANGE, Sheet, name_lines, plot, quarters, style
from lanseg.report.history import SCORE_TITLES, History, Series, mean_score, read_history, smoothed
from lanseg.report.markup import Html, definitions, image, note, section, tag, text
from lanseg.report.panels import LEGEND, Frame, panels
from lanseg.system.files import write_whole
from lanseg.system.hardware import installed_versions
from lanseg.system.progress import duration
from lanseg.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_TITLES = ("Loss", "Scores", "Validation IoU by class", "Learning rate")
MAX_SLIDES = 32
_MAX_NAMED_CLASSES = 12
_PACKAGES = ("paddlepaddle", "paddlepaddle-gpu", "numpy", "opencv-python-headless", "pillow")


def write_report(
    run: Path,
    *,
    metadata: Metadata,
    confusion: np.ndarray | None,
    worst: Sequence[Frame],
    facts: Mapping[str, str],
    best_by: str,
    best_step: int,
) -> None:
    """Write report.html and curves.png. `confusion` and `worst` are the latest validation's, if there was one."""
    history = read_history(run / "metrics.jsonl", best_step=best_step)
    classes = metadata.classes
    picture = draw_curves(history, classes)
    # A Matplotlib figure has reference cycles, and in a large process a dozen pile up before they are collected.
    gc.collect()
    draw.save_image(run / "curves.png", picture)
    charts = (image(draw.encode_jpeg(chart), title) for title, chart in split_charts(picture).items())

    # A resumed run has earlier scores in its log, but not their pixels.
    by_class = matrix = frames = note("Shown after the next validation." if history.best else "No validation yet.")
    scores, first = None, []
    if confusion is not None:
        scores = PixelScores(confusion, classes.names)
        by_class, matrix = sections.class_table(confusion, classes), sections.confusion_table(confusion, classes)
        why = frame_causes(worst, scores)
        frames = _worst_frames(worst, why, classes) if worst else frames
        first = [section("next", "What to try next", _advice(advise(metadata, history, scores, worst, why)), wide=True)]
    if history.best and (by_data := history.best["val"].get("by_data")):
        heading = f"By data set, at the best step ({history.best['step']:,})"
        first.append(section("data", heading, sections.data_table(by_data), wide=True))
    parts = [
        *first,
        section("timeline", "One frame over time", _slider(timeline(run), classes), wide=True),
        section("curves", "Curves", tag("div", *charts, class_="charts"), wide=True),
        section("classes", "IoU by class", by_class),
        section("confusion", "Confusion matrix", matrix),
        section("worst", "Worst validation frames", frames, wide=True),
        section("run", "Run", definitions(facts), tag("h2", "Versions"), definitions(_versions())),
        section(
            "config", "Config", tag("pre", Html(html.escape(dump_config(without_paths(metadata.config)))), tabindex="0")
        ),
    ]
    script = markup.asset("slider.js")
    page = markup.page(run.resolve().name, _subtitle(metadata), _headlines(history, scores, best_by), parts, script)
    write_whole(run / "report.html", page)


def _subtitle(metadata: Metadata) -> str:
    model, (width, height) = metadata.config.model, metadata.geometry.size
    network = f"{model.name} with the {model.encoder} encoder" if model.encoder else model.name
    return (
        f"{network} · {width}×{height} · {len(metadata.classes)} classes · updated {time.strftime('%Y-%m-%d %H:%M %Z')}"
    )


def _headlines(history: History, scores: PixelScores | None, best_by: str) -> dict[str, str]:
    curves = {SCORE_TITLES[key]: series.points()[1] for key, series in history.lanes.items()}
    figures = {title: f"{values[-1]:.3f}" for title, values in curves.items() if len(values)}
    if scores is not None:
        figures |= {"foreground mIoU": f"{scores.foreground_miou:.3f}", "mIoU": f"{scores.miou:.3f}"}
    if best := history.best:
        what = SCORE_TITLES[best_by] + (" (mean of the sets)" if "by_data" in best["val"] else "")
        figures[f"best {what}, at step {best['step']:,}"] = f"{mean_score(best['val'], best_by):.3f}"
    if last := history.last:
        figures[f"steps, {last['samples']:,} samples"] = f"{last['step']:,}"
        figures["training time"] = duration(last["seconds"])
    return figures


def _advice(advice: Sequence[Advice]) -> Html:
    items = (
        text(tag("b", action), f" {reason} ", tag("code", command) if command else "")
        for action, reason, command in advice
    )
    remark = f"{RUN} is this run's folder. The advice is from the latest validation, so let the run end first."
    return text(markup.bullets(items), note(remark))


def _slider(previews: Sequence[tuple[int, Path]], classes: Classes) -> Html:
    if not previews:
        return note("No preview yet.")
    # A prediction changes most at the start, so a long run keeps more of its early pictures.
    places = np.linspace(0, 1, MAX_SLIDES) ** 2 * max(len(previews) - MAX_SLIDES, 0)
    kept = [previews[index + round(place)] for index, place in enumerate(places[: len(previews)])]
    last = len(kept) - 1
    slides = (image(file.read_bytes(), f"step {step:,}", hidden=at < last) for at, (step, file) in enumerate(kept))
    controls = Html(
        f'<input id="slider" type="range" min="0" max="{last}" value="{last}" aria-label="Training step">'
        f'<output id="step" for="slider">step {kept[last][0]:,}</output>'
    )
    legend = markup.legend(_class_legend(classes))
    return text(tag("div", *slides, id="slides"), tag("div", controls, class_="controls"), legend)


def _worst_frames(frames: Sequence[Frame], why: Sequence[str], classes: Classes) -> Html:
    parts = [markup.legend(LEGEND)]
    for frame, cause in zip(frames, why, strict=True):
        score = "" if frame.score is None else text(tag("b", f"IoU {frame.score:.3f}"), " ")
        parts.append(sections.frame_panels(text(score, frame.name, f" · {cause}" if cause else ""), frame, classes))
    return text(*parts)


def _versions() -> dict[str, str]:
    versions = {"lanseg": __version__, "Python": platform.python_version(), "system": platform.platform()}
    return versions | installed_versions(_PACKAGES)


# The curves


def draw_curves(history: History, classes: Classes) -> np.ndarray:
    sheet = Sheet()
    loss, means, by_class, lr = sheet.charts
    _plot_loss(loss, history.loss)
    _plot_means(means, history)
    _plot_classes(by_class, history, classes)
    plot(lr, history.lr, color=BLUE)
    lr.set_ylim(bottom=0)
    lr.yaxis.set_major_formatter("{x:.2g}")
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


# The previews: what the model sees, what it should find, and what it finds

_TIMELINE_SIDE = 960
_MAX_LEGEND_CLASSES = 48


def write_preview(run: Path, step: int, frames: Sequence[Frame], classes: Classes) -> None:
    """Write a row of panels for each frame, and keep the first one's prediction for the report's slider."""
    if not frames:
        return
    tiles = []
    for frame in frames:
        titles = {"image": frame.name, "errors": "errors" if frame.score is None else f"errors (IoU {frame.score:.3f})"}
        titles["lanes"] = frame.lane_caption
        tiles += [(titles.get(kind, kind), panel) for kind, panel in panels(frame, classes).items()]
    sheet = draw.contact_sheet(tiles, columns=len(tiles) // len(frames))
    keys = _class_legend(classes)[:_MAX_LEGEND_CLASSES], LEGEND
    name = f"step-{step:06d}.jpg"
    draw.save_image(run / "previews" / name, np.vstack([sheet, *(draw.legend(key, sheet.shape[1]) for key in keys)]))
    first = frames[0].fitted(_TIMELINE_SIDE)
    picture = draw.overlay(first.image, first.predicted, classes)
    draw.save_image(run / "previews" / "timeline" / name, picture)


def discard_previews_after(run: Path, step: int) -> None:
    """Delete the previews of the steps that a resumed run will repeat."""
    for folder in (run / "previews", run / "previews" / "timeline"):
        for number, file in _by_step(folder):
            if number > step:
                file.unlink(missing_ok=True)


def timeline(run: Path) -> list[tuple[int, Path]]:
    """One frame's prediction at each previewed step, in order."""
    return _by_step(run / "previews" / "timeline")


def _class_legend(classes: Classes) -> list[tuple[str, Color]]:
    return list(zip(classes.names[1:], classes.colors[1:], strict=True))


def _by_step(folder: Path) -> list[tuple[int, Path]]:
    numbered = ((file.stem.removeprefix("step-"), file) for file in folder.glob("step-*.jpg"))
    return sorted((int(number), file) for number, file in numbered if number.isdecimal())
