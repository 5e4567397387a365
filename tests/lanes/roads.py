"""Masks of roads whose lines are known: paint laid out in metres, seen by a pinhole camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.classes import Classes

BINARY = Classes.from_names(["background", "lane"])
TYPED = Classes.from_names(["background", "solid", "dashed", "other"])
SLOTS = Classes.from_names(["background", "1", "2", "3", "4"], kinds=["background"] + ["slot"] * 4)
SOLID, DASHED, OTHER = 1, 2, 3
NEAR, FAR = 2.0, 70.0


@dataclass
class Painter:
    size: tuple[int, int] = (960, 540)
    bend: float = 0.0
    """One over the road's radius."""
    heading: float = 0.0
    camera_height: float = 1.5
    horizon: float = 0.5

    def __post_init__(self):
        self.mask = np.zeros(self.size[::-1], np.uint8)
        self.lines = []

    def project(self, side, ahead):
        side, ahead = np.broadcast_arrays(side, ahead)
        width, height = self.size
        focal = 0.8 * width
        x = width / 2 + focal * (side / ahead + self.heading + self.bend * ahead / 2)
        return np.column_stack([x, self.horizon * height + focal * self.camera_height / ahead])

    def fill(self, side, ahead, value):
        cv2.fillPoly(self.mask, [np.rint((self.project(side, ahead) - 0.5) * 16).astype(np.int32)], value, shift=4)

    def strip(self, side, start, stop, value, width=0.15):
        ahead = np.geomspace(start, stop, 24)
        self.fill(np.repeat([side - width / 2, side + width / 2], 24), np.r_[ahead, ahead[::-1]], value)

    def dashes(self, side, start=NEAR, dash=3.0, period=9.0):
        for ahead in np.arange(start, FAR - dash, period):
            self.strip(side, ahead, ahead + dash, DASHED)

    def line(self, side, style="solid", **dashes):
        self.lines.append(side)
        if style == "dashed":
            self.dashes(side, **dashes)
        elif style == "solid":
            self.strip(side, NEAR, FAR, SOLID)
        else:
            self.strip(side - 0.15, NEAR, FAR, SOLID)
            self.strip(side + 0.15, NEAR, FAR, SOLID) if style == "double" else self.dashes(side + 0.15, **dashes)
        return self

    def arrow(self, side, ahead, turn=0):
        if turn:
            outline = [(-1, 0), (-1, 26), (4, 36), (4, 44), (7, 31), (4, 19), (4, 27), (1, 21), (1, 0)]
        else:
            outline = [(-1, 0), (-1, 28), (-3, 28), (0, 45), (3, 28), (1, 28), (1, 0)]
        across, along = np.array(outline).T
        self.fill(side + across * 0.085 * (turn or 1), ahead + along * 0.1, OTHER)

    def crossing(self, ahead):
        """A stop line and a zebra, where the lines break off."""
        left, right = min(self.lines), max(self.lines)
        self.strip(0, ahead, ahead + 6.5, 0, width=60)
        self.strip((left + right) / 2, ahead, ahead + 0.4, OTHER, width=right - left)
        for side in np.arange(left + 0.3, right, 1.0):
            self.strip(side, ahead + 2, ahead + 5.5, OTHER, width=0.45)

    def side_of(self, lane):
        """Where a found lane is across the road, in metres, at each of its points within 35 m."""
        x, y = lane.points.T
        focal = 0.8 * self.size[0]
        ahead = focal * self.camera_height / np.maximum(y - self.horizon * self.size[1], 1e-6)
        return (((x - self.size[0] / 2) / focal - self.heading - self.bend * ahead / 2) * ahead)[ahead < 35]

    def count_right(self, lanes):
        """How many lines have a found lane that stays within 0.3 m of them."""
        sides = [side for side in map(self.side_of, lanes) if len(side)]
        return sum(any(np.abs(side - line).max() < 0.3 for side in sides) for line in self.lines)


def random_road(seed, size=(960, 540), symbols=True):
    random = np.random.default_rng(seed)
    uniform = random.uniform
    road = Painter(size, uniform(-1, 1) / 200, uniform(-0.04, 0.04), uniform(1.2, 1.9), uniform(0.4, 0.55))
    lane_width, shift = uniform(3.0, 3.8), uniform(-0.7, 0.7)
    period = random.choice([6, 9, 12])
    for place in range(-random.integers(1, 3), random.integers(1, 3)):
        style = random.choice(["solid", "dashed", "double", "mixed"], p=[0.35, 0.45, 0.12, 0.08])
        road.line((place + 0.5) * lane_width + shift, style, start=NEAR + uniform(0, period), period=period)
    if symbols:
        for side in road.lines[:-1]:
            if uniform() < 0.4:
                road.arrow(side + lane_width / 2, uniform(6, 20), random.integers(-1, 2))
        if uniform() < 0.3:
            road.crossing(uniform(12, 28))
    return road


def binary(mask):
    return (mask > 0).view(np.uint8)


def roughened(mask, seed):
    """A binary mask as a network gives it: soft corners, ragged edges, holes and stray specks."""
    height, width = mask.shape
    noise = np.random.default_rng(seed).normal(size=(height // 6, width // 6)).astype(np.float32)
    noise = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    soft = cv2.GaussianBlur(binary(mask).astype(np.float32), (0, 0), width / 800)
    return (((soft * (1 + 0.3 * noise) > 0.35) & (noise > -2.3)) | (noise > 3.4)).view(np.uint8)
