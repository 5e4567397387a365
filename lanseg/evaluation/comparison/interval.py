"""How far a difference between two models can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

CONFIDENCE = 0.95
_DRAWS = 1000


def difference(score: Callable[[np.ndarray], np.ndarray], first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """The second model's score less the first's, given their tallies with a row for each sequence.

    The spread comes from drawing whole sequences with replacement, the same ones for both models. Percentiles of the
    draws would be far too narrow for a few sequences: three that agree by chance, one time in four, would pass for
    proof. So the interval is Student's t times the draws' deviation. One sequence gives no interval.
    """
    from scipy.special import stdtrit

    # A sequence with nothing marked on any side is no evidence.
    scored = ~(np.isnan(score(first)) & np.isnan(score(second)))
    tallies, count = np.stack([first[scored], second[scored]]).astype(float), int(scored.sum())
    if not count:
        return {"difference": None, "interval": None, "verdict": "unproven"}

    def gain(weights: np.ndarray) -> float:
        # Where a score has nothing to count, truth and prediction are both empty, and so agree.
        before, after = np.nan_to_num(score(weights @ tallies), nan=1)
        return float(after - before)

    found = gain(np.ones(count))
    if count == 1:
        return {"difference": found, "interval": None, "verdict": "unproven"}
    random = np.random.default_rng(0)
    draws = [gain(np.bincount(random.integers(count, size=count), minlength=count)) for _ in range(_DRAWS)]
    reach = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.std(draws) * np.sqrt(count / (count - 1)))
    low, high = max(found - reach, -1.0), min(found + reach, 1.0)
    verdict = "better" if low > 0 else "worse" if high < 0 else "unproven"
    return {"difference": found, "interval": [low, high], "verdict": verdict}
