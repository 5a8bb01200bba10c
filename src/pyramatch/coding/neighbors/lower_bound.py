"""A contractive embedding in fewer dimensions, whose distances are lower bounds of the true ones.

Let the rows of P be an orthonormal basis of the atoms' principal subspace, and z = x - mean. Then

    φ(x) = (Pz, ρ),   with the residual norm   ρ = ‖z - PᵀPz‖ = √(‖z‖² - ‖Pz‖²).

‖φ(x) - φ(a)‖ ≤ ‖x - a‖ by the triangle inequality in the orthogonal complement, and the bound is
tight if the atoms' residuals are small. 47 directions suffice for 800 SIFT codewords.

Pz is computed in 16-bit integers, with an error of at most γ‖z‖/2. Adding γ‖z‖² to ρ² prevents an
underestimate of ρ, and then

    ‖φ(x) - φ(a)‖² ≤ ‖x - a‖² + 2γ(‖x - mean‖² + ‖a - mean‖²).
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty, aligned_zeros, round_up
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._simd.gemm import DOT_GROUP_SIZE, TILE_ROWS, multiply_tile
from pyramatch._simd.intrinsics import broadcast, convert, load, reduce_sum, store
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.target import LANES

_DOUBLE_LANES = 2 * LANES
_QUADRUPLE_LANES = 4 * LANES
# The dimension of φ, including ρ, is a multiple of this.
_WIDTH_MULTIPLE = 16
# The atoms' mean squared residual norm, as a fraction of the squared distance between neighboring
# atoms. A larger fraction would save arithmetic but admit more candidates.
_MAX_RESIDUAL_FRACTION = 0.1
# The number of atoms from which the distance between neighboring atoms is estimated.
_PROBE_COUNT = 32
_MAX_INPUT_DIMENSION = 1024
# z is scaled to this norm and the rows of P to at most twice it, so their products stay below 2³¹.
_INT16_NORM = 32_000


class Embedding(NamedTuple):
    """The map φ. With no directions, it is x - mean."""

    mean: Array
    #: P · `scale` in int16, with the axes (coordinate pair, direction, coordinate in the pair). The
    #: last direction is 0, which reserves the coordinate for ρ.
    directions: Array
    scale: float
    #: γ, the bound on the relative rounding error.
    gamma: float

    @property
    def width(self) -> int:
        """The dimension of φ."""
        return int(self.directions.shape[1] or len(self.mean))


IDENTITY = Embedding(
    mean=np.empty(0, np.float32), directions=np.empty((0, 0, 2), np.int16), scale=1.0, gamma=0.0
)


class EmbeddedSamples(NamedTuple):
    """The output and the working memory of `embed_samples`."""

    #: φ(x) and ‖z‖² of each sample.
    points: Array
    squared_norms: Array
    #: For one tile of samples: z, z scaled to int16, and the latter's products with the directions.
    centered: Array
    centered_int16: Array
    products: Array


def fit_embedding(atoms: Array, sample_count: float, k: int) -> Embedding:
    """Return a φ for a fast search of the `k` nearest of the (m, d) float32 `atoms`.

    It has no directions unless they save time for the expected `sample_count`, which can be inf.
    """
    atom_count, d = atoms.shape
    mean = atoms.mean(axis=0)
    float32_error = 2.0**-22 * (d + 8)
    amortizes_pca = sample_count * atom_count > 700 * d * d
    if 2 * _WIDTH_MULTIPLE < d <= _MAX_INPUT_DIMENSION and atom_count > d and amortizes_pca:
        with limit_blas_threads():
            basis = _compute_principal_basis(atoms - mean, _MAX_RESIDUAL_FRACTION / k)
        width = len(basis) + 1
        # Projecting and scoring must be clearly cheaper than scoring in d dimensions. A product in
        # int16 costs as much as DOT_GROUP_SIZE / 2 products of the scoring.
        if width * (DOT_GROUP_SIZE / 2 * d + atom_count) < 0.7 * d * atom_count:
            return _make_int16_embedding(mean, basis, float32_error)
    return IDENTITY._replace(mean=mean, gamma=float32_error)


def make_linear_embedding(mean: Array, axes: Array) -> Embedding:
    """Return the map x ↦ (Q · `axes` · (x - `mean`), 0), for an orthogonal matrix Q.

    The rows of `axes` are orthogonal with norms of at most 1. Their number is one less than a
    multiple of `_WIDTH_MULTIPLE`.
    """
    # γ = -1 makes ρ zero.
    return _make_int16_embedding(mean, _equalize_ranges(axes), 0)._replace(gamma=-1.0)


def compute_principal_components(centered: Array) -> tuple[Array, Array]:
    """Return the ascending variances of (n, d) `centered` points, and their directions as columns.

    Both are float64.
    """
    covariance = (centered.T @ centered).astype(np.float64) / len(centered)
    variances, directions = np.linalg.eigh(covariance)
    return variances, directions


def _make_int16_embedding(mean: Array, basis: Array, float32_error: float) -> Embedding:
    """Return the embedding with P = `basis` rounded to int16. Its γ includes `float32_error`."""
    rank, d = basis.shape
    scale = _INT16_NORM / max(0.5, float(np.abs(basis).max()))
    rounded = np.zeros((rank + 1, d + d % 2), np.int16)
    rounded[:rank, :d] = np.rint(basis * scale)
    directions = aligned_empty((rounded.shape[1] // 2, rank + 1, 2), np.int16)
    directions[:] = rounded.reshape(rank + 1, -1, 2).swapaxes(0, 1)
    truncation_error = math.sqrt(d) / _INT16_NORM
    basis_error = math.sqrt(((rounded[:rank, :d] / scale - basis) ** 2).sum())
    gamma = 2.01 * (truncation_error + basis_error) + float32_error
    return Embedding(mean, directions, scale, gamma)


def _compute_principal_basis(centered: Array, max_residual_fraction: float) -> Array:
    """Return orthonormal float64 rows that span the principal subspace of the `centered` atoms.

    The residual variance is at most `max_residual_fraction` of the median squared distance between
    neighboring atoms. The number of rows is one less than a multiple of `_WIDTH_MULTIPLE`.
    """
    variances, directions = compute_principal_components(centered)
    probes = centered[:: len(centered) // _PROBE_COUNT]
    squared_norms = np.einsum("ij,ij->i", centered, centered)
    probe_squared_norms = (probes**2).sum(axis=1, keepdims=True)
    squared_distances = squared_norms - 2 * probes @ centered.T + probe_squared_norms
    # The nearest atom of a probe is the probe itself, so this takes the second nearest.
    squared_spacing = np.median(np.partition(squared_distances, 1, axis=1)[:, 1])
    min_rank = int((variances.cumsum() > max_residual_fraction * squared_spacing).sum())
    rank = min((min_rank // _WIDTH_MULTIPLE + 1) * _WIDTH_MULTIPLE - 1, len(variances))
    return _equalize_ranges(directions[:, -rank:].T)


def _equalize_ranges(axes: Array) -> Array:
    """Return the rows of `axes` mixed by an orthogonal cosine transform (DCT-IV).

    This gives the coordinates similar ranges, so that one grid step suits all of them.
    """
    size = len(axes)
    phases = np.arange(size) + 0.5
    transform = math.sqrt(2 / size) * np.cos(math.pi / size * np.outer(phases, phases))
    mixed_axes: Array = transform @ axes
    return mixed_axes


def allocate_embedded_samples(embedding: Embedding, sample_count: int) -> EmbeddedSamples:
    """Return the memory for applying `embedding` to `sample_count` samples."""
    padded_dimension = round_up(len(embedding.mean), _DOUBLE_LANES)
    return EmbeddedSamples(
        points=aligned_zeros((sample_count, round_up(embedding.width, LANES)), np.float32),
        squared_norms=np.empty(sample_count, np.float32),
        centered=aligned_zeros((TILE_ROWS, padded_dimension), np.float32),
        centered_int16=aligned_empty((TILE_ROWS, padded_dimension), np.int16),
        products=aligned_empty((TILE_ROWS, embedding.width), np.int32),
    )


@jit
def embed_samples(samples: Array, embedding: Embedding, out: EmbeddedSamples) -> None:
    """Apply `embedding` to (n, d) float32 `samples`, and write the first n rows of `out`."""
    for tile_start in range(0, len(samples), TILE_ROWS):
        _embed_tile(samples, tile_start, embedding, out)


@jit_inline
def _embed_tile(
    samples: Array, tile_start: int, embedding: Embedding, out: EmbeddedSamples
) -> None:
    """Embed up to `TILE_ROWS` `samples`, from `tile_start` on, into the same rows of `out`."""
    mean = embedding.mean
    directions = embedding.directions
    row_count = min(TILE_ROWS, len(samples) - tile_start)
    width = directions.shape[1]
    # With no directions, z is the result and is written directly to the output.
    centered, centered_start = (out.centered, 0) if width else (out.points, tile_start)
    for row in range(row_count):
        source_row = np.uintp(tile_start + row)
        target_row = np.uintp(centered_start + row)
        squared_norm = np.float32(0)
        for j in range(len(mean)):
            value = samples[source_row, j] - mean[j]
            centered[target_row, j] = value
            squared_norm += value * value
        # The added constant keeps the factor below finite.
        out.squared_norms[tile_start + row] = squared_norm + np.float32(1e-30)
    if width == 0:
        return

    # Compute Pz in int16: two registers of directions at a time, and then any remaining one.
    rows = out.centered_int16
    for row in range(row_count):
        factor = np.float32(_INT16_NORM) / math.sqrt(out.squared_norms[tile_start + row])
        for j in range(0, centered.shape[1], _DOUBLE_LANES):
            scaled = load(centered, (row, j), _DOUBLE_LANES) * factor
            store(rows, (row, j), convert(scaled, rows))
    for start in range(0, width - LANES, _DOUBLE_LANES):
        double_zeros = broadcast(out.products, 0, _DOUBLE_LANES)
        multiply_tile(rows, directions, start, _QUADRUPLE_LANES, double_zeros, out.products, start)
    if width % _DOUBLE_LANES:
        last_start = width - LANES
        zeros = broadcast(out.products, 0, LANES)
        multiply_tile(rows, directions, last_start, _DOUBLE_LANES, zeros, out.products, last_start)

    # Undo the scaling, and write ρ as the last coordinate.
    for row in range(row_count):
        squared_norm = out.squared_norms[tile_start + row]
        factor = math.sqrt(squared_norm) * np.float32(1 / (_INT16_NORM * embedding.scale))
        squares = broadcast(out.points, 0, LANES)
        for start in range(0, width, LANES):
            values = convert(load(out.products, (row, start), LANES), out.points) * factor
            store(out.points, (tile_start + row, start), values)
            squares += values * values
        squared_residual = squared_norm * np.float32(1 + embedding.gamma) - reduce_sum(squares)
        out.points[tile_start + row, width - 1] = math.sqrt(max(squared_residual, np.float32(0)))
