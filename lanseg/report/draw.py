"""Draws masks, captions and contact sheets. Images are RGB."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lanseg.classes import IGNORE, Classes, Color
from lanseg.system.files import write_whole
from lanseg.system.names import printable

PAPER: Color = (24, 26, 31)
MARKER: Color = (255, 214, 10)
INK: Color = (236, 238, 242)

_OPACITY = 0.7
_JPEG_QUALITY = 90
_GAP = 6
_TEXT_SIZE = 17
_MAX_CAPTION = 120
_CJK_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "msyh.ttc", "Hiragino Sans GB.ttc")


def overlay(image: np.ndarray, mask: np.ndarray, classes: Classes) -> np.ndarray:
    """A copy of the image with each foreground class tinted. Background and ignored pixels stay as they are."""
    return tint(image, mask, classes.colors)


def tint(image: np.ndarray, mask: np.ndarray, colors: Sequence[Color], opacity: float = _OPACITY) -> np.ndarray:
    """Blend `colors[value]` into a copy of the image, where the mask is not 0 and has a colour."""
    result = image.copy()
    # Markings are a few pixels in a hundred, so only those are touched.
    marked = np.flatnonzero((mask > 0) & (mask < len(colors)))
    if len(marked):
        paint = np.array(colors, np.uint8).take(mask.take(marked), axis=0)
        blend = cv2.addWeighted(result.reshape(-1, 3).take(marked, axis=0), 1 - opacity, paint, opacity, 0)
        result.view("V3").put(marked, blend.view("V3"))
    return result


def save_mask(path: Path, mask: np.ndarray, classes: Classes) -> None:
    """A PNG whose values are class numbers and whose palette shows them in their colours."""
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(classes)], palette[IGNORE] = classes.colors, 255
    write_whole(path, encode_png(mask, palette))


def save_image(path: Path, image: np.ndarray) -> None:
    """PNG if the name says so, else JPEG."""
    write_whole(path, encode_png(image) if path.suffix.lower() == ".png" else encode_jpeg(image))


def encode_png(pixels: np.ndarray, palette: np.ndarray | None = None) -> bytes:
    if palette is None:  # OpenCV is several times quicker, but cannot write a palette.
        _, encoded = cv2.imencode(".png", pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return encoded.tobytes()
    picture = Image.fromarray(pixels)
    picture.putpalette(palette.tobytes())
    picture.save(stream := io.BytesIO(), "PNG", compress_level=3)
    return stream.getvalue()


def encode_jpeg(image: np.ndarray, quality: int = _JPEG_QUALITY) -> bytes:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


def legend(entries: Sequence[tuple[str, Color]], width: int) -> np.ndarray:
    """A strip of swatches and names, in as many rows as they need."""
    row_height = _TEXT_SIZE + 2 * _GAP
    placed, left, top = [], _GAP, _GAP
    for name, color in entries:
        label = _fitted_caption(name, width - row_height - _GAP)
        if left > _GAP and left + row_height + label.shape[1] > width:
            left, top = _GAP, top + row_height
        placed.append((label, color, left, top))
        left += row_height + label.shape[1] + 3 * _GAP
    strip = _paper(width, top + row_height)
    for label, color, left, top in placed:
        corners = (left, top + 3), (left + _TEXT_SIZE, top + 3 + _TEXT_SIZE)
        cv2.rectangle(strip, *corners, color, cv2.FILLED)
        cv2.rectangle(strip, *corners, (110, 114, 122))
        paste(strip, label, left + _TEXT_SIZE + _GAP, top)
    return strip


def contact_sheet(tiles: Sequence[tuple[str, np.ndarray]], columns: int) -> np.ndarray:
    """Captioned pictures in a grid, row by row. They keep their sizes, so shrink them first."""
    columns = max(min(columns, len(tiles)), 1)
    width = max((tile.shape[1] for _, tile in tiles), default=0)
    caption_height = _TEXT_SIZE + 2 * _GAP
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    heights = [caption_height + max(tile.shape[0] for _, tile in row) + _GAP for row in rows]
    sheet, top = _paper(columns * (width + _GAP) + _GAP, sum(heights) + _GAP), _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (text, tile) in enumerate(row):
            left = _GAP + column * (width + _GAP)
            paste(sheet, _fitted_caption(text, width), left, top + 2)
            paste(sheet, tile, left, top + caption_height)
        top += height
    return sheet


def font_file(text: str) -> str:
    """Matplotlib's own DejaVu Sans, or for Chinese, Japanese and Korean a system font if there is one."""
    if any(unicodedata.east_asian_width(letter) == "W" for letter in text) and (found := _cjk_font_file()):
        return found
    spec = importlib.util.find_spec("matplotlib")  # Importing it would take longer than any drawing here.
    assert spec and spec.origin
    return str(Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@functools.cache
def _cjk_font_file() -> str | None:
    for name in _CJK_FONTS:
        with contextlib.suppress(OSError):
            return str(ImageFont.truetype(name).path)
    return None


_font = functools.lru_cache(maxsize=16)(ImageFont.truetype)


@functools.lru_cache(maxsize=256)
def caption(text: str, size: int) -> np.ndarray:
    text = printable(text)
    font = _font(font_file(text), size)
    picture = Image.new("RGB", (round(font.getlength(text)) + 1, round(size * 1.4)), PAPER)
    ImageDraw.Draw(picture).text((0, picture.height / 2), text, INK, font, anchor="lm")
    return np.asarray(picture)


def _fitted_caption(text: str, width: int) -> np.ndarray:
    """A caption that fits the width. A long one loses its start, since paths differ at the end."""
    keep = min(len(text), _MAX_CAPTION)
    while True:
        label = caption(text if keep == len(text) else "…" + text[len(text) - keep :], _TEXT_SIZE)
        if label.shape[1] <= width or keep == 0:
            return label
        keep = max(min(keep * width // label.shape[1], keep) - 1, 0)


def _paper(width: int, height: int) -> np.ndarray:
    return np.tile(np.array(PAPER, np.uint8), (height, width, 1))


def paste(picture: np.ndarray, patch: np.ndarray, left: int, top: int) -> None:
    target = picture[top : top + patch.shape[0], left : left + patch.shape[1]]
    target[:] = patch[: target.shape[0], : target.shape[1]]
