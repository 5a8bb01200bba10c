import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import sparse_encode

from pyramatch import lasso
from tests.synthetic_points import DEPENDENT_DISTRIBUTIONS

pytestmark = pytest.mark.compiled


def compute_kkt_violation(codes, X, atoms, alpha):
    """Return the largest violation of the KKT conditions, relative to the terms that cancel.

    A correlation must be `alpha` · sign(c) where c ≠ 0, and at most `alpha` in magnitude elsewhere.
    """
    codes = codes.toarray().astype(np.float64)
    X = X.astype(np.float64)
    atoms = atoms.astype(np.float64)
    correlations = (X - codes @ atoms) @ atoms.T
    atom_norms = np.linalg.norm(atoms, axis=1)
    term_magnitudes = np.linalg.norm(X, axis=1) + np.abs(codes) @ atom_norms
    violations = np.where(
        codes, abs(correlations - alpha * np.sign(codes)), abs(correlations) - alpha
    )
    return (violations.max(axis=1) / (term_magnitudes * atom_norms.max() + 1e-300)).max(initial=0)


@settings(max_examples=400)
@given(
    n=st.integers(0, 60),
    n_atoms=st.integers(1, 150),
    d=st.integers(1, 70),
    relative_alpha=st.sampled_from([1e-4, 0.01, 0.1, 0.5, 2]),
    distribution=st.sampled_from(list(DEPENDENT_DISTRIBUTIONS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    is_random_walk=st.booleans(),
    seed=st.integers(0, 99),
)
def test_codes_meet_kkt_conditions(
    n, n_atoms, d, relative_alpha, distribution, dtype, is_random_walk, seed
):
    points = DEPENDENT_DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n + n_atoms, d))
    atoms = points[n:].astype(dtype)
    # Consecutive samples of a random walk are similar, which triggers warm starts.
    X = (points[:n].cumsum(axis=0) if is_random_walk else points[:n]).astype(dtype)
    alpha = relative_alpha * float(np.abs(X @ atoms.T).max(initial=0)) or 1.0
    violation = compute_kkt_violation(lasso(X, atoms, alpha=alpha), X, atoms, alpha)
    assert violation < (5e-6 if dtype == np.float32 else 1e-10)


def test_matches_scikit_learn_on_sift_in_any_sample_order(sift_samples):
    descriptors, atoms = sift_samples
    X = descriptors[:150].astype(np.float64)
    atoms = atoms.astype(np.float64)
    expected = sparse_encode(X, atoms, algorithm="lasso_lars", alpha=0.15)
    order = np.random.default_rng(0).permutation(len(X))
    assert_allclose(lasso(X, atoms, alpha=0.15).toarray(), expected, atol=1e-4)
    assert_allclose(lasso(X[order], atoms, alpha=0.15).toarray(), expected[order], atol=1e-4)


def test_codes_stay_optimal_over_many_warm_starts(sift_samples):
    X, atoms = sift_samples
    assert compute_kkt_violation(lasso(X, atoms, alpha=0.15), X, atoms, 0.15) < 5e-6


def test_float32_matches_float64_objective_for_tiny_alpha(sift_samples):
    descriptors, atoms = sift_samples
    X = descriptors[:20]
    atoms = atoms.astype(np.float64)
    alpha = 1e-6

    def compute_objectives(dtype):
        codes = lasso(X.astype(dtype), atoms, alpha=alpha).toarray().astype(np.float64)
        return ((X - codes @ atoms) ** 2).sum(axis=1) / 2 + alpha * np.abs(codes).sum(axis=1)

    assert_allclose(compute_objectives(np.float32), compute_objectives(np.float64), rtol=1e-3)


def test_encodes_zero_samples_and_samples_equal_to_atoms():
    atoms = np.array([[0.6, 0.8], [0.6, 0.8], [0, 0], [1, 0]])
    codes = lasso([[0, 0], [0.6, 0.8], [0, 0], [-1, 0]], atoms, alpha=0.25)
    assert_allclose(codes.toarray(), [[0] * 4, [0.75, 0, 0, 0], [0] * 4, [0, 0, 0, -0.75]])


@pytest.mark.parametrize("alpha", [0, -1, np.nan, np.inf, "1", None])
def test_rejects_invalid_alpha(alpha):
    with pytest.raises(ValueError, match="alpha must be a positive number"):
        lasso(np.eye(2), np.eye(2), alpha=alpha)
