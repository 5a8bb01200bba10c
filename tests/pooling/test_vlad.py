import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import vlfeat
from pyramatch import nearest_atoms, vlad_vector
from tests.reference_implementations import compute_signed_root, normalize_l2

pytestmark = pytest.mark.compiled


@given(n=st.integers(0, 120), k=st.integers(1, 70), d=st.integers(1, 40), seed=st.integers(0, 99))
def test_vlad_vector_sums_residuals_from_nearest_codeword(n, k, d, seed):
    rng = np.random.default_rng(seed)
    X = np.float32(rng.normal(size=(n, d)))
    codewords = np.float32(rng.normal(size=(k, d)))
    nearest = nearest_atoms(X, codewords).ravel()
    sums = np.array([(X[nearest == j] - codewords[j]).sum(axis=0) for j in range(k)], float)
    assert_allclose(vlad_vector(X, codewords, improved=False), sums.ravel(), atol=1e-4)
    expected_improved = normalize_l2(normalize_l2(compute_signed_root(sums), axis=1))
    assert_allclose(vlad_vector(X, codewords), expected_improved.ravel(), atol=1e-3)


@pytest.mark.skipif(vlfeat.LIBRARY is None, reason="libvlfeat1 is not installed")
@pytest.mark.parametrize("improved", [False, True])
def test_vlad_vector_matches_vlfeat(sift_samples, improved):
    X, codewords = sift_samples
    actual = vlad_vector(X, codewords, improved=improved)
    expected = vlfeat.vlad_vector(X, codewords, nearest_atoms(X, codewords).ravel(), improved)
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


def test_result_is_independent_of_thread_count():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    codewords = np.float32(rng.normal(size=(5, 3)))
    assert_array_equal(vlad_vector(X, codewords, n_jobs=2), vlad_vector(X, codewords, n_jobs=1))
