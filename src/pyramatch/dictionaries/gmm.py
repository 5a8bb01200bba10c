"""Expectation maximization (EM) for a Gaussian mixture with diagonal covariances."""

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.progress import track_progress
from pyramatch.coding.base import Coder
from pyramatch.coding.gmm import Mixture, PosteriorCoder
from pyramatch.coding.vq import VqCoder
from pyramatch.dictionaries.kmeans import learn_mirrored_kmeans
from pyramatch.pooling.statistics import sum_moments

_KMEANS_ITERATIONS = 5
_POSTERIOR_CUTOFF = 1e-3
# Each component has this many pseudo-samples with the variance of the data. A component that loses
# all its samples then keeps a finite, large variance, and can regain some.
_PSEUDO_COUNT = 0.01
# The variance assumed for a constant coordinate, relative to the mean variance of all coordinates.
_MIN_RELATIVE_VARIANCE = 1e-6


def learn_mixture(
    samples: Array,
    component_count: int,
    variance_floor: float,
    max_iter: int,
    seed: int,
    n_jobs: int | None,
    mirror_signs: Array | None = None,
) -> Mixture:
    """Return a float32 mixture fitted to (n, d) `samples` by k-means and `max_iter` EM iterations.

    Each variance is at least `variance_floor` times that of its coordinate over all samples. With
    (d,) `mirror_signs`, the mixture also fits samples · mirror_signs, and the second half of the
    `component_count` means are the first half times `mirror_signs`.
    """
    samples = as_readonly_contiguous(samples, np.float32)
    data_variances = samples.var(axis=0, dtype=np.float64)
    min_variance = _MIN_RELATIVE_VARIANCE * (data_variances.mean() or 1)
    data_variances = np.maximum(data_variances, min_variance)

    def run_em_step(coder: Coder) -> Mixture:
        """Return the maximum-likelihood mixture, with the codes of `coder` as responsibilities."""
        moments = sum_moments(samples, coder, order=2, n_jobs=n_jobs)
        masses = moments.masses[0]
        residual_sums, square_sums = moments.sums[0]
        if mirror_signs is not None:
            # Rolling by half the components aligns each with its mirror image.
            pair_count = component_count // 2
            masses = masses + np.roll(masses, pair_count, 0)
            residual_sums = residual_sums + np.roll(residual_sums, pair_count, 0) * mirror_signs
            square_sums = square_sums + np.roll(square_sums, pair_count, 0)
        masses = masses[:, None] + _PSEUDO_COUNT
        mean_shifts = residual_sums / masses
        mean_squares = (square_sums + _PSEUDO_COUNT * data_variances) / masses
        variances = np.maximum(mean_squares - mean_shifts**2, variance_floor * data_variances)
        return Mixture(
            weights=(masses.ravel() / masses.sum()).astype(np.float32),
            means=(coder.atoms + mean_shifts).astype(np.float32),
            variances=variances.astype(np.float32),
        )

    initial_means = learn_mirrored_kmeans(
        samples, component_count, _KMEANS_ITERATIONS, seed, n_jobs, mirror_signs
    )
    mixture = run_em_step(VqCoder(initial_means, samples))
    for _ in track_progress(range(max_iter), max_iter, "Learning the mixture"):
        mixture = run_em_step(PosteriorCoder(mixture, _POSTERIOR_CUTOFF, mirror_signs))
    return mixture
