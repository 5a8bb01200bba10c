"""Locality-constrained linear coding (LLC) over the k nearest atoms.

Let Z have the offsets a_j - x of those atoms as its rows. A code that sums to 1 has the error
‖x - cA‖² = cZZᵀcᵀ, so the regularized solution is

    c ∝ (ZZᵀ + ridge · trace(ZZᵀ) · I)⁻¹ 1.

These k × k systems are too small to vectorize individually, so each SIMD lane solves the system of
a different sample. `llc_full` implements the form that uses all atoms.
"""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import csr_array

from pyramatch._runtime.arrays import (
    Array,
    aligned_zeros,
    as_readonly_contiguous,
    check_positive,
    round_up,
    select_working_dtype,
)
from pyramatch._runtime.parallel import make_slices
from pyramatch._runtime.scaling import ScaleError
from pyramatch._simd.intrinsics import broadcast, load, maximum, reduce_sum, store
from pyramatch._simd.jit import jit, jit_inline
from pyramatch.coding.base import Coder, Codes, make_fixed_length_codes, validate_samples_and_atoms
from pyramatch.coding.llc_full import DEFAULT_CUTOFF, encode_full_llc
from pyramatch.coding.neighbors.extreme_distances import has_extreme_atoms, normalize_offsets
from pyramatch.coding.neighbors.index import AtomIndex, search_at_any_scale

#: λ in the reference paper, and the ridge of the LLC authors' demo code.
DEFAULT_RIDGE = 1e-4
_DOT_LANES = 32
# The number of linear systems that are solved together, one in each SIMD lane.
_SYSTEM_LANES = 16
# A smaller ridge would be below the rounding error of float32 sums.
_MIN_FLOAT32_RIDGE = 1e-5
# The trace is 0 if all neighbors equal the sample.
_MIN_TRACE = 1e-300
# Bounds the memory of the (n, k, d) offsets for input of extreme scale.
_OFFSET_VALUES_PER_BLOCK = 2**20


def llc(
    X: ArrayLike,
    atoms: ArrayLike,
    *,
    k: int | None = 5,
    ridge: float = DEFAULT_RIDGE,
    sigma: float | None = None,
    cutoff: float = DEFAULT_CUTOFF,
    n_jobs: int | None = -1,
) -> csr_array:
    """Compute the locality-constrained linear code c of each sample x. Each code sums to 1.

    With `k`, c minimizes ‖x - cA‖² + ridge · Σ_j ‖x - a_j‖² · ‖c‖² over the k nearest atoms of x.
    With `k=None`, it minimizes ‖x - cA‖² + ridge · Σ_j (exp(‖x - a_j‖/σ) · c_j)² over all atoms.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples.
    atoms : array-like of shape (m, d)
        The dictionary A, with one atom in each row.
    k : int or None, default=5
        The number of neighbors, at most m. None selects the full form, which is far slower.
    ridge : float, default=1e-4
        The weight of the penalty. It must be positive.
    sigma : float, optional
        σ of the full form. The default is the standard deviation of the distances between atoms.
    cutoff : float, default=0.01
        The full form drops the values below this fraction of a code's largest magnitude, and refits
        the remaining ones.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, m)
        The codes: float32 for float32 samples, and float64 for float64 samples.

    Examples
    --------
    >>> llc([[0.25]], [[0.0], [1.0], [5.0]], k=2).toarray().round(3).tolist()
    [[0.75, 0.25, 0.0]]
    """
    samples, atoms = validate_samples_and_atoms(X, atoms)
    if k is None:
        return encode_full_llc(samples, atoms, ridge, sigma, cutoff, n_jobs)
    if sigma is not None or cutoff != DEFAULT_CUTOFF:
        raise ValueError(
            f"sigma={sigma!r} and cutoff={cutoff!r} apply only to the full form, but k is {k!r}; "
            "pass k=None with them"
        )
    dtype = select_working_dtype(samples)
    if not has_extreme_atoms(atoms):
        with contextlib.suppress(ScaleError), np.errstate(over="ignore"):
            coder = LlcCoder(
                as_readonly_contiguous(atoms, dtype), k, ridge, samples, check_scale=True
            )
            return coder.encode_to_csr(samples, n_jobs)

    # The input is outside the range of `LlcCoder`.
    check_positive(ridge=ridge)
    nearest = search_at_any_scale(samples, atoms, k, n_jobs)
    values = np.empty(nearest.shape, dtype)
    block_size = max(1, _OFFSET_VALUES_PER_BLOCK // (k * atoms.shape[1]))
    for rows in make_slices(len(samples), block_size):
        neighbors = atoms[nearest[rows]]
        values[rows] = _compute_values_at_any_scale(samples[rows], neighbors, float(ridge))
    return make_fixed_length_codes(values, nearest).to_csr(len(atoms))


class LlcCoder(Coder):
    """Encodes a sample over its `k` nearest `atoms`, with the penalty weight `ridge`.

    `samples` and `check_scale` are passed to `AtomIndex`.
    """

    block_size = 4096

    def __init__(
        self,
        atoms: Array,
        k: int,
        ridge: float,
        samples: Array | None = None,
        *,
        check_scale: bool = False,
    ) -> None:
        super().__init__(atoms)
        check_positive(ridge=ridge)
        self._index = AtomIndex(atoms, k, samples, check_scale=check_scale)
        self.k = k
        self.ridge = float(ridge)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        nearest, _ = self._index.search(samples)
        values = _compute_values(samples, self.atoms, nearest, self.ridge)
        return make_fixed_length_codes(values, nearest)


def _compute_values_at_any_scale(samples: Array, neighbors: Array, ridge: float) -> Array:
    """Return the (n, k) code values of the (n, d) `samples` on their (n, k, d) `neighbors`.

    The values do not depend on the scale of Z, so this encodes the origin on a normalized Z.
    """
    n, k, d = neighbors.shape
    offsets, _ = normalize_offsets(np.tile(samples, k), neighbors.reshape(n, k * d))
    origins = as_readonly_contiguous(np.zeros((n, d)))
    indices = np.arange(n * k).reshape(n, k)
    return _compute_values(origins, as_readonly_contiguous(offsets.reshape(-1, d)), indices, ridge)


def _compute_values(samples: Array, atoms: Array, nearest: Array, ridge: float) -> Array:
    """Return the (n, k) code values of the (n, d) `samples` on their (n, k) `nearest` atoms."""
    k = nearest.shape[1]
    values = np.empty(nearest.shape, samples.dtype)
    dtype = samples.dtype if ridge >= _MIN_FLOAT32_RIDGE else np.float64
    offsets = aligned_zeros((k, round_up(samples.shape[1], _DOT_LANES)), dtype)
    systems = aligned_zeros((k + 1, k, _SYSTEM_LANES), np.float64)
    _fit_neighbors(samples, atoms, nearest, ridge, offsets, systems, values)
    return values


@jit
def _fit_neighbors(
    samples: Array,
    atoms: Array,
    nearest: Array,
    ridge: float,
    offsets: Array,
    systems: Array,
    values: Array,
) -> None:
    """Write to `values` the (n, k) code values of `samples` on their `nearest` atoms.

    `offsets` and `systems` are working memory. `offsets` holds Z of one sample.
    `systems[:k, :, lane]` holds the matrix of one sample, and `systems[k, :, lane]` its right-hand
    side and then its solution.
    """
    k = nearest.shape[1]
    for batch_start in range(0, len(samples), _SYSTEM_LANES):
        batch_size = min(_SYSTEM_LANES, len(samples) - batch_start)
        for lane in range(batch_size):
            sample = samples[batch_start + lane]
            for i in range(k):
                atom = atoms[nearest[batch_start + lane, i]]
                for j in range(len(sample)):
                    offsets[i, j] = atom[j] - sample[j]
            _compute_local_gram(offsets, systems, lane)
        _regularize_systems(systems, ridge)
        _solve_systems(systems, ridge)
        for lane in range(batch_size):
            for i in range(k):
                values[batch_start + lane, i] = systems[k, i, lane]


@jit_inline
def _compute_local_gram(offsets: Array, systems: Array, lane: int) -> None:
    """Write the lower triangle of ZZᵀ, for Z = `offsets`, to `lane` of `systems`."""
    for row in range(len(offsets)):
        for column in range(row + 1):
            sums = broadcast(offsets, 0, _DOT_LANES)
            for j in range(0, offsets.shape[1], _DOT_LANES):
                sums += load(offsets, (row, j), _DOT_LANES) * load(offsets, (column, j), _DOT_LANES)
            systems[row, column, lane] = reduce_sum(sums)


@jit_inline
def _regularize_systems(systems: Array, ridge: float) -> None:
    """Scale each matrix to unit trace, add `ridge` · I, and set the right-hand side to ones."""
    k = systems.shape[1]
    ones = broadcast(systems, 1, _SYSTEM_LANES)
    trace = ones * _MIN_TRACE
    for row in range(k):
        trace += _load_entry(systems, row, row)
    scale = ones / trace
    for row in range(k):
        for column in range(row + 1):
            entry = _load_entry(systems, row, column) * scale + ridge * (row == column)
            store(systems, (row, column, 0), entry)
        store(systems, (k, row, 0), ones)


@jit_inline
def _solve_systems(systems: Array, min_pivot: float) -> None:
    """Solve the symmetric `systems` in place, and scale each solution to sum to 1.

    This is an LDLᵀ factorization of the lower triangles, with pivots of at least `min_pivot`. The
    right-hand side is row k, so the same elimination performs the forward substitution.
    """
    k = systems.shape[1]
    for step in range(k):
        ones = broadcast(systems, 1, _SYSTEM_LANES)
        inverse_pivot = ones / maximum(_load_entry(systems, step, step), min_pivot)
        # From the last row up, so that column `step` is still unchanged in the remaining rows.
        for row in range(k, step, -1):
            factor = _load_entry(systems, row, step) * inverse_pivot
            for column in range(step + 1, min(row + 1, k)):
                entry = _load_entry(systems, row, column)
                entry -= factor * _load_entry(systems, column, step)
                store(systems, (row, column, 0), entry)
            store(systems, (row, step, 0), factor)

    # Back substitution.
    total = broadcast(systems, 0, _SYSTEM_LANES)
    for column in range(k - 1, -1, -1):
        value = _load_entry(systems, k, column)
        for row in range(column + 1, k):
            value -= _load_entry(systems, row, column) * _load_entry(systems, k, row)
        store(systems, (k, column, 0), value)
        total += value
    for column in range(k):
        store(systems, (k, column, 0), _load_entry(systems, k, column) / total)


@jit_inline
def _load_entry(systems: Array, row: int, column: int) -> Any:
    """Return entry (`row`, `column`) of all `systems` as one SIMD vector."""
    return load(systems, (row, column, 0), _SYSTEM_LANES)
