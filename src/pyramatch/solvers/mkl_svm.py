"""Multiple kernel learning with SVMs: equation 7 of the HSMK paper.

It minimizes, over the weights θ ≥ 0 that sum to 1, the optimal objective of the SVM

    J(θ) = Σ_i |β_i| - ½ βᵀ(Σ_r θ_r K_r)β,

where β are the dual coefficients. J is convex, with the gradient -½ βᵀK_rβ. The one-vs-rest SVMs
share one θ, so their objectives add.

J favors a kernel merely for having a higher variance, mean K(x, x) - mean K(x, y), as noise does.
So the kernels are first scaled to the same variance.
"""

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch.datasets.targets import get_stratification_labels
from pyramatch.solvers.one_vs_rest import (
    compute_kernel_variance,
    compute_mean_diagonal,
    fit_one_vs_rest,
)

# The default C times the mean class size. It is low, because a hard margin would use noise
# kernels to fit the outliers.
_PENALTY_PER_CLASS = 3.0
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 30
# Relative to the largest kernel value. A lower variance is rounding error, which must not be
# amplified.
_MIN_RELATIVE_VARIANCE = 1e-6


def compute_variance_scales(grams: Array) -> Array:
    """Return 1 / variance for each of the (kernels, n, n) `grams`, or 0 for a constant kernel."""
    variances = np.array([compute_kernel_variance(gram) for gram in grams])
    has_variance = variances > _MIN_RELATIVE_VARIANCE * grams.max()
    scales: Array = np.divide(1, variances, out=np.zeros(len(grams)), where=has_variance)
    return scales


def fit_mkl_weights(grams: Array, targets: Array, C: float | None, n_jobs: int | None) -> Array:
    """Return the (kernels,) weights θ for the (kernels, n, n) `grams` and the `Labels.targets`.

    `C` is relative to the mean diagonal. None selects a value low enough to suppress noise kernels.
    """
    kernel_count = len(grams)
    mean_variance = np.mean([compute_kernel_variance(gram) for gram in grams])
    scales = mean_variance * compute_variance_scales(grams)
    has_variance = scales > 0
    if not has_variance.any():
        return np.full(kernel_count, 1 / kernel_count)
    if C is None:
        mean_class_size = np.bincount(get_stratification_labels(targets)).mean()
        penalty = _PENALTY_PER_CLASS / (mean_class_size * mean_variance)
    else:
        penalty = C / np.mean([compute_mean_diagonal(gram) for gram in grams])

    def compute_objective_and_gradient(theta: Array, normalizer: float) -> tuple[float, Array]:
        combined_gram = np.einsum("r,rij->ij", theta * scales, grams)
        svms = fit_one_vs_rest(combined_gram, targets, [penalty], n_jobs)
        duals = np.concatenate([class_duals for class_duals, _ in svms])
        with limit_blas_threads():
            quadratic_terms = scales * [np.vdot(duals @ gram, duals) / 2 for gram in grams]
        objective = np.abs(duals).sum() - theta @ quadratic_terms
        return objective / normalizer, -quadratic_terms / normalizer

    initial_theta = has_variance / has_variance.sum()
    # At a low penalty, most of J does not depend on θ, and the optimizer would stop immediately.
    # So J is normalized by its initial gradient.
    _, initial_gradient = compute_objective_and_gradient(initial_theta, 1)
    theta = minimize(
        compute_objective_and_gradient,
        initial_theta,
        args=(np.abs(initial_gradient).max() or 1.0,),
        jac=True,
        method="SLSQP",
        bounds=[(0, upper_bound) for upper_bound in has_variance.astype(float)],
        constraints=LinearConstraint(np.ones(kernel_count), 1, 1),
        options={"ftol": _TOLERANCE, "maxiter": _MAX_ITERATIONS},
    ).x.round(6)
    weights: Array = np.abs(theta) * scales
    return weights / float(weights.sum())
