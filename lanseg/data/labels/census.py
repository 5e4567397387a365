"""What a set of masks holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lanseg.classes import IGNORE
from lanseg.data.dataset import Sample
from lanseg.data.discovery.source import Source, as_setting
from lanseg.data.labels.masks import color_runs, count_values, read_with_palette, unpack_color
from lanseg.data.memo import read_each
from lanseg.system.errors import LansegError

MAX_SHADES = 16
"""More scattered values than this come from smoothing or a lossy save."""
MAX_NUMBERED = 64

_CENSUS_MASKS = 256
_ENOUGH_MASKS = 20
"""With this many, a value that one mask alone holds, or one in a hundred, is a mistake and not a class."""


class Census:
    """The values and colors in masks from all over the data set. Any that it misses are refused by the check."""

    def __init__(self, source: Source, samples: Sequence[Sample]):
        paths = list(dict.fromkeys(each.label for each in samples if each.label and not source.exclusions(each)))
        chosen = [paths[index] for index in np.linspace(0, len(paths) - 1, min(len(paths), _CENSUS_MASKS), dtype=int)]
        contents = read_each(source.root, _tally, chosen)
        self.masks = [{value for value, _ in values} for values, _, _ in contents if values]
        self.holders = Counter(value for values in self.masks for value in values)
        self.pixels = sum((Counter(dict(values)) for values, _, _ in contents), Counter[int]())
        self.beside_white = {value for values in self.masks if IGNORE in values for value in values}
        painted = Counter(color for _, packed, _ in contents for color in packed)
        self.colors = [unpack_color(color) for color in self._common(painted, len(contents))]
        self.palette = {unpack_color(color) for _, _, packed in contents for color in packed}
        """The colors in which the values of grey and palette masks are shown."""
        self.is_on_black = 2 * sum(0 in packed or 0 in shown for _, packed, shown in contents) > len(contents)
        self.values = [value for value in self._common(self.holders, len(self.masks)) if 0 < value < IGNORE]
        """Those that may be foreground classes."""

    @staticmethod
    def _common(holders: Counter[int], masks: int) -> list[int]:
        return sorted(value for value, count in holders.items() if count > max(masks / 100, 1) or masks < _ENOUGH_MASKS)

    @property
    def commonest(self) -> int:
        return max(self.pixels, key=self.pixels.__getitem__, default=0)

    def white_is_lane(self) -> bool:
        """255 is otherwise ignored. Palette copies of 0/255 masks hold 1 instead, but no mask holds both."""
        if len(self.values) > MAX_SHADES and self.values[-1] >= MAX_NUMBERED:
            return self.holders[IGNORE] > 0
        if any(self.holders[value] > 1 for value in self.beside_white.intersection(self.values)):
            return False
        if self.values == [1] and 1 not in self.beside_white:
            return {0, IGNORE} in self.masks
        marked = sum(bool(values - {0}) for values in self.masks)
        return self.masks.count({0, IGNORE}) >= max((0.25 if self.values in ([], [1]) else 0.75) * marked, 1)

    def setting_to_paste(self) -> str:
        """`data.values` for these masks, with the commonest value as the background."""
        others = sorted(self.pixels.keys() - {self.commonest})[:MAX_NUMBERED]
        names = {value: "ignore" if value == IGNORE else f"class_{value}" for value in others}
        if len(others) == 1:
            names = {others[0]: "lane"}
        return as_setting("data.values", {self.commonest: "background", **names})


def _tally(path: str) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """A mask's values with their pixels, its true colors, and its palette's. The check reports an unreadable one."""
    try:
        raw, palette = read_with_palette(path)
    except LansegError:
        return [], [], []
    if raw.ndim == 3:
        return [], np.unique(color_runs(raw)[0])[:MAX_NUMBERED].tolist(), []
    counts = count_values(raw)
    values = np.flatnonzero(counts).tolist()
    return [(value, int(counts[value])) for value in values], [], (palette[values] @ [1 << 16, 1 << 8, 1]).tolist()
