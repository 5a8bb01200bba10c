"""The active set of OMP and the lasso: the atoms that a code uses while the solver builds it.

The solvers need the inverse of the Gram matrix of the active atoms after each change of the set.
That inverse is stored in the factored form WᵀW, and is updated as follows.

- Adding an atom appends a column g with the diagonal entry γ to the Gram matrix. Then u = WᵀWg,
  the pivot (the Schur complement) is γ - ‖Wg‖², and W gains the row (u, -1)/√pivot.
- Removing atom j applies a Householder reflection that zeroes column j of W outside the last row.
  That row and column j are then deleted.

Unlike the triangular solves of a Cholesky factor, these are vector operations with no dependency
between rows. Updating the explicit inverse would square the error amplification. All arithmetic is
in float64.

A named tuple is immutable, so the solver tracks the current `size` of the set and passes it to each
function. A slot is an index into the set, below `size`.
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, round_up
from pyramatch._simd.intrinsics import broadcast, load, reduce_sum, store
from pyramatch._simd.jit import jit_inline
from pyramatch.coding.sparse.correlations import Gram

_LANES = 16


class FactoredInverse(NamedTuple):
    """The inverse WᵀW of a small positive definite matrix, with the vectors of one solve."""

    #: W, which is zero outside its first `size` rows and columns.
    factor: Array
    #: The input g of `apply_inverse`, its intermediate result Wg, and its output WᵀWg.
    right_hand_side: Array
    intermediate: Array
    solution: Array


class ActiveSet(NamedTuple):
    """A set of linearly independent atoms."""

    #: The atom index and the code value in each slot.
    atoms: Array
    values: Array
    #: The inverse of the Gram matrix of these atoms.
    inverse: FactoredInverse


def allocate_active_set(capacity: int) -> ActiveSet:
    """Return an empty set that can hold `capacity` atoms."""
    padded_width = round_up(capacity, _LANES)
    inverse = FactoredInverse(
        factor=aligned_zeros((capacity, padded_width), np.float64),
        right_hand_side=aligned_zeros((padded_width,), np.float64),
        intermediate=aligned_zeros((padded_width,), np.float64),
        solution=aligned_zeros((padded_width,), np.float64),
    )
    return ActiveSet(np.empty(capacity, np.uint32), np.empty(capacity), inverse)


@jit_inline
def project_atom(active: ActiveSet, size: int, gram: Gram, atom: int) -> float:
    """Return the pivot of `atom`, which is its squared distance from the span of `active`.

    The result is 0 if the pivot is within its rounding error or the set is full. The coordinates u
    of the atom's projection on the span are written to `active.inverse.solution`.
    """
    matrix = gram.matrix
    inverse = active.inverse
    for i in range(size):
        inverse.right_hand_side[i] = matrix[active.atoms[i], np.uintp(atom)]
    # The magnitude of the terms that cancel in the pivot determines its rounding error.
    term_magnitude = np.float64(matrix[atom, atom])
    pivot = term_magnitude - apply_inverse(inverse, size)
    for i in range(size):
        term_magnitude += inverse.solution[i] ** 2 * matrix[active.atoms[i], active.atoms[i]]
    is_significant = pivot > gram.relative_error * term_magnitude
    return pivot if is_significant and size < len(active.atoms) else 0.0


@jit_inline
def update_values(active: ActiveSet, size: int, step: float) -> None:
    """Subtract `step` · `active.inverse.solution` from `active.values`."""
    for i in range(size):
        active.values[i] -= step * active.inverse.solution[i]


@jit_inline
def append_atom(active: ActiveSet, size: int, atom: int, value: float, pivot: float) -> None:
    """Append `atom` with `value`. The last call of `project_atom` must have returned `pivot`."""
    active.atoms[size] = atom
    active.values[size] = value
    _grow_inverse(active.inverse, size, pivot)


@jit_inline
def apply_inverse(inverse: FactoredInverse, size: int) -> float:
    """Write WᵀWg to `inverse.solution` for g = `inverse.right_hand_side`, and return ‖Wg‖²."""
    factor = inverse.factor
    g = inverse.right_hand_side
    squared_norm = 0.0
    first_lanes = load(g, (0,), _LANES)
    for row in range(size):
        sums = load(factor, (row, 0), _LANES) * first_lanes
        for start in range(_LANES, size, _LANES):
            sums += load(factor, (row, start), _LANES) * load(g, (start,), _LANES)
        inverse.intermediate[row] = product = reduce_sum(sums)
        squared_norm += product * product
    _apply_transposed_factor(inverse, size)
    return squared_norm


@jit_inline
def shrink_inverse(inverse: FactoredInverse, size: int, slot: int) -> None:
    """Remove row and column `slot` of the matrix, and move the last row and column to `slot`.

    Column `slot` of the previous inverse is written to `inverse.solution`.
    """
    factor = inverse.factor
    column = inverse.intermediate
    last = size - 1
    for row in range(size):
        column[row] = factor[row, np.uintp(slot)]
    _apply_transposed_factor(inverse, size)
    squared_norm = 0.0
    for row in range(size):
        squared_norm += column[row] ** 2
    # The reflection is I - β·vvᵀ, with the Householder vector v = column + signed_norm · e_last.
    signed_norm = math.copysign(math.sqrt(squared_norm), column[last])
    beta = 1 / (squared_norm + signed_norm * column[last])
    for start in range(0, size, _LANES):
        # β·vᵀW.
        update = load(inverse.solution, (start,), _LANES)
        update += load(factor, (last, start), _LANES) * signed_norm
        update *= beta
        for row in range(last):
            store(factor, (row, start), load(factor, (row, start), _LANES) - update * column[row])
        store(factor, (last, start), broadcast(factor, 0, _LANES))
    for row in range(last):
        factor[row, np.uintp(slot)] = factor[row, np.uintp(last)]
        factor[row, np.uintp(last)] = 0


@jit_inline
def clear_inverse(inverse: FactoredInverse, size: int) -> None:
    """Reset `inverse` from `size` to size 0."""
    for start in range(0, size, _LANES):
        for row in range(size):
            store(inverse.factor, (row, start), broadcast(inverse.factor, 0, _LANES))


@jit_inline
def _grow_inverse(inverse: FactoredInverse, size: int, pivot: float) -> None:
    """Append the row (u, -1)/√`pivot` to W, for u = `inverse.solution`."""
    scale = 1 / math.sqrt(pivot)
    for start in range(0, size, _LANES):
        store(inverse.factor, (size, start), load(inverse.solution, (start,), _LANES) * scale)
    inverse.factor[size, size] = -scale


@jit_inline
def _apply_transposed_factor(inverse: FactoredInverse, size: int) -> None:
    """Write Wᵀ · `inverse.intermediate` to `inverse.solution`."""
    for start in range(0, size, _LANES):
        sums = broadcast(inverse.factor, 0, _LANES)
        for row in range(size):
            sums += load(inverse.factor, (row, start), _LANES) * inverse.intermediate[row]
        store(inverse.solution, (start,), sums)
