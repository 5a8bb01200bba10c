"""The distances that an additive kernel induces: d(x, y) = K(x, x) + K(y, y) - 2 K(x, y).

The χ² kernel induces Σ (x - y)² / (x + y), and the linear kernel the squared Euclidean distance.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch.kernels.additive import compute_additive_gram, compute_self_kernel
from pyramatch.kernels.block_matrix import make_block_matrix
from pyramatch.kernels.sparse_block_matrix import BAND_ROWS, SparseBlockMatrix

_BASE_KERNEL_BY_METRIC = {"chi2": "chi2", "euclidean": "linear"}
_DENSE_BATCH_ROWS = 8 * BAND_ROWS


def convert_gram_to_distances(gram: Array, x_self_kernels: Array, y_self_kernels: Array) -> Array:
    """Overwrite the (n, m) `gram` of K(x, y) with the distances d(x, y), and return it.

    `x_self_kernels` holds the (n,) K(x, x), and `y_self_kernels` the (m,) K(y, y).
    """
    gram *= -2
    gram += x_self_kernels[:, None]
    gram += y_self_kernels
    return np.maximum(gram, 0, out=gram)


class Gallery(NamedTuple):
    """m float32 vectors of length d, stored sparsely, to which distances are computed."""

    #: "chi2" or "euclidean".
    metric: str
    rows: SparseBlockMatrix
    #: (m,) K(y, y).
    self_kernels: Array

    @staticmethod
    def from_vectors(metric: str, vectors: Iterable[Array]) -> Gallery:
        """Return the gallery of the (d,) `vectors` under `metric`. Only one band is ever dense."""
        bands = []
        self_kernels = []
        for band in map(np.stack, itertools.batched(vectors, BAND_ROWS, strict=False)):
            bands.append(SparseBlockMatrix.from_dense(make_block_matrix(band)))
            self_kernels.append(compute_self_kernel(_BASE_KERNEL_BY_METRIC[metric], band))
        return Gallery(metric, SparseBlockMatrix.stack(bands), np.concatenate(self_kernels))

    def compute_distances(self, vectors: Array, n_jobs: int | None, first_row: int = 0) -> Array:
        """Return the (n, m - first_row) float64 distances from the (n, d) float32 `vectors`.

        The gallery's rows before `first_row`, which is a multiple of `BAND_ROWS`, are omitted.
        """
        base = _BASE_KERNEL_BY_METRIC[self.metric]
        rows = self.rows.select_rows(slice(first_row, None))
        gram = compute_additive_gram(base, [make_block_matrix(vectors)], [rows], n_jobs)
        return convert_gram_to_distances(
            gram, compute_self_kernel(base, vectors), self.self_kernels[first_row:]
        )

    def compute_pairwise_distances(self, n_jobs: int | None) -> Array:
        """Return the symmetric (m, m) float64 distances between the gallery's own rows."""
        row_count = len(self.self_kernels)
        distances = np.empty((row_count, row_count))
        for batch in make_slices(row_count, _DENSE_BATCH_ROWS):
            vectors = self.rows.select_rows(batch).to_dense().values
            strip = self.compute_distances(vectors, n_jobs, batch.start)
            # The strip starts at the diagonal, which must be exactly 0.
            upper_triangle = np.triu(strip[:, : len(strip)], 1)
            strip[:, : len(strip)] = upper_triangle + upper_triangle.T
            distances[batch, batch.start :] = strip
            distances[batch.start :, batch] = strip.T
        return distances
