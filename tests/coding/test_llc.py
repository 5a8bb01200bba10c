import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyramatch import llc, nearest_atoms
from tests import reference_implementations
from tests.synthetic_points import DEPENDENT_DISTRIBUTIONS

pytestmark = pytest.mark.compiled


@given(
    n=st.integers(0, 12),
    n_atoms=st.integers(1, 90),
    d=st.integers(1, 70),
    k=st.sampled_from([1, 2, 5, 16, 17, 40]),
    distribution=st.sampled_from(list(DEPENDENT_DISTRIBUTIONS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_matches_reference_implementation(n, n_atoms, d, k, distribution, dtype, seed):
    points = DEPENDENT_DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n + n_atoms, d))
    X, atoms = np.split(points.astype(dtype), [n])
    k = min(k, n_atoms)
    expected = reference_implementations.llc(X, atoms, nearest_atoms(X, atoms, k=k))
    tolerance = 1e-3 if dtype == np.float32 else 1e-9
    assert_allclose(llc(X, atoms, k=k).toarray(), expected, atol=tolerance)


@pytest.mark.parametrize("k", [5, None])
def test_reconstructs_samples_equal_to_atoms_including_zero(sift_samples, k):
    _, nonzero_atoms = sift_samples
    atoms = np.vstack([nonzero_atoms[:40], np.zeros((7, 128), np.float32)])
    codes = llc(atoms, atoms, k=k)
    assert_allclose(codes.sum(axis=1), 1, atol=1e-6)
    assert_allclose(codes @ atoms, atoms, atol=2e-3)


@pytest.mark.parametrize("k", [5, None])
def test_identical_atoms_get_equal_values(k):
    assert_allclose(llc([[1.0]], np.ones((5, 1)), k=k).toarray(), 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be .* of at least 1, not 0"),
        ({"k": 7}, "only 6 atoms"),
        ({"ridge": 0}, "ridge must be a positive"),
        ({"sigma": 1}, "sigma=1 .* k is 5; pass k=None"),
        ({"k": None, "sigma": -1}, "sigma must be a positive"),
        ({"k": None, "cutoff": 2}, "cutoff must be from 0 to 1"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        llc(np.eye(6), np.eye(6), **options)
