"""The dictionary update of K-SVD: equations 6 and 7 of the reference paper.

A sweep visits each atom a in turn. The error matrix E holds the residuals of the samples that use
a, with the contribution of a added back. The atom and its coefficients c become the best rank-one
approximation of E: a is the principal eigenvector of EᵀE, and c = Ea. The approximate update takes
one step of the power method instead, a ∝ Eᵀc.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csc_array

from pyramatch._runtime.arrays import FLOATS_PER_CACHE_LINE, Array, aligned_empty
from pyramatch._simd.intrinsics import prefetch
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.vector_ops import add_multiple, copy_into, dot, scale_vector

# The ‖EᵀEa - λa‖/λ at which a has converged. The excess error of the fit is about its square.
_TOLERANCE_BY_ITEMSIZE = {4: 1e-4, 8: 1e-8}
_MAX_STEPS = 500
_PERTURBATION = 1e-2
_MIN_SQUARED_NORM = 1e-30
_PREFETCH_ROWS = 8


class _Workspace(NamedTuple):
    """The buffers of a sweep, which compiled functions cannot allocate. Vectors have shape (d,)."""

    #: E, with enough rows for the most used atom.
    error_matrix: Array
    #: EᵀEa.
    atom_product: Array
    gradient: Array
    #: The conjugate search direction.
    direction: Array
    #: t, the direction as a unit vector orthogonal to a.
    tangent: Array
    #: EᵀEt.
    tangent_product: Array


def run_sweep(atoms: Array, codes: csc_array, residuals: Array, *, exact: bool) -> None:
    """Update the (m, d) unit `atoms`, the (n, m) `codes` and the (n, d) `residuals` in place.

    `residuals` is X - CA, and the sparsity pattern of `codes` is preserved. `exact` selects the
    best rank-one approximation instead of one power step. Each atom gets the sign for which its
    coefficients have a non-negative sum, which matters to coders that select atoms by distance.
    """
    dimension = atoms.shape[1]
    max_usage_count = int(np.diff(codes.indptr).max())
    error_matrix = aligned_empty((max_usage_count, dimension), atoms.dtype)
    vectors = aligned_empty((len(_Workspace._fields) - 1, dimension), atoms.dtype)
    workspace = _Workspace(error_matrix, *vectors)
    tolerance = _TOLERANCE_BY_ITEMSIZE[atoms.itemsize]
    _update_atoms(
        atoms, codes.indptr, codes.indices, codes.data, residuals, exact, tolerance, workspace
    )


@jit
def _update_atoms(
    atoms: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    residuals: Array,
    exact: bool,
    tolerance: float,
    workspace: _Workspace,
) -> None:
    """Run the sweep on codes in CSC form, with the arrays `indptr`, `indices` and `values`."""
    for atom_index in range(len(atoms)):
        atom = atoms[atom_index]
        entries = slice(indptr[atom_index], indptr[atom_index + 1])
        rows = indices[entries]
        coefficients = values[entries]
        error_matrix = workspace.error_matrix[: len(rows)]
        workspace.atom_product[:] = 0
        for i in range(len(rows)):
            for j in range(0, len(atom), FLOATS_PER_CACHE_LINE):
                prefetch(residuals, (rows[min(i + _PREFETCH_ROWS, len(rows) - 1)], j))
            copy_into(error_matrix[i], residuals[rows[i]])
            add_multiple(error_matrix[i], coefficients[i], atom)
            add_multiple(workspace.atom_product, coefficients[i], error_matrix[i])
        if not _normalize_vector(workspace.atom_product):
            continue
        copy_into(atom, workspace.atom_product)
        if exact:
            _find_principal_eigenvector(atom, error_matrix, tolerance, workspace)
        coefficient_sum = 0.0
        for i in range(len(rows)):
            coefficients[i] = dot(error_matrix[i], atom)
            add_multiple(error_matrix[i], -coefficients[i], atom)
            copy_into(residuals[rows[i]], error_matrix[i])
            coefficient_sum += coefficients[i]
        if coefficient_sum < 0:
            scale_vector(atom, -1)
            scale_vector(coefficients, -1)


@jit_inline
def _find_principal_eigenvector(
    atom: Array, error_matrix: Array, tolerance: float, workspace: _Workspace
) -> None:
    """Overwrite `atom`, the initial estimate, with the principal eigenvector of EᵀE.

    Maximizes ‖Ea‖² on the unit sphere by conjugate gradients. Each step is the optimal rotation in
    the plane of the atom and the search direction.
    """
    atom_product = workspace.atom_product
    gradient = workspace.gradient
    direction = workspace.direction
    tangent = workspace.tangent
    tangent_product = workspace.tangent_product
    # With symmetric data, the atom can start exactly on an eigenvector of a smaller eigenvalue.
    for j in range(len(atom)):
        atom[j] += _PERTURBATION * math.sin(j + 1) / math.sqrt(len(atom))
    _normalize_vector(atom)
    _multiply_by_gram(error_matrix, atom, atom_product)
    direction[:] = gradient[:] = 0
    previous_squared_norm = math.inf
    for _ in range(_MAX_STEPS):
        eigenvalue = dot(atom, atom_product)
        # The inner product of the previous gradient with the new one, EᵀEa/λ - a.
        gradient_overlap = dot(gradient, atom_product) / eigenvalue - dot(gradient, atom)
        copy_into(gradient, atom_product)
        scale_vector(gradient, 1 / eigenvalue)
        add_multiple(gradient, -1, atom)
        squared_norm = dot(gradient, gradient)
        if not squared_norm > tolerance**2:
            break
        # The Polak-Ribière coefficient, which cannot stall as the Fletcher-Reeves one does.
        scale_vector(direction, max(squared_norm - gradient_overlap, 0.0) / previous_squared_norm)
        add_multiple(direction, 1, gradient)
        add_multiple(direction, -dot(direction, atom), atom)
        copy_into(tangent, direction)
        if not _normalize_vector(tangent):
            break
        _multiply_by_gram(error_matrix, tangent, tangent_product)
        angle = 0.5 * math.atan2(
            2 * dot(tangent, atom_product), eigenvalue - dot(tangent, tangent_product)
        )
        cosine, sine = math.cos(angle), math.sin(angle)
        previous_squared_norm = squared_norm
        # Rotate the direction with the atom, so that it stays tangent to the sphere.
        direction_norm = dot(direction, tangent)
        scale_vector(direction, cosine)
        add_multiple(direction, -sine * direction_norm, atom)
        for vector, tangent_vector in ((atom, tangent), (atom_product, tangent_product)):
            scale_vector(vector, cosine)
            add_multiple(vector, sine, tangent_vector)
    _normalize_vector(atom)


@jit
def _multiply_by_gram(error_matrix: Array, vector: Array, out: Array) -> None:
    """Write EᵀE · `vector` into `out`, where E is `error_matrix`."""
    out[:] = 0
    for row in range(len(error_matrix)):
        add_multiple(out, dot(error_matrix[row], vector), error_matrix[row])


@jit_inline
def _normalize_vector(vector: Array) -> bool:
    """Scale `vector` to unit norm and return True, or return False if its norm is almost 0."""
    squared_norm = dot(vector, vector)
    if squared_norm > _MIN_SQUARED_NORM:
        scale_vector(vector, 1 / math.sqrt(squared_norm))
    return squared_norm > _MIN_SQUARED_NORM
