"""The kernel between the pooled features of two images.

    K(x, y) = Σ_b w_b · s_b(x) · s_b(y) · Σ_j κ(t_b(x) · x_bj, t_b(y) · y_bj)

A block b is one cell of one part. Each part belongs to a group g, such as the levels of one
resolution, and w_b is the weight of the part times θ_g. With k_b(x) = Σ_j κ(x_bj, x_bj), the
normalization sets the outer scales s and the inner scales t:

- "cell" has s_b = 1/√k_b and t = 1, so the normalizer stays outside κ. This is equation 4 of the
  HSMK paper. An empty cell contributes 0.
- "image" has s = 1, and one t for each group, such that the group contributes θ_g to K(x, x) = 1.
  For codeword counts, t is the reciprocal of the number of descriptors.
- "none" has s = t = 1.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from pyramatch._runtime.arrays import Array, safe_divide
from pyramatch._runtime.context import get_execution_context
from pyramatch._runtime.parallel import make_slices
from pyramatch.kernels.additive import (
    compute_additive_gram,
    compute_self_kernel,
    evaluate_base_kernel,
    get_kernel_degree,
)
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.int8_linear import compute_int8_gram, compute_int8_squared_norms
from pyramatch.kernels.sparse_block_matrix import BAND_ROWS, SparseBlockMatrix
from pyramatch.kernels.tiling import Tile, compute_tiled_matrix
from pyramatch.pooling.pyramid import FeaturePart, Features
lazy from pyramatch._torch.gram import compute_torch_gram

# Gram matrices are scaled and added in batches of rows, to keep the temporary arrays small.
_ACCUMULATION_BATCH_ROWS = 32

#: The rows that a model stores, as one matrix for each part.
type StoredBlocks = Sequence[BlockMatrix | SparseBlockMatrix]


@dataclass(frozen=True)
class PyramidKernel:
    """The kernel K for features with the layout `parts`."""

    #: The base kernel κ: "intersection", "chi2" or "linear".
    base: str
    #: "cell", "image" or "none".
    normalization: str
    parts: tuple[FeaturePart, ...]
    #: The group index of each part.
    groups: tuple[int, ...]
    #: The weight θ_g of each group. The weights sum to 1.
    theta: tuple[float, ...]

    @property
    def feature_count(self) -> int:
        """The number of features of one image."""
        return sum(part.cell_count * part.width for part in self.parts)

    def normalize_features(self, features: Features) -> list[BlockMatrix]:
        """Return each part of `features` with the inner scales t and the outer scales √w · s.

        The values are not copied.
        """
        self_kernels = [self._compute_self_kernels(values) for values in features]
        inner_scales = self._compute_inner_scales(self_kernels)
        matrices = []
        for part, group, values, k in zip(
            self.parts, self.groups, features, self_kernels, strict=True
        ):
            s = safe_divide(1, np.sqrt(k)) if self.normalization == "cell" else np.ones_like(k)
            weight = self.theta[group] * part.weight
            width = values.shape[2]
            rows = values.reshape(len(values), part.cell_count * width)
            matrices.append(BlockMatrix(rows, width, inner_scales[group], weight**0.5 * s))
        return matrices

    def compute_gram(
        self, x: Sequence[BlockMatrix], y: Sequence[BlockMatrix] | None, n_jobs: int | None
    ) -> Array:
        """Return the (n, m) float64 K between the normalized features `x` and `y`.

        If `y` is None, it is `x`. A large matrix is computed on the device or the cluster of the
        execution context, if it has one.
        """
        shape = (len(x[0].inner_scales), len((y or x)[0].inner_scales))
        context = get_execution_context()
        if min(shape) < context.min_remote_gram_rows or not (context.client or context.device):
            return self.compute_local_gram(x, y, n_jobs)
        tile_size = context.device_tile_size if context.device else context.worker_tile_size
        return compute_tiled_matrix(
            shape,
            (tile_size, tile_size),
            functools.partial(self._compute_tile, x, y),
            n_jobs=1,
            symmetric=y is None,
            distributed=not context.device,
        )

    def compute_local_gram(
        self, x: Sequence[BlockMatrix], y: StoredBlocks | None, n_jobs: int | None
    ) -> Array:
        """Return `compute_gram(x, y)`, computed on local threads. Here, `y` may also be sparse."""
        if x[0].values.dtype == np.int8:
            dense_y = cast(Sequence[BlockMatrix], y or x)
            return compute_int8_gram(x, dense_y, n_jobs, symmetric=y is None)
        return compute_additive_gram(self.base, x, y or x, n_jobs, symmetric=y is None)

    def compute_attribution(
        self, x: Sequence[BlockMatrix], y: StoredBlocks, weights: Array
    ) -> list[Array]:
        """Return the contribution of each feature to Σ_i `weights`_i · K(`x`, `y`_i).

        `x` holds one image. The result has a (cells, width) array for each part.
        """
        attributions = []
        for x_part, y_part in zip(x, y, strict=True):
            contributions = np.zeros(x_part.values.shape[1])
            columns = np.flatnonzero(x_part.values[0])
            cells = columns // x_part.width
            x_values = x_part.values[0, columns] * x_part.inner_scales[0]
            for rows in make_slices(len(weights), BAND_ROWS):
                band = y_part.select_rows(rows)
                dense_band = band if isinstance(band, BlockMatrix) else band.to_dense()
                support_indices = np.flatnonzero(weights[rows])
                support = dense_band.select_rows(support_indices)
                y_values = support.values[:, columns] * support.inner_scales[:, None]
                terms = evaluate_base_kernel(self.base, x_values, y_values)
                terms = terms * support.outer_scales[:, cells]
                contributions[columns] += np.einsum(
                    "i,ij->j", weights[rows][support_indices], terms
                )
            by_cell = contributions.reshape(-1, x_part.width)
            attributions.append(by_cell * x_part.outer_scales[0, :, None])
        return attributions

    def compute_group_shares(self) -> Array:
        """Return the (groups,) fractions of K(x, x), for an image x that has no empty cell."""
        shares: Array = np.array(self.theta)
        if self.normalization == "cell":
            part_weights = [part.weight * part.cell_count for part in self.parts]
            shares *= np.bincount(self.groups, part_weights)
        return shares / float(shares.sum())

    def compute_group_grams(self, features: Features, rows: Array, n_jobs: int | None) -> Array:
        """Return the (groups, n, n) matrices K_g of n `rows` of `features`. K is Σ_g θ_g K_g."""
        grams = np.empty((len(self.theta), len(rows), len(rows)))
        for gram, parts in zip(grams, self._iterate_groups(features), strict=True):
            gram[:] = self.compute_gram([part.select_rows(rows) for part in parts], None, n_jobs)
        return grams

    def compute_weighted_grams(
        self, thetas: Array, features: Features, n_jobs: int | None
    ) -> list[Array]:
        """Return the (n, n) matrix Σ_g θ_g K_g of `features` for each row θ of `thetas`.

        Each K_g is computed at most once.
        """
        image_count = len(features[0])
        grams = [np.zeros((image_count, image_count)) for _ in thetas]
        for weights, parts in zip(thetas.T, self._iterate_groups(features), strict=True):
            if weights.any():
                group_gram = self.compute_gram(parts, None, n_jobs)
                for rows in make_slices(image_count, _ACCUMULATION_BATCH_ROWS):
                    for gram, weight in zip(grams, weights, strict=True):
                        gram[rows] += weight * group_gram[rows]
        return grams

    def compute_vectors(self, x: Sequence[BlockMatrix]) -> Array:
        """Return the normalized features `x` as (n, features) float32 rows z that absorb s and t.

        Σ_j κ(z_j, z_j) = K(x, x) always holds. Σ_j κ(z_j, z'_j) = K(x, x') holds too, except for
        the intersection and χ² kernels with "cell" normalization.
        """
        offsets = np.cumsum([0, *(part.values.shape[1] for part in x)])
        vectors = np.empty((len(x[0].values), offsets[-1]), np.float32)
        exponent = 2 / get_kernel_degree(self.base)
        for part, (start, stop) in zip(x, itertools.pairwise(offsets), strict=True):
            scales = part.inner_scales[:, None] * part.outer_scales**exponent
            vectors[:, start:stop] = part.values
            vectors[:, start:stop] *= scales.astype(np.float32).repeat(part.width, axis=1)
        return vectors

    def split_by_part(self, vectors: Array) -> list[Array]:
        """Split the (n, terms · features) `vectors` into (n, cells, terms · width) for each part.

        There is more than one term for each feature in the output of a feature map.
        """
        term_count = vectors.shape[1] // self.feature_count
        stops = np.cumsum([part.cell_count * part.width for part in self.parts])
        subarrays = np.split(vectors, stops[:-1] * term_count, axis=1)
        return [
            subarray.reshape(len(subarray), part.cell_count, -1)
            for subarray, part in zip(subarrays, self.parts, strict=True)
        ]

    def _compute_tile(
        self, x: Sequence[BlockMatrix], y: Sequence[BlockMatrix] | None, tile: Tile
    ) -> Array:
        """Return one `tile` of `compute_gram(x, y)`, computed on the device or on one thread."""
        rows, columns = tile
        x_tile = [part.select_rows(rows) for part in x]
        y_tile = [part.select_rows(columns) for part in y or x]
        if device := get_execution_context().device:
            return compute_torch_gram(self.base, x_tile, y_tile, device)
        is_symmetric = y is None and rows == columns
        return self.compute_local_gram(x_tile, None if is_symmetric else y_tile, 1)

    def _iterate_groups(self, features: Features) -> Iterator[list[BlockMatrix]]:
        """Yield the parts of `features` in each group, normalized with θ_g = 1."""
        parts = replace(self, theta=(1.0,) * len(self.theta)).normalize_features(features)
        for group_index in range(len(self.theta)):
            yield list(itertools.compress(parts, [group == group_index for group in self.groups]))

    def _compute_self_kernels(self, values: Array) -> Array:
        """Return the (n, cells) k_b of the (n, cells, width) `values` of one part."""
        if values.dtype == np.int8:
            return compute_int8_squared_norms(values)
        return compute_self_kernel(self.base, values)

    def _compute_inner_scales(self, self_kernels: list[Array]) -> Array:
        """Return the (groups, n) t, from the (n, cells) `self_kernels` k_b of each part."""
        shape = (len(self.theta), len(self_kernels[0]))
        if self.normalization != "image":
            return np.ones(shape)
        totals = np.zeros(shape)
        for part, group, k in zip(self.parts, self.groups, self_kernels, strict=True):
            totals[group] += part.weight * k.sum(axis=1)
        return safe_divide(1, totals) ** (1 / get_kernel_degree(self.base))
