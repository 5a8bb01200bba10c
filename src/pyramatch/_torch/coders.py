"""PyTorch implementations of the coders, for (n, d) float32 samples on a device."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.torch_device import Tensor, to_host, upload
from pyramatch._torch.lasso import TensorLasso
from pyramatch._torch.linalg import make_projection, solve_batch
from pyramatch.coding.base import Coder
from pyramatch.coding.gmm import PosteriorCoder
from pyramatch.coding.llc import LlcCoder
from pyramatch.coding.sparse.lasso import LassoCoder
from pyramatch.coding.vq import VqCoder, WhitenedVqCoder
from pyramatch.pooling.aggregation import OriginCoder


class TensorCodes(NamedTuple):
    """Sparse codes in COO format: entry (sample_indices[i], atom_indices[i]) is values[i]."""

    sample_indices: Tensor
    atom_indices: Tensor
    values: Tensor

    @staticmethod
    def from_fixed_length(atom_indices: Tensor, values: Tensor) -> TensorCodes:
        """Return the codes of n samples, given their (n, k) `atom_indices` and `values`."""
        rows = torch.arange(len(atom_indices), device=atom_indices.device)[:, None]
        sample_indices = rows.expand_as(atom_indices)
        return TensorCodes(sample_indices.flatten(), atom_indices.flatten(), values.flatten())


#: Returns the codes of (n, d) float32 samples.
type TensorCoder = Callable[[Tensor], TensorCodes]


@functools.singledispatch
def make_tensor_coder(coder: Coder, device: str) -> TensorCoder:
    """Return the equivalent of `coder` for samples on `device`.

    A coder without a registered PyTorch implementation runs on the host.
    """

    def encode(samples: Tensor) -> TensorCodes:
        codes = coder.encode(to_host(samples))
        sample_indices = np.repeat(np.arange(len(samples)), np.diff(codes.indptr))
        return TensorCodes(
            upload(sample_indices, device),
            upload(codes.atoms.astype(int), device),
            upload(codes.values, device),
        )

    return encode


@make_tensor_coder.register
def _make_vq_coder(coder: VqCoder, device: str) -> TensorCoder:
    find_nearest = _make_neighbor_search(coder.atoms, 1, device)
    return lambda samples: TensorCodes.from_fixed_length(
        find_nearest(samples), samples.new_ones((len(samples), 1))
    )


@make_tensor_coder.register
def _make_whitened_vq_coder(coder: WhitenedVqCoder, device: str) -> TensorCoder:
    mean, axes = coder.whitener.get_mean_and_axes()
    whiten = make_projection(mean, axes, device)
    encode = _make_vq_coder(coder, device)
    return lambda samples: encode(whiten(samples))


@make_tensor_coder.register
def _make_origin_coder(coder: OriginCoder, device: str) -> TensorCoder:
    def encode(samples: Tensor) -> TensorCodes:
        ones = samples.new_ones((len(samples), 1))
        return TensorCodes.from_fixed_length(torch.zeros_like(ones, dtype=torch.long), ones)

    return encode


@make_tensor_coder.register
def _make_llc_coder(coder: LlcCoder, device: str) -> TensorCoder:
    find_nearest = _make_neighbor_search(coder.atoms, coder.k, device)
    atoms = upload(coder.atoms, device)
    ridge = upload(coder.ridge * np.eye(coder.k), device)

    def encode(samples: Tensor) -> TensorCodes:
        neighbor_indices = find_nearest(samples)
        offsets = atoms[neighbor_indices].sub_(samples[:, None])
        covariances = (offsets @ offsets.mT).double()
        traces = covariances.diagonal(0, 1, 2).sum(1).clamp(min=torch.finfo(covariances.dtype).tiny)
        covariances = covariances / traces[:, None, None] + ridge
        values = solve_batch(covariances, torch.ones_like(covariances[..., 0]))
        return TensorCodes.from_fixed_length(
            neighbor_indices, (values / values.sum(1, keepdim=True)).float()
        )

    return encode


@make_tensor_coder.register
def _make_lasso_coder(coder: LassoCoder, device: str) -> TensorCoder:
    lasso = TensorLasso(coder.atoms, coder.alpha, device)

    def encode(samples: Tensor) -> TensorCodes:
        sample_indices, atom_indices, values = lasso.encode(samples)
        return TensorCodes(sample_indices, atom_indices, values)

    return encode


@make_tensor_coder.register
def _make_posterior_coder(coder: PosteriorCoder, device: str) -> TensorCoder:
    weights = coder.mixture.weights.astype(np.float64)
    means = coder.mixture.means.astype(np.float64)
    variances = coder.mixture.variances.astype(np.float64)
    mixture_mean = weights @ means
    means = means - mixture_mean
    constants = (means**2 / variances + np.log(variances)).sum(axis=1) / 2 - np.log(weights)
    center = upload(mixture_mean.astype(coder.dtype), device)
    factors = upload(np.hstack([-means / variances, 0.5 / variances]).astype(coder.dtype), device)
    offsets = upload(constants.astype(coder.dtype), device)

    def encode(samples: Tensor) -> TensorCodes:
        centered = samples - center
        # -log w_k N(x; μ_k, σ_k²), up to a constant.
        costs = torch.addmm(offsets, torch.cat([centered, centered.square()], 1), factors.T)
        is_negligible = costs > costs.amin(1, keepdim=True) + coder.max_cost_gap
        posteriors = costs.neg_().masked_fill_(is_negligible, -torch.inf).softmax(1)
        sample_indices, component_indices = (~is_negligible).nonzero().T
        values = posteriors[sample_indices, component_indices].float()
        return TensorCodes(sample_indices, component_indices, values)

    return encode


def _make_neighbor_search(atoms: Array, k: int, device: str) -> Callable[[Tensor], Tensor]:
    """Return a function that gives the (n, k) indices of the `atoms` nearest to (n, d) samples."""
    # Centering reduces the cancellation in ‖a‖² / 2 - a · x.
    mean = atoms.mean(axis=0)
    center = upload(mean, device)
    negated_atoms = upload(mean - atoms, device)
    half_squared_norms = negated_atoms.square().sum(1) / 2

    def find_nearest(samples: Tensor) -> Tensor:
        costs = torch.addmm(half_squared_norms, samples - center, negated_atoms.T)
        return costs.argmin(1, keepdim=True) if k == 1 else costs.topk(k, largest=False).indices

    return find_nearest
