"""compare.html."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanseg.classes import Classes
from lanseg.evaluation.comparison import tables
from lanseg.report import charts, draw, markup, sections
from lanseg.report.history import smoothed
from lanseg.report.markup import Html, figure, note, section, table, tag, text
from lanseg.report.panels import Frame, panels

FILE = "compare.html"
_CHARTS = {
    "foreground_miou_by_samples": "Validation IoU by samples",
    "foreground_miou_by_seconds": "Validation IoU by time",
    "train_iou_by_samples": "Training IoU",
    "loss_by_samples": "Loss",
}
_COLORS = (charts.BLUE, charts.ORANGE, "#16a34a", "#9333ea", "#db2777", "#0891b2", "#854d0e", charts.GREY)


def render(
    result: dict[str, Any], frames: Sequence[Sequence[Frame]], classes: Classes, subject: str, notes: Sequence[str]
) -> str:
    """`frames` has, for each frame, every model's view of it."""
    models = dict(zip(tables.letters(result), result["models"], strict=True))
    names = markup.definitions({letter: model["name"] for letter, model in models.items()})
    how = note(
        f"The interval comes from resampling whole sequences, of which there are {result['sequences']:,}. A difference "
        "is unproven if its interval holds 0. It does not cover the luck of a training run's seed."
    )
    settings = table(*tables.settings(result), "words") if result["settings"] else note("None.")
    parts = [
        section(
            "verdict",
            "Which is better",
            names,
            table(*tables.differences(result), "words"),
            how,
            markup.bullets(notes),
            wide=True,
        ),
        section(
            "scores", "Scores, speed and size", table(*tables.scores(result)), note("Speed is the network's alone.")
        ),
        section("settings", "Settings that differ", settings),
        section("curves", "Curves", _curves(models), wide=True),
        section("frames", "Frames where they differ most", _frames(frames, list(models), classes), wide=True),
    ]
    headlines = {f"foreground mIoU of {key}": figure(each["scores"]["foreground_miou"]) for key, each in models.items()}
    return markup.page("Comparison", subject, headlines, parts)


def _curves(models: dict[str, Any]) -> Html:
    if not any(model["curves"] for model in models.values()):
        return note("No model is in a run folder, so there are no curves.")
    sheet = charts.Sheet()
    for chart, (key, title) in zip(sheet.charts, _CHARTS.items(), strict=True):
        named, end = [], 1.0
        for index, (letter, model) in enumerate(models.items()):
            if model["curves"] and model["curves"][key]:
                x, y = np.array(model["curves"][key]).T
                is_noisy = not key.startswith("foreground")
                color, marker = _COLORS[index % len(_COLORS)], "" if is_noisy or len(x) > 30 else "o"
                chart.plot(x, smoothed(y) if is_noisy else y, color=color, marker=marker, markersize=3, linewidth=1.6)
                named.append(letter)
                end = max(end, x[-1])
        if named:
            charts.name_lines(chart, named)
        charts.style(chart, title, end, along=key.rpartition("_")[2])
    pictures = zip(charts.quarters(sheet.picture()), _CHARTS.values(), strict=True)
    return text(
        note("Each run's own log: its validation frames and its loss may not be the others'. An export has no log."),
        tag("div", *(markup.image(draw.encode_jpeg(picture), title) for picture, title in pictures), class_="charts"),
    )


def _frames(frames: Sequence[Sequence[Frame]], letters: Sequence[str], classes: Classes) -> Html:
    if not frames:
        return note("The models score the same on every frame.")
    parts = [note(sections.SCORE_MEANING), sections.error_legend()]
    for views in frames:
        drawn = [panels(view, classes) for view in views]
        captions = [
            f"errors of {letter}, score {figure(view.score)}" for letter, view in zip(letters, views, strict=True)
        ]
        errors = zip(captions, (each["errors"] for each in drawn), strict=True)
        parts.append(sections.picture_row(views[0].name, [("truth", drawn[0]["truth"]), *errors]))
    return text(*parts)
