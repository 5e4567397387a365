"""Group a mask's pixels into lanes."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.lanes.road import Lane, Road


def find_lanes(mask: np.ndarray, classes: Classes, confidence: np.ndarray | None = None) -> Road:
    """One lane for each tall connected blob."""
    is_lane = np.isin(mask, [index for index, kind in enumerate(classes.kinds) if kind in ("line", "slot")])
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_lane.view(np.uint8))
    lanes = []
    for label in np.flatnonzero(stats[1:, cv2.CC_STAT_HEIGHT] > max(len(mask) / 20, 3))[:16] + 1:
        y, x = np.nonzero(labels == label)
        curve = np.polyfit(y + 0.5, x + 0.5, 2)
        rows = np.linspace(y.max() + 1, y.min(), 20)
        index = int(np.bincount(mask[y, x]).argmax())
        sure = 1.0 if confidence is None else float(confidence[y, x].mean())
        points = np.column_stack([np.polyval(curve, rows), rows])
        lanes.append(Lane(points, index, classes.names[index], sure, tuple(curve.tolist())))
    return Road(lanes)
