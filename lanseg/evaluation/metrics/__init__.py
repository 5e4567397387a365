"""Lane matching, and one module for each benchmark's official score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.data.dataset import Sample
from lanseg.evaluation.metrics import apollo, culane, curvelanes, tusimple
from lanseg.evaluation.metrics.lanes import Metric


class Benchmark(NamedTuple):
    """A model is scored on what its submission would hold."""

    metric: Callable[[], Metric]
    check: Callable[[Sequence[Sample]], None]
    """Refuses samples that lack its labels, before any is predicted."""
    score_files: Callable[[Path, Path, Path | None], Metric]
    """Takes the truth, a submission, and perhaps a list of images."""


BENCHMARKS = {
    "tusimple": Benchmark(tusimple.TuSimpleMetric, tusimple.check, tusimple.score_files),
    "culane": Benchmark(culane.CULaneMetric, culane.check, culane.score_files),
    "curvelanes": Benchmark(curvelanes.CurveLanesMetric, curvelanes.check, curvelanes.score_files),
    "apollo": Benchmark(apollo.ApolloMetric, apollo.check, apollo.score_files),
}
