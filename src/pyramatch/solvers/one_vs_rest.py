"""One-vs-rest SVMs that share one Gram matrix."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import map_in_threads
from pyramatch.datasets.targets import (
    PRESENT,
    compute_balanced_weights,
    compute_indicator_weights,
)
from pyramatch.solvers.smo import SmoSolution, SmoSolver

# With fewer samples, a fit runs mostly in the interpreter, and threads would contend for the GIL.
_MIN_SAMPLES_FOR_THREADS = 300
# On a low-rank kernel with overlapping classes, convergence can take hours.
_MAX_ITERATIONS = 1_000_000
# A fit that reaches the iteration limit is accepted without a warning up to this relative gap.
_MAX_DUALITY_GAP = 0.05


def compute_mean_diagonal(gram: Array) -> float:
    """Return the mean K(x, x) of `gram`, or 1 if that is 0.

    Dividing by it gives C the same meaning for all kernels.
    """
    return float(gram.diagonal().mean()) or 1.0


def compute_kernel_variance(gram: Array) -> float:
    """Return the feature-space variance of the samples of `gram`: mean K(x, x) - mean K(x, y)."""
    return float(gram.diagonal().mean() - gram.mean())


def fit_one_vs_rest(
    gram: Array,
    targets: Array,
    penalties: Sequence[float],
    n_jobs: int | None,
    max_iterations: int = _MAX_ITERATIONS,
) -> Iterator[tuple[Array, Array]]:
    """Yield the (penalties, n) dual coefficients and (penalties,) biases of each class.

    `gram` is the (n, n) Gram matrix, and `penalties` holds values of C in descending order. Each
    SVM stops after `max_iterations`, with a warning if it is still far from its optimum.

    If `targets` holds (n,) class indices, all classes have the same total weight. If it is an
    (n, classes) indicator matrix, the positive and the negative samples of each SVM have the same
    total weight, and the samples that are UNKNOWN for its class are excluded.
    """
    n_jobs = n_jobs if len(targets) >= _MIN_SAMPLES_FOR_THREADS else 1
    solver = SmoSolver(gram)

    def fit_label(indicators: Array) -> tuple[Array, Array]:
        is_present = indicators == PRESENT
        label_weights = compute_indicator_weights(indicators)
        return _fit_binary_svms(solver, gram, is_present, label_weights, penalties, max_iterations)

    if targets.ndim == 2:
        return map_in_threads(fit_label, list(targets.T), n_jobs)
    sample_weights = compute_balanced_weights(targets)

    def fit_class(class_index: int) -> tuple[Array, Array]:
        is_member = targets == class_index
        return _fit_binary_svms(solver, gram, is_member, sample_weights, penalties, max_iterations)

    class_count = targets.max() + 1
    if class_count == 2:
        duals, biases = fit_class(1)
        return iter([(-duals, -biases), (duals, biases)])
    return map_in_threads(fit_class, range(class_count), n_jobs)


def _fit_binary_svms(
    solver: SmoSolver,
    gram: Array,
    is_positive: Array,
    sample_weights: Array,
    penalties: Sequence[float],
    max_iterations: int,
) -> tuple[Array, Array]:
    """Return the (penalties, n) duals and (penalties,) biases for the (n,) labels `is_positive`.

    The penalty of a sample is one of the `penalties` times its entry in `sample_weights`.
    """
    duals = np.zeros((len(penalties), len(gram)))
    biases = np.zeros(len(penalties))
    signs = np.where(is_positive, 1, -1)
    is_included = sample_weights > 0
    if is_positive[is_included].all() or not is_positive.any():
        return duals, biases + (1 if is_positive.any() else -1)
    for index, sample_penalties in enumerate(np.outer(penalties, sample_weights)):
        # If the previous solution lies within the tighter bounds, it is still optimal.
        if index > 0 and (np.abs(duals[index - 1]) < sample_penalties)[is_included].all():
            duals[index] = duals[index - 1]
            biases[index] = biases[index - 1]
            continue
        solution = solver.solve(signs, sample_penalties, max_iterations)
        duals[index] = solution.duals
        biases[index] = solution.bias
        if (
            not solution.has_converged
            and _compute_duality_gap(gram, signs, sample_penalties, solution) > _MAX_DUALITY_GAP
        ):
            # The text is constant, so that the warning appears once and not for every class.
            warnings.warn("an SVM did not converge; set a lower C", stacklevel=1)
    return duals, biases


def _compute_duality_gap(
    gram: Array, signs: Array, sample_penalties: Array, solution: SmoSolution
) -> float:
    """Return 1 - dual / primal objective, which bounds the relative suboptimality of `solution`."""
    scores = np.einsum("ij,j->i", gram, solution.duals)
    regularizer = solution.duals @ scores / 2
    hinge_losses = np.maximum(0, 1 - signs * (scores + solution.bias))
    dual_objective = np.abs(solution.duals).sum() - regularizer
    primal_objective = regularizer + sample_penalties @ hinge_losses
    return float(1 - dual_objective / primal_objective)
