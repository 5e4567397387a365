"""Only for evaluation/, until it uses `submitted_lanes` and `at_rows` of lanseg.predict.submissions."""

from __future__ import annotations

from collections.abc import Sequence

from lanseg.predict.prediction import Prediction
from lanseg.predict.submissions import at_rows, submission_ids
from lanseg.predict.submissions import most_confident_lanes as surest_lanes

__all__ = ["CULANE_MOST_LANES", "submission_ids", "surest_lanes", "tusimple_lanes"]

CULANE_MOST_LANES = 4


def tusimple_lanes(prediction: Prediction, rows: Sequence[float]) -> list[list[int]]:
    return at_rows(surest_lanes(prediction, 5), rows, prediction.frame[0])
