"""The dense input of an additive kernel: feature rows with scales, and optional column masks.

The inner scale t and the outer scale s are those of the formula in `additive`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit

# Sums of up to this many terms are accumulated in float32, and a panel with this many columns
# fits the L2 cache.
_DEFAULT_BLOCK_WIDTH = 512


class BlockMatrix(NamedTuple):
    """n feature rows, divided into blocks of `width` columns. The last block may be narrower."""

    #: (n, columns) uint16, float32 or float64, or int8 for `int8_linear`.
    values: Array
    width: int
    #: (n,) float64 t, which multiplies the values of a row before κ is applied.
    inner_scales: Array
    #: (n, blocks) float64 s, which multiplies the sum of κ over a block.
    outer_scales: Array

    @staticmethod
    def stack(matrices: Sequence[BlockMatrix]) -> BlockMatrix:
        """Return the vertical concatenation of `matrices`, which have the same block width."""
        return BlockMatrix(
            values=np.vstack([matrix.values for matrix in matrices]),
            width=matrices[0].width,
            inner_scales=np.concatenate([matrix.inner_scales for matrix in matrices]),
            outer_scales=np.vstack([matrix.outer_scales for matrix in matrices]),
        )

    def select_rows(self, rows: slice | Array) -> BlockMatrix:
        """Return the `rows`, in the read-only contiguous arrays that compiled functions take."""
        return BlockMatrix(
            values=as_readonly_contiguous(self.values[rows]),
            width=self.width,
            inner_scales=as_readonly_contiguous(self.inner_scales[rows]),
            outer_scales=as_readonly_contiguous(self.outer_scales[rows]),
        )


class MaskedBlockMatrix(NamedTuple):
    """A `BlockMatrix` with a bit mask of the columns in which to evaluate κ for each row."""

    #: (n, blocks, words) int64. Bit i of word w selects column 64 w + i of the block.
    masks: Array
    values: Array
    inner_scales: Array
    outer_scales: Array

    def select_rows(self, rows: slice) -> MaskedBlockMatrix:
        """Return the `rows`, in the read-only contiguous arrays that compiled functions take."""
        return MaskedBlockMatrix(
            masks=as_readonly_contiguous(self.masks[rows]),
            values=as_readonly_contiguous(self.values[rows]),
            inner_scales=as_readonly_contiguous(self.inner_scales[rows]),
            outer_scales=as_readonly_contiguous(self.outer_scales[rows]),
        )


def make_block_matrix(matrix: Array, scale: float = 1.0) -> BlockMatrix:
    """Return the (n, d) `matrix` in blocks of the default width, with t = `scale` and s = 1."""
    block_count = -(-matrix.shape[1] // _DEFAULT_BLOCK_WIDTH)
    return BlockMatrix(
        values=matrix,
        width=_DEFAULT_BLOCK_WIDTH,
        inner_scales=np.full(len(matrix), scale),
        outer_scales=np.ones((len(matrix), block_count)),
    )


def mask_columns(x: BlockMatrix, *, skip_zeros: bool = True) -> MaskedBlockMatrix:
    """Return `x` with masks that select its nonzeros, or all columns unless `skip_zeros` is set.

    Contiguous values are not copied.
    """
    x = x.select_rows(slice(None))
    word_count = -(-x.width // 64)
    masks = np.empty((*x.outer_scales.shape, word_count), np.int64)
    _fill_masks(x, skip_zeros, masks)
    return MaskedBlockMatrix(masks, x.values, x.inner_scales, x.outer_scales)


@jit
def _fill_masks(x: BlockMatrix, skip_zeros: bool, masks: Array) -> None:
    """Write the `MaskedBlockMatrix.masks` of `x` into `masks`."""
    for row in range(len(masks)):
        for block in range(masks.shape[1]):
            stop = min((block + 1) * x.width, x.values.shape[1])
            for word in range(masks.shape[2]):
                start = block * x.width + word * 64
                bits = 0
                for bit in range(min(64, stop - start)):
                    is_selected = (x.values[row, np.uintp(start + bit)] != 0) | (not skip_zeros)
                    bits |= int(is_selected) << bit
                masks[row, block, word] = bits
