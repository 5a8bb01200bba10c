"""Decoding of every supported file format, color mode and bit depth."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from pyramatch import ImageError, read_image
from pyramatch.images.load import read_raster
from pyramatch.images.metadata import compute_metadata
from tests.image_files import (
    GRAY,
    RGB,
    RGB_12_BIT,
    composite_over_white,
    encode_png_chunk,
    encode_tiff,
    encode_with_pillow,
)


@pytest.mark.parametrize(
    ("format", "modes"),
    [
        ("PNG", "1 L LA P RGB RGBA"),
        ("BMP", "1 L P RGB"),
        ("GIF", "L P"),
        ("PPM", "1 L RGB"),
        ("TIFF", "1 L LA P RGB RGBA CMYK YCbCr LAB"),
        ("WEBP", "RGB RGBA"),
        ("JPEG2000", "L RGB"),
    ],
)
def test_lossless_formats_round_trip(format, modes):
    for mode in modes.split():
        image = Image.fromarray(np.dstack([RGB, GRAY]) if mode.endswith("A") else RGB).convert(mode)
        expected = composite_over_white(np.asarray(image.convert("RGBA")))
        actual = read_image(encode_with_pillow(image, format, lossless=True), color=True)
        assert_allclose(actual, expected, atol=1.01 / 255, err_msg=mode)


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("WEBP", "RGB", {}),
        ("AVIF", "RGB", {}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"compression": "packbits"}),
        ("TIFF", "1", {"compression": "group4"}),
    ],
)
def test_lossy_formats_have_small_error(format, mode, options):
    image = Image.fromarray(RGB).convert(mode)
    actual = read_image(encode_with_pillow(image, format, **options), color=True)
    assert np.abs(actual - np.asarray(image.convert("RGB")) / 255).mean() < 0.02


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(imagecodecs.png_encode(RGB_12_BIT), id="png"),
        pytest.param(encode_tiff(RGB_12_BIT), id="tiff"),
        pytest.param(
            encode_tiff(RGB_12_BIT, byteorder=">", compression="lzw", predictor=True),
            id="big-endian",
        ),
        pytest.param(encode_tiff(RGB_12_BIT, tile=(16, 16), bigtiff=True), id="tiles"),
        pytest.param(
            encode_tiff(np.moveaxis(RGB_12_BIT, 2, 0), photometric="rgb", planarconfig=2),
            id="planes",
        ),
        pytest.param(encode_tiff(np.moveaxis(RGB_12_BIT, 2, 0), imagej=True), id="imagej channels"),
        pytest.param(
            encode_tiff(
                np.moveaxis(RGB_12_BIT, 2, 0), ome=True, metadata={"axes": "CYX"}, photometric=1
            ),
            id="ome",
        ),
        pytest.param(encode_tiff(RGB_12_BIT, photometric="minisblack", planarconfig=1), id="bands"),
        pytest.param(encode_tiff(RGB_12_BIT / 65535, photometric="rgb"), id="float64"),
        pytest.param(b"P6 90 60\n65535\n" + RGB_12_BIT.astype(">u2").tobytes(), id="ppm"),
    ],
)
def test_16_bit_color_keeps_its_low_bits(content):
    assert_allclose(read_image(content, color=True), RGB_12_BIT / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(
            b"P5 90 60 4080\n" + (GRAY.astype("u2") * 16).astype(">u2").tobytes(), id="pgm"
        ),
        pytest.param(b"P2 90 60 255\n" + " ".join(map(str, GRAY.ravel())).encode(), id="plain"),
        pytest.param(encode_tiff(255 - GRAY, photometric="miniswhite"), id="inverted"),
        pytest.param(encode_tiff(GRAY.astype("f4")), id="float"),
        pytest.param(encode_tiff((GRAY / 255).astype("f2")), id="half"),
        pytest.param(encode_tiff(GRAY.astype("i2")), id="signed"),
        pytest.param(encode_tiff(GRAY.astype("u4")), id="32 bits"),
    ],
)
def test_gray_is_normalized_from_any_sample_format(content):
    assert_allclose(read_image(content), GRAY / 255, atol=3e-4)


def test_two_channel_tiff_becomes_red_and_green():
    actual = read_image(encode_tiff(RGB[..., :2], photometric=1, extrasamples=[0]), color=True)
    assert_allclose(actual, RGB / 255 * [1, 1, 0], atol=1e-6)


def test_premultiplied_tiff_is_composited_over_white():
    premultiplied = np.dstack([RGB * (GRAY[..., None] / 255), GRAY]).round().astype("u1")
    actual = read_image(encode_tiff(premultiplied, extrasamples=[1]), color=True)
    assert_allclose(actual, composite_over_white(np.dstack([RGB, GRAY])), atol=2 / 255)


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", "RGB"), ("PNG", "RGB"), ("TIFF", "RGB"), ("TIFF", "CMYK"), ("WEBP", "RGB")],
)
@pytest.mark.parametrize(
    ("orientation", "rotation_count", "is_mirrored"),
    [
        (1, 0, False),
        (2, 0, True),
        (3, 2, False),
        (4, 2, True),
        (5, 1, True),
        (6, 1, False),
        (7, 3, True),
        (8, 3, False),
    ],
)
def test_every_orientation_gives_upright_image(
    format, mode, orientation, rotation_count, is_mirrored
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(RGB[:, ::-1] if is_mirrored else RGB, rotation_count))
    content = encode_with_pillow(stored.convert(mode), format, exif=exif, quality=98)
    assert np.abs(read_image(content, color=True) - RGB / 255).mean() < 5 / 255


def test_orientation_applies_to_downscaled_jpeg():
    upright = Image.fromarray(RGB).resize((2400, 1600))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encode_with_pillow(upright.rotate(90, expand=True), "JPEG", exif=exif)
    assert np.abs(read_image(content, max_side=90) - read_image(RGB)).mean() < 5 / 255


def test_multi_image_files_give_primary_image():
    image = Image.fromarray(RGB)
    depth_map = Image.fromarray(255 - RGB)
    pillow_heif.from_pillow(image).save(heic := io.BytesIO(), quality=95)
    for content in (
        encode_with_pillow(image, "MPO", save_all=True, append_images=[depth_map]),
        heic.getvalue(),
    ):
        assert np.abs(read_image(content, color=True) - RGB / 255).mean() < 0.02


def test_missing_heic_library_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="needs the extra heic"):
        read_image(b"\0\0\0\x18ftypheic\0\0\0\0")


def test_tiff_with_thumbnail_is_not_a_stack():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB[::7, ::5], subfiletype=1, metadata=None)
        writer.write(RGB, metadata=None)
    assert_array_equal(read_image(file.getvalue()), read_image(RGB))


def encode_png_header(side, bit_depth):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, bit_depth, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT", b"")


def encode_oversized_tiff():
    with tifffile.TiffFile(file := io.BytesIO(encode_tiff(GRAY, metadata=None))) as opened:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            opened.pages[0].tags[tag].overwrite(50_000)
    return file.getvalue()


IMAGE = Image.fromarray(RGB)
UNREADABLE_FILES = {
    "incomplete.jpg": (encode_with_pillow(IMAGE, "JPEG")[:900], "truncated"),
    "incomplete.png": (imagecodecs.png_encode(RGB_12_BIT)[:900], "."),
    "incomplete.tif": (encode_tiff(RGB_12_BIT)[:900], "."),
    "incomplete.ppm": (b"P6 90 60\n65535\n123", "."),
    "text.png": (b"hello", "not an image"),
    "empty.jpg": (b"", "is empty"),
    "stack.tif": (
        encode_with_pillow(IMAGE, "TIFF", save_all=True, append_images=[IMAGE]),
        "2 pages",
    ),
    "mixed.tif": (
        encode_with_pillow(IMAGE, "TIFF", save_all=True, append_images=[IMAGE.reduce(3)]),
        "2 pages",
    ),
    "slices.tif": (
        encode_tiff(np.stack([GRAY] * 3), imagej=True, metadata={"axes": "ZYX"}),
        "3 pages",
    ),
    "one page.tif": (encode_tiff(np.stack([GRAY] * 5), truncate=True), "5 pages"),
    "channels.tif": (encode_tiff(np.stack([GRAY] * 5), imagej=True), "5 channels"),
    "nan.tif": (encode_tiff(np.full((4, 4), np.nan, np.float32)), "NaN"),
    "shot.nef": (encode_tiff(RGB), "nef files are not supported"),
    # These have no pixels to decode, so the size check must precede decoding.
    "huge.png": (
        encode_png_header(20_000, 8),
        "20000×20000 pixels, and the limit is 300 megapixels",
    ),
    "huge16.png": (encode_png_header(20_000, 16), "limit is 300"),
    "huge.tif": (encode_oversized_tiff(), "limit is 300"),
    "huge.pgm": (b"P5 30000 30000 4095\n", "limit is 300"),
}


@pytest.mark.parametrize("name", UNREADABLE_FILES)
def test_error_names_unreadable_file_and_cause(tmp_path, name):
    content, cause = UNREADABLE_FILES[name]
    with pytest.raises(ImageError, match=f"{name}: No such file"):
        read_image(tmp_path / name)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ImageError, match=f"{name}: .*{cause}"):
        read_image(tmp_path / name)


def test_200_megapixel_jpeg_is_read_without_changing_pillow_limit():
    pillow_limit = Image.MAX_IMAGE_PIXELS
    content = encode_with_pillow(
        Image.fromarray(GRAY).resize((17_400, 11_600), Image.Resampling.NEAREST), "JPEG"
    )
    assert np.abs(read_image(content, max_side=90) - GRAY / 255).mean() < 0.01
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


def compute_content_hash(source, max_side=None):
    return compute_metadata(read_raster(source, max_side))["content_hash"].item()


def test_content_hash_depends_on_pixels_and_not_on_format():
    expected = compute_content_hash(RGB)
    assert compute_content_hash(encode_tiff(RGB)) == expected
    assert compute_content_hash(encode_with_pillow(IMAGE, "PNG")) == expected
    changed = RGB.copy()
    changed[-1, -1, -1] ^= 1
    assert compute_content_hash(changed) != expected


def test_content_hash_of_large_jpeg_ignores_metadata_and_decoding_scale():
    image = IMAGE.resize((2400, 1600))
    expected = compute_content_hash(encode_with_pillow(image, "JPEG"), 100)
    assert compute_content_hash(encode_with_pillow(image, "JPEG", comment="duplicate")) == expected
    assert compute_content_hash(encode_with_pillow(image, "JPEG", quality=76), 100) != expected


def test_pngsuite_matches_libpng(shared_directory):
    paths = sorted((shared_directory / "formats/pngsuite").glob("*.png"))
    for path in paths:
        pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
        colors = pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0, 0, 0]]
        opaque = np.full_like(pixels[..., 0], np.iinfo(pixels.dtype).max)
        rgba = np.dstack([colors, opaque if pixels.shape[2] % 2 else pixels[..., -1]])
        assert_allclose(
            read_image(path, color=True), composite_over_white(rgba), atol=1e-6, err_msg=path.name
        )
    assert len(paths) > 150


def test_jpegsuite_matches_pillow_except_12_bit_and_dnl_files(shared_directory):
    paths = sorted((shared_directory / "formats/jpegsuite").rglob("*.jpg"))
    unsupported_paths = [path for path in paths if "x12_" in path.name or "dnl" in path.name]
    for path in unsupported_paths:
        with pytest.raises(ImageError, match=f"{path.name}: .*(12-bit|height)"):
            read_image(path)
    for path in sorted(set(paths) - set(unsupported_paths)):
        with Image.open(path) as image:
            assert_allclose(
                read_image(path, color=True), np.asarray(image.convert("RGB")) / 255, atol=1e-6
            )
    assert len(unsupported_paths) == 9
    assert len(paths) > 80


def test_eight_orientations_of_photograph_give_one_image(shared_directory):
    paths = sorted((shared_directory / "formats/exif_orientation").glob("*.jpg"))
    expected, *images = (read_image(path, color=True, max_side=600) for path in paths)
    assert len(images) == 7
    assert max(np.abs(image - expected).mean() for image in images) < 5 / 255
