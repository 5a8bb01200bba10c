"""VLAD: for each codeword, the sum of the residuals of the samples that are nearest to it."""

import contextlib

import numpy as np
from numpy.typing import ArrayLike

from pyramatch._runtime.arrays import Array, as_readonly_contiguous, select_working_dtype
from pyramatch._runtime.scaling import (
    MAX_SUMMAND_EXPONENT,
    ScaleError,
    compute_exponent,
    compute_row_exponents,
    rescale,
    restore_scale,
)
from pyramatch.coding.base import make_fixed_length_codes, validate_samples_and_atoms
from pyramatch.coding.neighbors.extreme_distances import has_extreme_atoms
from pyramatch.coding.neighbors.index import search_at_any_scale
from pyramatch.coding.vq import VqCoder
from pyramatch.pooling.statistics import (
    MomentCoefficients,
    Moments,
    allocate_moments,
    compute_residual_vectors,
    sum_moments,
)

_MIN_CODEWORD_MAGNITUDE = 1e-9


def vlad_vector(
    X: ArrayLike, atoms: ArrayLike, *, improved: bool = True, n_jobs: int | None = -1
) -> Array:
    """Return the VLAD vector of the samples `X`, equal to that of VLFeat's `vl_vlad_encode`.

    The subvector of codeword a_k is Σ (x - a_k), over the samples x whose nearest codeword is a_k.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples. If n is 0, the result is all zeros.
    atoms : array-like of shape (k, d)
        The codewords, such as k-means centers.
    improved : bool, default=True
        Whether to take signed square roots, scale each subvector to unit L2 norm, and then scale
        the concatenation to unit L2 norm.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Returns
    -------
    ndarray of shape (k * d,)
        The subvectors, in the order of `atoms`. The dtype is float32, or float64 for a result
        outside the range of float32.

    Raises
    ------
    ValueError
        If the shapes are inconsistent, a value is not finite, or the result overflows float64.

    Examples
    --------
    >>> vlad_vector([[1], [2], [9]], [[0], [10]], improved=False).tolist()
    [3.0, -1.0]
    """
    samples, codewords = validate_samples_and_atoms(X, atoms)
    if not (has_extreme_atoms(codewords) or _can_residuals_underflow(samples, codewords)):
        with contextlib.suppress(ScaleError), np.errstate(over="ignore"):
            float32_codewords = as_readonly_contiguous(codewords, np.float32)
            coder = VqCoder(float32_codewords, samples, check_scale=True)
            moments = sum_moments(samples, coder, order=1, n_jobs=n_jobs)
            return _flatten_residuals(moments, coder.atoms, improved).astype(np.float32)
    return _compute_wide_range_vlad(samples, codewords, improved, n_jobs)


def compute_vlad_coefficients(codewords: Array) -> MomentCoefficients:
    """Return the coefficients that leave the sums of the residuals from `codewords` unchanged."""
    return MomentCoefficients(
        sum_factors=np.ones((1, *codewords.shape), codewords.dtype),
        mass_factors=np.zeros((1, len(codewords))),
    )


def _compute_wide_range_vlad(
    samples: Array, codewords: Array, improved: bool, n_jobs: int | None
) -> Array:
    """Return `vlad_vector` computed in float64, for magnitudes that float32 cannot represent."""
    nearest = search_at_any_scale(samples, codewords, 1, n_jobs)
    exponent = max(compute_exponent(samples, "X"), compute_exponent(codewords, "atoms"))
    exponent -= MAX_SUMMAND_EXPONENT
    samples = as_readonly_contiguous(rescale(samples, -exponent))
    codewords = as_readonly_contiguous(rescale(codewords, -exponent))
    moments = allocate_moments(1, codewords, order=1)
    codes = make_fixed_length_codes(np.ones(nearest.shape), nearest)
    moments.add_samples(samples, codewords, codes, np.zeros(len(samples), np.intp))
    vector = _flatten_residuals(moments, codewords, improved)
    return vector.astype(np.float32) if improved else restore_scale(vector, exponent, np.float32)


def _can_residuals_underflow(samples: Array, codewords: Array) -> bool:
    """Return whether float32 could lose the residuals of tiny `samples` from a codeword near 0."""
    return bool(
        select_working_dtype(samples) == np.float64
        and np.abs(codewords).max(axis=1).min() < _MIN_CODEWORD_MAGNITUDE
        and compute_row_exponents(samples, "X").any()
    )


def _flatten_residuals(moments: Moments, codewords: Array, improved: bool) -> Array:
    """Return the (kd,) float64 vector of the residuals in `moments`, normalized if `improved`."""
    coefficients = compute_vlad_coefficients(codewords)
    vector = compute_residual_vectors(
        moments, coefficients, signed_sqrt=improved, intra_normalization=1 if improved else 0
    ).ravel()
    if improved:
        vector /= np.sqrt(np.square(vector).sum()) or 1
    return vector
