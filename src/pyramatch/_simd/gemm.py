"""Matrix multiplication on the calling thread, for floats and for small integers.

`compute_tile_sums` computes one tile of a product in registers. Each lane multiplies a group of
adjacent coordinates: one float, two int16, or four bytes with VNNI. Integer sums wrap at 2³¹, so
callers must bound the values and the dimension.

`multiply_panels` uses these tiles to multiply many rows by one small float matrix. BLAS would be as
fast on a processor that it recognizes, but its threads cannot be limited for a single call.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from pyramatch._runtime.arrays import Array, aligned_zeros, round_up
from pyramatch._simd.intrinsics import broadcast, load, store
from pyramatch._simd.ir import I32, emit_broadcast, emit_call, emit_pointer, emit_shuffle, intrinsic
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.target import HAS_BYTE_DOT, LANES

#: The number of rows in a tile. With two registers of columns, their sums fill 12 registers.
TILE_ROWS = 6
#: The group size and the dtypes of the narrowest integers that the target multiplies quickly.
DOT_GROUP_SIZE = 4 if HAS_BYTE_DOT else 2
ROW_DTYPE = np.dtype(np.uint8 if HAS_BYTE_DOT else np.int16)
COLUMN_DTYPE = np.dtype(np.int8 if HAS_BYTE_DOT else np.int16)

#: The number of rows to pass to `multiply_panels`, which reuse each panel while it is in cache.
GEMM_BATCH_ROWS = 8 * TILE_ROWS
#: The number of output columns that one panel gives.
GEMM_PANEL_WIDTH = 2 * LANES


def _emit_int8_products(builder: Any, sums: Any, row: Any, columns: Any) -> Any:
    # The instruction takes single registers, so the vectors are split and then concatenated.
    name = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}"
    operands = (sums, row, builder.bitcast(columns, sums.type))
    results = []
    for start in range(0, sums.type.count, LANES):
        lane_indices = range(start, start + LANES)
        registers = [emit_shuffle(builder, operand, operand, lane_indices) for operand in operands]
        results.append(emit_call(builder, name, registers[0].type, registers))
    while len(results) > 1:
        pairs = zip(results[::2], results[1::2], strict=True)
        results = [
            emit_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs
        ]
    return results[0]


def _emit_int16_products(builder: Any, sums: Any, row: Any, columns: Any) -> Any:
    # x86 compiles this pattern to pmaddwd, or with VNNI to vpdpwssd.
    lane_count = columns.type.count
    int32_type = ir.VectorType(I32, lane_count)
    row = builder.bitcast(row, columns.type)
    products = builder.mul(builder.sext(row, int32_type), builder.sext(columns, int32_type))
    even_products = emit_shuffle(builder, products, products, range(0, lane_count, 2))
    odd_products = emit_shuffle(builder, products, products, range(1, lane_count, 2))
    return builder.add(sums, builder.add(even_products, odd_products))


def _emit_float_products(builder: Any, sums: Any, row: Any, columns: Any) -> Any:
    return builder.fadd(sums, builder.fmul(row, columns, flags=["contract"]), flags=["contract"])


@intrinsic
def _add_products(_: Any, rows: Any, index: Any, columns: Any, sums: Any) -> Any:
    """Return the vector of sums[i] + (the group at `rows[index]`) · (group i of `columns`).

    The vector `sums` spans a power of two of registers, and is int32 for integer `rows`.
    """
    emitters_by_bit_width = {8: _emit_int8_products, 16: _emit_int16_products}
    emit_products = emitters_by_bit_width.get(rows.dtype.bitwidth, _emit_float_products)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane_type = arguments[3].type.element
        pointer = emit_pointer(context, builder, signature, arguments, lane_type)
        row = emit_broadcast(builder, builder.load(pointer, align=1), sums.lane_count)
        return emit_products(builder, arguments[3], row, arguments[2])

    return sums(rows, index, columns, sums), emit


@jit_inline
def compute_tile_sums(
    rows: Array, columns: Array, first_column: int, load_size: int, initial_sums: Any
) -> Any:
    """Return the vectors initial_sums[r][i] + rows[r] · (column first_column + i), r < `TILE_ROWS`.

    `columns` has the axes (group, column, coordinate in the group). `load_size` is the lane count
    of one of the `initial_sums` times the group size. It is a parameter so that it is a constant.
    """
    sum0, sum1, sum2, sum3, sum4, sum5 = initial_sums
    for group in range(len(columns)):
        factors = load(columns, (group, first_column, 0), load_size)
        j = group * columns.shape[2]
        sum0 = _add_products(rows, (0, j), factors, sum0)
        sum1 = _add_products(rows, (1, j), factors, sum1)
        sum2 = _add_products(rows, (2, j), factors, sum2)
        sum3 = _add_products(rows, (3, j), factors, sum3)
        sum4 = _add_products(rows, (4, j), factors, sum4)
        sum5 = _add_products(rows, (5, j), factors, sum5)
    return sum0, sum1, sum2, sum3, sum4, sum5


@jit_inline
def store_tile(out: Array, row: int, column: int, sums: Any) -> None:
    """Write `sums`, a result of `compute_tile_sums`, to out[row:, column:]."""
    store(out, (row, column), sums[0])
    store(out, (row + 1, column), sums[1])
    store(out, (row + 2, column), sums[2])
    store(out, (row + 3, column), sums[3])
    store(out, (row + 4, column), sums[4])
    store(out, (row + 5, column), sums[5])


@jit_inline
def multiply_tile(
    rows: Array,
    columns: Array,
    first_column: int,
    load_size: int,
    initial_sum: Any,
    out: Array,
    out_column: int,
) -> None:
    """Write `compute_tile_sums`, with one `initial_sum` for all rows, to out[:, out_column:]."""
    initial_sums = (initial_sum, initial_sum, initial_sum, initial_sum, initial_sum, initial_sum)
    sums = compute_tile_sums(rows, columns, first_column, load_size, initial_sums)
    store_tile(out, 0, out_column, sums)


def pack_panels(matrix: Array) -> Array:
    """Return the (m, d) `matrix` as (panels, d, `GEMM_PANEL_WIDTH`, 1), padded with zero rows."""
    row_count, dimension = matrix.shape
    padded = np.pad(matrix, ((0, round_up(row_count, GEMM_PANEL_WIDTH) - row_count), (0, 0)))
    panel_count = len(padded) // GEMM_PANEL_WIDTH
    panels = aligned_zeros((panel_count, dimension, GEMM_PANEL_WIDTH, 1), matrix.dtype)
    panels[..., 0] = padded.reshape(panel_count, GEMM_PANEL_WIDTH, dimension).swapaxes(1, 2)
    return panels


@jit
def multiply_panels(rows: Array, panels: Array, out: Array, out_column: int) -> None:
    """Write `rows` · Aᵀ to out[:, out_column:], where `panels` is `pack_panels(A)`.

    The buffers of `rows` and `out` must extend to complete tiles and panels.
    """
    for panel in range(len(panels)):
        for row in range(0, len(rows), TILE_ROWS):
            zeros = broadcast(out, 0, GEMM_PANEL_WIDTH)
            column = out_column + panel * GEMM_PANEL_WIDTH
            multiply_tile(rows[row:], panels[panel], 0, GEMM_PANEL_WIDTH, zeros, out[row:], column)
