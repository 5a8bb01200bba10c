"""The public kernel and distance are accurate over the full range of the input dtype."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import chi2_distance, intersection_kernel
from tests import reference_implementations
from tests.scales import (
    convert_to_fractions,
    draw_rows_of_mixed_scale,
    draw_values,
    parametrize_dtypes,
    parametrize_scales,
)

SIGNED_ROWS = draw_values(0, (9, 40))
NONNEGATIVE_ROWS = np.abs(SIGNED_ROWS)
# The distance of this nearly equal pair suffers from cancellation.
NONNEGATIVE_ROWS[1] = NONNEGATIVE_ROWS[0] + np.eye(40)[0] / 4
# With a larger exponent, the results overflow float64.
MAX_EXPONENT = 1015


@parametrize_scales
def test_intersection_kernel_scales_with_input(dtype, exponent):
    exponent = min(exponent, MAX_EXPONENT)
    for rows in (NONNEGATIVE_ROWS, SIGNED_ROWS):
        actual = intersection_kernel(np.ldexp(rows, exponent).astype(dtype))
        expected = reference_implementations.compute_additive_kernel("intersection", rows, rows)
        assert_array_equal(np.ldexp(actual, -exponent), expected)


@parametrize_scales
def test_chi2_distance_scales_with_input(dtype, exponent):
    exponent = min(exponent, MAX_EXPONENT)
    X = np.ldexp(NONNEGATIVE_ROWS, exponent).astype(dtype)
    unscaled = reference_implementations.chi2_distance(NONNEGATIVE_ROWS, NONNEGATIVE_ROWS)
    expected = np.ldexp(unscaled, exponent)
    assert_allclose(chi2_distance(X), expected, rtol=1e-4, atol=1e-322)
    assert_allclose(chi2_distance(X[:2], X), expected[:2], rtol=1e-4, atol=1e-322)


@parametrize_dtypes
def test_rows_of_mixed_scale_match_exact_arithmetic(dtype):
    X = np.abs(draw_rows_of_mixed_scale(0, (32, 2), dtype)) / 2
    y = convert_to_fractions(X)
    x = y[:, None]
    expected_distances = ((x - y) ** 2 / (x + y)).sum(axis=2).astype(np.float64)
    assert_allclose(chi2_distance(X), expected_distances, rtol=1e-4, atol=1e-322)
    expected_gram = np.minimum(x, y).sum(axis=2).astype(np.float64)
    assert_allclose(intersection_kernel(X), expected_gram, rtol=1e-6)


def test_chi2_distance_is_accurate_when_squared_difference_underflows():
    assert_allclose(chi2_distance([[1, 1e-200]], [[1, 3e-200]]), [[1e-200]])


def test_results_are_accurate_when_row_sums_overflow():
    assert intersection_kernel([[1e308, 1e308]], [[1, 1e-320]]).tolist() == [[1]]
    assert intersection_kernel([[1e308, 1e308, -1e308]]).tolist() == [[1e308]]
    assert_allclose(chi2_distance([[1.5e308, 1e308]], [[0.5e308, 1e308]]), [[0.5e308]])


@pytest.mark.parametrize(
    ("function", "Y"), [(intersection_kernel, None), (chi2_distance, [[0, 0]])]
)
def test_result_that_overflows_raises(function, Y):
    with pytest.raises(ValueError, match="exceeds the float64 maximum"):
        function([[1e308, 1e308]], Y)
