"""The lasso, min ½‖x - cA‖² + α‖c‖₁, for input of any scale. `lasso_solver` has the algorithm."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from scipy.sparse import csr_array, vstack

from pyramatch._runtime.arrays import (
    Array,
    as_readonly_contiguous,
    check_positive,
    select_working_dtype,
)
from pyramatch._runtime.scaling import (
    ScaleError,
    check_finite,
    compute_exponent,
    compute_row_exponents,
    normalize_rows,
    rescale,
    restore_scale,
)
from pyramatch.coding.base import (
    NON_FINITE_MESSAGE,
    Coder,
    Codes,
    allocate_codes,
    validate_samples_and_atoms,
)
from pyramatch.coding.sparse.active_set import (
    allocate_active_set,
)
from pyramatch.coding.sparse.correlations import (
    allocate_correlations,
    compute_atom_gram,
)
from pyramatch.coding.sparse.lasso_solver import solve_samples

# Larger than any correlation of rescaled input, so this penalty gives the zero code.
_MAX_ALPHA = 1e100
# The base-2 exponent of the largest ratio of atom norms for which one minimum α suffices.
_MAX_NORM_RATIO_EXPONENT = 10
# The base-2 exponent of the largest ‖x‖‖a‖ / α for which α is well above the solver's minimum.
_MAX_CORRELATION_EXPONENT = 32
# The range of the base-2 exponents of ‖x‖ among samples that share one Gram matrix.
_GROUP_EXPONENT_RANGE = 4


def lasso(X: ArrayLike, atoms: ArrayLike, *, alpha: float, n_jobs: int | None = -1) -> csr_array:
    """Compute the code c of each sample x that minimizes ½‖x - cA‖² + α‖c‖₁.

    It is fastest if consecutive rows of `X` are similar, as descriptors in grid order are.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples. float32 is encoded in float32, and float64 in float64.
    atoms : array-like of shape (m, d)
        The dictionary A. The atoms can have any norms.
    alpha : float
        The penalty weight α > 0. A larger value gives fewer nonzero values.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, m)
        The codes. They are float64 if they are outside the range of float32.

    Examples
    --------
    >>> lasso([[3.0, 0.5, -4.0]], np.eye(3), alpha=1).toarray().tolist()
    [[2.0, 0.0, -3.0]]
    """
    samples, atoms = validate_samples_and_atoms(X, atoms)
    check_positive(alpha=alpha)
    if _has_unpenalized_atoms(samples, atoms, alpha):
        return _encode_with_capped_atom_norms(samples, atoms, alpha, n_jobs)
    coder = RescalingLassoCoder(atoms, alpha, select_working_dtype(samples))
    return coder.encode_to_csr(samples, n_jobs)


def _has_unpenalized_atoms(samples: Array, atoms: Array, alpha: float) -> bool:
    """Return whether `alpha` is below the rounding error of only the largest `atoms`.

    The minimum α that those atoms need would be too strong a penalty for the far smaller ones.
    """
    magnitudes = np.abs(atoms).max(axis=1).astype(np.float64)
    atom_exponents = np.frexp(magnitudes[magnitudes != 0])[1]
    if not (len(atom_exponents) and len(samples)):
        return False
    if np.ptp(atom_exponents) <= _MAX_NORM_RATIO_EXPONENT:
        return False
    sample_magnitude = max(float(samples.max(initial=0)), -float(samples.min(initial=0)))
    correlation_exponent = math.frexp(sample_magnitude)[1] + atom_exponents.max()
    return bool(correlation_exponent - math.frexp(alpha)[1] > _MAX_CORRELATION_EXPONENT)


def _encode_with_capped_atom_norms(
    samples: Array, atoms: Array, alpha: float, n_jobs: int | None
) -> csr_array:
    """Return the (n, m) codes of `samples`, after scaling down the `atoms` with very large norms.

    Each such atom is scaled until its effective penalty `alpha`/‖a‖ exceeds the rounding errors.
    That penalty is still negligible relative to ‖x‖, so it changes a code only by rounding. The
    scaling depends on ‖x‖, so the samples are encoded in groups of similar magnitude.
    """
    check_finite(samples, "X")
    check_finite(atoms, "atoms")
    dtype = select_working_dtype(samples)
    alpha_mantissa, alpha_exponent = math.frexp(alpha)
    max_shifts = _MAX_CORRELATION_EXPONENT - normalize_rows(atoms)[1]
    exponents = normalize_rows(samples)[1] // _GROUP_EXPONENT_RANGE * _GROUP_EXPONENT_RANGE
    group_codes = []
    for exponent in np.unique(exponents):
        shifts = np.minimum(exponent - alpha_exponent, max_shifts)
        coder = LassoCoder(as_readonly_contiguous(rescale(atoms, shifts[:, None])), alpha_mantissa)
        codes = coder.encode_to_csr(rescale(samples[exponents == exponent], -exponent), n_jobs)
        codes.data = restore_scale(codes.data, exponent + shifts[codes.indices], dtype)
        group_codes.append(codes)
    inverse_permutation = np.argsort(np.argsort(exponents, kind="stable"))
    return vstack(group_codes, format="csr")[inverse_permutation]


class LassoCoder(Coder):
    """Encodes a sample over `atoms` with the L1 penalty weight `alpha`."""

    def __init__(self, atoms: Array, alpha: float) -> None:
        super().__init__(atoms)
        check_positive(alpha=alpha)
        self._gram = compute_atom_gram(atoms)
        self.alpha = float(alpha)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        return self._encode_with_alphas(samples, np.full(len(samples), self.alpha))

    def _encode_with_alphas(self, samples: Array, alphas: Array) -> Codes:
        """Return the codes of (n, d) `samples`, each with its α from the (n,) `alphas`."""
        max_rank = min(self.atoms.shape)
        codes = allocate_codes(samples, max_rank)
        correlations = allocate_correlations(self._gram)
        active = allocate_active_set(max_rank)
        signs = np.empty(max_rank)
        has_fallback = samples.dtype == np.float32
        if solve_samples(
            samples, self._gram, alphas, has_fallback, correlations, active, signs, codes
        ):
            return codes.trim()
        if not has_fallback:
            raise ScaleError(NON_FINITE_MESSAGE)
        float64_samples = as_readonly_contiguous(samples, np.float64)
        codes = self._float64_coder._encode_with_alphas(float64_samples, alphas)
        return codes._replace(values=codes.values.astype(np.float32))

    @functools.cached_property
    def _float64_coder(self) -> LassoCoder:
        return LassoCoder(self.atoms.astype(np.float64), self.alpha)


class RescalingLassoCoder(LassoCoder):
    """A `LassoCoder` in `dtype`, for samples and atoms of any finite scale.

    Dividing x by s, A by t and α by st multiplies the code by t/s.
    """

    def __init__(self, atoms: Array, alpha: float, dtype: DTypeLike) -> None:
        self._has_extreme_atoms = bool(compute_row_exponents(atoms, "atoms").any())
        self._atom_exponent = compute_exponent(atoms, "atoms") if self._has_extreme_atoms else 0
        self._dtype = np.dtype(dtype)
        # All atoms share one exponent, so products of the smaller ones could underflow in float32.
        gram_dtype = np.float64 if self._has_extreme_atoms else dtype
        scaled_atoms = rescale(atoms, -self._atom_exponent, gram_dtype)
        super().__init__(as_readonly_contiguous(scaled_atoms), alpha)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        sample_exponents = compute_row_exponents(samples, "X")
        if not (sample_exponents.any() or self._has_extreme_atoms):
            return super().encode_block(samples)
        scaled_samples = as_readonly_contiguous(
            rescale(samples, -sample_exponents[:, None], samples.dtype)
        )
        alphas = rescale(np.full(len(samples), self.alpha), -sample_exponents - self._atom_exponent)
        codes = self._encode_with_alphas(scaled_samples, alphas.clip(max=_MAX_ALPHA))
        value_exponents = np.repeat(sample_exponents, np.diff(codes.indptr)) - self._atom_exponent
        return codes._replace(values=restore_scale(codes.values, value_exponents, self._dtype))
