"""Steps that the dictionary learners share: initialization, residuals, and atom replacement."""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty, as_readonly_contiguous
from pyramatch._simd.jit import jit
from pyramatch._simd.vector_ops import add_multiple, copy_into
from pyramatch.coding.base import Codes


class LearnedAtoms(NamedTuple):
    """A dictionary for sparse coding, and its learning curve."""

    #: (atoms, d), in the dtype of the samples.
    atoms: Array
    #: (iterations,) the mean objective per sample in each iteration.
    objectives: Array


def draw_distinct_samples(samples: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` distinct random rows of `samples`, or all distinct rows if there are fewer."""
    # Uniform image regions give many equal descriptors, and equal atoms would be redundant.
    indices_by_row: dict[bytes, int] = {}
    for index in rng.permutation(len(samples)):
        indices_by_row.setdefault(samples[index].tobytes(), index)
        if len(indices_by_row) == count:
            break
    rows: Array = samples[list(indices_by_row.values())]
    return rows


def make_unit_atoms(rows: Array, atom_count: int, rng: np.random.Generator) -> Array:
    """Return (atom_count, d) normalized `rows`, with random directions for missing or zero rows."""
    dimension = rows.shape[1]
    atoms = np.zeros((atom_count, dimension))
    atoms[: len(rows)] = rows
    is_zero = ~atoms.any(axis=1)
    atoms[is_zero] = rng.normal(size=(is_zero.sum(), dimension))
    atoms /= np.abs(atoms).max(axis=1, keepdims=True)  # Squares of tiny values would underflow.
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return atoms.astype(rows.dtype)


def compute_residuals(samples: Array, codes: Codes, atoms: Array) -> Array:
    """Return the (n, d) residuals X - CA of `samples` X, `codes` C and `atoms` A."""
    residuals = aligned_empty(samples.shape, samples.dtype)
    _write_residuals(
        as_readonly_contiguous(samples), codes, as_readonly_contiguous(atoms), residuals
    )
    return residuals


def compute_squared_norms(rows: Array) -> Array:
    """Return the (n,) float64 squared L2 norms of the (n, d) `rows`."""
    squared_norms: Array = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
    return squared_norms


def find_largest_errors(errors: Array, count: int) -> Array:
    """Return the indices of the `count` largest `errors`, or all indices if there are fewer."""
    count = min(count, len(errors))
    return np.argpartition(-errors, count - 1)[:count]


def replace_atoms(
    atoms: Array, is_replaced: Array, samples: Array, errors: Array, rng: np.random.Generator
) -> None:
    """Overwrite `atoms[is_replaced]` with the normalized `samples` of largest `errors`."""
    if count := int(is_replaced.sum()):
        worst_samples = samples[find_largest_errors(errors, count)]
        atoms[is_replaced] = make_unit_atoms(worst_samples, count, rng)


@jit
def _write_residuals(samples: Array, codes: Codes, atoms: Array, residuals: Array) -> None:
    """Write the result of `compute_residuals` into `residuals`."""
    for row in range(len(samples)):
        copy_into(residuals[row], samples[row])
        for entry in range(codes.indptr[row], codes.indptr[row + 1]):
            add_multiple(residuals[row], -codes.values[entry], atoms[codes.atoms[entry]])
