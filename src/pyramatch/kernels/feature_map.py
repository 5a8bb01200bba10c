"""Explicit feature maps for the additive kernels, after Vedaldi and Zisserman (2012).

A homogeneous kernel is κ(x, y) = √(xy) · k(log x - log y). With k(t) ≈ a + b cos(Lt), it is the
inner product ψ(x) · ψ(y) of the vectors

    ψ(x) = √x · (√a, √b cos(L log x), √b sin(L log x)).

ψ is read from a lookup table, indexed by the upper 16 bits of the float32 x. For the linear
kernel, ψ(x) = x. `apply_feature_map` returns the mapped features, and `CenteredFeatureMap`
computes matrix products with them without holding them all in memory.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._simd.jit import jit
from pyramatch._simd.vector_ops import add_multiple
from pyramatch.kernels.block_matrix import BlockMatrix

# A second frequency, for 5 terms, is slower and no more accurate in classification.
_TERM_COUNT = 3
#: The length of ψ for each base kernel.
FEATURE_MAP_TERM_COUNTS = {"intersection": _TERM_COUNT, "chi2": _TERM_COUNT, "linear": 1}
# (a, b, L), fitted by least squares to κ(x, y) / max(x, y). Saved models depend on these values.
_SERIES_PARAMETERS = {"intersection": (0.484, 0.368, 1.0), "chi2": (0.559, 0.427, 0.65)}
# The number of mapped columns that fit the cache.
_STRIP_WIDTH = 768
_STRIPS_PER_TASK = 16


def apply_feature_map(base: str, part: BlockMatrix) -> Array:
    """Return s · ψ(t · x) for the n rows of `part`, as (n, blocks, terms · width) float32.

    The inner products of the mapped rows approximate the kernel `base`.
    """
    part = part.select_rows(slice(None))
    row_count, block_count = part.outer_scales.shape
    mapped_width = FEATURE_MAP_TERM_COUNTS[base] * part.width
    mapped = np.empty((block_count, row_count, mapped_width), np.float32)
    zero_mean = np.zeros(mapped_width, np.float32)
    for block, mapped_block in enumerate(mapped):
        columns = slice(block * part.width, (block + 1) * part.width)
        _map_columns(base, part, columns, zero_mean, mapped_block)
    return mapped.swapaxes(0, 1)


class _Strip(NamedTuple):
    """Adjacent columns of one block, which are mapped together."""

    part_index: int
    #: The columns in the part.
    columns: slice
    #: The columns in Z.
    mapped_columns: slice


class CenteredFeatureMap:
    """Matrix products with Z, the (n, length) mapped and centered features of a list of parts.

    Z is computed one strip of columns at a time. The order of summation is fixed, so `n_jobs`
    does not affect the results.

    Parameters
    ----------
    base : str
        The base kernel.
    sample_parts : sequence of BlockMatrix
        Rows whose mapped mean is the center. All later `parts` must have the same layout.
    n_jobs : int or None
        The number of threads.

    Attributes
    ----------
    mean : ndarray of shape (length,)
        The float32 center.
    """

    def __init__(self, base: str, sample_parts: Sequence[BlockMatrix], n_jobs: int | None) -> None:
        self._base = base
        self._n_jobs = n_jobs
        strips = _make_strips(sample_parts, FEATURE_MAP_TERM_COUNTS[base])
        self._tasks = [strips[batch] for batch in make_slices(len(strips), _STRIPS_PER_TASK)]
        length = strips[-1].mapped_columns.stop
        row_count = len(sample_parts[0].inner_scales)
        # With a center of 0, the sum of the rows of Z is that of the uncentered features.
        self.mean = np.zeros(length, np.float32)
        sums = np.zeros((1, length), np.float32)
        self.add_weighted_rows(sums, np.ones((1, row_count), np.float32), sample_parts)
        self.mean = sums[0] / row_count

    def compute_gram(self, parts: Sequence[BlockMatrix]) -> Array:
        """Return the (n, n) matrix Z Zᵀ of `parts`."""
        return self._sum_over_strips(parts, lambda z, _: z @ z.T)

    def compute_scores(self, weights: Array, parts: Sequence[BlockMatrix]) -> Array:
        """Return the (k, n) matrix W Zᵀ of `parts`, for the (k, length) float32 `weights` W."""
        return self._sum_over_strips(parts, lambda z, columns: weights[:, columns] @ z.T)

    def add_weighted_rows(
        self, weights: Array, coefficients: Array, parts: Sequence[BlockMatrix]
    ) -> None:
        """Add F Z of `parts` to the (k, length) float32 `weights`.

        F is the (k, n) `coefficients`, whose zeros are skipped.
        """
        weight_rows, z_rows = map(np.ascontiguousarray, np.nonzero(coefficients))
        nonzeros = coefficients[weight_rows, z_rows]

        def add_strip(z: Array, columns: slice) -> int:
            _add_scaled_rows(z, z_rows, weight_rows, nonzeros, columns.start, weights)
            return 0

        self._sum_over_strips(parts, add_strip)

    def _sum_over_strips(
        self, parts: Sequence[BlockMatrix], compute_term: Callable[[Array, slice], Array | int]
    ) -> Array:
        """Return the sum of `compute_term(Z[:, columns], columns)` over the strips of `parts`."""
        parts = [part.select_rows(slice(None)) for part in parts]
        row_count = len(parts[0].inner_scales)

        def iterate_terms(strips: list[_Strip]) -> Iterator[Array | int]:
            buffer = np.empty(row_count * _STRIP_WIDTH, np.float32)
            for strip in strips:
                mean = self.mean[strip.mapped_columns]
                z = buffer[: row_count * len(mean)].reshape(row_count, -1)
                _map_columns(self._base, parts[strip.part_index], strip.columns, mean, z)
                yield compute_term(z, strip.mapped_columns)

        with limit_blas_threads():
            sums = map_in_threads(lambda task: sum(iterate_terms(task)), self._tasks, self._n_jobs)
            return np.asarray(sum(sums))


def _make_strips(parts: Sequence[BlockMatrix], term_count: int) -> list[_Strip]:
    """Return the strips that cover the columns of `parts`, for a ψ of length `term_count`."""
    strips = []
    mapped_start = 0
    for part_index, part in enumerate(parts):
        for block in make_slices(part.values.shape[1], part.width):
            for offsets in make_slices(block.stop - block.start, _STRIP_WIDTH // term_count):
                columns = slice(block.start + offsets.start, block.start + offsets.stop)
                mapped_stop = mapped_start + term_count * (offsets.stop - offsets.start)
                strips.append(_Strip(part_index, columns, slice(mapped_start, mapped_stop)))
                mapped_start = mapped_stop
    return strips


def _map_columns(base: str, part: BlockMatrix, columns: slice, mean: Array, out: Array) -> None:
    """Write s · ψ(t · x) - `mean` for the `columns` of `part` into the (n, terms · columns) `out`.

    The `columns` lie in one block, and the terms of a column are adjacent in `out`. `part` must
    come from `BlockMatrix.select_rows`.
    """
    column_count = columns.stop - columns.start
    block = columns.start // part.width
    if base == "linear":
        _map_linear(part, columns.start, column_count, block, mean, out)
    else:
        _map_by_table(part, columns.start, column_count, block, _make_table(base), mean, out)


@functools.cache
def _make_table(base: str) -> Array:
    """Return the (entries, 3) ψ of `base` for every finite float32 ≥ 0 whose low 16 bits are 0."""
    x = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
    a, b, frequency = _SERIES_PARAMETERS[base]
    phases = frequency * np.log(x.clip(x[1]))
    harmonics = [np.ones(len(x)), np.cos(phases), np.sin(phases)]
    return as_readonly_contiguous((np.sqrt(np.outer([a, b, b], x)) * harmonics).T, np.float32)


@jit
def _map_linear(
    x: BlockMatrix, start: int, column_count: int, block: int, mean: Array, out: Array
) -> None:
    """Implement `_map_columns` for ψ(x) = x."""
    for row in range(len(out)):
        values = x.values[row, start:]
        scale = np.float32(x.inner_scales[row] * x.outer_scales[row, block])
        for j in range(column_count):
            out[row, j] = scale * np.float32(values[j]) - mean[j]


@jit
def _map_by_table(
    x: BlockMatrix, start: int, column_count: int, block: int, table: Array, mean: Array, out: Array
) -> None:
    """Implement `_map_columns` with the nearest entry of the lookup `table` of ψ."""
    for row in range(len(out)):
        values = x.values[row, start:]
        inner_scale = np.float32(x.inner_scales[row])
        outer_scale = np.float32(x.outer_scales[row, block])
        for j in range(column_count):
            bits = np.float32(inner_scale * values[j]).view(np.uint32)
            entry = np.uintp(np.minimum((bits + 0x8000) >> 16, len(table) - 1))
            for term in range(_TERM_COUNT):
                column = _TERM_COUNT * j + term
                out[row, column] = outer_scale * table[entry, term] - mean[column]


@jit
def _add_scaled_rows(
    z: Array, z_rows: Array, weight_rows: Array, factors: Array, start: int, weights: Array
) -> None:
    """Add `factors[i]` · `z[z_rows[i]]` to `weights[weight_rows[i]]`, from column `start` on."""
    for i in range(len(factors)):
        add_multiple(weights[weight_rows[i], start : start + z.shape[1]], factors[i], z[z_rows[i]])
