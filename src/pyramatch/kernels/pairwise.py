"""The public pairwise kernel and distance, which validate and rescale their input."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyramatch._runtime.arrays import (
    Array,
    as_matrix,
    as_readonly_contiguous,
    check_same_width,
    select_working_dtype,
)
from pyramatch._runtime.parallel import run_in_slices
from pyramatch._runtime.scaling import check_finite, compute_exponents, rescale, restore_scale
from pyramatch._simd.jit import jit, jit_strict
from pyramatch.kernels.additive import compute_additive_gram
from pyramatch.kernels.block_matrix import make_block_matrix, mask_columns
from pyramatch.kernels.distances import convert_gram_to_distances

# Relative to Σx + Σy. A smaller distance has lost two digits to cancellation, and is recomputed.
_MIN_RELATIVE_DISTANCE = 1e-2
# Relative to the largest row sum. In rows with a smaller sum, products of values could underflow.
_MIN_RELATIVE_SUM = 1e-10
_MAX_FLOAT32_SUM = 1e38
# After division by 2 to this power, no sum of finite values overflows.
_HEADROOM_EXPONENT = 64
# In a smaller sum of float64 terms, some of the squares may have underflowed.
_MIN_ACCURATE_DISTANCE = 1e-100
_MIN_NORMAL_FLOAT64 = np.finfo(np.float64).tiny
_MIN_PAIRS_PER_THREAD = 1_000_000


def intersection_kernel(
    X: ArrayLike, Y: ArrayLike | None = None, *, n_jobs: int | None = -1
) -> Array:
    """Compute the histogram intersection Σ_j min(x_j, y_j) between the rows of `X` and of `Y`.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Finite real values, which may be negative.
    Y : array-like of shape (m, d), optional
        The default is `X`. The result is then symmetric, and takes half the time.
    n_jobs : int or None, default=-1
        The number of threads. -1 means all cores, and None means 1.

    Returns
    -------
    ndarray of shape (n, m)
        The float64 kernel matrix. If float32 represents the input dtype exactly, each block of 512
        columns is summed in float32.

    Raises
    ------
    ValueError
        If an argument is not a matrix of finite values, the column counts differ, or the result
        overflows float64.

    Examples
    --------
    >>> intersection_kernel([[4, 0], [4, 12]]).tolist()
    [[4.0, 4.0], [4.0, 16.0]]
    """
    x, y = _validate_operands(X, Y)
    # min(0, y) is 0 only for y ≥ 0.
    is_nonnegative = not (x.has_negatives or y.has_negatives)
    with np.errstate(over="ignore", invalid="ignore"):
        gram = _compute_gram("intersection", x.matrix, y.matrix, n_jobs, skip_zeros=is_nonnegative)
    if (is_nonnegative and x.row_sums.max(initial=0) < _MAX_FLOAT32_SUM) or np.isfinite(gram).all():
        return gram
    # Only the entries whose partial sums overflowed are replaced, as rescaling loses tiny values.
    scaled_x, scaled_y = _rescale_operands(x, y, -_HEADROOM_EXPONENT, np.float64)
    scaled_gram = _compute_gram(
        "intersection", scaled_x.matrix, scaled_y.matrix, n_jobs, skip_zeros=is_nonnegative
    )
    restored_gram = restore_scale(scaled_gram, _HEADROOM_EXPONENT, np.float64)
    return np.where(np.isfinite(gram), gram, restored_gram)


def chi2_distance(X: ArrayLike, Y: ArrayLike | None = None, *, n_jobs: int | None = -1) -> Array:
    """Compute the χ² distance Σ_j (x_j - y_j)² / (x_j + y_j) between the rows of `X` and of `Y`.

    A term in which both values are 0 counts as 0.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Finite nonnegative values.
    Y : array-like of shape (m, d), optional
        Finite nonnegative values. The default is `X`. The result is then symmetric, and takes half
        the time.
    n_jobs : int or None, default=-1
        The number of threads. -1 means all cores, and None means 1.

    Returns
    -------
    ndarray of shape (n, m)
        The float64 distances. If float32 represents the input dtype exactly, each block of 512
        columns is summed in float32, for a relative error below 10⁻⁴. The distance between equal
        rows is exactly 0.

    Raises
    ------
    ValueError
        If an argument is not a matrix of finite nonnegative values, the column counts differ, or
        the result overflows float64.

    Examples
    --------
    >>> chi2_distance([[4, 0, 0], [4, 12, 0]], [[12, 4, 0]]).tolist()
    [[8.0], [8.0]]
    """
    x, y = _validate_operands(X, Y)
    for name, operand in (("X", x), ("Y", y)):
        if operand.has_negatives:
            raise ValueError(
                f"{name} has the negative value {operand.matrix.min():g}; "
                "the χ² distance expects values of at least 0"
            )
    # The kernel multiplies values, which could overflow unless the largest row sum is near 1.
    max_sum = min(_get_max_row_sum(x, y), np.finfo(np.float64).max)
    exponent = int(compute_exponents(max_sum, "X"))
    scaled_x, scaled_y = _rescale_operands(x, y, -exponent, x.matrix.dtype) if exponent else (x, y)
    sum_bound = 2.0 ** np.frexp(_get_max_row_sum(scaled_x, scaled_y))[1]
    gram = _compute_gram("chi2", scaled_x.matrix, scaled_y.matrix, n_jobs, scale=1 / sum_bound)
    gram *= sum_bound
    distances = convert_gram_to_distances(gram, scaled_x.row_sums, scaled_y.row_sums)

    def refine_rows(rows: slice) -> None:
        _recompute_inaccurate_distances(
            x.matrix[rows],
            y.matrix,
            scaled_x.row_sums[rows],
            scaled_y.row_sums,
            _MIN_RELATIVE_SUM * sum_bound,
            exponent,
            distances[rows],
        )

    min_rows_per_thread = _MIN_PAIRS_PER_THREAD // max(1, len(y.matrix))
    run_in_slices(refine_rows, len(x.matrix), n_jobs, min_slice_length=min_rows_per_thread)
    if y is x:  # d(x, y) and d(y, x) may have rounded differently.
        np.minimum(distances, distances.T, out=distances)
    return restore_scale(distances, 0, np.float64) if exponent else distances


class _Operand(NamedTuple):
    """A validated argument."""

    #: (n, d) float32 or float64.
    matrix: Array
    #: (n,) float64.
    row_sums: Array
    has_negatives: bool


def _validate_operands(X: ArrayLike, Y: ArrayLike | None) -> tuple[_Operand, _Operand]:
    """Return `X` and `Y` in their common working dtype, as one object if `Y` is None or `X`."""
    matrices = {"X": as_matrix(X, "X")}
    if Y is not None and Y is not X:
        matrices["Y"] = as_matrix(Y, "Y")
    check_same_width(**matrices)
    dtype = select_working_dtype(*matrices.values())
    operands = []
    for name, original in matrices.items():
        matrix = as_readonly_contiguous(original, dtype)
        row_sums = np.empty(len(matrix))
        has_negatives = _sum_rows(matrix, row_sums)
        if not np.isfinite(row_sums).all():
            check_finite(matrix, name)
        operands.append(_Operand(matrix, row_sums, has_negatives))
    return operands[0], operands[-1]


def _rescale_operands(
    x: _Operand, y: _Operand, exponent: int, dtype: DTypeLike
) -> tuple[_Operand, _Operand]:
    """Return `x` and `y` times 2^`exponent` in `dtype`, as one object if `y` is `x`."""
    scaled_y = None if y is x else rescale(y.matrix, exponent, dtype)
    return _validate_operands(rescale(x.matrix, exponent, dtype), scaled_y)


def _get_max_row_sum(x: _Operand, y: _Operand) -> float:
    return float(max(x.row_sums.max(initial=0), y.row_sums.max(initial=0)))


def _compute_gram(
    base: str,
    x: Array,
    y: Array,
    n_jobs: int | None,
    *,
    scale: float = 1.0,
    skip_zeros: bool = True,
) -> Array:
    """Return the (n, m) Σ_j κ(`scale` · x_j, `scale` · y_j) between the rows of `x` and of `y`."""
    # The panels hold the matrix with more rows, which leaves fewer lanes unused.
    smaller, larger = sorted((x, y), key=len)
    masked_smaller = mask_columns(make_block_matrix(smaller, scale), skip_zeros=skip_zeros)
    gram = compute_additive_gram(
        base, [masked_smaller], [make_block_matrix(larger, scale)], n_jobs, symmetric=y is x
    )
    return gram if smaller is x else np.ascontiguousarray(gram.T)


@jit
def _sum_rows(matrix: Array, row_sums: Array) -> bool:
    """Write the `row_sums` of `matrix`, and return whether it has a negative value.

    One pass computes both, because the loop is limited by memory bandwidth.
    """
    has_negatives = False
    for row in range(len(matrix)):
        values = matrix[row]
        total = 0.0
        for j in range(len(values)):
            total += values[j]
            has_negatives |= values[j] < 0
        row_sums[row] = total
    return has_negatives


@jit
def _recompute_inaccurate_distances(
    x: Array,
    y: Array,
    x_sums: Array,
    y_sums: Array,
    min_sum: float,
    exponent: int,
    distances: Array,
) -> None:
    """Replace each of the (n, m) `distances` that may be inaccurate by the float64 direct sum.

    On entry, `x_sums`, `y_sums`, `min_sum` and `distances` are in units of 2^`exponent`. On exit,
    `distances` is in the units of `x` and `y`. A pair whose sum is below `min_sum` is recomputed.
    """
    for x_row in range(len(x)):
        for y_row in range(len(y)):
            pair_sum = x_sums[x_row] + y_sums[y_row]
            # A sum of 0 is exact only if no rescaling can have made it underflow.
            is_tiny = pair_sum < min_sum and (pair_sum > 0 or exponent > 0)
            if distances[x_row, y_row] < _MIN_RELATIVE_DISTANCE * pair_sum or is_tiny:
                distance = 0.0
                for j in range(x.shape[1]):
                    x_j = np.float64(x[x_row, j])
                    y_j = np.float64(y[y_row, j])
                    distance += (x_j - y_j) ** 2 / max(x_j + y_j, _MIN_NORMAL_FLOAT64)
                if x.itemsize == 8 and not _MIN_ACCURATE_DISTANCE < distance < math.inf:
                    distance = _compute_distance_without_squares(x[x_row], y[y_row])
                distances[x_row, y_row] = distance
            elif exponent:
                distances[x_row, y_row] = math.ldexp(distances[x_row, y_row], exponent)


@jit_strict
def _compute_distance_without_squares(x: Array, y: Array) -> float:
    """Return the χ² distance of the (d,) `x` and `y`, with no intermediate beyond their range."""
    distance = 0.0
    for j in range(len(x)):
        if x[j] != y[j]:
            low, high = min(x[j], y[j]), max(x[j], y[j])
            distance += (high - low) * ((high - low) / high / (1 + low / high))
    return distance
