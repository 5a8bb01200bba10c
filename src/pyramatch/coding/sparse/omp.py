"""Orthogonal matching pursuit (OMP), in the batch form of Rubinstein, Zibulevsky and Elad.

Each step selects the atom whose direction is most correlated with the residual, and refits all
values by least squares. Let ρ be that correlation, u the coordinates of the atom's projection on
the active atoms, and p its squared distance from that projection. Then the value of the new atom is
t = ρ/p, and the other values change by -tu.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from scipy.sparse import csr_array

from pyramatch._runtime.arrays import (
    Array,
    as_readonly_contiguous,
    check_counts,
    select_working_dtype,
)
from pyramatch._runtime.scaling import ScaleError, compute_row_exponents, rescale, restore_scale
from pyramatch._simd.jit import jit
from pyramatch.coding.base import (
    MAX_VALUE,
    NON_FINITE_MESSAGE,
    Coder,
    Codes,
    allocate_codes,
    validate_samples_and_atoms,
    write_code,
)
from pyramatch.coding.sparse.active_set import (
    ActiveSet,
    allocate_active_set,
    append_atom,
    clear_inverse,
    project_atom,
    update_values,
)
from pyramatch.coding.sparse.correlations import (
    Correlations,
    Gram,
    allocate_correlations,
    compute_atom_gram,
    correlate_sample,
    find_most_correlated_atom,
)


def omp(X: ArrayLike, atoms: ArrayLike, *, n_nonzero: int, n_jobs: int | None = -1) -> csr_array:
    """Compute sparse codes c with a small error ‖x - cA‖, by orthogonal matching pursuit.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples. float32 is encoded in float32, and float64 in float64.
    atoms : array-like of shape (m, d)
        The dictionary A. The atoms need not have unit norm, because they are selected by direction.
    n_nonzero : int
        The number of atoms in each code, at most min(m, d). A code has fewer atoms if those
        reconstruct the sample exactly.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, m)
        The codes. They are float64 if they are outside the range of float32.

    Examples
    --------
    >>> omp([[3.0, 0.5, -4.0]], [[1, 0, 0], [0, 1, 0], [0, 0, 2]], n_nonzero=2).toarray().tolist()
    [[3.0, 0.0, -2.0]]
    """
    samples, atoms = validate_samples_and_atoms(X, atoms)
    coder = RescalingOmpCoder(atoms, n_nonzero, select_working_dtype(samples))
    return coder.encode_to_csr(samples, n_jobs)


class OmpCoder(Coder):
    """Encodes a sample with at most `n_nonzero` of the `atoms`."""

    def __init__(self, atoms: Array, n_nonzero: int) -> None:
        super().__init__(atoms)
        check_counts(n_nonzero=n_nonzero)
        if n_nonzero > min(atoms.shape):
            raise ValueError(
                f"n_nonzero is {n_nonzero}, but {len(atoms)} atoms with n_features = "
                f"{atoms.shape[1]} allow at most {min(atoms.shape)}"
            )
        norms = np.linalg.norm(atoms.astype(np.float64), axis=1)
        self._atom_norms = np.where(norms > 0, norms, 1)
        self._gram = compute_atom_gram((atoms / self._atom_norms[:, None]).astype(atoms.dtype))
        self._n_nonzero = int(n_nonzero)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        codes = allocate_codes(samples, self._n_nonzero)
        active = allocate_active_set(self._n_nonzero)
        correlations = allocate_correlations(self._gram)
        if not _encode_samples(samples, self._gram, self._atom_norms, correlations, active, codes):
            raise ScaleError(NON_FINITE_MESSAGE)
        return codes.trim()


class RescalingOmpCoder(OmpCoder):
    """An `OmpCoder` in `dtype`, for samples and atoms that each have any finite scale."""

    def __init__(self, atoms: Array, n_nonzero: int, dtype: DTypeLike) -> None:
        self._atom_exponents = compute_row_exponents(atoms, "atoms")
        scaled_atoms = rescale(atoms, -self._atom_exponents[:, None], dtype)
        super().__init__(as_readonly_contiguous(scaled_atoms), n_nonzero)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        sample_exponents = compute_row_exponents(samples, "X")
        if not (sample_exponents.any() or self._atom_exponents.any()):
            return super().encode_block(samples)
        scaled_samples = rescale(samples, -sample_exponents[:, None], samples.dtype)
        codes = super().encode_block(as_readonly_contiguous(scaled_samples))
        value_exponents = (
            np.repeat(sample_exponents, np.diff(codes.indptr)) - self._atom_exponents[codes.atoms]
        )
        return codes._replace(values=restore_scale(codes.values, value_exponents, samples.dtype))


@jit
def _encode_samples(
    samples: Array,
    gram: Gram,
    atom_norms: Array,
    correlations: Correlations,
    active: ActiveSet,
    codes: Codes,
) -> bool:
    """Write the codes of (n, d) `samples` to `codes`. Return False if a sample is not finite.

    `gram` holds the atoms divided by `atom_norms`. The capacity of `active` limits the code size.
    """
    for row in range(len(samples)):
        sample_norm = correlate_sample(samples, row, gram, correlations)
        if not sample_norm < MAX_VALUE:
            return False
        size = 0
        while size < len(active.atoms):
            atom = find_most_correlated_atom(
                gram, correlations, row, active.atoms, active.values, size
            )
            if abs(correlations.of_residual[atom]) <= gram.relative_error * sample_norm:
                break
            pivot = project_atom(active, size, gram, atom)
            if pivot == 0:
                break
            value = correlations.of_residual[atom] / pivot
            update_values(active, size, value)
            append_atom(active, size, atom, value, pivot)
            size += 1
        for i in range(size):
            active.values[i] /= atom_norms[active.atoms[i]]
        write_code(codes, row, active.atoms, active.values, size)
        clear_inverse(active.inverse, size)
    return True
