import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.int8_linear import compute_int8_gram, compute_int8_squared_norms

pytestmark = pytest.mark.compiled


def draw_int8_matrix(rng, row_count, block_count, width):
    values = rng.integers(-128, 128, (row_count, block_count * width), np.int8)
    return BlockMatrix(values, width, np.ones(row_count), rng.random((row_count, block_count)))


def dequantize_values(x):
    return x.values * x.outer_scales.repeat(x.width, axis=1)


def compute_reference_gram(x, y):
    return dequantize_values(x) @ dequantize_values(y).T


@given(
    n=st.integers(0, 110),
    m=st.integers(0, 110),
    block_count=st.integers(1, 3),
    width=st.sampled_from([1, 2, 3, 65, 2047, 2048, 2051]),
)
def test_gram_matches_reference(n, m, block_count, width):
    rng = np.random.default_rng([n, m])
    x = [draw_int8_matrix(rng, n, block_count, part_width) for part_width in (width, 7)]
    y = [draw_int8_matrix(rng, m, block_count, part_width) for part_width in (width, 7)]
    expected = sum(map(compute_reference_gram, x, y, strict=True))
    assert_allclose(compute_int8_gram(x, y, 1), expected, atol=1e-6)


def test_multi_tile_gram_is_symmetric_and_independent_of_thread_count_and_batch():
    x = draw_int8_matrix(np.random.default_rng(0), 620, 2, 37)
    gram = compute_int8_gram([x], [x], 2, symmetric=True)
    assert_allclose(gram, compute_reference_gram(x, x), atol=1e-6)
    assert_array_equal(gram, gram.T)
    assert_array_equal(gram, compute_int8_gram([x], [x], 1, symmetric=True))
    assert_array_equal(gram[-1:], compute_int8_gram([x.select_rows(slice(-1, None))], [x], 1))


def test_sums_beyond_int32_are_exact():
    width = 300_000
    values = np.array([[-128], [127]], np.int8).repeat(width, axis=1)
    x = BlockMatrix(values, width, np.ones(2), np.ones((2, 1)))
    assert_array_equal(compute_int8_gram([x], [x], 1), compute_reference_gram(x, x))
    squared_norms = compute_int8_squared_norms(values[:, None])
    assert_array_equal(squared_norms, [[width * 128**2], [width * 127**2]])
