"""Principal component analysis (PCA) of descriptors, with partial whitening.

For the principal variances λ_i and directions v_i, coordinate i is v_i · (x - mean) / λ_i^power,
with a common factor that makes the variances sum to 1. The coordinates are uncorrelated, so a
Gaussian with a diagonal covariance fits them. The descriptor's position can be appended to them.
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty, aligned_zeros, as_readonly_contiguous
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._simd.gemm import GEMM_BATCH_ROWS, GEMM_PANEL_WIDTH, multiply_panels, pack_panels
from pyramatch._simd.jit import jit

# Relative to the largest variance. Whitening must not amplify directions that contain only noise.
_VARIANCE_FLOOR = 1e-3
#: Added to a squared norm, so that normalizing the zero vector gives the zero vector.
MIN_SQUARED_NORM = 1e-20


def fit_projection(
    samples: Array, component_count: int, power: float, mirror: Array | None
) -> tuple[Array, Array, Array]:
    """Return the float32 (d,) mean, (k, d) axes and (k,) signs of a PCA of (n, d) `samples`.

    k is `component_count`. A `power` of 0 does not whiten, and ½ whitens fully.

    `mirror` is an optional (d,) permutation such that `samples[:, mirror]` are the mirror images of
    the samples, which are then included in the fit. Mirroring a sample multiplies its projected
    coordinates by the signs.
    """
    permutation = np.arange(samples.shape[1]) if mirror is None else mirror
    mean = samples.mean(axis=0, dtype=np.float64)
    mean = ((mean + mean[permutation]) / 2).astype(np.float32)
    centered = samples - mean
    with limit_blas_threads():
        covariance = (centered.T @ centered).astype(np.float64) / len(samples)
        covariance = (covariance + covariance[np.ix_(permutation, permutation)]) / 2
        # This adds `shift` to the eigenvalues of the directions that mirroring preserves, and
        # subtracts it from those that it negates. Equal variances would otherwise mix the two.
        shift = 2 * np.trace(covariance) or 1.0
        permutation_matrix = np.eye(len(permutation))[permutation]
        eigenvalues, directions = np.linalg.eigh(covariance + shift * permutation_matrix)
    signs = np.sign(eigenvalues)
    variances = np.maximum(eigenvalues - shift * signs, 0)
    top_indices = np.argsort(-variances, kind="stable")[:component_count]
    variances = variances[top_indices] + (_VARIANCE_FLOOR * variances.max() or 1.0)
    gains = variances**-power / math.sqrt((variances ** (1 - 2 * power)).sum())
    axes = (gains * directions[:, top_indices]).T
    return mean, axes.astype(np.float32), signs[top_indices].astype(np.float32)


class Projection:
    """The map x ↦ `axes` · (x - `mean`) from `fit_projection`, L2-normalized if `unit_length`."""

    def __init__(self, mean: Array, axes: Array, *, unit_length: bool) -> None:
        self._mean = as_readonly_contiguous(mean)
        self._panels = pack_panels(axes)
        self._component_count = len(axes)
        self._unit_length = unit_length

    def __call__(self, samples: Array, extra_columns: Array) -> Array:
        """Return the projected (n, d) `samples` followed by (n, e) `extra_columns`, in float32."""
        point_width = self._component_count + extra_columns.shape[1]
        padded_width = len(self._panels) * GEMM_PANEL_WIDTH
        points = aligned_empty((len(samples), point_width), np.float32)
        centered = aligned_zeros((GEMM_BATCH_ROWS, len(self._mean)), np.float32)
        products = aligned_empty((GEMM_BATCH_ROWS, padded_width), np.float32)
        _project_samples(
            as_readonly_contiguous(samples),
            as_readonly_contiguous(extra_columns, np.float32),
            self._mean,
            self._panels,
            self._unit_length,
            centered,
            products,
            points,
        )
        return points


@jit
def _project_samples(
    samples: Array,
    extra_columns: Array,
    mean: Array,
    panels: Array,
    unit_length: bool,
    centered: Array,
    products: Array,
    points: Array,
) -> None:
    """Write the projected `samples` and their `extra_columns` to `points`.

    `panels` holds the packed axes. `centered` and `products` are working memory for one batch.
    """
    component_count = points.shape[1] - extra_columns.shape[1]
    for batch_start in range(0, len(samples), GEMM_BATCH_ROWS):
        batch_size = min(GEMM_BATCH_ROWS, len(samples) - batch_start)
        for row in range(batch_size):
            sample = samples[batch_start + row]
            for j in range(len(mean)):
                centered[row, j] = sample[j] - mean[j]
        multiply_panels(centered[:batch_size], panels, products, 0)
        for row in range(batch_size):
            point = points[batch_start + row]
            squared_norm = np.float32(MIN_SQUARED_NORM)
            # The padding is 0, and including it avoids a scalar remainder loop.
            for j in range(products.shape[1]):
                squared_norm += products[row, j] * products[row, j]
            factor = np.float32(1) / math.sqrt(squared_norm) if unit_length else np.float32(1)
            for j in range(component_count):
                point[j] = products[row, j] * factor
            for j in range(extra_columns.shape[1]):
                point[np.uintp(component_count + j)] = extra_columns[batch_start + row, j]
