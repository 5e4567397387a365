"""Finding held-out images that look almost the same as a training image, such as the next frame of a video."""

from __future__ import annotations

import numpy as np

from lanseg.data.check.survey import Findings
from lanseg.data.dataset import Sample

NEAR = 4.0
"""The largest root-mean-square difference between near-duplicates' thumbnails, in grey levels."""

_DIMENSIONS = 12
_CANDIDATES = 8


def near_duplicates(findings: Findings, split: str) -> list[tuple[Sample, Sample]]:
    """Each sample of the split that is close to a training sample, but not identical, with the closest."""
    train, others = findings.good["train"], findings.good[split]
    pictures, first = np.unique(findings.facts.of("picture", train), return_index=True)
    train, others = train[first], others[~np.isin(findings.facts.of("picture", others), pictures)]
    if not len(train) or not len(others):
        return []
    closest = nearest_within(findings.facts.of("thumbnail", train), findings.facts.of("thumbnail", others), NEAR)
    pairs = zip(others[closest >= 0], train[closest[closest >= 0]], strict=True)
    return [(findings.samples[own], findings.samples[twin]) for own, twin in pairs]


def nearest_within(known: np.ndarray, queries: np.ndarray, distance: float) -> np.ndarray:
    """For each query, the index of a known row within that root-mean-square distance, or -1.

    A tree over the main components finds candidates, since dropping components never lengthens a distance.
    """
    from scipy.spatial import KDTree

    known, queries = known.astype(np.float32), queries.astype(np.float32)
    radius = distance * np.sqrt(known.shape[1])
    spread = known[:: len(known) // 2000 + 1]
    axes = np.linalg.svd(spread - spread.mean(axis=0), full_matrices=False)[2][:_DIMENSIONS].T
    _, candidates = KDTree(known @ axes).query(queries @ axes, _CANDIDATES, distance_upper_bound=radius)
    closest, shortest = np.full(len(queries), -1), np.full(len(queries), radius)
    for column in candidates.T:
        found = np.flatnonzero(column < len(known))
        gaps = np.linalg.norm(queries[found] - known[column[found]], axis=1)
        better = gaps < shortest[found]
        closest[found[better]], shortest[found[better]] = column[found[better]], gaps[better]
    return closest
