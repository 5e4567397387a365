"""The names that tests/lanes/measure.py still imports from here."""

from types import SimpleNamespace
from typing import Any

from lanseg.evaluation.metrics.culane import pooled
from lanseg.evaluation.metrics.culane import score_image as score_image


def Scores(per_image: Any) -> Any:
    return SimpleNamespace(as_json=lambda: pooled(per_image.values()))
