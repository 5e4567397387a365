"""A model's scores frame by frame, and the ranking of its frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.data.dataset import Sample
from lanseg.evaluation.evaluator import Counts, Evaluator
from lanseg.evaluation.labels import Common
from lanseg.evaluation.metrics import BENCHMARKS
from lanseg.evaluation.metrics.lanes import Result
from lanseg.evaluation.names import frame_names, model_names, sequences_of
from lanseg.evaluation.selection import Selection
from lanseg.evaluation.workers import Scorer
from lanseg.report import eval_page
from lanseg.report.diagnosis import SUSPECT_LABEL, Diagnosis, causes
from lanseg.report.history import OFFICIAL_SCORES
from lanseg.report.panels import Frame
from lanseg.system.results import OutFolder


class Row(NamedTuple):
    """The results of one frame."""

    lanes: list[int]
    tallies: dict[str, np.ndarray]
    """For each score, the (numerator, denominator) pairs that `score_of` takes. They add up over frames."""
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
        """The frames to draw. They are predicted again, since it is known only at the end which they are."""
        frames = self.scorer.pictures(self.evaluator, [self.samples[index] for index in indices])
        return [replace(each, score=self.rows[at].diagnosis.score()) for at, each in zip(indices, frames, strict=True)]


def score_model(scorer: Scorer, selection: Selection, common: Common, index: int, *, review: bool) -> Scored:
    """Score one model. `index` is its position among the models of `selection` and `common`."""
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


def write_review(out: OutFolder, scored: Scored, subject: str, notes: Sequence[str]) -> tuple[list[Path], Counter[str]]:
    """Write eval.html and images.csv. Returns the files, and the number of frames with each cause."""
    dataset, samples, rows = scored.evaluator.dataset, scored.samples, scored.rows
    why, ranked = causes([row.diagnosis for row in rows]), []
    columns = zip(frame_names(dataset, samples), why, sequences_of(dataset, samples), rows, strict=True)
    for place, (name, cause, sequence, (lanes, tallies, diagnosis)) in enumerate(columns):
        score = round(diagnosis.score(is_suspect=cause == SUSPECT_LABEL), 4)
        iou, f1 = tallies["foreground_miou"], tallies["lane_f1"]
        ranked.append(eval_page.Ranked(score, name, place, cause, diagnosis.kind, sequence, lanes, iou, f1))
    ranked.sort()
    worst = [each.place for each in ranked[: eval_page.MAX_FRAMES] if rows[each.place].diagnosis.error]
    page = eval_page.render(
        " + ".join(model_names(scored.scorer.predictor.paths)),
        subject,
        [*notes, *scored.result.notes],
        scores=scored.result.scores,
        classes=scored.evaluator.classes,
        confusion=scored.total.confusion,
        bands=scored.total.bands,
        ranked=ranked,
        pictures=dict(zip(worst, scored.pictures(worst), strict=True)),
    )
    return out.write([page, eval_page.as_csv(ranked)]), Counter(filter(None, why))
