"""The official ApolloScape lane-mark score, which the Baidu competition also used."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lanseg.annotations.apollo import KNOWN_IDS, SCHEMES, SCORED_IDS
from lanseg.confusion import PixelScores, count_pairs
from lanseg.system.errors import LansegError


def score_pairs(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> PixelScores:
    """Score (truth, prediction) masks of raw ids. The confusion's last column holds predictions of ignored ids."""
    counts = np.zeros((256, 256), np.int64)
    for truth, predicted in pairs:
        if truth.shape != predicted.shape:
            sizes = ["×".join(map(str, mask.shape[1::-1] + mask.shape[2:])) for mask in (predicted, truth)]
            raise LansegError(f"A prediction is {sizes[0]} and its truth {sizes[1]}. Write masks at the frame's size.")
        counts += count_pairs(truth, predicted)
        _refuse_unknown_ids("true", counts.sum(axis=1))
        _refuse_unknown_ids("predicted", counts.sum(axis=0))
    rows = counts[list(SCORED_IDS)]
    scored = rows[:, SCORED_IDS]
    confusion = np.column_stack([scored, rows.sum(axis=1) - scored.sum(axis=1)])
    return PixelScores(confusion, SCHEMES["apolloscape"].classes.names)


def _refuse_unknown_ids(side: str, pixels_by_id: np.ndarray) -> None:
    if unknown := sorted(set(np.flatnonzero(pixels_by_id).tolist()) - KNOWN_IDS):
        raise LansegError(
            f"A {side} mask holds {', '.join(map(str, unknown[:8]))}, which ApolloScape has no id for. "
            "Masks must hold raw ids such as 200 and 214, as `lanseg infer --format apollo` writes them."
        )
