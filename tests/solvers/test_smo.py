import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from pyramatch.solvers.smo import SmoSolver

pytestmark = pytest.mark.compiled


def make_problem(rng, n, d):
    """Return (n, d) samples of two overlapping classes, and their (n,) signs."""
    signs = np.r_[1, -1, rng.choice([1, -1], n - 2)]
    return rng.normal(size=(n, d)) + 0.5 * signs[:, None], signs


@given(
    n=st.integers(2, 100),
    d=st.integers(1, 20),
    C=st.sampled_from([0.01, 1, 30]),
    seed=st.integers(0, 99),
)
def test_solution_satisfies_kkt_conditions(n, d, C, seed):
    rng = np.random.default_rng(seed)
    X, signs = make_problem(rng, n, d)
    # Duplicates make the Gram matrix singular.
    X = X[rng.integers(0, n, n)]
    gram = X @ X.T / d
    # A penalty of 0 excludes a sample.
    penalties = C * np.r_[1, 2, rng.integers(0, 3, n - 2)].astype(float)
    solution = SmoSolver(gram).solve(signs, penalties, max_iterations=10**6)
    assert solution.has_converged
    assert solution.duals.sum() == pytest.approx(0, abs=1e-9)
    alphas = signs * solution.duals
    assert (alphas >= 0).all()
    assert (alphas <= penalties).all()
    margins = signs * (gram @ solution.duals + solution.bias)
    assert (margins[alphas < penalties] > 1 - 2e-3).all()
    assert (margins[alphas > 0] < 1 + 2e-3).all()


@pytest.mark.parametrize("C", [0.001, 10])
def test_scores_match_libsvm(C):
    rng = np.random.default_rng(0)
    X, signs = make_problem(rng, 150, 5)
    gram = rbf_kernel(X)
    sample_weights = rng.uniform(0.5, 2, len(X))
    solution = SmoSolver(gram).solve(signs, C * sample_weights, max_iterations=10**6)
    libsvm = SVC(kernel="precomputed", C=C).fit(gram, signs, sample_weight=sample_weights)
    assert_allclose(
        gram @ solution.duals + solution.bias, libsvm.decision_function(gram), atol=3e-3
    )


def test_iteration_limit_is_reported_as_not_converged():
    X, signs = make_problem(np.random.default_rng(0), 50, 5)
    solution = SmoSolver(rbf_kernel(X)).solve(signs, np.ones(50), max_iterations=3)
    assert not solution.has_converged
