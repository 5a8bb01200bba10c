"""Weighted sums of an additive kernel over blocks of columns.

    K(x, y) = Σ_b s_b(x) · s_b(y) · Σ_{j in b} κ(t(x) · x_j, t(y) · y_j)

κ is the base kernel, t the inner scale of a row, and s_b its outer scale in block b.

Histograms are sparse, and κ(0, y) = 0. So a few rows of y at a time are transposed into a panel,
and one vector operation evaluates κ between a nonzero x_j and all rows of the panel. The order of
summation of an entry depends neither on the number of threads nor on the other rows.
"""

from collections.abc import Sequence

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, select_working_dtype
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._simd.intrinsics import (
    broadcast,
    convert,
    count_trailing_zeros,
    expand_load,
    load,
    minimum,
    multiply_add,
    prefetch,
    store,
)
from pyramatch._simd.jit import jit, jit_by_class, jit_inline
from pyramatch._simd.target import HAS_EXPAND, LANES
from pyramatch.kernels.block_matrix import BlockMatrix, MaskedBlockMatrix, mask_columns
from pyramatch.kernels.sparse_block_matrix import BAND_ROWS, SparseBlockMatrix, scatter_values
from pyramatch.kernels.tiling import Tile, compute_tiled_matrix

_INTERSECTION, _CHI2, _LINEAR = range(3)
#: The id by which compiled functions select κ(x, y): min(x, y), 2xy / (x + y) or xy.
BASE_KERNELS = {"intersection": _INTERSECTION, "chi2": _CHI2, "linear": _LINEAR}

_WIDE_PANEL_LANES = 8 * LANES
# A scaled value can underflow to 0 in float32, and 0/0 must be 0.
_MIN_DENOMINATOR = 1e-37
_ROWS_PER_TASK = 2048
# The prefetch distance in a `SparseBlockMatrix`.
_PREFETCH_COLUMNS = 16
_MIN_TERMS_FOR_THREADS = 50_000_000


def get_kernel_degree(base: str) -> int:
    """Return the degree of homogeneity of the kernel `base`: p in κ(cx, cy) = c^p · κ(x, y)."""
    return 2 if base == "linear" else 1


def compute_self_kernel(base: str, values: Array) -> Array:
    """Return the float64 Σ_j κ(x_j, x_j) along the last axis of `values`, for the kernel `base`."""
    # κ(x, x) = x^p.
    factors = [values] * get_kernel_degree(base)
    subscripts = ",".join("...j" for _ in factors) + "->..."
    self_kernels: Array = np.einsum(subscripts, *factors, dtype=np.float64)
    return self_kernels


def evaluate_base_kernel(base: str, x: Array, y: Array) -> Array:
    """Return the elementwise κ(`x`, `y`) of the kernel `base`."""
    base_id = BASE_KERNELS[base]
    if base_id == _CHI2:
        values: Array = 2 * x * y / (x + y + _MIN_DENOMINATOR)
        return values
    return np.minimum(x, y) if base_id == _INTERSECTION else x * y


def compute_additive_gram(
    base: str,
    x: Sequence[BlockMatrix | MaskedBlockMatrix],
    y: Sequence[BlockMatrix | SparseBlockMatrix],
    n_jobs: int | None,
    *,
    symmetric: bool = False,
) -> Array:
    """Return the (n, m) float64 K, summed over corresponding parts of `x` and `y`.

    `base` names κ. Each part of `x` has n rows, and each part of `y` has m. If they are the same
    rows, `symmetric` halves the work. The zeros of `x` are skipped, unless it has masks that
    select them. The intersection kernel requires such masks if `y` has negative values.
    """
    x_row_count = len(x[0].outer_scales)
    y_row_count = len(y[0].outer_scales)
    column_count = sum(part.values.shape[1] for part in x)
    if x_row_count * y_row_count * column_count < _MIN_TERMS_FOR_THREADS:
        n_jobs = 1
    masked_x = list(map_in_threads(_ensure_masked, x, n_jobs))
    # With few rows in y, most lanes of a wide panel would be unused.
    is_narrow = y_row_count <= 2 * LANES and isinstance(y[0], BlockMatrix)
    lanes = LANES if is_narrow else _WIDE_PANEL_LANES
    accumulate_part = _accumulate_narrow if is_narrow else _accumulate_wide
    max_block_width = max(part.width for part in y)
    dtype = select_working_dtype(*(part.values for part in (*x, *y)))

    def compute_tile(tile: Tile) -> Array:
        rows, columns = tile
        sums = np.zeros((rows.stop - rows.start, lanes))
        panel = aligned_zeros((max_block_width, lanes), dtype)
        active_columns = np.empty(max_block_width, np.uint32)
        for x_part, y_part in zip(masked_x, y, strict=True):
            accumulate_part(
                BASE_KERNELS[base],
                x_part.select_rows(rows),
                y_part.select_rows(columns),
                panel,
                active_columns,
                np.zeros(lanes),
                sums,
            )
        return sums[:, : columns.stop - columns.start]

    shape = (x_row_count, y_row_count)
    tile_shape = (_ROWS_PER_TASK, lanes)
    return compute_tiled_matrix(shape, tile_shape, compute_tile, n_jobs, symmetric=symmetric)


def _ensure_masked(part: BlockMatrix | MaskedBlockMatrix) -> MaskedBlockMatrix:
    return part if isinstance(part, MaskedBlockMatrix) else mask_columns(part)


@jit_inline
def _find_active_columns(masks: Array, block: int, out: Array) -> int:
    """Write the columns of `block` that any row of `masks` selects to `out`. Return their count."""
    count = 0
    for word in range(masks.shape[2]):
        bits = 0
        for row in range(len(masks)):
            bits |= masks[row, block, word]
        while bits:
            out[count] = word * 64 + count_trailing_zeros(bits)
            bits &= bits - 1
            count += 1
    return count


def _fill_panel_dense(y: BlockMatrix, block: int, active_columns: Array, panel: Array) -> None:
    # Only 8 rows at a time, because rows whose stride is a multiple of the page size evict each
    # other from the cache.
    for first_row in range(0, len(y.values), 8):
        for index in range(len(active_columns)):
            column = np.uintp(block * y.width) + active_columns[index]
            for row in range(np.uintp(first_row), np.uintp(min(first_row + 8, len(y.values)))):
                panel[active_columns[index], row] = y.values[row, column] * y.inner_scales[row]


def _fill_panel_sparse(
    y: SparseBlockMatrix, block: int, active_columns: Array, panel: Array
) -> None:
    for band in range(len(y.bits)):
        masks = y.bits[band, block * y.width :]
        starts = y.starts[band, block * y.width :]
        for index in range(len(active_columns)):
            j = active_columns[index]
            later_column = active_columns[min(index + _PREFETCH_COLUMNS, len(active_columns) - 1)]
            for offset in range(0, BAND_ROWS, 16):
                prefetch(y.values, (starts[later_column] + offset,))
            if HAS_EXPAND:
                values = convert(expand_load(y.values, (starts[j],), masks[j]), panel)
                store(panel, (j, band * BAND_ROWS), values)
            else:
                store(panel, (j, band * BAND_ROWS), broadcast(panel, 0, BAND_ROWS))
                scatter_values(y.values[starts[j] :], masks[j], panel[j, band * BAND_ROWS :])


#: Sets panel[j, i] = t(y_i) · y_ij for each j in the `active_columns` of `block`.
_fill_panel = jit_by_class({BlockMatrix: _fill_panel_dense, SparseBlockMatrix: _fill_panel_sparse})


# The lane count must be a compile-time constant, so each panel size has an entry point.
@jit
def _accumulate_narrow(
    base_id: int,
    x: MaskedBlockMatrix,
    y: BlockMatrix | SparseBlockMatrix,
    panel: Array,
    active_columns: Array,
    y_outer_scales: Array,
    sums: Array,
) -> None:
    _accumulate_part(base_id, x, y, panel, active_columns, y_outer_scales, sums, LANES)


@jit
def _accumulate_wide(
    base_id: int,
    x: MaskedBlockMatrix,
    y: BlockMatrix | SparseBlockMatrix,
    panel: Array,
    active_columns: Array,
    y_outer_scales: Array,
    sums: Array,
) -> None:
    _accumulate_part(base_id, x, y, panel, active_columns, y_outer_scales, sums, _WIDE_PANEL_LANES)


@jit_inline
def _accumulate_part(
    base_id: int,
    x: MaskedBlockMatrix,
    y: BlockMatrix | SparseBlockMatrix,
    panel: Array,
    active_columns: Array,
    y_outer_scales: Array,
    sums: Array,
    lanes: int,
) -> None:
    """Add K(`x`, `y`) to the (n, lanes) `sums`. `y` has at most `lanes` rows.

    The (width, lanes) `panel`, (width,) `active_columns` and (lanes,) `y_outer_scales` are
    scratch buffers.
    """
    masks = x.masks
    for block in range(masks.shape[1]):
        active_count = _find_active_columns(masks, block, active_columns)
        _fill_panel(y, block, active_columns[:active_count], panel)
        for row in range(len(y.outer_scales)):
            y_outer_scales[row] = y.outer_scales[row, block]
        for row in range(len(masks)):
            block_sums = broadcast(panel, 0, lanes)
            start = block * y.width
            for word in range(masks.shape[2]):
                # The row stride is too large for the hardware prefetcher.
                for offset in range(0, 64, 16):
                    prefetch(x.values, (row + 2, start + word * 64 + offset))
                prefetch(masks, (row + 2, block, word))
                bits = masks[row, block, word]
                while bits:
                    j = word * 64 + count_trailing_zeros(bits)
                    bits &= bits - 1
                    x_j = x.values[row, np.uintp(start + j)] * x.inner_scales[row]
                    y_j = load(panel, (j, 0), lanes)
                    if base_id == _INTERSECTION:
                        block_sums += minimum(y_j, x_j)
                    elif base_id == _CHI2:
                        block_sums += y_j * (2 * x_j) / (y_j + (x_j + _MIN_DENOMINATOR))
                    else:
                        block_sums = multiply_add(y_j, x_j, block_sums)
            scaled = convert(block_sums, sums) * load(y_outer_scales, (0,), lanes)
            totals = multiply_add(scaled, x.outer_scales[row, block], load(sums, (row, 0), lanes))
            store(sums, (row, 0), totals)
