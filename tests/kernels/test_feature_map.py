import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch.kernels.block_matrix import BlockMatrix, make_block_matrix
from pyramatch.kernels.feature_map import CenteredFeatureMap, apply_feature_map
from tests import reference_implementations

pytestmark = pytest.mark.compiled


def draw_parts(rng, row_count, dtype):
    """Return two parts of 4 blocks. A block of the second part spans several strips."""
    return [
        BlockMatrix(
            values=rng.integers(0, 9, (row_count, 4 * width)).astype(dtype),
            width=width,
            inner_scales=rng.random(row_count),
            outer_scales=rng.random((row_count, 4)),
        )
        for width in (5, 4000)
    ]


def map_parts(base, parts):
    """Return the (n, length) mapped features of `parts`."""
    return np.hstack(
        [apply_feature_map(base, part).reshape(len(part.values), -1) for part in parts]
    )


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    ("base", "max_error", "max_mean_error"), [("intersection", 0.16, 0.03), ("chi2", 0.02, 0.01)]
)
def test_inner_products_approximate_kernel_at_any_scale(base, max_error, max_mean_error, scale):
    x = (scale * np.r_[0, np.geomspace(1, 3000, 200)]).astype(np.float32)[:, None]
    z = apply_feature_map(base, BlockMatrix(x, 1, np.ones(201), np.ones((201, 1))))[:, 0]
    assert not z[0].any()
    x = x.astype(np.float64)
    expected = reference_implementations.compute_additive_kernel(base, x, x)
    relative_errors = np.abs(z @ z.T - expected)[1:, 1:] / np.maximum(x, x.T)[1:, 1:]
    assert relative_errors.max() < max_error
    assert relative_errors.mean() < max_mean_error


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_feature_map_matches_formula(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 900, (5, 21)).astype(dtype)
    part = BlockMatrix(values, 7, rng.random(5), rng.random((5, 3)))
    x = (values * part.inner_scales[:, None]).reshape(5, 3, 7, 1)
    harmonics = np.concatenate([np.ones_like(x), np.cos(np.log(x)), np.sin(np.log(x))], axis=3)
    mapped = apply_feature_map("intersection", part).reshape(harmonics.shape)
    actual = mapped / part.outer_scales[..., None, None] / np.sqrt(x)
    assert_allclose(actual, np.sqrt([0.484, 0.368, 0.368]) * harmonics, atol=0.004)


@pytest.mark.parametrize(("base", "dtype"), [("linear", np.int8), ("chi2", np.uint16)])
def test_products_match_explicit_matrix_and_are_independent_of_thread_count(base, dtype):
    rng = np.random.default_rng(0)
    sample_parts = draw_parts(rng, 6, dtype)
    parts = draw_parts(rng, 11, dtype)
    z = map_parts(base, parts) - map_parts(base, sample_parts).mean(axis=0, dtype=float)
    coefficients = (rng.normal(size=(3, 11)) * (rng.random((3, 11)) < 0.5)).astype(np.float32)

    def compute_products(n_jobs):
        feature_map = CenteredFeatureMap(base, sample_parts, n_jobs)
        weights = np.ones((3, z.shape[1]), np.float32)
        feature_map.add_weighted_rows(weights, coefficients, parts)
        return weights, feature_map.compute_scores(weights, parts), feature_map.compute_gram(parts)

    expected_weights = 1 + coefficients @ z
    expected_products = (expected_weights, expected_weights @ z.T, z @ z.T)
    for serial, parallel, expected in zip(
        compute_products(1), compute_products(3), expected_products, strict=True
    ):
        assert_array_equal(serial, parallel)
        assert_allclose(serial, expected, atol=1e-5 * np.abs(expected).max())


def test_gram_includes_narrower_last_block():
    x = np.random.default_rng(0).random((4, 600), np.float32)
    parts = [make_block_matrix(x)]
    gram = CenteredFeatureMap("linear", parts, 1).compute_gram(parts)
    centered = x - x.mean(axis=0)
    assert_allclose(gram, centered @ centered.T, atol=1e-4)
