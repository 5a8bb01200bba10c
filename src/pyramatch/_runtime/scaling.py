"""Rescaling by powers of two, which is exact, for input whose squares would overflow or underflow.

An exponent e stands for values near 2^e. It is 0 for input that needs no rescaling, so that such
input is neither copied nor changed.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyramatch._runtime.arrays import Array, select_working_dtype

# Between these, products of two values and sums of such products are normal float32 numbers.
_MIN_MAGNITUDE = 2.0**-30
_MAX_MAGNITUDE = 2.0**40
#: Scaling the largest float64 summand to this exponent minimizes underflow, and cannot overflow.
MAX_SUMMAND_EXPONENT = 900


class ScaleError(ValueError):
    """A compiled function found NaN, infinity, or values outside its accurate range."""


def check_finite(values: Array, name: str) -> None:
    """Raise `ValueError` if `values`, of the argument `name`, include NaN or infinity."""
    if not np.isfinite(values).all():
        raise ValueError(f"{name} has NaN or infinity; expected finite values")


def compute_exponents(magnitudes: ArrayLike, name: str) -> Array:
    """Return the exponents of `magnitudes`. `name` is the argument to report if one is NaN."""
    values = _as_float(magnitudes)
    check_finite(values, name)
    is_in_range = (values > _MIN_MAGNITUDE) & (values < _MAX_MAGNITUDE)
    return np.where(is_in_range, 0, np.frexp(values)[1])


def compute_exponent(matrix: Array, name: str) -> int:
    """Return the exponent of the largest magnitude in `matrix`."""
    extremes = _as_float([matrix.min(initial=0), matrix.max(initial=0)])
    return int(compute_exponents(np.abs(extremes).max(), name))


def compute_row_exponents(matrix: Array, name: str) -> Array:
    """Return the (n,) exponents of the largest magnitudes in the rows of an (n, d) `matrix`."""
    matrix = _as_float(matrix)
    # A sum of squares is several times faster than a maximum, and suffices for most rows.
    squares = np.einsum("ij,ij->i", matrix, matrix)
    is_in_range = (squares > _MIN_MAGNITUDE**2) & (squares < _MAX_MAGNITUDE**2)
    exponents = np.zeros(len(matrix), np.int32)
    if not is_in_range.all():
        exponents[~is_in_range] = compute_exponents(np.abs(matrix[~is_in_range]).max(axis=1), name)
    return exponents


def rescale(values: ArrayLike, exponents: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """Return `values` · 2^`exponents` in `dtype`. Overflow gives infinity, without a warning."""
    with np.errstate(over="ignore", under="ignore"):
        if not np.any(exponents):
            return np.asarray(values, dtype)
        array = np.asarray(values)
        scaled = np.ldexp(array, np.int32(exponents), dtype=np.result_type(array, dtype))  # type: ignore[arg-type]
        return np.asarray(scaled, dtype)


def restore_scale(values: Array, exponents: ArrayLike, dtype: DTypeLike) -> Array:
    """Return the result `values` · 2^`exponents`: in `dtype` if that holds it, or else in float64.

    Raises `ValueError` if the result overflows float64.
    """
    result = rescale(values, exponents)
    magnitude = np.abs(result).max(initial=0)
    if not magnitude < np.inf:
        raise ValueError(f"the result exceeds the float64 maximum of {np.finfo(float).max:.3g}")
    narrowed = rescale(result, 0, dtype)
    limits = np.finfo(narrowed.dtype)
    is_in_range = magnitude == 0 or limits.smallest_normal <= magnitude <= limits.max
    has_underflow = np.count_nonzero(narrowed) < np.count_nonzero(result)
    return narrowed if is_in_range and not has_underflow else result


def normalize_rows(matrix: Array) -> tuple[Array, Array]:
    """Return the (n, d) `matrix` in float64 with each row rescaled, and the (n,) exponents.

    The largest magnitude of a rescaled row is in [0.5, 1), or is 0.
    """
    matrix = rescale(matrix, 0)
    exponents = np.frexp(np.abs(matrix).max(axis=1))[1]
    return rescale(matrix, -exponents[:, None]), exponents


def compute_row_norms(matrix: Array) -> Array:
    """Return the (n,) float64 L2 norms of the rows of `matrix`, without squaring extreme values."""
    rows, exponents = normalize_rows(matrix)
    return rescale(np.linalg.norm(rows, axis=1), exponents)


def _as_float(values: ArrayLike) -> Array:
    array = np.asarray(values)
    return array.astype(np.result_type(array, select_working_dtype(array)), copy=False)
