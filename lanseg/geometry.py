"""The one mapping between a source frame and the network's grid.

Coordinates are continuous: pixel (i, j) spans i..i+1 and j..j+1, so its centre is at +0.5. Sizes are (width, height).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from lanseg.classes import IGNORE
from lanseg.config.data import find_set
from lanseg.config.fields import MAX_NETWORK_SIDE, Size
from lanseg.config.schema import BirdsEye

# Downscaling may stop at this fraction of the grid's resolution, so 1020 rows are still halved on the way to 512.
_ENOUGH_DETAIL = 0.9
_MAX_FRAME_SIDE = 1 << 27
# A bird's-eye view shrinks near rows and magnifies far ones, so each band of rows is sampled at its own density.
_BANDS = 8
_LABEL_SUBSAMPLES, _MAX_SUBSAMPLES = 4, 128
_FROM_OPENCV = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_TO_OPENCV = np.linalg.inv(_FROM_OPENCV)


class Crop(BaseModel):
    """The rows of one data set's frames that a model does not see."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: str
    frame: Size
    crop_top: int
    crop_bottom: int

    def at_size(self, size: Size) -> Geometry:
        return Geometry(size=size, **self.model_dump(exclude={"data"}))


class Geometry(BaseModel):
    """Crop and resize, or a bird's-eye view. Both are given in pixels of `frame`, and scale to other frame sizes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: Size
    frame: Size
    crop_top: int = 0
    crop_bottom: int = 0
    """Rows at the bottom of `frame`, such as the bonnet."""
    birds_eye: BirdsEye | None = None
    any_camera: bool = False
    """Whether inference detects the crop in the frames by default, since the model is for any camera."""
    crops: tuple[Crop, ...] = ()
    """The crop of each data set, if there are several. The fields above then hold the smallest crop."""

    @model_validator(mode="after")
    def _leaves_rows(self) -> Geometry:
        for name, sides, most in (("size", self.size, MAX_NETWORK_SIDE), ("frame", self.frame, _MAX_FRAME_SIDE)):
            if not all(1 <= side <= most for side in sides):
                raise ValueError(f"the {name} is {sides[0]}×{sides[1]}, but each side must have 1 to {most:,} pixels")
        rows = self.crop_top + self.crop_bottom
        if min(self.crop_top, self.crop_bottom) < 0 or rows >= self.frame[1]:
            raise ValueError(f"cropping {rows} rows leaves nothing of a frame {self.frame[1]} rows high")
        for index in range(len(self.crops)):
            self.of_set(index)
        return self

    def of_set(self, index: int) -> Geometry:
        return self.crops[index].at_size(self.size) if self.crops else self

    def of_camera(self, frame: Size, data: str = "") -> Geometry:
        """The geometry of the data set at the path `data`. Else the least cropped of the sets with this frame size."""
        if not self.crops:
            return self
        paths = [crop.data for crop in self.crops]
        alike = [index for index, crop in enumerate(self.crops) if crop.frame == frame]
        index = find_set(data, paths) if data else None
        if index is not None and (index in alike or data in paths):
            return self.of_set(index)
        return min(map(self.of_set, alike or range(len(paths))), key=lambda each: each.hidden_fraction)

    def crop_of(self, data: str, frame: Size) -> Crop:
        """This geometry's crop, scaled to a data set whose frames have this size."""
        return Crop(data=data, frame=frame, crop_top=self.first_row(frame), crop_bottom=frame[1] - self.end_row(frame))

    def __str__(self) -> str:
        bottom = f" and bottom {self.crop_bottom}" if self.crop_bottom else ""
        view = "bird's-eye view" if self.birds_eye else f"top {self.crop_top}{bottom} rows cropped"
        return f"{self.frame[0]}×{self.frame[1]}, {view}"

    @property
    def hidden_fraction(self) -> float:
        return (self.crop_top + self.crop_bottom) / self.frame[1]

    def resized(self, size: Size) -> Geometry:
        return self.model_copy(update={"size": size})

    def first_row(self, frame: Size) -> int:
        """The first row that the network sees in a frame of this size."""
        top = min(y for _, y in self.birds_eye.source) if self.birds_eye else self.crop_top
        return min(max(round(top * frame[1] / self.frame[1]), 0), frame[1] - 1)

    def end_row(self, frame: Size) -> int:
        """One past the last row that the network sees in a frame of this size. A bird's-eye view is not cropped."""
        hidden = 0 if self.birds_eye else round(self.crop_bottom * frame[1] / self.frame[1])
        return max(frame[1] - hidden, self.first_row(frame) + 1)

    def matrix(self, frame: Size) -> np.ndarray:
        """The 3×3 matrix from a frame of this size to the network's grid."""
        if self.birds_eye:
            source = np.array(self.birds_eye.source) * np.divide(frame, self.frame)
            target = np.array(self.birds_eye.target) * self.size
            return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
        top = self.first_row(frame)
        across, down = self.size[0] / frame[0], self.size[1] / (self.end_row(frame) - top)
        return np.array([[across, 0, 0], [0, down, -top * down], [0, 0, 1]])

    def reduction(self, frame: Size) -> int:
        """The largest decoder downscale (1, 2, 4 or 8) at which a frame of this size still fills the grid."""
        if self.birds_eye:
            return 1  # The view magnifies the distance, which needs every pixel.
        shrink = min(frame[0] / self.size[0], (self.end_row(frame) - self.first_row(frame)) / self.size[1])
        return max(factor for factor in (1, 2, 4, 8) if factor == 1 or factor * _ENOUGH_DETAIL <= shrink)

    def to_network(self, image: np.ndarray, frame: Size | None = None, reduction: int = 1) -> np.ndarray:
        """Map an image to the grid. If it was decoded `reduction` times smaller, `frame` is its full size."""
        frame = frame or size_of(image)
        matrix = self.matrix(frame) @ np.diag([reduction, reduction, 1.0])
        if self.birds_eye:
            bands = _bands(matrix, self.size, size_of(image), per_pixel=1, least=1)
            return np.concatenate([_average(warp(image, to_fine, fine), size) for to_fine, fine, size in bands])
        top, end = self.first_row(frame), self.end_row(frame)
        if not (top % reduction or frame[0] % reduction or end % reduction):
            return _resize(image[top // reduction : end // reduction], self.size)
        # The crop falls inside a reduced pixel. Average down to the grid's density, then place it exactly.
        width, height = size_of(image)
        dense = max(round(width * min(matrix[0, 0], 1)), 1), max(round(height * min(matrix[1, 1], 1)), 1)
        matrix = matrix @ np.diag([width / dense[0], height / dense[1], 1])
        return warp(_resize(image, dense), matrix, self.size, border=cv2.BORDER_REPLICATE)

    def to_network_quickly(self, image: np.ndarray) -> np.ndarray:
        """`to_network` for video, five times as fast. Each bilinear step shrinks by at most 2, so it skips no pixel."""
        if self.birds_eye:
            return self.to_network(image)
        seen = image[self.first_row(size_of(image)) : self.end_row(size_of(image))]
        while (halves := np.greater(size_of(seen), np.multiply(self.size, 2))).any():
            seen = cv2.resize(seen, (np.array(size_of(seen)) // (1 + halves)).tolist(), interpolation=cv2.INTER_LINEAR)
        return cv2.resize(seen, self.size, interpolation=cv2.INTER_LINEAR)

    def coverage(self, mask: np.ndarray, class_count: int, first: int = 0) -> dict[int, np.ndarray]:
        """How much of each grid pixel (0–255) each class in `mask` covers, for the classes from `first` on.

        What a bird's-eye view sees beyond the frame is IGNORE.
        """
        frame, values = size_of(mask), range(first, class_count)
        if not self.birds_eye:
            seen = mask[self.first_row(frame) : self.end_row(frame)]
            return {value: _resize(cv2.inRange(seen, value, value), self.size) for value in _values_in(seen, values)}
        planes: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(self.size[::-1], np.uint8))
        top = 0
        for to_fine, fine, size in _bands(self.matrix(frame), self.size, frame, per_pixel=2, least=_LABEL_SUBSAMPLES):
            seen = warp(mask, to_fine, fine, interpolation=cv2.INTER_NEAREST, fill=IGNORE)
            for value in _values_in(seen, values):
                planes[value][top : top + size[1]] = _average(cv2.inRange(seen, value, value), size)
            top += size[1]
        return dict(sorted(planes.items()))

    def to_source(self, plane: np.ndarray, frame: Size, top: int = 0) -> np.ndarray:
        """Map one plane of scores back to the frame, from row `top` down. What the network did not see is 0."""
        first, end = self.first_row(frame), self.end_row(frame)
        if self.birds_eye:
            back = np.linalg.inv(self.matrix(frame))
            back = np.array([[1, 0, 0], [0, 1, -first], [0, 0, 1]]) @ back
            size = frame[0], frame[1] - first
            seen = warp(plane, back, size, border=cv2.BORDER_REPLICATE)
            seen *= warp(np.ones(plane.shape, np.uint8), back, size, interpolation=cv2.INTER_NEAREST)
        else:
            seen = cv2.resize(plane, (frame[0], end - first), interpolation=cv2.INTER_LINEAR)
        if top < first or end < frame[1]:
            seen = np.pad(seen, ((max(first - top, 0), frame[1] - end), (0, 0)))
        return seen[max(top - first, 0) :]


def source_mask(views: Sequence[tuple[Geometry, np.ndarray]], frame: Size) -> tuple[np.ndarray, np.ndarray]:
    """Average class probabilities (C×H×W, float32) in the source frame, then take the argmax.

    Returns the mask and each pixel's probability. A pixel that no view saw is background with probability 0.
    Classes go one at a time, so memory does not grow with their number.
    """
    top = min(geometry.first_row(frame) for geometry, _ in views)
    mask, confidence = np.zeros(frame[::-1], np.uint8), np.zeros(frame[::-1], np.float32)
    winner, best = mask[top:], confidence[top:]
    class_count = len(views[0][1])
    for index in range(class_count):
        # A winner has a probability of at least 1/C, and interpolation cannot raise a plane's maximum.
        if index and all(scores[index].max() * class_count < 0.99 for _, scores in views):
            continue
        planes = (geometry.to_source(scores[index], frame, top) for geometry, scores in views)
        total = next(planes)
        for plane in planes:
            total += plane
        if index:
            winner[total > best] = index
        np.maximum(best, total, out=best)
    if len(views) > 1:
        ones = [geometry.to_source(np.ones(scores.shape[1:], np.float32), frame, top) for geometry, scores in views]
        best /= np.maximum(np.sum(ones, axis=0), 1)
    return mask, confidence


def round_trip(geometry: Geometry, mask: np.ndarray, class_count: int) -> np.ndarray:
    """The mask that a perfect network would give: the labels taken to the grid and back."""
    scores = np.zeros((class_count, *geometry.size[::-1]), np.float32)
    for index, plane in geometry.coverage(mask, class_count).items():
        scores[index] = plane
    scores /= np.maximum(scores.sum(axis=0), 1)
    return source_mask([(geometry, scores)], size_of(mask))[0]


def runs_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run-length encode a mask: the value and the length of each run."""
    flat = mask.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    return flat[starts], np.diff(starts, append=flat.size)


def size_of(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def warp(
    image: np.ndarray,
    matrix: np.ndarray,
    size: Size,
    *,
    interpolation: int = cv2.INTER_LINEAR,
    border: int = cv2.BORDER_CONSTANT,
    fill: int = 0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Warp by a 3×3 matrix whose pixel centres are at +0.5. OpenCV puts them at whole numbers."""
    shifted = _TO_OPENCV @ matrix @ _FROM_OPENCV
    options = {"dst": out, "flags": interpolation, "borderMode": border, "borderValue": (fill,) * 4}
    if matrix[2].tolist() == [0, 0, 1]:
        return cv2.warpAffine(image, shifted[:2], size, **options)
    return cv2.warpPerspective(image, shifted, size, **options)


def _bands(
    matrix: np.ndarray, size: Size, frame: Size, per_pixel: int, least: int
) -> Iterator[tuple[np.ndarray, Size, Size]]:
    """Split the grid into bands of rows. Yield each band's matrix to a finer grid, that grid's size, and its own size.

    The finer grid has `per_pixel` samples along each source pixel, and at least `least` along each grid pixel.
    """
    back = np.linalg.inv(matrix)
    for top, end in pairwise(np.unique(np.linspace(0, size[1], _BANDS + 1).astype(int)).tolist()):
        points = np.stack(np.meshgrid(np.linspace(0.5, size[0] - 0.5, 33), np.linspace(top, end - 1, 3)), axis=-1)
        here, *beside = (cv2.perspectiveTransform(points + step, back) for step in ((0, 0), (1, 0), (0, 1)))
        in_frame = ((here >= 0) & (here <= frame)).all(axis=-1)
        steps = [np.abs(there - here)[in_frame].max(initial=0) for there in beside]
        across, down = np.clip(np.ceil(np.multiply(steps, per_pixel)), least, _MAX_SUBSAMPLES).astype(int).tolist()
        to_fine = np.array([[across, 0, 0], [0, down, -top * down], [0, 0, 1]]) @ matrix
        yield to_fine, (size[0] * across, (end - top) * down), (size[0], end - top)


def _average(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _values_in(mask: np.ndarray, wanted: range) -> list[int]:
    return [value for value in np.flatnonzero(np.bincount(runs_of(mask)[0])).tolist() if value in wanted]


def _resize(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize so that every source pixel counts, however thin the line that it belongs to."""
    width, height = size_of(image)
    # Exact halving is the one fast case of OpenCV's area filter.
    while width % 2 == height % 2 == 0 and min(width / size[0], height / size[1]) >= 2 * _ENOUGH_DETAIL:
        width, height = width // 2, height // 2
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    if max(width / size[0], height / size[1]) > 1.15:
        # The area filter averages only when neither side grows.
        shrunk = min(width, size[0]), min(height, size[1])
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
