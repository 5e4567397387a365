"""A mask as horizontal runs of paint: a few thousand of them, where there are a million pixels."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Runs:
    """In reading order. Each covers the columns from `start` up to, and not including, `stop`."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, paint: np.ndarray) -> Runs:
        height, width = paint.shape
        padded = np.zeros((height, width + 2), bool)
        padded[:, 1:-1] = paint
        flat = padded.ravel()
        rows, columns = np.divmod(np.flatnonzero(flat[1:] != flat[:-1]), width + 2)
        return cls(rows[::2], columns[::2], columns[1::2])

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Runs:
        return Runs(self.row[which], self.start[which], self.stop[which])

    @property
    def width(self) -> np.ndarray:
        return self.stop - self.start

    @property
    def gaps(self) -> np.ndarray:
        """From each run to the next: infinite at the end of a row."""
        return np.where(self.row[1:] == self.row[:-1], self.start[1:] - self.stop[:-1], np.inf)

    def closed(self, gap: float) -> Runs:
        """With the holes filled that are at most `gap` wide, or far narrower than the paint on both sides."""
        is_open = self.gaps > np.maximum(gap, 0.3 * np.minimum(self.width[1:], self.width[:-1]))
        first, last = np.append(True, is_open), np.append(is_open, True)
        return Runs(self.row[first], self.start[first], self.stop[last])

    def touching(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices (upper, lower) of each pair that meets across two rows, if only at a corner."""
        pitch = self.stop.max() + 2
        starts, stops = self.row * pitch + self.start, self.row * pitch + self.stop
        first = np.searchsorted(stops, starts + pitch, "left")
        counts = np.searchsorted(starts, stops + pitch, "right") - first
        return np.repeat(np.arange(len(self)), counts), ranges(first, counts)

    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns, to index a mask with."""
        return np.repeat(self.row, self.width), ranges(self.start, self.width)


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest one that it is linked to through the pairs (first, second)."""
    labels = np.arange(count)
    while len(first):
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while ((further := labels[labels]) != labels).any():
            labels = further
        first, second = labels[first], labels[second]
        first, second = first[first != second], second[first != second]
    return labels


def groups(labels: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """For each of the `chosen` labels, which ascend, the places where it occurs."""
    is_chosen = np.zeros(labels.max() + 1, bool)
    is_chosen[chosen] = True
    places = np.flatnonzero(is_chosen[labels])
    places = places[np.argsort(labels[places], kind="stable")]
    bounds = [*np.searchsorted(labels[places], chosen).tolist(), len(places)]
    return [places[start:stop] for start, stop in pairwise(bounds)]


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The ascending indices of at most `count` of the largest sizes above 0."""
    present = np.flatnonzero(sizes > 0)
    return present if len(present) <= count else np.sort(present[np.argpartition(sizes[present], -count)[-count:]])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts` numbers from each of the `starts` upwards, all in one array."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
