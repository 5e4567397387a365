"""From a model's probabilities to lanes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanseg.checkpoint import LaneRules
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.geometry import Geometry, source_mask
from lanseg.lanes.extract import find_lanes
from lanseg.lanes.road import Road

Views = Sequence[tuple[Geometry, np.ndarray]]
"""Class probabilities, C×H×W, each with the geometry of its grid. They are averaged."""


def trace_scores(views: Views, frame: Size, classes: Classes, rules: LaneRules | None = None) -> Road:
    mask, confidence = source_mask(views, frame)
    return find_lanes(mask, classes, confidence)
