import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch.kernels.distances import Gallery
from tests import reference_implementations
from tests.kernels.sparse_rows import draw_sparse_rows

pytestmark = pytest.mark.compiled

REFERENCE_DISTANCES = {
    "chi2": reference_implementations.chi2_distance,
    "euclidean": reference_implementations.compute_squared_distances,
}


@given(
    m=st.integers(1, 200),
    d=st.integers(1, 1100),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_gallery_stores_vectors_losslessly(m, d, density, seed):
    Y = draw_sparse_rows(np.random.default_rng(seed), (m, d), density, -200).astype(np.float32)
    rows = Gallery.from_vectors("euclidean", Y).rows
    assert rows.is_consistent()
    assert_array_equal(rows.to_dense().values, Y)
    assert_array_equal(rows.select_rows(slice(64, None)).to_dense().values, Y[64:])


@given(
    metric=st.sampled_from(list(REFERENCE_DISTANCES)),
    n=st.integers(1, 140),
    m=st.integers(1, 200),
    d=st.integers(1, 1100),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_distances_match_reference_and_are_independent_of_batch(metric, n, m, d, density, seed):
    rng = np.random.default_rng(seed)
    min_value = 0 if metric == "chi2" else -200
    X = np.float32(draw_sparse_rows(rng, (n, d), density, min_value) / 200)
    Y = np.float32(draw_sparse_rows(rng, (m, d), density, min_value) / 200)
    gallery = Gallery.from_vectors(metric, Y)
    distances = gallery.compute_distances(X, 1)
    assert_allclose(distances, REFERENCE_DISTANCES[metric](X, Y), atol=2e-6 * d)
    assert_array_equal(distances[-1:], gallery.compute_distances(X[-1:], 1))


def test_pairwise_distances_over_several_batches_are_symmetric_and_match_reference():
    Y = draw_sparse_rows(np.random.default_rng(0), (1100, 30), 0.5).astype(np.float32)
    distances = Gallery.from_vectors("chi2", Y).compute_pairwise_distances(2)
    assert_array_equal(distances, distances.T)
    assert_allclose(distances, reference_implementations.chi2_distance(Y, Y), rtol=1e-4)


def test_gallery_size_is_nonzeros_plus_two_bits_per_entry():
    Y = draw_sparse_rows(np.random.default_rng(0), (64, 21_504), 0.2).astype(np.float32)
    # `bits` and `starts` each take one bit for each entry.
    assert len(pickle.dumps(Gallery.from_vectors("chi2", Y))) < (0.21 + 2 / 32) * Y.nbytes
