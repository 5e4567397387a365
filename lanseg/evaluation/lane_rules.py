"""Marks a model whose labels are whole lanes."""

from __future__ import annotations

from lanseg.checkpoint import LaneRules, ModelCard
from lanseg.data.dataset import Dataset


def fit_lane_rules(card: ModelCard, predict: object, dataset: Dataset) -> LaneRules | None:
    return LaneRules() if dataset.whole_lanes else None
