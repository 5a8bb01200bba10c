import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import KMeansDictionary, dense_sift, nearest_atoms
from pyramatch.coding.neighbors.index import AtomIndex
from tests.reference_implementations import compute_squared_distances
from tests.synthetic_points import DISTRIBUTIONS, draw_low_rank_samples

pytestmark = pytest.mark.compiled


def assert_exact_neighbors(nearest, X, atoms):
    """Assert that each row of `nearest` has distinct atoms at the smallest distances, in order."""
    squared_distances = compute_squared_distances(X, atoms)
    actual = np.take_along_axis(squared_distances, nearest, axis=1)
    expected = np.sort(squared_distances, axis=1)[:, : nearest.shape[1]]
    assert_allclose(actual, expected, rtol=2e-6)
    assert all(len(set(row)) == len(row) for row in nearest.tolist())


@given(
    n=st.integers(0, 40),
    n_atoms=st.integers(1, 300),
    d=st.integers(1, 150),
    k=st.sampled_from([1, 1, 2, 5, 32, 64, 65, 300]),
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    seed=st.integers(0, 99),
)
def test_matches_brute_force_search(n, n_atoms, d, k, distribution, seed):
    points = DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n + n_atoms, d))
    X, atoms = np.split(points.astype(np.float32), [n])
    k = min(k, n_atoms)
    nearest = nearest_atoms(X, atoms, k=k)
    assert nearest.shape == (n, k)
    assert_exact_neighbors(nearest, X, atoms)


@given(
    d=st.integers(100, 200),
    rank=st.integers(2, 40),
    noise=st.sampled_from([0, 1e-3, 0.02]),
    k=st.sampled_from([1, 3]),
    seed=st.integers(0, 99),
)
def test_search_is_exact_with_dimension_reduction(d, rank, noise, k, seed):
    X, atoms = draw_low_rank_samples(np.random.default_rng(seed), 50, 900, d, rank, noise)
    index = AtomIndex(atoms, k)
    # The dimension is not reduced if the atoms' spacing is below `noise`. Hypothesis fails the test
    # if this rejects too many examples.
    assume(index._data.embedding.width < d)
    nearest, squared_distances = index.search(X)
    assert_exact_neighbors(nearest, X, atoms)
    expected = np.take_along_axis(compute_squared_distances(X, atoms), nearest, axis=1)
    assert_allclose(squared_distances, expected, rtol=2e-6)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("n_atoms", [20, 2000])
@pytest.mark.parametrize("outlier", [1, 10, 100, 1000])
def test_search_is_exact_with_worst_case_quantization_errors(d, n_atoms, outlier):
    # In few dimensions the errors are often collinear, and `outlier` makes the grid step larger
    # than the atoms' spacing.
    rng = np.random.default_rng(0)
    atoms = rng.random((n_atoms, d), np.float32)
    atoms[0] = outlier
    X = rng.random((1500, d), np.float32)
    assert_exact_neighbors(nearest_atoms(X, atoms), X, atoms)


@pytest.mark.parametrize("k", [1, 5])
def test_search_is_exact_on_sift_descriptors(photograph, k):
    X = dense_sift(photograph, step=2)[0]
    atoms = KMeansDictionary(800, max_iter=3).fit(dense_sift(photograph.T)[0]).components_
    nearest, _ = AtomIndex(atoms, k).search(X, n_jobs=2)
    assert_exact_neighbors(nearest, X, atoms)


@pytest.mark.parametrize(("n_atoms", "d"), [(9000, 8), (40, 20_000)])
def test_search_is_exact_with_many_atoms_or_dimensions(n_atoms, d):
    rng = np.random.default_rng(0)
    atoms = rng.random((n_atoms, d), np.float32)
    X = rng.random((20, d), np.float32)
    assert_exact_neighbors(nearest_atoms(X, atoms, k=3), X, atoms)


def test_ties_are_broken_by_lower_index():
    atoms = np.tile([[1.0, 0.0], [0.0, 1.0]], (100, 1))
    assert nearest_atoms([[0, 1]], atoms, k=3).tolist() == [[1, 3, 5]]


def test_accepts_read_only_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).random((50, 7), np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(nearest_atoms(X, X[::-1])[:, 0], np.arange(50)[::-1])


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("k", [1, 100])
def test_rejects_non_finite_or_huge_value_in_samples_or_atoms(invalid_value, k):
    X, atoms = draw_low_rank_samples(np.random.default_rng(0), 500, 900, 128, 10, 0.01)
    index = AtomIndex(atoms, k)
    X[333, 127] = invalid_value
    with pytest.raises(ValueError, match="NaN, infinity or values too large"):
        index.search(X)
    with pytest.raises(ValueError, match="NaN, infinity or values too large"):
        AtomIndex(X)
    if not np.isfinite(invalid_value):
        with pytest.raises(ValueError, match="X has NaN or infinity"):
            nearest_atoms(X, atoms, k=k)


@pytest.mark.parametrize(
    ("X", "atoms", "k", "message"),
    [
        (np.ones((2, 3)), np.ones((2, 4)), 1, "X has 3 and atoms has 4"),
        (np.ones(3), np.ones((2, 3)), 1, "X must be a dense 2-D"),
        (np.ones((2, 3)), np.ones((2, 3)), 3, "only 2 atoms"),
        (np.ones((2, 3)), np.ones((0, 3)), 1, r"atoms has shape \(0, 3\); expected at least 1"),
        (np.ones((2, 3)), np.ones((2, 3)), 0, "k must be"),
        (np.ones((2, 3), complex), np.ones((2, 3)), 1, "real numbers"),
    ],
)
def test_error_names_invalid_argument(X, atoms, k, message):
    with pytest.raises(ValueError, match=message):
        nearest_atoms(X, atoms, k=k)
