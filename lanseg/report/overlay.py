"""Draws the lanes of a frame as they are painted, and the car's own lane as a shaded area."""

from __future__ import annotations

import cv2
import numpy as np

from lanseg.classes import Color
from lanseg.lanes import Lane, Road, polylines
from lanseg.report.draw import INK, PAPER, caption, paste

PAINT: dict[str | None, Color] = {"white": (255, 255, 255), "yellow": (255, 214, 10), None: (80, 215, 255)}
"""A lane whose colour is unknown is drawn in blue."""
IN_LANE: Color = (30, 220, 110)
WARNING: Color = (255, 60, 40)

_SHADE_OPACITY = 0.3
_SUBPIXEL_BITS = 3
_DASHES = 1 - (1 - np.linspace(0, 1, 14, endpoint=False)) ** 1.6
"""Where dashes start and end along a lane. They get shorter with distance."""
_GRID_COLOR: Color = (70, 74, 82)
_VIEW_METRES = (28, 45)
_STRAIGHT_RADIUS = 3000


def draw_lanes(image: np.ndarray, road: Road) -> None:
    """Draws in place, with each lane's track number and the car's measurements."""
    unit = max(round(max(image.shape[:2]) / 640), 1)
    if lines := road.ego_lines:
        _shade(image, *lines, WARNING if road.departure else IN_LANE)
    for lane in road.lanes:
        pieces = [lane.points]
        if lane.style == "dashed":
            dense, ends = polylines.resample(lane.points, 200), (_DASHES * 200).astype(int).reshape(-1, 2)
            pieces = [dense[np.linspace(start, stop, 3).astype(int)] for start, stop in ends]
        thickness = 2 * unit if lane.seen else unit
        # The dark edge sets a white line off from the paint under it.
        _polylines(image, pieces, PAPER, thickness + 2, cv2.LINE_8)
        _polylines(image, pieces, PAINT[lane.color], thickness)
    for lane in road.lanes:
        if lane.track is not None:
            label = caption(f" {lane.track} ", 7 * unit + 2)
            left, top = np.maximum(lane.points[len(lane.points) // 3] - np.divide(label.shape[1::-1], 2), 0).astype(int)
            paste(image, label, left, top)
    for index, text in enumerate(_measurements(road)):
        label = caption(text, 10 * unit + 2)
        paste(image, label, 6 * unit, 6 * unit + index * label.shape[0])
    if any(lane.points_m is not None for lane in road.lanes):
        view = _view_from_above(road, max(min(image.shape[0] * 2 // 5, image.shape[1] // 3), 8), unit)
        paste(image, view, max(image.shape[1] - view.shape[1] - 6 * unit, 0), 6 * unit)


def _shade(image: np.ndarray, left: Lane, right: Lane, color: Color) -> None:
    """Shade the area between two lines, down to the frame's corner where one of them leaves by the side."""
    bottom = max(left.points[0, 1], right.points[0, 1])
    outline = np.vstack([(left.points[0, 0], bottom), left.points, right.points[::-1], (right.points[0, 0], bottom)])
    corners = outline.astype(np.int32)
    x, y, width, height = cv2.boundingRect(corners)
    if (box := image[y : y + height, x : x + width]).size:
        filled = cv2.fillPoly(box.copy(), [corners], color, offset=(-x, -y))
        cv2.addWeighted(box, 1 - _SHADE_OPACITY, filled, _SHADE_OPACITY, 0, dst=box)


def _measurements(road: Road) -> list[str]:
    """The measurements that are known, rounded to their accuracy."""
    lines = []
    if road.offset_m is not None:
        lines.append(f" offset {abs(road.offset_m):.2f} m {_side(road.offset_m)} ")
    elif road.offset is not None:
        lines.append(f" offset {abs(road.offset):.0%} of the lane, {_side(road.offset)} ")
    if (heading := road.heading_deg) is not None:
        lines.append(f" heading {abs(heading):.1f}° {_side(heading)} ")
    if (curvature := road.curvature_per_m) is not None:
        is_straight = abs(curvature) < 1 / _STRAIGHT_RADIUS
        bend = (
            "straight" if is_straight else f"bends {_side(curvature)}, radius {float(f'{1 / abs(curvature):.2g}'):g} m"
        )
        lines.append(f" {bend} ")
    if road.departure:
        lines.append(f" lane departure: {road.departure} ")
    return lines


def _side(value: float) -> str:
    return "right" if value > 0 else "left"


def _view_from_above(road: Road, height: int, unit: int) -> np.ndarray:
    """The lanes on the road, to scale, with the car at the bottom and a grid line every 10 m."""
    scale = height / _VIEW_METRES[1]
    view = np.full((height, round(_VIEW_METRES[0] * scale), 3), PAPER, np.uint8)
    car = np.array([view.shape[1] / 2, height - 1])
    for ahead in range(10, _VIEW_METRES[1], 10):
        view[(row := round(car[1] - ahead * scale))] = _GRID_COLOR
        paste(view, caption(f"{ahead} m", 5 * unit + 2), 1, row + 1)
    for lane in road.lanes:
        if lane.points_m is not None:
            _polylines(view, [car + lane.points_m * (scale, -scale)], PAINT[lane.color], unit)
    cv2.fillPoly(view, [np.rint(car + scale * np.array([(-0.9, 0), (0.9, 0), (0, -3)])).astype(np.int32)], INK)
    return view


def _polylines(
    image: np.ndarray, lines: list[np.ndarray], color: Color, thickness: int, kind: int = cv2.LINE_AA
) -> None:
    fixed = [np.rint((points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32) for points in lines]
    # A thick anti-aliased line takes time for each joint, and most joints lie on a straight stretch.
    fixed = [cv2.approxPolyDP(points, 2**_SUBPIXEL_BITS / 3, closed=False) for points in fixed]
    cv2.polylines(image, fixed, False, color, thickness, kind, _SUBPIXEL_BITS)
