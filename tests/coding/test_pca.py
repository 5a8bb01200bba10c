import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyramatch.coding.pca import Projection, fit_projection
from tests.reference_implementations import normalize_l2

pytestmark = pytest.mark.compiled


@given(
    n=st.integers(0, 100),
    d=st.integers(1, 70),
    component_count=st.integers(1, 70),
    extra_count=st.sampled_from([0, 2]),
    unit_length=st.booleans(),
)
def test_projection_matches_matrix_product(n, d, component_count, extra_count, unit_length):
    rng = np.random.default_rng([n, d])
    X = np.float32(rng.normal(size=(n, d)))
    mean = np.float32(rng.normal(size=d))
    axes = np.float32(rng.normal(size=(component_count, d)))
    extra_columns = np.float32(rng.normal(size=(n, extra_count)))
    points = (X - mean) @ axes.T.astype(float)
    expected = np.hstack([normalize_l2(points, axis=1) if unit_length else points, extra_columns])
    projection = Projection(mean, axes, unit_length=unit_length)
    assert_allclose(projection(X, extra_columns), expected, atol=1e-4)


@pytest.mark.parametrize("power", [0, 0.25, 0.5])
def test_principal_components_are_uncorrelated_and_whitened_by_power(power):
    rng = np.random.default_rng(0)
    independent_samples = rng.normal(size=(50_000, 4)) * [1, 9, 3, 5]
    rotation = np.linalg.qr(rng.random((4, 4))).Q
    X = np.float32(independent_samples @ rotation + 7)
    mean, axes, _ = fit_projection(X, 3, power, None)
    variances = np.array([9.0, 5, 3]) ** (2 - 4 * power)
    assert_allclose(np.cov(axes @ (X - mean).T), np.diag(variances / variances.sum()), atol=0.01)


@pytest.mark.parametrize("scale", [0, 1])
def test_mirroring_changes_only_signs_even_with_equal_variances(scale):
    mirror = np.array([1, 0, 2, 4, 3])
    X = np.float32(np.r_[np.eye(5), -np.eye(5)] * scale + 3)
    mean, axes, signs = fit_projection(X, 5, 0.25, mirror)
    sample = np.random.default_rng(0).random(5)
    assert sorted(signs) == [-1, -1, 1, 1, 1]
    assert_allclose(axes @ (sample[mirror] - mean), signs * (axes @ (sample - mean)), atol=1e-6)
