"""The PyTorch Gram matrices match the compiled ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch._torch.gram import compute_torch_gram
from pyramatch.kernels.additive import compute_additive_gram
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.int8_linear import compute_int8_gram

BLOCK_COUNT = 3
BLOCK_WIDTHS = (7, 1100)


def make_parts(row_count, dtype):
    """Return a random sparse `BlockMatrix` of `row_count` rows for each of BLOCK_WIDTHS."""
    rng = np.random.default_rng(row_count)
    shapes = [(row_count, BLOCK_COUNT * width) for width in BLOCK_WIDTHS]
    matrices = [rng.integers(0, 128, shape) * (rng.random(shape) < 0.4) for shape in shapes]
    inner_scales = np.ones(row_count) if dtype == np.int8 else rng.random(row_count)
    return [
        BlockMatrix(values.astype(dtype), width, inner_scales, rng.random((row_count, BLOCK_COUNT)))
        for values, width in zip(matrices, BLOCK_WIDTHS, strict=True)
    ]


@pytest.mark.parametrize("base", ["intersection", "chi2", "linear"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_additive_gram_matches(strict_device, base, dtype):
    x, y = make_parts(9, dtype), make_parts(14, dtype)
    expected = compute_additive_gram(base, x, y, 1)
    assert_allclose(compute_torch_gram(base, x, y, strict_device), expected, rtol=1e-4)


def test_int8_gram_matches_to_float64_precision(strict_device):
    x, y = make_parts(9, np.int8), make_parts(14, np.int8)
    expected = compute_int8_gram(x, y, 1)
    assert_allclose(compute_torch_gram("linear", x, y, strict_device), expected, rtol=1e-12)
