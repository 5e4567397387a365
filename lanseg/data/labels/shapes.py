"""Rasterises polygon and line labels. A pixel belongs to a shape if its centre is inside it.

OpenCV also fills every pixel that the outline touches, which widens a thin marking by a tenth or more.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanseg.classes import Classes, kind_by_name
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, LabelReader, Sample
from lanseg.data.discovery.source import Source
from lanseg.data.labels.class_names import folded, is_ignore, name_table, with_lines
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

DEFAULT_WIDTH = 10
"""Pixels, as LabelMe's own converter draws lines."""
WIDTH_FILE = "line_width.txt"
MAX_POINTS = 100_000
_MAX_COORDINATE = 1e7
_MAX_CROSSINGS = 4_000_000
_CAP = np.linspace(-np.pi / 2, np.pi / 2, 7)

Region = np.ndarray
"""Runs of pixels, N×2: where each starts and ends in the flattened frame."""


class Shape(NamedTuple):
    value: int
    region: Region
    layer: int = 0


def as_points(values: object, least: int) -> np.ndarray:
    """N×2 floats from pairs or a flat list. Raises ValueError with text that completes "the shape has …"."""
    if isinstance(values, list) and len(values) > 2 * MAX_POINTS:
        raise ValueError(f"more than {MAX_POINTS:,} points")
    try:
        points = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a coordinate that is not a number") from None
    if points.size % 2 or points.shape[1:] not in ((), (2,)):
        raise ValueError("coordinates that do not come in x y pairs")
    points = points.reshape(-1, 2)
    if not least <= len(points) <= MAX_POINTS:
        raise ValueError(f"{len(points):,} points, and needs {least} to {MAX_POINTS:,}")
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate that is not a finite position in or near the image")
    return points


@contextlib.contextmanager
def errors_in(shape: str, advice: str = "") -> Iterator[None]:
    """Turn a ValueError from parsing a shape into a LansegError that names the shape."""
    try:
        yield
    except ValueError as error:
        raise LansegError(f"{shape} has {error}.{advice}") from None


def check_size(sample: Sample, size: tuple[object, object], frame: Size) -> None:
    """Raise if the label file gives another image size, since its shapes would land in the wrong place."""
    if all(size) and [str(side).strip().removesuffix(".0") for side in size] != [str(side) for side in frame]:
        raise LansegError(
            f"{sample.label} was drawn on {size[0]}×{size[1]} but its image {sample.image} is "
            f"{frame[0]}×{frame[1]}. Use the image as it was when it was labelled."
        )


def polygon(points: np.ndarray, frame: Size) -> Region:
    """Fill a polygon by the even-odd rule. Coordinates are continuous, with pixel centres at +0.5."""
    return _scan(points[None], frame)


def stroke(points: np.ndarray, width: float, frame: Size) -> Region:
    """A line through the points, `width` pixels across, with round ends and joins."""
    starts, ends = (points[:-1], points[1:]) if len(points) > 1 else (points, points)
    angles = np.arctan2(*(ends - starts).T[::-1])[:, None] + _CAP
    caps = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * (width / 2)
    # The tiny shift breaks the tie for a pixel centre exactly on an edge, the same way in every segment.
    return _scan(np.concatenate([ends[:, None] + caps, starts[:, None] - caps], axis=1) - 1e-7, frame)


def dots(points: np.ndarray, width: float, frame: Size) -> Region:
    return np.concatenate([stroke(point[None], width, frame) for point in points])


def outlines(parts: Sequence[np.ndarray], width: float, frame: Size) -> Region:
    """Fill polygons, or stroke those with no area: that is how tools export a line to a polygon-only format."""
    if all(map(has_no_area, parts)):
        regions = [stroke(part, width, frame) for part in parts if np.ptp(part, axis=0).max() > width]
    else:
        regions = [polygon(part, frame) for part in parts]
    return np.concatenate([np.zeros((0, 2), np.int64), *regions])


def has_no_area(points: np.ndarray) -> bool:
    x, y = (points - points[0]).T
    is_flat = abs(np.dot(x[:-1], y[1:]) - np.dot(x[1:], y[:-1])) <= 1e-9 * max(np.abs(x).max(), np.abs(y).max()) ** 2
    if not is_flat:
        return False
    # A self-crossing polygon can also have a signed area of 0, but it covers pixels.
    scaled = (points - points.min(axis=0)) * 256 / max(np.ptp(points, axis=0).max(), 1e-9)
    return np.diff(polygon(scaled, (256, 256))).sum() < 256


def box(points: np.ndarray, degrees: float = 0) -> np.ndarray:
    """The corners of the upright box around the points, turned clockwise about its centre."""
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return _rotated(corners, corners.mean(axis=0), degrees) if degrees else corners


def ellipse(centre: np.ndarray, radii: np.ndarray | float, degrees: float = 0) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64)
    return _rotated(centre + np.column_stack([np.cos(angles), np.sin(angles)]) * radii, centre, degrees)


def patch(is_set: np.ndarray, left: int, top: int, frame: Size) -> Region:
    """The region of a small boolean mask whose top left corner is at (left, top)."""
    is_set = is_set[max(-top, 0) : max(frame[1] - top, 0), max(-left, 0) : max(frame[0] - left, 0)]
    rows, columns = np.nonzero(np.diff(is_set, axis=1, prepend=False, append=False))
    return ((rows + max(top, 0)) * frame[0] + columns + max(left, 0)).reshape(-1, 2)


def from_runs(runs: Sequence[int], shape: tuple[int, int]) -> np.ndarray:
    """Decode run lengths, the first of which is background. Raises ValueError, as `as_points` does."""
    if min(runs, default=0) < 0 or sum(runs) != shape[0] * shape[1]:
        raise ValueError(f"run lengths that do not add up to its {shape[0] * shape[1]:,} pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def paint(shapes: Iterable[Shape], frame: Size) -> np.ndarray:
    """Draw the shapes into a mask. Within a layer smaller shapes go on top, so a road does not erase its lines."""
    mask = np.zeros(frame[0] * frame[1], np.uint8)
    for shape in sorted(shapes, key=lambda shape: (shape.layer, -_area(shape.region))):
        for start, end in shape.region.tolist():
            mask[start:end] = shape.value
    return mask.reshape(frame[::-1])


def _area(region: Region) -> int:
    """The number of pixels in a region. Its runs may overlap, as a stroke's do."""
    starts, ends = region[np.argsort(region[:, 0])].T
    reached = np.maximum.accumulate(ends)
    return int((reached - np.maximum(starts, np.r_[0, reached][:-1])).sum())


def _rotated(points: np.ndarray, centre: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return centre + (points - centre) @ np.array([[cos, sin], [-sin, cos]])


def _scan(polygons: np.ndarray, frame: Size) -> Region:
    """Scan-convert polygons (P×N×2): find where each edge crosses each row of centres, and pair the crossings."""
    width, height = frame
    (x0, y0), (x1, y1) = polygons.reshape(-1, 2).T, np.roll(polygons, -1, axis=1).reshape(-1, 2).T
    first, stop = np.clip(np.floor(np.sort([y0, y1], axis=0) + 0.5), 0, height).astype(np.int64)
    counts = stop - first
    if counts.sum() > _MAX_CROSSINGS:
        raise ValueError(f"an outline that crosses rows of pixels more than {_MAX_CROSSINGS:,} times")
    edge = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(len(edge)) + (stop - np.cumsum(counts))[edge]
    xs = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    offsets = rows * width + np.clip(np.ceil(xs - 0.5), 0, width).astype(np.int64)
    span = width * height + 1  # Sorting polygon by polygon keeps each one's crossings in pairs.
    return (np.sort(edge // polygons.shape[1] * span + offsets) % span).reshape(-1, 2)


def read_line_width(source: Source) -> int:
    """The width from `data.line_width`, or else from line_width.txt. LabelMe and CVAT store no width."""
    if source.config.line_width or not (files := source.nearest(WIDTH_FILE)):
        return source.config.line_width or DEFAULT_WIDTH
    widths = {read_text(file, 1 << 10).strip() for file in files}
    if len(widths) > 1:
        raise LansegError(
            f"{source.use(*files)} in {source.root} give different widths. Choose one in data.line_width."
        )
    if not (text := widths.pop()).isdecimal() or not 1 <= int(text) <= 1000:
        raise LansegError(f"{files[0]} must hold one whole number from 1 to 1000: the lines' width in pixels.")
    source.use(*files)
    return int(text)


def shape_dataset(
    source: Source,
    format_name: str,
    classes: Classes,
    reader: LabelReader,
    samples: Sequence[Sample],
    labels: Iterable[str] = (),
    drawn: Iterable[tuple[str, bool]] = (),
    has_lines: bool = True,
) -> Dataset:
    """Build a data set whose labels are shapes. `labels` are all the names that the shapes may have.

    `drawn` has each shape's label, and whether it is a line. It is read only if a name does not say what its class is.
    """
    if not all(map(kind_by_name, classes.names[1:])):
        numbers = name_table(classes.names)
        # With two classes, every other label is merged into the second.
        votes = Counter((numbers.get(folded(label), len(classes) == 2), is_line) for label, is_line in drawn)
        classes = with_lines(classes, [each for each in numbers.values() if votes[each, True] > votes[each, False]])
    ignored = ", ".join(sorted(set(filter(is_ignore, labels))))
    source.decisions.setdefault("background", f"{classes.names[0]}, outside every shape")
    source.decisions.setdefault("ignored", f"shapes labelled {ignored}" if ignored else "nothing")
    return source.dataset(format_name, classes, reader, samples, uses=["line_width"] if has_lines else [])
