import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

from pyramatch import KMeansDictionary, dense_sift
from tests.reference_implementations import compute_squared_distances, run_lloyd_step


@pytest.mark.compiled
@given(
    d=st.integers(1, 40),
    codeword_count=st.integers(1, 12),
    iteration_count=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_each_iteration_is_a_lloyd_step(d, codeword_count, iteration_count, seed):
    X = np.random.default_rng(seed).normal(size=(300, d)).astype(np.float32)
    before, after = (
        KMeansDictionary(codeword_count, max_iter=max_iter, random_state=seed).fit(X).components_
        for max_iter in (iteration_count, iteration_count + 1)
    )
    assert_allclose(after, run_lloyd_step(X, before), atol=1e-5)


def test_inertia_matches_scikit_learn_on_sift(photograph):
    X = dense_sift(photograph, step=2)[0]
    model = KMeansDictionary(100).fit(X)
    baseline = KMeans(100, init="random", n_init=1, max_iter=20, random_state=0).fit(X)
    expected_inertia = compute_squared_distances(X, model.components_).min(axis=1).sum()
    assert model.inertia_ == pytest.approx(expected_inertia)
    assert model.inertia_ < 1.02 * baseline.inertia_


def test_duplicate_samples_leave_no_cluster_empty():
    X = np.vstack([np.zeros((2000, 4)), np.random.default_rng(0).random((100, 4))])
    assert len(set(KMeansDictionary(30).fit(X).predict(X))) == 30


def test_codeword_of_empty_cluster_is_reinitialized():
    X = np.array([[0.0], [1], [1.1], [1.2], [5.1], [5.2], [5.3], [9], [5.6]])
    for seed in range(60):
        assert len(set(KMeansDictionary(3, random_state=seed).fit(X).predict(X))) == 3
