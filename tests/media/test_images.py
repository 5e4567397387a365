import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from lanseg.media.images import image_size, read_frame, read_image
from lanseg.system.errors import LansegError
from tests.data.files import photo, save


def distance(one, other):
    return np.abs(one.astype(int) - other).mean()


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[("jpg", mode) for mode in ("RGB", "L", "CMYK")],
        *[("png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
        *[(suffix, "RGB") for suffix in ("bmp", "tif", "webp", "ppm", "JPEG", "avif", "heic")],
    ],
)
def test_every_ordinary_kind_reads_as_rgb(tmp_path, suffix, mode):
    picture = Image.fromarray(photo()).convert(mode)
    picture.save(path := tmp_path / f"道路 1.{suffix}", quality=98, subsampling="4:4:4")
    image = read_image(path)
    assert (image.shape, image.dtype, image.flags.writeable) == ((40, 64, 3), np.uint8, True)
    assert distance(image, np.asarray(picture.convert("RGB"))) < 6


def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path):
    grey = photo()[..., 0]
    assert distance(read_image(save(tmp_path / "a.png", grey.astype(np.uint16) * 257))[..., 1], grey) == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize(("tag", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_turns_it_upright(tmp_path, suffix, tag, turns):
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.fromarray(np.rot90(upright := photo(size=(128, 80)), turns)).save(
        path := tmp_path / f"a.{suffix}", exif=exif.tobytes(), quality=98
    )
    assert image_size(path) == (128, 80)
    assert distance(read_image(path), upright) < 8


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_a_reduction_averages_blocks_and_rounds_up(tmp_path, suffix, reduction):
    full = photo(size=(203, 101))
    small = read_image(save(tmp_path / f"a.{suffix}", full), reduction)
    expected = np.asarray(Image.fromarray(full).reduce(reduction))
    assert small.shape == expected.shape
    assert distance(small, expected) < 5


@pytest.mark.parametrize(
    ("suffix", "zero_filled"),
    [*((suffix, False) for suffix in ("jpg", "png", "bmp", "webp", "avif", "heic")), ("jpg", True), ("png", True)],
)
def test_a_cut_short_file_is_an_error_even_when_reduced(tmp_path, capfd, suffix, zero_filled):
    data = (path := save(tmp_path / f"a.{suffix}", photo(size=(256, 160)))).read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4].ljust(len(data) * zero_filled, b"\0"))
    with pytest.raises(LansegError, match=rf"a\.{suffix} .*is cut short"):
        read_image(path, 8)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("how", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_flat_jpeg_is_not_taken_for_a_damaged_one(tmp_path, mode, how):
    Image.new(mode, (1280, 720)).save(path := tmp_path / "a.jpg", **how)
    assert read_frame(path, 8, thorough=True)[1] == (1280, 720)


def test_a_cameras_extras_are_not_taken_for_damage(tmp_path):
    plain = save(tmp_path / "plain.jpg", photo()).read_bytes()
    flat = Image.new("RGB", (1280, 720))
    flat.save(tmp_path / "two.jpg", "MPO", save_all=True, append_images=[flat])
    flat.save(tmp_path / "thumbnail.jpg", optimize=True, comment=plain)
    save(tmp_path / "padded.jpg", plain[:-2] + bytes(1000) + plain[-2:])
    sizes = [read_frame(tmp_path / f"{name}.jpg", thorough=True)[1] for name in ("two", "thumbnail", "padded")]
    assert sizes == [(1280, 720), (1280, 720), (64, 40)]


def test_bytes_after_a_jpegs_end_are_allowed(tmp_path):
    expected = read_image(path := save(tmp_path / "a.jpg", photo()))
    path.write_bytes(path.read_bytes() + b"a phone's trailer")
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_other_content_is_not_an_image(tmp_path, content):
    with pytest.raises(LansegError, match="is not an image"):
        read_image(save(tmp_path / "a.jpg", content))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    data = bytearray(save(tmp_path / "a.png", photo()).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(LansegError, match="over the limit of 128,000,000 pixels"):
        read_image(save(tmp_path / "a.png", bytes(data)))


@pytest.mark.parametrize("scale", [16, 257])
@pytest.mark.parametrize("is_grey", [False, True])
def test_twelve_and_sixteen_bits_fill_the_range(tmp_path, scale, is_grey):
    pixels = photo()[..., [0, 0, 0]] if is_grey else photo()
    deep = pixels.astype(np.uint16) * scale
    cv2.imwrite(str(tmp_path / "a.png"), deep[..., 0] if is_grey else deep[..., ::-1])
    assert distance(read_image(tmp_path / "a.png"), pixels) < 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_an_icc_profile_is_applied_and_a_damaged_one_is_ignored(tmp_path, suffix):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # With its red and blue primaries exchanged, and another name.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for profile, expected in ((srgb, [200, 90, 30]), (swapped, [30, 90, 200]), (b"damaged", [200, 90, 30])):
        Image.new("RGB", (32, 32), (200, 90, 30)).save(path := tmp_path / f"a.{suffix}", icc_profile=profile)
        assert read_image(path, 2)[8, 8].tolist() == pytest.approx(expected, abs=4)


def test_an_hdr_photo_is_taken_to_standard_range(tmp_path):
    tags = {"color_primaries": 9, "transfer_characteristics": 18, "matrix_coefficients": 9, "save_nclx_profile": True}
    Image.new("RGB", (64, 64), (191,) * 3).save(tmp_path / "a.heic", **tags)  # HLG's white is at 75%.
    assert read_image(tmp_path / "a.heic").min() > 230


def test_what_is_fully_transparent_is_black_unless_everything_is(tmp_path):
    pixels = np.dstack([photo(), np.zeros((40, 64), np.uint8)])
    assert np.array_equal(read_image(save(tmp_path / "a.png", pixels)), photo())
    pixels[20:, :, 3] = 255
    image = read_image(save(tmp_path / "a.png", pixels))
    assert not image[:20].any() and np.array_equal(image[20:], photo()[20:])
