import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from skimage import data

from pyramatch import ImageError, read_image
from pyramatch.images import jpeg
from pyramatch.images.resize import resize
from tests.forks import run_in_child
from tests.image_files import GRAY, RGB, encode_with_pillow


@pytest.mark.parametrize("pixels", [GRAY, RGB])
@pytest.mark.parametrize("color", [False, True])
def test_all_source_types_give_equal_pixels(pixels, color, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "é.png")
    expected = read_image(pixels, color=color)
    assert expected.dtype == np.float32
    assert expected.shape == ((60, 90, 3) if color else (60, 90))
    widened = pixels.astype(np.uint16) * 257
    arrays = [pixels / 255, widened, widened.astype(">u2")]
    for source in [tmp_path / "é.png", str(tmp_path / "é.png"), Image.fromarray(pixels), *arrays]:
        assert_array_equal(read_image(source, color=color), expected)


def test_grayscale_is_luma_and_exact_for_equal_channels():
    assert_allclose(read_image(RGB), RGB @ [0.299, 0.587, 0.114] / 255, atol=1e-6)
    assert_array_equal(read_image(np.dstack([GRAY] * 3)), read_image(GRAY))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_gray_keeps_its_low_bits(suffix, tmp_path):
    dim = GRAY.astype(np.uint16) * 16 + 5
    Image.fromarray(dim).save(tmp_path / f"dim.{suffix}")
    assert_allclose(read_image(tmp_path / f"dim.{suffix}"), dim / 65535, rtol=1e-6)


def test_values_outside_unit_range_are_scaled_and_not_clipped():
    assert_allclose(read_image(np.array([[0, 51, 204]])), [[0, 0.2, 0.8]])
    assert_allclose(read_image(np.array([[0, 1e-9, 4e-9]])), [[0, 0.25, 1]])
    assert_allclose(read_image(np.array([[-10.0, 0, 30]])), [[0, 0.25, 1]])


@pytest.mark.parametrize(("mode", "suffix"), [("P", "gif"), ("CMYK", "tif"), ("RGBA", "png")])
def test_palette_cmyk_and_rgba_convert_to_rgb(mode, suffix, tmp_path):
    image = Image.fromarray(RGB)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / f"a.{suffix}")
    assert np.abs(read_image(tmp_path / f"a.{suffix}", color=True) - RGB / 255).mean() < 0.01


def test_transparent_pixels_are_composited_over_white():
    pixels = np.array([[[0, 255], [0, 0], [0, 51]]], np.uint8)
    assert_allclose(read_image(Image.fromarray(pixels)), [[0, 1, 0.8]], atol=1e-6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("max_side", [None, 30])
def test_exif_orientation_is_applied(suffix, max_side, tmp_path):
    upright = data.camera()[:300]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    expected = read_image(upright, max_side=max_side)
    with path.open("rb") as file, Image.open(file) as opened:
        for source in (path, opened):
            assert np.abs(read_image(source, max_side=max_side) - expected).mean() < 0.02


def test_max_side_only_downscales_and_keeps_unit_range():
    assert read_image(GRAY, max_side=500).shape == (60, 90)
    assert read_image(RGB, max_side=30, color=True).shape == (20, 30, 3)
    squares = read_image(data.checkerboard() > 128, max_side=77)
    assert squares.min() == 0
    assert squares.max() == 1


def test_two_stage_downscaling_matches_direct_resize():
    large = np.tile(np.dstack([RGB, GRAY]), (20, 20, 1))[:1187, :1793]
    small = read_image(large, color=True, max_side=150)
    assert np.abs(small - resize(read_image(large, color=True), (99, 150))).mean() < 0.006


@pytest.mark.parametrize("source", [np.ones(5), np.ones((3, 9, 9)), np.ones((0, 4)), None, [["a"]]])
def test_arrays_of_invalid_shape_raise(source):
    with pytest.raises(ImageError, match="expected numbers of shape"):
        read_image(source)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_child_forked_while_a_thread_parses_a_jpeg_header_can_read(monkeypatch):
    content = encode_with_pillow(Image.fromarray(RGB), "JPEG")
    expected = read_image(content)
    entered = threading.Event()
    forked = threading.Event()

    def block_first_call(width, height):
        if not entered.is_set():
            entered.set()
            forked.wait()

    monkeypatch.setattr(jpeg, "check_pixel_count", block_first_call)
    thread = threading.Thread(target=read_image, args=[content])
    thread.start()
    entered.wait()
    try:
        assert run_in_child(lambda: np.array_equal(read_image(content), expected))
    finally:
        forked.set()
        thread.join()
