import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyramatch.coding.base import Coder, make_fixed_length_codes
from pyramatch.coding.vq import VqCoder
from pyramatch.pooling.pyramid import (
    CodePyramid,
    compute_grid_cells,
    compute_level_weight,
    stack_features,
)
from tests.reference_implementations import pool_codes


class PassthroughCoder(Coder):
    """A coder whose samples hold their own codes: k coefficients, and then k atom indices."""

    def encode_block(self, samples):
        values, atom_indices = np.hsplit(samples, 2)
        return make_fixed_length_codes(values, atom_indices)


@pytest.mark.parametrize("expected", [[1], [1 / 8, 1 / 8, 1 / 4, 1 / 2]])
def test_halving_level_weights_match_hsmk_paper(expected):
    level_count = len(expected)
    actual = [
        compute_level_weight(level, level_count, halving=True, averaged=False)
        for level in range(level_count)
    ]
    assert actual == expected


def test_cells_divide_grid_evenly():
    cells = compute_grid_cells(row_count=4, column_count=8, level_count=2)
    assert cells.reshape(4, 8).tolist() == [[0] * 4 + [1] * 4] * 2 + [[2] * 4 + [3] * 4] * 2


@pytest.mark.compiled
@given(
    row_count=st.integers(0, 9),
    column_count=st.integers(1, 9),
    level_count=st.integers(1, 4),
    rule=st.sampled_from(["sum", "max", "signed-sum", "signed-max"]),
    seed=st.integers(0, 99),
)
def test_every_level_matches_reference_implementation(
    row_count, column_count, level_count, rule, seed
):
    rng = np.random.default_rng(seed)
    sample_count = row_count * column_count
    atom_count = 7
    values = rng.normal(size=(sample_count, 2)).astype(np.float32)
    atom_indices = rng.random((sample_count, atom_count)).argsort()[:, :2]
    samples = np.hstack([values, atom_indices], dtype=np.float32)
    cells = compute_grid_cells(row_count, column_count, level_count)
    pooler = CodePyramid(level_count, PassthroughCoder(np.eye(atom_count)), rule)
    for block in (slice(5), slice(5, None)):
        pooler.add(samples[block], cells[block])

    dense_codes = np.zeros((sample_count, atom_count))
    np.put_along_axis(dense_codes, atom_indices, values, axis=1)
    for level, actual in enumerate(pooler.compute_parts()):
        level_cells = compute_grid_cells(row_count, column_count, level + 1)
        assert_allclose(actual, pool_codes(dense_codes, level_cells, 4**level, rule), rtol=1e-6)


def test_uint16_overflow_widens_only_affected_part():
    def pool_identical_samples(sample_count):
        pooler = CodePyramid(2, VqCoder(np.eye(2, dtype=np.float32)), "sum")
        pooler.add(np.tile(np.float32([1, 0]), (sample_count, 1)), np.arange(sample_count) % 4)
        return pooler.compute_parts()

    sample_counts = [8, 70_000, 4]
    level_0, level_1 = stack_features(map(pool_identical_samples, sample_counts), image_count=3)
    assert level_0[:, 0, 0].tolist() == sample_counts
    assert level_0.dtype == np.float32
    assert level_1.dtype == np.uint16
