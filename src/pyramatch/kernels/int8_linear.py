"""The linear kernel over blocks of dense int8 columns.

    K(x, y) = Σ_b s_b(x) · s_b(y) · Σ_{j in b} x_j · y_j

Fisher vectors are long and dense. In int8 they take a quarter of the memory of float32, their
products are several times as fast, and the inner sums are exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, as_readonly_contiguous, round_up
from pyramatch._simd.gemm import (
    COLUMN_DTYPE,
    DOT_GROUP_SIZE,
    GEMM_PANEL_WIDTH,
    ROW_DTYPE,
    TILE_ROWS,
    multiply_tile,
)
from pyramatch._simd.intrinsics import convert, load, multiply_add, store
from pyramatch._simd.jit import jit, jit_inline
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.tiling import Tile, compute_tiled_matrix

# The rows of one tile of the Gram matrix, over one chunk of feature columns, fit the L2 cache.
_TILE_SIZE = 288
_CHUNK_WIDTH = 2048
_VALUES_PER_PANEL_GROUP = GEMM_PANEL_WIDTH * DOT_GROUP_SIZE
# If the dot product instruction needs an unsigned x, this is added to x, and the sums start at
# -128 · Σ y_j to compensate.
_X_OFFSET = 128 if ROW_DTYPE.kind == "u" else 0


class _Workspace(NamedTuple):
    """Scratch buffers for one chunk of columns, of all rows of x and of one panel of rows of y."""

    x: Array
    y: Array
    #: A view of `y` with each group of `DOT_GROUP_SIZE` columns as one int32.
    y_groups: Array
    #: `y` in the layout (group, row, column in the group).
    panel: Array
    #: A view of `panel` with each group as one int32.
    panel_groups: Array
    #: -`_X_OFFSET` · Σ y_j for each row of the panel.
    initial_sums: Array
    y_outer_scales: Array
    #: The int32 inner sums of `TILE_ROWS` rows of x with the panel.
    products: Array


def compute_int8_gram(
    x: Sequence[BlockMatrix],
    y: Sequence[BlockMatrix],
    n_jobs: int | None,
    *,
    symmetric: bool = False,
) -> Array:
    """Return the (n, m) float64 K, summed over corresponding parts of `x` and `y`.

    Each part of `x` has n rows, and each part of `y` has m. All blocks must have the full width,
    and all inner scales must be 1. If `x` and `y` are the same rows, `symmetric` halves the work.
    """

    def compute_tile(tile: Tile) -> Array:
        rows, columns = tile
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        panel_count = -(-width // GEMM_PANEL_WIDTH)
        sums = np.zeros((panel_count, height, GEMM_PANEL_WIDTH))
        workspace = _allocate_workspace(height)
        for x_part, y_part in zip(x, y, strict=True):
            _accumulate_part(x_part.select_rows(rows), y_part.select_rows(columns), workspace, sums)
        return sums.swapaxes(0, 1).reshape(height, -1)[:, :width]

    shape = (len(x[0].inner_scales), len(y[0].inner_scales))
    # A batch of images against a few classes would otherwise be one tile, on one thread.
    size = _TILE_SIZE if min(shape) > _TILE_SIZE else _TILE_SIZE // 3
    return compute_tiled_matrix(shape, (size, size), compute_tile, n_jobs, symmetric=symmetric)


def compute_int8_squared_norms(values: Array) -> Array:
    """Return the (n, blocks) float64 Σ_j x_j² of the (n, blocks, width) int8 `values`."""
    squared_norms = np.empty(values.shape[:2])
    _sum_squares(as_readonly_contiguous(values), squared_norms)
    return squared_norms


@jit
def _sum_squares(values: Array, out: Array) -> None:
    """Write Σ_j x_j² along the last axis of `values` into `out`. A chunk's sum fits in int32."""
    for row in range(len(values)):
        for block in range(values.shape[1]):
            out[row, block] = 0
            for start in range(0, values.shape[2], _CHUNK_WIDTH):
                chunk = values[row, block, start : start + _CHUNK_WIDTH]
                total = np.int32(0)
                for j in range(len(chunk)):
                    total = np.int32(total + np.int32(chunk[j]) * np.int32(chunk[j]))
                out[row, block] += total


def _allocate_workspace(x_row_count: int) -> _Workspace:
    group_count = _CHUNK_WIDTH // DOT_GROUP_SIZE
    y = aligned_zeros((GEMM_PANEL_WIDTH, _CHUNK_WIDTH), COLUMN_DTYPE)
    panel = aligned_zeros((group_count, GEMM_PANEL_WIDTH, DOT_GROUP_SIZE), COLUMN_DTYPE)
    return _Workspace(
        x=aligned_zeros((round_up(x_row_count, TILE_ROWS), _CHUNK_WIDTH), ROW_DTYPE),
        y=y,
        y_groups=y.view(np.int32),
        panel=panel,
        panel_groups=panel.view(np.int32),
        initial_sums=np.zeros(GEMM_PANEL_WIDTH, np.int32),
        y_outer_scales=np.zeros(GEMM_PANEL_WIDTH),
        products=aligned_zeros((TILE_ROWS, GEMM_PANEL_WIDTH), np.int32),
    )


@jit
def _accumulate_part(x: BlockMatrix, y: BlockMatrix, workspace: _Workspace, sums: Array) -> None:
    """Add K(`x`, `y`) to `sums`, whose axes are (panel, row of x, row of y in the panel)."""
    row_count = len(x.values)
    for block in range(x.outer_scales.shape[1]):
        for start in range(block * x.width, (block + 1) * x.width, _CHUNK_WIDTH):
            chunk_width = min(_CHUNK_WIDTH, (block + 1) * x.width - start)
            for row in range(row_count):
                source = x.values[row, start:]
                destination = workspace.x[row]
                for j in range(chunk_width):
                    destination[j] = source[j] + _X_OFFSET
            for panel_index in range(len(sums)):
                first_y_row = panel_index * GEMM_PANEL_WIDTH
                group_count = _pack_panel(y, first_y_row, block, start, chunk_width, workspace)
                panel = workspace.panel[:group_count]
                initial_sums = load(workspace.initial_sums, (0,), GEMM_PANEL_WIDTH)
                y_outer_scales = load(workspace.y_outer_scales, (0,), GEMM_PANEL_WIDTH)
                for first_row in range(0, row_count, TILE_ROWS):
                    multiply_tile(
                        workspace.x[first_row:],
                        panel,
                        0,
                        _VALUES_PER_PANEL_GROUP,
                        initial_sums,
                        workspace.products,
                        0,
                    )
                    for row in range(first_row, min(first_row + TILE_ROWS, row_count)):
                        products = load(workspace.products, (row - first_row, 0), GEMM_PANEL_WIDTH)
                        scaled = convert(products, sums) * y_outer_scales
                        previous = load(sums, (panel_index, row, 0), GEMM_PANEL_WIDTH)
                        totals = multiply_add(scaled, x.outer_scales[row, block], previous)
                        store(sums, (panel_index, row, 0), totals)


@jit_inline
def _pack_panel(
    y: BlockMatrix, first_row: int, block: int, start: int, chunk_width: int, workspace: _Workspace
) -> int:
    """Pack one panel of `y` into `workspace`, and return its number of column groups.

    The panel has the rows from `first_row` on, and `chunk_width` columns of `block` from column
    `start` on. The lanes past the last row of `y` keep stale values.
    """
    row_count = min(GEMM_PANEL_WIDTH, len(y.values) - first_row)
    group_count = (chunk_width + DOT_GROUP_SIZE - 1) // DOT_GROUP_SIZE
    for row in range(row_count):
        source = y.values[first_row + row, start:]
        destination = workspace.y[row]
        total = np.int32(0)
        for j in range(chunk_width):
            destination[j] = source[j]
            total = np.int32(total + source[j])
        for j in range(chunk_width, group_count * DOT_GROUP_SIZE):
            destination[j] = 0
        workspace.initial_sums[row] = -_X_OFFSET * total
        workspace.y_outer_scales[row] = y.outer_scales[first_row + row, block]
    for batch_start in range(0, row_count, 8):
        for group in range(group_count):
            for row in range(np.uintp(batch_start), np.uintp(batch_start + 8)):
                workspace.panel_groups[group, row, 0] = workspace.y_groups[row, group]
    return group_count
