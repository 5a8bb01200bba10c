"""A `SparseBlockMatrix` as the arrays of a `State`."""

import math

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.kernels.sparse_block_matrix import BAND_ROWS, SparseBlockMatrix
from pyramatch.storage.state import State


def get_sparse_arrays(name: str, matrix: SparseBlockMatrix) -> dict[str, Array]:
    """Return the bitmap and the non-zero values of `matrix`, under names that start with `name`."""
    return {f"{name}.bitmap": matrix.bits, f"{name}.values": matrix.values}


def read_sparse_matrix(
    state: State,
    name: str,
    *dtypes: type,
    column_count: int,
    block_width: int,
    outer_scales: Array,
    bounds: tuple[float, float],
) -> SparseBlockMatrix:
    """Return the matrix `name` of `state`, which has a row for each row of `outer_scales`.

    Its values must have one of `dtypes` and lie within `bounds`.
    """
    row_count = len(outer_scales)
    bitmap_shape = (math.ceil(row_count / BAND_ROWS), column_count)
    bitmap = state.get_array(f"{name}.bitmap", bitmap_shape, np.uint64)
    values = state.get_array(f"{name}.values", (None,), *dtypes, bounds=bounds)
    matrix = SparseBlockMatrix.from_bits(bitmap, values, block_width, outer_scales)
    if not matrix.is_consistent():
        raise ValueError(
            f"array {state.prefix}{name}.bitmap has {np.bitwise_count(bitmap).sum()} set bits; "
            f"expected {len(values)}, one for each value, all within {row_count} rows"
        )
    return matrix
