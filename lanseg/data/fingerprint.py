"""Perceptual hashes, which identify a frame whatever its name, folder, size or compression.

A fingerprint is 256 bits: the signs of fixed random mixtures of the picture's middle spatial frequencies, so the number
of bits that differ measures the angle between two pictures (SimHash). The lowest frequencies are left out, because they
hold the sky, the road and the bonnet, which all frames of a camera share. Checkpoints store fingerprints, so the way
they are computed must not change.
"""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.media.images import image_size, read_image

FINGERPRINT_BYTES = 32
NEAR = 18
"""The largest Hamming distance of a copy. Compressing or resizing changes about 10 bits, and driving on 50 to 130."""
ALIKE = 50
"""The largest Hamming distance between frames of one place, such as within a second on a highway."""

_SIDE = 64
_BAND = np.s_[2:16, 2:16]
_MIXTURES = (
    np.unpackbits(np.frombuffer(hashlib.shake_128(b"lanseg").digest(FINGERPRINT_BYTES * 14 * 14), np.uint8)) - 0.5
)
_MIN_SIDE = 48
"""The fewest pixels that still hold the band's frequencies well."""
_NOISE = 4.0
"""In grey levels. Fainter detail is not amplified, since compression changes it."""
_PARTS = NEAR + 1
_PART_BITS = 8 * FINGERPRINT_BYTES // _PARTS


def fingerprint_of_file(path: str | Path, bit_depth: int | None = None) -> np.ndarray:
    """The fingerprint of an image file, as the data check stores it: FINGERPRINT_BYTES of uint8."""
    frame = image_size(path)
    reduction = reduction_for(frame)
    return fingerprint_of(read_image(path, reduction, bit_depth=bit_depth), frame, reduction)


def reduction_for(frame: Size) -> int:
    """How much smaller an image of this size can be decoded for its fingerprint."""
    return next((reduction for reduction in (8, 4, 2) if min(frame) >= _MIN_SIDE * reduction), 1)


def fingerprint_of(image: np.ndarray, frame: Size | None = None, reduction: int = 1) -> np.ndarray:
    """The fingerprint of an RGB image. If it was decoded with a `reduction`, `frame` is its full size."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    width, height = frame or grey.shape[::-1]
    # Double precision gives the same bits on every machine, and so the same split.
    # The products avoid BLAS, whose threads would spin against those that read the images.
    rows = np.einsum("yh,hw->yw", _averaging(height, reduction), grey.astype(np.float64))
    small = np.einsum("yw,xw->yx", rows, _averaging(width, reduction))
    # Normalise local contrast, so that a timestamp or a street lamp does not outweigh a dark road.
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    detail /= cv2.GaussianBlur(np.abs(detail), (0, 0), 3) + _NOISE
    if np.abs(band := cv2.dct(detail)[_BAND].ravel()).max() > 1e-3:
        return np.packbits(np.einsum("mb,b->m", _MIXTURES.reshape(-1, len(band)), band) > 0)
    # An image with no such detail is identified by its exact pixels.
    return np.frombuffer(hashlib.blake2b(image.tobytes(), digest_size=FINGERPRINT_BYTES).digest(), np.uint8)


def find_copies(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each of N fingerprints, the index of the nearest `known` one that is a copy of it, or -1.

    Two that differ in at most NEAR bits agree in one of NEAR + 1 parts, so only those that share a part are compared.
    """
    fingerprints, known = (np.asarray(each, np.uint8).reshape(-1, FINGERPRINT_BYTES) for each in (fingerprints, known))
    known, first = np.unique(known, axis=0, return_index=True)
    nearest, distances = np.full(len(fingerprints), -1), np.full(len(fingerprints), NEAR + 1)
    for own_parts, known_parts in zip(_parts(fingerprints), _parts(known), strict=True):
        own_groups, known_groups = _groups(own_parts), _groups(known_parts)
        for part in own_groups.keys() & known_groups.keys():
            own, others = own_groups[part], known_groups[part]
            bits, best = cv2.batchDistance(fingerprints[own], known[others], cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1)
            if (is_nearer := bits[:, 0] < distances[own]).any():
                distances[own[is_nearer]] = bits[is_nearer, 0]
                nearest[own[is_nearer]] = first[others[best[is_nearer, 0]]]
    return nearest


def are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return cv2.norm(one, other, cv2.NORM_HAMMING) <= ALIKE


@functools.lru_cache(maxsize=64)
def _averaging(length: int, reduction: int) -> np.ndarray:
    """The matrix that averages a side down to _SIDE. A reduced image's last pixel may lie partly outside the frame."""
    edges = np.linspace(0, length / reduction, _SIDE + 1)
    covered = np.clip(edges[:, None] - np.arange(-(-length // reduction)), 0, 1)
    return np.diff(covered, axis=0) / edges[1]


def _parts(fingerprints: np.ndarray) -> np.ndarray:
    """_PARTS×N numbers, of _PART_BITS bits each."""
    bits = np.unpackbits(fingerprints, axis=1, count=_PART_BITS * _PARTS).reshape(-1, _PART_BITS, _PARTS)
    return np.einsum("nbp,b->pn", bits, (1 << np.arange(_PART_BITS)).astype(np.uint16))


def _groups(values: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))
