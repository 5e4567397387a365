"""report.html: a run's state as one file that needs no server and no network."""

from __future__ import annotations

import base64
import gc
import html
import importlib.metadata
import platform
import time
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from lanseg import draw
from lanseg.checkpoint import ModelCard
from lanseg.classes import Classes, Color
from lanseg.config.load import dump_config
from lanseg.confusion import PixelScores
from lanseg.system.files import write_whole
from lanseg.trainer.outputs import curves, previews
from lanseg.trainer.outputs.previews import Frame
from lanseg.version import __version__

MAX_SLIDES = 32
MAX_WORST = 8
MAX_MATRIX_CLASSES = 40
_PACKAGES = ("paddlepaddle", "paddlepaddle-gpu", "numpy", "opencv-python-headless", "pillow")


def write_report(
    run: Path, *, card: ModelCard, confusion: np.ndarray | None, worst: Sequence[Frame], facts: Mapping[str, str]
) -> None:
    """Write report.html and curves.png. `confusion` and `worst` are the latest validation's, if there was one."""
    history = curves.read_history(run / "metrics.jsonl")
    picture = curves.draw_curves(history, card.classes)
    # A Matplotlib figure refers to itself, and in a process this large the collector lets a dozen pile up.
    gc.collect()
    draw.save_image(run / "curves.png", picture)
    scores = None if confusion is None else PixelScores(confusion, card.classes.names)
    # A resumed run has earlier scores in its log, but not their pixels.
    waiting = f'<p class="note">{"Shown after the next validation." if history.best else "No validation yet."}</p>'
    page = Template(_asset("page.html")).substitute(
        style=_asset("style.css"),
        title=_text(run.resolve().name),
        subtitle=_text(_subtitle(card)),
        headlines=_headlines(history, scores),
        charts="".join(_image(draw.encode_jpeg(chart), title) for title, chart in curves.split_charts(picture).items()),
        slider=_slider(previews.timeline(run), card.classes),
        classes=waiting if confusion is None else _class_table(confusion, card.classes),
        confusion=waiting if confusion is None else _confusion_table(confusion, card.classes),
        worst=_worst_frames(worst[:MAX_WORST], card.classes) if worst else waiting,
        facts=_definitions(facts),
        versions=_definitions(_versions()),
        config=html.escape(dump_config(card.config)),
    )
    write_whole(run / "report.html", page)


def _subtitle(card: ModelCard) -> str:
    model, (width, height) = card.config.model, card.geometry.size
    network = f"{model.name} on {model.encoder}" if model.encoder else model.name
    return f"{network} · {width}×{height} · {len(card.classes)} classes · updated {time.strftime('%Y-%m-%d %H:%M %Z')}"


def _headlines(history: curves.History, scores: PixelScores | None) -> str:
    figures: dict[str, str] = {}
    if scores is not None:
        figures |= {"foreground mIoU": f"{scores.foreground_miou:.3f}", "mIoU": f"{scores.miou:.3f}"}
    if best := history.best:
        figures[f"best foreground mIoU, at step {best['step']:,}"] = f"{best['val']['foreground_miou']:.3f}"
    if last := history.last:
        minutes, seconds = divmod(round(last["seconds"]), 60)
        figures[f"steps, {last['samples']:,} samples"] = f"{last['step']:,}"
        figures["training time"] = f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
    return "".join(f"<div><b>{value}</b>{label}</div>" for label, value in figures.items())


def _slider(timeline: Sequence[tuple[int, Path]], classes: Classes) -> str:
    if not timeline:
        return '<p class="note">No preview yet.</p>'
    # A prediction changes most at the start, so a long run keeps more of its early pictures.
    places = np.linspace(0, 1, MAX_SLIDES) ** 2 * max(len(timeline) - MAX_SLIDES, 0)
    kept = [timeline[index + round(place)] for index, place in enumerate(places[: len(timeline)])]
    last = len(kept) - 1
    slides = "".join(
        _image(file.read_bytes(), f"step {step:,}", hidden=index < last) for index, (step, file) in enumerate(kept)
    )
    return (
        f'<div id="slides">{slides}</div><div class="controls">'
        f'<input id="slider" type="range" min="0" max="{last}" value="{last}" aria-label="Training step">'
        f'<output id="step" for="slider">step {kept[last][0]:,}</output></div>'
        f"{_legend(previews.class_legend(classes))}"
    )


def _class_table(confusion: np.ndarray, classes: Classes) -> str:
    scores = PixelScores(confusion, classes.names)
    rows = []
    for name, color, true, predicted in zip(
        classes.names, classes.colors, confusion.sum(axis=1), confusion.sum(axis=0), strict=True
    ):
        iou = scores.iou[name]
        value = "n/a" if iou is None else f"{iou:.3f}"
        bar = f'<td class="bar"><span style="width:{iou or 0:.1%}"></span></td>'
        rows.append(
            f"<tr><th>{_swatch(name, color)}</th><td>{value}</td>{bar}<td>{true:,}</td><td>{predicted:,}</td></tr>"
        )
    head = '<tr><th>Class</th><td>IoU</td><td class="bar"></td><td>True pixels</td><td>Predicted</td></tr>'
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table></div>'


def _confusion_table(confusion: np.ndarray, classes: Classes) -> str:
    true = confusion.sum(axis=1)
    pixels = true + confusion.sum(axis=0)
    shown = sorted(index for index in np.argsort(-pixels, kind="stable")[:MAX_MATRIX_CLASSES] if pixels[index])
    rows = []
    for row in shown:
        cells = "".join(_confusion_cell(confusion[row, column], true[row], row == column) for column in shown)
        rows.append(f"<tr><th>{_text(classes.names[row])}</th>{cells}</tr>")
    head = "".join(f"<th><span>{_text(classes.names[column])}</span></th>" for column in shown)
    left_out = len(classes) - len(shown)
    return (
        '<p class="note">Of each true class (row), the percentage predicted as each class (column).'
        + (f" Left out, with the fewest pixels or none: {left_out} of {len(classes)} classes." if left_out else "")
        + f'</p><div class="scroll"><table class="matrix"><thead><tr><th></th>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )


def _confusion_cell(count: int, total: int, correct: bool) -> str:
    if not count:
        return "<td></td>"
    share = count / total
    style = f"background:rgba({'37,99,235' if correct else '220,38,38'},{share:.2f})" + ";color:#fff" * int(share > 0.6)
    return f'<td style="{style}" title="{count:,} pixels">{round(share * 100) or "&lt;1"}</td>'


def _worst_frames(frames: Sequence[Frame], classes: Classes) -> str:
    parts = [_legend(list(previews.ERROR_COLORS.items()))]
    for frame in frames:
        panels = previews.panels(frame, classes)
        figures = "".join(
            f"<figure>{_image(draw.encode_jpeg(panels[kind]), kind)}<figcaption>{kind}</figcaption></figure>"
            for kind in ("truth", "prediction", "errors")
        )
        score = "" if frame.score is None else f"<b>IoU {frame.score:.3f}</b> "
        parts.append(f'<h3>{score}{_text(frame.name)}</h3><div class="panels">{figures}</div>')
    return "".join(parts)


def _versions() -> dict[str, str]:
    versions = {"lanseg": __version__, "Python": platform.python_version(), "system": platform.platform()}
    for package in _PACKAGES:
        for found in importlib.metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return versions


def _definitions(entries: Mapping[str, str]) -> str:
    return "".join(f"<dt>{_text(key)}</dt><dd>{_text(value)}</dd>" for key, value in entries.items())


def _legend(entries: Sequence[tuple[str, Color]]) -> str:
    return f'<p class="legend">{"".join(f"<span>{_swatch(name, color)}</span>" for name, color in entries)}</p>'


def _swatch(name: str, color: Color) -> str:
    return f'<i style="background:rgb{color}"></i>{_text(name)}'


def _image(jpeg: bytes, alt: str, hidden: bool = False) -> str:
    return (
        f'<img alt="{_text(alt)}"{" hidden" * hidden} src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
    )


def _text(text: str) -> str:
    return html.escape(draw.printable(text))


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
