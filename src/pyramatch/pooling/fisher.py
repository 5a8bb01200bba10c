"""Fisher vectors, as VLFeat defines them.

With the posteriors q of a Gaussian mixture and z = (x - μ_k) / σ_k, over n samples:

    u_k = Σ q_k z / (n √w_k),    v_k = Σ q_k (z² - 1) / (n √(2 w_k)).
"""

import contextlib

import numpy as np
from numpy.typing import ArrayLike

from pyramatch._runtime.arrays import (
    Array,
    as_readonly_contiguous,
    safe_divide,
    select_working_dtype,
)
from pyramatch._runtime.scaling import ScaleError, check_finite, rescale, restore_scale
from pyramatch.coding.base import Coder, validate_samples_and_atoms
from pyramatch.coding.gmm import MIN_POSTERIOR_CUTOFF, Mixture, PosteriorCoder
from pyramatch.coding.gmm_wide_range import (
    WideRangePosteriorCoder,
    has_ordinary_scale,
    standardize_mixture,
)
from pyramatch.pooling.statistics import MomentCoefficients, compute_residual_vectors, sum_moments

_WEIGHT_SUM_TOLERANCE = 1e-3


def fisher_vector(
    X: ArrayLike,
    means: ArrayLike,
    variances: ArrayLike,
    weights: ArrayLike,
    *,
    improved: bool = True,
    n_jobs: int | None = -1,
) -> Array:
    """Return the Fisher vector of the samples `X`, equal to that of VLFeat's `vl_fisher_encode`.

    With the posteriors q of a Gaussian mixture with diagonal covariances and z = (x - μ_k) / σ_k,
    component k contributes u_k = Σ q_k z / (n √w_k) and v_k = Σ q_k (z² - 1) / (n √(2 w_k)).

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples. If n is 0, the result is all zeros.
    means : array-like of shape (k, d)
        The means μ of the mixture components.
    variances : array-like of shape (k, d)
        The variances σ² of the components, positive and finite.
    weights : array-like of shape (k,)
        The weights w of the components, non-negative and with a sum of 1.
    improved : bool, default=True
        Whether to take signed square roots and then scale the vector to unit L2 norm.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Returns
    -------
    ndarray of shape (2 * k * d,)
        All u_k, followed by all v_k. The dtype is float32 if `X` is float32 and the result is in
        its range, and otherwise float64.

    Raises
    ------
    ValueError
        If the shapes are inconsistent, a value is invalid, or the result overflows float64.

    Examples
    --------
    >>> fisher_vector([[1.0], [3.0]], [[0.0]], [[4.0]], [1.0], improved=False).round(4).tolist()
    [1.0, 0.1768]
    """
    samples, means = validate_samples_and_atoms(X, means)
    mixture = _validate_mixture(means, variances, weights)
    dtype = select_working_dtype(samples)
    vector = _sum_gradients_at_any_scale(samples, mixture, improved, n_jobs)
    if improved:
        vector /= np.sqrt(np.square(vector).sum()) or 1
        return vector.astype(dtype)
    vector /= len(samples) or 1
    return restore_scale(vector, 0, dtype) if np.abs(vector).max() > 1 else vector.astype(dtype)


def compute_fisher_coefficients(mixture: Mixture) -> MomentCoefficients:
    """Return the coefficients that map the residual moments under `mixture` to n u and n v."""
    weights = mixture.weights
    inverse_roots = safe_divide(1, np.sqrt(weights))
    u_factors = inverse_roots[:, None] / np.sqrt(mixture.variances)
    v_factors = inverse_roots[:, None] / (2**0.5 * mixture.variances)
    return MomentCoefficients(
        sum_factors=np.stack([u_factors, v_factors]).astype(mixture.means.dtype),
        mass_factors=inverse_roots * [[0], [-(0.5**0.5)]],
    )


def _validate_mixture(means: Array, variances: ArrayLike, weights: ArrayLike) -> Mixture:
    """Return the arguments as a `Mixture` with negligible weights set to 0, or raise ValueError."""
    variances = as_readonly_contiguous(variances, np.float64)
    weights = as_readonly_contiguous(weights, np.float64)
    if variances.shape != means.shape or weights.shape != means.shape[:1]:
        raise ValueError(
            f"variances and weights have shapes {variances.shape} and {weights.shape}; "
            f"expected {means.shape} and {means.shape[:1]} to match means"
        )
    if not 0 < variances.min() <= variances.max() < np.inf:
        raise ValueError(
            f"variances range from {variances.min():g} to {variances.max():g}; "
            "expected positive and finite values"
        )
    if not (weights.min() >= 0 and abs(weights.sum() - 1) < _WEIGHT_SUM_TOLERANCE):
        raise ValueError(
            f"weights have sum {weights.sum():g} and minimum {weights.min():g}; "
            "expected non-negative values that sum to 1"
        )
    return Mixture(np.where(weights < MIN_POSTERIOR_CUTOFF, 0, weights), means, variances)


def _sum_gradients_at_any_scale(
    samples: Array, mixture: Mixture, signed_sqrt: bool, n_jobs: int | None
) -> Array:
    """Return the (2kd,) float64 n u and n v, or with `signed_sqrt` their signed square roots."""

    def sum_gradients(samples: Array, mixture: Mixture, coder: Coder) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            moments = sum_moments(samples, coder, order=2, n_jobs=n_jobs)
            coefficients = compute_fisher_coefficients(mixture)
            vector = compute_residual_vectors(
                moments, coefficients, signed_sqrt=signed_sqrt
            ).ravel()
        if not np.isfinite(vector).all():
            raise ScaleError(
                f"the Fisher vector of X exceeds the float64 maximum of {np.finfo(float).max:.3g}"
            )
        return vector

    coder: Coder
    if has_ordinary_scale(mixture):
        working_means = as_readonly_contiguous(mixture.means, select_working_dtype(samples))
        working_mixture = mixture._replace(means=working_means)
        with contextlib.suppress(ScaleError):
            coder = PosteriorCoder(working_mixture, MIN_POSTERIOR_CUTOFF)
            return sum_gradients(samples, working_mixture, coder)
    check_finite(samples, "X")
    check_finite(mixture.means, "means")
    mixture, exponents = standardize_mixture(mixture)
    coder = WideRangePosteriorCoder(mixture, MIN_POSTERIOR_CUTOFF)
    return sum_gradients(rescale(samples, -exponents), mixture, coder)
