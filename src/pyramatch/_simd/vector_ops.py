"""Operations on contiguous 1-D float arrays of equal length, for use in compiled functions.

The arithmetic is in the dtype of the first array.
"""

from pyramatch._runtime.arrays import Array
from pyramatch._simd.intrinsics import broadcast, load, reduce_sum
from pyramatch._simd.jit import jit_inline

_LANES = 32


@jit_inline
def dot(x: Array, y: Array) -> float:
    """Return the dot product x · y."""
    total = x.dtype.type(0)
    for j in range(len(x)):
        total += x[j] * y[j]
    return float(total)


@jit_inline
def compute_squared_distance(x: Array, y: Array) -> float:
    """Return ‖x - y‖². `x` and `y` must have the same dtype."""
    vector_count = len(x) // _LANES
    sums = broadcast(x, 0, _LANES)
    for i in range(vector_count):
        differences = load(x, (i * _LANES,), _LANES) - load(y, (i * _LANES,), _LANES)
        sums += differences * differences
    total = reduce_sum(sums)
    for j in range(vector_count * _LANES, len(x)):
        total += (x[j] - y[j]) ** 2
    return float(total)


@jit_inline
def add_multiple(x: Array, factor: float, y: Array) -> None:
    """Add `factor` · `y` to `x`, in place."""
    factor = x.dtype.type(factor)
    for j in range(len(x)):
        x[j] += factor * y[j]


@jit_inline
def scale_vector(x: Array, factor: float) -> None:
    """Multiply `x` by `factor`, in place."""
    factor = x.dtype.type(factor)
    for j in range(len(x)):
        x[j] *= factor


@jit_inline
def copy_into(target: Array, source: Array) -> None:
    """Copy `source` to `target`. For a slice assignment, Numba allocates in case they overlap."""
    for j in range(len(target)):
        target[j] = source[j]
