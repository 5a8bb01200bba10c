"""Online dictionary learning for the lasso: min Σ_i ½‖x_i - c_i A‖² + α‖c_i‖₁ with all ‖a_j‖ ≤ 1.

Coding alternates with an update of the atoms, which needs only the statistics U = CᵀC and V = CᵀX.
With the other atoms fixed, the optimal a_j is a_j + (V_j - U_j A)/U_jj, projected onto the unit
ball.

A large set is processed in minibatches, with an update after each, which reaches a given objective
in about a third of the epochs. U and V then decay, by a factor that grows with each epoch.
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty, aligned_zeros, as_readonly_contiguous
from pyramatch._runtime.progress import track_progress
from pyramatch._simd.jit import jit
from pyramatch._simd.vector_ops import add_multiple, copy_into, dot, scale_vector
from pyramatch.coding.base import Codes
from pyramatch.coding.sparse.lasso import LassoCoder
from pyramatch.dictionaries.atoms import (
    LearnedAtoms,
    compute_residuals,
    compute_squared_norms,
    draw_distinct_samples,
    make_unit_atoms,
    replace_atoms,
)

_BATCH_SIZE_PER_ATOM = 16
_MIN_BATCH_SIZE = 4096
# The U_jj, relative to its mean, at which an atom counts as unused. The statistics of an atom that
# is no longer used decay, but never reach 0.
_MIN_RELATIVE_USAGE = 1e-6


def learn_l1(
    samples: Array, atom_count: int, alpha: float, max_iter: int, seed: int, n_jobs: int | None
) -> LearnedAtoms:
    """Return atoms for the (n, d) `samples`, and the mean objective in each of `max_iter` epochs.

    `alpha` is α. The objective of a minibatch is measured before the update that follows it.
    """
    rng = np.random.default_rng(seed)
    atoms = make_unit_atoms(draw_distinct_samples(samples, atom_count, rng), atom_count, rng)
    code_gram = np.zeros((atom_count, atom_count))
    cross_products = aligned_zeros(atoms.shape, np.float64)
    atom_buffer = aligned_empty(atoms.shape[1:], np.float64)
    batch_count = max(1, len(samples) // max(_MIN_BATCH_SIZE, _BATCH_SIZE_PER_ATOM * atom_count))
    objectives = np.zeros(max_iter)
    for epoch in track_progress(range(max_iter), max_iter, "Learning the dictionary"):
        decay = 1 - 1 / min(batch_count, epoch + 2)
        for batch_indices in np.array_split(rng.permutation(len(samples)), batch_count):
            batch = as_readonly_contiguous(samples[batch_indices])
            codes = LassoCoder(atoms, alpha).encode(batch, n_jobs)
            errors = compute_squared_norms(compute_residuals(batch, codes, atoms))
            penalty = alpha * np.abs(codes.values).sum(dtype=float)
            objectives[epoch] += errors.sum() / 2 + penalty
            code_gram *= decay
            cross_products *= decay
            _accumulate_statistics(batch, codes, code_gram, cross_products)
            is_unused = code_gram.diagonal() <= _MIN_RELATIVE_USAGE * code_gram.diagonal().mean()
            code_gram[is_unused] = code_gram[:, is_unused] = cross_products[is_unused] = 0
            update_atoms(atoms, code_gram, cross_products, atom_buffer)
            replace_atoms(atoms, is_unused, batch, errors, rng)
    return LearnedAtoms(atoms, objectives / len(samples))


@jit
def _accumulate_statistics(
    samples: Array, codes: Codes, code_gram: Array, cross_products: Array
) -> None:
    """Add CᵀC to `code_gram` and CᵀX to `cross_products`, for `samples` X and `codes` C."""
    for row in range(len(samples)):
        start, stop = codes.indptr[row], codes.indptr[row + 1]
        for entry in range(start, stop):
            atom = codes.atoms[entry]
            coefficient = codes.values[entry]
            add_multiple(cross_products[atom], coefficient, samples[row])
            for other_entry in range(start, stop):
                code_gram[atom, codes.atoms[other_entry]] += coefficient * codes.values[other_entry]


@jit
def update_atoms(atoms: Array, code_gram: Array, cross_products: Array, buffer: Array) -> None:
    """Set each used row of `atoms` in turn to its optimum, given U and V.

    U is the (m, m) `code_gram`, V is the (m, d) `cross_products`, and `buffer` is (d,) scratch.
    """
    for j in range(len(atoms)):
        if code_gram[j, j] == 0:
            continue
        copy_into(buffer, cross_products[j])
        for k in range(len(atoms)):
            if k != j and code_gram[j, k] != 0:
                add_multiple(buffer, -code_gram[j, k], atoms[k])
        scale_vector(buffer, 1 / code_gram[j, j])
        scale_vector(buffer, 1 / max(1.0, math.sqrt(dot(buffer, buffer))))
        copy_into(atoms[j], buffer)
