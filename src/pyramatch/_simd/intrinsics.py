"""Operations on fixed-width SIMD vectors for compiled functions, as portable LLVM IR.

A vector may span several registers. The operators `+`, `-`, `*`, `/`, `&` and `|` are elementwise,
and broadcast a scalar right operand. Lane counts are compile-time constants. An `index` is a tuple
with one integer for each axis, and no bounds are checked.

Each docstring describes a call from a compiled function. The definition itself receives Numba
types, as `pyramatch._simd.ir.intrinsic` explains.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from pyramatch._simd.ir import (
    I32,
    Vector,
    emit_broadcast,
    emit_call,
    emit_pointer,
    emit_shuffle,
    intrinsic,
)

#: The side of the square tile that `transpose` copies.
TRANSPOSE_SIZE = 8
_FASTMATH_FLAGS = ("reassoc", "contract", "nsz")


def _emit_as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    """Emit `value` as the type `vector`. A scalar `value_type` is cast and broadcast."""
    if value_type == vector:
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    return emit_broadcast(builder, scalar, vector.lane_count)


def _format_type_suffix(vector: Vector) -> str:
    """Return the suffix that selects the overload of an LLVM intrinsic for `vector`, as v8f32."""
    return f"v{vector.lane_count}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"


@intrinsic
def load(_: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Return the vector of `lane_count` elements of the C-contiguous `array` from `index` on."""
    if array.layout != "C" or not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lane_count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = context.get_value_type(vector)
        pointer = emit_pointer(context, builder, signature, arguments, vector_type)
        return builder.load(pointer, align=1)

    return vector(array, index, lane_count), emit


@intrinsic
def expand_load(_: Any, array: Any, index: Any, mask: Any) -> Any:
    """Return 64 lanes, which are 0 where the bit of the uint64 `mask` is clear.

    The other lanes take consecutive elements of `array` from `index` on.
    """
    vector = Vector(array.dtype, 64)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = context.get_value_type(vector)(None)
        pointer = emit_pointer(context, builder, signature, arguments, zeros.type.element)
        lane_mask = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), 64))
        name = f"llvm.masked.expandload.{_format_type_suffix(vector)}"
        return emit_call(builder, name, zeros.type, [pointer, lane_mask, zeros])

    return vector(array, index, types.uint64), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to the C-contiguous `array`, of the same dtype, from `index` on."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_pointer(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], pointer, align=1)

    return types.none(array, index, vector), emit


@intrinsic
def broadcast(_: Any, like: Any, value: Any, lane_count: Any) -> Any:
    """Return a vector with `value` in each of `lane_count` lanes, in the dtype of `like`."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector = Vector(like.dtype, lane_count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_as_vector(context, builder, arguments[1], value, vector)

    return vector(like, value, lane_count), emit


@intrinsic
def concatenate(_: Any, first: Any, second: Any) -> Any:
    """Return the lanes of `first` followed by those of `second`, a vector of the same type."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_shuffle(builder, arguments[0], arguments[1], range(2 * first.lane_count))

    return Vector(first.dtype, 2 * first.lane_count)(first, first), emit


@intrinsic
def shift_in(_: Any, previous: Any, vector: Any) -> Any:
    """Return the last lane of `previous` followed by all but the last lane of `vector`."""
    lane_indices = range(vector.lane_count - 1, 2 * vector.lane_count - 1)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_shuffle(builder, arguments[0], arguments[1], lane_indices)

    return vector(vector, vector), emit


@intrinsic
def transpose(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Write the transpose of the tile at `source_index` of `source` to `target_index` of `target`.

    Both are C-contiguous matrices of one dtype. The side of the tile is `TRANSPOSE_SIZE`.
    """
    if not (source.layout == target.layout == "C" and source.dtype == target.dtype):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element_type = context.get_value_type(source.dtype)
        row_pointer_type = ir.VectorType(element_type, TRANSPOSE_SIZE).as_pointer()

        def emit_row_pointers(position: int) -> list[Any]:
            """Emit a pointer to each row of the tile whose matrix is `arguments[position]`."""
            tile_signature = types.none(*signature.args[position:])
            tile_arguments = arguments[position:]
            corner = emit_pointer(context, builder, tile_signature, tile_arguments, element_type)
            matrix = context.make_array(tile_signature.args[0])(context, builder, tile_arguments[0])
            width = builder.extract_value(matrix.shape, 1)
            offsets = (builder.mul(width, width.type(row)) for row in range(TRANSPOSE_SIZE))
            return [
                builder.bitcast(builder.gep(corner, [offset]), row_pointer_type)
                for offset in offsets
            ]

        rows = [builder.load(pointer, align=1) for pointer in emit_row_pointers(0)]
        # Each pass swaps one bit of the row index with the same bit of the column index.
        for bit in (1, 2, 4):
            lanes = [j + (TRANSPOSE_SIZE - bit if j & bit else 0) for j in range(TRANSPOSE_SIZE)]
            rows = [
                emit_shuffle(builder, rows[i & ~bit], rows[i | bit], [j + (i & bit) for j in lanes])
                for i in range(TRANSPOSE_SIZE)
            ]
        for row, pointer in zip(rows, emit_row_pointers(2), strict=True):
            builder.store(row, pointer, align=1)

    return types.none(source, source_index, target, target_index), emit


@intrinsic
def convert(_: Any, vector: Any, like: Any) -> Any:
    """Return `vector` in the dtype of `like`: integer to float, or float to integer or wider float.

    A float is truncated, and gives an arbitrary integer if it is out of range.
    """
    result = Vector(like.dtype, vector.lane_count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result_type = context.get_value_type(result)
        if result.is_float and vector.is_float:
            return builder.fpext(arguments[0], result_type)
        if result.is_float:
            emit_conversion = builder.sitofp if vector.dtype.signed else builder.uitofp
            return emit_conversion(arguments[0], result_type)
        integers = builder.fptosi(arguments[0], ir.VectorType(I32, vector.lane_count))
        return builder.trunc(integers, result_type)

    return result(vector, like), emit


def _make_elementwise(emit_for_floats: Any, emit_for_integers: Any) -> Any:
    """Return a binary intrinsic that calls `emit_for_floats` or `emit_for_integers`, by dtype."""

    @intrinsic
    def apply_elementwise(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            right_vector = _emit_as_vector(context, builder, arguments[1], right, left)
            if left.is_float:
                return emit_for_floats(builder, arguments[0], right_vector, flags=_FASTMATH_FLAGS)
            return emit_for_integers(builder, arguments[0], right_vector)

        return left(left, right), emit

    return apply_elementwise


def _overload_operators(
    operators: tuple[Any, ...], emit_for_floats: Any, emit_for_integers: Any
) -> None:
    """Define the binary `operators` for a vector on the left, as in `_make_elementwise`."""
    operation = _make_elementwise(emit_for_floats, emit_for_integers)

    def select_implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: operation(left, right)) if isinstance(left, Vector) else None

    for function in operators:
        overload(function, jit_options={"forceinline": True}, strict=False)(select_implementation)


_overload_operators((operator.add, operator.iadd), ir.IRBuilder.fadd, ir.IRBuilder.add)
_overload_operators((operator.sub, operator.isub), ir.IRBuilder.fsub, ir.IRBuilder.sub)
_overload_operators((operator.mul, operator.imul), ir.IRBuilder.fmul, ir.IRBuilder.mul)
_overload_operators((operator.truediv,), ir.IRBuilder.fdiv, None)
_overload_operators((operator.and_,), None, ir.IRBuilder.and_)
_overload_operators((operator.or_,), None, ir.IRBuilder.or_)


def _make_selection(comparison: str) -> Any:
    """Return an intrinsic that selects operand a where `a comparison b` holds, and else b."""
    return _make_elementwise(
        lambda builder, a, b, flags: builder.select(builder.fcmp_ordered(comparison, a, b), a, b),
        lambda builder, a, b: builder.select(builder.icmp_signed(comparison, a, b), a, b),
    )


#: Elementwise, for floats or signed integers. A NaN in the left operand selects the right one.
minimum = _make_selection("<")
maximum = _make_selection(">")


@intrinsic
def multiply_add(_: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """Return `vector` · `factor` + `addend`. Unlike `*` and `+`, every use rounds the same way."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = _emit_as_vector(context, builder, arguments[1], factor, vector)
        name = f"llvm.fmuladd.{_format_type_suffix(vector)}"
        return emit_call(builder, name, arguments[0].type, [arguments[0], factors, arguments[2]])

    return vector(vector, factor, addend), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """Return the absolute values of the float `vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fabs.{_format_type_suffix(vector)}"
        return emit_call(builder, name, arguments[0].type, arguments)

    return vector(vector), emit


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, in its dtype."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element_type = arguments[0].type.element
        suffix = _format_type_suffix(vector)
        if not vector.is_float:
            return emit_call(builder, f"llvm.vector.reduce.add.{suffix}", element_type, arguments)
        name = f"llvm.vector.reduce.fadd.{suffix}"
        operands = [element_type(-0.0), arguments[0]]
        return emit_call(builder, name, element_type, operands, fastmath=_FASTMATH_FLAGS)

    return vector.dtype(vector), emit


@intrinsic
def reduce_min(_: Any, vector: Any) -> Any:
    """Return the smallest lane of `vector`, which has signed integers or floats other than NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operation = "fmin" if vector.is_float else "smin"
        flags = ("nnan", "nsz") if vector.is_float else ()
        name = f"llvm.vector.reduce.{operation}.{_format_type_suffix(vector)}"
        return emit_call(builder, name, arguments[0].type.element, [arguments[0]], fastmath=flags)

    return vector.dtype(vector), emit


@intrinsic
def compare_less_equal(_: Any, vector: Any, limit: Any) -> Any:
    """Return an int64 whose bit i is `vector[i]` ≤ `limit`, for floats or signed integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limits = _emit_as_vector(context, builder, arguments[1], limit, vector)
        emit_comparison = builder.fcmp_ordered if vector.is_float else builder.icmp_signed
        lane_mask = emit_comparison("<=", arguments[0], limits)
        bits = builder.bitcast(lane_mask, ir.IntType(vector.lane_count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, limit), emit


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of the nonzero int64 `bits`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of `array[index]`. `index` may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_pointer(context, builder, signature, arguments, ir.IntType(8))
        # For reading, with locality 2 of 3, into the data cache.
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(2), I32(1)])

    return types.none(array, index), emit
