"""The lasso, min ½‖x - cA‖² + α‖c‖₁, by an active-set method.

A code is optimal if the correlation of its residual with each atom meets the KKT conditions:

1. It is α · sign(c_j) for each active atom j.
2. It is at most α in magnitude for every other atom.

As in feature-sign search, the solver maintains condition 1 while it activates the atom that most
violates condition 2. The value of that atom grows until its correlation has decreased to α, and any
active atom whose value reaches zero before then is removed. This is Goldfarb and Idnani's method on
the dual problem. It terminates after finitely many steps, even with linearly dependent atoms.

A sample that is close to the previous sample is warm-started from that sample's atoms and signs. If
float32 cannot meet the conditions, as with a tiny α, the block is solved again in float64.
"""

import math

from pyramatch._runtime.arrays import (
    Array,
)
from pyramatch._simd.gemm import GEMM_BATCH_ROWS
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.vector_ops import compute_squared_distance
from pyramatch.coding.base import (
    MAX_VALUE,
    Codes,
    write_code,
)
from pyramatch.coding.sparse.active_set import (
    ActiveSet,
    append_atom,
    apply_inverse,
    clear_inverse,
    project_atom,
    shrink_inverse,
    update_values,
)
from pyramatch.coding.sparse.correlations import (
    Correlations,
    Gram,
    correlate_sample,
    find_most_correlated_atom,
)

# Relative to ‖x‖. If the previous sample is farther than this, a warm start is slower.
_MAX_WARM_START_DISTANCE = 0.6
# Far more than a solution needs. Only rounding errors could make the method cycle.
_MAX_ITERATIONS_PER_SLOT = 50
# The permitted error of a correlation, relative to α. The objective's relative error is similar.
_MAX_RELATIVE_TOLERANCE = 1e-3
# Relative to ‖x‖ times the largest atom norm. A smaller α is below the rounding errors of float64
# correlations, and its code is the limit for α → 0 to about as many digits.
_MIN_RELATIVE_ALPHA = 1e-13
# With nearly dependent atoms, float64 can need a larger α than that. Retries raise it up to this.
_MAX_RAISED_RELATIVE_ALPHA = 1e-6


@jit
def solve_samples(
    samples: Array,
    gram: Gram,
    alphas: Array,
    has_fallback: bool,
    correlations: Correlations,
    active: ActiveSet,
    signs: Array,
    codes: Codes,
) -> bool:
    """Write the codes of (n, d) `samples` with the (n,) penalty weights `alphas` to `codes`.

    `signs` is working memory for the sign of each slot of `active`. Return False if a sample is not
    finite, or if it does not converge and the caller `has_fallback` to float64.
    """
    size = 0
    for row in range(len(samples)):
        sample_norm = correlate_sample(samples, row, gram, correlations)
        if not sample_norm < MAX_VALUE:
            return False
        alpha = max(alphas[row], _MIN_RELATIVE_ALPHA * sample_norm * gram.max_atom_norm)
        is_warm_start = size > 0 and (
            compute_squared_distance(samples[row], samples[row - 1])
            < (_MAX_WARM_START_DISTANCE * sample_norm) ** 2
        )
        while True:
            if not is_warm_start:
                clear_inverse(active.inverse, size)
                size = 0
            rounding_error = gram.relative_error * sample_norm * gram.max_atom_norm
            tolerance = min(rounding_error, _MAX_RELATIVE_TOLERANCE * alpha)
            size, is_optimal = _solve_sample(
                active, signs, size, gram, correlations, row, alpha, tolerance
            )
            if is_optimal:
                break
            # Rounding errors accumulate in an inverse that is reused across samples, so the first
            # retry starts from the empty set. Later retries raise α.
            if not is_warm_start:
                if has_fallback or (
                    alpha >= _MAX_RAISED_RELATIVE_ALPHA * sample_norm * gram.max_atom_norm
                ):
                    break
                alpha *= 10
            is_warm_start = False
        if has_fallback and not is_optimal:
            return False
        # Among tied atoms, a value of 0 can round to the wrong sign. Reset such a value to 0.
        for i in range(size):
            active.values[i] *= signs[i] * active.values[i] > 0
        write_code(codes, row, active.atoms, active.values, size)
    return True


@jit_inline
def _solve_sample(
    active: ActiveSet,
    signs: Array,
    size: int,
    gram: Gram,
    correlations: Correlations,
    row: int,
    alpha: float,
    tolerance: float,
) -> tuple[int, bool]:
    """Solve the lasso for sample `row`, starting from the `size` atoms in `active`.

    Return the new size, and whether the code meets the KKT conditions within `tolerance`.
    """
    is_fitted = False
    for _ in range(_MAX_ITERATIONS_PER_SLOT * len(signs)):
        if not is_fitted:
            sample_correlations = correlations.of_samples[row % GEMM_BATCH_ROWS]
            size = _refit_values(active, signs, size, sample_correlations, alpha)
        atom = find_most_correlated_atom(gram, correlations, row, active.atoms, active.values, size)
        correlation = correlations.of_residual[atom]
        if abs(correlation) <= alpha + tolerance:
            violation = _compute_violation(active, signs, size, correlations.of_residual, alpha)
            return size, violation <= tolerance
        size, is_fitted = _activate_atom(active, signs, size, gram, atom, correlation, alpha)
    return size, False


@jit_inline
def _refit_values(
    active: ActiveSet, signs: Array, size: int, sample_correlations: Array, alpha: float
) -> int:
    """Solve condition 1 for a sample with xAᵀ = `sample_correlations`, and return the new size.

    Atoms are removed until all values agree with their `signs`, the worst violator first.
    """
    for i in range(size):
        active.inverse.right_hand_side[i] = sample_correlations[active.atoms[i]] - alpha * signs[i]
    apply_inverse(active.inverse, size)
    for i in range(size):
        active.values[i] = active.inverse.solution[i]
    while True:
        worst_slot = -1
        min_signed_value = 0.0
        for i in range(size):
            signed_value = signs[i] * active.values[i]
            if signed_value < min_signed_value:
                worst_slot = i
                min_signed_value = signed_value
        if worst_slot < 0:
            return size
        _remove_atom(active, signs, size, worst_slot)
        size -= 1


@jit_inline
def _activate_atom(
    active: ActiveSet,
    signs: Array,
    size: int,
    gram: Gram,
    atom: int,
    correlation: float,
    alpha: float,
) -> tuple[int, bool]:
    """Increase the magnitude of the value of `atom` until its `correlation` is ±`alpha`.

    Return the new size, and whether the atom was added. It is not added if the step is unbounded.
    """
    sign = math.copysign(1.0, correlation)
    excess = abs(correlation) - alpha
    magnitude = 0.0
    while True:
        pivot = project_atom(active, size, gram, atom)
        # The ratio test: take the full step, unless an active value reaches zero first.
        step = excess / pivot
        blocking_slot = -1
        for i in range(size):
            decrease_rate = sign * signs[i] * active.inverse.solution[i]
            if decrease_rate * step > abs(active.values[i]):
                step = abs(active.values[i]) / decrease_rate
                blocking_slot = i
        if not step < math.inf:
            return size, False
        update_values(active, size, sign * step)
        magnitude += step
        if blocking_slot < 0:
            append_atom(active, size, atom, sign * magnitude, pivot)
            signs[size] = sign
            return size + 1, True
        excess = max(excess - step * pivot, 0.0)
        _remove_atom(active, signs, size, blocking_slot)
        size -= 1


@jit_inline
def _remove_atom(active: ActiveSet, signs: Array, size: int, slot: int) -> None:
    """Remove the atom in `slot`, and refit the others so that their correlations are unchanged."""
    shrink_inverse(active.inverse, size, slot)
    update_values(active, size, active.values[slot] / active.inverse.solution[slot])
    last = size - 1
    active.atoms[slot] = active.atoms[last]
    active.values[slot] = active.values[last]
    signs[slot] = signs[last]


@jit_inline
def _compute_violation(
    active: ActiveSet, signs: Array, size: int, residual_correlations: Array, alpha: float
) -> float:
    """Return the largest deviation of the active `residual_correlations` from `alpha` · `signs`."""
    violation = 0.0
    for i in range(size):
        violation = max(violation, abs(residual_correlations[active.atoms[i]] - alpha * signs[i]))
    return violation
