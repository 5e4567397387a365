"""A road's plan: its lanes, the lines between them, and where the asphalt ends."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from lanseg.scenes.camera import FAR, STATIONS
from lanseg.scenes.rng import Rng

_DASHES = {(3, 9): 5, (3.7, 11): 3, (2, 4): 5, (4, 6): 3, (6, 9): 4, (3, 6): 2, (6, 12): 1, (4, 2): 1, (1, 3): 1}
"""Metres of paint and of gap, in many countries."""
_FEATURES = {"arrows": 6, "word": 2, "bicycle": 0.5, "diamonds": 0.7, "bars": 0.7, "zebra": 1, "stop": 1, "box": 0.4}


@dataclass(frozen=True, eq=False)
class Line:
    across: np.ndarray
    """The lateral position at each of STATIONS."""
    color: str
    stripes: tuple[str, ...]
    """`solid`, `dashed` or `dots` (raised, with no paint). A double line has two."""
    width: float
    dash: tuple[float, float]
    near: float = 0.0
    far: float = FAR
    worn: tuple[float, float] = (0.0, 0.0)
    """A stretch in which the paint has gone."""
    is_lane: bool = True
    """False on the other carriageway, and past a junction."""

    @property
    def style(self) -> str:
        return "solid" if "solid" in self.stripes else "dashed"


@dataclass(frozen=True)
class Road:
    kind: str
    """`street`, `avenue`, `highway` or `country`."""
    boundaries: list[float]
    """The lateral position of each lane boundary, from the left, painted or not."""
    lines: list[Line]
    edges: tuple[np.ndarray, np.ndarray]
    """Where the asphalt ends on the left and right, at each of STATIONS."""
    verges: tuple[float, float]
    """Metres from each edge to what stands beside the road."""
    features: tuple[str, ...] = ()
    """The markings other than lane lines."""
    gore: tuple[np.ndarray, np.ndarray] | None = None
    """The hatched area between the lines of a fork or a merge."""
    junction: tuple[float, float] | None = None
    is_concrete: bool = False
    is_divided: bool = False
    """Another carriageway lies to the left."""

    @property
    def has_kerbs(self) -> bool:
        return self.kind in ("street", "avenue")

    @property
    def centres(self) -> list[float]:
        return [(left + right) / 2 for left, right in itertools.pairwise(self.boundaries)]

    def spot(self, rng: Rng, near: float, far: float) -> tuple[float, float]:
        """A random point on the road that is likely to be in view."""
        reach = rng.choice(2, 6)
        across = rng.uniform(max(self.boundaries[0], -reach), min(self.boundaries[-1], reach))
        return across, rng.log_uniform(near, far)


def choose_road(rng: Rng) -> Road:
    kind = rng.weighted({"street": 2, "avenue": 3, "highway": 4.5, "country": 1.3})
    most = {"street": 1, "avenue": 3, "highway": 3, "country": 1}[kind]
    left, right = (rng.integer(0, rng.choice(most, min(most, 2))) for _ in range(2))
    if kind == "country":
        left, right = rng.choice((1, 0), (1, 0), (0, 1))
    road = plain_road(kind, left, right, rng)
    if rng.chance(0.02 if kind == "highway" else 0.08):
        road = replace(road, lines=[])
    elif kind != "country" and rng.chance(0.16):
        side = 1 if road.is_divided else rng.choice(-1, 1, 1)
        road = with_fork(road, side, rng.uniform(-10, 25), rng.uniform(25, 70), rng.chance(0.3), rng.chance(0.6), rng)
    elif road.has_kerbs and rng.chance(0.22):
        road = with_junction(road, rng.choice(rng.uniform(-10, 8), rng.uniform(8, 35), rng.uniform(8, 35)), rng)
    count = rng.choice(0, 0, 1, 1, 2) if road.has_kerbs else rng.chance(0.25)
    features = [rng.weighted(_FEATURES) if road.has_kerbs else rng.choice("arrows", "word") for _ in range(count)]
    return replace(road, features=(*features, *["parking"] * (road.has_kerbs and rng.chance(0.08))))


def plain_road(kind: str, left: int, right: int, rng: Rng) -> Road:
    """A road with no fork or junction, and with `left` and `right` lanes beside the car's."""
    width = rng.uniform(3.3, 3.9) if kind == "highway" else rng.uniform(2.7, 3.7)
    steps = np.array([width * rng.uniform(0.95, 1.05) for _ in range(left + right + 1)])
    boundaries = (np.append(0, steps.cumsum()) - steps[:left].sum() - steps[left] / 2).tolist()
    has_kerbs, is_concrete = kind in ("street", "avenue"), rng.chance(0.4 if kind == "highway" else 0.08)
    paint, dash = rng.uniform(0.1, 0.16 if has_kerbs else 0.21), rng.weighted(_DASHES)
    divider = "dots" if kind == "highway" and rng.chance(0.4 if is_concrete else 0.1) else "dashed"
    is_two_way = left + right > 0 and rng.chance({"street": 0.75, "avenue": 0.35, "highway": 0, "country": 1}[kind])
    middle = (rng.integer(1, left) if left else 1) if is_two_way else None

    lines = []
    for index, across in enumerate(boundaries):
        stripes: tuple[str, ...]
        if index == middle:
            color = "yellow" if rng.chance(0.7) else "white"
            mixed = rng.choice(("solid", "dashed"), ("dashed", "solid"))
            stripes = rng.weighted({("solid",): 2, ("dashed",): 3.5, ("solid", "solid"): 3, mixed: 1})
        elif index in (0, len(boundaries) - 1):
            if rng.chance({"street": 0.55, "avenue": 0.2, "highway": 0.01, "country": 0.2}[kind]):
                continue
            color = "yellow" if rng.chance(0.45 if index == 0 and not is_two_way else 0.07) else "white"
            stripes = ("solid",) if rng.chance(0.93) else ("dashed",)
        else:
            color = "yellow" if rng.chance(0.04) else "white"
            stripes = rng.weighted({(divider,): 17, ("solid",): 2.5, ("solid", "solid"): 0.3, ("solid", "dashed"): 0.4})
        start = rng.log_uniform(2, 25)
        worn = (start, start + rng.uniform(1, 8)) if rng.chance(0.12) else (0.0, 0.0)
        line = Line(np.full_like(STATIONS, across), color, stripes, paint, dash, worn=worn)
        if stripes == ("dashed",) and rng.chance(0.07):  # The blocks beside a slip road.
            line = replace(line, width=rng.uniform(0.2, 0.4), dash=rng.choice((1, 1), (1, 3), (3, 3)))
        lines.append(line)

    edges = []
    for side, across in ((-1, boundaries[0]), (1, boundaries[-1])):
        shoulder = rng.uniform(1, 3.2) if rng.chance(0.6 if kind == "highway" else 0.25) else rng.uniform(0.2, 0.9)
        edges.append(np.full_like(STATIONS, across + side * shoulder))
    is_divided = not is_two_way and rng.chance(0.4)
    if is_divided:
        first = edges[0][0] - rng.uniform(1.5, 4)
        others = [first - index * width + 0 * STATIONS for index in range(3)]
        lines += [Line(each, "white", (rng.choice("solid", "dashed"),), paint, dash, is_lane=False) for each in others]
    verges = rng.log_uniform(1, 6 if has_kerbs else 15), rng.log_uniform(1, 6 if has_kerbs else 15)
    return Road(kind, boundaries, lines, (edges[0], edges[1]), verges, is_concrete=is_concrete, is_divided=is_divided)


def with_fork(road: Road, side: int, start: float, length: float, is_merge: bool, has_gore: bool, rng: Rng) -> Road:
    """With a gore, the outer lane leaves or joins the road. With none, a lane opens or closes beside it."""
    lanes = sorted((line for line in road.lines if line.is_lane), key=lambda line: -side * line.across[0])
    if len(lanes) < 2:
        return road
    outer, inner = lanes[:2]
    progress = np.maximum(STATIONS - start, 0) / length
    apart = side * 3.5 * (np.maximum(1 - progress, 0) if is_merge else np.minimum(progress, 4) ** 1.4)
    near, far = (0, start + length) if is_merge else (max(start, 0), FAR)
    lines, gore = [line for line in road.lines if line is not outer], None
    if has_gore:
        solid = replace(inner, stripes=("solid",), width=inner.width * rng.uniform(1, 1.7), worn=(0.0, 0.0))
        branch, gore = (
            replace(solid, across=inner.across + apart, near=near, far=far),
            (inner.across, inner.across + apart),
        )
        lines = [*(line for line in lines if line is not inner), solid, branch]
    else:
        apart = apart.clip(-3.5, 3.5)
        lines.append(replace(outer, color="white", stripes=("dashed",), near=near, far=far))
    lines.append(replace(outer, across=outer.across + apart))
    edges = (road.edges[0] + apart, road.edges[1]) if side < 0 else (road.edges[0], road.edges[1] + apart)
    return replace(road, lines=lines, edges=edges, gore=gore)


def with_junction(road: Road, start: float, rng: Rng) -> Road:
    """The lines stop `start` metres ahead, and go on past the junction."""
    end, is_solid = start + rng.uniform(15, 45), rng.chance(0.6)
    before = [replace(line, far=start, stripes=("solid",) if is_solid else line.stripes) for line in road.lines]
    after = [replace(line, near=end, is_lane=line.is_lane and start < 4 and end < 22) for line in road.lines]
    opening = np.clip(np.minimum(STATIONS - start - 3, end - 3 - STATIONS) / 4, 0, 1) ** 2 * 30
    edges = road.edges[0] - opening * rng.chance(0.8), road.edges[1] + opening * rng.chance(0.8)
    return replace(road, lines=before * (start > 1) + after, edges=edges, junction=(start, end))
