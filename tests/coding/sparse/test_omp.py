import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import orthogonal_mp

from pyramatch import omp
from tests import reference_implementations
from tests.synthetic_points import DEPENDENT_DISTRIBUTIONS

pytestmark = pytest.mark.compiled

SHAPES = {"n": st.integers(0, 60), "n_atoms": st.integers(1, 150), "d": st.integers(2, 70)}


def compute_residual_norms(X, codes, atoms):
    return np.linalg.norm(X - codes @ atoms.astype(np.float64), axis=1)


@given(**SHAPES, n_nonzero=st.integers(1, 40), seed=st.integers(0, 99))
def test_matches_reference_implementation(n, n_atoms, d, n_nonzero, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    atoms = rng.normal(size=(n_atoms, d)) * rng.random((n_atoms, 1))
    n_nonzero = min(n_nonzero, n_atoms, d - 1)
    expected = reference_implementations.omp(X, atoms, n_nonzero)
    assert_allclose(omp(X, atoms, n_nonzero=n_nonzero).toarray(), expected, rtol=1e-6, atol=1e-8)


@settings(max_examples=200)
@given(
    **SHAPES,
    distribution=st.sampled_from(list(DEPENDENT_DISTRIBUTIONS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_residual_does_not_increase_with_n_nonzero(n, n_atoms, d, distribution, dtype, seed):
    points = DEPENDENT_DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n + n_atoms, d))
    X, atoms = np.split(points.astype(dtype), [n])
    one_atom_norms = compute_residual_norms(X, omp(X, atoms, n_nonzero=1), atoms)
    full_rank_norms = compute_residual_norms(X, omp(X, atoms, n_nonzero=min(n_atoms, d)), atoms)
    assert (full_rank_norms <= one_atom_norms + 1e-3 * np.linalg.norm(X, axis=1)).all()


def test_float32_error_matches_scikit_learn_on_sift(sift_samples):
    descriptors, atoms = sift_samples
    X = descriptors[::25]
    atoms = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
    expected_codes = orthogonal_mp(atoms.T.astype(float), X.T.astype(float), n_nonzero_coefs=10).T
    expected_error = ((X - expected_codes @ atoms) ** 2).sum()
    actual_error = ((X - omp(X, atoms, n_nonzero=10) @ atoms) ** 2).sum()
    assert actual_error == pytest.approx(expected_error, rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atom_is_encoded_with_one_value_and_zero_with_none(sift_samples, dtype):
    _, unique_atoms = sift_samples
    atoms = np.vstack([unique_atoms, unique_atoms[:9], np.zeros(128)]).astype(dtype)
    codes = omp(atoms, atoms, n_nonzero=10)
    assert np.diff(codes.indptr).tolist() == [1] * (len(atoms) - 1) + [0]
    assert_allclose(codes @ atoms, atoms, atol=1e-6)


@pytest.mark.parametrize(
    ("n_nonzero", "shape", "message"),
    [
        (0, (3, 3), "n_nonzero must be .* of at least 1, not 0"),
        (1.5, (3, 3), r"n_nonzero must be .*, not 1\.5"),
        (4, (3, 9), "n_nonzero is 4, but 3 atoms.* at most 3"),
        (4, (9, 3), "n_features = 3 allow at most 3"),
    ],
)
def test_rejects_invalid_n_nonzero(n_nonzero, shape, message):
    with pytest.raises(ValueError, match=message):
        omp(np.ones(shape), np.ones(shape), n_nonzero=n_nonzero)
