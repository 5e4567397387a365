"""images.csv and eval.html."""

from __future__ import annotations

import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lanseg.evaluation.metrics.pixels import PixelEvaluator
from lanseg.evaluation.out_folder import OutFolder
from lanseg.evaluation.review.diagnosis import SUSPECT_LABEL, causes
from lanseg.evaluation.review.rows import BANDS, Review, Row, foreground_miou, lane_f1
from lanseg.evaluation.review.sequences import sequences_of, summed
from lanseg.report import sections
from lanseg.report.markup import Html, bar, bullets, figure, note, page, section, table, tag, text
from lanseg.report.panels import Frame

CSV_FILE, PAGE_FILE = "images.csv", "eval.html"
MAX_FRAMES = 24
_MAX_GROUPS = 30
_MEANINGS = {
    SUSPECT_LABEL: "The model is sure of paint that the label lacks, or has elsewhere. Check the label.",
    "missed": "The label has marks that the model did not find.",
    "extra": "The model marks what the label does not have.",
    "shifted": "Both have the line, but in different places.",
    "wrong class": "Both have the mark, but as different classes.",
}


def write_review(
    out: OutFolder, review: Review, worst: Sequence[Frame], title: str, subject: str, notes: Sequence[str]
) -> Counter[str]:
    """`subject` says what was scored. Returns how many frames have each cause."""
    judged = zip(review.rows, causes([row.diagnosis for row in review.rows]), strict=True)
    ranked = sorted(judged, key=lambda each: (_score(*each), each[0].sample.name))
    rows, why = [row for row, _ in ranked], [cause for _, cause in ranked]
    tallies = np.stack([row.tally for row in rows])
    sequences = sequences_of([row.sample for row in rows])
    out.write(CSV_FILE, _csv(rows, why, tallies, sequences))

    scores, classes, counts = review.result().scores, review.scope.classes, Counter(filter(None, why))
    confusion = review.totals.member(PixelEvaluator).confusion
    labels = {"foreground_miou": "foreground mIoU", "lane_f1": "lane F1"}
    labels |= {"lane_precision": "lane precision", "lane_recall": "lane recall"}
    headlines = {label: figure(scores[key]) for key, label in labels.items()}
    headlines[f"bad frames, of {len(rows):,}"] = f"{counts.total():,}"
    parts = [
        section("causes", "What goes wrong", _cause_table(counts)),
        section("distance", "By distance up the frame", _band_table(review.bands)),
        section("classes", "IoU by class", sections.class_table(confusion, classes)),
        section("confusion", "Confusion matrix", sections.confusion_table(confusion, classes)),
        section("groups", "By folder or sequence", _group_table(rows, why, tallies, sequences), wide=True),
        section("worst", "Worst frames", *_worst_frames(worst, rows, why, review), wide=True),
    ]
    if "by_data" in scores:
        parts.insert(0, section("data", "By data set", sections.data_table(scores["by_data"]), wide=True))
    if notes:
        parts.insert(0, section("notes", "Notes", bullets(notes), wide=True))
    out.write(PAGE_FILE, page(title, subject, headlines, parts))
    return counts


def _score(row: Row, cause: str) -> float:
    return round(row.diagnosis.score(is_suspect=cause == SUSPECT_LABEL), 4)


def _csv(rows: Sequence[Row], why: Sequence[str], tallies: np.ndarray, sequences: Sequence[str]) -> str:
    writer = csv.writer(stream := io.StringIO())
    counted = ["lane_tp", "lane_fp", "lane_fn"]
    writer.writerow(["name", "score", "cause", "difference", "iou", "lane_f1", *counted, "sequence"])
    # A frame with no lanes, rightly predicted, is wholly right.
    ious, f1s = (np.nan_to_num(score(tallies), nan=1).round(4).tolist() for score in (foreground_miou, lane_f1))
    for row, cause, iou, f1, sequence in zip(rows, why, ious, f1s, sequences, strict=True):
        name, difference = _as_text(row.sample.name), row.diagnosis.kind if cause else ""
        writer.writerow([name, _score(row, cause), cause, difference, iou, f1, *row.tally[:3], _as_text(sequence)])
    return stream.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name


def _cause_table(counts: Counter[str]) -> Html:
    if not counts:
        return note("No frame is bad: truth and prediction differ only at the edges.")
    rows = [[text(tag("b", cause), note(_MEANINGS[cause])), f"{count:,}"] for cause, count in counts.most_common()]
    return table(["Likely cause", "Frames"], rows, "prose")


def _band_table(bands: np.ndarray) -> Html:
    rows = []
    for index, (right, true, found) in enumerate(bands.tolist()):
        if true or found:
            iou = right / (true + found - right)
            shares = [figure(right / whole if whole else None) for whole in (true, found)]
            place = f"{100 * (BANDS - index - 1) // BANDS}–{100 * (BANDS - index) // BANDS}%"
            rows.append([place, figure(iou), bar(iou), *shares, f"{true / max(bands[:, 1].sum(), 1):.1%}"])
    return text(
        note("Pixels of all marked classes, by height above the frame's bottom. The far road is at the top."),
        table(["Height", "IoU", "", "Recall", "Precision", "Labels"], rows),
    )


def _group_table(rows: Sequence[Row], why: Sequence[str], tallies: np.ndarray, groups: Sequence[str]) -> Html:
    if len(set(groups)) > max(len(rows) / 2, _MAX_GROUPS):  # Single pictures, not clips.
        groups = [row.sample.name.rpartition("/")[0] or "." for row in rows]
    names, sums = summed(groups, np.column_stack([np.ones(len(rows), int), [bool(each) for each in why], tallies]))
    ious, f1s = foreground_miou(sums[:, 2:]), lane_f1(sums[:, 2:])
    shown = [
        [names[at], figure(ious[at]), bar(ious[at]), figure(f1s[at]), f"{sums[at, 0]:,}", f"{sums[at, 1]:,}"]
        for at in np.argsort(ious, kind="stable")[:_MAX_GROUPS]
    ]
    which = "Worst first." if len(shown) == len(names) else f"The worst {len(shown)} of {len(names):,}."
    return text(note(which), table(["Name", "IoU", "", "Lane F1", "Frames", "Bad"], shown, "names"))


def _worst_frames(worst: Sequence[Frame], rows: Sequence[Row], why: Sequence[str], review: Review) -> list[Html]:
    parts = [
        note(sections.SCORE_MEANING, f" A label that looks wrong squares it. {CSV_FILE} has every frame."),
        sections.error_legend(),
    ]
    frames = {frame.name: frame for frame in worst}
    pictured = (each for each in zip(rows, why, strict=True) if each[0].sample.name in frames)
    for row, cause in itertools.islice(pictured, MAX_FRAMES):
        if row.diagnosis.error:
            said = f"{cause} ({row.diagnosis.kind})" if cause == SUSPECT_LABEL else cause or "close"
            scores = f"score {_score(row, cause):.3f}, IoU {figure(float(foreground_miou(row.tally)))}"
            heading = text(tag("b", said), f" {scores} · {row.sample.name}")
            parts.append(sections.frame_panels(heading, frames[row.sample.name], review.scope.classes))
    return parts if parts[2:] else [note("Every frame is exactly right.")]
