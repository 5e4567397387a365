"""Decoding any ordinary image to upright RGB, quickly and strictly."""

from __future__ import annotations

import contextlib
import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lanseg.config.fields import Size
from lanseg.media.color import profile_to_srgb, to_sdr
from lanseg.system.errors import LansegError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif", ".hif"),
)
MAX_PIXELS = 128_000_000
MAX_IMAGE_BYTES = 512 << 20

_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "HEIF")
_REDUCED = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_JPEG_END, _PNG_END = b"\xff\xd9", b"IEND\xaeB`\x82"
_CAMERA_PADDING = 8  # Webcams leave a few spare bytes after a valid picture, or any number of zeros.

pillow_heif.register_heif_opener()
# MAX_PIXELS takes the place of Pillow's lower warning level.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(path: str | Path, reduction: int = 1, *, bit_depth: int | None = None) -> np.ndarray:
    """Upright RGB. A `reduction` of 2, 4 or 8 divides the size, rounding up, and makes a JPEG quicker to decode.

    `bit_depth` is how many bits the camera used, in a file that stores more than 8.
    """
    return read_frame(path, reduction, bit_depth=bit_depth)[0]


def read_frame(
    path: str | Path, reduction: int = 1, *, bit_depth: int | None = None, thorough: bool = False
) -> tuple[np.ndarray, Size]:
    """As `read_image`, with the upright size before the reduction. `thorough` also looks for damage inside a JPEG."""
    data = read_bytes(path)
    with opened(path, data) as image:
        if is_jpeg(image) and not data.endswith(_JPEG_END) and data.find(_JPEG_END, image.fp.tell()) < 0:  # type: ignore[attr-defined]
            raise OSError("it has no end marker")
        eighth = _decode_strictly(data) if thorough and is_jpeg(image) else None
        size = _upright_size(image)
        if is_jpeg(image) and image.mode in ("RGB", "L") and orientation(image) == 1:
            pixels = eighth if eighth is not None and reduction == 8 else _decode_rgb(data, _REDUCED[reduction])
            return profile_to_srgb(pixels, image.info.get("icc_profile")), size
        if _is_16_bit_color_png(image):
            pixels = _to_eight_bits(_decode_rgb(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH), bit_depth)
            pixels = profile_to_srgb(pixels, image.info.get("icc_profile"))
        elif image.mode == "RGB" and is_plain_png(image, data):
            pixels = _decode_rgb(data, cv2.IMREAD_COLOR)
        else:
            pixels = as_rgb(ImageOps.exif_transpose(image), bit_depth)
        return _reduce(pixels, reduction), (pixels.shape[1], pixels.shape[0])


def is_animation(path: str | Path) -> bool:
    """A second picture in a JPEG, a TIFF or a HEIC file is a preview or a depth map, and not a frame."""
    if str(path).lower().endswith((".gif", ".png", ".webp", ".avif")):
        with contextlib.suppress(LansegError), opened(path) as image:
            return image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
    return False


def own_bit_depth(path: str) -> int | None:
    """The smallest common bit depth that holds the brightest pixel. None for an 8-bit or unreadable file."""
    with contextlib.suppress(LansegError), opened(path) as image:
        if image.mode[0] in "IF":
            return _guess_bit_depth(np.nan_to_num(np.asarray(image)))
        if _is_16_bit_color_png(image):
            return _guess_bit_depth(decode_with_opencv(read_bytes(path), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH))
    return None


def images_named(stem: Path) -> Iterator[Path]:
    """The image files whose path is this one with a suffix."""
    suffixes = (case(suffix) for case in (str.lower, str.upper) for suffix in IMAGE_SUFFIXES)
    return filter(Path.is_file, (Path(f"{stem}{suffix}") for suffix in suffixes))


def image_size(path: str | Path) -> Size:
    """The upright size, from the header alone."""
    with opened(path) as image:
        return _upright_size(image)


def read_bytes(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much as the read)
            if (size := os.fstat(file.fileno()).st_size) > MAX_IMAGE_BYTES:
                raise LansegError(f"{path} is {size:,} bytes, over the limit of {MAX_IMAGE_BYTES:,} for an image.")
            return file.read()
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


@contextlib.contextmanager
def opened(path: str | Path, data: bytes | None = None) -> Iterator[Image.Image]:
    """Open an image and check its size. A decoder's error in the block becomes a LansegError that names the file."""
    too_large = f"over the limit of {MAX_PIXELS:,} pixels. Scale it down."
    try:
        with Image.open(path if data is None else io.BytesIO(data), formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise LansegError(f"{path} is {image.width}×{image.height}, {too_large}")
            yield image
    except Image.DecompressionBombError:
        raise LansegError(f"{path} is {too_large}") from None
    except UnidentifiedImageError:
        raise LansegError(f"{path} is not an image ({', '.join(_DECODERS)}), or is cut short. Copy it again.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, cv2.error) as error:
        raise _unreadable(path, error) from None


def is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def is_plain_png(image: Image.Image, data: bytes) -> bool:
    """Whether OpenCV, the faster decoder, reads it correctly and without printing warnings."""
    has_extras = "icc_profile" in image.info or "exif" in image.info
    return image.format == "PNG" and data.endswith(_PNG_END) and not has_extras


def decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise OSError("its pixels cannot be decoded")
    return pixels


def _decode_rgb(data: bytes, flags: int) -> np.ndarray:
    pixels = decode_with_opencv(data, flags)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:
        return 1  # Pillow would decode the whole file to look for a late EXIF block.
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _decode_strictly(data: bytes) -> np.ndarray | None:
    """RGB at an eighth of the size, or None for a kind of JPEG that this decoder lacks. Raises OSError for damage.

    OpenCV and Pillow do not notice when the compressed data ends too early or too late, as after a lost byte.
    """
    if data.endswith(bytes(_CAMERA_PADDING) + _JPEG_END):
        return None
    try:
        return simplejpeg.decode_jpeg(data, min_height=1, min_width=1, min_factor=8, strict=True)
    except ValueError as error:
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", str(error))
        is_padding = spare and (int(spare[1]) < _CAMERA_PADDING or not 0xD0 <= int(spare[2], 16) <= 0xD9)
        if re.search("Corrupt JPEG|marker|Premature end", str(error)) and not is_padding:
            raise OSError(error) from None
    return None


def _upright_size(image: Image.Image) -> Size:
    # Pillow has already rotated a TIFF's size.
    is_sideways = image.format != "TIFF" and orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if is_sideways else image.size


def _is_16_bit_color_png(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of these, which is nearly black in 12-bit data."""
    is_color_png = image.format == "PNG" and image.mode[0] == "R"
    return is_color_png and ";16" in str(image.tile) and orientation(image) == 1  # type: ignore[attr-defined]


def _guess_bit_depth(values: np.ndarray) -> int:
    """Files do not say how many of their bits the camera filled. A depth of 1 is floating-point data in 0-1."""
    brightest = values.max()
    return next((depth for depth in (1, 8, 12) if brightest <= 2**depth - 1), 16)


def _to_eight_bits(values: np.ndarray, bit_depth: int | None) -> np.ndarray:
    return cv2.convertScaleAbs(values, alpha=255 / (2 ** (bit_depth or _guess_bit_depth(values)) - 1))


def as_rgb(image: Image.Image, bit_depth: int | None = None) -> np.ndarray:
    if image.mode[0] in "IF":  # Pillow's own conversion clips 16-bit grey images to white.
        grey = _to_eight_bits(np.nan_to_num(np.asarray(image, np.float32)), bit_depth)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    image.info.pop("transparency", None)
    pixels = np.array(image if image.mode in ("RGB", "CMYK") else image.convert("RGB"))
    pixels = profile_to_srgb(pixels, image.info.get("icc_profile"))
    if tags := image.info.get("nclx_profile"):
        pixels = to_sdr(pixels, tags["transfer_characteristics"], tags["color_primaries"])
    # Transparent pixels still store what an editor erased. But simulators save whole frames with an alpha of 0.
    if image.mode in ("RGBA", "LA") and (alpha := np.asarray(image.getchannel("A"))).any():
        pixels[alpha == 0] = 0
    return pixels


def _reduce(pixels: np.ndarray, reduction: int) -> np.ndarray:
    if reduction == 1:
        return pixels
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % reduction, 0, -width % reduction, cv2.BORDER_REPLICATE)
    return cv2.resize(padded, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)


def _unreadable(path: str | Path, error: Exception) -> LansegError:
    if isinstance(error, FileNotFoundError):
        return LansegError(f"{path} is missing.")
    if isinstance(error, OSError) and error.strerror:
        return LansegError(f"Cannot read {path}: {error.strerror}.")
    return LansegError(f"{path} is cut short or damaged ({error}). Copy or download it again.")
