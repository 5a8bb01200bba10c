"""Locality-constrained linear coding over all atoms: equations 8 and 9 of the reference paper.

    min ‖x - cA‖² + λ Σ_j (exp(‖x - a_j‖/σ) · c_j)²   subject to   Σ_j c_j = 1.

Write the penalty as ρ Σ_j c_j²/w_j, with weights w that sum to 1, and let μ = wA. Then

    c_j = w_j (1 + (a_j - μ) · u),   where   (ρI + Σ_j w_j (a_j - μ)ᵀ(a_j - μ)) u = x - μ.

That is a d × d system instead of an m × m one. The conjugate gradient method solves it without
forming the matrix. If ρ is too small for that method, an SVD of the rows √w_j (a_j - μ) is used.
"""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from pyramatch._runtime.arrays import (
    Array,
    aligned_zeros,
    as_readonly_contiguous,
    check_positive,
    select_working_dtype,
)
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.scaling import (
    ScaleError,
    check_finite,
    compute_exponent,
    normalize_rows,
    rescale,
)
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.vector_ops import add_multiple, compute_squared_distance, dot, scale_vector
from pyramatch.coding.base import (
    MAX_VALUE,
    NON_FINITE_MESSAGE,
    Coder,
    Codes,
    allocate_codes,
    concatenate_codes,
    make_fixed_length_codes,
    write_code,
)

DEFAULT_CUTOFF = 0.01
# The distances from this many atoms to all others suffice to estimate the default σ.
_PROBE_COUNT = 64
# The norm of the solver's final residual, relative to ‖x - μ‖, for float32 and float64 codes.
_TOLERANCE_BY_ITEMSIZE = {4: 1e-6, 8: 1e-12}
_MAX_ITERATIONS_PER_DIMENSION = 20
# For a larger ρ, the code equals w to machine precision.
_MAX_LOG_RHO = 300.0
# Relative to the atoms' variance. With a smaller ρ, rounding errors dominate conjugate gradients.
_MIN_RELATIVE_RHO = 1e-12
_MIN_RELATIVE_SINGULAR_VALUE = 1e-8
# Relative to the atoms and σ. The code of a larger sample depends only on its direction, to 8
# digits, so the sample is scaled down to this exponent.
_MAX_RELATIVE_SAMPLE_EXPONENT = 27
# Keeps the rescaled samples finite in float32.
_MAX_SAMPLE_EXPONENT = 120
# Keeps the rescaled `ridge` and `sigma` positive and finite.
_PARAMETER_RANGE = (1e-300, 1e300)


def encode_full_llc(
    samples: Array,
    atoms: Array,
    ridge: float,
    sigma: float | None,
    cutoff: float,
    n_jobs: int | None,
) -> csr_array:
    """Return the (n, m) codes of (n, d) `samples` on (m, d) `atoms`, both of any scale.

    Dividing x, A and σ by s, and λ by s², leaves the codes unchanged. The other parameters are
    those of `llc`.
    """
    check_positive(ridge=ridge, **({} if sigma is None else {"sigma": sigma}))
    dtype = select_working_dtype(samples)
    exponent = compute_exponent(atoms, "atoms")
    atoms = as_readonly_contiguous(rescale(atoms, -exponent, dtype))
    ridge = float(rescale(ridge, -2 * exponent).clip(*_PARAMETER_RANGE))
    if sigma is not None:
        sigma = float(rescale(sigma, -exponent).clip(*_PARAMETER_RANGE))
    check_finite(samples, "X")
    base_exponent = math.frexp(max(float(np.abs(atoms).max()), sigma or 0))[1]
    max_exponent = min(base_exponent + _MAX_RELATIVE_SAMPLE_EXPONENT, _MAX_SAMPLE_EXPONENT)
    row_exponents = normalize_rows(samples)[1][:, None]
    samples = rescale(samples, np.minimum(-exponent, max_exponent - row_exponents), dtype)
    return FullLlcCoder(atoms, ridge, sigma, cutoff).encode_to_csr(samples, n_jobs)


class FullLlcCoder(Coder):
    """Encodes a sample over all `atoms`, with λ = `ridge` and σ = `sigma`.

    Values below `cutoff` times the largest magnitude are dropped, and the others are refitted. If
    `sigma` is None, it is estimated from the distances between the atoms.
    """

    block_size = 128

    def __init__(self, atoms: Array, ridge: float, sigma: float | None, cutoff: float) -> None:
        super().__init__(atoms)
        sigma = _estimate_sigma(atoms) if sigma is None else sigma
        check_positive(ridge=ridge, sigma=sigma)
        if not (isinstance(cutoff, Real) and 0 <= float(cutoff) <= 1):
            raise ValueError(f"cutoff must be from 0 to 1, not {cutoff!r}")
        # Centering prevents an offset that is common to all atoms from causing cancellation.
        mean = atoms.mean(axis=0, dtype=np.float64)
        centered_atoms = aligned_zeros(atoms.shape, np.float64)
        centered_atoms[:] = atoms - mean
        self._problem: _Problem = _Problem(
            atoms=centered_atoms,
            mean=mean,
            ridge=float(ridge),
            sigma=float(sigma),
            cutoff=float(cutoff),
            tolerance=_TOLERANCE_BY_ITEMSIZE[atoms.itemsize],
            min_rho=_MIN_RELATIVE_RHO * float(np.square(centered_atoms).sum()) / len(atoms),
        )

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        atom_count, d = self.atoms.shape
        workspace = _allocate_workspace(atom_count, d)
        codes = allocate_codes(samples, atom_count)
        if _encode_samples(samples, self._problem, workspace, codes):
            return codes.trim()
        if not np.isfinite(samples).all():
            raise ScaleError(NON_FINITE_MESSAGE)
        with limit_blas_threads():
            return concatenate_codes([_encode_by_svd(self._problem, sample) for sample in samples])


def _estimate_sigma(atoms: Array) -> float:
    """Return the standard deviation of the nonzero distances between `atoms`, or 1 if none exist.

    The result is at least a tenth of their mean, because the atoms can be equidistant.
    """
    probes = atoms[:: len(atoms) // _PROBE_COUNT + 1].astype(np.float64)
    distances = np.concatenate([np.linalg.norm(atoms - probe, axis=1) for probe in probes])
    distances = distances[distances > 0]
    return float(max(distances.std(), distances.mean() / 10)) if len(distances) else 1.0


class _Problem(NamedTuple):
    """The data that all samples share."""

    #: (m, d) The float64 atoms minus their (d,) `mean`.
    atoms: Array
    mean: Array
    ridge: float
    sigma: float
    cutoff: float
    #: The relative residual norm at which conjugate gradients stop.
    tolerance: float
    #: The smallest ρ for which conjugate gradients are accurate.
    min_rho: float


class _Workspace(NamedTuple):
    """The working memory for one sample."""

    #: (m,) The indices of the atoms in the support, and ‖x - a_j‖, w_j and c_j for each of them.
    support: Array
    distances: Array
    weights: Array
    values: Array
    #: (d,) x minus `_Problem.mean`, and μ.
    sample: Array
    weighted_mean: Array
    #: (d,) The vectors of conjugate gradients: u, the residual, the search direction, and the
    #: product of the system matrix with that direction.
    solution: Array
    residual: Array
    direction: Array
    direction_product: Array


def _allocate_workspace(atom_count: int, d: int) -> _Workspace:
    """Return the working memory for `atom_count` atoms of dimension `d`."""
    return _Workspace(
        support=np.empty(atom_count, np.uint32),
        distances=np.empty(atom_count),
        weights=np.empty(atom_count),
        values=np.empty(atom_count),
        sample=np.empty(d),
        weighted_mean=np.empty(d),
        solution=np.empty(d),
        residual=np.empty(d),
        direction=np.empty(d),
        direction_product=np.empty(d),
    )


@jit
def _encode_samples(samples: Array, problem: _Problem, workspace: _Workspace, codes: Codes) -> bool:
    """Write the codes of (n, d) `samples` to `codes`.

    Return False if a sample is not finite, or if its ρ is below `problem.min_rho`.
    """
    atom_count = len(problem.atoms)
    for row in range(len(samples)):
        for j in range(samples.shape[1]):
            workspace.sample[j] = samples[row, j] - problem.mean[j]
        if not math.sqrt(dot(workspace.sample, workspace.sample)) < MAX_VALUE:
            return False
        for atom in range(atom_count):
            workspace.support[atom] = atom
            workspace.distances[atom] = math.sqrt(
                compute_squared_distance(workspace.sample, problem.atoms[atom])
            )
        rho = _solve_by_conjugate_gradients(problem, workspace, atom_count)
        if rho < problem.min_rho:
            return False
        size = _prune_support(workspace, problem.cutoff)
        if size < atom_count:
            _solve_by_conjugate_gradients(problem, workspace, size)
        write_code(codes, row, workspace.support, workspace.values, size)
    return True


@jit_inline
def _prune_support(workspace: _Workspace, cutoff: float) -> int:
    """Drop the atoms with magnitudes below `cutoff` times the largest, and return the new size."""
    max_magnitude = 0.0
    for value in workspace.values:
        max_magnitude = max(max_magnitude, abs(value))
    size = 0
    for i in range(len(workspace.values)):
        workspace.support[size] = workspace.support[i]
        workspace.distances[size] = workspace.distances[i]
        size += abs(workspace.values[i]) >= cutoff * max_magnitude
    return size


@jit
def _solve_by_conjugate_gradients(problem: _Problem, workspace: _Workspace, size: int) -> float:
    """Write `workspace.values` for the first `size` atoms of the support, and return ρ."""
    rho = _compute_weights(problem, workspace, size)
    solution = workspace.solution
    residual = workspace.residual
    direction = workspace.direction
    product = workspace.direction_product
    for j in range(len(solution)):
        solution[j] = 0
        residual[j] = direction[j] = workspace.sample[j] - workspace.weighted_mean[j]
    squared_residual = dot(residual, residual)
    squared_tolerance = problem.tolerance**2 * squared_residual
    for _ in range(_MAX_ITERATIONS_PER_DIMENSION * len(solution)):
        if squared_residual <= squared_tolerance:
            break
        # For the direction p, the product is ρp + Σ_j w_j ((a_j - μ) · p) (a_j - μ).
        for j in range(len(product)):
            product[j] = rho * direction[j]
        mean_projection = dot(workspace.weighted_mean, direction)
        coefficient_sum = 0.0
        for i in range(size):
            atom = problem.atoms[workspace.support[i]]
            coefficient = workspace.weights[i] * (dot(atom, direction) - mean_projection)
            add_multiple(product, coefficient, atom)
            coefficient_sum += coefficient
        add_multiple(product, -coefficient_sum, workspace.weighted_mean)

        step = squared_residual / dot(direction, product)
        add_multiple(solution, step, direction)
        add_multiple(residual, -step, product)
        previous_squared_residual = squared_residual
        squared_residual = dot(residual, residual)
        scale_vector(direction, squared_residual / previous_squared_residual)
        add_multiple(direction, 1, residual)

    mean_projection = dot(workspace.weighted_mean, solution)
    for i in range(size):
        projection = dot(problem.atoms[workspace.support[i]], solution) - mean_projection
        workspace.values[i] = workspace.weights[i] * (1 + projection)
    return rho


@jit_inline
def _compute_weights(problem: _Problem, workspace: _Workspace, size: int) -> float:
    """Write w and μ for the first `size` atoms of the support to `workspace`, and return ρ."""
    # The minimum is subtracted from the distances, so that no exponential overflows.
    min_distance = math.inf
    for i in range(size):
        min_distance = min(min_distance, workspace.distances[i])
    weight_sum = 0.0
    for i in range(size):
        workspace.weights[i] = math.exp(2 * (min_distance - workspace.distances[i]) / problem.sigma)
        weight_sum += workspace.weights[i]
    workspace.weighted_mean[:] = 0
    for i in range(size):
        workspace.weights[i] /= weight_sum
        atom = problem.atoms[workspace.support[i]]
        add_multiple(workspace.weighted_mean, workspace.weights[i], atom)
    log_rho = math.log(problem.ridge / weight_sum) + 2 * min_distance / problem.sigma
    return math.exp(min(log_rho, _MAX_LOG_RHO))


def _encode_by_svd(problem: _Problem, sample: Array) -> Codes:
    """Return the code of one (d,) `sample`, for any ρ."""
    centered_sample = sample - problem.mean
    values = _solve_by_svd(problem, centered_sample, problem.atoms)
    support = np.flatnonzero(np.abs(values) >= problem.cutoff * np.abs(values).max())
    if len(support) < len(values):
        values = _solve_by_svd(problem, centered_sample, problem.atoms[support])
    return make_fixed_length_codes(values[None].astype(sample.dtype), support[None])


def _solve_by_svd(problem: _Problem, sample: Array, atoms: Array) -> Array:
    """Return the code values of the centered (d,) `sample` on a subset of the centered `atoms`."""
    distances = np.linalg.norm(atoms - sample, axis=1)
    with np.errstate(over="ignore"):
        weights = np.exp(2 * (distances.min() - distances) / problem.sigma)
        log_rho = math.log(problem.ridge / weights.sum()) + 2 * distances.min() / problem.sigma
    rho = math.exp(min(log_rho, _MAX_LOG_RHO))
    weights /= weights.sum()
    # The nearest atom can have nearly all the weight, and its offset from μ must not round to 0.
    nearest = distances.argmin()
    sample = sample - atoms[nearest]
    atoms = atoms - atoms[nearest]
    weighted_mean = weights @ atoms
    root_weights = np.sqrt(weights)
    weighted_atoms = root_weights[:, None] * (atoms - weighted_mean)
    U, singular_values, Vt = np.linalg.svd(weighted_atoms, full_matrices=False)
    is_significant = singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    gains = is_significant * singular_values / (singular_values**2 + rho)
    values: Array = weights + root_weights * (U @ (gains * (Vt @ (sample - weighted_mean))))
    values[nearest] += 1 - values.sum()
    return values
