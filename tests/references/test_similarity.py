import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import gammaln, log_ndtr, logsumexp

from pyramatch.references.similarity import compute_log_similarity


@given(half_dof=st.integers(1, 400), scale=st.sampled_from([1, 100, 5000, 1e5]))
def test_even_dof_gives_the_poisson_sum_even_where_it_underflows(half_dof, scale):
    distances = scale * np.random.default_rng(half_dof).random(50)
    k = np.arange(half_dof)[:, None]
    expected = logsumexp(k * np.log(distances / 2) - gammaln(k + 1), axis=0) - distances / 2
    assert_allclose(compute_log_similarity(distances, 2 * half_dof), expected, rtol=0, atol=2e-6)


def test_one_dof_gives_the_normal_tail():
    distances = np.r_[0, np.geomspace(1e-9, 1e8, 99)]
    expected = np.log(2) + log_ndtr(-np.sqrt(distances))
    assert_allclose(compute_log_similarity(distances, 1), expected, rtol=0, atol=2e-6)


def test_distance_beyond_the_table_is_computed_directly():
    assert_allclose(compute_log_similarity(np.array([4.0, 1e16]), 2), [-2, -5e15], rtol=1e-6)


def test_similarity_does_not_depend_on_the_other_distances():
    expected = compute_log_similarity(np.array([70.3]), 60)[0]
    assert compute_log_similarity(np.array([70.3, 9e4]), 60)[0] == expected
