"""Scales that span the ranges of float32 and float64, and exact arithmetic to check them with."""

from fractions import Fraction

import numpy as np
import pytest

# Base-2 exponents for subnormal numbers, the largest numbers, and both sides of each rescaling
# threshold.
EXPONENTS = {
    np.float32: [-138, -100, -75, -60, -33, -31, -28, -15, 20, 36, 38, 41, 52, 64, 100, 125],
    np.float64: [-1062, -1000, -540, -200, -100, -31, -28, 36, 41, 100, 200, 520, 1000, 1021],
}
parametrize_scales = pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(dtype, exponent) for dtype, exponents in EXPONENTS.items() for exponent in exponents],
)
parametrize_dtypes = pytest.mark.parametrize("dtype", EXPONENTS)


def draw_values(seed, shape, dtype=np.float64):
    """Return multiples of 2^-10 in (-4, 4), which every one of the `EXPONENTS` scales exactly."""
    return (np.random.default_rng(seed).integers(-4095, 4096, shape) / 1024).astype(dtype)


def draw_rows_of_mixed_scale(seed, shape, dtype):
    """Return `draw_values` with the rows scaled by the `EXPONENTS` of `dtype`, in rotation."""
    exponents = np.resize(EXPONENTS[dtype], (shape[0], 1))
    return np.ldexp(draw_values(seed, shape, dtype), exponents)


def scale_values(values, exponents, dtype):
    """Return `values` · 2^`exponents` in `dtype`."""
    return np.ldexp(values, exponents).astype(dtype)


def convert_to_fractions(array):
    """Return `array` as an object array of exact `Fraction` values."""
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, np.float64))


def compute_exact_squared_distances(X, atoms):
    """Return the (n, m) squared distances between the rows of `X` and `atoms`, as fractions."""
    return ((convert_to_fractions(X)[:, None] - convert_to_fractions(atoms)) ** 2).sum(axis=2)
