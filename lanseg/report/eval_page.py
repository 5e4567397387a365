"""What `lanseg eval --out` writes: eval.html, with the worst frames, and images.csv, with every frame."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanseg.classes import Classes
from lanseg.confusion import score_of, summed
from lanseg.report import sections
from lanseg.report.diagnosis import BAD, SUSPECT_LABEL
from lanseg.report.history import SCORE_TITLES
from lanseg.report.markup import Html, bar, bullets, legend, note, page, score_text, section, table, tag, text
from lanseg.report.panels import LEGEND, Frame

FILES = ("eval.html", "images.csv")
MAX_FRAMES = 24
_MAX_GROUPS = 30
_MEANINGS = {
    SUSPECT_LABEL: "The model confidently finds a marking where the label has none. Check the label.",
    "missed": "The label has markings that the model did not find.",
    "extra": "The model finds markings that the label does not have.",
    "shifted": "The label and the prediction have the line, but in different places.",
    "wrong class": "The label and the prediction have the marking, but as different classes.",
}


class Ranked(NamedTuple):
    """One frame, with its fields in the order that sorts the worst first."""

    score: float
    name: str
    place: int
    """Its index among the frames that were scored."""
    cause: str
    kind: str
    sequence: str
    lanes: list[int]
    iou: np.ndarray
    f1: np.ndarray
    """`iou` and `f1` are (numerator, denominator) pairs, as `score_of` takes them."""


def render(
    title: str,
    subject: str,
    notes: Sequence[str],
    *,
    scores: Mapping[str, Any],
    classes: Classes,
    confusion: np.ndarray,
    bands: np.ndarray,
    ranked: Sequence[Ranked],
    pictures: Mapping[int, Frame],
) -> str:
    """The HTML of eval.html. `pictures` has the worst frames, by their `place`."""
    counts = Counter(each.cause for each in ranked if each.cause)
    headlines = {title: score_text(scores[key]) for key, title in SCORE_TITLES.items() if key in scores}
    headlines[f"bad frames (score under {1 - BAD:g}), of {len(ranked):,}"] = f"{counts.total():,}"
    parts = [
        section("causes", "What goes wrong", _cause_table(counts)),
        section("distance", "By height in the frame", _band_table(bands)),
        section("classes", "IoU by class", sections.class_table(confusion, classes)),
        section("confusion", "Confusion matrix", sections.confusion_table(confusion, classes)),
        section("groups", "By clip or folder", _group_table(ranked), wide=True),
        section("worst", "Worst frames", *_worst_frames(ranked, pictures, classes), wide=True),
    ]
    if "by_data" in scores:
        parts.insert(0, section("data", "By data set", sections.data_table(scores["by_data"]), wide=True))
    if notes:
        parts.insert(0, section("notes", "Notes", bullets(notes), wide=True))
    return page(title, subject, headlines, parts)


def as_csv(ranked: Sequence[Ranked]) -> str:
    writer = csv.writer(stream := io.StringIO())
    counted = ["lane_tp", "lane_fp", "lane_fn"]
    writer.writerow(["name", "score", "cause", "difference", "iou", "lane_f1", *counted, "sequence"])
    # A frame with no true and no predicted lanes scores 1.
    ious, f1s = (np.nan_to_num(score_of(each), nan=1).round(4).tolist() for each in _iou_and_f1(ranked))
    for each, iou, f1 in zip(ranked, ious, f1s, strict=True):
        name, sequence = _as_text(each.name), _as_text(each.sequence)
        writer.writerow([name, each.score, each.cause, each.cause and each.kind, iou, f1, *each.lanes, sequence])
    return stream.getvalue()


def _iou_and_f1(ranked: Sequence[Ranked]) -> tuple[np.ndarray, np.ndarray]:
    return np.stack([each.iou for each in ranked]), np.stack([each.f1 for each in ranked])


def _as_text(name: str) -> str:
    """Escape a CSV cell that a spreadsheet would run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name


def _cause_table(counts: Counter[str]) -> Html:
    if not counts:
        return note("No frame is bad: truth and prediction differ only at the edges.")
    rows = [[text(tag("b", cause), note(_MEANINGS[cause])), f"{count:,}"] for cause, count in counts.most_common()]
    return table(["Likely cause", "Frames"], rows, "prose")


def _band_table(bands: np.ndarray) -> Html:
    rows, count = [], len(bands)
    for index, (right, true, found) in enumerate(bands.tolist()):
        if true or found:
            iou = right / (true + found - right)
            fractions = [score_text(right / whole if whole else None) for whole in (true, found)]
            place = f"{100 * (count - index - 1) // count}–{100 * (count - index) // count}%"
            rows.append([place, score_text(iou), bar(iou), *fractions, f"{true / max(bands[:, 1].sum(), 1):.1%}"])
    return text(
        note("Pixels of all foreground classes. 0% is the bottom of the frame, so the far road comes first."),
        table(["Height", "IoU", "", "Recall", "Precision", "Labelled pixels"], rows),
    )


def _group_table(ranked: Sequence[Ranked]) -> Html:
    groups = [each.sequence for each in ranked]
    if len(set(groups)) > max(len(ranked) / 2, _MAX_GROUPS):  # Single images, not clips.
        groups = [each.name.rpartition("/")[0] or "." for each in ranked]
    names, sums = summed(groups, np.array([(1, bool(each.cause)) for each in ranked]))
    ious, f1s = (score_of(summed(groups, each)[1]) for each in _iou_and_f1(ranked))
    shown = [
        [names[at], score_text(ious[at]), bar(ious[at]), score_text(f1s[at]), f"{sums[at, 0]:,}", f"{sums[at, 1]:,}"]
        for at in np.argsort(ious, kind="stable")[:_MAX_GROUPS]
    ]
    which = "Worst first." if len(shown) == len(names) else f"The worst {len(shown)} of {len(names):,}."
    return text(note(which), table(["Name", "IoU", "", "Lane F1", "Frames", "Bad"], shown, "names"))


def _worst_frames(ranked: Sequence[Ranked], pictures: Mapping[int, Frame], classes: Classes) -> list[Html]:
    if not pictures:
        return [note("Every frame is exactly right.")]
    order = " Frames with suspect labels are moved up the list. The CSV file beside this page has every frame."
    parts = [note(sections.SCORE_MEANING, order), legend(LEGEND)]
    for each in (each for each in ranked if each.place in pictures):
        said = f"{each.cause} ({each.kind})" if each.cause == SUSPECT_LABEL else each.cause or "small errors"
        iou = score_text(float(score_of(each.iou)))
        heading = text(tag("b", said), f" score {each.score:.3f}, IoU {iou} · {each.name}")
        parts.append(sections.frame_panels(heading, pictures[each.place], classes))
    return parts
