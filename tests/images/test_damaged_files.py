"""Valid pixels are read whatever the metadata, and incomplete pixel data is rejected."""

import io
import os
import threading
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, PngImagePlugin

from pyramatch import ImageError, read_image
from pyramatch.images.load import read_raster
from tests.image_files import (
    GRAY,
    RGB,
    RGB_12_BIT,
    encode_png_chunk,
    encode_tiff,
    encode_with_pillow,
)

IMAGE = Image.fromarray(RGB)
JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"subsampling": 0}]
INVALID_EXIF = [
    b"Exif\0\0" + bytes(40),
    b"Exif\0\0MM",
    b"Exif\0\0II*\0\xff\xff\xff\x7f",
    b"Exif\0\0II*\0\x08\0\0\0\xff\xff" + b"\x07" * 30,
]


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Make] = "camera"
    return exif.tobytes()


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(("size", "max_side"), [((90, 60), None), ((1901, 203), 150)])
def test_jpeg_pixels_match_pillow(mode, size, max_side):
    content = encode_with_pillow(IMAGE.resize(size).convert(mode), "JPEG")
    expected = Image.open(io.BytesIO(content))
    expected.draft(None, (450, 48))
    expected = np.atleast_3d(expected.convert("L" if mode == "L" else "RGB"))
    assert_array_equal(read_raster(content, max_side).pixels, expected)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("ending", [b"", b"\xff", bytes(100), b"\xff\xd9 trailer"])
def test_jpeg_needs_no_end_marker_at_end_of_file(options, ending):
    content = encode_with_pillow(IMAGE, "JPEG", **options)
    assert_array_equal(read_image(content[:-2] + ending), read_image(content))


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_truncated_at_any_offset_raises(options):
    content = encode_with_pillow(IMAGE.reduce(2), "JPEG", **options)
    # The last bytes can encode less than a rounding error.
    for length in range(3, len(content) - 6):
        with pytest.raises(ImageError):
            read_image(content[:length])


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(5000)], ids=["end marker", "zeros"])
def test_truncated_jpeg_raises_despite_ending(ending):
    with pytest.raises(ImageError, match="truncated"):
        read_image(encode_with_pillow(IMAGE, "JPEG")[:1000] + ending)


def test_jpeg_of_decoder_fill_color_is_read():
    content = encode_with_pillow(Image.new("RGB", (40, 30), (128, 128, 128)), "JPEG")
    assert (read_raster(content, None).pixels == 128).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", INVALID_EXIF, ids=range(len(INVALID_EXIF)))
def test_invalid_exif_is_ignored(format, exif):
    expected = read_image(encode_with_pillow(IMAGE, format))
    assert_array_equal(read_image(encode_with_pillow(IMAGE, format, exif=exif)), expected)
    image = IMAGE.copy()
    image.info["exif"] = exif
    assert_array_equal(read_image(image), read_image(RGB))


def test_avif_with_invalid_exif_keeps_container_orientation():
    content = encode_with_pillow(IMAGE, "AVIF", exif=create_exif(6))
    damaged = content.replace(b"MM\0*", bytes(4))
    assert damaged != content
    assert_array_equal(read_image(damaged), read_image(content))
    assert read_image(damaged).shape == (90, 60)


def test_orientation_survives_truncated_exif():
    content = encode_with_pillow(IMAGE, "JPEG", exif=create_exif(6)[:-10])
    assert read_image(content).shape == (90, 60)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_orientation_is_read_from_png_text(is_compressed):
    xmp_chunks = PngImagePlugin.PngInfo()
    xmp_chunks.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="8"/>', zip=is_compressed)
    exif_chunks = PngImagePlugin.PngInfo()
    text = f"\nexif\n50\n{create_exif(8).hex()}\n"
    exif_chunks.add_text("Raw profile type exif", text, zip=is_compressed)
    for chunks in (xmp_chunks, exif_chunks):
        content = encode_with_pillow(IMAGE, "PNG", pnginfo=chunks)
        assert_array_equal(read_image(content), read_image(np.rot90(RGB)))


@pytest.mark.parametrize("pixels", [RGB, RGB_12_BIT], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize(
    "chunk",
    [
        encode_png_chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(3_000_000))),
        encode_png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3_000_000))),
        encode_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0not deflate"),
        encode_png_chunk(b"pHYs", b"1"),
        encode_png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    ],
    ids=["large profile", "large text", "invalid XMP", "short chunk", "wrong checksum"],
)
def test_png_metadata_cannot_prevent_decoding(pixels, chunk):
    content = imagecodecs.png_encode(pixels)
    for offset in (33, len(content) - 12):
        modified = content[:offset] + chunk + content[offset:]
        assert_array_equal(read_image(modified), read_image(pixels))
    assert_array_equal(read_image(content[:-12]), read_image(pixels))


@pytest.mark.parametrize(
    "description",
    [
        '{"shape": [7, 7, 7]}',
        '{"shape": [60, 90',
        '{"shape": "text"}',
        "ImageJ=1.54\nimages=x\nchannels=y",
        "<?xml version='1.0'?><OME><Image></OME>",
    ],
)
def test_invalid_tiff_description_is_ignored(description):
    content = encode_tiff(GRAY, description=description, metadata=None)
    assert_array_equal(read_image(content), read_image(GRAY))


def test_tiff_with_many_pages_is_rejected_before_grouping_them(monkeypatch):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for index in range(200):
            writer.write(np.zeros((2, 2 + index), np.uint8), metadata=None)
    monkeypatch.delattr(tifffile.TiffFile, "series")
    with pytest.raises(ImageError, match="a stack of 200 pages"):
        read_image(file.getvalue())


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "BMP", "GIF"])
def test_closed_pillow_image_raises(format, tmp_path):
    IMAGE.save(path := tmp_path / "image", format)
    with Image.open(path) as unloaded, Image.open(path) as loaded:
        loaded.load()
    assert_array_equal(read_image(loaded), read_image(path))
    loaded.close()
    for image in (unloaded, loaded):
        with pytest.raises(ImageError, match=r"image: .*closed"):
            read_image(image)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_file_larger_than_first_read_is_read_from_pipe_and_disk(format, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
    content = encode_with_pillow(Image.fromarray(pixels), format)
    (tmp_path / "file").write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content])
    writer.start()
    for name in ("pipe", "file"):
        assert_array_equal(read_image(tmp_path / name), read_image(pixels))
    writer.join()
