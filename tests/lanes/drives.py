"""Roads of exact geometry as a calibrated camera sees them, and as a model would give them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.geometry import Geometry
from lanseg.lanes import Lane, trace_scores
from lanseg.lanes.camera import Camera
from lanseg.lanes.polylines import resample
from lanseg.lanes.road import place_car
from tests.lanes.roads import BINARY


@dataclass(frozen=True)
class Shot:
    """The lines are circles about one centre. Angles are in degrees, and right and down are positive."""

    offset: float = 0.0
    heading: float = 0.0
    curvature: float = 0.0
    lane_width: float = 3.7
    lines: tuple = (-0.5, 0.5)
    """In lane widths from the lane's centre."""
    dashed: tuple = ()
    travelled: float = 0.0
    reach: float = 60.0
    height: float = 1.5
    pitch: float = 2.0
    roll: float = 0.0
    focal: float = 800.0
    distortion: tuple = (0.0, 0.0, 0.0, 0.0)
    is_fisheye: bool = False
    size: tuple = (960, 540)

    @property
    def matrix(self):
        return np.array([[self.focal, 0, self.size[0] / 2 + 6], [0, self.focal, self.size[1] / 2 - 4], [0, 0, 1]])

    def camera(self, **stated):
        known = {"height": self.height, "pitch": self.pitch, "roll": self.roll, "is_fisheye": self.is_fisheye}
        return Camera(self.matrix, np.array(self.distortion), size=self.size, **known | stated)

    def project(self, side, along):
        """Pixels of the road at `side` metres from the lane's centre and `along` it, where the lens covers them."""
        bend = self.curvature or 1e-7
        radius = 1 / bend - side
        x, z = 1 / bend - radius * np.cos(along * bend) - self.offset, radius * np.sin(along * bend)
        x, z = _turned(x, z, self.heading)
        y, z = _turned(np.full(len(z), self.height), z, self.pitch)
        y, x = _turned(y, x, self.roll)
        rays = np.column_stack([x, y, z])[np.hypot(x, y) < 0.95 * z]
        if not len(rays):
            return np.empty((0, 2))
        project = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
        return project(rays[:, None], np.zeros(3), np.zeros(3), self.matrix, np.array(self.distortion))[0][:, 0] + 0.5

    def mask(self, value=lambda number: 1):
        mask = np.zeros(self.size[::-1], np.uint8)
        for number, place in enumerate(self.lines, 1):
            starts = np.arange(-(self.travelled % 9), self.reach - 3, 9)
            for near, far in zip(starts, starts + 3, strict=True) if place in self.dashed else [(1, self.reach)]:
                along = np.geomspace(max(near, 0.5), max(far, 0.6), 40)
                left, right = (self.project(place * self.lane_width + edge, along) for edge in (-0.075, 0.075))
                if len(left) > 1 and len(right) > 1:
                    outline = np.rint((np.vstack([left, right[::-1]]) - 0.5) * 16).astype(np.int32)
                    cv2.fillPoly(mask, [outline], value(number), shift=4)
        return mask

    def true_lines(self):
        lines = [self.project(place * self.lane_width, np.geomspace(1, self.reach, 200)) for place in self.lines]
        lines = [line[((line >= 0) & (line <= self.size)).all(axis=1)] for line in lines]
        return [resample(line) for line in lines if len(line) > 1]

    def exact_road(self):
        return place_car([Lane(line, 1, "lane", 1.0) for line in self.true_lines()], self.size)

    def road(self):
        return trace_scores(views_of(self.mask()), self.size, BINARY, whole_lanes=False)


def _turned(aside, ahead, degrees):
    """As seen after turning towards `aside`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return aside * cos - ahead * sin, aside * sin + ahead * cos


def views_of(mask, class_count=2, geometry=None):
    """What a perfect model gives on a grid of 512×192."""
    geometry = geometry or Geometry(size=(512, 192), frame=mask.shape[::-1], crop_top=len(mask) // 3)
    scores = np.zeros((class_count, *geometry.size[::-1]), np.float32)
    for index, plane in geometry.coverage(mask, class_count).items():
        scores[index] = plane / 255
    return [(geometry, scores)]


def random_shot(seed):
    """A bend of 100 to 1,000 m, with two to four lines, through any ordinary lens and mounting."""
    random = np.random.default_rng(seed)
    uniform = random.uniform
    lines = tuple(np.arange(-random.integers(1, 3), random.integers(1, 3)) + 0.5)
    return Shot(
        offset=uniform(-1, 1),
        heading=uniform(-3, 3),
        curvature=random.choice([-1, 1]) / 10 ** uniform(2, 3),
        lane_width=uniform(3, 3.8),
        lines=lines,
        dashed=tuple(place for place in lines if uniform() < 0.5),
        travelled=uniform(0, 9),
        height=uniform(1.2, 2.2),
        pitch=uniform(-2, 5),
        focal=uniform(650, 1000),
        distortion=(uniform(-0.25, 0), uniform(0, 0.05), 0.001, -0.001),
    )
