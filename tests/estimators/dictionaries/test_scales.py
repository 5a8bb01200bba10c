"""The dictionary estimators are accurate at every scale that the input dtype represents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import KSVD, RKSVD, GaussianDictionary, KMeansDictionary, L1Dictionary
from tests.reference_implementations import (
    compute_posteriors,
    compute_squared_distances,
    normalize_l2,
    run_lloyd_step,
)
from tests.scales import draw_values, parametrize_dtypes, parametrize_scales

X = draw_values(0, (60, 5))


def scale_expected(values, exponent):
    """Return `values` · 2^`exponent` in float64, with infinity on overflow."""
    with np.errstate(over="ignore"):
        return np.ldexp(np.asarray(values, np.float64), exponent)


def assert_scaled(actual, expected, exponent):
    """Assert `actual` = `expected` · 2^`exponent`, to the 10 bits that subnormal results keep."""
    assert_allclose(np.ldexp(np.asarray(actual, np.float64), -exponent), expected, atol=2e-3)


@parametrize_scales
def test_kmeans_scales_with_samples(dtype, exponent):
    samples = np.ldexp(X, exponent).astype(dtype)
    expected = KMeansDictionary(4).fit(X)
    actual = KMeansDictionary(4).fit(samples)
    assert_scaled(actual.components_, expected.components_, exponent)
    assert_allclose(actual.inertia_, scale_expected(expected.inertia_, 2 * exponent), rtol=1e-5)
    assert_array_equal(actual.predict(samples), expected.predict(X))
    assert_array_equal(actual.transform(samples).toarray(), expected.transform(X).toarray())


@parametrize_dtypes
def test_kmeans_clusters_samples_despite_huge_outlier(dtype):
    clusters = np.repeat([[0], [100]], 30, axis=0) + X
    samples = np.r_[clusters, np.full((1, 5), np.finfo(dtype).max)].astype(dtype)
    model = KMeansDictionary(3, random_state=1).fit(samples)
    labels = model.predict(samples)
    assert labels[-1] not in labels[:-1]
    codewords = np.delete(model.components_, labels[-1], axis=0)
    assert_allclose(codewords, run_lloyd_step(clusters, codewords), rtol=1e-6)
    expected_inertia = compute_squared_distances(clusters, codewords).min(axis=1).sum()
    assert model.inertia_ == pytest.approx(expected_inertia)


@parametrize_scales
def test_mixture_scales_with_samples(dtype, exponent):
    samples = np.ldexp(X, exponent).astype(dtype)
    expected = GaussianDictionary(3, max_iter=3).fit(X)
    actual = GaussianDictionary(3, max_iter=3).fit(samples)
    assert_scaled(actual.components_, expected.components_, exponent)
    assert_allclose(actual.weights_, expected.weights_, atol=1e-4)
    assert_allclose(actual.variances_, scale_expected(expected.variances_, 2 * exponent), rtol=1e-3)
    assert_allclose(actual.transform(samples).toarray(), expected.transform(X).toarray(), atol=1e-3)


@parametrize_dtypes
def test_mixture_encodes_distant_samples(dtype):
    model = GaussianDictionary(3).fit(X)
    samples = (X * 1e30).astype(dtype)
    expected = compute_posteriors(samples, model.weights_, model.components_, model.variances_)
    assert_allclose(model.transform(samples).toarray(), expected)


@parametrize_scales
@pytest.mark.parametrize(
    "fit_model",
    [
        lambda X, scale: L1Dictionary(4, alpha=scale / 2, max_iter=2).fit(X),
        lambda X, scale: KSVD(4, n_nonzero=2, max_iter=2, dict_init=X[:4]).fit(X),
    ],
    ids=["l1", "ksvd"],
)
def test_sparse_dictionaries_are_scale_invariant(dtype, exponent, fit_model):
    exponent = min(exponent, 1015)
    samples = np.ldexp(X, exponent).astype(dtype)
    expected = fit_model(X.astype(dtype), 1)
    actual = fit_model(samples, 2.0**exponent)
    assert_allclose(actual.components_, expected.components_, atol=1e-3)
    assert_allclose(actual.error_, scale_expected(expected.error_, 2 * exponent), rtol=1e-3)
    assert_scaled(actual.transform(samples).toarray(), expected.transform(X).toarray(), exponent)


@parametrize_scales
def test_rksvd_recovers_planted_atoms(dtype, exponent):
    labels = np.arange(len(X)) % 3
    planted_atoms = np.array([[1, 1, 0], [0, 1, -1], [-1, 0, 0]])
    unscaled_samples = np.abs(X[:, :1]) * planted_atoms[labels]
    samples = np.ldexp(unscaled_samples, min(exponent, 1015)).astype(dtype)
    model = RKSVD(3, n_nonzero=1, max_iter=2).fit(samples[:50], labels[:50], samples[50:])
    assert_allclose(model.components_, normalize_l2(planted_atoms, axis=1), atol=1e-4)
    reconstruction = model.inverse_transform(model.transform(samples))
    assert_scaled(reconstruction, unscaled_samples, min(exponent, 1015))
