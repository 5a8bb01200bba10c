"""Nearest atoms in float64, for the samples whose squared distances float32 cannot order."""

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.scaling import compute_row_exponents, normalize_rows, rescale


def has_extreme_atoms(atoms: Array) -> bool:
    """Return whether squared distances between the (m, d) `atoms` can leave float32's range."""
    exponents = compute_row_exponents(atoms, "atoms")
    if exponents.any():
        # One atom near the origin, such as a k-means center of zero samples, is far from the rest.
        small_count = np.count_nonzero((exponents < 0) | ~atoms.any(axis=1))
        return bool(exponents.max() > 0 or small_count > 1 or len(atoms) == 1)
    # Atoms of an ordinary norm can still differ only in tiny columns.
    return bool(compute_row_exponents(atoms[-1:].astype(np.float64) - atoms[0], "atoms")[0] < 0)


def normalize_offsets(samples: Array, atoms: Array) -> tuple[Array, Array]:
    """Return `normalize_rows` of the (n, d) `atoms` - `samples`, even if that would overflow."""
    with np.errstate(over="ignore"):
        offsets = rescale(atoms, 0) - rescale(samples, 0)
    has_overflow = np.isinf(offsets).any(axis=1)
    if has_overflow.any():
        offsets[has_overflow] = (rescale(atoms, -1) - rescale(samples, -1))[has_overflow]
    offsets, exponents = normalize_rows(offsets)
    return offsets, exponents + has_overflow


def rank_by_differences(sample: Array, atoms: Array) -> Array:
    """Return the indices of the (m, d) `atoms`, nearest first, for a (d,) `sample` of any scale."""
    offsets, exponents = normalize_offsets(sample, atoms)
    with np.errstate(divide="ignore"):
        return np.argsort(np.log2(np.linalg.norm(offsets, axis=1)) + exponents, kind="stable")


def rank_by_projections(samples: Array, atoms: Array) -> Array:
    """Return the (n, m) atom indices, nearest first, for `samples` far larger than all `atoms`.

    It sorts by ‖a‖² - 2x·a, because adding the common term ‖x‖² would round the differences away.
    """
    samples, sample_exponents = normalize_rows(samples)
    atom_exponent = np.frexp(np.abs(rescale(atoms, 0)).max())[1]
    atoms = rescale(atoms, -atom_exponent)
    squared_norms = np.broadcast_to(np.square(atoms).sum(axis=1), (len(samples), len(atoms)))
    relative_exponents = np.minimum(atom_exponent - sample_exponents[:, None], 0)
    scores = rescale(squared_norms, relative_exponents) - 2 * samples @ atoms.T
    # The rescaled norms can underflow to 0, and must still break ties between equal projections.
    return np.lexsort((squared_norms, scores))
