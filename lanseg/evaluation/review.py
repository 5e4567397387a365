"""A model's scores frame by frame, and the two files that show them: images.csv and eval.html."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.data.dataset import Sample
from lanseg.evaluation.evaluator import BANDS, Counts, Evaluator
from lanseg.evaluation.labels import Common
from lanseg.evaluation.metrics import BENCHMARKS
from lanseg.evaluation.metrics.lanes import Result
from lanseg.evaluation.names import frame_names, model_names, sequences_of
from lanseg.evaluation.selection import Selection
from lanseg.evaluation.workers import Scorer
from lanseg.report import sections
from lanseg.report.diagnosis import BAD, SUSPECT_LABEL, Diagnosis, causes
from lanseg.report.history import OFFICIAL_SCORES, SCORE_TITLES
from lanseg.report.markup import Html, bar, bullets, legend, note, page, score_text, section, table, tag, text
from lanseg.report.panels import LEGEND, Frame
from lanseg.system.results import OutFolder

FILES = ("eval.html", "images.csv")
MAX_FRAMES = 24
_MAX_GROUPS = 30
_MEANINGS = {
    SUSPECT_LABEL: "The model confidently finds a marking where the label has none. Check the label.",
    "missed": "The label has markings that the model did not find.",
    "extra": "The model finds markings that the label does not have.",
    "shifted": "Both have the line, but in different places.",
    "wrong class": "Both have the marking, but as different classes.",
}


class Row(NamedTuple):
    """What is kept of each frame."""

    lanes: list[int]
    tallies: dict[str, np.ndarray]
    """By score, pairs of a numerator and a denominator, which add up over frames. `score_of` takes them."""
    diagnosis: Diagnosis

    @classmethod
    def of(cls, counts: Counts, benchmark: str | None) -> Row:
        def f1(tp: int, fp: int, fn: int, **_: float) -> np.ndarray:
            return np.array([2 * tp, 2 * tp + fp + fn], float)

        hits, lanes = counts.confusion.diagonal(), counts.lanes.tolist()
        unions = counts.confusion.sum(axis=0) + counts.confusion.sum(axis=1) - hits
        tallies = {"foreground_miou": np.column_stack([hits, unions])[1:].ravel(), "lane_f1": f1(*lanes)}
        if benchmark:
            own = BENCHMARKS[benchmark].result(counts.official).scores
            tallies[OFFICIAL_SCORES[benchmark]] = np.array([own["accuracy"], 1]) if "accuracy" in own else f1(**own)
        assert counts.diagnosis
        return cls(lanes, tallies, counts.diagnosis)


def score_of(tallies: np.ndarray) -> np.ndarray:
    """The mean ratio of the pairs along the last axis. NaN where truth and prediction are both empty."""
    parts, wholes = tallies[..., ::2], tallies[..., 1::2]
    present = (wholes > 0).sum(axis=-1)
    return np.where(present, (parts / np.maximum(wholes, 1)).sum(axis=-1) / np.maximum(present, 1), np.nan)


def summed(groups: Sequence[str], values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct groups, and the sum of each one's rows of `values`."""
    numbers: dict[str, int] = {}
    members = [numbers.setdefault(group, len(numbers)) for group in groups]
    sums = np.zeros((len(numbers), *values.shape[1:]), values.dtype)
    np.add.at(sums, members, values)
    return list(numbers), sums


@dataclass(frozen=True)
class Scored:
    """One model on the selected frames."""

    scorer: Scorer
    evaluator: Evaluator
    samples: Sequence[Sample]
    total: Counts
    result: Result
    rows: Sequence[Row]
    """One for each sample, if it was reviewed."""

    def tallies(self, key: str) -> np.ndarray:
        return np.stack([row.tallies[key] for row in self.rows])

    def pictures(self, indices: Sequence[int]) -> list[Frame]:
        """Which frames to draw is known only at the end, so these few are predicted again."""
        frames = self.scorer.pictures(self.evaluator, [self.samples[index] for index in indices])
        return [replace(each, score=self.rows[at].diagnosis.score()) for at, each in zip(indices, frames, strict=True)]


def score_model(scorer: Scorer, selection: Selection, common: Common, index: int, *, review: bool) -> Scored:
    """`index` is the model's place among those that `selection` and `common` are for."""
    samples, rows = selection.samples, []
    evaluator = Evaluator.of(
        selection.dataset,
        samples,
        classes=common.classes,
        renumbering=common.renumberings[index],
        keep_crop=selection.keep_crop[index],
        review=review,
    )
    by_set = [evaluator.nothing() for _ in selection.dataset.parts]
    for counts, sample in zip(scorer.count(evaluator, samples), samples, strict=True):
        by_set[sample.set].add(counts)
        if review:
            rows.append(Row.of(counts, evaluator.benchmark))
    return Scored(scorer, evaluator, samples, evaluator.total(by_set), evaluator.result(by_set), rows)


class _Ranked(NamedTuple):
    """In the order that sorts the worst first."""

    score: float
    name: str
    place: int
    cause: str
    sequence: str
    row: Row


def write_review(out: OutFolder, scored: Scored, subject: str, notes: Sequence[str]) -> tuple[list[Path], Counter[str]]:
    """Returns the files, and how many frames have each cause."""
    dataset, samples, rows = scored.evaluator.dataset, scored.samples, scored.rows
    why = causes([row.diagnosis for row in rows])
    columns = zip(frame_names(dataset, samples), why, sequences_of(dataset, samples), rows, strict=True)
    ranked = sorted(
        _Ranked(round(row.diagnosis.score(is_suspect=cause == SUSPECT_LABEL), 4), name, place, cause, sequence, row)
        for place, (name, cause, sequence, row) in enumerate(columns)
    )
    scores, classes, counts = scored.result.scores, scored.evaluator.classes, Counter(filter(None, why))
    headlines = {title: score_text(scores[key]) for key, title in SCORE_TITLES.items() if key in scores}
    headlines[f"bad frames (score under {1 - BAD:g}), of {len(rows):,}"] = f"{counts.total():,}"
    parts = [
        section("causes", "What goes wrong", _cause_table(counts)),
        section("distance", "By height in the frame", _band_table(scored.total.bands)),
        section("classes", "IoU by class", sections.class_table(scored.total.confusion, classes)),
        section("confusion", "Confusion matrix", sections.confusion_table(scored.total.confusion, classes)),
        section("groups", "By clip or folder", _group_table(ranked), wide=True),
        section("worst", "Worst frames", *_worst_frames(ranked, scored), wide=True),
    ]
    if "by_data" in scores:
        parts.insert(0, section("data", "By data set", sections.data_table(scores["by_data"]), wide=True))
    if notes := [*notes, *scored.result.notes]:
        parts.insert(0, section("notes", "Notes", bullets(notes), wide=True))
    title = " + ".join(model_names(scored.scorer.predictor.paths))
    return out.write([page(title, subject, headlines, parts), _csv(ranked)]), counts


def _csv(ranked: Sequence[_Ranked]) -> str:
    writer = csv.writer(stream := io.StringIO())
    counted = ["lane_tp", "lane_fp", "lane_fn"]
    writer.writerow(["name", "score", "cause", "difference", "iou", "lane_f1", *counted, "sequence"])
    # A frame with no lanes, rightly predicted, is wholly right.
    ious, f1s = (np.nan_to_num(score_of(each), nan=1).round(4).tolist() for each in _iou_and_f1(ranked))
    for (score, name, _, cause, sequence, row), iou, f1 in zip(ranked, ious, f1s, strict=True):
        difference = row.diagnosis.kind if cause else ""
        writer.writerow([_as_text(name), score, cause, difference, iou, f1, *row.lanes, _as_text(sequence)])
    return stream.getvalue()


def _iou_and_f1(ranked: Sequence[_Ranked]) -> list[np.ndarray]:
    return [np.stack([each.row.tallies[key] for each in ranked]) for key in ("foreground_miou", "lane_f1")]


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
            fractions = [score_text(right / whole if whole else None) for whole in (true, found)]
            place = f"{100 * (BANDS - index - 1) // BANDS}–{100 * (BANDS - index) // BANDS}%"
            rows.append([place, score_text(iou), bar(iou), *fractions, f"{true / max(bands[:, 1].sum(), 1):.1%}"])
    return text(
        note("Pixels of all foreground classes. 0% is the bottom of the frame, so the far road comes first."),
        table(["Height", "IoU", "", "Recall", "Precision", "Labels"], rows),
    )


def _group_table(ranked: Sequence[_Ranked]) -> Html:
    groups = [each.sequence for each in ranked]
    if len(set(groups)) > max(len(ranked) / 2, _MAX_GROUPS):  # Single pictures, not clips.
        groups = [each.name.rpartition("/")[0] or "." for each in ranked]
    names, sums = summed(groups, np.array([(1, bool(each.cause)) for each in ranked]))
    ious, f1s = (score_of(summed(groups, each)[1]) for each in _iou_and_f1(ranked))
    shown = [
        [names[at], score_text(ious[at]), bar(ious[at]), score_text(f1s[at]), f"{sums[at, 0]:,}", f"{sums[at, 1]:,}"]
        for at in np.argsort(ious, kind="stable")[:_MAX_GROUPS]
    ]
    which = "Worst first." if len(shown) == len(names) else f"The worst {len(shown)} of {len(names):,}."
    return text(note(which), table(["Name", "IoU", "", "Lane F1", "Frames", "Bad"], shown, "names"))


def _worst_frames(ranked: Sequence[_Ranked], scored: Scored) -> list[Html]:
    if not (worst := [each for each in ranked[:MAX_FRAMES] if each.row.diagnosis.error]):
        return [note("Every frame is exactly right.")]
    order = " Frames with suspect labels are moved up the list. The CSV file beside this page has every frame."
    parts = [note(sections.SCORE_MEANING, order), legend(LEGEND)]
    for each, frame in zip(worst, scored.pictures([each.place for each in worst]), strict=True):
        said = (
            f"{each.cause} ({each.row.diagnosis.kind})" if each.cause == SUSPECT_LABEL else each.cause or "small errors"
        )
        iou = score_text(float(score_of(each.row.tallies["foreground_miou"])))
        heading = text(tag("b", said), f" score {each.score:.3f}, IoU {iou} · {each.name}")
        parts.append(sections.frame_panels(heading, frame, scored.evaluator.classes))
    return parts
