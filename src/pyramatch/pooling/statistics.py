"""Moments of the residuals between samples and atoms, and the vectors derived from them.

For atom a_k and the samples x of one cell, with coefficients c_k, the moments are

    Σ c_k (the mass),    Σ c_k (x - a_k),    Σ c_k (x - a_k)².

They are sufficient statistics for the M-step of a Gaussian mixture, and Fisher and VLAD vectors
are linear in them.

A repeated pattern, such as the bricks of a wall, would dominate such a vector. Two normalizations
reduce this burstiness: signed square roots (power normalization), and equalizing the norms of the
atoms' subvectors (intra-normalization).
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros, as_readonly_contiguous
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._simd.intrinsics import load, store
from pyramatch._simd.jit import jit
from pyramatch.coding.base import Coder, Codes

_LANES = 16
# A constant, so that the summation order does not depend on the number of threads.
_SAMPLES_PER_TASK = 8192


class Moments(NamedTuple):
    """The moments of the residuals, for each cell and atom."""

    #: (cells, atoms) Σ c.
    masses: Array
    #: (cells, order, atoms, d) Σ c (x - a)^p, for p from 1 to the order.
    sums: Array

    def add_samples(self, samples: Array, atoms: Array, codes: Codes, cells: Array) -> None:
        """Add the residuals of (n, d) `samples` from `atoms`, weighted by `codes`, to `cells`."""
        _accumulate_moments(samples, atoms, codes, cells, self.masses, self.sums)


class MomentCoefficients(NamedTuple):
    """The linear map from `Moments` to a vector: sum_factors · sums + mass_factors · masses."""

    #: (order, atoms, d).
    sum_factors: Array
    #: (order, atoms).
    mass_factors: Array


def allocate_moments(cell_count: int, atoms: Array, order: int) -> Moments:
    """Return zero moments up to an `order` of 1 or 2, whose sums have the dtype of `atoms`."""
    masses = np.zeros((cell_count, len(atoms)))
    sums = aligned_zeros((cell_count, order, *atoms.shape), atoms.dtype)
    return Moments(masses, sums)


def sum_moments(samples: Array, coder: Coder, order: int, n_jobs: int | None) -> Moments:
    """Return the float64 moments up to `order` of any number of (n, d) `samples`, as one cell."""

    def sum_task_moments(task_slice: slice) -> Moments:
        task_samples = samples[task_slice]
        moments = allocate_moments(1, coder.atoms, order)
        for block_slice in make_slices(len(task_samples), coder.block_size):
            block = as_readonly_contiguous(task_samples[block_slice], coder.atoms.dtype)
            codes = coder.encode_block(block)
            moments.add_samples(block, coder.atoms, codes, np.zeros(len(block), np.intp))
        return moments

    total = allocate_moments(1, coder.atoms.astype(np.float64), order)
    task_slices = make_slices(len(samples), _SAMPLES_PER_TASK)
    for moments in map_in_threads(sum_task_moments, task_slices, n_jobs):
        total.masses[:] += moments.masses
        total.sums[:] += moments.sums
    return total


def compute_residual_vectors(
    moments: Moments,
    coefficients: MomentCoefficients,
    *,
    signed_sqrt: bool,
    intra_normalization: float = 0,
) -> Array:
    """Return the (cells, order, atoms, d) vectors to which `coefficients` maps `moments`.

    With `signed_sqrt`, each value v becomes sign(v) √|v|. The subvector of each atom is then
    divided by its norm to the power `intra_normalization`.
    """
    vectors = np.empty_like(moments.sums)
    _write_residual_vectors(
        moments.masses,
        moments.sums,
        as_readonly_contiguous(coefficients.sum_factors, vectors.dtype),
        as_readonly_contiguous(coefficients.mass_factors),
        bool(signed_sqrt),
        float(intra_normalization),
        vectors,
    )
    return vectors


@jit
def _accumulate_moments(
    samples: Array, atoms: Array, codes: Codes, cells: Array, masses: Array, sums: Array
) -> None:
    """Add the moments of `samples` to `masses` and `sums`, as in `Moments.add_samples`."""
    d = atoms.shape[1]
    has_squares = sums.shape[1] == 2
    for row in range(len(cells)):
        cell = np.uintp(cells[row])
        for entry in range(np.uintp(codes.indptr[row]), np.uintp(codes.indptr[row + 1])):
            atom = np.uintp(codes.atoms[entry])
            coefficient = codes.values[entry]
            masses[cell, atom] += coefficient
            for j in range(0, d - _LANES + 1, _LANES):
                residuals = load(samples, (row, j), _LANES) - load(atoms, (atom, j), _LANES)
                weighted = residuals * coefficient
                sum_index = (cell, 0, atom, j)
                square_index = (cell, 1, atom, j)
                store(sums, sum_index, load(sums, sum_index, _LANES) + weighted)
                if has_squares:
                    store(
                        sums, square_index, load(sums, square_index, _LANES) + weighted * residuals
                    )
            for j in range(d - d % _LANES, d):
                residual = samples[row, j] - atoms[atom, j]
                sums[cell, 0, atom, j] += coefficient * residual
                if has_squares:
                    sums[cell, 1, atom, j] += coefficient * residual * residual


@jit
def _write_residual_vectors(
    masses: Array,
    sums: Array,
    sum_factors: Array,
    mass_factors: Array,
    signed_sqrt: bool,
    intra_normalization: float,
    vectors: Array,
) -> None:
    """Write the result of `compute_residual_vectors` into `vectors`."""
    cell_count, order_count, atom_count, d = sums.shape
    scalar_type = sums.dtype.type
    for cell in range(cell_count):
        for atom in range(atom_count):
            squared_norm = scalar_type(0)
            for order in range(order_count):
                offset = scalar_type(mass_factors[order, atom] * masses[cell, atom])
                for j in range(d):
                    value = sum_factors[order, atom, j] * sums[cell, order, atom, j] + offset
                    value = math.copysign(math.sqrt(abs(value)), value) if signed_sqrt else value
                    vectors[cell, order, atom, j] = value
                    squared_norm += value * value
            if intra_normalization and squared_norm > 0:
                factor = scalar_type(squared_norm ** scalar_type(-intra_normalization / 2))
                for order in range(order_count):
                    for j in range(d):
                        vectors[cell, order, atom, j] *= factor
