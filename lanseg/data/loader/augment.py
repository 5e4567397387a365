"""Augmentation at network size. All spatial changes form one matrix, so pixels are resampled once.

Both pipelines draw the same `Changes`. `augment` applies them on the host, and `models.on_device` on the device. On the
host, labels are kept as small patches, which warp far faster than whole planes.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.config.schema import AugmentConfig
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.cache import pack_with_image, read_on_grid, unpack_image
from lanseg.geometry import Geometry, runs_of, size_of, warp

NO_AUGMENTATION = AugmentConfig.model_validate(dict.fromkeys(AugmentConfig.model_fields, 0))
PADDING_GREY = 110
BLUR_TAPS = 5
_LEVELS = np.linspace(0, 1, 256)
_LABELS = struct.Struct("<2I")  # patches, runs
_BAND_ROWS = 128


class Changes(NamedTuple):
    """The augmentation of one sample, applied in this order. None skips a step."""

    mirrored: bool
    matrix: np.ndarray
    """The 3×3 affine transform, including the flip."""
    light: np.ndarray | None
    """A small uint8 shadow map, in which 255 is full light."""
    blur: float | None
    """The Gaussian's standard deviation, in pixels."""
    hue: np.ndarray | None
    """A 3×3 matrix to multiply each pixel by."""
    tones: np.ndarray | None
    """A look-up table for brightness, contrast and gamma."""


def draw_changes(config: AugmentConfig, size: Size, random: np.random.Generator) -> Changes:
    """Draw a random augmentation. Do not reorder the draws: resumed runs depend on their order."""
    mirrored = bool(random.random() < config.flip)
    matrix = _placement(config, size, mirrored, random)
    light = _shadow(size, random) if random.random() < config.shadow else None
    blur = random.uniform(0.4, 1.3) if random.random() < config.blur else None
    brightness, contrast, gamma, turn = random.uniform(-1, 1, 4)
    hue = tones = None
    if config.hue:
        # A rotation about the grey axis shifts hue without a conversion to HSV.
        hue = cv2.Rodrigues(np.full(3, math.radians(config.hue * turn) / math.sqrt(3)))[0]
    if config.brightness or config.contrast or config.gamma:
        levels = _LEVELS ** math.exp(config.gamma * gamma)
        levels = ((levels - 0.5) * (1 + config.contrast * contrast) + 0.5) * (1 + config.brightness * brightness)
        tones = np.clip(np.rint(levels * 255), 0, 255).astype(np.uint8)
    return Changes(mirrored, matrix, light, blur, hue, tones)


@dataclass(frozen=True)
class Patch:
    """A piece of the coverage (0–255) of a foreground class, or of IGNORE."""

    class_index: int
    left: int
    top: int
    coverage: np.ndarray


@dataclass(frozen=True)
class GridSample:
    image: np.ndarray
    patches: list[Patch]


def pack_patches(sample: Sample, dataset: Dataset, geometry: Geometry) -> bytes:
    image, planes = read_on_grid(sample, dataset, geometry)
    return pack_with_image(image, _pack_labels(planes))


def _pack_labels(planes: Mapping[int, np.ndarray]) -> bytes:
    patches = [patch for index, plane in planes.items() for patch in _cut(index, plane)]
    runs = [runs_of(patch.coverage) for patch in patches]
    boxes = [(patch.class_index, patch.left, patch.top, *size_of(patch.coverage)) for patch in patches]
    parts = [
        _LABELS.pack(len(boxes), sum(len(values) for values, _ in runs)),
        np.array(boxes, "<u2").tobytes(),
        *(lengths.astype("<u4").tobytes() for _, lengths in runs),
        *(values.tobytes() for values, _ in runs),
    ]
    return zlib.compress(b"".join(parts), 1)


def _cut(index: int, plane: np.ndarray) -> Iterator[Patch]:
    """Tight boxes around a plane's coverage, in bands, because a slanted line fills little of one large box."""
    for top in range(0, len(plane), _BAND_ROWS):
        band = plane[top : top + _BAND_ROWS]
        used = np.flatnonzero(band.max(axis=0))
        for columns in np.split(used, np.flatnonzero(np.diff(used) > _BAND_ROWS) + 1) if len(used) else ():
            _, skipped, _, height = cv2.boundingRect(piece := band[:, columns[0] : columns[-1] + 1])
            yield Patch(index, int(columns[0]), top + skipped, piece[skipped : skipped + height])


def unpack_patches(packed: memoryview, size: Size) -> GridSample:
    image, compressed = unpack_image(packed, size)
    labels = zlib.decompress(compressed)
    box_count, run_count = _LABELS.unpack_from(labels)
    boxes = np.frombuffer(labels, "<u2", 5 * box_count, _LABELS.size).reshape(-1, 5)
    lengths = np.frombuffer(labels, "<u4", run_count, _LABELS.size + boxes.nbytes)
    rest = np.repeat(np.frombuffer(labels, np.uint8, run_count, len(labels) - run_count), lengths)
    patches = []
    for index, left, top, width, height in boxes.tolist():
        patches.append(Patch(index, left, top, rest[: width * height].reshape(height, width)))
        rest = rest[width * height :]
    return GridSample(image, patches)


def augment(
    sample: GridSample, changes: Changes, mirror_order: Sequence[int], image: np.ndarray, labels: np.ndarray
) -> None:
    """Write into `image` (H×W×3) and `labels` (C×H×W, zeroed). Padding is in no class, so the loss ignores it."""
    size = size_of(image)
    warp(sample.image, changes.matrix, size, fill=PADDING_GREY, out=image)
    _place_labels(sample.patches, changes.matrix, mirror_order if changes.mirrored else range(len(labels)), labels)
    if changes.light is not None:
        light = cv2.resize(cv2.cvtColor(changes.light, cv2.COLOR_GRAY2RGB), size)
        cv2.multiply(image, light, dst=image, scale=1 / 255)
    if changes.blur is not None:
        cv2.GaussianBlur(image, (BLUR_TAPS, BLUR_TAPS), changes.blur, dst=image)
    if changes.hue is not None:
        cv2.transform(image, changes.hue, dst=image)
    if changes.tones is not None:
        cv2.LUT(image, changes.tones, dst=image)


def full_light(size: Size) -> np.ndarray:
    return np.full((max(size[1] // 8, 2), max(size[0] // 8, 2)), 255, np.uint8)


def _shadow(size: Size, random: np.random.Generator) -> np.ndarray:
    light = full_light(size)
    corners = random.uniform(-0.2, 1.2, (int(random.integers(3, 7)), 2)) * size_of(light)
    return cv2.fillPoly(light, [corners.astype(np.int32)], int(random.integers(90, 200)), cv2.LINE_AA)


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _placement(config: AugmentConfig, size: Size, mirrored: bool, random: np.random.Generator) -> np.ndarray:
    """A random affine transform. Scaling down pads the frame, and scaling up crops it."""
    zoom, turn, lean, across, down = random.uniform(-1, 1, 5)
    scale, angle = (1 + config.scale) ** zoom, math.radians(config.rotation * turn)
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    # A shear is how a flat road looks from elsewhere in the lane.
    flip_and_shear = np.array([[-1 if mirrored else 1, config.shear * lean, 0], [0, 1, 0], [0, 0, 1]])
    linear = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ flip_and_shear
    centre = _translation(size[0] * (0.5 + config.shift * across), size[1] * (0.5 + config.shift * down))
    return centre @ linear @ _translation(-size[0] / 2, -size[1] / 2)


def _place_labels(patches: Sequence[Patch], matrix: np.ndarray, order: Sequence[int], labels: np.ndarray) -> None:
    """Fill the frame with background, then warp each patch into its own box and take it out of the background."""
    background, (width, height) = labels[0], size_of(labels[0])
    corners = matrix[:2] @ [[0.5, width - 0.5, width - 0.5, 0.5], [0.5, 0.5, height - 0.5, height - 0.5], [1] * 4] - 0.5
    cv2.fillConvexPoly(background, np.rint(corners.T * 16).astype(np.int32), 255, shift=4)
    (a, b, _), (c, d, _) = matrix[:2].tolist()
    for patch in patches:
        # Interpolation spreads a patch one pixel past its box. Adjacent patches add up correctly along their seam.
        rows, columns = (side + 2 for side in patch.coverage.shape)
        x, y = (matrix[:2] @ (patch.left, patch.top, 1)).tolist()
        xs, ys = (
            [o + p * (i - 1) + q * (j - 1) for i in (0, columns) for j in (0, rows)]
            for o, p, q in ((x, a, b), (y, c, d))
        )
        left, top = max(int(min(xs)), 0), max(int(min(ys)), 0)
        right, bottom = min(math.ceil(max(xs)), width), min(math.ceil(max(ys)), height)
        if left >= right or top >= bottom:
            continue
        into_box = np.array([[a, b, x - left], [c, d, y - top], [0, 0, 1]])
        placed, box = warp(patch.coverage, into_box, (right - left, bottom - top)), np.s_[top:bottom, left:right]
        cv2.subtract(background[box], placed, dst=background[box])
        if patch.class_index != IGNORE:
            plane = labels[order[patch.class_index]][box]
            cv2.add(plane, placed, dst=plane)
