import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from pyramatch import KSVD, omp
from pyramatch.dictionaries.ksvd_update import run_sweep
from tests.reference_implementations import run_ksvd_sweep
from tests.synthetic_points import draw_unit_rows


@pytest.mark.compiled
@given(
    n=st.integers(1, 80),
    atom_count=st.integers(2, 12),
    d=st.integers(2, 40),
    exact=st.booleans(),
    seed=st.integers(0, 99),
)
def test_sweep_matches_reference_implementation(n, atom_count, d, exact, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    atoms = draw_unit_rows(rng, atom_count, d)
    codes = omp(X, atoms, n_nonzero=2).tocsc()
    expected_codes, expected_atoms = run_ksvd_sweep(X, codes.toarray(), atoms, exact)
    residuals = X - codes @ atoms
    run_sweep(atoms, codes, residuals, exact=exact)
    assert_allclose(atoms, expected_atoms, atol=1e-5)
    assert_allclose(codes.toarray(), expected_codes, atol=1e-4)
    assert_allclose(residuals, X - codes @ atoms, atol=1e-10)


@pytest.mark.compiled
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_error_never_increases_within_sweep(sift_samples, exact, dtype):
    descriptors, codewords = sift_samples
    X = descriptors[::4].astype(dtype)
    atoms = codewords[:60].astype(dtype)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = omp(X, atoms, n_nonzero=5).toarray()
    residuals = X - codes @ atoms
    errors = []
    for j in range(len(atoms)):
        errors.append(((X - codes @ atoms.astype(np.float64)) ** 2).sum())
        column = sparse.csc_array(codes[:, [j]])
        run_sweep(atoms[j : j + 1], column, residuals, exact=exact)
        codes[:, [j]] = column.toarray()
    assert np.diff(errors).max() < 1e-7 * errors[0]
    assert errors[-1] < 0.9 * errors[0]


def test_exact_update_escapes_non_principal_eigenvector():
    model = KSVD(1, max_iter=1, dict_init=[[1, 0]]).fit([[1.0, 3], [1, -3]])
    assert_allclose(np.abs(model.components_), [[0, 1]], atol=1e-6)


def test_atoms_take_sign_of_their_samples(sift_samples):
    descriptors, codewords = sift_samples
    model = KSVD(20, n_nonzero=1, dict_init=-codewords[:20]).fit(descriptors)
    assert (model.components_.sum(axis=1) > 0).all()
