import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch._runtime.arrays import as_readonly_contiguous
from pyramatch.coding.gmm import Mixture, PosteriorCoder
from pyramatch.pooling.aggregation import MeanDeviationPyramid, ResidualPyramid
from pyramatch.pooling.fisher import compute_fisher_coefficients
from pyramatch.pooling.pyramid import compute_grid_cells
from tests.reference_implementations import (
    compute_posteriors,
    compute_signed_root,
    fisher_vector,
    normalize_l2,
)

pytestmark = pytest.mark.compiled

RNG = np.random.default_rng(0)
DIMENSION = 5
MIRROR_SIGNS = np.float32([1, -1, 1, -1, -1])
UNMIRRORED_MEANS = np.float32(RNG.normal(size=(3, DIMENSION)))
MIXTURE = Mixture(
    weights=np.float32([0.1, 0.15, 0.25] * 2),
    means=np.r_[UNMIRRORED_MEANS, UNMIRRORED_MEANS * MIRROR_SIGNS],
    variances=np.tile(np.float32(RNG.uniform(0.5, 2, (3, DIMENSION))), (2, 1)),
)
GRID = np.float32(RNG.normal(size=(8, 12, DIMENSION)))
MIRRORED_GRID = GRID[:, ::-1] * MIRROR_SIGNS


def pool_grid(pooler, grid, level_count):
    """Return the parts of the (rows, columns, d) `grid`, added to `pooler` in two blocks."""
    samples = grid.reshape(-1, DIMENSION)
    cells = compute_grid_cells(*grid.shape[:2], level_count)
    for block in (slice(7), slice(7, None)):
        pooler.add(as_readonly_contiguous(samples[block]), cells[block])
    return pooler.compute_parts()


def create_fisher_pooler(level_count, intra_normalization=1, mirror_signs=None):
    coder = PosteriorCoder(MIXTURE, 1e-9, mirror_signs)
    coefficients = compute_fisher_coefficients(MIXTURE)
    return ResidualPyramid(level_count, coder, coefficients, intra_normalization, mirror_signs)


def split_grid_by_cell(level):
    """Return the (n, d) samples of `GRID` in each cell of `level`."""
    cells = compute_grid_cells(*GRID.shape[:2], level + 1)
    return [GRID.reshape(-1, DIMENSION)[cells == cell] for cell in range(4**level)]


def assert_quantized(actual, expected_rows):
    expected_rows = np.reshape(expected_rows, actual.shape)
    max_magnitudes = np.abs(expected_rows).max(axis=1, keepdims=True)
    assert actual.dtype == np.int8
    assert_allclose(actual, 127 * expected_rows / max_magnitudes, atol=0.6)


def assert_same_directions(actual, expected):
    actual_directions = normalize_l2(actual.astype(float), axis=1)
    assert_allclose(actual_directions, normalize_l2(expected, axis=1), atol=0.01)


@pytest.mark.parametrize("intra_normalization", [0, 0.6, 1])
def test_cell_holds_normalized_fisher_vector_of_its_samples(intra_normalization):
    parts = pool_grid(create_fisher_pooler(3, intra_normalization), GRID, 3)
    parameters = MIXTURE._asdict()
    assert len(parts) == 6
    for level, (vector_part, mass_part) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        cell_samples = split_grid_by_cell(level)
        masses = [compute_posteriors(X, **parameters).sum(axis=0) for X in cell_samples]
        assert_quantized(mass_part, np.sqrt(masses))
        roots = compute_signed_root(
            np.array([fisher_vector(X, **parameters) for X in cell_samples])
        )
        squared_norms = (roots**2).sum(axis=(1, 3), keepdims=True)
        assert_quantized(vector_part, roots / squared_norms ** (intra_normalization / 2))


def test_even_and_odd_facets_are_sum_and_difference_with_mirror_image():
    def compute_unmirrored_subvectors(grid):
        *_, vectors, _ = pool_grid(create_fisher_pooler(2), grid, 2)
        vectors = normalize_l2(vectors.astype(float), axis=1).reshape(4, 2, 6, DIMENSION)
        return vectors[:, :, : len(UNMIRRORED_MEANS)].reshape(4, -1)

    original = compute_unmirrored_subvectors(GRID)
    mirrored = compute_unmirrored_subvectors(MIRRORED_GRID)
    *_, even, odd, _ = pool_grid(create_fisher_pooler(2, mirror_signs=MIRROR_SIGNS), GRID, 2)
    assert_same_directions(even, original + mirrored)
    assert_same_directions(odd, original - mirrored)


def test_mass_facet_is_invariant_to_mirroring():
    original, mirrored = (
        pool_grid(create_fisher_pooler(2, mirror_signs=MIRROR_SIGNS), grid, 2)[-1]
        for grid in (GRID, MIRRORED_GRID)
    )
    assert_allclose(original, mirrored, atol=1)


def test_cell_holds_mean_and_standard_deviation_of_its_samples():
    parts = pool_grid(MeanDeviationPyramid(2, DIMENSION, facet_count=2), GRID, 2)
    expected_parts = [
        [statistic(samples, axis=0) for samples in split_grid_by_cell(level)]
        for level in (0, 1)
        for statistic in (np.mean, np.std)
    ]
    for part, expected in zip(parts, expected_parts, strict=True):
        assert_quantized(part, expected)


def test_empty_cells_hold_zeros():
    fisher_pooler = create_fisher_pooler(2, 0.6, MIRROR_SIGNS)
    mean_pooler = MeanDeviationPyramid(2, DIMENSION, facet_count=2)
    assert not any(part.any() for part in fisher_pooler.compute_parts())
    assert not any(part.any() for part in mean_pooler.compute_parts())
