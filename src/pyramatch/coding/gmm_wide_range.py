"""Posteriors in float64, for mixtures and samples outside the range of `PosteriorCoder`."""

import contextlib
import math

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.scaling import ScaleError, compute_exponent, compute_exponents, rescale
from pyramatch.coding.base import Coder, Codes
from pyramatch.coding.gmm import Mixture, PosteriorCoder

# The matrix product cancels terms of Σ_j μ_kj² / σ_kj², with μ centered. Above this, float64 would
# leave an error of more than about 0.1% in the posteriors.
_MAX_FLOAT64_TERM = 1e13


def has_ordinary_scale(mixture: Mixture) -> bool:
    """Return whether `PosteriorCoder` is accurate for `mixture`, whose variances are positive."""
    deviation_range = np.sqrt([mixture.variances.min(), mixture.variances.max()])
    if compute_exponents(deviation_range, "variances").any():
        return False
    if compute_exponent(mixture.means, "means") > 0:
        return False
    centered_means = mixture.means - mixture.weights @ mixture.means
    mean_terms = (np.square(centered_means) / mixture.variances).sum(axis=1)
    return bool(mean_terms.max() < _MAX_FLOAT64_TERM)


def standardize_mixture(mixture: Mixture) -> tuple[Mixture, Array]:
    """Return `mixture` in float64 with variances centered on 1, and its (d,) column exponents.

    Samples times 2^-exponents have the same posteriors and Fisher vector under the result.
    """
    variance_exponents = np.frexp(mixture.variances)[1]
    exponents = (variance_exponents.min(axis=0) + variance_exponents.max(axis=0)) // 4
    standardized = Mixture(
        weights=rescale(mixture.weights, 0),
        means=rescale(mixture.means, -exponents),
        variances=rescale(mixture.variances, -2 * exponents),
    )
    return standardized, exponents


class WideRangePosteriorCoder(Coder):
    """A variant of `PosteriorCoder` for a float64 `mixture` and samples of any range.

    Where the matrix product would be inaccurate, it computes the costs from the differences x - μ.
    """

    def __init__(self, mixture: Mixture, cutoff: float) -> None:
        # `Coder.__init__` is skipped because it rejects large means.
        self.atoms = as_readonly_contiguous(mixture.means)
        self._mixture = mixture
        self._cutoff = cutoff
        is_ordinary = np.isfinite(mixture.means).all() and has_ordinary_scale(mixture)
        self._compiled_coder = PosteriorCoder(mixture, cutoff) if is_ordinary else None

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        if self._compiled_coder:
            with contextlib.suppress(ScaleError):
                return self._compiled_coder.encode_block(samples)
        mixture = self._mixture
        with np.errstate(all="ignore"):
            squared_distances = [
                np.square((samples - mean) / deviation).sum(axis=1)
                for mean, deviation in zip(mixture.means, np.sqrt(mixture.variances), strict=True)
            ]
            log_determinants = np.log(mixture.variances).sum(axis=1)
            log_weights = np.log(mixture.weights)
            costs = (np.transpose(squared_distances) + log_determinants) / 2 - log_weights
        min_costs = costs.min(axis=1, keepdims=True)
        if not np.isfinite(min_costs).all():
            raise ValueError(
                "X has a sample whose squared Mahalanobis distance from every mean exceeds the "
                f"float64 maximum; expected at most {np.finfo(float).max:.3g}"
            )
        rows, components = np.nonzero(costs - min_costs <= -math.log(self._cutoff))
        values = np.exp(min_costs[rows, 0] - costs[rows, components])
        values /= np.bincount(rows, values)[rows]
        indptr = np.searchsorted(rows, np.arange(len(samples) + 1))
        return Codes(values, components.astype(np.int32), indptr)
