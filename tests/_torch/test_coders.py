"""The PyTorch coders match the compiled coders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch._runtime.torch_device import to_host, upload
from pyramatch._torch.coders import make_tensor_coder
from pyramatch.coding.gmm import Mixture, PosteriorCoder
from pyramatch.coding.llc import DEFAULT_RIDGE, LlcCoder
from pyramatch.coding.llc_full import DEFAULT_CUTOFF, FullLlcCoder
from pyramatch.coding.sparse.lasso import LassoCoder
from pyramatch.coding.sparse.omp import OmpCoder
from pyramatch.coding.vq import VqCoder, WhitenedVqCoder


def encode_on_device(coder, samples, device):
    """Return the dense (n, m) codes of `samples` from the PyTorch implementation of `coder`."""
    codes = make_tensor_coder(coder, device)(upload(samples, device))
    dense_codes = np.zeros((len(samples), len(coder.atoms)))
    indices = (to_host(codes.sample_indices), to_host(codes.atom_indices))
    np.add.at(dense_codes, indices, to_host(codes.values))
    return dense_codes


def encode_on_host(coder, samples):
    """Return the dense (n, m) codes of `samples` from the compiled `coder`."""
    return coder.encode_to_csr(samples, 1).toarray()


@pytest.mark.parametrize(
    "make_coder",
    [
        VqCoder,
        lambda atoms: WhitenedVqCoder(atoms, 0.4),
        lambda atoms: LlcCoder(atoms, 5, DEFAULT_RIDGE),
        lambda atoms: LlcCoder(atoms, 1, DEFAULT_RIDGE),
        lambda atoms: OmpCoder(atoms, 3),
        lambda atoms: FullLlcCoder(atoms, DEFAULT_RIDGE, None, DEFAULT_CUTOFF),
    ],
    ids=["vq", "whitened_vq", "llc_5", "llc_1", "omp", "full_llc"],
)
def test_codes_differ_only_at_near_ties(sift_samples, strict_device, make_coder):
    samples, atoms = sift_samples
    samples = np.vstack([samples[:1000], atoms[:3]])
    coder = make_coder(atoms)
    errors = encode_on_device(coder, samples, strict_device) - encode_on_host(coder, samples)
    assert (np.abs(errors).max(axis=1) > 1e-3).mean() < 0.003


@pytest.mark.parametrize("alpha", [0.02, 0.15, 0.3, 5])
def test_lasso_codes_match_on_sift(sift_samples, strict_device, alpha):
    samples, atoms = sift_samples
    samples = np.vstack([samples[::10], atoms[:2], 0 * atoms[:1], -samples[:5]])
    coder = LassoCoder(atoms, alpha)
    actual = encode_on_device(coder, samples, strict_device)
    assert_allclose(actual, encode_on_host(coder, samples), atol=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_lasso_objective_matches_with_dependent_duplicate_and_zero_atoms(strict_device, seed):
    rng = np.random.default_rng(seed)
    alpha = 10.0 ** -(seed % 4)
    atoms = rng.normal(size=(30, 2 + seed)).astype(np.float32)
    atoms[:3] = atoms[5], -atoms[5], 0 * atoms[5]
    samples = rng.normal(size=(200, atoms.shape[1])).astype(np.float32)
    coder = LassoCoder(atoms, alpha)

    def compute_objectives(codes):
        return ((samples - codes @ atoms) ** 2).sum(axis=1) / 2 + alpha * np.abs(codes).sum(axis=1)

    actual = compute_objectives(encode_on_device(coder, samples, strict_device))
    assert_allclose(actual, compute_objectives(encode_on_host(coder, samples)), rtol=1e-3)


@pytest.mark.parametrize("cluster_spread", [1, 300])
def test_posteriors_match(strict_device, cluster_spread):
    rng = np.random.default_rng(0)
    means = (cluster_spread * rng.normal(size=(5, 8))).repeat(4, axis=0) + rng.normal(size=(20, 8))
    mixture = Mixture(
        weights=rng.dirichlet(np.ones(20)).astype(np.float32),
        means=means.astype(np.float32),
        variances=rng.uniform(0.5, 2, means.shape).astype(np.float32),
    )
    coder = PosteriorCoder(mixture, 0.01)
    samples = (means.repeat(20, axis=0) + rng.normal(size=(400, 8))).astype(np.float32)
    expected = encode_on_host(coder, samples)
    assert (expected != 0).sum() > 1.5 * len(samples)
    assert_allclose(encode_on_device(coder, samples, strict_device), expected, atol=1e-4)
