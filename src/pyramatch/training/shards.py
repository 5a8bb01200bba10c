"""The features of many images on disk, in shards of a few hundred images."""

import itertools

import numpy as np

from pyramatch.kernels.block_matrix import BlockMatrix, make_block_matrix
from pyramatch.kernels.sparse_block_matrix import SparseBlockMatrix
from pyramatch.storage.spill_file import SpillFile
from pyramatch.training.resources import check_disk_space

_ARRAYS_PER_PART = 4


class ShardStore:
    """Up to `row_count` rows in `spill_file`. Pooled codes are sparse there, and int8 is dense."""

    def __init__(self, spill_file: SpillFile, row_count: int) -> None:
        self._spill_file = spill_file
        self._row_count = row_count
        self._widths: list[int] = []
        #: The rows that each shard holds.
        self.row_slices: list[slice] = []

    def append(self, blocks: list[BlockMatrix]) -> None:
        """Write `blocks` as a shard. The first raises `HardwareError` if the rest cannot fit."""
        arrays = []
        for part in blocks:
            if part.values.dtype == np.int8:
                arrays += [np.empty(0), part.values]
            else:
                sparse = SparseBlockMatrix.from_dense(make_block_matrix(part.values))
                arrays += [sparse.bits, sparse.values]
            arrays += [part.inner_scales, part.outer_scales]
        row_count = len(blocks[0].values)
        if not self.row_slices:
            self._widths = [part.width for part in blocks]
            check_disk_space(self._row_count, sum(array.nbytes for array in arrays) // row_count)
        self._spill_file.append(arrays)
        start = self.row_slices[-1].stop if self.row_slices else 0
        self.row_slices.append(slice(start, start + row_count))

    def read(self, shard_index: int) -> list[BlockMatrix]:
        """Return the blocks that were appended at `shard_index`."""
        by_part = itertools.batched(self._spill_file[shard_index], _ARRAYS_PER_PART, strict=True)
        blocks = []
        for width, arrays in zip(self._widths, by_part, strict=True):
            bitmap, values, inner_scales, outer_scales = arrays
            if len(bitmap):
                sparse = SparseBlockMatrix.from_bits(bitmap, values, width, outer_scales)
                values = sparse.to_dense().values
            blocks.append(BlockMatrix(values, width, inner_scales, outer_scales))
        return blocks
