"""Mask files: what a set of them holds, and the tables that turn their values or colors into classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageOps

from lanseg.classes import IGNORE, Classes, Color
from lanseg.config.fields import Size
from lanseg.config.request import as_setting
from lanseg.data.dataset import Sample, evenly
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import read_each
from lanseg.data.labels.schemes import MARKINGS, Scheme
from lanseg.geometry import runs_of
from lanseg.media import images
from lanseg.system.errors import LansegError, quoted

UNKNOWN = 254
"""What a look-up table gives for a value that is in no class. Class numbers stay below it."""

_SHOWN = 6
_GREYS = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(256, 3)

MAX_SHADES = 16
"""More scattered values than this come from smoothing or a lossy save."""
MAX_NUMBERED = 64

_SAMPLED_MASKS = 256
_ENOUGH_MASKS = 20
"""From this many masks on, a value that is in only one mask, or in 1% of them, is a mistake and not a class."""


def read_raw_mask(path: str | Path) -> np.ndarray:
    """Palette indices or grey values (H×W), or RGB (H×W×3) where the file has true color."""
    return read_with_palette(path)[0]


def read_with_palette(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """Like `read_raw_mask`, and also the 256×3 palette of an H×W mask."""
    data = images.read_bytes(path)
    with images.opened(path, data) as image:
        if images.is_jpeg(image):
            raise LansegError(f"{path} is a JPEG, which is lossy and blurs class values. Export the mask as PNG.")
        if image.mode == "L" and images.is_plain_png(image, data):
            return images.decode_with_opencv(data, cv2.IMREAD_GRAYSCALE), _GREYS
        if images.orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode == "P":
            palette = bytes(image.getpalette() or ()).ljust(768, b"\0")
            return np.asarray(image), np.frombuffer(palette, np.uint8).reshape(256, 3)
        if image.mode[0] in "IF":
            return _from_deep(np.asarray(image), path), _GREYS
        if image.mode in ("1", "L", "LA"):
            return np.asarray(image.convert("L")), _GREYS
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    red, green, blue = cv2.split(pixels)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels, _GREYS


def count_values(mask: np.ndarray) -> np.ndarray:
    """The histogram of the 256 values. It is several times faster than NumPy's, and releases the GIL."""
    return cv2.calcHist([mask], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def color_runs(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colors (as 0xRRGGBB) and lengths of a mask's runs."""
    packed, lengths = runs_of(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA).view("<u4"))
    return packed & 0xFFFFFF, lengths


def unpack_color(packed: int) -> Color:
    return packed >> 16, packed >> 8 & 255, packed & 255


@dataclass(frozen=True)
class MaskLabels:
    """Reads `sample.label` as a mask file. A value or color in no class is an error, never background."""

    lookup: bytes
    """The class of each of the 256 values."""
    colors: tuple[tuple[Color, int], ...] = ()
    palette_by_index: bool = False
    """Whether a palette mask is always read by its indices. `colors` is then only for true-color masks."""
    advice: str = "Correct the mask, or name every class in data.classes or data.values."

    @classmethod
    def from_values(cls, classes: Mapping[int, int], **fields: object) -> MaskLabels:
        return cls(bytes(classes.get(value, UNKNOWN) for value in range(256)), **fields)  # type: ignore[arg-type]

    @classmethod
    def from_scheme(cls, scheme: Scheme) -> MaskLabels:
        """A reader for masks of ApolloScape's ids or colors."""
        return cls.from_values(
            {marking.id: int(scheme.lookup[marking.id]) for marking in MARKINGS},
            colors=tuple((marking.color, int(scheme.lookup[marking.id])) for marking in MARKINGS),
            palette_by_index=True,
            advice="ApolloScape has no such id, and converting a palette label to grey destroys its ids. "
            "Unpack it again.",
        )

    def renumbered(self, numbers: Sequence[int]) -> MaskLabels:
        """A copy that reads class `k` as `numbers[k]`."""
        table = bytes([*numbers, *[UNKNOWN] * (IGNORE - len(numbers)), IGNORE])
        colors = tuple((color, table[number]) for color, number in self.colors)
        return replace(self, lookup=self.lookup.translate(table), colors=colors)

    def describe(self, classes: Classes, *, values: bool = True, colors: bool = False) -> dict[str, str]:
        """Describe which values and colors map to each class, keyed as in `Dataset.decisions`."""
        entries = {
            "values": [(str(value), number) for value, number in enumerate(self.lookup) if values],
            "colors": [("{},{},{}".format(*color), number) for color, number in self.colors if colors],
        }

        def held(number: int, topics: Sequence[str] = ("values", "colors")) -> str:
            keys = [key for topic in topics for key, own in entries[topic] if own == number]
            return " or ".join(keys[:4]) + (f" or {len(keys) - 4} more" if len(keys) > 4 else "")

        meanings = {
            topic: "; ".join(f"{keys} = {name}" for at, name in enumerate(classes.names) if (keys := held(at, [topic])))
            for topic in entries
        }
        return {
            **meanings,
            "background": classes.names[0] + (f", where a mask holds {held(0)}" if held(0) else ""),
            "ignored": f"where a mask holds {held(IGNORE)}" if held(IGNORE) else "nothing",
        }

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        if sample.label is None:
            raise LansegError(f"{sample.image} has no mask. Add one (all background if it shows no lanes).")
        raw, palette = read_with_palette(sample.label)
        if (size := (raw.shape[1], raw.shape[0])) != tuple(frame):
            raise LansegError(
                f"{sample.label} is {size[0]}×{size[1]} but its image {sample.image} is {frame[0]}×{frame[1]}. "
                "Export the mask at the image's size."
            )
        if raw.ndim == 3:
            return self._by_color(raw, sample.label)
        if self.colors and not self.palette_by_index and self._is_color_coded(raw, palette):
            return self._by_color(palette[raw], sample.label)
        lookup = np.frombuffer(self.lookup, np.uint8)
        values, lengths = runs_of(raw)
        classes = lookup[values]
        if (classes == UNKNOWN).any():
            counts = count_values(raw) * (lookup == UNKNOWN)
            unknown = {f"value {value}": int(counts[value]) for value in np.flatnonzero(counts)}
            raise LansegError(f"{sample.label} has {_describe(unknown)}, outside the classes. {self.advice}")
        return np.repeat(classes, lengths).reshape(raw.shape)

    def _is_color_coded(self, raw: np.ndarray, palette: np.ndarray) -> bool:
        """Whether a palette mask should be read by color. A PNG optimiser may have reordered its indices."""
        shown = {tuple(color) for color in palette[count_values(raw) > 0].tolist()}
        in_table = shown & {color for color, _ in self.colors}
        return in_table == shown or bool(in_table - {(0, 0, 0)})

    def _by_color(self, pixels: np.ndarray, path: str) -> np.ndarray:
        runs, lengths = color_runs(pixels)
        packed, which = np.unique(runs, return_inverse=True)
        counts = np.bincount(which, lengths).astype(int)
        # A photo that was mistaken for a mask has a million colors. A few are enough for the error.
        commonest = np.argsort(-counts, kind="stable")[: len(self.colors) + IGNORE]
        found = {unpack_color(int(packed[index])): int(counts[index]) for index in commonest}
        if not self.colors:
            raise LansegError(f"{path} is an RGB mask, and there is no color table. {_table_to_write(list(found))}")
        table = dict(self.colors)
        if unknown := {"color {},{},{}".format(*color): n for color, n in found.items() if color not in table}:
            raise LansegError(
                f"{path} has {_describe(unknown)}, not in the color table. Correct the mask, or add to data.colors."
            )
        classes = np.array([table[unpack_color(color)] for color in packed.tolist()], np.uint8)
        return np.repeat(classes[which], lengths).reshape(pixels.shape[:2])


def _from_deep(values: np.ndarray, path: str | Path) -> np.ndarray:
    values = np.where(values == 65535, 255, values)
    if (odd := (values < 0) | (values > 255) | (values != np.floor(values))).any():
        raise LansegError(f"{path} has value {values[odd][0]}, but a mask holds whole numbers from 0 to 255.")
    return values.astype(np.uint8)


def _describe(unknown: Mapping[str, int]) -> str:
    ranked = sorted(unknown, key=lambda name: -unknown[name])
    shown = ", ".join(
        f"{name} ({unknown[name]:,} pixel{'' if unknown[name] == 1 else 's'})" for name in ranked[:_SHOWN]
    )
    return shown if len(ranked) <= _SHOWN else f"{shown} and more, a sign of smoothing or lossy saving"


def _table_to_write(commonest_first: list[Color]) -> str:
    names = ["background", "lane", *(f"class_{index}" for index in range(2, 2 * _SHOWN))]
    entries = ", ".join(
        '"{},{},{}": {}'.format(*color, name) for color, name in zip(commonest_first, names, strict=False)
    )
    return f"Write one with your class names: {quoted('--set', f'data.colors={{{entries}}}')}"


class MaskStats:
    """The values and colors in a sample of the masks. The data check later reports any value that it missed."""

    def __init__(self, source: Source, samples: Sequence[Sample]):
        paths = list(dict.fromkeys(each.label for each in samples if each.label and not source.exclusions(each)))
        contents = read_each(source.root, _tally, evenly(paths, _SAMPLED_MASKS))
        self.masks = [{value for value, _ in values} for values, _, _ in contents if values]
        self.mask_counts = Counter(value for values in self.masks for value in values)
        """How many masks hold each value."""
        self.pixels = sum((Counter(dict(values)) for values, _, _ in contents), Counter[int]())
        self.beside_white = {value for values in self.masks if IGNORE in values for value in values}
        color_counts = Counter(color for _, packed, _ in contents for color in packed)
        self.colors = [unpack_color(color) for color in self._common(color_counts, len(contents))]
        self.palette = {unpack_color(color) for _, _, packed in contents for color in packed}
        """The colors in which the values of grey and palette masks are shown."""
        self.is_on_black = 2 * sum(0 in packed or 0 in shown for _, packed, shown in contents) > len(contents)
        self.values = [value for value in self._common(self.mask_counts, len(self.masks)) if 0 < value < IGNORE]
        """The values that may be foreground classes."""

    @staticmethod
    def _common(counts: Counter[int], masks: int) -> list[int]:
        return sorted(value for value, count in counts.items() if count > max(masks / 100, 1) or masks < _ENOUGH_MASKS)

    @property
    def commonest(self) -> int:
        return max(self.pixels, key=self.pixels.__getitem__, default=0)

    def white_is_lane(self) -> bool:
        """Whether 255 means lane and not ignore. Palette copies of such masks hold 1, but no mask holds both."""
        if len(self.values) > MAX_SHADES and self.values[-1] >= MAX_NUMBERED:
            return self.mask_counts[IGNORE] > 0
        if any(self.mask_counts[value] > 1 for value in self.beside_white.intersection(self.values)):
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
    """A mask's pixel count by value, its RGB colors, and its palette colors. All empty if it cannot be read."""
    try:
        raw, palette = read_with_palette(path)
    except LansegError:
        return [], [], []
    if raw.ndim == 3:
        return [], np.unique(color_runs(raw)[0])[:MAX_NUMBERED].tolist(), []
    counts = count_values(raw)
    values = np.flatnonzero(counts).tolist()
    return [(value, int(counts[value])) for value in values], [], (palette[values] @ [1 << 16, 1 << 8, 1]).tolist()
