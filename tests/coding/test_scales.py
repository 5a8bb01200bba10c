"""The coding functions are accurate at any scale that the input's dtype can represent."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import lasso, llc, nearest_atoms, omp
from tests import reference_implementations
from tests.reference_implementations import compute_squared_distances, full_llc, normalize_l2
from tests.scales import (
    EXPONENTS,
    compute_exact_squared_distances,
    draw_rows_of_mixed_scale,
    draw_values,
    parametrize_dtypes,
    parametrize_scales,
    scale_values,
)
from tests.synthetic_points import DEPENDENT_DISTRIBUTIONS

X = draw_values(0, (40, 6))
ATOMS = draw_values(1, (12, 6))
NEAREST = compute_squared_distances(X, ATOMS).argsort(axis=1)
# The expected codes with 3 atoms each.
LLC_CODES = reference_implementations.llc(X, ATOMS, NEAREST[:, :3])
OMP_CODES = reference_implementations.omp(X, ATOMS, 3)


def scale_problem(exponent, dtype):
    """Return `X` and `ATOMS` times 2^`exponent`, in `dtype`."""
    return scale_values(X, exponent, dtype), scale_values(ATOMS, exponent, dtype)


def unscale_codes(codes, exponents):
    """Return the sparse `codes` times 2^-`exponents`, as a dense float64 array."""
    return np.ldexp(codes.toarray().astype(np.float64), -np.asarray(exponents))


@parametrize_scales
def test_nearest_atoms_is_scale_invariant(dtype, exponent):
    samples, atoms = scale_problem(exponent, dtype)
    for k in (1, 3):
        assert_array_equal(nearest_atoms(samples, atoms, k=k), NEAREST[:, :k])


@parametrize_dtypes
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("atom_count", [3, 70])
def test_nearest_atoms_is_exact_with_mixed_scales(dtype, k, atom_count):
    samples = draw_rows_of_mixed_scale(0, (32, 3), dtype)
    atoms = draw_rows_of_mixed_scale(1, (atom_count, 3), dtype)
    distances = compute_exact_squared_distances(samples, atoms)
    actual = np.take_along_axis(distances, nearest_atoms(samples, atoms, k=k), axis=1)
    assert (actual <= np.sort(distances)[:, :k] * Fraction(1.000001)).all()


@parametrize_dtypes
def test_samples_far_outside_atoms_are_ranked_exactly(dtype):
    exponents = np.resize([0, *(e for e in EXPONENTS[dtype] if e > 0)], (len(X), 1))
    for samples in (scale_values(X, exponents, dtype), scale_values(X, 30, dtype)):
        expected = compute_exact_squared_distances(samples, ATOMS).argsort(axis=1)
        assert_array_equal(nearest_atoms(samples, ATOMS, k=2), expected[:, :2])
        assert_array_equal(llc(samples, ATOMS, k=1).indices, expected[:, 0])


@parametrize_dtypes
def test_tiny_differences_are_resolved_despite_constant_column(dtype):
    samples = np.c_[np.ones(len(X)), np.ldexp(X, -100)].astype(dtype)
    atoms = np.c_[np.ones(len(ATOMS)), np.ldexp(ATOMS, -100)].astype(dtype)
    assert_array_equal(nearest_atoms(samples, atoms, k=3), NEAREST[:, :3])
    assert_allclose(llc(samples, atoms, k=3).toarray(), LLC_CODES, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float16])
def test_extreme_integer_and_float16_values_do_not_overflow(dtype):
    limits = np.finfo(dtype) if dtype == np.float16 else np.iinfo(dtype)
    atoms = np.array([[limits.min, limits.max], [limits.max, 0], [0, 0]], dtype)
    assert nearest_atoms(atoms[::-1], atoms).ravel().tolist() == [2, 1, 0]
    assert_allclose(omp(atoms[:2], atoms, n_nonzero=1).toarray(), np.eye(2, 3), atol=1e-6)
    assert_allclose(llc(atoms, atoms, k=2).toarray(), np.eye(3), atol=1e-3)


@parametrize_scales
def test_llc_is_scale_invariant(dtype, exponent):
    samples, atoms = scale_problem(exponent, dtype)
    codes = llc(samples, atoms, k=3)
    assert_allclose(codes.toarray(), LLC_CODES, atol=1e-4)
    assert codes.dtype == dtype


@parametrize_scales
def test_llc_ignores_outlier_atom(dtype, exponent):
    samples, atoms = scale_problem(min(exponent, 100), dtype)
    outlier = np.full((1, 6), np.finfo(dtype).max)
    codes = llc(samples, np.r_[atoms, outlier], k=3)
    assert_allclose(codes.toarray()[:, :-1], LLC_CODES, atol=1e-4)


@parametrize_scales
def test_full_llc_scales_with_ridge_and_sigma(dtype, exponent):
    samples, atoms = scale_problem(exponent, dtype)
    sigma = np.ldexp(2.0, exponent)
    if abs(exponent) <= 500:
        ridge = np.ldexp(0.01, 2 * exponent)
        codes = llc(samples, atoms, k=None, ridge=ridge, sigma=sigma, cutoff=0)
        assert_allclose(codes.toarray(), [full_llc(x, ATOMS, 0.01, 2) for x in X], atol=1e-4)
    if abs(exponent) > 25:
        # The default ridge dominates the error of tiny samples, and is negligible for huge ones.
        equivalent_ridge = 1e-13 if exponent > 0 else 1e12
        codes = llc(samples, atoms[:5], k=None, sigma=sigma, cutoff=0)
        expected = [full_llc(x, ATOMS[:5], equivalent_ridge, 2) for x in X]
        assert_allclose(codes.toarray(), expected, atol=1e-4)


def test_full_llc_with_tiny_ridge_refits_after_cutoff():
    codes = llc(np.ldexp(X, 100), np.ldexp(ATOMS, 100), k=None, sigma=2.0**102, cutoff=0.5)
    for x, code in zip(X, codes.toarray(), strict=True):
        assert_allclose(code[code != 0], full_llc(x, ATOMS[code != 0], 1e-10, 4), atol=1e-4)


@pytest.mark.parametrize("sigma", [0.01, 0.1, 1])
def test_full_llc_with_tiny_ridge_sums_to_one(sigma):
    codes = llc(np.ldexp(X, 500), np.ldexp(ATOMS, 500), k=None, sigma=np.ldexp(sigma, 500))
    assert_allclose(codes.sum(axis=1), 1)


def test_full_llc_of_far_sample_depends_only_on_direction():
    weights = np.exp(2 * normalize_l2(X, axis=1) @ ATOMS.T / 3)
    codes = llc(X * 1e200, ATOMS, k=None, sigma=3, cutoff=0)
    assert_allclose(codes.toarray(), weights / weights.sum(axis=1, keepdims=True), atol=1e-6)


@parametrize_scales
def test_omp_is_scale_invariant(dtype, exponent):
    samples, atoms = scale_problem(exponent, dtype)
    codes = omp(samples, atoms, n_nonzero=3)
    assert_allclose(codes.toarray(), OMP_CODES, atol=1e-4)
    assert codes.dtype == dtype


@parametrize_dtypes
def test_omp_is_accurate_with_different_scale_per_sample_and_atom(dtype):
    max_exponent = 120 if dtype == np.float32 else 500
    rng = np.random.default_rng(0)
    sample_exponents = rng.integers(-max_exponent, max_exponent, (len(X), 1))
    atom_exponents = rng.integers(-max_exponent, max_exponent, (len(ATOMS), 1))
    samples = scale_values(X, sample_exponents, dtype)
    codes = omp(samples, scale_values(ATOMS, atom_exponents, dtype), n_nonzero=3)
    assert_allclose(unscale_codes(codes, sample_exponents - atom_exponents.T), OMP_CODES, atol=1e-4)


def test_omp_raises_if_code_overflows_float64():
    with pytest.raises(ValueError, match="exceeds the float64 maximum"):
        omp([[1e300]], [[1e-300]], n_nonzero=1)


@parametrize_scales
def test_lasso_scales_with_samples_and_inversely_with_atoms(dtype, exponent):
    expected = lasso(X, ATOMS, alpha=0.5).toarray()
    alpha = np.ldexp(0.5, exponent)
    # The samples and `alpha` are halved, so that the largest codes fit in float64.
    codes = lasso(scale_values(X, exponent - 1, dtype), ATOMS, alpha=alpha / 2)
    assert_allclose(unscale_codes(codes, exponent - 1), expected, atol=1e-3)
    if abs(exponent) <= 1000:
        codes = lasso(X.astype(dtype), scale_values(ATOMS, exponent, dtype), alpha=alpha)
        assert_allclose(unscale_codes(codes, -exponent), expected, atol=1e-4)
    if abs(exponent) <= 500:
        samples, atoms = scale_problem(exponent, dtype)
        codes = lasso(samples, atoms, alpha=np.ldexp(0.5, 2 * exponent))
        assert_allclose(codes.toarray(), expected, atol=1e-4)


@parametrize_dtypes
def test_lasso_with_fixed_alpha_tends_to_zero_or_least_squares(dtype):
    exponents = np.resize([e for e in EXPONENTS[dtype] if abs(e) > 25], (len(X), 1))
    codes = lasso(scale_values(X, exponents, dtype), ATOMS[:4], alpha=0.5)
    least_squares_codes = np.linalg.lstsq(ATOMS[:4].T, X.T)[0].T
    expected = np.where(exponents > 0, least_squares_codes, 0)
    assert_allclose(unscale_codes(codes, exponents), expected, atol=1e-5)


@pytest.mark.parametrize("exponent", [-1000, -100, 25, 35, 45, 100, 900])
@pytest.mark.parametrize("extreme_count", [1, 3])
def test_lasso_leaves_huge_atoms_unpenalized_and_tiny_atoms_unused(exponent, extreme_count):
    extreme_atoms = ATOMS[:extreme_count]
    ordinary_atoms = ATOMS[3:5]
    samples = X * np.resize([1, 100, 1e-30], (len(X), 1))
    projection = np.eye(6)
    if exponent > 0:
        # Unpenalized atoms remove their span from the problem.
        projection -= np.linalg.pinv(extreme_atoms) @ extreme_atoms
    expected = lasso(samples @ projection, ordinary_atoms @ projection, alpha=0.5).toarray()
    atoms = np.r_[np.ldexp(extreme_atoms, exponent), ordinary_atoms]
    codes = lasso(samples.astype(np.float32), atoms, alpha=0.5).toarray()
    assert_allclose(codes[:, extreme_count:], expected, atol=1e-4)
    residuals = samples - codes @ atoms
    assert_allclose(residuals, (samples - expected @ ordinary_atoms) @ projection, atol=1e-3)


@pytest.mark.parametrize("distribution", DEPENDENT_DISTRIBUTIONS)
def test_lasso_of_huge_samples_reaches_least_squares_error_with_dependent_atoms(distribution):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        points = DEPENDENT_DISTRIBUTIONS[distribution](rng, rng.integers([12, 2], [70, 30]))
        samples, atoms = np.split(points.astype(np.float64), [10])
        codes = unscale_codes(lasso(np.ldexp(samples, 300), atoms, alpha=0.1), 300)
        least_squares_codes = np.linalg.lstsq(atoms.T, samples.T, rcond=1e-3)[0].T
        actual_error = np.square(samples - codes @ atoms).sum()
        expected_error = np.square(samples - least_squares_codes @ atoms).sum()
        assert actual_error <= expected_error + 1e-5 * np.square(samples).sum()
