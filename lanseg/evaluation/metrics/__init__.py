"""One module a metric, and the tables of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.data.dataset import Sample
from lanseg.evaluation.evaluator import Evaluator, Scope
from lanseg.evaluation.metrics import apollo, culane, lanes, pixels, tusimple, unseen


class Benchmark(NamedTuple):
    """A model is scored on what its submission would hold."""

    evaluator: Callable[[Scope], Evaluator]
    check: Callable[[Sequence[Sample]], None]
    """Refuses samples that lack its labels, before any is predicted."""
    score_files: Callable[[Path, Path, Path | None], Evaluator]
    """Takes the truth, a submission, and perhaps a list of images."""


GENERAL: tuple[Callable[[Scope], Evaluator], ...] = (pixels.PixelEvaluator, lanes.LaneEvaluator, unseen.UnseenEvaluator)
"""Given together, for any data set."""
BENCHMARKS = {
    "tusimple": Benchmark(tusimple.TuSimpleEvaluator, tusimple.check, tusimple.score_files),
    "culane": Benchmark(culane.CULaneEvaluator, culane.check, culane.score_files),
    "apollo": Benchmark(apollo.ApolloEvaluator, apollo.check, apollo.score_files),
}
