"""An image in another unit than the training images is normalized correctly or rejected."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch.images.intensity import IntensityRanges
from pyramatch.images.load import read_raster
from pyramatch.images.statistics import PixelStatistics, PixelType, compute_statistics
from tests.synthetic_images import make_labeled_stripes

IMAGES, _ = make_labeled_stripes(4)
BRIGHT = IMAGES[0]
DARK = BRIGHT // 16
NOISE = np.random.default_rng(0).random(BRIGHT.shape)


class Unit(NamedTuple):
    """The conversion of a uint8 image, and the value that 255 becomes."""

    convert: Callable
    white: float


UNITS = {
    "uint8": Unit(lambda image: image, 255),
    "widened": Unit(lambda image: image * np.uint16(257), 65535),
    "shifted": Unit(lambda image: image * np.uint16(256), 65280),
    "16 bits": Unit(lambda image: image * np.uint16(256) + image % 7, 65535),
    "12 bits": Unit(lambda image: image * np.uint16(16) + image % 7, 4095),
    "float 1": Unit(lambda image: image / 255, 1),
    "float 255": Unit(lambda image: image * 0.999, 255),
    "float 4095": Unit(lambda image: image * 16.0, 4095),
    "int64": Unit(lambda image: image.astype(np.int64), 255),
}
#: A smaller unit in the training type cannot be distinguished from a dark frame.
DARK_FRAME_PAIRS = {("16 bits", "12 bits"), ("float 4095", "float 255"), ("float 4095", "int64")}


def fit_ranges(images):
    return IntensityRanges.fit([compute_statistics(read_raster(image, None)) for image in images])


def select_range(ranges, image):
    return ranges.select_range(read_raster(image, None))


@pytest.mark.parametrize("training_unit", UNITS)
def test_any_unit_is_normalized_correctly_or_rejected(training_unit):
    ranges = fit_ranges(map(UNITS[training_unit].convert, IMAGES))
    rejected = set()
    for name, unit in UNITS.items():
        if (training_unit, name) in DARK_FRAME_PAIRS:
            continue
        try:
            assert_allclose(select_range(ranges, unit.convert(BRIGHT)), (0, unit.white), rtol=0.01)
        except ValueError:
            rejected.add(name)
    assert not rejected & {training_unit, "uint8", "widened", "shifted"}


@pytest.mark.parametrize("unit", UNITS)
def test_dark_and_blank_frames_keep_training_range(unit):
    convert = UNITS[unit].convert
    white = UNITS[unit].white
    for training_images in (IMAGES, [*IMAGES, DARK, DARK]):
        ranges = fit_ranges(map(convert, training_images))
        assert_allclose(select_range(ranges, convert(DARK)), (0, white), rtol=0.01)
        assert select_range(ranges, convert(0 * DARK))[0] == 0


@pytest.mark.parametrize("frame", [NOISE, NOISE - 0.5, NOISE.round(), NOISE / 1000])
def test_float_dark_frame_is_not_mistaken_for_unit_interval(frame):
    assert select_range(IntensityRanges(other=(0, 255)), frame) == (0, 255)


@pytest.mark.parametrize("unit", ["widened", "shifted", "float 1", "float 255", "int64"])
def test_dark_duplicate_matches_8_bit_model(unit):
    convert = UNITS[unit].convert
    white = UNITS[unit].white
    assert select_range(IntensityRanges(), convert(DARK)) == (0, white)
    assert select_range(fit_ranges([*IMAGES, *[convert(DARK)] * 4]), convert(DARK)) == (0, white)


@pytest.mark.parametrize(
    ("ranges", "image"),
    [
        pytest.param((None, None), UNITS["12 bits"].convert(BRIGHT), id="12-bit or dark 16-bit"),
        pytest.param((None, None), (BRIGHT - 128.0) / 50, id="standardized"),
        pytest.param((None, (0, 1)), BRIGHT / 127.5 - 1, id="signed"),
        pytest.param((None, (0, 1)), DARK * 0.9, id="bright or dark 0 to 255"),
        pytest.param((None, (0, 255)), BRIGHT / 255, id="unit interval"),
        pytest.param(((0, 4095), None), UNITS["16 bits"].convert(BRIGHT), id="16-bit"),
        pytest.param(((0, 4095), None), DARK, id="top 8 of 16 bits"),
        pytest.param(((0, 65535), None), BRIGHT.astype("u2"), id="8 bits in 16"),
        pytest.param(((30_000, 30_255), None), BRIGHT, id="offset"),
        pytest.param(((0, 65535), None), (BRIGHT * np.uint16(25)).clip(0, 4095), id="saturated"),
    ],
)
def test_ambiguous_unit_is_rejected(ranges, image):
    with pytest.raises(ValueError, match=r"pixels from .* but the model's training images have"):
        select_range(IntensityRanges(*ranges), image)


def test_sensor_dark_frame_is_not_mistaken_for_8_bit_values():
    for frame in (200 * NOISE, 150 + BRIGHT / 5):
        assert select_range(IntensityRanges(uint16=(0, 65535)), frame.astype("u2")) == (0, 65535)


def test_training_values_in_another_data_type_keep_training_range():
    images = [image + np.uint16(30_000) for image in IMAGES]
    ranges = fit_ranges(images)
    assert select_range(ranges, images[0].astype("f4")) == ranges.uint16


@pytest.mark.parametrize(("factor", "white"), [(1, 255), (16, 4095)])
def test_well_exposed_8_bit_values_in_uint16_match_8_bit_model(factor, white):
    assert select_range(IntensityRanges(), BRIGHT * np.uint16(factor)) == (0, white)


def test_declared_bit_depth_is_not_ambiguous():
    header = f"P5 {DARK.shape[1]} {DARK.shape[0]} 4095\n".encode()
    content = header + (DARK * np.uint16(16)).astype(">u2").tobytes()
    assert select_range(IntensityRanges(), content) == (0, 65535)


def test_mixed_training_set_accepts_each_of_its_types():
    signed = [image / 100 - 1 for image in IMAGES]
    ranges = fit_ranges([*IMAGES, *signed])
    assert select_range(ranges, DARK) == (0, 255)
    assert_allclose(select_range(ranges, signed[0]), (-1, 1.5), atol=0.2)


def test_range_of_each_pixel_type_ignores_one_outlier_image():
    bounds = [(100, 400)] * 19 + [(90, 700), (0, 65535)]
    statistics = [PixelStatistics(PixelType.UINT16, low, high) for low, high in bounds]
    statistics.append(PixelStatistics(PixelType.OTHER, -2, 3))
    assert IntensityRanges.fit(statistics) == IntensityRanges(uint16=(90, 700), other=(-2, 3))
