"""Every band and bit of a file is read, or the file is rejected with the cause."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyramatch import ImageError, read_image
from pyramatch.images.load import read_raster
from tests.image_files import (
    DISK,
    GRAY,
    RGB,
    RGB_12_BIT,
    composite_over_white,
    encode_tiff,
    encode_with_pillow,
)

MASK = DISK * np.uint8(255)
SPOTS = (np.random.default_rng(0).random(GRAY.shape) < 0.03).astype(np.uint8)
RED_COLORMAP = np.outer([257, 0, 0], np.arange(256)).astype(np.uint16)


def create_nodata_tag(text):
    return [(42113, "s", 0, text, True)]


@pytest.mark.parametrize("band", [GRAY, 180 * SPOTS, 255 * SPOTS], ids=["image", "dim", "bright"])
@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(encode_tiff, id="interleaved"),
        pytest.param(lambda pixels: encode_tiff(pixels * np.uint16(16)), id="16 bits"),
        pytest.param(lambda pixels: encode_tiff(pixels / 255, photometric="rgb"), id="float"),
        pytest.param(lambda pixels: encode_tiff(pixels, extrasamples=[0]), id="unspecified"),
        pytest.param(
            lambda pixels: encode_tiff(
                np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig=2, software="other"
            ),
            id="planar",
        ),
        pytest.param(lambda pixels: imagecodecs.jpeg2k_encode(pixels * np.uint16(16)), id="jp2"),
    ],
)
def test_fourth_data_band_is_rejected(band, encode):
    with pytest.raises(ImageError, match="it has 4 channels"):
        read_image(encode(np.dstack([RGB, band])))


def test_sparse_fourth_band_is_rejected_from_any_writer():
    content = encode_with_pillow(Image.fromarray(np.dstack([RGB, 180 * SPOTS])), "TIFF")
    with pytest.raises(ImageError, match="it has 4 channels"):
        read_image(content)


@pytest.mark.parametrize("alpha", [MASK, np.full_like(MASK, 255)], ids=["mask", "opaque"])
def test_fourth_band_that_is_a_mask_is_alpha(alpha):
    rgba = np.dstack([RGB, alpha])
    for content in (encode_tiff(rgba), encode_tiff(rgba * np.uint16(257))):
        assert_allclose(read_image(content, color=True), composite_over_white(rgba), atol=1e-6)


def test_constant_extra_sample_is_padding():
    content = encode_tiff(np.dstack([RGB, np.full_like(GRAY, 7)]), extrasamples=[0])
    assert_array_equal(read_image(content), read_image(RGB))


@pytest.mark.parametrize("channel_count", [2, 3])
def test_imagej_lookup_table_does_not_hide_channels(channel_count):
    channels = np.moveaxis(RGB[..., :channel_count], 2, 0)
    content = encode_tiff(channels, imagej=True, metadata={"axes": "CYX"}, colormap=RED_COLORMAP)
    expected = RGB / 255 * (np.arange(3) < channel_count)
    assert_allclose(read_image(content, color=True), expected, atol=1e-6)


def test_palette_tiff_keeps_alpha():
    image = Image.fromarray(RGB).quantize().convert("PA")
    image.putalpha(Image.fromarray(MASK))
    expected = composite_over_white(np.asarray(image.convert("RGBA")))
    assert_allclose(read_image(encode_with_pillow(image, "TIFF"), color=True), expected, atol=1e-6)


def test_16_bit_cmyk_tiff_keeps_low_bits():
    cmyk = np.dstack([65535 - RGB_12_BIT, np.zeros_like(GRAY)])
    content = encode_tiff(cmyk, photometric="separated")
    assert_array_equal(read_raster(content, None).pixels, RGB_12_BIT)


def test_16_bit_lab_tiff_is_rejected():
    with pytest.raises(ImageError, match=r"CIELAB .* 16 bits"):
        read_image(encode_tiff(RGB_12_BIT, photometric="cielab"))


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.nan, "nan"),
        ("f8", -np.inf, "-inf"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("i2", -32768, "-32768"),
        ("u2", 65535, "65535"),
        ("u2", 0, "0"),
    ],
)
def test_nodata_is_filled_with_median(dtype, value, text):
    pixels = GRAY.astype(dtype) + 1000
    content = encode_tiff(
        np.where(DISK, pixels, np.array(value, dtype)), extratags=create_nodata_tag(text)
    )
    actual = read_raster(content, None).pixels[..., 0]
    assert_array_equal(actual[DISK], pixels[DISK])
    assert_allclose(actual[~DISK], np.median(pixels[DISK]), atol=1)


def test_zero_in_one_band_is_not_nodata():
    pixels = RGB_12_BIT * np.array([1, 0, 1], np.uint16)
    content = encode_tiff(pixels, extratags=create_nodata_tag("0"))
    assert_array_equal(read_raster(content, None).pixels, pixels)


def test_constant_shape_in_nodata_stays_visible():
    content = encode_tiff(np.where(DISK, 1, -9999.0), extratags=create_nodata_tag("-9999"))
    assert_array_equal(read_image(content), DISK)


def test_image_of_only_nodata_raises():
    with pytest.raises(ImageError, match="all of its pixels are declared as no-data"):
        read_image(encode_tiff(np.full((9, 9), np.nan), extratags=create_nodata_tag("nan")))


def test_masked_array_is_filled_without_modifying_it():
    source = np.ma.masked_invalid(np.where(DISK, GRAY, np.nan))
    assert_allclose(read_image(source) * 255, np.where(DISK, GRAY, np.median(GRAY[DISK])), atol=1)
    assert np.isnan(source.data[~DISK]).all()


@pytest.mark.parametrize(
    ("pixels", "options"),
    [(RGB, {}), (RGB, {"compression": "jpeg"}), (GRAY.astype("f4"), {})],
    ids=["raw", "jpeg", "float"],
)
def test_internal_mask_and_overviews_are_not_a_stack(pixels, options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for level in (0, 1):
            stride = 1 + level
            writer.write(pixels[::stride, ::stride], subfiletype=level, metadata=None, **options)
            mask = DISK[::stride, ::stride]
            writer.write(mask, subfiletype=4 + level, photometric="mask", metadata=None)
    actual = read_raster(file.getvalue(), None).pixels
    assert_array_equal(actual[DISK], read_raster(encode_tiff(pixels, **options), None).pixels[DISK])
    assert len(np.unique(actual[~DISK], axis=0)) == 1


@pytest.mark.parametrize("pixels", [RGB_12_BIT, RGB_12_BIT[..., 0].copy()], ids=["color", "gray"])
@pytest.mark.parametrize("codec", ["jp2", "j2k"])
@pytest.mark.parametrize("bit_depth", [12, 16])
def test_jpeg_2000_keeps_every_bit(pixels, codec, bit_depth):
    content = imagecodecs.jpeg2k_encode(pixels, level=0, codecformat=codec, bitspersample=bit_depth)
    assert_array_equal(read_raster(content, None).pixels.squeeze(), pixels << (16 - bit_depth))


def test_12_bit_avif_keeps_every_bit():
    content = imagecodecs.avif_encode(RGB_12_BIT, level=100, bitspersample=12, speed=10)
    assert_array_equal(read_raster(content, None).pixels, RGB_12_BIT << 4)


def test_plain_16_bit_ppm_keeps_every_bit():
    content = b"P3 90 60 65535\n# comment\n" + " ".join(map(str, RGB_12_BIT.ravel())).encode()
    assert_array_equal(read_raster(content, None).pixels, RGB_12_BIT)


def test_avif_of_48_megapixels_is_read():
    content = encode_with_pillow(Image.new("L", (8000, 6000), 51), "AVIF", speed=10)
    assert_allclose(read_image(content, max_side=80), np.full((60, 80), 0.2), atol=0.01)


@pytest.mark.parametrize(
    ("format", "marker", "offset", "size_format"),
    [
        ("JPEG", b"\xff\xc0", 5, ">HH"),
        ("JPEG2000", b"\xff\x51", 6, ">II"),
        ("GIF", b"GIF", 6, "<HH"),
        ("BMP", b"BM", 18, "<II"),
    ],
)
def test_declared_size_is_checked_before_decoding(format, marker, offset, size_format):
    content = bytearray(encode_with_pillow(Image.fromarray(GRAY), format, no_jp2=True))
    struct.pack_into(size_format, content, content.index(marker) + offset, 18_000, 18_000)
    with pytest.raises(ImageError, match="18000×18000 pixels, and the limit is 300"):
        read_image(bytes(content))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "BMP"])
@pytest.mark.parametrize(
    ("color", "background"),
    [
        ((255, 255, 255), 0),
        ((250, 245, 240), 0),
        ((255, 255, 0), 0),
        ((0, 0, 0), 1),
        ((255, 0, 0), 1),
    ],
)
def test_shape_in_alpha_is_visible_in_any_color(format, color, background):
    image = Image.new("RGB", (90, 60), color)
    image.putalpha(Image.fromarray(MASK))
    actual = read_image(encode_with_pillow(image, format, lossless=True), color=True)
    assert_allclose(actual, np.where(DISK[..., None], np.divide(color, 255), background), atol=1e-6)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_white_shape_in_binary_alpha_is_visible(dtype, white):
    pixels = np.dstack([np.full(DISK.shape, white), DISK]).astype(dtype)
    assert_array_equal(read_image(pixels), DISK)


def test_light_image_with_dark_detail_stays_over_white():
    rgba = np.full((700, 700, 4), 255, np.uint8)
    rgba[:100, :, 3] = 0
    rgba[301, 301, :3] = 0
    assert_allclose(read_image(rgba, color=True), composite_over_white(rgba), atol=1e-6)


def test_all_zero_alpha_is_ignored():
    assert_array_equal(read_image(np.dstack([RGB, np.zeros_like(GRAY)])), read_image(RGB))
