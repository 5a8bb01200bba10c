import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyramatch._runtime.arrays import as_readonly_contiguous
from pyramatch.coding.neighbors.lower_bound import (
    allocate_embedded_samples,
    embed_samples,
    fit_embedding,
)
from tests.reference_implementations import compute_squared_distances
from tests.synthetic_points import draw_low_rank_samples

pytestmark = pytest.mark.compiled


@given(rank=st.integers(2, 40), noise=st.sampled_from([0, 0.02]), seed=st.integers(0, 99))
def test_embedded_distances_are_tight_lower_bounds(rank, noise, seed):
    X, atoms = draw_low_rank_samples(np.random.default_rng(seed), 20, 900, 129, rank, noise)
    embedding = fit_embedding(atoms, np.inf, k=1)
    points = np.vstack([X, atoms[:40]])
    embedded = allocate_embedded_samples(embedding, len(points))
    embed_samples(as_readonly_contiguous(points), embedding, embedded)

    squared_norms = embedded.squared_norms
    assert_allclose(squared_norms, ((points - embedding.mean) ** 2).sum(axis=1), rtol=1e-5)
    error_bounds = 2 * embedding.gamma * (squared_norms[:, None] + squared_norms)
    true_distances = compute_squared_distances(points, points)
    embedded_distances = compute_squared_distances(embedded.points, embedded.points)
    assert (embedded_distances <= true_distances + error_bounds).all()
    atom_pairs = np.s_[len(X) :, len(X) :]
    assert embedded_distances[atom_pairs].sum() > 0.9 * true_distances[atom_pairs].sum()
