"""The sparse code format, and the `Coder` interface that all coding methods implement.

A dictionary A has m atoms as its rows. The code of a sample x is a sparse vector c with one value
for each atom.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array, csr_matrix

from pyramatch._runtime.arrays import Array, as_matrix, as_readonly_contiguous, check_same_width
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._runtime.scaling import ScaleError
from pyramatch._simd.jit import jit_inline

#: Squares of values up to this magnitude, and sums of those squares, fit in float32.
MAX_VALUE = 1e15
NON_FINITE_MESSAGE = (
    "the input has NaN, infinity or values too large to square in float32; "
    f"expected magnitudes below {MAX_VALUE:g}"
)

# In multiplications: the fixed cost of one sample, and the total that amortizes starting threads.
_SAMPLE_OVERHEAD = 10_000
_MIN_COST_FOR_THREADS = 100_000_000


class Codes(NamedTuple):
    """Sparse codes in CSR form.

    Sample i has `values[indptr[i]:indptr[i + 1]]`. The same slice of `atoms` holds their atom
    indices, which need not be sorted.
    """

    values: Array
    atoms: Array
    indptr: Array

    def trim(self) -> Codes:
        """Return a copy without the unused capacity from `allocate_codes`."""
        size = self.indptr[-1]
        return Codes(self.values[:size].copy(), self.atoms[:size].copy(), self.indptr)

    def to_csr(self, n_atoms: int) -> csr_array:
        """Return the (n, `n_atoms`) matrix, which takes ownership of the arrays."""
        shape = (len(self.indptr) - 1, n_atoms)
        # Unlike csr_array, csr_matrix selects 32-bit indices, which scikit-learn's solvers require.
        matrix = csr_matrix((self.values, self.atoms, self.indptr), shape=shape)
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return csr_array(matrix)


def allocate_codes(samples: Array, max_nonzero: int) -> Codes:
    """Return empty codes with capacity for `max_nonzero` values per sample, in `samples.dtype`."""
    capacity = len(samples) * max_nonzero
    return Codes(
        values=np.empty(capacity, samples.dtype),
        atoms=np.empty(capacity, np.int32),
        indptr=np.zeros(len(samples) + 1, np.int64),
    )


@jit_inline
def write_code(codes: Codes, row: int, atoms: Array, values: Array, size: int) -> None:
    """Write the first `size` `atoms` and `values` as `row` of `codes`. Write the rows in order."""
    start = codes.indptr[row]
    for i in range(size):
        # An unsigned index, here and in all coders, skips Numba's check for negative indices.
        codes.atoms[np.uintp(start + i)] = atoms[i]
        codes.values[np.uintp(start + i)] = values[i]
    codes.indptr[row + 1] = start + size


def make_fixed_length_codes(values: Array, atoms: Array) -> Codes:
    """Return the codes that have the (n, k) `values` at the (n, k) atom indices `atoms`."""
    indptr = np.arange(len(atoms) + 1) * atoms.shape[1]
    return Codes(values.ravel(), atoms.astype(np.int32).ravel(), indptr)


def concatenate_codes(blocks: Sequence[Codes]) -> Codes:
    """Return the codes of one or more `blocks` of samples, in order."""
    row_lengths = [np.diff(block.indptr) for block in blocks]
    return Codes(
        values=np.concatenate([block.values for block in blocks]),
        atoms=np.concatenate([block.atoms for block in blocks]),
        indptr=np.concatenate([[0], *row_lengths]).cumsum(),
    )


class Coder(ABC):
    """A dictionary of (m, d) `atoms`, prepared once to encode samples of the same float dtype.

    A subclass implements `encode_block`, which several threads call concurrently.
    """

    #: The samples per call of `encode_block`. It is fixed, so that `n_jobs` cannot change a code.
    block_size = 2048
    #: Whether the code values are integers, so that their sums can be stored as integers.
    has_integer_values = False

    def __init__(self, atoms: Array) -> None:
        if not np.abs(atoms).max() < MAX_VALUE:
            raise ScaleError(NON_FINITE_MESSAGE)
        self.atoms = as_readonly_contiguous(atoms)

    @abstractmethod
    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples` from `as_readonly_contiguous`, on this thread."""

    def encode(self, samples: Array, n_jobs: int | None = 1) -> Codes:
        """Return the codes of any number of (n, d) `samples`, computed on `n_jobs` threads."""

        def encode_slice(rows: slice) -> Codes:
            return self.encode_block(as_readonly_contiguous(samples[rows], self.atoms.dtype))

        if len(samples) * (self.atoms.size + _SAMPLE_OVERHEAD) < _MIN_COST_FOR_THREADS:
            n_jobs = 1
        blocks = make_slices(len(samples), self.block_size) or [slice(0)]
        return concatenate_codes(list(map_in_threads(encode_slice, blocks, n_jobs)))

    def encode_to_csr(self, samples: Array, n_jobs: int | None) -> csr_array:
        """Return the codes of (n, d) `samples` as an (n, m) matrix, using `n_jobs` threads."""
        return self.encode(samples, n_jobs).to_csr(len(self.atoms))


def validate_samples_and_atoms(X: ArrayLike, atoms: ArrayLike) -> tuple[Array, Array]:
    """Return the arguments `X` and `atoms` as (n, d) and (m, d) arrays, with unchanged dtypes."""
    samples = as_matrix(X, "X")
    atoms = as_matrix(atoms, "atoms")
    check_same_width(X=samples, atoms=atoms)
    if len(atoms) == 0:
        raise ValueError(f"atoms has shape {atoms.shape}; expected at least 1 row")
    return samples, atoms
