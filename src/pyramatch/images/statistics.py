"""The statistics of an image's pixel values from which its intensity range is chosen."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.images.raster import Raster

# Hot and dead pixels must not set the range.
_OUTLIER_FRACTION = 0.001
# Conventional no-data values are these, or close to the largest float.
_SENTINELS = (-999, -9999, -99_999, -999_999, 1 - 2**15, -(2**15), 1 - 2**31, -(2**31), 2**32 - 1)
_MIN_SENTINEL_MAGNITUDE = 1e20
#: The distance of a no-data value from the other values, in multiples of their spread.
_MIN_SENTINEL_DISTANCE = 2
# Sensor noise has a low correlation between adjacent pixels. It spreads down to about zero, and
# unlike sparse spots it has a substantial mean. The last two are relative to the maximum.
_MAX_NOISE_CORRELATION = 0.2
_MAX_NOISE_MINIMUM = 0.25
_MIN_NOISE_MEAN = 0.08
_NOISE_CROP_SIDE = 256


class PixelType(IntEnum):
    """The groups of data types that share an intensity range."""

    UINT8 = 0
    UINT16 = 1
    OTHER = 2


class PixelStatistics(NamedTuple):
    """A summary of the visible color values of one image."""

    pixel_type: int
    #: The 0.1% and 99.9% quantiles, or the extremes if those are equal.
    low: float
    high: float
    #: The value of white that the file declares or that the spacing of the values implies, or 0.
    white: float = 0
    #: Whether uint16 values are 8-bit values times 256 or 257.
    is_widened: bool = False
    #: Whether `high` is the maximum, and more than one value reaches it.
    is_clipped: bool = False
    is_integer: bool = True
    #: Whether the values are at most 255 and are noise above zero, as in a dark frame.
    is_noise: bool = False
    #: A frequent value far from all others, as an undeclared no-data value would be, or 0.
    sentinel: float = 0


def get_pixel_type(raster: Raster) -> PixelType:
    """Return the group of the data type of `raster`."""
    code = raster.pixels.dtype.char
    return PixelType.UINT8 if code == "B" else PixelType.UINT16 if code == "H" else PixelType.OTHER


def compute_statistics(raster: Raster) -> PixelStatistics:
    """Estimate the statistics of `raster` from a subsample."""
    pixel_type = get_pixel_type(raster)
    sample = raster.subsample()
    if pixel_type == PixelType.UINT8:
        return PixelStatistics(pixel_type, 0, float(sample.colors.max()), 255)
    values = sample.colors.ravel()
    if sample.has_alpha and (is_visible := sample.pixels[..., -1] > 0).any():
        values = sample.colors[is_visible].ravel()
    fractions = [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]
    low, high = map(float, np.quantile(values, fractions, method="nearest"))
    if low == high:
        low, high = float(raster.colors.min()), float(raster.colors.max())
    white = raster.declared_white or 0
    widened_white = _detect_widening(values) if pixel_type == PixelType.UINT16 else 0
    return PixelStatistics(
        pixel_type,
        low,
        high,
        white=white or widened_white,
        is_widened=widened_white > 4095,
        is_clipped=bool(low < high == values.max() and np.count_nonzero(values == high) > 1),
        is_integer=values.dtype.kind != "f" or bool((values == np.rint(values)).all()),
        is_noise=0 < high <= 255 and _is_noise(raster, low, high),
        sentinel=_detect_sentinel(values, low, high),
    )


def _detect_widening(values: Array) -> int:
    """Return the value of white if the uint16 `values` are widened 8-bit values, or else 0."""
    for factor in (257, 256):
        # One or two levels, as in a blank frame or a mask, are no evidence.
        if not (values % factor).any() and len(np.unique(values)) > 2:
            return 255 * factor
    # Only a well-exposed image is unlikely to be dark, left-justified 12-bit data.
    return 4095 if 2048 <= values.max() <= 4095 and not (values % 16).any() else 0


def _is_noise(raster: Raster, low: float, high: float) -> bool:
    """Return whether the center of `raster`, clipped to [`low`, `high`], is sensor noise."""
    top, left = (max(0, (side - _NOISE_CROP_SIDE) // 2) for side in raster.pixels.shape[:2])
    crop = raster.colors[top:, left:][:_NOISE_CROP_SIDE, :_NOISE_CROP_SIDE]
    values = crop.mean(axis=2, dtype=np.float64).clip(low, high)
    if low > _MAX_NOISE_MINIMUM * high or values.mean() < _MIN_NOISE_MEAN * high:
        return False
    values -= values.mean()
    covariances = [(values[1:] * values[:-1]).sum(), (values[:, 1:] * values[:, :-1]).sum()]
    return bool(np.abs(covariances).max() < _MAX_NOISE_CORRELATION * (values**2).sum())


def _detect_sentinel(values: Array, low: float, high: float) -> float:
    """Return `low` or `high` if it is a conventional no-data value far from `values`, or 0."""
    for candidate in (low, high):
        is_conventional = candidate in _SENTINELS or abs(candidate) >= _MIN_SENTINEL_MAGNITUDE
        if is_conventional and len(others := values[values != candidate]) < len(values) - 1:
            bounds = [float(others.min()), float(others.max())] if len(others) else [0.0, 0.0]
            distance = min(abs(bound - candidate) for bound in bounds)
            if 0 < _MIN_SENTINEL_DISTANCE * (bounds[1] - bounds[0]) < distance:
                return candidate
    return 0
