import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch.kernels.additive import BASE_KERNELS, compute_additive_gram
from pyramatch.kernels.block_matrix import BlockMatrix
from tests import reference_implementations

pytestmark = pytest.mark.compiled


def draw_counts(rng, row_count, block_count, width, dtype):
    """Return a `BlockMatrix` of sparse counts with random scales."""
    return BlockMatrix(
        values=rng.poisson(0.5, (row_count, block_count * width)).astype(dtype),
        width=width,
        inner_scales=rng.random(row_count),
        outer_scales=rng.random((row_count, block_count)),
    )


@given(
    base=st.sampled_from(list(BASE_KERNELS)),
    x_row_count=st.integers(1, 140),
    y_row_count=st.integers(1, 140),
    x_dtype=st.sampled_from([np.uint16, np.float32]),
    y_dtype=st.sampled_from([np.uint16, np.float32]),
    width=st.integers(1, 150),
    block_count=st.integers(1, 4),
    seed=st.integers(0, 99),
)
def test_gram_of_scaled_blocks_matches_reference(
    base, x_row_count, y_row_count, x_dtype, y_dtype, width, block_count, seed
):
    rng = np.random.default_rng(seed)
    x = draw_counts(rng, x_row_count, block_count, width, x_dtype)
    y = draw_counts(rng, y_row_count, block_count, width, y_dtype)
    x_blocks = np.hsplit(x.values * x.inner_scales[:, None], block_count)
    y_blocks = np.hsplit(y.values * y.inner_scales[:, None], block_count)
    expected = sum(
        np.outer(x.outer_scales[:, block], y.outer_scales[:, block])
        * reference_implementations.compute_additive_kernel(base, x_blocks[block], y_blocks[block])
        for block in range(block_count)
    )
    assert_allclose(compute_additive_gram(base, [x, x], [y, y], 1), 2 * expected, rtol=1e-5)


@pytest.mark.parametrize("base", BASE_KERNELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_narrow_and_wide_panels_are_bitwise_equal(base, dtype):
    rng = np.random.default_rng(0)
    x = BlockMatrix(rng.random((200, 300), dtype), 100, rng.random(200), rng.random((200, 3)))
    narrow_gram = compute_additive_gram(base, [x], [x.select_rows(slice(9))], 1)
    wide_gram = compute_additive_gram(base, [x], [x], 1)
    assert_array_equal(narrow_gram, wide_gram[:, :9])
