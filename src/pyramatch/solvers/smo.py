"""Sequential minimal optimization of one SVM, with the working sets of Fan, Chen and Lin (2005).

    maximize  y · β - ½ βᵀ K β   subject to  Σ β = 0  and  0 ≤ y_i β_i ≤ C_i

With the residuals r = y - K β, an iteration increases the β_i with the highest residual, and
decreases the β_j that maximizes the gain (r_i - r_j)² / (K_ii + K_jj - 2 K_ij). The method and the
tolerance are those of libsvm. But libsvm copies the rows of K for every fit, which takes longer
than all the iterations here.
"""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, as_readonly_contiguous, round_up
from pyramatch._simd.intrinsics import (
    broadcast,
    compare_less_equal,
    convert,
    count_trailing_zeros,
    load,
    minimum,
    reduce_min,
    store,
)
from pyramatch._simd.jit import jit, jit_inline

_TOLERANCE = 1e-3
_MIN_CURVATURE = 1e-12
_LANES = 32


class SmoSolution(NamedTuple):
    """An SVM whose score for x is Σ_i duals_i · K(x, x_i) + bias."""

    duals: Array
    bias: float
    has_converged: bool


class _State(NamedTuple):
    """Arrays with one float64 for each sample, padded to a multiple of `_LANES`."""

    duals: Array
    residuals: Array
    lower_bounds: Array
    upper_bounds: Array
    #: 0 if the dual is below its upper bound, and otherwise infinity.
    upper_barriers: Array
    #: 0 if the dual is above its lower bound, and otherwise infinity.
    lower_barriers: Array
    #: A scratch buffer for the selection criterion, which is minimized.
    costs: Array


class SmoSolver:
    """Fits SVMs on one (n, n) Gram matrix `gram`. `solve` is thread-safe."""

    def __init__(self, gram: Array) -> None:
        sample_count = len(gram)
        padded_count = round_up(sample_count, _LANES)
        # float32, because the solver is limited by memory bandwidth. libsvm uses it too.
        self._gram = aligned_zeros((sample_count, padded_count), np.float32)
        self._gram[:, :sample_count] = gram
        self._diagonal = aligned_zeros((padded_count,), np.float64)
        self._diagonal[:sample_count] = self._gram.diagonal()

    def solve(self, signs: Array, penalties: Array, max_iterations: int) -> SmoSolution:
        """Return the SVM for the (n,) `signs` y_i and `penalties` C_i.

        Each sign needs a sample whose penalty is above 0. The solver stops after `max_iterations`.
        """
        sample_count = len(signs)
        state = _State._make(aligned_zeros((len(_State._fields), len(self._diagonal)), np.float64))
        state.residuals[:sample_count] = signs
        lower_bounds, upper_bounds = np.sort([0 * penalties, signs * penalties], axis=0)
        state.lower_bounds[:sample_count] = lower_bounds
        state.upper_bounds[:sample_count] = upper_bounds
        state.upper_barriers[state.upper_bounds == 0] = np.inf
        state.lower_barriers[state.lower_bounds == 0] = np.inf
        has_converged = _optimize_duals(
            as_readonly_contiguous(self._gram), self._diagonal, state, max_iterations
        )

        can_increase = state.upper_barriers == 0
        can_decrease = state.lower_barriers == 0
        is_free = can_increase & can_decrease
        # The residual of a free dual equals the bias. The other residuals only bound it.
        bias_bounds = [state.residuals[can_increase].max(), state.residuals[can_decrease].min()]
        bias = np.mean(state.residuals[is_free] if is_free.any() else bias_bounds)
        return SmoSolution(state.duals[:sample_count], float(bias), has_converged)


@jit
def _optimize_duals(gram: Array, diagonal: Array, state: _State, max_iterations: int) -> bool:
    """Update `state` for up to `max_iterations`, and return whether it has converged."""
    duals, residuals, lower_bounds, upper_bounds, upper_barriers, lower_barriers, costs = state
    i = j = 0
    step = 0.0
    for _ in range(max_iterations):
        # Apply the previous step to the residuals, and select i in the same pass.
        min_costs = min_residuals = broadcast(costs, np.inf, _LANES)
        for start in range(0, len(costs), _LANES):
            change = _load_row(gram, i, start, costs) - _load_row(gram, j, start, costs)
            residual = load(residuals, (start,), _LANES) - change * step
            cost = load(upper_barriers, (start,), _LANES) - residual
            store(residuals, (start,), residual)
            store(costs, (start,), cost)
            min_costs = minimum(min_costs, cost)
            min_residuals = minimum(
                min_residuals, residual + load(lower_barriers, (start,), _LANES)
            )
        i = _find_first_at_most(costs, reduce_min(min_costs))
        if not residuals[i] - reduce_min(min_residuals) >= _TOLERANCE:
            return True

        # Select j. Its cost is the negated gain.
        min_costs = broadcast(costs, np.inf, _LANES)
        for start in range(0, len(costs), _LANES):
            candidates = load(residuals, (start,), _LANES) + load(lower_barriers, (start,), _LANES)
            gap = minimum(candidates - residuals[i], 0)
            negated_curvature = (
                _load_row(gram, i, start, costs) * 2
                - load(diagonal, (start,), _LANES)
                - diagonal[i]
            )
            cost = gap * gap / minimum(negated_curvature, -_MIN_CURVATURE)
            store(costs, (start,), cost)
            min_costs = minimum(min_costs, cost)
        j = _find_first_at_most(costs, reduce_min(min_costs))

        curvature = max(diagonal[i] + diagonal[j] - 2 * gram[i, j], _MIN_CURVATURE)
        max_increase = upper_bounds[i] - duals[i]
        max_decrease = duals[j] - lower_bounds[j]
        step = min((residuals[i] - residuals[j]) / curvature, max_increase, max_decrease)
        # Adding the step could miss the bound by a rounding error.
        duals[i] = upper_bounds[i] if step == max_increase else duals[i] + step
        duals[j] = lower_bounds[j] if step == max_decrease else duals[j] - step
        for index in (i, j):
            upper_barriers[index] = 0 if duals[index] < upper_bounds[index] else np.inf
            lower_barriers[index] = 0 if duals[index] > lower_bounds[index] else np.inf
    return False


@jit_inline
def _load_row(gram: Array, row: int, start: int, like: Array) -> Array:
    """Return the vector `gram[row, start : start + _LANES]`, in the dtype of `like`."""
    values: Array = convert(load(gram, (row, start), _LANES), like)
    return values


@jit_inline
def _find_first_at_most(values: Array, threshold: float) -> int:
    """Return the index of the first of `values` that is at most `threshold`, or 0 if none is."""
    for start in range(0, len(values), _LANES):
        bits = compare_less_equal(load(values, (start,), _LANES), threshold)
        if bits:
            index: int = start + count_trailing_zeros(bits)
            return index
    return 0
