"""Correlations of samples, and of their residuals, with all atoms.

With the atoms' Gram matrix G = AAᵀ, the residual of a code c has the correlations

    (x - cA)Aᵀ = xAᵀ - Σ_j c_j G_j.

As in Batch-OMP, they cost one row of G for each nonzero value, independently of the dimension.
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, round_up
from pyramatch._simd.gemm import GEMM_BATCH_ROWS, TILE_ROWS, multiply_panels, pack_panels
from pyramatch._simd.intrinsics import (
    absolute,
    broadcast,
    compare_less_equal,
    count_trailing_zeros,
    load,
    maximum,
    reduce_min,
    store,
)
from pyramatch._simd.jit import jit_inline
from pyramatch._simd.vector_ops import copy_into, dot

_SCAN_LANES = 64


class Gram(NamedTuple):
    """A dictionary and its Gram matrix, padded with zero atoms to fill the SIMD vectors."""

    #: A, packed for `multiply_panels`.
    panels: Array
    #: G = AAᵀ.
    matrix: Array
    max_atom_norm: float
    #: A conservative bound on the relative rounding error of an entry of G or a correlation.
    relative_error: float


class Correlations(NamedTuple):
    """The working memory for computing correlations on one thread."""

    #: A batch of samples x, and their correlations xAᵀ.
    samples: Array
    of_samples: Array
    #: The correlations (x - cA)Aᵀ of one residual.
    of_residual: Array
    #: The nonzero values of c, converted to the dtype of G.
    code_values: Array


def compute_atom_gram(atoms: Array) -> Gram:
    """Return the `Gram` of (m, d) float32 or float64 `atoms`. It stores m² values of that dtype."""
    atom_count, d = atoms.shape
    panels = pack_panels(atoms)
    padded_shape = (round_up(atom_count, TILE_ROWS), round_up(atom_count, _SCAN_LANES))
    matrix = aligned_zeros(padded_shape, atoms.dtype)
    multiply_panels(np.resize(atoms, (len(matrix), d)), panels, matrix, 0)
    return Gram(
        panels=panels,
        matrix=matrix,
        max_atom_norm=math.sqrt(matrix.diagonal().max()),
        relative_error=(1e-7 if atoms.dtype == np.float32 else 1e-13) * (8 + 2 * math.sqrt(d)),
    )


def allocate_correlations(gram: Gram) -> Correlations:
    """Return one thread's working memory for the atoms of `gram`."""
    padded_atom_count = gram.matrix.shape[1]
    dtype = gram.matrix.dtype
    return Correlations(
        samples=aligned_zeros((GEMM_BATCH_ROWS, gram.panels.shape[1]), dtype),
        of_samples=aligned_zeros((GEMM_BATCH_ROWS, padded_atom_count), dtype),
        of_residual=aligned_zeros((padded_atom_count,), dtype),
        code_values=aligned_zeros((padded_atom_count,), dtype),
    )


@jit_inline
def correlate_sample(samples: Array, row: int, gram: Gram, out: Correlations) -> float:
    """Provide xAᵀ of x = `samples[row]` in `out.of_samples[row % GEMM_BATCH_ROWS]`. Return ‖x‖.

    Call it for each row in order, because the first row of a batch computes the entire batch.
    """
    if row % GEMM_BATCH_ROWS == 0:
        batch_size = min(GEMM_BATCH_ROWS, len(samples) - row)
        for i in range(batch_size):
            copy_into(out.samples[i], samples[row + i])
        multiply_panels(out.samples[:batch_size], gram.panels, out.of_samples, 0)
    return math.sqrt(dot(samples[row], samples[row]))


@jit_inline
def find_most_correlated_atom(
    gram: Gram, correlations: Correlations, row: int, atoms: Array, values: Array, size: int
) -> int:
    """Return the atom whose correlation with the residual of sample `row` is largest in magnitude.

    The code consists of the first `size` `atoms` and `values`. The correlations of all atoms are
    written to `correlations.of_residual`.
    """
    for i in range(size):
        correlations.code_values[i] = values[i]
    lane_maxima = broadcast(correlations.of_residual, 0, _SCAN_LANES)
    for start in range(0, len(correlations.of_residual), _SCAN_LANES):
        sums = load(correlations.of_samples, (row % GEMM_BATCH_ROWS, start), _SCAN_LANES)
        for i in range(size):
            sums -= load(gram.matrix, (atoms[i], start), _SCAN_LANES) * correlations.code_values[i]
        store(correlations.of_residual, (start,), sums)
        lane_maxima = maximum(absolute(sums), lane_maxima)

    # Find the first lane that has the maximum, and then the first such atom in that lane.
    max_magnitude = -reduce_min(lane_maxima * -1)
    lane = best_atom = count_trailing_zeros(compare_less_equal(lane_maxima * -1, -max_magnitude))
    for vector_index in range(len(correlations.of_residual) // _SCAN_LANES - 1, -1, -1):
        atom = lane + vector_index * _SCAN_LANES
        is_maximum = abs(correlations.of_residual[np.uintp(atom)]) == max_magnitude
        best_atom = atom if is_maximum else best_atom
    return int(best_atom)
