"""A training sample on the network's grid, and the bytes that its image is cached as."""

from __future__ import annotations

import struct

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.geometry import Geometry
from lanseg.media.images import image_size, read_image

_RAW_IMAGE_BYTES = 256_000
_BYTES_PER_PIXEL = 0.75
_JPEG_QUALITIES = (92, 85, 70, 50)
_IMAGE = struct.Struct("<?I")  # is a JPEG, bytes


def read_on_grid(sample: Sample, dataset: Dataset, geometry: Geometry) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The image, and the coverage (0–255) of each foreground class that it has, and of IGNORE.

    The background is left out: it is what the other classes and the ignored pixels leave.
    """
    frame = image_size(sample.image)
    reduction = geometry.reduction(frame)
    image = geometry.to_network(read_image(sample.image, reduction, bit_depth=dataset.bit_depth), frame, reduction)
    return image, geometry.shares(dataset.read_label(sample, frame), range(1, IGNORE + 1))


def pack_with_image(image: np.ndarray, labels: bytes) -> bytes:
    if image.nbytes <= _RAW_IMAGE_BYTES:
        return _IMAGE.pack(False, image.nbytes) + image.tobytes() + labels
    for quality in _JPEG_QUALITIES:
        # OpenCV takes RGB for BGR here and again in decoding, which cancels.
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if len(jpeg) + len(labels) <= _BYTES_PER_PIXEL * image.shape[0] * image.shape[1]:
            break
    return _IMAGE.pack(True, len(jpeg)) + jpeg.tobytes() + labels


def unpack_image(packed: memoryview, size: Size) -> tuple[np.ndarray, memoryview]:
    """The image, and the labels' bytes."""
    is_jpeg, length = _IMAGE.unpack_from(packed)
    pixels = np.frombuffer(packed, np.uint8, length, _IMAGE.size)
    image = cv2.imdecode(pixels, cv2.IMREAD_COLOR) if is_jpeg else pixels.reshape(size[1], size[0], 3)
    return image, packed[_IMAGE.size + length :]
