"""Converts wide-gamut and HDR pixels to the sRGB that models are trained on."""

from __future__ import annotations

import functools
import io

import cv2
import numpy as np
from PIL import Image, ImageCms

# Transfer functions and primaries have the numbers of ITU-T H.273, which FFmpeg and HEIF both use.
_PQ, _HLG = 16, 18
_TO_BT709 = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
_GAMMA = 2.4
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.75
"""Light above this fraction of white is compressed and not clipped, so that paint stays brighter than a sunlit road."""
_WHITE = 8192
"""The level of white in the 16-bit linear light that the conversion works in."""


def is_hdr(transfer: int) -> bool:
    return transfer in (_PQ, _HLG)


def to_sdr(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """RGB of 8 or 16 bits with these tags, as 8-bit BT.709. BT.709 input is returned unchanged."""
    if not is_hdr(transfer) and primaries not in _TO_BT709:
        return pixels
    to_linear, to_signal = _tables(transfer, np.iinfo(pixels.dtype).max + 1)
    linear = to_linear[pixels]
    if primaries in _TO_BT709:
        linear = cv2.transform(linear, np.array(_TO_BT709[primaries]))
    return to_signal[linear]


def profile_to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """RGB or CMYK pixels with their ICC profile, if they have one, as RGB."""
    mode = "CMYK" if pixels.shape[2] == 4 else "RGB"
    transform = _transform(profile, mode) if profile else None
    if mode == "RGB" and transform is None:
        return pixels
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    return np.array(transform.apply(image) if transform else image.convert("RGB"))


@functools.cache
def _tables(transfer: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Lookup tables to linear light and back, by ITU-R BT.2100. HLG's system gamma is applied per channel."""
    signal, shown = np.linspace(0, 1, levels), np.arange(1 << 16) / _WHITE
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = _HLG_PEAK_NITS * scene**1.2
    else:
        nits = _WHITE_NITS * signal**_GAMMA
    if is_hdr(transfer):
        over = np.maximum(shown - _KNEE, 0)
        shown = np.minimum(shown, _KNEE) + over / (1 + over / (1 - _KNEE))
    to_linear = np.rint(nits / _WHITE_NITS * _WHITE).clip(0, 65535).astype(np.uint16)
    return to_linear, np.rint(255 * shown.clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB. None for sRGB itself, and for a damaged or mismatched profile, which viewers ignore."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        # Without its cache of the last pixel, one transform can serve several threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
