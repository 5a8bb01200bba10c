"""Fisher vectors and VLAD are accurate at any scale that the input's dtype can represent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch import fisher_vector, vlad_vector
from tests import reference_implementations
from tests.reference_implementations import (
    compute_posteriors,
    compute_signed_root,
    compute_squared_distances,
    normalize_l2,
)
from tests.scales import draw_values, parametrize_dtypes, parametrize_scales, scale_values

X = draw_values(0, (40, 6))
# These are also the codewords of VLAD.
MEANS = draw_values(1, (12, 6))
VARIANCES = 5 + draw_values(2, (12, 6))
WEIGHTS = np.full(12, 1 / 12)


@parametrize_scales
def test_vlad_is_accurate_at_any_scale(dtype, exponent):
    nearest = compute_squared_distances(X, MEANS).argmin(axis=1)
    residual_sums = np.eye(len(MEANS))[nearest].T @ (X - MEANS[nearest])
    expected = normalize_l2(normalize_l2(compute_signed_root(residual_sums), axis=1)).ravel()
    samples = scale_values(X, exponent, dtype)
    codewords = scale_values(MEANS, exponent, dtype)
    assert_allclose(vlad_vector(samples, codewords), expected, atol=1e-6)
    if exponent <= 1000:
        actual = vlad_vector(samples, codewords, improved=False).astype(np.float64)
        assert_allclose(np.ldexp(actual, -exponent), residual_sums.ravel(), atol=1e-5)


@parametrize_scales
def test_vlad_with_one_zero_codeword_is_scale_invariant(dtype, exponent):
    actual = vlad_vector(scale_values(X, exponent, dtype), np.zeros((1, 6)))
    assert_allclose(actual, normalize_l2(compute_signed_root(X.sum(axis=0))), atol=1e-6)


@parametrize_scales
def test_vlad_ignores_outlier_codeword(dtype, exponent):
    exponent = np.clip(exponent, -540, 100)
    outlier = np.full((1, 6), np.finfo(dtype).max)
    codewords = np.r_[scale_values(MEANS, exponent, dtype), outlier]
    actual = vlad_vector(scale_values(X, exponent, dtype), codewords)
    assert_allclose(actual[:-6], vlad_vector(X, MEANS), atol=1e-5)


def test_vlad_raises_if_result_overflows_float64():
    with pytest.raises(ValueError, match="exceeds the float64 maximum"):
        vlad_vector([[1e308]] * 2, [[0]], improved=False)


@parametrize_scales
@pytest.mark.parametrize("column_signs", [1, np.array([1, -1, 0, 1, -1, 0])], ids=["all", "mixed"])
def test_fisher_vector_is_invariant_to_column_scales(dtype, exponent, column_signs):
    exponents = np.clip(exponent * column_signs, -530, 125 if dtype == np.float32 else 510)
    samples = scale_values(X, exponents, dtype)
    means = scale_values(MEANS, exponents, dtype)
    variances = np.ldexp(VARIANCES, 2 * exponents)
    expected = reference_implementations.fisher_vector(X, WEIGHTS, MEANS, VARIANCES).ravel()
    unnormalized = fisher_vector(samples, means, variances, WEIGHTS, improved=False)
    assert_allclose(unnormalized, expected, atol=2e-5)
    improved = fisher_vector(samples, means, variances, WEIGHTS)
    assert_allclose(improved, normalize_l2(compute_signed_root(expected)), atol=1e-3)
    assert improved.dtype == dtype


@parametrize_dtypes
@pytest.mark.parametrize("component_scale", [1e-30, 1e-8, 1, 1e30])
@pytest.mark.parametrize("outlier_scale", [1, 1e19, 1e30])
def test_fisher_vector_is_accurate_with_mixed_scales(dtype, component_scale, outlier_scale):
    factors = np.resize([component_scale, 1], (len(X), 1))
    samples = (X * factors).astype(dtype)
    samples[1] *= outlier_scale
    means = (MEANS * factors[: len(MEANS)]).astype(dtype)
    variances = VARIANCES * factors[: len(MEANS)] ** 2
    posteriors = compute_posteriors(samples, WEIGHTS, means, variances)
    posteriors[posteriors < 1e-6 * posteriors.max(axis=1, keepdims=True)] = 0
    expected = reference_implementations.fisher_vector(
        samples, WEIGHTS, means, variances, posteriors
    )
    actual = fisher_vector(samples, means, variances, WEIGHTS, improved=False)
    assert_allclose(actual, expected.ravel(), rtol=1e-4, atol=1e-4)


def test_fisher_vector_raises_if_result_overflows_float64():
    with pytest.raises(ValueError, match="exceeds the float64 maximum"):
        fisher_vector([[1e300]], [[0]], [[1e-300]], [1])
