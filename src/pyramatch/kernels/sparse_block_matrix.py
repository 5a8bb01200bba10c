"""A compressed `BlockMatrix` for stored rows, such as support vectors and references.

The rows are grouped in bands of 64, and the nonzeros of a band are stored in column-major order.
The kernel needs only the columns in which a query is nonzero, so it reads no others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.intrinsics import count_trailing_zeros
from pyramatch._simd.jit import jit, jit_inline
from pyramatch.kernels.block_matrix import BlockMatrix

#: The number of rows in a band, which is the number of bits in a word.
BAND_ROWS = 64


class SparseBlockMatrix(NamedTuple):
    """The nonzeros of a `BlockMatrix` of n rows whose inner scales t are 1."""

    #: (bands, columns) uint64. Bit i is set if row i of the band is nonzero in the column.
    bits: Array
    #: The nonzeros, ordered by band, then by column, then by row.
    values: Array
    #: (bands, columns) index in `values` of the first nonzero of each column of each band.
    starts: Array
    width: int
    #: (n, blocks) float64 s.
    outer_scales: Array

    @staticmethod
    def from_dense(x: BlockMatrix) -> SparseBlockMatrix:
        """Compress `x`. Inner scales other than 1 are multiplied into the values, in float32."""
        matrix = x.values
        if (x.inner_scales != 1).any():
            matrix = np.multiply(
                matrix, x.inner_scales[:, None], out=np.empty_like(matrix, np.float32)
            )
        band_count = -(-len(matrix) // BAND_ROWS)
        bits = np.empty((band_count, matrix.shape[1]), np.uint64)
        # `_pack_nonzeros` writes each entry before testing it for 0, so it needs an extra element.
        values = np.empty(np.count_nonzero(matrix) + 1, matrix.dtype)
        _pack_nonzeros(as_readonly_contiguous(matrix), bits, values)
        return SparseBlockMatrix.from_bits(bits, values[:-1], x.width, x.outer_scales)

    @staticmethod
    def from_bits(bits: Array, values: Array, width: int, outer_scales: Array) -> SparseBlockMatrix:
        """Return the matrix that has these fields, with `starts` computed from `bits`."""
        counts = np.bitwise_count(bits)
        starts = counts.cumsum(dtype=np.int64).reshape(bits.shape)
        starts -= counts
        return SparseBlockMatrix(bits, values, starts, width, outer_scales)

    @staticmethod
    def stack(matrices: Sequence[SparseBlockMatrix]) -> SparseBlockMatrix:
        """Return the vertical concatenation of `matrices`. Only the last may end within a band."""
        return SparseBlockMatrix.from_bits(
            bits=np.vstack([matrix.bits for matrix in matrices]),
            values=np.hstack([matrix.values for matrix in matrices]),
            width=matrices[0].width,
            outer_scales=np.vstack([matrix.outer_scales for matrix in matrices]),
        )

    def is_consistent(self) -> bool:
        """Return whether each set bit has one value, and no bit is set past the last row."""
        last_row_bit = (len(self.outer_scales) - 1) % BAND_ROWS
        padding_bits = self.bits[-1:] >> last_row_bit >> 1
        nonzero_count = np.bitwise_count(self.bits).sum()
        return bool(nonzero_count == len(self.values) and not padding_bits.any())

    def select_rows(self, rows: slice) -> SparseBlockMatrix:
        """Return the `rows`, in the read-only contiguous arrays that compiled functions take.

        `rows` must consist of complete bands. `values` is shared, and not sliced.
        """
        start, stop, _ = rows.indices(len(self.outer_scales))
        bands = slice(start // BAND_ROWS, -(-stop // BAND_ROWS))
        return SparseBlockMatrix(
            bits=as_readonly_contiguous(self.bits[bands]),
            values=as_readonly_contiguous(self.values),
            starts=as_readonly_contiguous(self.starts[bands]),
            width=self.width,
            outer_scales=as_readonly_contiguous(self.outer_scales[rows]),
        )

    def to_dense(self) -> BlockMatrix:
        """Return the same rows as a `BlockMatrix`."""
        values = np.zeros((len(self.outer_scales), self.bits.shape[1]), self.values.dtype)
        _unpack_nonzeros(self.select_rows(slice(None)), values)
        return BlockMatrix(values, self.width, np.ones(len(values)), self.outer_scales)


@jit_inline
def scatter_values(values: Array, mask: np.uint64, out: Array) -> None:
    """Write the leading `values` into `out`, at the indices of the set bits of `mask`."""
    bits = np.int64(mask)
    value_index = 0
    while bits:
        out[np.uintp(count_trailing_zeros(bits))] = values[np.uintp(value_index)]
        bits &= bits - 1
        value_index += 1


@jit
def _pack_nonzeros(matrix: Array, bits: Array, values: Array) -> None:
    """Write the `SparseBlockMatrix` fields `bits` and `values` of the dense `matrix`."""
    value_index = 0
    for band in range(len(bits)):
        rows = matrix[band * BAND_ROWS : (band + 1) * BAND_ROWS]
        for column in range(bits.shape[1]):
            mask = 0
            for row in range(len(rows)):
                value = rows[row, column]
                values[np.uintp(value_index)] = value
                mask |= int(value != 0) << row
                value_index += value != 0
            bits[band, column] = mask


@jit
def _unpack_nonzeros(x: SparseBlockMatrix, matrix: Array) -> None:
    """Write the nonzeros of `x` into the dense `matrix`, which is 0 on entry."""
    for band in range(len(x.bits)):
        for column in range(matrix.shape[1]):
            values = x.values[x.starts[band, column] :]
            scatter_values(values, x.bits[band, column], matrix[band * BAND_ROWS :, column])
