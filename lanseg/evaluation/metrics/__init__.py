"""One module a metric, and the tables of them."""

from lanseg.evaluation.metrics import apollo, culane, pixels, tusimple

GENERAL = (pixels.PixelEvaluator,)
"""Given together, for any data set."""
BENCHMARKS = {
    "tusimple": (tusimple.TuSimpleEvaluator, tusimple.check, tusimple.score_files),
    "culane": (culane.CULaneEvaluator, culane.check, culane.score_files),
    "apollo": (apollo.ApolloEvaluator, apollo.check, apollo.score_files),
}
"""For `--format`: the evaluator, what refuses samples that lack its labels, and what scores a submission's files."""
