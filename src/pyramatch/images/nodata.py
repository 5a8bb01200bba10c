"""Pixels that a no-data value or a mask declares as missing."""

import numpy as np

from pyramatch._runtime.arrays import Array

# Writers round the largest floats to six digits in the text of the no-data tag.
_MIN_ROUNDED_MAGNITUDE = 1e30
_ROUNDING_TOLERANCE = 1e-5


def find_nodata(colors: Array, nodata_value: float) -> Array:
    """Return the H×W×C or H×W×1 boolean mask of the H×W×C `colors` that are `nodata_value`."""
    if np.isnan(nodata_value):
        return np.asarray(np.isnan(colors))
    if nodata_value == 0:
        # Zero in only some bands is a saturated color.
        return np.asarray(~colors.any(axis=2, keepdims=True))
    with np.errstate(over="ignore", invalid="ignore"):
        if _MIN_ROUNDED_MAGNITUDE < abs(nodata_value) < np.inf:
            return np.abs(colors / np.float64(nodata_value) - 1) <= _ROUNDING_TOLERANCE
        return np.asarray(colors == nodata_value)


def fill_missing(colors: Array, is_missing: Array) -> None:
    """Replace the values of H×W×C `colors` where `is_missing`, which broadcasts, in place.

    Each band is filled with its median, which affects neither the intensity range nor the
    brightness. If the valid pixels are constant, their outline is the content and is kept visible.
    """
    if not is_missing.any():
        return
    if is_missing.all():
        raise ValueError("all of its pixels are declared as no-data")
    masks = np.broadcast_to(is_missing, colors.shape)
    valid_bands = [colors[..., band][~masks[..., band]] for band in range(colors.shape[2])]
    fill_values = np.array(
        [np.quantile(band, 0.5, method="nearest") if band.size else 0 for band in valid_bands],
        colors.dtype,
    )
    if all((band == value).all() for band, value in zip(valid_bands, fill_values, strict=True)):
        white = np.iinfo(colors.dtype).max if colors.dtype.char in "BH" else 1
        fill_values[:] = 0 if fill_values.any() else white
    np.copyto(colors, fill_values, where=masks)
