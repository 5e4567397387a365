"""Scores and frames as parts of a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanseg.classes import Classes
from lanseg.confusion import PixelScores
from lanseg.report import draw
from lanseg.report.history import SCORE_TITLES
from lanseg.report.markup import Html, bar, image, note, score_text, swatch, table, tag, text
from lanseg.report.panels import Frame, panels

MAX_MATRIX_CLASSES = 40
SCORE_MEANING = (
    "A frame's score is 1 if truth and prediction agree. A wrong pixel lowers it by how far it is from a right one, "
    "and by the model's confidence."
)
_JPEG_QUALITY = 85


def class_table(confusion: np.ndarray, classes: Classes) -> Html:
    ious = PixelScores(confusion, classes.names).iou.values()
    columns = classes.names, classes.colors, ious, confusion.sum(axis=1), confusion.sum(axis=0)
    rows = [
        [swatch(name, color), score_text(iou), bar(iou), f"{true:,}", f"{predicted:,}"]
        for name, color, iou, true, predicted in zip(*columns, strict=True)
    ]
    return table(["Class", "IoU", "", "True pixels", "Predicted"], rows)


def data_table(by_data: Mapping[str, Mapping[str, Any]]) -> Html:
    keys = [key for key in SCORE_TITLES if key in next(iter(by_data.values()))]
    rows = [[name, *(score_text(scores[key]) for key in keys)] for name, scores in by_data.items()]
    return table(["Data set", *(SCORE_TITLES[key] for key in keys)], rows, "names")


def confusion_table(confusion: np.ndarray, classes: Classes) -> Html:
    true = confusion.sum(axis=1)
    pixels = true + confusion.sum(axis=0)
    shown = sorted(index for index in np.argsort(-pixels, kind="stable")[:MAX_MATRIX_CLASSES] if pixels[index])
    rows = []
    for row in shown:
        cells = (_confusion_cell(confusion[row, column], true[row], row == column) for column in shown)
        rows.append(tag("tr", tag("th", classes.names[row]), *cells))
    head = tag("tr", tag("th"), *(tag("th", tag("span", classes.names[column])) for column in shown))
    left_out = len(classes) - len(shown)
    return text(
        note(
            "The percentage of each true class (row) that is predicted as each class (column).",
            f" The {left_out} rarest of the {len(classes)} classes are left out." if left_out else "",
        ),
        tag("div", tag("table", tag("thead", head), tag("tbody", *rows), class_="matrix"), class_="scroll"),
    )


def frame_panels(heading: str, frame: Frame, classes: Classes) -> Html:
    pictures = panels(frame, classes)
    shown = [
        ({"lanes": frame.lane_caption}.get(kind, kind), each) for kind, each in pictures.items() if kind != "image"
    ]
    return text(tag("h3", heading), picture_row(shown))


def picture_row(pictures: Sequence[tuple[str, np.ndarray]]) -> Html:
    figures = (
        tag("figure", image(draw.encode_jpeg(picture, _JPEG_QUALITY), caption), tag("figcaption", caption))
        for caption, picture in pictures
    )
    return tag("div", *figures, class_="panels", style=f"--columns:{min(len(pictures), 4)}")


def _confusion_cell(count: int, total: int, correct: bool) -> Html:
    if not count:
        return tag("td")
    fraction = count / total
    color = "37,99,235" if correct else "220,38,38"
    style = f"background:rgba({color},{fraction:.2f}){';color:#fff' if fraction > 0.6 else ''}"
    return tag("td", str(round(fraction * 100) or "<1"), style=style, title=f"{count:,} pixels")
