"""Intensity normalization: the range of stored values that is mapped to [0, 1].

8-bit pixels always range from 0 to 255. Other types often use little of their range, so a model
fits one range to all its images of a type. Stretching each image would erase differences in
brightness. An image that does not match its fitted range is read on its nominal range if that is
unambiguous, and is rejected otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.images.raster import Raster
from pyramatch.images.statistics import PixelStatistics, PixelType, compute_statistics

#: The values of black and white.
type Range = tuple[float, float]

_STANDARD_WHITES = (1, 255, 4095, 65535)
_STANDARD_RANGES = [(0, white) for white in _STANDARD_WHITES]
#: Normalized values are clipped at plus and minus this.
_HEADROOM = 16
#: An image brighter than this multiple of the fitted range is in another unit.
_MAX_BRIGHTNESS = 4
#: Resampling and sharpening overshoot black and white by up to this fraction of the range.
_MAX_OVERSHOOT = 0.25
#: Fewer training images than this fraction are outliers, which do not determine a range.
_MINORITY_FRACTION = 0.1
#: Values up to this could come from a 10-, 12- or 14-bit sensor as well as from a 16-bit one.
_MAX_14_BIT_VALUE = 16383
#: Fractions in [0, 1] are too dark to be plausible in a fitted range that reaches this value.
_MIN_NON_UNIT_WHITE = 32
#: An image below this is black in either unit.
_MAX_BLACK_FRACTION = 1 / 128
#: The brightest values of a well-exposed 8-bit image exceed this.
_MIN_8_BIT_HIGHLIGHT = 160
_TYPE_NAMES = ("8-bit", "16-bit", "float or integer")


class IntensityRanges(NamedTuple):
    """A model's fitted ranges, by pixel type. The field names are keys of the model file."""

    #: For uint16 pixels, or None if training had none that differ from 8-bit pixels.
    uint16: Range | None = None
    #: For floats and the other integer types, or None if training had none.
    other: Range | None = None

    @staticmethod
    def fit(statistics: Sequence[PixelStatistics]) -> IntensityRanges:
        """Fit the ranges to the `statistics` of the training images."""
        uint16 = [image for image in statistics if image.pixel_type == PixelType.UINT16]
        other = [image for image in statistics if image.pixel_type == PixelType.OTHER]
        native = [image for image in uint16 if not image.is_widened]
        has_uint8 = len(uint16) + len(other) < len(statistics)
        has_8_bit_data = has_uint8 or len(native) < len(uint16)
        is_minority = has_uint8 and len(uint16) < _MINORITY_FRACTION * len(statistics)
        if is_minority or not any(image.high for image in native):
            # Without a range of their own, these images are read on their nominal range.
            is_full_scale = any(image.high > _MAX_14_BIT_VALUE for image in native)
            uint16 = uint16 if is_full_scale else []
        elif len(uint16) - len(native) < _MINORITY_FRACTION * len(uint16):
            uint16 = native
        # A dim image must keep its brightness relative to the 8-bit images.
        min_fill = 1 / 128 if has_8_bit_data else 1 / 4
        ranges = IntensityRanges(_fit_range(uint16, min_fill), _fit_range(other, min_fill))
        return ranges.admit_uint8() if has_8_bit_data else ranges

    def admit_uint8(self) -> IntensityRanges:
        """Return ranges that accept any 8-bit image, by giving an unfitted type its nominal one."""
        if self._is_full_scale():
            return self
        return (
            self._replace(other=(0.0, 1.0)) if self.uint16 else self._replace(uint16=(0, 65535.0))
        )

    def select_range(self, raster: Raster) -> Range:
        """Return the range that normalizes `raster`, or raise `ValueError` with the cause."""
        if raster.pixels.dtype.char == "B" and self._is_full_scale():
            return 0, 255
        return self.match_statistics(compute_statistics(raster))

    def match_statistics(self, image: PixelStatistics) -> Range:
        """Return the range for an `image`'s statistics, or raise `ValueError` with the cause."""
        if image.sentinel:
            raise ValueError(
                f"many of its pixels are {image.sentinel:g}, far from all others, like a no-data "
                "value; declare it in the TIFF tag GDAL_NODATA, mask it or replace it"
            )
        fitted = self._ranges_by_type.get(image.pixel_type)
        if fitted:
            selected = self._match_fitted_type(image, fitted)
        else:
            selected = self._match_unfitted_type(image)
        if selected is None:
            raise ValueError(self._describe_mismatch(image))
        return selected

    @property
    def _ranges_by_type(self) -> dict[int, Range | None]:
        return {PixelType.UINT16: self.uint16, PixelType.OTHER: self.other}

    def _is_full_scale(self) -> bool:
        """Return whether white in training is known to correspond to 255 in an 8-bit image."""
        return self == (None, None) or self.uint16 == (0, 65535) or self.other in _STANDARD_RANGES

    def _match_fitted_type(self, image: PixelStatistics, fitted: Range) -> Range | None:
        if image.is_widened and fitted in _STANDARD_RANGES and fitted[1] < image.white:
            return 0, image.white
        if _is_compatible(image, fitted):
            return fitted
        # Dim fractions could as well be bright values in the fitted unit.
        is_8_bit_scale = image.is_integer or image.high > 255 / _MAX_BRIGHTNESS
        if fitted == (0, 1) and is_8_bit_scale and _infer_white(image) == 255:
            return 0, 255
        return (0, image.white) if image.white and self._is_full_scale() else None

    def _match_unfitted_type(self, image: PixelStatistics) -> Range | None:
        white = _infer_white(image)
        fitted = self.uint16 or self.other
        if fitted and not image.white and _is_compatible(image, fitted):
            # These are the training values in another data type, or else in a smaller unit.
            smallest_white = white or find_standard_white(image.high)
            if fitted not in _STANDARD_RANGES or not 0 < smallest_white < fitted[1]:
                return fitted
            if white != 1:
                return None
        if not white:
            return None
        if self._is_full_scale():
            return 0, white
        # A decoder that keeps the top 8 of 16 bits leaves a 12-bit image in the lowest sixteenth.
        is_scaled_as_16_bit = 0 < image.high < white / 16 and not image.is_widened
        return (0, white) if fitted in _STANDARD_RANGES and not is_scaled_as_16_bit else None

    def _describe_mismatch(self, image: PixelStatistics) -> str:
        fitted = [
            f"{_TYPE_NAMES[pixel_type]} pixels in the range {bounds[0]:g} to {bounds[1]:g}"
            for pixel_type, bounds in self._ranges_by_type.items()
            if bounds
        ]
        return (
            f"it has {_TYPE_NAMES[image.pixel_type]} pixels from {image.low:g} to {image.high:g}, "
            f"but the model's training images have {' or '.join(fitted) or 'the 8-bit range'}; "
            "convert all images to one bit depth and range"
        )


def choose_range(value_range: Range, min_fill: float = 1 / 255) -> Range:
    """Return the smallest standard range that contains `value_range`, or else `value_range`.

    The values must span at least the fraction `min_fill` of the standard range.

    >>> [choose_range(values) for values in [(3, 200), (0, 3000), (-1, 1), (0, 1e-5)]]
    [(0, 255), (0, 4095), (-1, 1), (0, 1e-05)]
    """
    low, high = value_range
    white = find_standard_white(high)
    if white and low >= 0 and (low == high or high - low >= min_fill * white):
        return 0, white
    return value_range if low < high else (min(low, 0), max(high, 0))


def find_standard_white(value: float) -> int:
    """Return the smallest standard value of white that is at least `value`, or 0 if none is."""
    return next((white for white in _STANDARD_WHITES if value <= white), 0)


def normalize_intensities(values: Array, intensity_range: Range) -> Array:
    """Return `values` as C-ordered float32, with `intensity_range` mapped to [0, 1]."""
    black, white = intensity_range
    if black == 0 and values.dtype.kind == "u" and 256**values.itemsize - 1 <= _HEADROOM * white:
        normalized: Array = np.divide(values, white, dtype=np.float32, order="C")
        return normalized
    with np.errstate(over="ignore"):
        normalized = (values - np.float64(black)) / (white - black)
    return normalized.clip(-_HEADROOM, _HEADROOM).astype(np.float32, order="C")


def _fit_range(statistics: Sequence[PixelStatistics], min_fill: float) -> Range | None:
    bounds = np.array([(image.low, image.high) for image in statistics if not image.sentinel])
    if len(bounds) == 0:
        return None
    # One file in another unit must not widen the range until the others are black.
    fractions = [_MINORITY_FRACTION, 1 - _MINORITY_FRACTION]
    low, high = np.quantile(bounds, fractions, axis=0, method="nearest").diagonal()
    is_inlier = np.abs(bounds - low).max(axis=1) <= _HEADROOM * (high - low)
    if low < high and is_inlier.any():
        bounds = bounds[is_inlier]
    black, white = choose_range((bounds[:, 0].min(), bounds[:, 1].max()), min_fill)
    return float(black), float(white)


def _is_compatible(image: PixelStatistics, fitted: Range) -> bool:
    """Return whether `image` is plausibly in the unit of `fitted`, as a dark frame is."""
    black, white = fitted
    low, high = ((value - black) / (white - black) for value in (image.low, image.high))
    if image.low == image.high == 0:
        return True
    # After dim training images, a brighter one may fill the standard range that contains them.
    is_too_bright = high > _MAX_BRIGHTNESS and not 0 < image.high <= find_standard_white(white)
    if is_too_bright or high > _HEADROOM or low < -_HEADROOM:
        return False
    if black >= 0 and image.low < -_MAX_OVERSHOOT * white:
        return False
    return not _is_in_smaller_unit(image, white)


def _is_in_smaller_unit(image: PixelStatistics, white: float) -> bool:
    """Return whether `image` is a well-exposed image in a smaller unit, and not a dark frame."""
    if image.is_clipped and image.high in (255, 4095) and white >= _MAX_BRIGHTNESS * image.high:
        return True
    if image.is_noise or image.white:
        return False
    if _infer_white(image) == 1:
        is_black = image.is_integer or image.high < _MAX_BLACK_FRACTION
        return white >= _MIN_NON_UNIT_WHITE and not is_black
    return _fills_8_bits(image) and white > _MAX_14_BIT_VALUE


def _fills_8_bits(image: PixelStatistics) -> bool:
    # A sensor's dark frame is noise, or has an offset and little contrast.
    has_contrast = 0 <= 2 * image.low < image.high and not image.is_noise
    return has_contrast and _MIN_8_BIT_HIGHLIGHT <= image.high <= 255


def _infer_white(image: PixelStatistics) -> float:
    """Return the nominal value of white of `image`, or 0 if its values leave that ambiguous."""
    if image.white:
        return image.white
    if image.low >= 0 and _MAX_14_BIT_VALUE < image.high <= 65535:
        return 65535
    if image.pixel_type == PixelType.UINT16:
        return 255 if _fills_8_bits(image) or image.high == 0 else 0
    for white in (1, 255):
        if -_MAX_OVERSHOOT * white <= image.low and image.high <= (1 + _MAX_OVERSHOOT) * white:
            # Standardized values and fractions above 1 are not dark 8-bit values.
            is_plausible = image.low >= -_MAX_OVERSHOOT * image.high and (
                image.is_integer or image.high > _MAX_BRIGHTNESS
            )
            return white if white == 1 or is_plausible else 0
    return 0
