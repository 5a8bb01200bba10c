import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import llc, nearest_atoms
from tests.reference_implementations import full_llc

pytestmark = pytest.mark.compiled


@given(
    n=st.integers(0, 12),
    n_atoms=st.integers(1, 90),
    d=st.integers(1, 70),
    ridge=st.sampled_from([1e-4, 1]),
    sigma=st.sampled_from([0.05, 0.3, 10]),
    offset=st.sampled_from([0, 1000]),
    seed=st.integers(0, 99),
)
def test_matches_reference_implementation(n, n_atoms, d, ridge, sigma, offset, seed):
    points = offset + np.random.default_rng(seed).normal(size=(n + n_atoms, d)) / np.sqrt(d)
    X, atoms = np.split(points, [n])
    codes = llc(X, atoms, k=None, ridge=ridge, sigma=sigma, cutoff=0).toarray()
    for x, code in zip(X, codes, strict=True):
        assert_allclose(code, full_llc(x, atoms, ridge, sigma), atol=1e-6)


def test_cutoff_drops_small_values_and_refits_support(sift_samples):
    descriptors, atoms = sift_samples
    X = descriptors[::500]
    codes = llc(X, atoms, k=None, sigma=0.1, cutoff=0.05).toarray()
    for x, code in zip(X, codes, strict=True):
        magnitudes = np.abs(full_llc(x, atoms, 1e-4, 0.1))
        is_retained = magnitudes >= 0.05 * magnitudes.max()
        assert is_retained.sum() < len(atoms) / 2
        assert_array_equal(code != 0, is_retained)
        assert_allclose(code[is_retained], full_llc(x, atoms[is_retained], 1e-4, 0.1), atol=1e-5)


def test_default_sigma_is_proportional_to_atom_scale(sift_samples):
    descriptors, atoms = sift_samples
    X = descriptors[::500].astype(np.float64)
    atoms = atoms.astype(np.float64)
    codes = llc(X, atoms, k=None).toarray()
    assert 5 * len(X) < np.count_nonzero(codes) < codes.size
    scaled_codes = llc(255 * X, 255 * atoms, k=None, ridge=255**2 / 1e4).toarray()
    assert_allclose(scaled_codes, codes, atol=1e-8)


@pytest.mark.parametrize("sigma", [1e-300, 1e-6])
def test_tiny_sigma_selects_only_nearest_atom(sift_samples, sigma):
    descriptors, atoms = sift_samples
    X = descriptors[::500]
    codes = llc(X, atoms, k=None, sigma=sigma)
    assert_array_equal(codes.indices, nearest_atoms(X, atoms).ravel())
    assert_array_equal(codes.data, 1)
