"""The Numba type of SIMD vectors, and the LLVM IR helpers that intrinsics are written with."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

I32 = ir.IntType(32)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define a Numba intrinsic that receives constant arguments as literal types.

    `definition` takes the typing context and the Numba types of the arguments. It returns the
    signature and a function that emits the code, or None to reject those types.
    """
    return extending.intrinsic(prefer_literal=True)(definition)


class Vector(types.Type):
    """The Numba type of `lane_count` values of one `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lane_count))


def emit_call(
    builder: Any, name: str, return_type: Any, arguments: list[Any], **options: Any
) -> Any:
    """Emit a call of the LLVM intrinsic `name` with `arguments`. `options` go to `builder.call`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, **options)


def emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    """Emit the vector of the lanes `lane_indices` of the concatenation of `first` and `second`."""
    indices = list(lane_indices)
    mask = ir.Constant(ir.VectorType(I32, len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Emit a vector with `scalar` in each of `lane_count` lanes."""
    single_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return emit_shuffle(builder, single_lane, single_lane, [0] * lane_count)


def emit_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, pointee_type: Any
) -> Any:
    """Emit the address of `array[index]` as a pointer to `pointee_type`.

    `array` and the tuple `index` are the first two `arguments`, with their types in `signature`.
    """
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    typed_indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    indices = [
        context.cast(builder, index, index_type, types.intp) for index, index_type in typed_indices
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, pointee_type.as_pointer())
