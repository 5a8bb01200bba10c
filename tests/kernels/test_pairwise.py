import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import chi2_distance, intersection_kernel
from tests import reference_implementations
from tests.kernels.sparse_rows import draw_sparse_rows

pytestmark = pytest.mark.compiled


@given(
    n=st.integers(0, 140),
    m=st.one_of(st.none(), st.integers(0, 140)),
    d=st.integers(1, 1100),
    dtype=st.sampled_from([np.uint8, np.int64, np.float32, np.float64]),
    density=st.sampled_from([0.02, 0.3, 1]),
    min_value=st.sampled_from([0, -50]),
    seed=st.integers(0, 99),
)
def test_intersection_kernel_matches_reference(n, m, d, dtype, density, min_value, seed):
    rng = np.random.default_rng(seed)
    min_value = 0 if dtype is np.uint8 else min_value
    X = draw_sparse_rows(rng, (n, d), density, min_value).astype(dtype)
    Y = None if m is None else draw_sparse_rows(rng, (m, d), density, min_value).astype(dtype)
    expected = reference_implementations.compute_additive_kernel(
        "intersection", X, X if Y is None else Y
    )
    tolerance = 1e-5 if dtype is np.float32 else 1e-13
    assert_allclose(intersection_kernel(X, Y), expected, rtol=tolerance, atol=1e3 * tolerance)


def test_intersection_kernel_is_exact_for_large_counts():
    X = np.array([[2**40 + 1, 3], [2**40, 70_000]])
    assert intersection_kernel(X)[0].tolist() == [2**40 + 4, 2**40 + 3]


def test_multi_tile_intersection_kernel_is_symmetric_and_independent_of_thread_count():
    X = np.random.default_rng(0).random((2200, 12), np.float32)
    gram = intersection_kernel(X, n_jobs=2)
    assert_array_equal(gram, gram.T)
    assert_array_equal(gram, intersection_kernel(X, X.copy(), n_jobs=1))
    expected = reference_implementations.compute_additive_kernel("intersection", X[::97], X)
    assert_allclose(gram[::97], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        ([[1.0, np.nan]], None, "X has NaN"),
        ([[1.0]], [[np.inf]], "Y has NaN or infinity"),
        ([[1.0]], [[1.0, 2.0]], "X has 1 and Y has 2"),
        ([1.0], None, "2-D"),
    ],
)
def test_intersection_kernel_rejects_invalid_arguments(X, Y, message):
    with pytest.raises(ValueError, match=message):
        intersection_kernel(X, Y)


@given(
    n=st.integers(0, 140),
    m=st.one_of(st.none(), st.integers(0, 140)),
    d=st.integers(1, 1100),
    dtype=st.sampled_from([np.uint8, np.int64, np.float32, np.float64]),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_chi2_distance_matches_reference(n, m, d, dtype, density, seed):
    rng = np.random.default_rng(seed)
    X = draw_sparse_rows(rng, (n, d), density).astype(dtype)
    Y = None if m is None else draw_sparse_rows(rng, (m, d), density).astype(dtype)
    expected = reference_implementations.chi2_distance(X, X if Y is None else Y)
    tolerance = 1e-12 if dtype in (np.int64, np.float64) else 1e-4
    assert_allclose(chi2_distance(X, Y), expected, rtol=tolerance)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_chi2_distance_is_accurate_for_nearly_equal_rows_and_zero_for_equal_rows(scale):
    X = (scale * (1000 + np.random.default_rng(0).random((40, 700)))).astype(np.float32)
    expected = reference_implementations.chi2_distance(X, X)
    assert_allclose(chi2_distance(X, X.copy()), expected, rtol=1e-5, atol=0)


def test_chi2_distance_is_accurate_for_mixed_magnitudes():
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** rng.integers(-20, 1, (60, 1)) * 10.0 ** -rng.exponential(5, (60, 900))
    X = (magnitudes * (rng.random((60, 900)) < 0.5)).astype(np.float32)
    expected = reference_implementations.chi2_distance(X, X)
    assert_allclose(chi2_distance(X), expected, rtol=1e-4, atol=0)


def test_chi2_distance_is_symmetric_and_independent_of_thread_count():
    X = draw_sparse_rows(np.random.default_rng(0), (2200, 12), 0.6).astype(np.float32)
    distances = chi2_distance(X, n_jobs=2)
    assert_array_equal(distances, distances.T)
    assert_array_equal(distances, chi2_distance(X, n_jobs=1))


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        ([[1, -1]], None, "X has the negative value -1;"),
        ([[1]], [[-0.5]], r"Y has the negative value -0\.5;"),
        ([[np.nan]], None, "NaN"),
    ],
)
def test_chi2_distance_rejects_invalid_arguments(X, Y, message):
    with pytest.raises(ValueError, match=message):
        chi2_distance(X, Y)
