"""Array allocation and argument validation for compiled functions, which check nothing."""

import ctypes
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

_CACHE_LINE_BYTES = 64
FLOATS_PER_CACHE_LINE = _CACHE_LINE_BYTES // 4


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return `np.empty(shape, dtype)` aligned to a cache line, so no vector load straddles two."""
    return _allocate_aligned(np.empty, shape, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return `np.zeros(shape, dtype)` aligned to a cache line.

    The pages of a large array take no memory until they are written.
    """
    return _allocate_aligned(np.zeros, shape, dtype)


def _allocate_aligned(
    allocate: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(byte_count + _CACHE_LINE_BYTES, np.uint8)
    # `buffer.ctypes` would take longer than the rest of this function.
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def safe_divide(numerators: ArrayLike, denominators: Array) -> Array:
    """Return the float64 `numerators` / `denominators`, with 0 where the denominator is 0."""
    shape = np.broadcast_shapes(np.shape(numerators), denominators.shape)
    quotients: Array = np.divide(
        numerators, denominators, out=np.zeros(shape), where=denominators != 0
    )
    return quotients


def select_working_dtype(*arrays: Array) -> type[np.floating[Any]]:
    """Return float32 if it represents the dtypes of all `arrays` exactly, and float64 otherwise."""
    return np.float32 if np.result_type(np.float32, *arrays) == np.float32 else np.float64


def as_readonly_contiguous(array: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return `array` as a C-contiguous, aligned, read-only array of `dtype`, copied if necessary.

    Numba would compile a function again for every other combination of these flags.
    """
    view = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def as_matrix(array: ArrayLike, name: str) -> Array:
    """Return `array` as a real (n, d) array with d ≥ 1, or raise `ValueError` that names `name`."""
    matrix = np.asarray(array)
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a dense 2-D array of real numbers with at least one column, "
            f"not {matrix.dtype} of shape {matrix.shape}"
        )
    return matrix


def check_same_width(**matrices: Array) -> None:
    """Raise `ValueError` unless all `matrices` have the same number of columns."""
    if len({matrix.shape[1] for matrix in matrices.values()}) > 1:
        widths = " and ".join(f"{name} has {matrix.shape[1]}" for name, matrix in matrices.items())
        raise ValueError(f"the numbers of columns differ: {widths}; expected equal numbers")


def check_counts(**counts: object) -> None:
    """Raise `ValueError` unless all `counts` are integers of at least 1."""
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be an integer of at least 1, not {count!r}")


def check_positive(**values: object) -> None:
    """Raise `ValueError` unless all `values` are finite real numbers greater than 0."""
    for name, value in values.items():
        if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number, not {value!r}")
